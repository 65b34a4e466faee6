"""The bag of a replay: the node's topics, with the source images and TF so that it opens ready to look at."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from sceneflow_perception.drawing.boxes import Trails
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io.bag_writer import BagWriter
from sceneflow_perception.io.recording import Record
from sceneflow_perception.io.replay import Replay
from sceneflow_perception.settings.specs import node_name
from sceneflow_perception.stream.messages import frame_name, rosbags_messages, stamp_ns
from sceneflow_perception.stream.outputs import OF_CLOUD, output_types, outputs_of
from sceneflow_perception.stream.result import Result
from sceneflow_perception.stream.settings import split_role
from sceneflow_perception.writing.output import Input

SOURCE_IMAGES = "source_images"


def chosen_outputs(mode: str, names: Collection[str] | None) -> set[str]:
    """With the small topics that it takes to read them back. None stands for all."""
    types = output_types(mode)
    offered = [*types, *[SOURCE_IMAGES] * ("image_rect" in types)]
    if names is None:
        return set(offered)
    names = [name.strip().removeprefix("~/").removeprefix(f"/{node_name(mode)}/") for name in names] or [""]
    if unknown := [name for name in names if name not in offered]:
        raise SceneFlowError(f"a bag in {mode} mode has no output {unknown[0]!r}; choose from {', '.join(offered)}")
    pictured = any(types.get(name, "").endswith("/Image") for name in names)
    return {*names, "ego_motion", "interval", *["camera_info"] * pictured}


class ResultBag(BagWriter):
    """Use it as a context manager: pass `copy` to `Replay.results` as `on_record`, and each result to `add`."""

    def __init__(
        self,
        path: str | Path,
        replay: Replay,
        force: bool = False,
        inputs: Iterable[Input] = (),
        outputs: Collection[str] | None = None,
    ) -> None:
        choice, settings = replay.pipeline.choice, replay.settings
        metadata = {"mode": settings.mode, "estimator": choice.name, "device": choice.device}
        super().__init__(path, force, metadata, [*replay.recording.sources, *inputs], compress=True)
        self._outputs, self._trails = chosen_outputs(settings.mode, outputs), Trails()
        self._replay, self._messages = replay, rosbags_messages()
        self._roles = {topic: role for role, topic in replay.topics.items()}
        self._namespace = f"/{node_name(settings.mode)}/"
        # Everything is filed on the camera's clock, so that a player does not wait between the recorder's and it.
        self._time_ns = 0
        self._replaced_frame: str | None = None

    def copy(self, record: Record) -> None:
        role, message = self._roles[record.topic], record.message
        if not self._time_ns:
            self._time_ns = self._replay.start_ns
            self._write_given_extrinsics()
        if role == self._replay.lead:
            self._time_ns = stamp_ns(message) or self._time_ns
        if split_role(role)[0] in ("image", "camera_info"):
            if SOURCE_IMAGES in self._outputs and not record.topic.startswith(self._namespace):
                self.write(record.topic, message, self._time_ns)
        elif role in ("tf", "tf_static"):
            kept = [link for link in message.transforms if frame_name(link.child_frame_id) != self._replaced_frame]
            if kept:
                self.write(f"/{role}", replace(message, transforms=kept), self._time_ns)

    def add(self, result: Result) -> None:
        self._write_odometry_link(result)
        for name, build in outputs_of(result, self._messages, self._replay.settings.color_scale, self._trails):
            if (output := name.rpartition("/")[2]) in self._outputs:
                self.write(self._namespace + name, build(), result.flow.stamp_ns if output in OF_CLOUD else None)
        self.metadata["scale_source"] = ", ".join(self._replay.scale_sources)

    def _write_odometry_link(self, result: Result) -> None:
        """Where only the odometry topic leads to `target_frame`, TF gets that link, for readers to place objects."""
        geometry, cloud, target = self._replay.pipeline.geometry, result.cloud_frame, result.objects_frame
        if cloud and target and (root := geometry.ancestors(cloud)[-1]) not in geometry.ancestors(target):
            pose = result.cloud_to_objects @ geometry.transform(cloud, root, result.flow.stamp_ns)
            self._write_link("/tf", result.flow.stamp_ns, target, root, pose)

    def _write_link(self, topic: str, time_ns: int, parent: str, child: str, pose: np.ndarray) -> None:
        link = self._messages.transform(self._messages.header(time_ns, parent), child, pose)
        self.write(topic, self._messages.new("tf2_msgs/msg/TFMessage", transforms=[link]))

    def _write_given_extrinsics(self) -> None:
        """Extrinsics from the settings take the place of the recorded ones, as they did for the results."""
        geometry, survey = self._replay.pipeline.geometry, self._replay.survey
        camera, lidar, extrinsics = survey.camera_frame, survey.lidar_frame, geometry.given_extrinsics
        if extrinsics is None or not (camera and lidar) or camera == lidar:
            return
        parent, child, pose = lidar, camera, rigid.invert(extrinsics)
        if camera in geometry.ancestors(lidar):  # a frame has one parent, and the tree no loop
            parent, child, pose = camera, lidar, extrinsics
        self._write_link("/tf_static", self._time_ns, parent, child, pose)
        self._replaced_frame = child

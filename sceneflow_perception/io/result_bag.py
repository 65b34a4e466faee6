"""The bag of a replay: the node's topics, with the source images and TF so that it opens ready to look at."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from sceneflow_perception.geometry import rigid
from sceneflow_perception.io.bag_writer import BagWriter
from sceneflow_perception.io.recording import Record
from sceneflow_perception.io.replay import Replay
from sceneflow_perception.settings.specs import node_name
from sceneflow_perception.stream.messages import frame_name, rosbags_messages, stamp_ns
from sceneflow_perception.stream.outputs import outputs_of
from sceneflow_perception.stream.result import Result
from sceneflow_perception.stream.settings import split_role
from sceneflow_perception.writing.output import Input


class ResultBag(BagWriter):
    """Use it as a context manager: pass `copy` to `Replay.results` as `on_record`, and each result to `add`."""

    def __init__(self, path: str | Path, replay: Replay, force: bool = False, inputs: Iterable[Input] = ()) -> None:
        choice, settings = replay.pipeline.choice, replay.settings
        metadata = {"mode": settings.mode, "estimator": choice.name, "device": choice.device}
        super().__init__(path, force, metadata, [*replay.recording.sources, *inputs])
        self._replay, self._messages = replay, rosbags_messages()
        self._roles = {topic: role for role, topic in replay.topics.items()}
        self._namespace = f"/{node_name(settings.mode)}/"
        # Everything is filed on the camera's clock, so that a player does not wait between the recorder's and it.
        self._time_ns = replay.survey.start_ns
        self._replaced_frame: str | None = None

    def __enter__(self) -> "ResultBag":
        super().__enter__()
        self._write_given_extrinsics()
        return self

    def copy(self, record: Record) -> None:
        role, message = self._roles[record.topic], record.message
        if role == self._replay.lead:
            self._time_ns = stamp_ns(message) or self._time_ns
        if split_role(role)[0] in ("image", "camera_info") and not record.topic.startswith(self._namespace):
            self.write(record.topic, message, self._time_ns)
        elif role in ("tf", "tf_static"):
            kept = [link for link in message.transforms if frame_name(link.child_frame_id) != self._replaced_frame]
            if kept:
                self.write(f"/{role}", replace(message, transforms=kept), self._time_ns)

    def add(self, result: Result) -> None:
        for name, build in outputs_of(result, self._messages, self._replay.settings.color_scale):
            self.write(self._namespace + name, build())
        self.metadata["scale_source"] = ", ".join(self._replay.scale_sources)

    def _write_given_extrinsics(self) -> None:
        """Extrinsics from the settings take the place of the recorded ones, as they did for the results."""
        geometry, survey = self._replay.pipeline.geometry, self._replay.survey
        camera, lidar, extrinsics = survey.camera_frame, survey.lidar_frame, geometry.given_extrinsics
        if extrinsics is None or not (camera and lidar) or camera == lidar:
            return
        parent, child, pose = lidar, camera, rigid.invert(extrinsics)
        if camera in geometry.ancestors(lidar):  # a frame has one parent, and the tree no loop
            parent, child, pose = camera, lidar, extrinsics
        link = self._messages.transform(self._messages.header(self._time_ns, parent), child, pose)
        self.write("/tf_static", self._messages.new("tf2_msgs/msg/TFMessage", transforms=[link]))
        self._replaced_frame = child

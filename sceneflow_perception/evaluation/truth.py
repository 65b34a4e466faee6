"""Where a drive's ground truth comes from: topics, a data set's boxes, or a file of the user's."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.evaluation.box_truth import BoxTruth
from sceneflow_perception.evaluation.labels import SAME_TIME_NS, LabelledSweep, Labels, Truth, View
from sceneflow_perception.evaluation.sweeps import Sweeps
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io.av2_recording import Av2Recording
from sceneflow_perception.io.box_csv import read_box_csv
from sceneflow_perception.io.boxes import Box, FrameLabels, kind_by_size, kind_of
from sceneflow_perception.io.discovery import find_topics
from sceneflow_perception.io.kitti_boxes import read_boxes, read_tracklets
from sceneflow_perception.io.kitti_recording import BODY_FRAME, KittiRecording
from sceneflow_perception.io.recording import Recording
from sceneflow_perception.io.results import TRUTH_NAMESPACE, read_results, result_namespaces
from sceneflow_perception.io.seeking import LEAD_IN_NS
from sceneflow_perception.io.span import Span
from sceneflow_perception.stream.calibration import Rectifier, from_camera_info
from sceneflow_perception.stream.messages import stamp_ns
from sceneflow_perception.stream.result import Result
from sceneflow_perception.stream.settings import Settings
from sceneflow_perception.timeline import MAX_DELAY_NS

Chosen = Mapping[str, str | None]


def find_truth(recording: Recording, time_offset: float = 0.0) -> Truth | None:
    """The ground truth that a recording holds, if any. It reads from the recording, which must stay open."""
    if TRUTH_NAMESPACE in result_namespaces(recording):
        return TopicTruth(recording)
    if isinstance(recording, KittiRecording) and recording.sweep_files:
        return _kitti_truth(recording, time_offset)
    if isinstance(recording, Av2Recording) and recording.log.annotations.is_file():
        frames = {
            stamp: FrameLabels(
                {box.track: replace(box, kind=kind_of(box.kind)) for box in boxes.values()}, [], BODY_FRAME
            )
            for stamp, boxes in recording.log.boxes.items()
        }
        return BoxTruth("Argoverse 2's boxes", _sweeps(recording), frames, None, time_offset)
    return None


def truth_from_boxes(
    recording: Recording,
    file: str | Path,
    in_view: bool = False,
    topics: Chosen | None = None,
    time_offset: float = 0.0,
) -> Truth:
    """From a CSV of boxes, or KITTI's tracklets, for a recording's sweeps. `in_view`: they cover one camera's view."""
    file, topics = Path(file).expanduser(), topics or {}
    sweeps = _sweeps(recording, topics)
    stamps = [stamp_ns(record.message) for record in recording.messages([sweeps.topic])]
    if file.suffix.lower() == ".xml":
        numbered, in_view = read_tracklets(file), True
        frames = {stamp: numbered[number] for number, stamp in enumerate(stamps)}
    else:
        frames = read_box_csv(file, stamps)
    view = _camera_view(recording, topics, sweeps) if in_view else None
    return BoxTruth(f"the boxes of {file}", sweeps, frames, view, time_offset)


def _sweeps(recording: Recording, chosen: Chosen | None = None) -> Sweeps:
    clouds = [topic.name for topic in recording.topics.values() if topic.type.endswith("/PointCloud2") and topic.count]
    if {name.rpartition("/")[0] for name in clouds} <= set(result_namespaces(recording)):
        raise SceneFlowError(f"{recording.path} has no sweeps for the boxes; name the recording of them with --truth")
    chosen = {role: name for role, name in (chosen or {}).items() if role in ("points", "odom")}
    topics = find_topics(recording, Settings(mode="lidar"), chosen)
    return Sweeps(recording, topics, use_odometry=chosen.get("odom") != "")


def _camera_view(recording: Recording, chosen: Chosen, sweeps: Sweeps) -> View:
    info = recording.first(find_topics(recording, Settings(mode="camlidar"), chosen)["camera_info"])
    assert info is not None
    calibration = from_camera_info(info, rectify="never")
    camera = Rectifier(calibration, int(info.width), int(info.height)).camera
    return View(camera, calibration.rectification @ sweeps.lookup(calibration.frame, stamp_ns(info)))


def _kitti_truth(recording: KittiRecording, time_offset: float) -> Truth | None:
    tracklets, calibration = recording.path / "tracklet_labels.xml", recording.calibration
    if calibration.lidar_to_camera is None:
        return None
    if tracklets.is_file():
        source, numbered = "KITTI's tracklets", read_tracklets(tracklets)
    elif recording.drive.labels:
        source, numbered = "KITTI's tracking boxes", read_boxes(recording.drive.labels)
        to_lidar = rigid.invert(calibration.lidar_to_camera) @ calibration.reference_to_camera
        for labels in numbered.values():
            labels.boxes = {track: box.transformed(to_lidar) for track, box in labels.boxes.items()}
    else:
        return None
    frames = {stamp: numbered[number] for number, stamp in recording.sweep_stamps.items()}
    return BoxTruth(
        source, _sweeps(recording), frames, View(recording.camera, calibration.lidar_to_camera), time_offset
    )


class TopicTruth(Truth):
    """The flow nodes' output topics under /ground_truth."""

    description = f"the topics under {TRUTH_NAMESPACE}"

    def __init__(self, recording: Recording) -> None:
        outputs = "camera_info", "interval", "scene_flow", "objects", "ego_motion", "optical_flow"
        self._read = partial(read_results, recording, TRUTH_NAMESPACE, outputs)
        self._results = self._read()
        self._current = next(self._results, None)
        self._first_ns = self._current and self._current.flow.stamp_ns

    def _nearest(self, stamp_ns: int, dt: float) -> Labels | None:
        first_ns, self._first_ns = self._first_ns, None
        if first_ns and stamp_ns - first_ns > LEAD_IN_NS:
            self._results, self._current = self._read(Span((stamp_ns - first_ns - MAX_DELAY_NS) / 1e9)), None
            with suppress(SceneFlowError):  # the truth ends before then
                self._current = next(self._results, None)
        while self._current is not None and self._current.flow.stamp_ns + self._current.flow.dt * 5e8 < stamp_ns:
            self._current = next(self._results, None)
        if self._current is None or (flow := self._current.flow).stamp_ns - flow.dt * 5e8 > stamp_ns + SAME_TIME_NS:
            return None
        if self._current.objects_frame is None:
            return Labels(flow)
        boxes = [
            Box(
                str(each.id),
                kind_by_size(each.size),
                rigid.compose(each.rotation, each.centre),
                each.size,
                each.velocity,
            )
            for each in flow.objects
        ]
        lidar = rigid.invert(self._current.camera_to_cloud)[:3, 3]
        return Labels(flow, LabelledSweep(flow.points, boxes, origin=lidar))

    def _to_axes_of(self, result: Result) -> np.ndarray:
        """A monocular result's are taken to be the truth's camera's."""
        assert self._current is not None
        if result.cloud_frame != self._current.cloud_frame:
            return np.eye(4)
        return rigid.invert(result.camera_to_cloud) @ self._current.camera_to_cloud

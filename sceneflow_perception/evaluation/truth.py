"""Where a drive's ground truth comes from: topics, or KITTI's tracking boxes."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from sceneflow_perception.evaluation.baselines import dominant_motion
from sceneflow_perception.evaluation.registration import register_sweeps
from sceneflow_perception.frames import SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.visibility import points_in_view
from sceneflow_perception.imaging import dense_flow, grey
from sceneflow_perception.io.kitti_boxes import FrameLabels, read_boxes
from sceneflow_perception.io.kitti_drive import read_sweep
from sceneflow_perception.io.kitti_recording import LIDAR_FRAME, KittiRecording
from sceneflow_perception.io.late_flow import retimed
from sceneflow_perception.io.recording import Recording
from sceneflow_perception.io.results import TRUTH_NAMESPACE, read_results, result_namespaces
from sceneflow_perception.problems import Problem
from sceneflow_perception.stream.result import Result

_SAME_TIME_NS = 1_000_000
_RETIMED = Problem("retimed", "the truth is for another interval, and was extended at constant velocity")
_MAX_BOX_DRIFT = 0.5  # m/s that the box of a parked car may seem to move; up to twice that, it could be either
_BOX_MARGIN = 0.2  # metres; boxes are drawn tightly, and mirrors stick out
_ROAD_CLEARANCE = 0.15  # metres above a box's base, up to which a point may as well be the road
_TRACK_REACH = 2  # frames either side over which a box's speed is judged: labels jitter by centimetres


class Truth(ABC):
    description: str
    cloud_frame: str | None
    to_cloud: np.ndarray
    """4×4 from the axes of the last answer of `at` to `cloud_frame`."""

    def of(self, result: Result) -> SceneFlow | None:
        """Over a result's interval, and in its axes. A monocular result's are taken to be the truth's camera's."""
        truth = self.at(result.flow.stamp_ns, result.flow.dt)
        if truth is None or result.cloud_frame != self.cloud_frame:
            return truth
        return transformed(truth, rigid.invert(result.camera_to_cloud) @ self.to_cloud)

    @abstractmethod
    def at(self, stamp_ns: int, dt: float) -> SceneFlow | None:
        """The true motion over an interval, NaN where unlabelled. Ask in the order of time."""


def transformed(flow: SceneFlow, transform: np.ndarray) -> SceneFlow:
    """The points' and the sensor's motion in other axes on the same body."""
    if np.allclose(transform, np.eye(4), atol=1e-6):
        return flow
    points, displacement = rigid.apply(transform, flow.points), rigid.rotate(transform, flow.displacement)
    ego_motion = transform @ flow.ego_motion @ rigid.invert(transform)
    return replace(flow, points=points, displacement=displacement, ego_motion=ego_motion, ego_covariance=None)


def find_truth(recording: Recording) -> Truth | None:
    """The ground truth that a recording holds, if any. It reads from the recording, which must stay open."""
    if TRUTH_NAMESPACE in result_namespaces(recording):
        return TopicTruth(recording)
    if isinstance(recording, KittiRecording) and recording.drive.labels and recording.sweep_files:
        return BoxTruth(recording) if recording.calibration.lidar_to_camera is not None else None
    return None


class TopicTruth(Truth):
    """The flow nodes' output topics under /ground_truth."""

    description = f"the topics under {TRUTH_NAMESPACE}"

    def __init__(self, recording: Recording) -> None:
        outputs = "camera_info", "interval", "scene_flow", "ego_motion", "optical_flow"
        self._results = read_results(recording, TRUTH_NAMESPACE, outputs)
        self._current = next(self._results, None)

    def at(self, stamp_ns: int, dt: float) -> SceneFlow | None:
        """From the nearest truth: a result may carry its image's stamp, and a stream may skip frames."""
        while self._current is not None and self._current.flow.stamp_ns + self._current.flow.dt * 5e8 < stamp_ns:
            self._current = next(self._results, None)
        if (
            self._current is None
            or self._current.flow.stamp_ns - self._current.flow.dt * 5e8 > stamp_ns + _SAME_TIME_NS
        ):
            return None
        truth, self.cloud_frame, self.to_cloud = (
            self._current.flow,
            self._current.cloud_frame,
            self._current.camera_to_cloud,
        )
        if max(abs(truth.stamp_ns - stamp_ns), abs(truth.dt - dt) * 1e9) < _SAME_TIME_NS:
            return truth
        return retimed(truth, stamp_ns, dt).with_problems(_RETIMED)


class BoxTruth(Truth):
    """A point in a box moves as the box does. All others stand still, unless KITTI marks their region as unlabelled."""

    def __init__(self, recording: KittiRecording) -> None:
        assert recording.drive.labels is not None
        self._recording, self._camera = recording, recording.camera
        self._labels = read_boxes(recording.drive.labels)
        self._to_camera = recording.calibration.reference_to_camera
        assert recording.calibration.lidar_to_camera is not None
        self.cloud_frame, self.to_cloud = LIDAR_FRAME, rigid.invert(recording.calibration.lidar_to_camera)
        self._numbers = {stamp: number for number, stamp in recording.image_stamps.items()}
        self._steps: dict[int, np.ndarray] = {}
        ego_source = "oxts" if "/odom" in recording.topics else "registering whole sweeps"
        self.description = f"KITTI's tracking boxes in the camera's view, with ego-motion from {ego_source}"

    def at(self, stamp_ns: int, dt: float) -> SceneFlow | None:
        first, last = self._numbers.get(stamp_ns), self._numbers.get(stamp_ns + round(dt * 1e9))
        if first not in self._recording.sweep_files or last is None or first is None:
            return None
        ego_motion = self._ego_motion(first, last)
        points = points_in_view(self._camera, self._sweep(first))
        ends, moving = rigid.apply(ego_motion, points), np.zeros(len(points), bool)
        ends[self._ignored(self._labels[first], points)] = np.nan
        for track, box in self._labels[first].boxes.items():
            local = rigid.apply(rigid.invert(self._to_camera @ box.pose), points)
            inside = box.contains(local, _BOX_MARGIN)
            next_box = self._labels[last].boxes.get(track)
            speed = np.nan if next_box is None else self._track_speed(track, first, last)
            if next_box is None or not (speed <= _MAX_BOX_DRIFT or speed >= 2 * _MAX_BOX_DRIFT):
                ends[inside] = np.nan
                continue
            body = inside & (local[:, 1] < -_ROAD_CLEARANCE)
            ends[body] = rigid.apply(self._to_camera @ next_box.pose, local[body])
            if speed > _MAX_BOX_DRIFT:
                moving[body], ends[inside & ~body] = True, np.nan
        return SceneFlow(stamp_ns, dt, None, points, ends - points, moving, None, ego_motion)

    def _ignored(self, labels: FrameLabels, points: np.ndarray) -> np.ndarray:
        pixels, ignored = self._camera.project(points), np.zeros(len(points), bool)
        for region in labels.ignored:
            ignored |= ((pixels >= region[:2]) & (pixels <= region[2:])).all(1)
        return ignored

    def _track_speed(self, track: int, first: int, last: int) -> float:
        """m/s over the ground, along the road's plane: the height of a distant box is its least certain part."""
        stamps = self._recording.image_stamps
        around = range(first - _TRACK_REACH, last + _TRACK_REACH + 1)
        start, *_, end = (number for number in around if number in stamps and track in self._labels[number].boxes)
        before, after = ((self._to_camera @ self._labels[n].boxes[track].pose)[:3, 3] for n in (start, end))
        across, _, ahead = after - rigid.apply(self._ego_motion(start, end), before)
        return float(np.hypot(across, ahead)) / ((stamps[end] - stamps[start]) / 1e9)

    def _ego_motion(self, first: int, last: int) -> np.ndarray:
        motion = np.eye(4)
        for number in range(first, last):
            if number not in self._steps:
                self._steps[number] = self._step(number)
            motion = self._steps[number] @ motion
        return motion

    def _step(self, number: int) -> np.ndarray:
        """The ego-motion from a frame to the next. It owes nothing to the estimator that is being scored."""
        recording, pair = self._recording, (number, number + 1)
        pose, next_pose = map(recording.camera_pose, pair)
        if pose is not None and next_pose is not None:
            return rigid.invert(next_pose) @ pose
        if not all(n in recording.sweep_files and n in recording.image_stamps for n in pair):
            return np.full((4, 4), np.nan)
        points, next_points = map(self._sweep, pair)
        guess = self._steps.get(number - 1, np.full((4, 4), np.nan))
        if np.isnan(guess).any():
            guess = dominant_motion(self._camera, points, dense_flow(*(grey(recording.image(n)) for n in pair)))
        return register_sweeps(points, next_points, np.eye(4) if np.isnan(guess).any() else guess)

    def _sweep(self, number: int) -> np.ndarray:
        to_camera = self._recording.calibration.lidar_to_camera
        assert to_camera is not None
        return rigid.apply(to_camera, read_sweep(self._recording.sweep_files[number])[:, :3])

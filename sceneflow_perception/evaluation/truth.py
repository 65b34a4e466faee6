"""Where a drive's ground truth comes from: topics, or KITTI's tracking boxes."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from sceneflow_perception.evaluation.baselines import dominant_motion
from sceneflow_perception.evaluation.registration import register_sweeps
from sceneflow_perception.frames import UNKNOWN, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.visibility import points_in_view
from sceneflow_perception.imaging import dense_flow, grey
from sceneflow_perception.io.kitti_boxes import FrameLabels, read_boxes
from sceneflow_perception.io.kitti_drive import read_sweep
from sceneflow_perception.io.kitti_recording import KittiRecording
from sceneflow_perception.io.recording import Recording
from sceneflow_perception.io.results import TRUTH_NAMESPACE, read_results, result_namespaces
from sceneflow_perception.problems import Problem

_SAME_TIME_NS = 1_000_000
_MAX_BOX_DRIFT = 0.5  # m/s that the box of a parked car may seem to move; up to twice that, it could be either
_BOX_MARGIN = 0.2  # metres; boxes are drawn tightly, and mirrors stick out
_ROAD_CLEARANCE = 0.15  # metres above a box's base, up to which a point may as well be the road
_TRACK_REACH = 2  # frames either side over which a box's speed is judged: labels jitter by centimetres


class Truth(ABC):
    description: str

    @abstractmethod
    def at(self, stamp_ns: int, dt: float) -> SceneFlow | None:
        """The true motion over an interval, NaN where unlabelled. Ask in the order of time."""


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
        self._flows = (result.flow for result in read_results(recording, TRUTH_NAMESPACE, outputs))
        self._current = next(self._flows, None)

    def at(self, stamp_ns: int, dt: float) -> SceneFlow | None:
        while self._current is not None and self._current.stamp_ns < stamp_ns - _SAME_TIME_NS:
            self._current = next(self._flows, None)
        if self._current is None or self._current.stamp_ns > stamp_ns + _SAME_TIME_NS:
            return None
        return self._current if abs(self._current.dt - dt) * 1e9 < _SAME_TIME_NS else _retimed(self._current, dt)


def _retimed(truth: SceneFlow, dt: float) -> SceneFlow:
    """The truth over another interval, such as that of a stream that skips frames."""
    ego_motion = truth.ego_motion
    if np.isfinite(ego_motion).all():
        ego_motion = rigid.from_twist(rigid.to_twist(ego_motion, truth.dt), dt)
    return replace(
        truth,
        dt=dt,
        optical_flow=np.full_like(truth.optical_flow, np.nan),
        displacement=rigid.apply(ego_motion, truth.points + truth.velocity * np.float32(dt)) - truth.points,
        ego_motion=ego_motion,
        problems=(Problem("retimed", "the truth is for another interval, and was extended at constant velocity"),),
    )


class BoxTruth(Truth):
    """A point in a box moves as the box does. All others stand still, unless KITTI marks their region as unlabelled."""

    def __init__(self, recording: KittiRecording) -> None:
        assert recording.drive.labels is not None
        self._recording, self._camera = recording, recording.camera
        self._labels = read_boxes(recording.drive.labels)
        self._to_camera = recording.calibration.reference_to_camera
        self._numbers = {stamp: number for number, stamp in recording.image_stamps.items()}
        self._steps: dict[int, np.ndarray] = {}
        ego_source = "oxts" if "/odom" in recording.topics else "registering whole sweeps"
        self.description = f"KITTI's tracking boxes, with ego-motion from {ego_source}"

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
        shape = self._camera.height, self._camera.width
        flow, mask = np.full((*shape, 2), np.nan, np.float32), np.full(shape, UNKNOWN, np.uint8)
        return SceneFlow(stamp_ns, dt, flow, points, ends - points, moving, mask, ego_motion)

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

"""Decoding a capture and placing it in the rectified camera's frame."""

from dataclasses import dataclass, field, replace

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.frames import Frame
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.stream.calibration import Rectifier
from sceneflow_perception.stream.clouds import decode_cloud
from sceneflow_perception.stream.deskew import deskew
from sceneflow_perception.stream.health import ERROR, Health, Problem
from sceneflow_perception.stream.images import decode_colors, significant_bits, to_eight_bits
from sceneflow_perception.stream.messages import frame_name
from sceneflow_perception.stream.pairing import Capture
from sceneflow_perception.stream.rig import BODY_TO_OPTICAL, Rig
from sceneflow_perception.stream.settings import Settings

MAX_MEDIAN_RANGE = 300.0  # metres; no LiDAR sees most of its points further away
_SAMPLE = 4000  # points that the checks look at
_MIN_SHARE_IN_VIEW = 0.002


@dataclass
class Observation:
    frame: Frame
    rectifier: Rectifier
    camera_frame: str
    cloud_frame: str | None = None
    """None without a usable sweep."""
    cloud_to_camera: np.ndarray = field(default_factory=lambda: np.eye(4))
    times: np.ndarray | None = None
    """Each point's seconds from the cloud's stamp, if the points carry times."""
    gap: float = 0.0
    """Seconds from the image's stamp to the cloud's."""
    colors: np.ndarray | None = None
    """A 16-bit image, rectified, of which `frame` shows `bits` bits."""
    bits: int = 8
    share_in_view: float = 0.0
    problems: list[Problem] = field(default_factory=list)
    _adjusted: dict[tuple[int, bool], Frame] = field(default_factory=dict)

    def adjusted(self, bits: int, velocity: np.ndarray | None) -> Frame:
        """The frame at its window's depth of colour, and deskewed if the sensor's velocity is given.

        Two windows that ask alike get the same object, so that the estimator prepares it once.
        """
        key = bits, velocity is not None
        if key not in self._adjusted:
            frame = self.frame
            if self.colors is not None and bits != self.bits:
                frame = replace(frame, image=to_eight_bits(self.colors, bits))
            if velocity is not None and frame.points is not None:
                times = np.zeros(len(frame.points), np.float32) if self.times is None else self.times
                frame = replace(frame, points=deskew(frame.points, times + np.float32(self.gap), velocity))
            self._adjusted[key] = frame
        return self._adjusted[key]


class Observer:
    def __init__(self, settings: Settings, rig: Rig, health: Health) -> None:
        self._settings, self._rig, self._health = settings, rig, health
        self._rectifier: Rectifier | None = None

    def observe(self, capture: Capture) -> Observation:
        """Raises SceneFlowError if the image is of no use. Without a usable sweep it has no points, and says why."""
        calibration = self._rig.calibration(capture.stamp_ns)
        if calibration is None:
            raise SceneFlowError("no usable CameraInfo has come; publish it, or set `calibration` to a file")
        colors = decode_colors(capture.image)
        height, width = colors.shape[:2]
        known = self._rectifier
        if not (
            known and known.calibration is calibration and (known.camera.width, known.camera.height) == (width, height)
        ):
            known = self._rectifier = Rectifier(calibration, width, height)
        bits, colors = significant_bits(colors), known(colors)
        camera_frame = calibration.frame or frame_name(capture.image.header.frame_id)
        seen = Observation(Frame(capture.stamp_ns, to_eight_bits(colors, bits)), known, camera_frame)
        if colors.dtype != np.uint8:
            seen.colors, seen.bits = colors, bits
        if self._settings.mode == "mono":
            self._add_pose(seen)
            return seen
        seen.frame = replace(seen.frame, points=np.empty((0, 3), np.float32))
        try:
            self._add_sweep(seen, capture)
        except SceneFlowError as error:
            seen.problems.append(Problem("unusable sweep", str(error), ERROR))
        return seen

    def _add_pose(self, seen: Observation) -> None:
        seen.cloud_frame, seen.cloud_to_camera = seen.camera_frame, seen.rectifier.calibration.rectification
        pose, warning = self._rig.camera_pose(seen.camera_frame, seen.frame.stamp_ns)
        if pose is not None:
            seen.frame = replace(seen.frame, pose=pose @ rigid.invert(seen.cloud_to_camera))
        if warning:
            seen.problems.append(Problem("odometry", warning))

    def _add_sweep(self, seen: Observation, capture: Capture) -> None:
        if capture.cloud is None:
            seen.problems.append(Problem("no sweep", "images have no LiDAR sweep, so there is optical flow only"))
            return
        sweep, rectifier = decode_cloud(capture.cloud), seen.rectifier
        _check_units(sweep.points)
        cloud_frame = frame_name(capture.cloud.header.frame_id)
        mounting = self._rig.lidar_to_camera(seen.camera_frame, cloud_frame, capture.stamp_ns)
        seen.cloud_frame, seen.cloud_to_camera = cloud_frame, rectifier.calibration.rectification @ mounting
        points = rigid.apply(seen.cloud_to_camera, sweep.points)
        if self._settings.deskew:
            seen.times, seen.gap = sweep.times, capture.gap_ns / 1e9
        if rectifier.blind is not None:
            sighted = rectifier.sighted(points)
            points, seen.times = points.compress(sighted, 0), None if seen.times is None else seen.times[sighted]
        seen.frame = replace(seen.frame, points=points)
        seen.share_in_view = _share_in_view(rectifier.camera, points)
        self._health.describe("points in view (%)", f"{100 * seen.share_in_view:.1f}")
        if len(points) == 0:
            seen.problems.append(Problem("empty sweep", "the LiDAR's sweeps are empty; check that it is not covered"))
        elif seen.share_in_view < _MIN_SHARE_IN_VIEW:
            seen.problems.append(Problem("out of view", _explain_out_of_view(seen, points), ERROR))


def _sample(points: np.ndarray) -> np.ndarray:
    return points[:: len(points) // _SAMPLE | 1]  # an odd stride visits every beam


def _share_in_view(camera: Camera, points: np.ndarray) -> float:
    return float(camera.sees(_sample(points)).mean()) if len(points) else 0.0


def _check_units(points: np.ndarray) -> None:
    if len(points) and (typical := np.median(np.abs(_sample(points)).max(1))) > MAX_MEDIAN_RANGE:
        raise SceneFlowError(
            f"half of the cloud's points are over {typical:.0f} m away: millimetres in place of metres? Publish"
            " metres, in the LiDAR's own frame"
        )


def _explain_out_of_view(seen: Observation, points: np.ndarray) -> str:
    remedy = "check the transform and its direction (`sceneflow doctor` draws it)"
    if _share_in_view(seen.rectifier.camera, rigid.apply(BODY_TO_OPTICAL, _sample(points))) >= _MIN_SHARE_IN_VIEW:
        remedy = (
            f"is {seen.camera_frame!r} a body frame (x forward) in place of the optical one (z forward)? Name the"
            f" optical frame in CameraInfo, or {remedy}"
        )
    return f"no LiDAR points are in view of the camera: {remedy}"

"""Decoding a capture and placing it in the rectified camera's frame."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.frames import Frame
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import BODY_TO_OPTICAL, Camera
from sceneflow_perception.problems import ERROR, Problem
from sceneflow_perception.stages import Keyframe
from sceneflow_perception.stream.calibration import Rectifier
from sceneflow_perception.stream.clouds import decode_cloud
from sceneflow_perception.stream.images import decode_colors, significant_bits, to_eight_bits
from sceneflow_perception.stream.messages import frame_name
from sceneflow_perception.stream.pairing import Capture
from sceneflow_perception.stream.sensor_geometry import SensorGeometry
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
    colors: np.ndarray | None = None
    """A 16-bit image, rectified, of which `frame` shows `bits` bits."""
    bits: int = 8
    share_in_view: float | None = None
    problems: list[Problem] = field(default_factory=list)
    _keyframe: Keyframe | None = None
    _keyframe_bits: int = 0

    def keyframe(self, bits: int, build: Callable[[Frame], Keyframe]) -> Keyframe:
        """At a window's depth of colour. The next window shares it, unless that has another depth."""
        if self._keyframe is None or bits != self._keyframe_bits:
            image = self.frame.image if self.colors is None or bits == self.bits else to_eight_bits(self.colors, bits)
            self._keyframe, self._keyframe_bits = build(replace(self.frame, image=image)), bits
        return self._keyframe


class Decoder:
    def __init__(self, settings: Settings, geometry: SensorGeometry) -> None:
        self._settings, self._geometry = settings, geometry
        self._rectifier: Rectifier | None = None

    def decode(self, capture: Capture) -> Observation:
        """Raises SceneFlowError if the image is of no use. Without a usable sweep it has no points, and says why."""
        if capture.observation is None:
            seen = self._decode_image(capture)
            if "odom" in self._settings.inputs:
                self._add_pose(seen)
            if "points" in self._settings.inputs:
                seen.frame = seen.frame.without_points()
                seen.problems += filter(None, [self._add_sweep(seen, capture)])
            capture.observation = seen
        return capture.observation

    def _decode_image(self, capture: Capture) -> Observation:
        calibration = self._geometry.calibration(capture.stamp_ns)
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
        return seen

    def _add_pose(self, seen: Observation) -> None:
        seen.cloud_frame, seen.cloud_to_camera = seen.camera_frame, seen.rectifier.calibration.rectification
        pose, warning = self._geometry.camera_pose(seen.camera_frame, seen.frame.stamp_ns)
        if pose is not None:
            seen.frame = replace(seen.frame, pose=pose @ rigid.invert(seen.cloud_to_camera))
        if warning:
            seen.problems.append(Problem("odometry", warning))

    def _add_sweep(self, seen: Observation, capture: Capture) -> Problem | None:
        if capture.cloud is None:
            return Problem("no_sweep", "images have no LiDAR sweep, so there is optical flow only")
        sweep, rectifier = decode_cloud(capture.cloud), seen.rectifier
        if len(sweep.points) and (typical := np.median(np.abs(_sample(sweep.points)).max(1))) > MAX_MEDIAN_RANGE:
            cause = f"half of the cloud's points are over {typical:.0f} m away: millimetres in place of metres?"
            return Problem("cloud_units", f"{cause} Publish metres, in the LiDAR's own frame", ERROR)
        cloud_frame = frame_name(capture.cloud.header.frame_id)
        try:
            extrinsics = self._geometry.lidar_to_camera(seen.camera_frame, cloud_frame, capture.stamp_ns)
        except SceneFlowError as error:
            return Problem("no_extrinsics", str(error), ERROR)
        seen.cloud_frame, seen.cloud_to_camera = cloud_frame, rectifier.calibration.rectification @ extrinsics
        points, times, gap = rigid.apply(seen.cloud_to_camera, sweep.points), sweep.times, capture.gap_ns / 1e9
        if rectifier.blind is not None:
            sighted = rectifier.sighted(points)
            points, times = points.compress(sighted, 0), None if times is None else times[sighted]
        point_times = None if not self._settings.deskew else gap if times is None else times + np.float32(gap)
        seen.frame = replace(seen.frame, points=points, point_times=point_times)
        seen.share_in_view = _share_in_view(rectifier.camera, points)
        if len(points) == 0:
            return Problem("empty_sweep", "the LiDAR's sweeps are empty; check that it is not covered")
        if seen.share_in_view < _MIN_SHARE_IN_VIEW:
            return Problem("out_of_view", _explain_out_of_view(seen, points), ERROR)
        return None


def _sample(points: np.ndarray) -> np.ndarray:
    return points[:: len(points) // _SAMPLE | 1]  # an odd stride visits every beam


def _share_in_view(camera: Camera, points: np.ndarray) -> float:
    return float(camera.sees(_sample(points)).mean()) if len(points) else 0.0


def _explain_out_of_view(seen: Observation, points: np.ndarray) -> str:
    remedy = "check the transform and its direction (`sceneflow doctor` draws it)"
    if _share_in_view(seen.rectifier.camera, rigid.apply(BODY_TO_OPTICAL, _sample(points))) >= _MIN_SHARE_IN_VIEW:
        remedy = (
            f"is {seen.camera_frame!r} a body frame (x forward) in place of the optical one (z forward)? Name the"
            f" optical frame in CameraInfo, or {remedy}"
        )
    return f"no LiDAR points are in view of the camera: {remedy}"

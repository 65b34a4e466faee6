"""Checking the frames that a program hands to an estimator."""

import numpy as np

from sceneflow_perception.errors import SceneFlowError, check_point_count
from sceneflow_perception.frames import Frame
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.settings.specs import EstimatorSpec

MAX_COORDINATE = 1e5  # metres; more is a driver's filler for "no return", and its square may overflow
MAX_POINT_TIME = 2.0  # seconds from the stamp; more is another unit, or an absolute time


def valid_copy(frame: Frame, camera: Camera, spec: EstimatorSpec) -> Frame:
    """A copy, so that callers may reuse their buffers, of what the estimator uses."""
    image, expected = np.asarray(frame.image), (camera.height, camera.width, 3)
    if image.shape != expected or image.dtype != np.uint8:
        raise SceneFlowError(f"expected a uint8 RGB image of shape {expected}, got {image.dtype} {image.shape}")
    pose = None if frame.pose is None else np.array(frame.pose, np.float64)
    if pose is not None and pose.shape != (4, 4):
        raise SceneFlowError(f"expected a pose of shape (4, 4), got {pose.shape}")
    if not spec.uses_points:
        return Frame(int(frame.stamp_ns), image.copy(), pose=pose)
    if frame.points is None:
        raise SceneFlowError(f"{spec.name} needs points; pass an empty 0x3 array when the LiDAR gave none")
    points = _points(frame.points)
    return Frame(int(frame.stamp_ns), image.copy(), points, pose, _times(frame.point_times, len(points)))


def _points(given: np.ndarray) -> np.ndarray:
    if np.ndim(given) != 2 or np.shape(given)[1] != 3:
        raise SceneFlowError(f"expected points of shape (N, 3), got {np.shape(given)}")
    check_point_count(len(given))
    with np.errstate(over="ignore"):
        points = np.array(given, np.float32, order="C")
    points[np.abs(points) > MAX_COORDINATE] = np.nan
    return points


def _times(given: np.ndarray | float | None, count: int) -> np.ndarray | None:
    if given is None:
        return None
    times = np.array(given, np.float32)
    if times.shape not in ((), (count,)) or not (np.abs(times) <= MAX_POINT_TIME).all():
        raise SceneFlowError(f"point_times must be one value or {count}, in seconds within 2 of the frame's stamp")
    return times

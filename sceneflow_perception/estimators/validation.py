"""Checking what a program hands to an estimator. It is copied, so that callers may reuse their buffers."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from sceneflow_perception.errors import SceneFlowError, check_point_count
from sceneflow_perception.frames import Frame
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.settings.specs import FIRST_CAMERA, EstimatorSpec

MAX_COORDINATE = 1e5  # metres; more is a driver's filler for "no return", and its square may overflow
MAX_POINT_TIME = 2.0  # seconds from the stamp; more is another unit, or an absolute time


def valid_frame(
    frame: Frame, cameras: Mapping[str, Camera], spec: EstimatorSpec, needs_image: bool, copy: bool
) -> Frame:
    """What the estimator uses of the frame. Without `copy`, it may share the frame's images."""
    if frame.image is None and needs_image:
        raise SceneFlowError(f"{spec.name} needs an image in every frame")
    image = None if frame.image is None or not spec.source else _image(frame.image, cameras, FIRST_CAMERA, copy)
    valid = Frame(int(frame.stamp_ns), image, pose=_matrix(frame.pose, "a pose"), up=_direction(frame.up))
    if not spec.uses_points:
        return valid
    if frame.points is None:
        raise SceneFlowError(f"{spec.name} needs points; pass an empty 0x3 array when the LiDAR gave none")
    points = _points(frame.points)
    others = {
        name: replace(
            each, image=_image(each.image, cameras, name, copy), lidar_to_camera=valid_extrinsics(each.lidar_to_camera)
        )
        for name, each in frame.other_images.items()
    }
    extrinsics = None if frame.lidar_to_camera is None else valid_extrinsics(frame.lidar_to_camera)
    times = _times(frame.point_times, points)
    return replace(
        valid,
        points=points,
        point_times=times,
        lidar_to_camera=extrinsics,
        other_images=others,
    )


def valid_extrinsics(given: Any) -> np.ndarray:
    matrix = _matrix(given, "lidar_to_camera")
    assert matrix is not None
    rotation = matrix[:3, :3]
    if not (
        np.isfinite(matrix).all() and np.abs(rotation @ rotation.T - np.eye(3)).max() < 0.02 < np.linalg.det(rotation)
    ):
        raise SceneFlowError("lidar_to_camera must be a rigid motion, and this one scales, shears or mirrors")
    return matrix


def valid_box(given: Any) -> np.ndarray | None:
    """The 2×3 corners of `body_box`, from six numbers in a sequence or in text."""
    words = re.findall(r"[^\s,;\[\]()'\"]+", given) if isinstance(given, str) else given
    try:
        corners = np.asarray_chkfinite(words, float).reshape(2, 3) if len(words) else None
    except (ValueError, TypeError):
        raise SceneFlowError(f"body_box needs six numbers, x y z of two opposite corners, got {given!r}") from None
    return None if corners is None else np.sort(corners, 0)


def valid_mask(given: Any, camera: Camera) -> np.ndarray | None:
    """H×W bool from `body_mask`: an array, or the path of an image."""
    if isinstance(given, str | Path):
        if given == "":
            return None
        path = Path(given).expanduser()
        if not path.is_file() or (given := cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)) is None:
            raise SceneFlowError(f"the body_mask {path} is not a readable image; give the path of a PNG file")
        given = given > 127
    if np.shape(given) != (camera.height, camera.width):
        raise SceneFlowError(
            f"body_mask must have the images' {camera.width}x{camera.height} pixels, got shape {np.shape(given)}"
        )
    return np.array(given, bool)


def _image(given: np.ndarray, cameras: Mapping[str, Camera], name: str, copy: bool) -> np.ndarray:
    if name not in cameras:
        raise SceneFlowError(
            f"an image needs its camera {name}".strip() + "; pass it to create_estimator or set_camera"
        )
    image = np.array(given, order="C") if copy else np.require(given, requirements=["C", "W"])
    expected = cameras[name].height, cameras[name].width, 3
    if image.shape != expected or image.dtype != np.uint8:
        raise SceneFlowError(f"expected a uint8 RGB image of shape {expected}, got {image.dtype} {image.shape}")
    return image


def _matrix(given: Any, what: str) -> np.ndarray | None:
    if given is not None and np.shape(given) != (4, 4):
        raise SceneFlowError(f"expected {what} of shape (4, 4), got {np.shape(given)}")
    return None if given is None else np.array(given, np.float64)


def _direction(given: np.ndarray | None) -> np.ndarray | None:
    if given is not None and (np.shape(given) != (3,) or not 0 < np.linalg.norm(given) < np.inf):
        raise SceneFlowError(f"up must be a direction of three numbers, got {given}")
    return None if given is None else np.array(given, np.float64)


def _points(given: np.ndarray) -> np.ndarray:
    if np.ndim(given) != 2 or np.shape(given)[1] not in (3, 4):
        raise SceneFlowError(f"expected points of shape (N, 3) or (N, 4), got {np.shape(given)}")
    check_point_count(len(given))
    with np.errstate(over="ignore"):
        points = np.array(np.asarray(given)[:, :3], np.float32, order="C")
    if max(np.fmax.reduce(points, None, initial=0), -np.fmin.reduce(points, None, initial=0)) > MAX_COORDINATE:
        points[np.abs(points) > MAX_COORDINATE] = np.nan
    return points


def _times(given: np.ndarray | float | None, points: np.ndarray) -> np.ndarray | float | None:
    """A missing return needs no time."""
    if given is None:
        return None
    if np.shape(given) == (len(points),) and np.isnan(given).any():
        given = np.where(np.isnan(given) & np.isnan(points[:, 0]), np.nan_to_num(np.fmin.reduce(given)), given)
    if np.shape(given) not in ((), (len(points),)) or not (np.abs(given) <= MAX_POINT_TIME).all():
        raise SceneFlowError(
            f"point_times must be one value or {len(points)}, in seconds within 2 of the frame's stamp"
        )
    return np.array(given, np.float32) if np.ndim(given) else float(given)

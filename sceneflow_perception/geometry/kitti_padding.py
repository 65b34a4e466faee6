"""KITTI's images differ in size by the day of recording. CamLiFlow was trained on them padded to the largest."""

from dataclasses import replace

import numpy as np

from sceneflow_perception.geometry.camera import Camera

_WIDTHS, _HEIGHTS = range(1224, 1243), range(370, 377)


def padded_camera(camera: Camera) -> Camera:
    """A camera of one of KITTI's sizes, extended at the bottom and right. Any other stays as it is."""
    is_kitti = camera.width in _WIDTHS and camera.height in _HEIGHTS
    return replace(camera, width=_WIDTHS[-1], height=_HEIGHTS[-1]) if is_kitti else camera


def pad(field: np.ndarray, camera: Camera, value: float = 0) -> np.ndarray:
    """An H×W×C field extended to the size of `camera`."""
    rows, columns = camera.height - field.shape[0], camera.width - field.shape[1]
    return np.pad(field, ((0, rows), (0, columns), (0, 0)), constant_values=value) if rows or columns else field

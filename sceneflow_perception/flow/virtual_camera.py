"""Showing any camera's pictures to a network that knows KITTI's camera only."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sceneflow_perception.geometry.camera import Camera

KITTI = Camera(width=1242, height=375, fx=721.5377, fy=721.5377, cx=609.5593, cy=172.854)
FIELD_OF_VIEW_TOLERANCE = 0.05


class VirtualCamera:
    """The part of a camera's image that looks like KITTI's, at the network's size.

    A wider view is cropped. A narrower one is cropped to the same proportions and magnified, because black borders
    would change every output. A camera with KITTI's field of view is resized whole, exactly as the authors do it.
    """

    def __init__(self, camera: Camera, size: tuple[int, int]) -> None:
        """`size` is the network's (height, width)."""
        self._camera, self._size = camera, size
        self._like_kitti = _has_kitti_field_of_view(camera)
        left, top, width, height = (0, 0, camera.width, camera.height) if self._like_kitti else _kitti_window(camera)
        self._window = np.s_[top : top + height, left : left + width]
        self.crop = Camera(width, height, camera.fx, camera.fy, camera.cx - left, camera.cy - top)
        """The camera of the real image's part that the network sees."""

    @property
    def intrinsics(self) -> tuple[float, float, float, float]:
        """(fx, fy, cx, cy) at the network's size."""
        crop, (height, width) = self.crop, self._size
        resized = crop.resized(width, height)
        if self._like_kitti:  # the authors leave out the half-pixel term
            return resized.fx, resized.fy, crop.cx * width / crop.width, crop.cy * height / crop.height
        return resized.fx, resized.fy, resized.cx, resized.cy

    def cut(self, image: np.ndarray) -> np.ndarray:
        """The part of an H×W×... array that the network sees."""
        return image[self._window]

    def to_network(self, image: np.ndarray, device: str) -> Tensor:
        """The real H×W×3 uint8 image as 1×3×height×width in [0, 1]."""
        return self.from_crop(torch.from_numpy(self.cut(image)).to(device))

    def from_crop(self, pixels: Tensor) -> Tensor:
        """As `to_network`, for an image that is already cut and on the device."""
        crop, exact = pixels[None].permute(0, 3, 1, 2) / 255, self._like_kitti
        return functional.interpolate(crop, self._size, mode="bilinear", align_corners=exact, antialias=not exact)

    def to_crop(self, fields: Tensor) -> Tensor:
        """B×C×height×width from the network, on the pixels of `crop`."""
        size = self.crop.height, self.crop.width
        return functional.interpolate(fields, size, mode="bilinear", align_corners=self._like_kitti)

    def to_image(self, field: np.ndarray) -> np.ndarray:
        """A field on the pixels of `crop`, placed in the real image; NaN where the network did not look."""
        whole = np.full((self._camera.height, self._camera.width, *field.shape[2:]), np.nan, np.float32)
        whole[self._window] = field
        return whole


def _has_kitti_field_of_view(camera: Camera) -> bool:
    pairs = zip(_field_of_view(camera), _field_of_view(KITTI), strict=True)
    return all(abs(angle / kitti_angle - 1) <= FIELD_OF_VIEW_TOLERANCE for angle, kitti_angle in pairs)


def _field_of_view(camera: Camera) -> tuple[float, float]:
    return 2 * math.atan(camera.width / camera.fx / 2), 2 * math.atan(camera.height / camera.fy / 2)


def _kitti_window(camera: Camera) -> tuple[int, int, int, int]:
    """(left, top, width, height) of the pixels that span KITTI's field of view, or as much of it as there is."""
    full_width, full_height = KITTI.width * camera.fx / KITTI.fx, KITTI.height * camera.fy / KITTI.fy
    share = min(1, camera.width / full_width, camera.height / full_height)
    width, height = max(1, round(share * full_width)), max(1, round(share * full_height))
    left = round(camera.cx - width * KITTI.cx / KITTI.width)
    top = round(camera.cy - height * KITTI.cy / KITTI.height)
    return min(max(left, 0), camera.width - width), min(max(top, 0), camera.height - height), width, height

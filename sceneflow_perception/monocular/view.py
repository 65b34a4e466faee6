"""One image, prepared for matching."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.imaging import grey, is_blank, working_camera
from sceneflow_perception.monocular.photometry import detail, texture_of
from sceneflow_perception.monocular.tracks import find_corners

MAX_WORKING, MAX_SMALL = 490_000, 75_000  # pixels, whatever the preset allows: two cores must keep up with 10 Hz
HALVE_ABOVE = 0.2  # of the preset's area; larger images are analysed at half size, which is all the flow's detail
WHITE, MAX_GAIN = 200, 8  # a dim image is amplified until its brightest hundredth reaches this grey level
BLURRED = 0.75  # of the other image's sharpness
BLURS = 1.0, 1.5, 2.2, 3.3, 5.0  # pixels


@dataclass(frozen=True)
class Sizes:
    """A camera at the two resolutions of the analysis: for tracks and close-ups, and for all that is dense."""

    working: Camera
    small: Camera

    @classmethod
    def of(cls, camera: Camera, pixels: int) -> "Sizes":
        working = working_camera(camera, min(pixels, MAX_WORKING))
        area = working.width * working.height
        shrink = max(2, (area / MAX_SMALL) ** 0.5) if area > HALVE_ABOVE * pixels else 1
        return cls(working, camera.resized(int(working.width / shrink), int(working.height / shrink)))

    @property
    def medium(self) -> Camera:
        """`small` without its limit, for the ground."""
        working = self.working
        return working.resized(working.width // 2, working.height // 2) if self.shrink > 1 else working

    @property
    def shrink(self) -> float:
        return self.working.width / self.small.width


@dataclass(frozen=True)
class View:
    sizes: Sizes
    grey: np.ndarray
    """uint8 at the working size."""
    blank: bool = False
    hidden: np.ndarray | None = None
    """At the small size: the pixels that do not show the world."""
    softened: bool = False
    """Whether it was blurred to match another."""

    @classmethod
    def of(cls, sizes: Sizes, rgb: np.ndarray, hidden: np.ndarray | None) -> "View":
        image = grey(rgb, sizes.working)
        gain = np.clip(WHITE / max(np.quantile(image[::8, ::8], 0.99), 1), 1, MAX_GAIN)
        if hidden is not None:
            hidden = _shrunk(hidden.view(np.uint8) * np.uint8(255), sizes.small) > 0
        return cls(sizes, cv2.convertScaleAbs(image, alpha=gain), is_blank(image), hidden)

    @cached_property
    def small(self) -> np.ndarray:
        return _shrunk(self.grey, self.sizes.small)

    @cached_property
    def for_flow(self) -> np.ndarray:
        """At most twice as wide as `small`: the dense flow has half of its input's resolution."""
        small = self.sizes.small
        return cv2.resize(self.grey, (2 * small.width, 2 * small.height)) if self.sizes.shrink > 2.02 else self.grey

    @cached_property
    def detail(self) -> np.ndarray:
        """Of `small`."""
        return detail(self.small)

    @cached_property
    def medium_detail(self) -> np.ndarray:
        return detail(_shrunk(self.grey, self.sizes.medium))

    @cached_property
    def fine_detail(self) -> np.ndarray:
        """Of `grey`."""
        return detail(self.grey)

    @cached_property
    def texture(self) -> np.ndarray:
        """Of `small`."""
        return texture_of(self.small)

    @cached_property
    def doubled(self) -> np.ndarray:
        """`texture` at twice the size, where the nearest pixel is good enough."""
        return cv2.resize(self.texture, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)

    @cached_property
    def corners(self) -> np.ndarray:
        """N×2 pixels of `grey`."""
        return np.rint(self.sizes.shrink * find_corners(self.small))

    def at_focal(self, focal: float) -> tuple[Camera, np.ndarray]:
        """The smallest of its sizes that has about the detail of a focal length."""
        if focal > 1.25 * self.sizes.small.fx:
            return self.sizes.working, self.grey
        return self.sizes.small, self.small if focal > 0.7 * self.sizes.small.fx else self._soft

    @cached_property
    def _soft(self) -> np.ndarray:
        return cv2.GaussianBlur(self.small, (5, 5), 0.9)

    @cached_property
    def sharpness(self) -> float:
        """Fine contrast over coarse contrast, along the axis that has less."""
        image = self.small
        fine, coarse = (
            np.array([cv2.norm(each[step:], each[:-step], cv2.NORM_L1) for each in (image, cv2.transpose(image))])
            for step in (1, 6)
        )
        return float(np.min(fine / (coarse + 1)))


def equally_sharp(view: View, other: View) -> tuple[View, View]:
    """A blurred image matches a sharp one badly and with a bias, so the sharp one is blurred too."""
    if view.sharpness < BLURRED * other.sharpness:
        return view, _blurred(other, view.sharpness)
    return (_blurred(view, other.sharpness) if other.sharpness < BLURRED * view.sharpness else view), other


def _blurred(view: View, sharpness: float) -> View:
    for blur in BLURS:
        blurred = View(view.sizes, cv2.GaussianBlur(view.grey, (0, 0), blur), view.blank, view.hidden, softened=True)
        if blurred.sharpness < 1.05 * sharpness:
            break
    return blurred


def _shrunk(image: np.ndarray, camera: Camera) -> np.ndarray:
    return cv2.resize(image, (camera.width, camera.height), interpolation=cv2.INTER_AREA)

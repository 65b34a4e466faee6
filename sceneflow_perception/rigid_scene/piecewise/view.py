"""One camera + LiDAR frame, prepared for alignment with its neighbours in time."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from sceneflow_perception.frames import Frame
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.imaging import at_pixels, grey, is_blank, working_camera
from sceneflow_perception.rigid_scene.piecewise.layout import Layout, find_layout
from sceneflow_perception.rigid_scene.piecewise.surface import Surface, build_surface
from sceneflow_perception.settings.quality import PRESETS
from sceneflow_perception.threads import together

LEVELS = 4
NOISE_FLOOR = 4.0  # grey levels; weaker texture is not amplified to full contrast


@dataclass(frozen=True, eq=False)
class View:
    frame: Frame
    full_camera: Camera
    points: np.ndarray
    """N×3: every point in the field of view, in input order."""
    indices: np.ndarray
    """N: their rows in the sweep."""
    camera: Camera
    """The working camera, to which all that follows refers."""
    grey: np.ndarray
    blank: bool
    textures: tuple[np.ndarray, ...]
    """The image at halving resolutions, free of local brightness and contrast, so that exposure may change."""
    surface: Surface

    @cached_property
    def layout(self) -> Layout:
        """Found when first asked for, so that a caller can choose a moment when a core is free."""
        return find_layout(self.surface, self.frame.up)

    @cached_property
    def image_alone(self) -> "View":
        return replace(self, surface=build_surface(self.camera, self.points[:0]))


def build_view(
    camera: Camera, frame: Frame, pixels: int = PRESETS["high"].working_pixels, hidden: np.ndarray | None = None
) -> View:
    """`hidden` is H×W bool: the pixels that do not show the world. The points behind them count as out of view."""
    assert frame.points is not None and frame.rgb is not None
    working = working_camera(camera, pixels)
    rows = np.flatnonzero(frame.points[:, 2] > 0)
    ahead = frame.points.take(rows, 0)
    in_view = camera.sees(ahead)
    if hidden is not None:
        in_view[in_view] = ~at_pixels(hidden, camera.project(np.compress(in_view, ahead, axis=0)))
    points = np.compress(in_view, ahead, axis=0)
    image = grey(frame.rgb, working)

    surface, rest = together(lambda: build_surface(working, points), lambda: (is_blank(image), _textures(image)))
    blank, textures = rest
    return View(frame, camera, points, rows[in_view], working, image, blank, textures, surface)


def _textures(image: np.ndarray) -> tuple[np.ndarray, ...]:
    pyramid: list[np.ndarray] = [image.astype(np.float32)]
    while len(pyramid) < LEVELS:
        pyramid.append(cv2.pyrDown(pyramid[-1]))
    return tuple(_texture(level) for level in pyramid)


def _texture(image: np.ndarray) -> np.ndarray:
    detail: np.ndarray = cv2.GaussianBlur(image, (3, 3), 0)
    detail -= cv2.blur(image, (9, 9))
    contrast: np.ndarray = cv2.blur(np.abs(detail), (9, 9))
    contrast += NOISE_FLOOR / 2
    detail /= contrast
    return detail

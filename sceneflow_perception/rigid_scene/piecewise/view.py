"""One camera + LiDAR frame, prepared for alignment with its neighbours in time."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sceneflow_perception.frames import Frame
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.geometry.visibility import rows_in_view
from sceneflow_perception.imaging import at_pixels, grey, is_blank, working_camera
from sceneflow_perception.rigid_scene.piecewise.layout import Layout, find_layout
from sceneflow_perception.rigid_scene.piecewise.surface import Surface, build_surface
from sceneflow_perception.rigid_scene.piecewise.textures import pyramid, texture
from sceneflow_perception.rigid_scene.pnp import spread_in_space
from sceneflow_perception.settings.quality import PRESETS


@dataclass(frozen=True, eq=False)
class View:
    """What follows from the points is found when first asked for, so that a caller can give it to a free core."""

    frame: Frame
    full_camera: Camera
    points: np.ndarray
    """N×3: every point in the field of view, in input order."""
    indices: np.ndarray
    """N: their rows in the sweep."""
    camera: Camera
    """The working camera, to which all that follows refers."""
    greys: tuple[np.ndarray, ...]
    textures: tuple[np.ndarray, ...]
    """These two are the image at halving resolutions."""
    blank: bool

    @property
    def grey(self) -> np.ndarray:
        return self.greys[0]

    @cached_property
    def surface(self) -> Surface:
        return build_surface(self.camera, self.points)

    @cached_property
    def layout(self) -> Layout:
        return find_layout(self.surface, self.frame.up)

    @cached_property
    def samples(self) -> np.ndarray:
        """Surface points that are spread evenly over space. In raster order, in which they are read much faster."""
        return np.sort(spread_in_space(self.surface.points))

    @cached_property
    def image_alone(self) -> "View":
        return replace(self, points=self.points[:0])


def build_view(
    camera: Camera, frame: Frame, pixels: int = PRESETS["high"].working_pixels, hidden: np.ndarray | None = None
) -> View:
    """`hidden` is H×W bool: the pixels that do not show the world. The points behind them count as out of view."""
    assert frame.points is not None and frame.rgb is not None
    working, rows = working_camera(camera, pixels), rows_in_view(camera, frame.points)
    if hidden is not None:
        rows = rows[~at_pixels(hidden, camera.project(frame.points.take(rows, 0)))]
    greys = pyramid(grey(frame.rgb, working))
    textures = tuple(map(texture, greys))
    return View(frame, camera, frame.points.take(rows, 0), rows, working, greys, textures, is_blank(greys[0]))

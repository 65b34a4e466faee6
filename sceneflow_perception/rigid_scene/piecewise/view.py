"""One camera + LiDAR frame, prepared for alignment with its neighbours in time."""

from concurrent.futures import Future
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
from sceneflow_perception.threads import start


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
    greys: tuple[np.ndarray, ...]
    textures: tuple[np.ndarray, ...]
    """These two are the image at halving resolutions."""
    blank: bool
    pending_surface: Future[Surface]

    @property
    def grey(self) -> np.ndarray:
        return self.greys[0]

    @property
    def surface(self) -> Surface:
        return self.pending_surface.result()

    @cached_property
    def layout(self) -> Layout:
        """Found when first asked for, as the next is, so that a caller can choose a moment when a core is free."""
        return find_layout(self.surface, self.frame.up)

    @cached_property
    def samples(self) -> np.ndarray:
        """Surface points that are spread evenly over space. In raster order, in which they are read much faster."""
        return np.sort(spread_in_space(self.surface.points))

    @cached_property
    def image_alone(self) -> "View":
        return self.with_surface(self.points[:0])

    def with_surface(self, points: np.ndarray) -> "View":
        surface = Future[Surface]()
        surface.set_result(build_surface(self.camera, points))
        return replace(self, pending_surface=surface)


def build_view(
    camera: Camera, frame: Frame, pixels: int = PRESETS["high"].working_pixels, hidden: np.ndarray | None = None
) -> View:
    """`hidden` is H×W bool: the pixels that do not show the world. The points behind them count as out of view."""
    assert frame.points is not None and frame.rgb is not None
    working, rows = working_camera(camera, pixels), rows_in_view(camera, frame.points)
    if hidden is not None:
        rows = rows[~at_pixels(hidden, camera.project(frame.points.take(rows, 0)))]
    points = frame.points.take(rows, 0)
    surface, greys = start(lambda: build_surface(working, points)), pyramid(grey(frame.rgb, working))
    return View(frame, camera, points, rows, working, greys, tuple(map(texture, greys)), is_blank(greys[0]), surface)

"""One camera + LiDAR frame, prepared for alignment with its neighbours in time."""

from collections.abc import Callable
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
from sceneflow_perception.settings.quality import PRESETS
from sceneflow_perception.threads import start

FAR = 1.5  # times the mean depth, beyond which a point counts for no more space
_SHARES = (np.arange(500) + 0.5) / 500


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
    """The image at halving resolutions."""
    blank: bool
    pending: Future[tuple[tuple[np.ndarray, ...], Surface]]
    """The textures and the surface, which another core prepares."""
    heights: Callable[[np.ndarray], np.ndarray] | None = None
    """Metres above the ground for rows of the sweep, if those are known."""

    @property
    def grey(self) -> np.ndarray:
        return self.greys[0]

    @cached_property
    def textures(self) -> tuple[np.ndarray, ...]:
        """Of `greys`."""
        return self.pending.result()[0]

    @cached_property
    def surface(self) -> Surface:
        return self.pending.result()[1]

    @cached_property
    def layout(self) -> Layout:
        height = self.heights(self.indices.take(self.surface.source)) if self.heights else None
        return find_layout(self.surface, self.frame.up, height)

    @cached_property
    def samples(self) -> np.ndarray:
        """Surface points that are spread over space, so that a truck which fills the view has few."""
        stride = len(self.surface.points) // (4 * len(_SHARES)) | 1
        depth = self.surface.points[::stride, 2].astype(np.float64)
        areas = np.square(np.minimum(depth, FAR * depth.mean())).cumsum()
        return stride * np.bincount(areas.searchsorted(areas[-1] * _SHARES)).nonzero()[0]

    @cached_property
    def image_alone(self) -> "View":
        return self.with_parts(self.textures, build_surface(self.camera, self.points[:0]))

    def with_parts(self, textures: tuple[np.ndarray, ...], surface: Surface) -> "View":
        parts: Future = Future()
        parts.set_result((textures, surface))
        return replace(self, pending=parts)


def build_view(
    camera: Camera, frame: Frame, pixels: int = PRESETS["high"].working_pixels, hidden: np.ndarray | None = None
) -> View:
    """`hidden` is H×W bool: the pixels that do not show the world. The points behind them count as out of view."""
    assert frame.points is not None and frame.rgb is not None
    working, rows = working_camera(camera, pixels), rows_in_view(camera, frame.points)
    if hidden is not None:
        rows = rows[~at_pixels(hidden, camera.project(frame.points.take(rows, 0)))]
    points = frame.points.take(rows, 0)
    greys = pyramid(grey(frame.rgb, working))
    pending = start(lambda: (tuple(map(texture, greys)), build_surface(working, points)))
    return View(frame, camera, points, rows, working, greys, is_blank(greys[2], reduced=True), pending)

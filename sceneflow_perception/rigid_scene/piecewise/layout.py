"""What one view's surface consists of: the ground, and what stands on it."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.rigid_scene.ground import MIN_SHARE, fit_ground_plane, height_above_ground, level_axes
from sceneflow_perception.rigid_scene.piecewise.surface import Surface

GROUND_CLEARANCE = 0.25  # metres; lower points could link separate things through the road
GROUND_THICKNESS = 0.12  # metres
MIN_FOOT_HEIGHT = 0.04  # metres, for a point on an upright surface
MAX_FOOT_FLATNESS = 0.8  # cosine between such a surface's normal and the vertical


@dataclass(frozen=True, eq=False)
class Layout:
    down: np.ndarray | None
    """The ground's unit normal, if there is a ground."""
    level: np.ndarray
    """3×3 rows: right, down and forward, level with the ground or else with the camera."""
    ground_plane: np.ndarray
    """As in `Surface.planes`; zeros without a ground."""
    on_ground: np.ndarray
    above_ground: np.ndarray
    """N bool each, for the surface's points. Those that are neither are in between."""
    height: np.ndarray
    """N metres above the ground; infinite without one."""


def find_layout(surface: Surface, up: np.ndarray | None = None, height: np.ndarray | None = None) -> Layout:
    """Given the points' `height` above the ground, `up` is its normal. Else it is rough, and the ground is fitted."""
    points, ground = surface.points, None
    if height is None or up is None:
        ground = fit_ground_plane(points, up)
        height = None if ground is None else height_above_ground(points, *ground)
    elif len(floor := np.flatnonzero(np.abs(height) < GROUND_THICKNESS)) > MIN_SHARE * len(points):
        drops = np.sort(points.take(floor[:: len(floor) // 100 + 1], 0) @ -up)
        ground = (-up, float(drops[len(drops) // 2])) if drops[len(drops) // 2] > GROUND_THICKNESS else None
    if ground is None or height is None:
        down, level, plane, height = None, np.eye(3), np.zeros(3), np.full(len(points), np.inf, np.float32)
    else:
        down, level, plane = ground[0], level_axes(ground[0]), ground[0] / ground[1]
    return Layout(down, level, plane, height < GROUND_THICKNESS, height > GROUND_CLEARANCE, height)


def find_feet(surface: Surface, layout: Layout) -> np.ndarray:
    """Indices of the low points that may belong to something above them."""
    low = np.flatnonzero(~layout.above_ground & (layout.height > MIN_FOOT_HEIGHT))
    flatness = np.abs((surface.planes[low] * layout.level[1]).sum(1)) / np.linalg.norm(surface.planes[low], axis=1)
    return low[(flatness < MAX_FOOT_FLATNESS) | ~layout.on_ground[low]]

"""What one view's surface consists of: the ground, and the separate things that stand on it."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.rigid_scene.ground import fit_ground_plane, height_above_ground
from sceneflow_perception.rigid_scene.piecewise.segments import split
from sceneflow_perception.rigid_scene.piecewise.surface import Surface

GROUND_CLEARANCE = 0.25  # metres; lower points could link separate things through the road
GROUND_THICKNESS = 0.12  # metres
MIN_FOOT_HEIGHT = 0.04  # metres, for a point on an upright surface
MAX_FOOT_FLATNESS = 0.8  # cosine between such a surface's normal and the vertical


@dataclass(frozen=True, eq=False)
class Layout:
    down: np.ndarray | None
    """The ground's unit normal, if there is a ground."""
    ground_plane: np.ndarray
    """As in `Surface.planes`; zeros without a ground."""
    on_ground: np.ndarray
    above_ground: np.ndarray
    """N bool each, for the surface's points. Those that are neither are in between."""
    feet: np.ndarray
    """Indices of the low points that may belong to something above them."""
    segments: list[np.ndarray]
    """The connected parts of what is above the ground, largest first."""


def find_layout(surface: Surface, up: np.ndarray | None = None) -> Layout:
    ground = fit_ground_plane(surface.points, up)
    if ground is None:
        everything = np.ones(len(surface.points), bool)
        return Layout(None, np.zeros(3), ~everything, everything, np.zeros(0, np.intp), split(surface, everything))
    down, camera_height = ground
    height = height_above_ground(surface.points, down, camera_height)
    on_ground, above_ground = height < GROUND_THICKNESS, height > GROUND_CLEARANCE
    low = np.flatnonzero(~above_ground & (height > MIN_FOOT_HEIGHT))
    flatness = np.abs((surface.planes[low] * down).sum(1)) / np.linalg.norm(surface.planes[low], axis=1)
    feet = low[(flatness < MAX_FOOT_FLATNESS) | ~on_ground[low]]
    return Layout(down, down / camera_height, on_ground, above_ground, feet, split(surface, above_ground))

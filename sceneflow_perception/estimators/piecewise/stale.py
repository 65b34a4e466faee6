"""Recognising a sensor that repeats itself under new stamps, by the other one's evidence."""

from dataclasses import replace

import numpy as np

from sceneflow_perception.estimators.classical_flow import is_repeat
from sceneflow_perception.estimators.ego_motion import MIN_POINTS, spread_in_space
from sceneflow_perception.estimators.piecewise.alignment import match_one
from sceneflow_perception.estimators.piecewise.residuals import OUT_OF_VIEW
from sceneflow_perception.estimators.piecewise.surface import build_surface
from sceneflow_perception.estimators.piecewise.view import View

MISFIT = 0.6  # the cost above which a point contradicts a motion


def camera_is_frozen(view: View, next_view: View) -> bool:
    """Whether the image stays the same, but for noise and compression, while the LiDAR sees change."""
    if len(next_view.surface.points) < MIN_POINTS or not is_repeat(view.grey, next_view.grey):
        return False
    # A live camera that stands still gives such images too. Even then sweeps differ, most of all in foliage, but no
    # more than two halves of one sweep do.
    half, other_half, next_half = _half(view, 0), _half(view, 1), _half(next_view, 1)
    if len(half.surface.points) < MIN_POINTS:
        return False
    return _misfit_share(half, next_half, np.eye(4)) > _misfit_share(half, other_half, np.eye(4)) + 0.08


def lidar_is_stuck(view: View, next_view: View, ego_motion: np.ndarray | None) -> bool:
    """Whether the sweep is repeated exactly while the camera sees change that it contradicts.

    A simulated LiDAR, which has no noise, also repeats itself when it stands still or travels along a wall.
    """
    if not np.array_equal(view.points, next_view.points) or is_repeat(view.grey, next_view.grey):
        return False
    return _misfit_share(view, next_view, np.eye(4) if ego_motion is None else ego_motion) > 0.1


def _half(view: View, which: int) -> View:
    """One of two halves of the sweep, without the image."""
    chosen = np.random.default_rng(0).integers(0, 2, len(view.points)) == which
    return replace(view, surface=build_surface(view.camera, view.points[chosen]), textures=(0 * view.textures[0],))


def _misfit_share(view: View, next_view: View, motion: np.ndarray) -> float:
    match = match_one(view, next_view, spread_in_space(view.surface.points), motion)
    costs = match.cost[match.landing != OUT_OF_VIEW]
    return float(np.mean(costs > MISFIT)) if len(costs) else 0.0

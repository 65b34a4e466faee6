"""Recognising a sensor that repeats itself under new stamps, by another one's evidence where there is one."""

import numpy as np

from sceneflow_perception.frames import Frame, odometry_motion
from sceneflow_perception.imaging import grey, is_repeat
from sceneflow_perception.problems import Problem
from sceneflow_perception.rigid_scene.piecewise.alignment import match_one
from sceneflow_perception.rigid_scene.piecewise.residuals import OUT_OF_VIEW
from sceneflow_perception.rigid_scene.piecewise.surface import build_surface
from sceneflow_perception.rigid_scene.piecewise.view import View
from sceneflow_perception.rigid_scene.pnp import MIN_POINTS

MISFIT = 0.6  # the cost above which a point contradicts a motion
VISIBLE_TRAVEL = 0.1  # metres, after which a working camera shows something else

FROZEN_LIDAR = Problem("frozen_lidar", "the LiDAR repeats one sweep under new stamps, so velocities are unknown")


def same_image(frame: Frame, next_frame: Frame) -> bool:
    return np.array_equal(frame.rgb, next_frame.rgb)


def camera_alone_is_frozen(frame: Frame, next_frame: Frame) -> bool:
    """Whether two images are identical or, although odometry shows travel, differ only as a re-encoded one does."""
    odometry = odometry_motion(frame, next_frame)
    travels = odometry is not None and np.linalg.norm(odometry[:3, 3]) > VISIBLE_TRAVEL
    return same_image(frame, next_frame) or bool(travels and is_repeat(grey(frame.rgb), grey(next_frame.rgb)))


def camera_is_frozen(view: View, next_view: View) -> bool:
    """Whether the image stays the same, but for noise and compression, while the LiDAR sees change."""
    if not _looks_alike(view, next_view) or len(next_view.surface.points) < MIN_POINTS:
        return False
    # A live camera that stands still gives such images too. Even then sweeps differ, most of all in foliage, but no
    # more than two halves of one sweep do.
    half, other_half, next_half = _half(view, 0), _half(view, 1), _half(next_view, 1)
    if len(half.surface.points) < MIN_POINTS:
        return False
    return _misfit_share(half, next_half, np.eye(4)) > _misfit_share(half, other_half, np.eye(4)) + 0.08


def lidar_is_frozen(view: View, next_view: View, ego_motion: np.ndarray | None) -> bool:
    """For a sweep that is repeated exactly: whether the camera sees change that it contradicts.

    A simulated LiDAR, which has no noise, also repeats itself when it stands still or travels along a wall.
    """
    if _looks_alike(view, next_view):
        return False
    return _misfit_share(view, next_view, np.eye(4) if ego_motion is None else ego_motion) > 0.1


def _looks_alike(view: View, next_view: View) -> bool:
    return is_repeat(view.greys[2], next_view.greys[2], reduced=True)


def _half(view: View, which: int) -> View:
    """One of two halves of the sweep, without the image."""
    chosen = np.random.default_rng(0).integers(0, 2, len(view.points)) == which
    return view.with_parts(tuple(0 * each for each in view.textures), build_surface(view.camera, view.points[chosen]))


def _misfit_share(view: View, next_view: View, motion: np.ndarray) -> float:
    match = match_one(view, next_view, view.samples, motion)
    costs = match.cost[match.landing != OUT_OF_VIEW]
    return float(np.mean(costs > MISFIT)) if len(costs) else 0.0

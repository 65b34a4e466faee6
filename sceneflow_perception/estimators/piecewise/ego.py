"""The ego-motion that both sensors agree on."""

import numpy as np

from sceneflow_perception.estimators.classical_flow import at_pixels
from sceneflow_perception.estimators.ego_motion import MIN_POINTS, rigid_motions, spread_in_space
from sceneflow_perception.estimators.piecewise.alignment import Groups, Prior, align, match, thin
from sceneflow_perception.estimators.piecewise.view import View

PROBE_SHIFT = 0.04  # of the median depth
MIN_COST_RISE = 0.04  # over that shift; where the cost is flatter, the scene does not fix the motion

_WEAK = np.diag([1.0, 1.0, 1.0, 100.0, 100.0, 100.0])  # 1 m and 0.1 rad: it only keeps a blind direction in place


def find_ego_motion(view: View, next_view: View, flow: np.ndarray) -> np.ndarray | None:
    """Polish the few motions that the flow suggests, and keep the one that explains most of the space in view.

    None where the scene does not determine it, as in a bare tunnel or between unrelated frames.
    """
    surface = view.surface
    voters = spread_in_space(surface.points)
    points, pixels = surface.points[voters], surface.pixels[voters]
    guesses = np.array([*rigid_motions(view.camera, points, pixels + at_pixels(flow, pixels), 3), np.eye(4)])
    groups = Groups.of([voters], len(guesses))
    motions, information = align(view, next_view, groups, guesses, (2, 1, 1, 0, 0, 0, 0), Prior(guesses, _WEAK))
    costs = groups.mean(match(view, next_view, groups, motions).cost)
    best = costs.argmin()

    axes = np.linalg.eigh(information[best, :3, :3])[1].T * (PROBE_SHIFT * np.median(points[:, 2]))
    probes = np.tile(motions[best], (6, 1, 1))
    probes[:, :3, 3] += np.vstack([axes, -axes])
    groups = Groups.of([voters], len(probes))
    rise = groups.mean(match(view, next_view, groups, probes).cost) - costs[best]
    return motions[best] if rise.min() > MIN_COST_RISE else None


def polish_ego_motion(
    view: View, next_view: View, motion: np.ndarray, static: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The motion refitted to the surface points where N bool `static` holds, and its 6×6 covariance."""
    members = np.flatnonzero(static) if static.sum() >= MIN_POINTS else np.arange(len(static))
    groups = Groups.of([thin(members, 2000)])
    motions, information = align(view, next_view, groups, motion[None], (0, 0), Prior(motion, _WEAK))
    # `align` turns about the points' centre; the covariance is wanted about the camera.
    about_camera = np.eye(6)
    about_camera[:3, 3:] = np.cross(np.eye(3), view.surface.points[groups.members].mean(0))
    return motions[0], about_camera @ np.linalg.inv(information[0] + _WEAK) @ about_camera.T

"""The ego-motion that both sensors agree on."""

from typing import NamedTuple

import numpy as np

from sceneflow_perception.estimators.classical_flow import at_pixels
from sceneflow_perception.estimators.ego_motion import rigid_motions, spread_in_space
from sceneflow_perception.estimators.piecewise.alignment import Groups, Prior, align, match, thin
from sceneflow_perception.estimators.piecewise.view import View

_WEAK = np.diag([1.0, 1.0, 1.0, 100.0, 100.0, 100.0])  # 1 m and 0.1 rad: it only keeps a blind direction in place


class EgoMotion(NamedTuple):
    motion: np.ndarray
    covariance: np.ndarray
    cost: float


def find_ego_motion(view: View, next_view: View, flow: np.ndarray) -> EgoMotion:
    """Polish the few motions that the flow suggests, and keep the one that explains most of the space in view."""
    surface = view.surface
    voters = spread_in_space(surface.points)
    pixels = surface.pixels[voters]
    guesses = np.array(
        [*rigid_motions(view.camera, surface.points[voters], pixels + at_pixels(flow, pixels), 3), np.eye(4)]
    )
    groups = Groups.of([voters] * len(guesses))
    motions, _ = align(view, next_view, groups, guesses, (2, 2, 1, 1, 0), Prior(guesses, _WEAK))
    costs = groups.mean(match(view, next_view, groups, motions).cost)
    return polish_ego_motion(view, next_view, motions[costs.argmin()], voters)


def polish_ego_motion(view: View, next_view: View, motion: np.ndarray, static: np.ndarray) -> EgoMotion:
    """Refit on the surface points with the indices `static`."""
    groups = Groups.of([thin(static, 2500)])
    motions, information = align(view, next_view, groups, motion[None], (0, 0, 0), Prior(motion, _WEAK))
    # `align` turns about the points' centre; the covariance is wanted about the camera.
    about_camera = np.eye(6)
    about_camera[:3, 3:] = np.cross(np.eye(3), view.surface.points[groups.members].mean(0))
    covariance = about_camera @ np.linalg.inv(information[0] + _WEAK) @ about_camera.T
    return EgoMotion(motions[0], covariance, float(match(view, next_view, groups, motions).cost.mean()))

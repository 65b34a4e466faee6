"""Completing movers with the points that a network takes for theirs.

The sensors say little about a car's lowest scan line or its blank side, but a network sees the car around them.
"""

import numpy as np
from pykdtree.kdtree import KDTree

from sceneflow_perception.geometry import rigid
from sceneflow_perception.imaging import at_pixels
from sceneflow_perception.rigid_scene.piecewise.alignment import move
from sceneflow_perception.rigid_scene.piecewise.bodies import Bodies
from sceneflow_perception.rigid_scene.piecewise.view import View

REACH = 1.0  # metres from a mover's points
MIN_SHARE = 0.3  # of the way from standing still to the mover's motion


def follow_hints(bodies: Bodies, view: View, optical_flow: np.ndarray, displacement: np.ndarray) -> None:
    """Give each mover the static points near it that both of the network's flows take its way."""
    surface, moving, still = view.surface, np.flatnonzero(bodies.moving), np.flatnonzero(bodies.labels == 0)
    if len(moving) == 0 or len(still) == 0:
        return
    distance, nearest = KDTree(surface.points[moving]).query(surface.points[still], distance_upper_bound=REACH)
    near, labels = still[distance < REACH], bodies.labels[moving[nearest[distance < REACH]]]
    points, project = surface.points[near], view.full_camera.project
    pixels = project(points)
    staying, going = rigid.apply(bodies.motions[0], points), move(np.array(bodies.motions)[labels], points)
    in_space = _share(points + displacement[surface.source[near]], staying, going, 0.01)
    in_image = _share(pixels + at_pixels(optical_flow, pixels), project(staying), project(going), 1.0)
    taken = np.minimum(in_space, in_image) > MIN_SHARE
    bodies.labels[near[taken]] = labels[taken]


def _share(position: np.ndarray, start: np.ndarray, end: np.ndarray, noise: float) -> np.ndarray:
    """How far each position is along its way. A way that is no longer than the noise tells little."""
    way = end - start
    return ((position - start) * way).sum(1) / ((way**2).sum(1) + noise**2)

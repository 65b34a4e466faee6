"""Completing movers with the points and the pixels that a network takes for theirs.

The sensors say little about a car's lowest scan line or its blank side, but a network sees the car around them.
"""

import numpy as np
from pykdtree.kdtree import KDTree

from sceneflow_perception.geometry import rigid
from sceneflow_perception.imaging import at_pixels
from sceneflow_perception.rigid_scene.piecewise.alignment import move
from sceneflow_perception.rigid_scene.piecewise.bodies import Bodies
from sceneflow_perception.rigid_scene.piecewise.dense import Dense, per_pixel
from sceneflow_perception.rigid_scene.piecewise.outlines import OVERHANG
from sceneflow_perception.rigid_scene.piecewise.view import View

REACH = 1.0  # metres from a mover's points
MIN_SHARE = 0.3  # of the way from standing still to the mover's motion
AGREEMENT = 0.2  # of that way, by which a network that is right may miss


def follow_hints(bodies: Bodies, view: View, optical_flow: np.ndarray, displacement: np.ndarray) -> None:
    """Give each mover the static points near it that both of the network's flows take its way.

    `optical_flow` is at the working resolution.
    """
    surface, moving, still = view.surface, np.flatnonzero(bodies.moving), np.flatnonzero(bodies.labels == 0)
    still = still[np.isfinite(displacement[surface.source[still], 0])]
    if len(moving) == 0 or len(still) == 0:
        return
    distance, nearest = KDTree(surface.points[moving]).query(surface.points[still], distance_upper_bound=REACH)
    near, labels = still[distance < REACH], bodies.labels[moving[nearest[distance < REACH]]]
    points, project = surface.points[near], view.camera.project
    pixels = project(points)
    staying, going = rigid.apply(bodies.motions[0], points), move(np.array(bodies.motions)[labels], points)
    in_space = _share(points + displacement[surface.source[near]], staying, going, 0.01)
    in_image = _share(pixels + at_pixels(optical_flow, pixels), project(staying), project(going), 1.0)
    taken = np.minimum(in_space, in_image) > MIN_SHARE
    bodies.labels[near[taken]] = labels[taken]


def adopt_outlines(bodies: Bodies, view: View, proposed: np.ndarray, dense: Dense, flow: np.ndarray) -> None:
    """Copy a network's flow into `flow` around each mover whose motion it has right: it knows outlines and limbs.

    Both are at the working resolution. A saturated sky keeps the flow that it has in `dense`.
    """
    world = per_pixel(np.isfinite(dense.margin).view(np.uint8), flow.shape)
    for body, members in bodies.movers().items():
        points, pixels = view.surface.points[members], view.surface.pixels[members]
        staying, going = (view.camera.project(rigid.apply(bodies.motions[each], points)) for each in (0, body))
        errors = np.linalg.norm(pixels + at_pixels(proposed, pixels) - going, axis=1)
        if np.median(errors) < AGREEMENT * np.median(np.linalg.norm(going - staying, axis=1)):
            rim = OVERHANG * view.camera.fx / points[:, 2].min()
            (left, top), (right, bottom) = np.maximum([pixels.min(0) - rim, pixels.max(0) + rim], 0).astype(int)
            around = np.s_[top:bottom, left:right]
            np.copyto(flow[around], proposed[around], where=world[around][..., None] > 0)


def _share(position: np.ndarray, start: np.ndarray, end: np.ndarray, noise: float) -> np.ndarray:
    """How far each position is along its way. A way that is no longer than the noise tells little."""
    way = end - start
    return ((position - start) * way).sum(1) / ((way**2).sum(1) + noise**2)

"""Splitting a pair of views into the static world and its movers."""

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.rigid_scene.piecewise.alignment import Groups
from sceneflow_perception.rigid_scene.piecewise.bodies import Bodies
from sceneflow_perception.rigid_scene.piecewise.ego import polish_ego_motion
from sceneflow_perception.rigid_scene.piecewise.motion_fit import MotionFit
from sceneflow_perception.rigid_scene.piecewise.residuals import OUT_OF_VIEW, UNSEEN
from sceneflow_perception.rigid_scene.piecewise.segments import split
from sceneflow_perception.rigid_scene.piecewise.view import View
from sceneflow_perception.stages import Expectation
from sceneflow_perception.sweep.suspects import MAX_CLEARANCE
from sceneflow_perception.threads import together

SEARCHES = (8, 3)  # for whole segments, and for parts of them
SHARED = 0.2  # of its points, for a body to be one of the sweeps' movers
CLEAR = 0.2  # m/s over the limit, for one that is not
MIN_HEIGHT = 0.6  # metres to its top, likewise
SELECTION_BIAS = 0.25  # in cost: points that were picked for fitting badly gain this much from any other motion


def find_bodies(
    view: View, next_view: View, flow: np.ndarray, ego_motion: np.ndarray, expected: Expectation, moving_speed: float
) -> tuple[Bodies, np.ndarray]:
    """The bodies, and the 6×6 covariance of the ego-motion, which is refitted without the movers.

    `flow` is optical flow at the views' working resolution. It only suggests motions; the sensors decide.
    """
    layout = view.layout
    fit = MotionFit(view, next_view, flow, ego_motion, layout.down)
    bodies = Bodies(view, next_view, ego_motion, layout)
    if expected.settled:  # the sweeps' movers come first, and nothing is lost that would need a search
        _offer_expected(bodies, view, expected, fit.dt)
    for members, motion in fit.find_movers(layout.segments, bodies.match, 0 if expected.settled else SEARCHES[0]):
        bodies.add(members, motion)
    parts = []
    if not expected.settled:
        _offer_expected(bodies, view, expected, fit.dt)
        parts = _add_parts(bodies, view, fit)
    static = bodies.labels == 0
    _, polished = together(
        lambda: _complete_movers(bodies, fit, layout.segments + parts),
        lambda: polish_ego_motion(view, next_view, ego_motion, static),
    )
    for body, members in bodies.movers().items():
        (speed,) = fit.speeds(Groups.of([members]), bodies.motions[body][None])
        rows = view.surface.source[members]
        if shared := expected.labels is not None and np.mean(expected.labels[rows] >= 0) > SHARED:
            bodies.expected.append(body)
        if not (speed >= moving_speed if shared else speed > moving_speed + CLEAR and _stands(rows, expected)):
            bodies.creeping.append(body)
    bodies.motions[0], covariance = polished
    return bodies, covariance


def _offer_expected(bodies: Bodies, view: View, expected: Expectation, dt: float) -> None:
    """Add those of the sweeps' movers that have no body yet, and whose motion fits about as well as rest."""
    if expected.labels is None or expected.velocities is None:
        return
    rows = view.surface.source
    moving = np.flatnonzero(expected.labels[rows] >= 0)
    labels = expected.labels[rows[moving]]
    for label in np.unique(labels):
        members = moving[labels == label]
        step = expected.velocities[rows[members]].mean(0, np.float64) * dt
        if np.mean(bodies.labels[members] > 0) < 0.5:
            bodies.offer(members, bodies.motions[0] @ rigid.compose(np.eye(3), step), expected.settled)


def _add_parts(bodies: Bodies, view: View, fit: MotionFit) -> list[np.ndarray]:
    """Two things that touch share a segment and its verdict, but the mismatch of the smaller one stands out."""
    unexplained = (bodies.match.landing != OUT_OF_VIEW) & (bodies.smoothed(bodies.match.cost) > 2 * UNSEEN - 0.1)
    tested = {(segment[0], len(segment)) for segment in view.layout.segments}
    parts = split(view.surface, view.layout.above_ground & unexplained)
    parts = [part for part in parts if (part[0], len(part)) not in tested]
    discounted = bodies.match._replace(cost=bodies.match.cost - SELECTION_BIAS)
    for members, motion in fit.find_movers(parts, discounted, SEARCHES[1]):
        bodies.add(members, motion)
    return parts


def _complete_movers(bodies: Bodies, fit: MotionFit, segments: list[np.ndarray]) -> None:
    if not bodies.labels.any():
        return
    bodies.gather(segments)
    bodies.release_static()
    bodies.attach_feet()
    if movers := bodies.movers():
        parts, motions = list(movers.values()), np.array([bodies.motions[body] for body in movers])
        motions = fit.polish(parts, motions)
        bodies.covariances = dict(zip(movers, fit.covariances(parts, motions), strict=True))
        for (body, members), motion in zip(movers.items(), motions, strict=True):
            if np.mean(bodies.match.landing[members] == OUT_OF_VIEW) < 0.8:  # or the prior alone would stop it
                bodies.motions[body] = motion


def _stands(rows: np.ndarray, expected: Expectation) -> bool:
    """Whether these rows of the view may be a mover that the sweeps missed: not a slope with shadows, nor foliage."""
    if expected.heights is None:
        return True
    heights = expected.heights[rows][np.isfinite(expected.heights[rows])]
    return bool(len(heights) > len(rows) / 2 and heights.min() < MAX_CLEARANCE and heights.max() > MIN_HEIGHT)

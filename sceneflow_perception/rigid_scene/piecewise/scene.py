"""Splitting a pair of views into the static world and its movers."""

import numpy as np

from sceneflow_perception.rigid_scene.piecewise.alignment import Groups
from sceneflow_perception.rigid_scene.piecewise.bodies import Bodies
from sceneflow_perception.rigid_scene.piecewise.motion_fit import MIN_POINTS, MotionFit
from sceneflow_perception.rigid_scene.piecewise.residuals import OUT_OF_VIEW, UNSEEN
from sceneflow_perception.rigid_scene.piecewise.segments import split
from sceneflow_perception.rigid_scene.piecewise.view import View
from sceneflow_perception.stages import Expectation
from sceneflow_perception.sweep.suspects import MAX_CLEARANCE

SEARCHES = (8, 3, 2)  # for whole segments, for parts of them, and for what a memory leaves undecided
SHARED = 0.2  # of its points, for a body to be one of the sweeps' movers
CLEAR = 0.2  # m/s over the limit, for one that is not
MIN_HEIGHT = 0.6  # metres to its top, likewise
MIN_EXTENT = 0.3  # metres from its bottom; a single scan line slides along any surface
MIN_BODY_POINTS = 20
SELECTION_BIAS = 0.25  # in cost: points that were picked for fitting badly gain this much from any other motion


def find_bodies(view: View, next_view: View, fit: MotionFit, ego_motion: np.ndarray, expected: Expectation) -> Bodies:
    """Without a memory the sweeps miss movers, so everything that stands on the ground is tested."""
    bodies = Bodies(view, next_view, ego_motion, ~view.layout.on_ground)
    segments = split(view.surface, view.layout.above_ground)
    for members, motion in fit.find_movers(segments, bodies.match, SEARCHES[0]):
        bodies.add(members, motion)
    _offer_expected(bodies, view, expected, fit.dt)
    segments += _add_parts(bodies, view, fit, segments)
    if bodies.labels.any():
        bodies.gather(segments)
        bodies.release_static()
        bodies.attach_feet()
    return bodies


def follow_bodies(view: View, next_view: View, fit: MotionFit, ego_motion: np.ndarray, expected: Expectation) -> Bodies:
    """With a memory the sweeps' movers are taken over, and only what they had no verdict on is tested."""
    assert expected.heights is not None and expected.velocities is not None
    rows = view.surface.source
    undecided = np.isfinite(expected.heights.take(rows)) & view.layout.above_ground
    bodies = Bodies(view, next_view, ego_motion, undecided)
    _offer_expected(bodies, view, expected, fit.dt)
    # What has no verdict and yet may not move is the robot's own body, which rides with the camera.
    carried = np.isnan(expected.velocities[:, 0].take(rows)) & view.layout.above_ground & ~undecided
    if np.count_nonzero(carried) >= MIN_BODY_POINTS:
        parts = [each for each in split(view.surface, carried) if len(each) >= MIN_BODY_POINTS]
        bodies.offer(parts, np.tile(np.eye(4), (len(parts), 1, 1)), confirmed=False)
    segments = split(view.surface, undecided)
    standing = [each for each in segments if len(each) >= MIN_POINTS and _stands(view, each, expected)]
    if found := fit.find_movers(standing, bodies.match, SEARCHES[2]):
        alone = np.zeros_like(undecided)  # not a fragment of something static, such as a parked car's window
        for whole in split(view.surface, view.layout.above_ground & (bodies.labels == 0)):
            alone[whole] = 2 * np.count_nonzero(undecided[whole]) > len(whole)
        for members, motion in found:
            if alone[members[0]]:
                bodies.add(members, motion)
    if segments:
        bodies.gather(segments)
    return bodies


def polish_bodies(bodies: Bodies, view: View, fit: MotionFit, expected: Expectation, moving_speed: float) -> None:
    """Refit each mover to all of its points, and tell which of them count as moving."""
    if not (movers := bodies.movers()):
        return
    parts, before = list(movers.values()), np.array([bodies.motions[body] for body in movers])
    motions, covariances = fit.polish(parts, before)
    bodies.covariances = dict(zip(movers, covariances, strict=True))
    speeds = fit.speeds(Groups.of(parts), motions)
    for (body, members), motion, speed in zip(movers.items(), motions, speeds, strict=True):
        bodies.motions[body], rows = motion, view.surface.source.take(members)
        known = 0 if expected.labels is None else np.count_nonzero(expected.labels.take(rows) >= 0)
        if shared := known > SHARED * len(rows):
            bodies.expected.append(body)
        if not (speed >= moving_speed if shared else speed > moving_speed + CLEAR and _stands(view, members, expected)):
            bodies.creeping.append(body)


def not_at_rest(expected: Expectation) -> np.ndarray:
    """The view's rows that move by the sweeps, or may yet be found to."""
    assert expected.labels is not None and expected.heights is not None
    return np.flatnonzero((expected.labels >= 0) | np.isfinite(expected.heights))


def _offer_expected(bodies: Bodies, view: View, expected: Expectation, dt: float) -> None:
    """Offer those of the sweeps' movers that have no body yet."""
    if expected.labels is None or expected.velocities is None:
        return
    rows = view.surface.source
    moving = np.flatnonzero(expected.labels.take(rows) >= 0)
    labels = expected.labels[rows[moving]]
    parts = [moving[labels == label] for label in np.bincount(labels).nonzero()[0]]
    if parts := [part for part in parts if 2 * np.count_nonzero(bodies.labels.take(part)) < len(part)]:
        groups, steps = Groups.of(parts), np.tile(np.eye(4), (len(parts), 1, 1))
        steps[:, :3, 3] = groups.mean(expected.velocities.take(rows.take(groups.members), 0)) * dt
        bodies.offer(parts, bodies.motions[0] @ steps, expected.settled)


def _add_parts(bodies: Bodies, view: View, fit: MotionFit, segments: list[np.ndarray]) -> list[np.ndarray]:
    """Two things that touch share a segment and its verdict, but the mismatch of the smaller one stands out."""
    unexplained = (bodies.match.landing != OUT_OF_VIEW) & (bodies.smoothed(bodies.match.cost) > 2 * UNSEEN - 0.1)
    tested = {(segment[0], len(segment)) for segment in segments}
    parts = split(view.surface, view.layout.above_ground & unexplained)
    parts = [part for part in parts if (part[0], len(part)) not in tested]
    discounted = bodies.match._replace(cost=bodies.match.cost - SELECTION_BIAS)
    for members, motion in fit.find_movers(parts, discounted, SEARCHES[1]):
        bodies.add(members, motion)
    return parts


def _stands(view: View, members: np.ndarray, expected: Expectation) -> bool:
    """Whether these surface points may be a mover that the sweeps missed: not a slope with shadows, nor foliage."""
    if expected.heights is None:
        return True
    heights = expected.heights.take(view.surface.source.take(members))
    if len(heights := heights[np.isfinite(heights)]) <= len(members) / 2:
        return False
    low, high = heights.min(), heights.max()
    return bool(low < MAX_CLEARANCE and high > MIN_HEIGHT and (high - low > MIN_EXTENT or _is_sparse(view, members)))


def _is_sparse(view: View, members: np.ndarray) -> bool:
    """Whether the beams lie so far apart there that a car may get only one."""
    surface = view.surface
    beside = surface.neighbours[members, 2:]
    gaps = np.linalg.norm(surface.pixels[beside] - surface.pixels[members, None], axis=-1)
    metres = np.where(beside < 0, np.inf, gaps).min(1) * surface.points[members, 2] / view.camera.fy
    return bool(np.median(metres) > 1.5 * MIN_EXTENT)

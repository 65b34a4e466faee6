"""Splitting a pair of views into the static world and its movers."""

import numpy as np

from sceneflow_perception.estimators.ground import fit_ground_plane, height_above_ground, level_axes
from sceneflow_perception.estimators.piecewise.bodies import Bodies
from sceneflow_perception.estimators.piecewise.motion_fit import MotionFit
from sceneflow_perception.estimators.piecewise.residuals import OUT_OF_VIEW, UNSEEN
from sceneflow_perception.estimators.piecewise.segments import split
from sceneflow_perception.estimators.piecewise.view import View

GROUND_CLEARANCE = 0.25  # metres; lower points could link separate things through the road
MIN_FOOT_HEIGHT = (0.04, 0.12)  # metres, for a point on an upright and on a flat surface
MAX_FOOT_FLATNESS = 0.8  # cosine between a surface's normal and the vertical


def find_bodies(view: View, next_view: View, flow: np.ndarray, ego_motion: np.ndarray) -> Bodies:
    """`flow` is any optical flow at the views' working resolution. It only suggests motions; the sensors decide."""
    surface = view.surface
    ground = fit_ground_plane(surface.points)
    height = np.full(len(surface.points), np.inf) if ground is None else height_above_ground(surface.points, *ground)
    above_ground = height > GROUND_CLEARANCE
    fit = MotionFit(view, next_view, flow, ego_motion, None if ground is None else ground[0])
    plane = np.zeros(3) if ground is None else ground[0] / ground[1]
    bodies = Bodies(view, next_view, ego_motion, height < MIN_FOOT_HEIGHT[1], plane)

    segments = split(surface, above_ground)
    for members, motion in fit.find_movers(segments, bodies.match):
        bodies.add(members, motion)

    # Two things that touch share a segment and its verdict, but the mismatch of the smaller one stands out.
    unexplained = (
        above_ground & (bodies.match.landing != OUT_OF_VIEW) & (bodies.smoothed(bodies.match.cost) > 2 * UNSEEN - 0.1)
    )
    tested = {(segment[0], len(segment)) for segment in segments}
    parts = [part for part in split(surface, unexplained) if (part[0], len(part)) not in tested]
    for members, motion in fit.find_movers(parts, bodies.match):
        bodies.add(members, motion)
    if not bodies.labels.any():
        return bodies

    bodies.gather(segments + parts)
    bodies.release_static()
    if ground is not None:
        upright = np.abs(np.einsum("ni,i->n", surface.planes, ground[0])) < MAX_FOOT_FLATNESS * np.linalg.norm(
            surface.planes, axis=1
        )
        feet = ~above_ground & (height > np.where(upright, *MIN_FOOT_HEIGHT))
        bodies.attach(np.flatnonzero(feet), level_axes(ground[0]))
    if movers := bodies.movers():
        motions = fit.polish(list(movers.values()), np.array([bodies.motions[body] for body in movers]))
        for body, motion in zip(movers, motions, strict=True):
            bodies.motions[body] = motion
    return bodies

"""From bodies to the motion of a view's points."""

import cv2
import numpy as np

from sceneflow_perception.frames import MovingObject, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.rigid_scene.piecewise.bodies import Bodies
from sceneflow_perception.rigid_scene.piecewise.ego import polish_ego_motion
from sceneflow_perception.rigid_scene.piecewise.view import View
from sceneflow_perception.rigid_scene.pnp import MIN_POINTS


def at_points(view: View, next_view: View, bodies: Bodies, *, everything: bool) -> SceneFlow:
    """Each point moves with its body, and the ego-motion is refitted without the movers.

    Unless `everything` is wanted, it holds only the movers' points.
    Without the next sweep's range, a mover that is new here stays unknown.
    """
    if everything:
        points, indices, labels = view.points, view.indices, bodies.labels_of(view.points)
    else:
        moving = np.flatnonzero(bodies.labels > 0)
        rows, labels = view.surface.source.take(moving), bodies.labels.take(moving)
        points, indices = view.points.take(rows, 0), view.indices.take(rows)
    ego_motion, ego_covariance = polish_ego_motion(
        view, next_view, bodies.motions[0], np.flatnonzero(bodies.labels == 0)
    )
    stamp_ns = view.frame.stamp_ns
    ends, dt = rigid.apply(ego_motion, points), (next_view.frame.stamp_ns - stamp_ns) / 1e9
    if everything:
        ends[(labels == 0) & ~bodies.at_rest(len(points))] = np.nan
    back, objects, measured = rigid.invert(ego_motion), [], len(next_view.surface.points) >= MIN_POINTS
    for body in bodies.covariances:
        if len(members := np.flatnonzero(labels == body)) == 0:
            continue
        if not (measured or body in bodies.expected):
            ends[members], labels[members] = np.nan, 0
            continue
        own, motion = points.take(members, 0), back @ bodies.motions[body]
        ends[members], centre = rigid.apply(bodies.motions[body], own), np.array(cv2.mean(own[None])[:3])
        velocity = (motion[:3, :3] @ centre + motion[:3, 3] - centre) / dt
        covariance = back[:3, :3] @ bodies.covariances[body] @ back[:3, :3].T / dt**2
        objects.append(MovingObject(body, centre, velocity, covariance))
    return SceneFlow(
        stamp_ns=stamp_ns,
        dt=dt,
        optical_flow=None,
        points=points,
        displacement=ends - points,
        moving=bodies.counts_as_moving.take(labels),
        moving_mask=None,
        ego_motion=ego_motion,
        ego_covariance=ego_covariance,
        indices=indices,
        object_id=labels.astype(np.uint32),
        objects=tuple(objects),
    )

"""From bodies to the motion of a view's points."""

import cv2
import numpy as np

from sceneflow_perception.frames import MovingObject, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.rigid_scene.piecewise.bodies import Bodies
from sceneflow_perception.rigid_scene.piecewise.ego import polish_ego_motion
from sceneflow_perception.rigid_scene.piecewise.surface import represented
from sceneflow_perception.rigid_scene.piecewise.view import View
from sceneflow_perception.rigid_scene.pnp import MIN_POINTS

FEW = 0.05


def at_points(
    view: View, next_view: View, bodies: Bodies, polished: tuple[np.ndarray, np.ndarray] | None, rows: np.ndarray | None
) -> SceneFlow:
    """Each point moves with its body, and the ego-motion is refitted without the movers.

    `polished` is its fit to the view's samples, with the covariance, which serves if few of those move. Given `rows`
    of the view, the result holds only those of them that are a mover's. Without the next sweep's range, a mover that
    is new here stays unknown.
    """
    points, indices, everything = view.points, view.indices, rows is None
    proxies = represented(view.surface, view.camera, points, np.arange(len(points)) if rows is None else rows)
    labels = bodies.labels_of(proxies, hidden_too=everything)
    if rows is not None:
        rows, labels = rows[labels > 0], labels[labels > 0]
        points, indices = points.take(rows, 0), indices.take(rows)
    if polished is None or np.count_nonzero(bodies.labels.take(view.samples)) > FEW * len(view.samples):
        polished = polish_ego_motion(view, next_view, bodies.motions[0], np.flatnonzero(bodies.labels == 0))
    ego_motion, ego_covariance = polished
    stamp_ns = view.frame.stamp_ns
    ends, dt = rigid.apply(ego_motion, points), (next_view.frame.stamp_ns - stamp_ns) / 1e9
    if everything:
        ends[(labels == 0) & ~bodies.at_rest(proxies)] = np.nan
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

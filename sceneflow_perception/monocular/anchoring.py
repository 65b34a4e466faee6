"""Replacing a network's learned scale, which holds for KITTI's rig only, by a measured one."""

from dataclasses import replace

import numpy as np

from sceneflow_perception.frames import SceneFlow
from sceneflow_perception.monocular import scale
from sceneflow_perception.problems import Problem
from sceneflow_perception.rigid_scene.ground import fit_ground_plane

MIN_PARALLAX = 0.002  # distance travelled over the median depth: about a pixel at the image's sides

UNANCHORED = Problem(
    "learned_scale",
    "the scale is the network's guess, which holds for a rig like KITTI's; give camera_height or odometry",
)
NO_ANCHOR = Problem(
    "no_scale", "neither the ground nor the odometry gives a scale in this frame, so depth and velocities are unknown"
)
STILL_CAMERA = Problem("still_camera", "the camera hardly moves, so the network judges depth from appearance alone")


def anchor(flow: SceneFlow, odometry: np.ndarray | None, camera_height: float | None) -> SceneFlow:
    """`flow` at the scale of the odometry or of the camera's height. If one is given but fails, metres are NaN."""
    points = flow.points[np.isfinite(flow.points).all(1)]
    travelled = scale.travel(flow.ego_motion)  # NaN, if the ego-motion is unknown
    still = len(points) > 0 and travelled < MIN_PARALLAX * np.median(points[:, 2])
    if still:
        flow = flow.with_problems(STILL_CAMERA)
    if odometry is None and camera_height is None:
        return flow.with_problems(UNANCHORED)

    ground = fit_ground_plane(points) if camera_height else None
    by_height = camera_height / ground[1] if camera_height and ground else None
    comparable = np.isfinite(travelled) and not still
    found = scale.choose_scale(flow.ego_motion, odometry if comparable else None, by_height)
    if found is not None:
        return _rescaled(flow, found)
    disputed = odometry is not None and comparable
    reason = scale.CONTRADICTS_ODOMETRY if disputed else NO_ANCHOR
    unknown = replace(_rescaled(flow, scale.Scale(np.nan, scale.NO_SCALE, (reason,))), ego_covariance=None)
    if odometry is None or disputed:
        return replace(unknown, ego_motion=np.full((4, 4), np.nan))
    return replace(unknown, ego_motion=odometry, scale_source=scale.ODOMETRY)


def _rescaled(flow: SceneFlow, to: scale.Scale) -> SceneFlow:
    """Depth and motion scale together, which leaves the optical flow as it is."""
    assert flow.depth is not None
    factor, units = np.float32(to.factor), np.repeat([to.factor, 1], 3)
    ego_motion = flow.ego_motion.copy()
    ego_motion[:3, 3] *= to.factor
    return replace(
        flow,
        points=flow.points * factor,
        displacement=flow.displacement * factor,
        depth=flow.depth * factor,
        ego_motion=ego_motion,
        ego_covariance=None if flow.ego_covariance is None else flow.ego_covariance * np.outer(units, units),
        scale_source=to.source,
        problems=flow.problems + to.problems,
    )

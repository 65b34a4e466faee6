"""The result that both monocular estimators start from, and the reasons that they share for stopping there."""

from dataclasses import replace

import numpy as np

from sceneflow_perception.frames import Frame, SceneFlow, odometry_motion
from sceneflow_perception.monocular.grid import PointGrid
from sceneflow_perception.monocular.scale import NO_SCALE, ODOMETRY
from sceneflow_perception.problems import Problem

BLANK = Problem(
    "blank_image",
    "the image shows nothing to follow (a covered lens, darkness or a bare wall), so flow and depth are unknown",
)
FROZEN = Problem("frozen_camera", "consecutive images are the same (a frozen camera?), so depth and motion are unknown")


def flow_only(grid: PointGrid, reference: Frame, following: Frame, flow: np.ndarray | None, *why: Problem) -> SceneFlow:
    """At most an optical flow, with the odometry's ego-motion if there is any."""
    shape = reference.rgb.shape[:2]
    flow = np.full((*shape, 2), np.nan, np.float32) if flow is None else flow
    result = SceneFlow.unrefined(reference, following, flow, grid.unknown(), grid.unknown())
    result = replace(result, depth=np.full(shape, np.nan, np.float32), scale_source=NO_SCALE, problems=why)
    odometry = odometry_motion(reference, following)
    return result if odometry is None else replace(result, ego_motion=odometry, scale_source=ODOMETRY)


def frozen(grid: PointGrid, reference: Frame, following: Frame) -> SceneFlow:
    """The result for frozen images. Their flow is zero, unless odometry shows that they cannot be current."""
    odometry = odometry_motion(reference, following)
    stale = odometry is not None and not np.allclose(odometry, np.eye(4), atol=1e-3)
    flow = None if stale else np.zeros((*reference.rgb.shape[:2], 2), np.float32)
    return flow_only(grid, reference, following, flow, FROZEN)

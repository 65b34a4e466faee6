"""The motion behind the "ego-motion only" rows."""

import numpy as np

from sceneflow_perception.estimators.classical_flow import at_pixels
from sceneflow_perception.estimators.ego_motion import MIN_POINTS, rigid_motions, spread_in_space
from sceneflow_perception.frames import SceneFlow
from sceneflow_perception.geometry.camera import Camera


def baseline_motion(camera: Camera, flow: SceneFlow) -> np.ndarray:
    """The estimator's own ego-motion, so that the rows differ by what it does beyond that; else one fitted to it."""
    if np.isfinite(flow.ego_motion).all():
        return flow.ego_motion
    return dominant_motion(camera, flow.points, flow.optical_flow)


def dominant_motion(camera: Camera, points: np.ndarray, optical_flow: np.ndarray) -> np.ndarray:
    """The 4×4 that best explains the flow at N×3 points; NaN if none does."""
    points = points[camera.sees(points)]
    motions = []
    if len(points) >= MIN_POINTS:
        voters = points[spread_in_space(points)]
        pixels = camera.project(voters)
        motions = rigid_motions(camera, voters, pixels + at_pixels(optical_flow, pixels), 1)
    return motions[0] if motions else np.full((4, 4), np.nan)

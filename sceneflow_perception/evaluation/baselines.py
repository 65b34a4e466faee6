"""The "ego-motion only" baseline."""

from typing import NamedTuple

import cv2
import numpy as np

from sceneflow_perception.frames import SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.geometry.static_flow import static_flow
from sceneflow_perception.imaging import at_pixels
from sceneflow_perception.rigid_scene.pnp import MIN_POINTS, rigid_motions, spread_in_space


class StaticScene(NamedTuple):
    """What a result would be if only the sensor moved."""

    ego_motion: np.ndarray
    optical_flow: np.ndarray | None

    @classmethod
    def of(cls, camera: Camera | None, flow: SceneFlow) -> "StaticScene":
        """Each pixel takes the depth of the result's nearest point. The flow is unknown where the result's is."""
        if camera is None or flow.optical_flow is None:
            return cls(flow.ego_motion, None)
        motion = baseline_motion(camera, flow)
        return cls(motion, static_flow(camera, _nearest_depth(camera, flow.points), motion)[0] + 0 * flow.optical_flow)

    def displacement(self, points: np.ndarray) -> np.ndarray:
        return rigid.apply(self.ego_motion, points) - points


def _nearest_depth(camera: Camera, points: np.ndarray) -> np.ndarray:
    points = points[camera.sees(points)]
    depth = np.full((camera.height, camera.width), np.nan, np.float32)
    if len(points) == 0:
        return depth
    columns, rows = np.rint(camera.project(points)).astype(np.intp).T
    np.fmin.at(depth, (rows, columns), points[:, 2])
    empty = np.isnan(depth)
    _, sources = cv2.distanceTransformWithLabels(empty.view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    return depth[~empty][sources.astype(np.intp) - 1]  # the labels count the filled pixels row by row, from 1


def baseline_motion(camera: Camera, flow: SceneFlow) -> np.ndarray:
    """The estimator's own ego-motion, so that the rows differ by what it does beyond that; else one fitted to it."""
    if np.isfinite(flow.ego_motion).all() or flow.optical_flow is None:
        return flow.ego_motion
    return dominant_motion(camera, flow.points, flow.optical_flow)


def dominant_motion(camera: Camera, points: np.ndarray, optical_flow: np.ndarray) -> np.ndarray:
    """The 4×4 that best explains the flow at N×3 points; NaN if none does."""
    points = points[camera.sees(points)]
    motions = []
    if len(points) >= MIN_POINTS:
        samples = points[spread_in_space(points)]
        pixels = camera.project(samples)
        motions = rigid_motions(camera, samples, pixels + at_pixels(optical_flow, pixels), 1)
    return motions[0] if motions else np.full((4, 4), np.nan)

"""The optical flow of a world that stands still, from its depth and the camera's motion."""

import numpy as np

from sceneflow_perception.compiling import compile_kernel
from sceneflow_perception.geometry.camera import MIN_DEPTH, Camera


def static_flow(camera: Camera, depth: np.ndarray, ego_motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From H×W metres: the H×W×2 flow, NaN for what the camera passes, and each pixel's H×W depth in the next frame."""
    # Row i gives the next pixel's i-th homogeneous coordinate from (column, row, 1) × depth, and 1.
    projection = camera.matrix @ ego_motion[:3]
    projection[:, :3] = projection[:, :3] @ np.linalg.inv(camera.matrix)
    flow, next_depth = np.empty((*depth.shape, 2), np.float32), np.empty(depth.shape, np.float32)
    _reproject(projection, np.ascontiguousarray(depth, np.float32), flow, next_depth)
    return flow, next_depth


@compile_kernel
def _reproject(p: np.ndarray, depth: np.ndarray, flow: np.ndarray, next_depth: np.ndarray) -> None:
    for row in range(depth.shape[0]):
        for column in range(depth.shape[1]):
            z = depth[row, column]
            next_depth[row, column] = next_z = (p[2, 0] * column + p[2, 1] * row + p[2, 2]) * z + p[2, 3]
            scale = 1 / next_z if next_z >= MIN_DEPTH else np.nan
            flow[row, column, 0] = ((p[0, 0] * column + p[0, 1] * row + p[0, 2]) * z + p[0, 3]) * scale - column
            flow[row, column, 1] = ((p[1, 0] * column + p[1, 1] * row + p[1, 2]) * z + p[1, 3]) * scale - row

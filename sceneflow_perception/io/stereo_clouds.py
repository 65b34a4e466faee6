"""Clouds from disparity maps, made as CamLiFlow's training and evaluation make them."""

import numpy as np

from sceneflow_perception.geometry.camera import Camera

NETWORK_POINTS = 8192


def lift_disparity(
    camera: Camera, baseline: float, disparity: np.ndarray, flow: np.ndarray | None = None
) -> np.ndarray:
    """H×W×3 float32 metres for every pixel or, with H×W×2 `flow`, for where it ends. NaN stays NaN."""
    depth = (baseline * camera.fx / (disparity + 1e-5)).astype(np.float32)
    return camera.lift(camera.pixel_grid() if flow is None else camera.pixel_grid() + flow, depth)


def depth_to_disparity(camera: Camera, baseline: float, depth: np.ndarray) -> np.ndarray:
    """Pixels; NaN for what is not in front of the camera."""
    return (baseline * camera.fx / np.where(depth > 0, depth, np.nan)).astype(np.float32)


def draw_indices(random: np.random.RandomState, available: int, count: int) -> np.ndarray:
    """`count` indices, repeating only if there are too few. The published samples come from the legacy generator."""
    return random.choice(available, count, replace=available < count) if available else np.zeros(0, np.intp)

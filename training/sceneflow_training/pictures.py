"""Validation pictures for TensorBoard."""

import numpy as np
from matplotlib import colormaps

from sceneflow_perception.drawing.flow_colors import flow_to_rgb


def flow_panels(flow: np.ndarray, truth: np.ndarray) -> list[np.ndarray]:
    """An estimate and its labels, on the labels' scale."""
    scale = _high_value(np.linalg.norm(truth, axis=-1))
    return [flow_to_rgb(each, max_flow=scale) for each in (flow, truth)]


def disparity_panels(disparity: np.ndarray, truth: np.ndarray) -> list[np.ndarray]:
    scale = _high_value(truth)
    return [colormaps["magma"](each / scale, bytes=True)[..., :3] for each in (disparity, truth)]


def _high_value(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return max(1.0, float(np.percentile(known, 95))) if len(known) else 1.0

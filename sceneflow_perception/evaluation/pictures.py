"""The pictures of a report's worst frames."""

import cv2
import numpy as np

from sceneflow_perception.drawing.overlays import draw_motion, draw_points, flow_picture
from sceneflow_perception.imaging import grey
from sceneflow_perception.stream.result import Result

_ERROR_OCTAVES = (-4, -2, 0, 0.001, 1.5, 3)  # an error of 1 divides blue from orange
_STEPS = 32  # colours an octave
_ERROR_COLORS = ((30, 60, 160), (60, 120, 210), (150, 200, 240), (255, 210, 110), (245, 110, 50), (210, 0, 30))


def error_colors(ratio: np.ndarray) -> np.ndarray:
    """...×3 colours for errors over what is tolerated: blue up to 1, then orange to red."""
    low, high = _ERROR_OCTAVES[0], _ERROR_OCTAVES[-1]
    octaves = np.linspace(low, high, (high - low) * _STEPS + 1)
    table = np.stack([np.interp(octaves, _ERROR_OCTAVES, c) for c in np.transpose(_ERROR_COLORS)], -1).astype(np.uint8)
    steps = np.ceil(np.log2(np.fmax(ratio, 2.0**low)).clip(max=high) * _STEPS)
    return table.take(steps.astype(np.intp) - low * _STEPS, 0)


def error_picture(image: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """H×W error ratios over the dimmed image, which shows where they are NaN."""
    ratio = _thickened(ratio)
    return cv2.copyTo(_dimmed(image), np.isnan(ratio).view(np.uint8), error_colors(ratio))


def benchmark_pictures(
    image: np.ndarray, flow: np.ndarray | None, true_flow: np.ndarray | None, ratio: np.ndarray, error_name: str
) -> dict[str, np.ndarray]:
    pictures = {"Image": image, f"{error_name} error: outliers are orange to red": error_picture(image, ratio)}
    if flow is not None and true_flow is not None:
        full = max(1.0, float(np.percentile(np.nan_to_num(np.linalg.norm(true_flow, axis=-1)), 99)))
        pictures[f"Estimated flow, full colour at {full:.0f} px"] = flow_picture(flow, full)
        pictures["True flow"] = flow_picture(_thickened(true_flow), full)
    return pictures


def result_pictures(result: Result, color_scale: float) -> dict[str, np.ndarray]:
    flow, camera, full = result.flow, result.camera, color_scale * result.camera.width
    return {
        "Moving objects": draw_motion(result.image, camera, flow.points, flow.velocity, flow.moving_mask),
        f"Optical flow, full colour at {full:.0f} px": flow_picture(flow.optical_flow, full),
    }


def point_error_picture(result: Result, points: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    known = ~np.isnan(ratio)
    size = max(2, round(result.camera.width / 400))
    return draw_points(_dimmed(result.image), result.camera, points[known], error_colors(ratio[known]), size)


def _dimmed(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(grey(image) // 3, cv2.COLOR_GRAY2RGB)


def _thickened(values: np.ndarray) -> np.ndarray:
    """Sparse labels spread to their unlabelled neighbours, so that they survive scaling down."""
    grown = cv2.dilate(np.nan_to_num(values, nan=-1e9).astype(np.float32), np.ones((3, 3), np.uint8))
    return np.where(np.isnan(values) & (grown > -1e9), grown, values)

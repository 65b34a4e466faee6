"""The pictures of a report's worst frames."""

import cv2
import numpy as np

from sceneflow_perception.drawing.overlays import draw_movers, draw_points, flow_picture
from sceneflow_perception.drawing.top_view import TopView
from sceneflow_perception.evaluation.labelled import covering_camera
from sceneflow_perception.imaging import grey
from sceneflow_perception.io.late_flow import ImageResult
from sceneflow_perception.stream.result import Result

_ERROR_OCTAVES = (-4, -2, 0, 0.001, 1.5, 3)  # an error of 1 divides blue from orange
_TOP_VIEW_SIZE = 720, 720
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


def result_pictures(result: Result, top_view: TopView, color_scale: float) -> dict[str, np.ndarray]:
    flow, pictures = result.flow, {}
    if (seen := ImageResult.of(result)) and seen.flow.moving_mask is not None:
        full = color_scale * seen.camera.width
        pictures["Moving objects"] = draw_movers(seen.image, seen.camera, seen.flow.moving_mask, flow.objects)
        pictures[f"Optical flow, full colour at {full:.0f} px"] = flow_picture(seen.optical_flow, full)
    if flow.depth is None:
        pictures["From above"] = top_view.draw(flow, result.camera_to_cloud, _TOP_VIEW_SIZE)
    return pictures


def point_error_picture(result: Result, top_view: TopView, points: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """Over the image or, for a whole sweep, from above."""
    rows = np.argsort(ratio)[: np.count_nonzero(~np.isnan(ratio))]  # the worst are drawn last
    camera, points, colors = covering_camera(result), points[rows], error_colors(ratio[rows])
    if camera is None or result.image is None:
        return top_view.draw_points(points, colors, result.camera_to_cloud, _TOP_VIEW_SIZE)
    return draw_points(_dimmed(result.image), camera, points, colors, max(2, round(camera.width / 400)))


def _dimmed(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(grey(image) // 3, cv2.COLOR_GRAY2RGB)


def _thickened(values: np.ndarray) -> np.ndarray:
    """Sparse labels spread to their unlabelled neighbours, so that they survive scaling down."""
    grown = cv2.dilate(np.nan_to_num(values, nan=-1e9).astype(np.float32), np.ones((3, 3), np.uint8))
    return np.where(np.isnan(values) & (grown > -1e9), grown, values)

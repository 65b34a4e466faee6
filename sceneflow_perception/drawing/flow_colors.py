"""Optical flow as colour, on the Middlebury wheel (Baker et al., 2011)."""

import functools

import cv2
import numpy as np

from sceneflow_perception.compiling import kernel
from sceneflow_perception.drawing import FULL_COLOR_SHARE

_LEVELS = 255
_WHEEL_STEPS = (0, 15, 21, 25, 36, 49, 55)  # where the wheel passes each of these colours
_WHEEL_COLORS = ((1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 1), (1, 0, 0))


def flow_to_rgb(flow: np.ndarray, max_flow: float | None = None) -> np.ndarray:
    """H×W×2 pixels as a picture: hue for direction, white for no motion, full colour from `max_flow`, black for NaN.

    The scale never depends on the flow, so colours do not flicker from frame to frame.
    """
    max_flow = max_flow or FULL_COLOR_SHARE * flow.shape[1]
    colors, vectors = np.empty((*flow.shape[:2], 4), np.uint8), np.require(flow, np.float32, ["C", "W"])
    _paint(colors.view(np.int32).ravel(), vectors.ravel(), np.float32(_LEVELS / max_flow), _table())
    return cv2.cvtColor(colors, cv2.COLOR_RGBA2RGB) if colors.size else colors[..., :3]


def color_wheel(size: int) -> np.ndarray:
    """The legend: size×size, with full colour at the rim and black corners."""
    offsets = np.linspace(-1, 1, size, dtype=np.float32)
    flow = np.stack(np.meshgrid(offsets, offsets), -1)
    flow[np.linalg.norm(flow, axis=-1) > 1] = np.nan
    return flow_to_rgb(flow, 1.0)


@kernel
def _paint(colors: np.ndarray, vectors: np.ndarray, scale: np.float32, table: np.ndarray) -> None:
    rim, middle = np.float32(_LEVELS), np.float32(_LEVELS + 0.5)
    for pixel in range(len(colors)):  # apart from the look-up, so that it is vectorised
        across, down = vectors[2 * pixel] * scale, vectors[2 * pixel + 1] * scale
        square = across * across + down * down
        shrink = rim / np.sqrt(square if square > rim * rim else rim * rim)
        place = np.int32(down * shrink + middle) * np.int32(2 * _LEVELS + 1) + np.int32(across * shrink + middle)
        colors[pixel] = place if square < np.inf else 0
    for pixel in range(len(colors)):
        colors[pixel] = table[np.uint32(colors[pixel])]


@functools.cache
def _table() -> np.ndarray:
    """The wheel from -_LEVELS to _LEVELS as flat RGBA words. The first, which is outside it, is black."""
    down, across = np.ogrid[-_LEVELS : _LEVELS + 1, -_LEVELS : _LEVELS + 1]
    steps = (np.arctan2(down, across) / (2 * np.pi) % 1 * _WHEEL_STEPS[-1]).ravel()
    saturation, table = np.minimum(np.hypot(down, across) / _LEVELS, 1).ravel(), np.zeros((len(steps), 4), np.uint8)
    for channel, levels in enumerate(np.transpose(_WHEEL_COLORS)):
        table[1:, channel] = np.rint(255 * (1 - saturation * (1 - np.interp(steps, _WHEEL_STEPS, levels))))[1:]
    return table.view(np.int32).ravel()

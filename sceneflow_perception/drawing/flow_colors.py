"""Optical flow as colour, on the Middlebury wheel (Baker et al., 2011)."""

import functools

import cv2
import numpy as np

from sceneflow_perception.drawing import FULL_COLOR_SHARE

_LEVELS = 255
_STRIP_PIXELS = 250_000  # coloured at a time, so that the steps' arrays stay in the cache
_WHEEL_STEPS = (0, 15, 21, 25, 36, 49, 55)  # where the wheel passes each of these colours
_WHEEL_COLORS = ((1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 1), (1, 0, 0))


def flow_to_rgb(flow: np.ndarray, max_flow: float | None = None) -> np.ndarray:
    """H×W×2 pixels as a picture: hue for direction, white for no motion, full colour from `max_flow`, black for NaN.

    The scale never depends on the flow, so colours do not flicker from frame to frame.
    """
    max_flow = max_flow or FULL_COLOR_SHARE * flow.shape[1]
    picture, rows = np.empty((*flow.shape[:2], 3), np.uint8), max(1, _STRIP_PIXELS // flow.shape[1])
    for top in range(0, len(flow), rows):
        across, down = cv2.split(np.asarray(flow[top : top + rows], np.float32))
        length, degrees = cv2.cartToPolar(across, down, angleInDegrees=True)
        length *= np.float32(_LEVELS / max_flow)
        np.minimum(length, _LEVELS, out=length)
        # NaN goes outside the table, where remap gives black.
        places = cv2.patchNaNs(degrees, -1), cv2.patchNaNs(length, -1)
        cv2.remap(_table(), *places, cv2.INTER_NEAREST, dst=picture[top : top + rows])
    return picture


def color_wheel(size: int) -> np.ndarray:
    """The legend: size×size, with full colour at the rim and black corners."""
    offsets = np.linspace(-1, 1, size, dtype=np.float32)
    flow = np.stack(np.meshgrid(offsets, offsets), -1)
    flow[np.linalg.norm(flow, axis=-1) > 1] = np.nan
    return flow_to_rgb(flow, 1.0)


@functools.cache
def _table() -> np.ndarray:
    """Colours by length (rows) and by degrees (columns)."""
    steps = np.linspace(0, _WHEEL_STEPS[-1], 361)
    hues = np.stack([np.interp(steps, _WHEEL_STEPS, channel) for channel in np.transpose(_WHEEL_COLORS)], -1)
    saturation = np.linspace(0, 1, _LEVELS + 1)[:, None, None]
    return np.rint(255 * (1 - saturation * (1 - hues))).astype(np.uint8)

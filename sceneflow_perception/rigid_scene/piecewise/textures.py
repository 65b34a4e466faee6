"""An image free of local brightness and contrast, so that exposure may change between frames."""

import cv2
import numpy as np

from sceneflow_perception.compiling import helper, kernel

LEVELS = 4
NOISE_FLOOR = 4.0  # grey levels; weaker texture is not amplified to full contrast
RADIUS = 4  # pixels of the window that gives the local brightness and contrast
SIDE = 2 * RADIUS + 1


def pyramid(image: np.ndarray) -> tuple[np.ndarray, ...]:
    """At halving resolutions. Pixel i of a level lies on pixel 2i of the one before."""
    levels = [image]
    while len(levels) < LEVELS:
        levels.append(cv2.pyrDown(levels[-1]))
    return tuple(levels)


def texture(image: np.ndarray) -> np.ndarray:
    """H×W float32 from H×W uint8: the detail over its local mean magnitude."""
    padded = cv2.copyMakeBorder(image, *(2 * RADIUS,) * 4, cv2.BORDER_REFLECT_101)
    result, rows = np.empty(image.shape, np.float32), np.zeros((SIDE + 3, padded.shape[1]), np.float32)
    _normalise(padded, rows[:SIDE], rows[SIDE], rows[SIDE + 1], rows[SIDE + 2], result)
    return result


@kernel
def _normalise(
    padded: np.ndarray,
    details: np.ndarray,
    brightness: np.ndarray,
    contrast: np.ndarray,
    smooth: np.ndarray,
    result: np.ndarray,
) -> None:
    """One pass, with running sums down the columns and a ring of the last rows' detail, which stay in the cache."""
    width, share = padded.shape[1], np.float32(1 / SIDE**2)
    for row in range(len(padded)):
        entering = padded[row]
        for j in range(width):
            brightness[j] += entering[j]
        if row < 2 * RADIUS:
            continue
        above, middle, below = padded[row - RADIUS - 1], padded[row - RADIUS], padded[row - RADIUS + 1]
        for j in range(width):
            smooth[j] = np.float32(above[j]) + np.float32(2) * np.float32(middle[j]) + np.float32(below[j])
        detail, leaving = details[row % SIDE], padded[row - 2 * RADIUS]
        for j in range(width - 2 * RADIUS):
            blurred = smooth[j + RADIUS - 1] + np.float32(2) * smooth[j + RADIUS] + smooth[j + RADIUS + 1]
            value = blurred * np.float32(1 / 16) - _window_sum(brightness, j) * share
            contrast[j] += abs(value) - abs(detail[j])
            detail[j] = value
        for j in range(width):
            brightness[j] -= leaving[j]
        if row >= 4 * RADIUS:
            detail, out = details[(row - RADIUS) % SIDE], result[row - 4 * RADIUS]
            for j in range(len(out)):
                out[j] = detail[j + RADIUS] / (_window_sum(contrast, j) * share + np.float32(NOISE_FLOOR / 2))


@helper
def _window_sum(values: np.ndarray, start: int) -> float:
    total = values[start]
    for step in range(1, SIDE):
        total += values[start + step]
    return total

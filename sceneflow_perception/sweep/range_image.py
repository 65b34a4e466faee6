"""The space that a sweep saw empty, as in Removert and M-detector, for any scan pattern."""

import cv2
import numpy as np

from sceneflow_perception.compiling import helper, kernel

COLUMNS = 1024
PIXEL = 2 * np.pi / COLUMNS  # radians of azimuth; rows are as fine in the sine of the elevation
BEAM_GAP = 12  # rows, about 4°: beams further apart say nothing of the space between them
FIRING_GAP = 3  # columns, likewise
WEATHER_RANGE = 20.0  # metres; drops and flakes further away return too little light
SURFACE_STEP = 0.1, 0.03  # metres, and metres per metre of range, between neighbouring returns from one surface


class RangeImage:
    """Made from N×3 float32 points. `speckle` marks those that hang alone in the air: rain, snow and dust."""

    def __init__(self, points: np.ndarray) -> None:
        pixels, ranges = _projected(points)
        self._first = (int(pixels.min()) // COLUMNS - 1) * COLUMNS if len(points) else 0
        pixels -= self._first
        image = np.full((pixels.max(initial=0) // COLUMNS + 2, COLUMNS), np.inf, np.float32)
        self.speckle = np.zeros(len(points), bool)
        _render(pixels, ranges, image.ravel(), self.speckle)
        self._returns = image.ravel()
        # A direction is only as clear as the rays on all four sides of it.
        image = cv2.transpose(_bracketed(cv2.transpose(_bracketed(image, BEAM_GAP)), FIRING_GAP))
        image[image == np.inf] = np.nan
        self._clear = image.ravel()

    def clearance(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """N metres each: (how far the rays around a point went past it, or NaN; how far its own did; its range)."""
        pixels, ranges = _projected(points)
        pixels = np.subtract(pixels, self._first, dtype=np.intp)
        around, own = (image.take(pixels, mode="clip") - ranges for image in (self._clear, self._returns))
        return around, own, ranges


def _projected(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pixels, ranges = np.empty(len(points), np.int32), np.empty(len(points), np.float32)
    _project(points.ravel(), pixels, ranges)
    return pixels, ranges


@kernel
def _project(flat: np.ndarray, pixels: np.ndarray, ranges: np.ndarray) -> None:
    """In float32, with a polynomial for the arctangent, so that it is vectorised."""
    f = np.float32
    for i in range(len(ranges)):
        x, y, z = flat[3 * i], flat[3 * i + 1], flat[3 * i + 2]
        distance, t = np.sqrt(x * x + y * y + z * z) + f(1e-6), (abs(y) - abs(x)) / (abs(y) + abs(x) + f(1e-6))
        angle = f(np.pi / 4) + t * (f(0.9724) - f(0.187) * t * t)
        angle = f(np.pi) - angle if x < 0 else angle
        column = np.int32(((-angle if y < 0 else angle) + f(np.pi)) * f(1 / PIXEL)) & (COLUMNS - 1)
        pixels[i], ranges[i] = np.int32((z / distance + f(1)) * f(1 / PIXEL)) * COLUMNS + column, distance


def _bracketed(image: np.ndarray, gap: int) -> np.ndarray:
    """The least of each pixel and the next returns above and below it; infinite where one side has none."""
    above, below, result = image.copy(), image.copy(), np.full_like(image, np.inf)
    _bracket(image, gap, above, below, np.zeros(image.shape[1], np.int32), result)
    return result


@kernel
def _bracket(
    image: np.ndarray, gap: int, above: np.ndarray, below: np.ndarray, ages: np.ndarray, result: np.ndarray
) -> None:
    height, width = image.shape
    for filled, first, step in ((above, 0, 1), (below, height - 1, -1)):
        for row in range(first + step, first + step * height, step):
            here, before = filled[row], filled[row - step]
            for column in range(width):
                ages[column] = 0 if here[column] < np.inf else ages[column] + 1
                here[column] = before[column] if (ages[column] > 0) & (ages[column] < gap) else here[column]
    for row in range(1, height - 1):
        here, over, under, out = image[row], above[row - 1], below[row + 1], result[row]
        for column in range(width):
            first, second, own = over[column], under[column], here[column]
            least = first if first < second else second
            least = least if least < own else own
            out[column] = least if (own < np.inf) | (first + second < np.inf) else np.float32(np.inf)


@kernel
def _render(pixels: np.ndarray, ranges: np.ndarray, flat: np.ndarray, speckle: np.ndarray) -> None:
    for i in range(len(pixels)):
        flat[pixels[i]] = ranges[i] if ranges[i] < flat[pixels[i]] else flat[pixels[i]]
    for i in range(len(pixels)):
        if ranges[i] < WEATHER_RANGE and ranges[i] == flat[pixels[i]]:
            speckle[i] = _alone(flat, pixels[i], ranges[i])
    for i in range(len(pixels)):
        if speckle[i]:
            flat[pixels[i]] = np.inf
    for i in range(len(pixels)):
        if not speckle[i] and ranges[i] < flat[pixels[i]]:
            flat[pixels[i]] = ranges[i]


@helper
def _alone(flat: np.ndarray, pixel: int, distance: float) -> bool:
    """Whether the next return in each of four directions is from another surface, and most lie behind."""
    behind = 0
    for step, gap in ((1, FIRING_GAP), (-1, FIRING_GAP), (COLUMNS, BEAM_GAP), (-COLUMNS, BEAM_GAP)):
        for other in range(pixel + step, pixel + step * (gap + 1), step):
            if 0 <= other < len(flat) and flat[other] < np.inf:
                if abs(flat[other] - distance) < SURFACE_STEP[0] + SURFACE_STEP[1] * distance:
                    return False
                behind += 1 if flat[other] > distance else -1
                break
    return behind > 0

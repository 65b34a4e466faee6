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
SHADOW_DEPTH = 1.0  # metres; a nearer surface may be the thing's own
HIDDEN, ON_SURFACE, BEYOND = range(3)  # the rays around a point end before it or are missing, end there, or go on


class RangeImage:
    """Made from N×3 float32 points. `speckle` marks those that hang alone in the air: rain, snow and dust."""

    def __init__(self, points: np.ndarray) -> None:
        pixels, ranges = _projected(points, np.eye(4))
        self._first = (int(pixels.min()) // COLUMNS - 1) * COLUMNS if len(points) else 0
        pixels -= self._first
        self._returns = np.full((pixels.max(initial=0) // COLUMNS + 2, COLUMNS), np.inf, np.float32)
        self.speckle = np.zeros(len(points), bool)
        _render(pixels.view(np.uint32), ranges, self._returns.ravel(), self.speckle)
        # A direction is only as clear as the rays on all four sides of it.
        self._clear = cv2.transpose(_bracketed(cv2.transpose(_bracketed(self._returns, BEAM_GAP)), FIRING_GAP))
        self.horizon = self._clear.ravel(), self._first
        """For kernels."""

    def compare(
        self, points: np.ndarray, motion: np.ndarray, margin: tuple[float, float]
    ) -> tuple[np.ndarray, np.ndarray]:
        """For N×3 points after a 4×4 motion: (ON_SURFACE within the margin, BEYOND or HIDDEN; their ranges)."""
        (pixels, ranges), result = _projected(points, motion), np.empty(len(points), np.uint8)
        _compare(pixels, ranges, self._first, self._returns.ravel(), self._clear.ravel(), *margin, result)
        return result, ranges


def _projected(points: np.ndarray, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pixels, ranges = np.empty(len(points), np.int32), np.empty(len(points), np.float32)
    _project(points.ravel(), motion.astype(np.float32, order="C"), pixels, ranges)
    return pixels, ranges


@helper
def transformed(m: np.ndarray, x: float, y: float, z: float) -> tuple:
    return (
        m[0, 0] * x + m[0, 1] * y + m[0, 2] * z + m[0, 3],
        m[1, 0] * x + m[1, 1] * y + m[1, 2] * z + m[1, 3],
        m[2, 0] * x + m[2, 1] * y + m[2, 2] * z + m[2, 3],
    )


@kernel
def _compare(
    pixels: np.ndarray,
    ranges: np.ndarray,
    first: int,
    returns: np.ndarray,
    clear: np.ndarray,
    margin: float,
    growth: float,
    result: np.ndarray,
) -> None:
    for i in range(len(pixels)):
        at, slack = (
            min(np.uint32(pixels[i] - first), np.uint32(len(clear) - 1)),
            np.float32(margin) + np.float32(growth) * ranges[i],
        )
        around, own = clear[at] - ranges[i], returns[at] - ranges[i]
        on, beyond = (abs(around) <= slack) | (abs(own) <= slack), (around > slack) & (around < np.float32(np.inf))
        result[i] = ON_SURFACE * on + BEYOND * beyond


@kernel
def _project(flat: np.ndarray, motion: np.ndarray, pixels: np.ndarray, ranges: np.ndarray) -> None:
    for i in range(len(ranges)):
        x, y, z = transformed(motion, flat[3 * i], flat[3 * i + 1], flat[3 * i + 2])
        pixels[i], ranges[i] = _pixel(x, y, z)


@helper
def _pixel(x: float, y: float, z: float) -> tuple:
    """(the pixel, the range), in float32 and with a polynomial for the arctangent, so that it is vectorised."""
    f = np.float32
    distance, t = np.sqrt(x * x + y * y + z * z) + f(1e-6), (abs(y) - abs(x)) / (abs(y) + abs(x) + f(1e-6))
    angle = f(np.pi / 4) + t * (f(0.9724) - f(0.187) * t * t)
    angle = f(np.pi) - angle if x < 0 else angle
    column = np.int32(((-angle if y < 0 else angle) + f(np.pi)) * f(1 / PIXEL)) & (COLUMNS - 1)
    return np.int32((z / distance + f(1)) * f(1 / PIXEL)) * COLUMNS + column, distance


@helper
def in_shadow(horizon: tuple, x: float, y: float, z: float) -> bool:
    """Whether something else stands before a place, by a `RangeImage.horizon`."""
    (clear, first), (pixel, distance) = horizon, _pixel(x, y, z)
    return clear[min(np.uint32(pixel - first), np.uint32(len(clear) - 1))] < distance - SHADOW_DEPTH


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
        gap = abs(flat[pixels[i] + np.uint32(1)] - ranges[i])  # most have a neighbour, which is seen without a branch
        if (
            (gap > SURFACE_STEP[0] + SURFACE_STEP[1] * ranges[i])
            & (ranges[i] < WEATHER_RANGE)
            & (ranges[i] == flat[pixels[i]])
        ):
            speckle[i] = _alone(flat, np.int64(pixels[i]), ranges[i])  # type: ignore[arg-type]
    for i in range(len(pixels)):
        if speckle[i]:
            flat[pixels[i]] = np.inf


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

"""The space that a sweep saw empty, as in Removert and M-detector, for any scan pattern."""

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.sweep.points import IN_PLACE, transformed

COLUMNS = 1024
PIXEL = 2 * np.pi / COLUMNS  # radians of azimuth; rows are as fine in the sine of the elevation
UNIT, NOTHING = 0.02, 0xFFFF  # ranges are uint16 steps of so many metres, as the lookups wait for memory
BEAM_GAP = 12  # rows, about 4°: beams further apart say nothing of the space between them
FIRING_GAP = 3  # columns, likewise
WEATHER_RANGE = 20.0  # metres; drops and flakes further away return too little light
SURFACE_STEP = 0.1, 0.03  # metres, and metres per metre of range, between neighbouring returns from one surface
SHADOW_DEPTH = 1.0  # metres; a nearer surface may be the thing's own
BORDER = 2 * COLUMNS  # empty pixels before and after the rows in use

RangeImage = tuple[np.ndarray, int]
"""(P×2 UNITs: each pixel's nearest return, and how far it is clear; the number of the first of those pixels)."""


def render(points: np.ndarray) -> tuple[RangeImage, np.ndarray]:
    """Of N×3 float32 points. Also gives the N bool that hang alone in the air: rain, snow and dust."""
    pixels, ranges = np.empty((2, len(points)), np.int32)
    first, size = _locate(points.ravel(), IN_PLACE, pixels, ranges)
    image, speckle = np.empty((size, 2), np.uint16), np.empty(len(points), bool)
    _render(pixels, ranges, first, *np.empty((4, size), np.uint16), image.ravel(), speckle)
    return (image, first), speckle


@helper
def project(flat: np.ndarray, motion: np.ndarray, pixels: np.ndarray, ranges: np.ndarray) -> None:
    """Of 3N coordinates, after a float32 motion."""
    for i in range(len(ranges)):
        x, y, z = transformed(motion, flat[3 * i], flat[3 * i + 1], flat[3 * i + 2])
        pixels[i], ranges[i] = _pixel(x, y, z)


@helper
def sight(image: RangeImage, pixel: int, distance: int, slack: int) -> tuple:
    """(whether the rays around a place end within the slack of it, whether they go on). All is in UNITs."""
    at = min(np.uint32(pixel - image[1]), np.uint32(len(image[0]) - 1))
    own, around = np.int32(image[0][at, 0]) - distance, np.int32(image[0][at, 1]) - distance
    return (abs(around) <= slack) | (abs(own) <= slack), (around > slack) & (image[0][at, 1] != NOTHING)


@helper
def in_shadow(image: RangeImage, x: float, y: float, z: float) -> bool:
    """Whether something else stands before a place."""
    pixel, distance = _pixel(x, y, z)
    return image[0][min(np.uint32(pixel - image[1]), np.uint32(len(image[0]) - 1)), 1] < distance - SHADOW_DEPTH / UNIT


@helper
def _pixel(x: float, y: float, z: float) -> tuple:
    """(the pixel, the range in UNITs), in float32 and with a polynomial for the arctangent, to be vectorised."""
    f = np.float32
    distance, t = np.sqrt(x * x + y * y + z * z) + f(1e-6), (abs(y) - abs(x)) / (abs(y) + abs(x) + f(1e-6))
    angle = f(np.pi / 4) + t * (f(0.9724) - f(0.187) * t * t)
    angle = f(np.pi) - angle if x < 0 else angle
    column = np.int32(((-angle if y < 0 else angle) + f(np.pi)) * f(1 / PIXEL)) & (COLUMNS - 1)
    row = np.int32((z / distance + f(1)) * f(1 / PIXEL))
    return np.int32(row * COLUMNS + column), np.int32(distance * f(1 / UNIT) + f(0.5))


@kernel
def _locate(flat: np.ndarray, motion: np.ndarray, pixels: np.ndarray, ranges: np.ndarray) -> tuple:
    """Returns the first pixel and the size of an image that holds them all."""
    project(flat, motion, pixels, ranges)
    low = high = pixels[0] if len(pixels) else np.int32(0)
    for i in range(len(pixels)):
        low, high = min(low, pixels[i]), max(high, pixels[i])
    return (low & -COLUMNS) - BORDER, (high & -COLUMNS) - (low & -COLUMNS) + COLUMNS + 2 * BORDER


@kernel
def _render(
    pixels: np.ndarray,
    ranges: np.ndarray,
    first: int,
    returns: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    spare: np.ndarray,
    image: np.ndarray,
    speckle: np.ndarray,
) -> None:
    """A direction is only as clear as the rays on all four sides of it. The rows' ends join, as the azimuth wraps."""
    size, u = len(returns), np.uint64  # unsigned indices need no check for a sign, and so are vectorised
    for p in range(size):
        returns[p] = NOTHING
    for i in range(len(pixels)):
        returns[u(pixels[i] - first)] = min(returns[u(pixels[i] - first)], ranges[i])
    _mark_speckle(returns, spare, above)
    for i in range(len(pixels)):
        speckle[i] = ranges[i] == spare[u(pixels[i] - first)]
    for p in range(size):
        above[p] = below[p] = returns[p] = returns[p] if spare[p] == NOTHING else np.uint16(NOTHING)
    for filled, start, step in ((above, COLUMNS, COLUMNS), (below, size - 2 * COLUMNS, -COLUMNS)):
        _fill_gaps(filled, start, step, spare)
    for p in range(COLUMNS, size - COLUMNS):
        spare[u(p)] = _between(returns[u(p)], above[u(p - COLUMNS)], below[u(p + COLUMNS)])
    for p in range(2 * size):
        image[p] = NOTHING
    for p in range(BORDER, size - BORDER):
        left = _first(spare[u(p - 1)], _first(spare[u(p - 2)], spare[u(p - FIRING_GAP)]))
        right = _first(spare[u(p + 1)], _first(spare[u(p + 2)], spare[u(p + FIRING_GAP)]))
        image[u(2 * p)], image[u(2 * p + 1)] = returns[u(p)], _between(spare[u(p)], left, right)


@helper
def _first(nearer: int, further: int) -> int:
    return nearer if nearer != NOTHING else further


@helper
def _between(own: int, one: int, other: int) -> int:
    """The least of a pixel and the returns on either side; NOTHING where it is empty, and so is one side."""
    return min(own, min(one, other)) if (own != NOTHING) | (max(one, other) != NOTHING) else own


@helper
def _fill_gaps(image: np.ndarray, start: int, step: int, ages: np.ndarray) -> None:
    """Carry each return on through the empty rows after it."""
    for column in range(COLUMNS):
        ages[column] = 0
    for row in range(len(image) // COLUMNS - 1):
        here, before = image[start + row * step :], image[start + (row - 1) * step :]
        for column in range(COLUMNS):
            age = ages[column] = np.uint16((ages[column] + 1) * (here[column] == NOTHING))
            here[column] = before[column] if (age > 0) & (age < BEAM_GAP) else here[column]


@helper
def _mark_speckle(returns: np.ndarray, speckle: np.ndarray, doubtful: np.ndarray) -> None:
    """`speckle` gets the ranges of the lone returns. Most have a close neighbour, which is seen without a branch."""
    f, u = np.float32, np.uint64
    for p in range(len(returns)):
        speckle[p] = NOTHING
    for p in range(BORDER, len(returns) - BORDER):
        own = f(returns[u(p)])
        sideways = min(abs(f(returns[u(p - 1)]) - own), abs(f(returns[u(p + 1)]) - own))
        upright = min(abs(f(returns[u(p - COLUMNS)]) - own), abs(f(returns[u(p + COLUMNS)]) - own))
        apart = min(sideways, upright) >= f(SURFACE_STEP[0] / UNIT) + f(SURFACE_STEP[1]) * own
        doubtful[u(p)] = apart & (own < f(WEATHER_RANGE / UNIT))
    for p in range(BORDER, len(returns) - BORDER):
        if doubtful[u(p)] and _alone(returns, p):
            speckle[p] = returns[p]


@helper
def _alone(returns: np.ndarray, pixel: int) -> bool:
    """Whether the next return in each of four directions is from another surface, and most lie behind."""
    behind, distance = 0, np.int64(returns[pixel])
    for step, gap in ((1, FIRING_GAP), (-1, FIRING_GAP), (COLUMNS, BEAM_GAP), (-COLUMNS, BEAM_GAP)):
        for other in range(pixel + step, pixel + step * (gap + 1), step):
            if 0 <= other < len(returns) and returns[other] != NOTHING:
                if abs(returns[other] - distance) < SURFACE_STEP[0] / UNIT + SURFACE_STEP[1] * distance:
                    return False
                behind += 1 if returns[other] > distance else -1
                break
    return behind > 0

"""The nearest seed of every cell of a grid, by a chamfer transform that may also count the edges of an image."""

import numpy as np

from sceneflow_perception.compiling import helper, kernel

STRAIGHT, DIAGONAL = 12, 17  # the cost of a step, in grey levels
_SHIFT = 32  # a key holds the distance over the seed, so that one minimum finds both
_FAR = 1 << 60


def nearest_seed(seeds: np.ndarray, guide: np.ndarray | None = None) -> np.ndarray:
    """H×W int32 from the same with −1 between the seeds. A step also costs its change in the uint8 `guide`."""
    nearest = np.empty(seeds.shape, np.int32)
    guide = np.zeros(seeds.shape, np.uint8) if guide is None else np.ascontiguousarray(guide)
    _spread(seeds, guide, np.empty(seeds.shape, np.int64), nearest)
    return nearest


@kernel
def _spread(seeds: np.ndarray, guide: np.ndarray, keys: np.ndarray, nearest: np.ndarray) -> None:
    height, width = keys.shape
    for i in range(height):
        row, given, levels = keys[i], seeds[i], guide[i]
        for j in range(width):
            row[j] = given[j] if given[j] >= 0 else _FAR + (1 << _SHIFT) - 1
        if i > 0:
            _from_row(row, levels, keys[i - 1], guide[i - 1])
        key = row[0]
        for j in range(width - 1):
            row[j + 1] = key = min(row[j + 1], key + _step(STRAIGHT, levels[j + 1], levels[j]))
    for i in range(height - 1, -1, -1):
        row, out, levels = keys[i], nearest[i], guide[i]
        if i < height - 1:
            _from_row(row, levels, keys[i + 1], guide[i + 1])
        key = row[width - 1]
        for j in range(width - 1):
            at, last = np.uint32(width - 2 - j), np.uint32(width - 1 - j)
            row[at] = key = min(row[at], key + _step(STRAIGHT, levels[at], levels[last]))
        for j in range(width):
            out[j] = np.int32(row[j])


@helper
def _from_row(row: np.ndarray, levels: np.ndarray, other: np.ndarray, other_levels: np.ndarray) -> None:
    for j in (0, len(row) - 1):
        row[j] = min(row[j], other[j] + _step(STRAIGHT, levels[j], other_levels[j]))
    for j in range(len(row) - 2):
        row[j + 1] = min(
            row[j + 1],
            other[j] + _step(DIAGONAL, levels[j + 1], other_levels[j]),
            other[j + 1] + _step(STRAIGHT, levels[j + 1], other_levels[j + 1]),
            other[j + 2] + _step(DIAGONAL, levels[j + 1], other_levels[j + 2]),
        )


@helper
def _step(length: int, level: int, other_level: int) -> int:
    return (length + abs(np.int64(level) - np.int64(other_level))) << _SHIFT  # type: ignore[return-value]

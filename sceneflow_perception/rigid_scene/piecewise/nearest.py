"""The nearest seed of every cell of a grid, by a chamfer transform that may also count the edges of an image."""

import numpy as np

from sceneflow_perception.compiling import helper, kernel

STRAIGHT, DIAGONAL = 12, 17  # the cost of a step, in grey levels
_SHIFT = 32  # a key holds the distance over the seed, so that one minimum finds both
_NONE = (1 << 60) + (1 << _SHIFT) - 1  # far from the seed −1


def nearest_seed(seeds: np.ndarray, guide: np.ndarray | None = None) -> np.ndarray:
    """H×W int32 from the same with −1 between the seeds. A step also costs its change in the uint8 `guide`."""
    nearest = np.empty(seeds.shape, np.int32)
    guide = np.zeros(seeds.shape, np.uint8) if guide is None else np.ascontiguousarray(guide)
    _spread(seeds, guide, np.empty(seeds.shape, np.int64), nearest)
    return nearest


@kernel
def _spread(seeds: np.ndarray, guide: np.ndarray, keys: np.ndarray, nearest: np.ndarray) -> None:
    """Down the rows and to the right, then up and to the left."""
    height, width = keys.shape
    for turn in range(2 * height):
        step = 1 if turn < height else -1
        i = turn if step > 0 else 2 * height - 1 - turn
        row, levels, given, out = keys[i], guide[i], seeds[i], nearest[i]
        for j in range(width * (step > 0)):
            row[j] = given[j] if given[j] >= 0 else _NONE
        if 0 <= i - step < height:
            _from_row(row, levels, keys[i - step], guide[i - step])
        at = 0 if step > 0 else width - 1
        key, level = row[at], levels[at]
        for _ in range(width - 1):
            at += step
            key, level = (
                min(row[np.uint32(at)], key + _step(STRAIGHT, levels[np.uint32(at)], level)),
                levels[np.uint32(at)],
            )
            row[np.uint32(at)] = key
        for j in range(width * (step < 0)):
            out[j] = np.int32(row[j])


@helper
def _from_row(row: np.ndarray, levels: np.ndarray, other: np.ndarray, other_levels: np.ndarray) -> None:
    last = len(row) - 1
    for j, inner in ((0, min(1, last)), (last, max(last - 1, 0))):
        straight = other[j] + _step(STRAIGHT, levels[j], other_levels[j])
        row[j] = min(row[j], straight, other[inner] + _step(DIAGONAL, levels[j], other_levels[inner]))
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

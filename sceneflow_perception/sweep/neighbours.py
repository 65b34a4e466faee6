"""Neighbour search in a spatial hash, which is built ten times as fast as a k-d tree."""

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.sweep.voxels import floor, scramble, voxel_key

VERTICAL = 0.5  # heights count this much in a distance, as beams lie further apart than the returns of one beam
LAYERS = 64  # cells in a column. They are adjacent in the table, and the top and bottom ones have no end


class Neighbours:
    """An index of N×3 float32 points. Searches are quickest within about `cell` metres."""

    def __init__(self, points: np.ndarray, cell: float = 0.4) -> None:
        self.points, self._cell = points, cell
        self._starts = np.zeros((2 << len(points).bit_length()) + LAYERS, np.uint32)
        self._entries, self._rows = np.empty_like(points), np.full(len(points) + 1, -1, np.int32)
        _sort(points, 1 / cell, np.empty(len(points), np.int32), self._starts, self._entries, self._rows)

    def nearest(self, queries: np.ndarray, radius: float | np.ndarray, first: bool = False) -> np.ndarray:
        """For each query, the row of the nearest point within a `radius` over 0, or of the `first` found, or -1."""
        found, radii = np.empty(len(queries), np.int32), np.full(len(queries), radius / self._cell, np.float32)
        _nearest(self._starts, self._entries, self._rows, 1 / self._cell, queries, radii, first, found)
        return found

    def covers(self, queries: np.ndarray, radius: float | np.ndarray) -> np.ndarray:
        return self.nearest(queries, radius, first=True) >= 0

    def spread(self, queries: np.ndarray, radii: np.ndarray) -> np.ndarray:
        """N×3×3: the covariance of the points within each radius of N of the points themselves."""
        sums = np.zeros((len(queries), 4, 4), np.float32)
        _moments(self._starts, self._entries, 1 / self._cell, queries, radii / np.float32(self._cell), sums)
        sums /= sums[:, 3:, 3:]
        return (sums[:, :3, :3] - sums[:, :3, 3:] * sums[:, 3:, :3]) * np.float32(self._cell**2)


@helper
def _in_cells(points: np.ndarray, i: int, scale: float) -> tuple:
    return (
        np.float32(points[i, 0] * scale),
        np.float32(points[i, 1] * scale),
        np.float32(points[i, 2] * scale * VERTICAL),
    )


@helper
def _column(starts: np.ndarray, u: int, v: int) -> int:
    return scramble(voxel_key(0, u, v)) & (len(starts) - LAYERS - 1)


@helper
def _layer(z: float) -> int:
    return min(max(floor(z) + LAYERS // 2, 0), LAYERS - 1)


@kernel
def _sort(
    points: np.ndarray, scale: float, buckets: np.ndarray, starts: np.ndarray, entries: np.ndarray, rows: np.ndarray
) -> None:
    """A counting sort by bucket."""
    for i in range(len(points)):
        x, y, z = _in_cells(points, i, scale)
        buckets[i] = _column(starts, floor(x), floor(y)) + _layer(z)
        starts[buckets[i]] += 1
    total = 0
    for bucket in range(len(starts)):
        total += starts[bucket]
        starts[bucket] = total
    for i in range(len(points)):
        starts[buckets[i]] -= 1
        at = starts[buckets[i]]
        entries[at, 0], entries[at, 1], entries[at, 2] = _in_cells(points, i, scale)
        rows[at] = i


@helper
def _search(entries: np.ndarray, start: int, end: int, query: tuple, least: float, best: int) -> tuple[float, int]:
    for at in range(start, end):
        x, y, z = entries[at, 0] - query[0], entries[at, 1] - query[1], entries[at, 2] - query[2]
        squared = x * x + y * y + z * z
        best = np.int64(at) if squared < least else best  # type: ignore[assignment]
        least = squared if squared < least else least
    return least, best


@kernel
def _nearest(
    starts: np.ndarray,
    entries: np.ndarray,
    rows: np.ndarray,
    scale: float,
    queries: np.ndarray,
    radii: np.ndarray,
    first: bool,
    found: np.ndarray,
) -> None:
    for i in range(len(queries)):
        found[i] = -1
        if radii[i] == 0:
            continue
        x, y, z = query = _in_cells(queries, i, scale)
        home = _column(starts, floor(x), floor(y)) + _layer(z)
        least, best = _search(entries, starts[home], starts[home + 1], query, radii[i] * radii[i], len(entries))
        if not first or best == len(entries):
            reach = np.sqrt(least)
            low, high = _layer(z - reach), _layer(z + reach) + 1
            for u in range(floor(x - reach), floor(x + reach) + 1):
                for v in range(floor(y - reach), floor(y + reach) + 1):
                    column = _column(starts, u, v)
                    if (column + low != home or high != low + 1) and not (first and best < len(entries)):
                        least, best = _search(entries, starts[column + low], starts[column + high], query, least, best)
        found[i] = rows[best]


@kernel
def _moments(
    starts: np.ndarray, entries: np.ndarray, scale: float, queries: np.ndarray, radii: np.ndarray, sums: np.ndarray
) -> None:
    for i in range(len(queries)):
        (x, y, z), reach = _in_cells(queries, i, scale), radii[i]
        for u in range(floor(x - reach), floor(x + reach) + 1):
            for v in range(floor(y - reach), floor(y + reach) + 1):
                column = _column(starts, u, v)
                for at in range(starts[column + _layer(z - reach)], starts[column + _layer(z + reach) + 1]):
                    a, b, c = entries[at, 0] - x, entries[at, 1] - y, entries[at, 2] - z
                    if a * a + b * b + c * c <= reach * reach:
                        offset = a, b, c / np.float32(VERTICAL), np.float32(1)
                        for j in range(4):
                            for k in range(4):
                                sums[i, j, k] += offset[j] * offset[k]

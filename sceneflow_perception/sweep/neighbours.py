"""Neighbour search in a spatial hash, which is built ten times as fast as a k-d tree."""

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.sweep.simd import LANES, nearest_lane
from sceneflow_perception.sweep.voxels import floor, scramble, voxel_key

VERTICAL = 0.5  # heights count this much in a distance, as beams lie further apart than the returns of one beam
LAYERS = 64  # cells in a column. They are adjacent in the table, and the top and bottom ones have no end
FOOTPRINT = 512  # cells a side of a map that wraps around


class Neighbours:
    """An index of N×3 float32 points. Searches are quickest within about `cell` metres."""

    def __init__(self, points: np.ndarray, cell: float = 0.4) -> None:
        starts = np.zeros((1 << len(points).bit_length()) + LAYERS, np.uint32)
        entries, rows = np.empty((3, len(points) + LANES), np.float32), np.empty(len(points), np.int32)
        entries[:, len(points) :] = 1e9
        self.points, self.index = points, (starts, entries, rows, np.float32(1 / cell))
        _sort(points, self.index, np.empty_like(rows))

    def nearest(self, queries: np.ndarray, radius: float, first: bool = False) -> np.ndarray:
        """For each query, the row of the nearest point within the `radius`, or of the `first` found, or -1."""
        found = np.empty(len(queries), np.int32)
        _nearest(self.index, queries, float(radius), first, found)
        return found

    def covers(self, queries: np.ndarray, radius: float) -> np.ndarray:
        return self.nearest(queries, radius, first=True) >= 0


def near_few(points: np.ndarray, queries: np.ndarray, radius: float, first: bool) -> tuple[np.ndarray, np.ndarray]:
    """(the rows of the queries that have a point within the radius, that point's), quickly where most have none."""
    close = np.empty(len(queries), bool)
    _over_footprint(points, queries, np.float32(1 / radius), np.zeros(FOOTPRINT**2, bool), close)
    rows = close.nonzero()[0]
    found = Neighbours(points, 2 * radius).nearest(queries.take(rows, 0), radius, first)
    return rows[found >= 0], found[found >= 0]


@kernel
def _over_footprint(points: np.ndarray, queries: np.ndarray, scale: float, marks: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(points)):
        cell = floor(points[i, 0] * scale) * FOOTPRINT + floor(points[i, 1] * scale)
        for n in range(9):
            marks[(cell + (n // 3 - 1) * FOOTPRINT + n % 3 - 1) & (FOOTPRINT**2 - 1)] = True
    for i in range(len(queries)):
        out[i] = marks[(floor(queries[i, 0] * scale) * FOOTPRINT + floor(queries[i, 1] * scale)) & (FOOTPRINT**2 - 1)]


@helper
def point(points: np.ndarray, i: int) -> tuple:
    return np.float64(points[i, 0]), np.float64(points[i, 1]), np.float64(points[i, 2])


@helper
def _in_cells(place: tuple, scale: float) -> tuple:
    return np.float32(place[0]) * scale, np.float32(place[1]) * scale, np.float32(place[2] * VERTICAL) * scale


@helper
def _column(starts: np.ndarray, u: int, v: int) -> int:
    return scramble(voxel_key(0, u, v)) & (len(starts) - LAYERS - 1)


@helper
def _layer(z: float) -> int:
    return min(max(floor(z) + LAYERS // 2, 0), LAYERS - 1)


@kernel
def _sort(points: np.ndarray, index: tuple, buckets: np.ndarray) -> None:
    """A counting sort by bucket."""
    starts, entries, rows, scale = index
    for i in range(len(points)):
        x, y, z = _in_cells(point(points, i), scale)
        buckets[i] = _column(starts, floor(x), floor(y)) + _layer(z)
        starts[buckets[i]] += 1
    total = 0
    for bucket in range(len(starts)):
        total += starts[bucket]
        starts[bucket] = total
    for i in range(len(points)):
        starts[buckets[i]] -= 1
        at = starts[buckets[i]]
        entries[0, at], entries[1, at], entries[2, at] = _in_cells(point(points, i), scale)
        rows[at] = i


@helper
def _search(entries: np.ndarray, at: int, end: int, query: tuple, best: int) -> int:
    """`best` is a squared distance's bits over an entry's number. Running past the end only tries more points."""
    while True:
        key = np.int64(nearest_lane(entries, at, query))  # type: ignore[call-arg]
        best, at = min(best, ((key & -LANES) << 32) + (key & (LANES - 1)) + at), at + LANES
        if at >= end:
            return best


@helper
def search(index: tuple, place: tuple, radius: float, first: bool) -> int:
    """`Neighbours.nearest` for one query."""
    entry = nearest_entry(index, place, radius, first)
    return index[2][entry] if entry >= 0 else -1


@helper
def offset(index: tuple, entry: int, place: tuple) -> tuple:
    """From an entry to a place. Unlike the points' own rows, the entries are in the cache after a search."""
    entries, cell = index[1], 1 / index[3]
    x, y, z = entries[0, entry] * cell, entries[1, entry] * cell, entries[2, entry] * (cell / VERTICAL)
    return place[0] - x, place[1] - y, place[2] - z


@helper
def nearest_entry(index: tuple, place: tuple, radius: float, first: bool) -> int:
    starts, entries, _, scale = index
    x, y, z = query = _in_cells(place, scale)
    home = _column(starts, floor(x), floor(y)) + _layer(z)
    none = np.int64(np.float32(radius * scale * radius * scale).view(np.int32)) << 32
    best = _search(entries, np.int64(starts[home]), np.int64(starts[home + 1]), query, none)  # type: ignore[arg-type]
    if not first or best == none:
        reach = np.sqrt(np.int32(best >> 32).view(np.float32))
        low, high = _layer(z - reach), _layer(z + reach) + 1
        for u in range(floor(x - reach), floor(x + reach) + 1):
            for v in range(floor(y - reach), floor(y + reach) + 1):
                column = _column(starts, u, v)
                best = _search(entries, np.int64(starts[column + low]), starts[column + high], query, best)  # type: ignore[arg-type]
    return best & 0xFFFFFFFF if best < none else -1


@kernel
def _nearest(index: tuple, queries: np.ndarray, radius: float, first: bool, found: np.ndarray) -> None:
    for i in range(len(queries)):
        found[i] = search(index, point(queries, i), radius, first)


@helper
def spread(index: tuple, points: np.ndarray, i: int, radius: float) -> tuple:
    """The covariance (xx, yy, zz, xy, xz, yz) of the points within the radius of one of them."""
    starts, entries, _, scale = index
    (x, y, z), reach = _in_cells(point(points, i), scale), np.float32(radius * scale)
    n = sx = sy = sz = xx = yy = zz = xy = xz = yz = np.float32(0)
    for u in range(floor(x - reach), floor(x + reach) + 1):
        for v in range(floor(y - reach), floor(y + reach) + 1):
            column = _column(starts, u, v)
            for at in range(starts[column + _layer(z - reach)], starts[column + _layer(z + reach) + 1]):
                a, b, c = entries[0, at] - x, entries[1, at] - y, entries[2, at] - z
                inside = np.float32(a * a + b * b + c * c <= reach * reach)
                a, b, c = a * inside, b * inside, c * inside * np.float32(1 / VERTICAL)
                n, sx, sy, sz = n + inside, sx + a, sy + b, sz + c
                xx, yy, zz, xy, xz, yz = xx + a * a, yy + b * b, zz + c * c, xy + a * b, xz + a * c, yz + b * c
    k = 1 / (n * n * scale * scale)
    xx, yy, zz = (n * xx - sx * sx) * k, (n * yy - sy * sy) * k, (n * zz - sz * sz) * k
    return xx, yy, zz, (n * xy - sx * sy) * k, (n * xz - sx * sz) * k, (n * yz - sy * sz) * k

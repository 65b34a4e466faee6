"""Grouping points by voxel, in a hash table."""

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.geometry.union_find import join_touching, root

Grid = tuple[float, float, float, float]
"""A voxel's width and height in metres, and their growth per metre of range, as the beams spread."""


def voxelize(points: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """(N labels from 0, the centroid of each) for N×3 float32 points."""
    labels, keys = _hashed(points, grid, None)
    centroids = np.empty((len(keys), 3), np.float32)
    _average(points, labels, np.empty((len(keys), 4), np.float32), centroids)
    return labels, centroids


def connected_components(points: np.ndarray, grid: Grid, apart: np.ndarray | None) -> tuple[np.ndarray, int]:
    """(N labels, their number). Voxels that touch share a label, unless the points' numbers in `apart` differ."""
    labels, keys = _hashed(points, grid, apart)
    return labels, _connect(keys.argsort(), keys, *np.empty((2, len(keys)), np.int64), labels)


def _hashed(points: np.ndarray, grid: Grid, apart: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """(each point's voxel, each voxel's key), through an open-addressed table."""
    table, (labels, keys) = np.empty(2 << len(points).bit_length(), np.int32), np.empty((2, len(points)), np.int64)
    apart = np.empty(0, np.int32) if apart is None else apart
    return labels, keys[: _insert(points.ravel(), np.array(grid, np.float32), apart, table, keys, labels)]


@helper
def voxel_key(x: int, y: int, z: int) -> int:
    return (x << 40) + (y << 20) + z


@helper
def scramble(key: int) -> int:
    """Fibonacci hashing."""
    return (key * -0x61C8864680B583EB) >> 40


@helper
def floor(value: float) -> int:
    return int(np.floor(value))


@kernel
def _insert(
    flat: np.ndarray, grid: np.ndarray, apart: np.ndarray, table: np.ndarray, keys: np.ndarray, labels: np.ndarray
) -> int:
    one, width, height, widening, rise = np.float32(1), grid[0], grid[1], grid[2], grid[3]
    for i in range(len(keys)):  # apart from the hashing, so that it is vectorised
        x, y, z = flat[3 * i], flat[3 * i + 1], flat[3 * i + 2]
        reach = np.sqrt(x * x + y * y)
        q = np.sqrt(one + reach * widening / width)
        scale = (one + one) / ((q + one) * np.sqrt(q) * width)  # within 3 % of log(q²) / (widening * reach)
        keys[i] = voxel_key(floor(x * scale), floor(y * scale), floor(z / (height + rise * reach)))
    for i in range(len(apart)):
        keys[i] += (apart[i] & 511) << 10  # as if each lay that much higher
    for slot in range(len(table)):
        table[slot] = -1
    count, u = 0, np.uint64
    for i in range(len(keys)):
        key, slot = keys[i], scramble(keys[i]) & (len(table) - 1)
        keys[u(count)] = key  # so that a free slot matches too, and only a collision takes a branch
        while keys[u(label := count if table[u(slot)] < 0 else table[u(slot)])] != key:
            slot = (slot + 1) & (len(table) - 1)
        table[u(slot)] = labels[i] = label
        count += label == count
    return count


@kernel
def _average(points: np.ndarray, labels: np.ndarray, sums: np.ndarray, centroids: np.ndarray) -> None:
    for n in range(len(sums)):
        sums[n, 0] = sums[n, 1] = sums[n, 2] = sums[n, 3] = 0
    for i in range(len(points)):
        for k, term in enumerate((points[i, 0], points[i, 1], points[i, 2], np.float32(1))):
            sums[np.uint64(labels[i]), k] += term
    for n in range(len(sums)):
        for k in range(3):
            centroids[n, k] = sums[n, k] / sums[n, 3]


@kernel
def _connect(order: np.ndarray, keys: np.ndarray, ordered: np.ndarray, parent: np.ndarray, labels: np.ndarray) -> int:
    """It turns `labels` from voxels into components, and returns their number."""
    for voxel in range(len(keys)):
        ordered[voxel], parent[voxel] = keys[order[voxel]], voxel
    join_touching(parent, order, ordered)
    count = 0
    for voxel in range(len(keys)):
        ordered[voxel], count = count, count + (parent[voxel] == voxel)
    for voxel in range(len(keys)):
        keys[voxel] = ordered[root(parent, voxel)]
    for i in range(len(labels)):
        labels[i] = keys[np.uint64(labels[i])]
    return count

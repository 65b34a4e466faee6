"""Grouping points by voxel, in a hash table."""

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.geometry.union_find import join_touching, root

Grid = tuple[float, float, float, float]
"""A voxel's width and height in metres, and their growth per metre of range, as the beams spread."""


def voxelize(points: np.ndarray, grid: Grid) -> tuple[np.ndarray, int]:
    """(N labels from 0, their number) for N×3 float32 points."""
    labels, keys = _hashed(points, grid, 0)
    return labels, len(keys)


def connected_components(points: np.ndarray, grid: Grid, apart: np.ndarray | int) -> tuple[np.ndarray, int]:
    """Like `voxelize`, but voxels that touch share a label, unless the points' numbers in `apart` differ."""
    labels, keys = _hashed(points, grid, apart)
    order, parent = keys.argsort(), np.arange(len(keys))
    _connect(order, keys.take(order), parent)
    roots = parent == np.arange(len(keys))
    return (roots.cumsum(dtype=np.int32) - 1).take(parent).take(labels), int(roots.sum())


def means(points: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """count×3 float32: the mean of the N×3 float32 points under each label."""
    sums = np.zeros((count, 3), np.float32)
    _average(points, labels, sums, np.zeros(count, np.float32))
    return sums


def _hashed(points: np.ndarray, grid: Grid, apart: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """(each point's voxel, each voxel's key), through an open-addressed table."""
    table = np.full(2 << len(points).bit_length(), -1, np.int32)
    labels, keys = np.empty(len(points), np.int32), np.full(len(points), apart % 500 * 1000, np.int64)
    return labels, keys[: _insert(points.ravel(), np.array(grid, np.float32), table, keys, labels)]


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
def _insert(flat: np.ndarray, grid: np.ndarray, table: np.ndarray, keys: np.ndarray, labels: np.ndarray) -> int:
    one, width, height, widening, rise = np.float32(1), grid[0], grid[1], grid[2], grid[3]
    for i in range(len(keys)):  # apart from the hashing, so that it is vectorised
        x, y, z = flat[3 * i], flat[3 * i + 1], flat[3 * i + 2]
        reach = np.sqrt(x * x + y * y)
        q = np.sqrt(one + reach * widening / width)
        scale = (one + one) / ((q + one) * np.sqrt(q) * width)  # within 3 % of log(q²) / (widening * reach)
        keys[i] += voxel_key(floor(x * scale), floor(y * scale), floor(z / (height + rise * reach)))
    count = 0
    for i in range(len(keys)):
        slot = scramble(keys[i]) & (len(table) - 1)
        while table[slot] >= 0 and keys[table[slot]] != keys[i]:
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot], keys[count] = count, keys[i]
            count += 1
        labels[i] = table[slot]
    return count


@kernel
def _average(points: np.ndarray, labels: np.ndarray, sums: np.ndarray, sizes: np.ndarray) -> None:
    for i in range(len(points)):
        n = np.uint32(labels[i])
        sizes[n] += np.float32(1)
        for k in range(3):
            sums[n, k] += points[i, k]
    for n in range(len(sums)):  # type: ignore[assignment]
        for k in range(3):
            sums[n, k] /= sizes[n]


@kernel
def _connect(order: np.ndarray, keys: np.ndarray, parent: np.ndarray) -> None:
    """It leaves each voxel's root in `parent`."""
    join_touching(parent, order, keys)
    for voxel in order:
        parent[voxel] = root(parent, voxel)

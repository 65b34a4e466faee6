"""Grouping points by voxel, in a hash table."""

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.geometry.union_find import join, root


def voxelize(coordinates: np.ndarray) -> tuple[np.ndarray, int]:
    """(N labels from 0, their number) for N×3 float32 coordinates in units of a voxel."""
    labels, keys, _ = _hashed(coordinates)
    return labels, len(keys)


def connected_components(coordinates: np.ndarray) -> tuple[np.ndarray, int]:
    """Like `voxelize`, but voxels that touch share a label."""
    labels, keys, table = _hashed(coordinates)
    parent = np.arange(len(keys), dtype=np.int32)
    _connect(keys, table, parent)
    roots = parent == np.arange(len(keys))
    return (roots.cumsum(dtype=np.int32) - 1).take(parent).take(labels), int(roots.sum())


def means(values: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """count×K float32: the mean of the N×K float32 values under each label."""
    sums, sizes = np.zeros((count, values.shape[1]), np.float32), np.zeros((count, 1), np.float32)
    _add(values, labels, sums, sizes)
    return sums / np.maximum(sizes, 1)


def widening(points: np.ndarray, size: float, growth: float, vertical_growth: float) -> np.ndarray:
    """Coordinates for voxels of `size` metres at the sensor that grow, per metre of range, as its beams spread."""
    reach = np.maximum(np.sqrt(points[:, 0] ** 2 + points[:, 1] ** 2), 1e-3)
    scale = np.log1p(reach * (growth / size)) / (growth * reach)
    return np.stack([points[:, 0] * scale, points[:, 1] * scale, points[:, 2] / (size + vertical_growth * reach)], 1)


def _hashed(coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(each point's voxel, each voxel's key, the open-addressed table of voxels)."""
    table = np.full(2 << len(coordinates).bit_length(), -1, np.int32)
    labels, keys = np.empty(len(coordinates), np.int32), np.empty(len(coordinates), np.int64)
    return labels, keys[: _insert(coordinates, table, keys, labels)], table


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


@helper
def _slot(table: np.ndarray, keys: np.ndarray, key: int) -> int:
    slot = scramble(key) & (len(table) - 1)
    while table[slot] >= 0 and keys[table[slot]] != key:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def _insert(coordinates: np.ndarray, table: np.ndarray, keys: np.ndarray, labels: np.ndarray) -> int:
    count = 0
    for i in range(len(coordinates)):
        key = voxel_key(floor(coordinates[i, 0]), floor(coordinates[i, 1]), floor(coordinates[i, 2]))
        slot = _slot(table, keys, key)
        if table[slot] < 0:
            table[slot], keys[count] = count, key
            count += 1
        labels[i] = table[slot]
    return count


@kernel
def _add(values: np.ndarray, labels: np.ndarray, sums: np.ndarray, sizes: np.ndarray) -> None:
    for i in range(len(values)):
        sizes[labels[i], 0] += 1
        for k in range(values.shape[1]):
            sums[labels[i], k] += values[i, k]


@kernel
def _connect(keys: np.ndarray, table: np.ndarray, parent: np.ndarray) -> None:
    """Union-find. It leaves each voxel's root in `parent`."""
    for voxel in range(len(keys)):
        for n in range(14, 27):  # half of the 26 neighbours; the others find this voxel themselves
            other = table[_slot(table, keys, keys[voxel] + voxel_key(n // 9 - 1, n // 3 % 3 - 1, n % 3 - 1))]
            if other >= 0:
                join(parent, np.int64(other), voxel)
    for voxel in range(len(keys)):
        parent[voxel] = root(parent, voxel)

"""The operations of `plain` for float32 on a CPU, without gradients: k-d trees and Numba kernels."""

import numba
import numpy as np
import torch
from pykdtree.kdtree import KDTree
from torch import Tensor

from sceneflow_perception.compiling import compile_kernel
from sceneflow_perception.ops.threads import compiled, empty, parallel_kernel

_BLOCK = 256  # points whose greatest clearance is found together
_FAR = 1e9  # stands in for coordinates that have overflowed, so that a search still returns valid indices


def furthest_points(points: Tensor, count: int) -> Tensor:
    picks = np.zeros((len(points), count), np.int64)
    for cloud, own_picks in zip(points.numpy(), picks, strict=True):
        x, y, z = np.array(cloud.T, order="C")
        clearance = np.full(len(cloud), np.inf, np.float32)
        # Non-negative floats order as their bits do, and an integer maximum vectorises.
        _furthest_points(x, y, z, clearance, clearance.view(np.int32), own_picks)
    return torch.from_numpy(picks)


@compile_kernel  # without fused multiply-adds, which would reorder near ties
def _furthest_points(
    x: np.ndarray, y: np.ndarray, z: np.ndarray, clearance: np.ndarray, ranks: np.ndarray, picks: np.ndarray
) -> None:
    for step in range(1, len(picks)):
        last = picks[step - 1]
        last_x, last_y, last_z = x[last], y[last], z[last]
        for i in range(len(x)):
            dx, dy, dz = x[i] - last_x, y[i] - last_y, z[i] - last_z
            distance = dx * dx + dy * dy + dz * dz
            clearance[i] = distance if distance < clearance[i] else clearance[i]
        picks[step] = _first_greatest(ranks)


@compiled
def _first_greatest(ranks: np.ndarray) -> int:
    greatest, index = -1, 0
    for start in range(0, len(ranks), _BLOCK):
        block, top = ranks[start : start + _BLOCK], np.int32(0)
        for i in range(len(block)):
            top = max(top, block[i])
        if top > greatest:
            greatest, index = int(top), start
    while ranks[index] != greatest:
        index += 1
    return index


def nearest_neighbours(points: Tensor, queries: Tensor, count: int) -> Tensor:
    if count > points.shape[1]:
        raise ValueError(f"cannot find {count} neighbours among {points.shape[1]} points")
    clouds, questions = (tensor.nan_to_num().clamp(-_FAR, _FAR).contiguous().numpy() for tensor in (points, queries))
    found = [
        KDTree(cloud).query(asked, count, sqr_dists=True)[1] for cloud, asked in zip(clouds, questions, strict=True)
    ]
    return torch.from_numpy(np.array(found, np.int64)).view(*queries.shape[:2], count)


def sample(image: Tensor, positions: Tensor) -> Tensor:
    values = empty(*positions.shape[:-1], image.shape[-1])
    _sample(image, positions.reshape(-1, 2), values.view(-1, image.shape[-1]))
    return values


@parallel_kernel
def _sample(image: np.ndarray, positions: np.ndarray, values: np.ndarray) -> None:
    batch, height, width, channels = image.shape
    for i in numba.prange(len(positions)):
        item, x, y = np.int64(i) // (len(positions) // batch), positions[i, 0], positions[i, 1]
        for c in range(channels):
            values[i, c] = np.nan if np.isnan(x + y) else 0
        if x > -1 and x < width and y > -1 and y < height:
            left, top = int(np.floor(x)), int(np.floor(y))
            for row in range(max(top, 0), min(top + 2, height)):
                for column in range(max(left, 0), min(left + 2, width)):
                    weight = np.float32((1 - abs(x - column)) * (1 - abs(y - row)))
                    for c in range(channels):
                        values[i, c] += weight * image[item, row, column, c]


def local_correlation(first: Tensor, second: Tensor, radius: int) -> Tensor:
    costs = empty(*first.shape[:3], (2 * radius + 1) ** 2)
    _local_correlation(first, second, radius, costs)
    return costs


@parallel_kernel
def _local_correlation(first: np.ndarray, second: np.ndarray, radius: int, costs: np.ndarray) -> None:
    batch, height, width, channels = first.shape
    side, share = 2 * radius + 1, np.float32(1 / channels)
    for line in numba.prange(batch * height):
        item, y = divmod(np.int64(line), height)
        for x in range(width):
            for dy in range(side):
                for dx in range(side):
                    row, column, total = y + dy - radius, x + dx - radius, np.float32(0)
                    if 0 <= row < height and 0 <= column < width:
                        for c in range(channels):
                            total += first[item, y, x, c] * second[item, row, column, c]
                    costs[item, y, x, dy * side + dx] = total * share


def indexed_dot(image: Tensor, values: Tensor, indices: Tensor) -> Tensor:
    products = empty(*indices.shape)
    _indexed_dot(image.flatten(0, 2), values, indices.flatten(), products.view(-1))
    return products


@parallel_kernel
def _indexed_dot(pixels: np.ndarray, values: np.ndarray, indices: np.ndarray, products: np.ndarray) -> None:
    for i in numba.prange(len(pixels)):
        item, index, total = np.int64(i) // (len(pixels) // len(values)), indices[i], np.float32(0)
        for c in range(pixels.shape[1]):
            total += pixels[i, c] * values[item, index, c]
        products[i] = total


def neighbour_sums(weights: Tensor, values: Tensor, neighbours: Tensor) -> Tensor:
    sums = empty(*weights.shape[:2], weights.shape[3], values.shape[2])
    _neighbour_sums(weights.flatten(0, 1), values, neighbours.flatten(0, 1), sums.flatten(0, 1))
    return sums


@parallel_kernel
def _neighbour_sums(weights: np.ndarray, values: np.ndarray, neighbours: np.ndarray, sums: np.ndarray) -> None:
    for i in numba.prange(len(weights)):
        _neighbour_sum(weights[i], values[np.int64(i) // (len(weights) // len(values))], neighbours[i], sums[i])


@compiled
def _neighbour_sum(weights: np.ndarray, values: np.ndarray, neighbours: np.ndarray, sums: np.ndarray) -> None:
    for s in range(len(sums)):
        for c in range(values.shape[1]):
            sums[s, c] = 0
    for k in range(len(neighbours)):
        neighbour = neighbours[k]
        for s in range(len(sums)):
            weight = weights[k, s]
            for c in range(values.shape[1]):
                sums[s, c] += weight * values[neighbour, c]

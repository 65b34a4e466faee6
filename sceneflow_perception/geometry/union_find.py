"""Disjoint sets for kernels. `parent` starts with each element's own number."""

import numpy as np

from sceneflow_perception.compiling import helper


@helper
def root(parent: np.ndarray, element: int) -> int:
    while parent[element] != element:
        parent[element] = parent[parent[element]]
        element = parent[element]
    return element


@helper
def join(parent: np.ndarray, first: int, second: int) -> None:
    parent[root(parent, first)] = root(parent, second)


@helper
def join_touching(parent: np.ndarray, members: np.ndarray, keys: np.ndarray) -> None:
    """Join members whose voxels are the same or touch. They are sorted by their keys, (x << 40) + (y << 20) + z."""
    for column in range(5):  # its own column of voxels, and the half of the eight around it with greater keys
        offset = ((column + 1) // 3 << 40) + (((column + 1) % 3 - 1) << 20)
        first = 0
        for index in range(len(members)):
            if index and keys[index] - keys[index - 1] <= (column == 0):
                join(parent, members[index - 1], members[index])
            elif column:
                while first < len(keys) and keys[first] < keys[index] + offset - 1:
                    first += 1
                other = first
                while other < len(keys) and keys[other] <= keys[index] + offset + 1:
                    join(parent, members[index], members[other])
                    other += 1

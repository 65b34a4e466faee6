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

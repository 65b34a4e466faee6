"""The operations of `plain` as Triton kernels. Importing this package imports Triton.

Kernels read any floating type and compute in float32. Results have the type to which torch would promote the inputs.
Loop bounds are constants, because with NumPy 2.4 the interpreter of Triton 3.6 takes no others.
"""

from sceneflow_perception.ops.gpu.correlation import local_correlation, window_lookup
from sceneflow_perception.ops.gpu.gathers import gather, indexed_dot, neighbour_sums, sample
from sceneflow_perception.ops.gpu.searches import furthest_points, nearest_neighbours

__all__ = [
    "furthest_points",
    "gather",
    "indexed_dot",
    "local_correlation",
    "nearest_neighbours",
    "neighbour_sums",
    "sample",
    "window_lookup",
]

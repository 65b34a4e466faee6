"""Sampling, neighbour search and correlation: one interface over a plain torch definition and fast kernels.

Channels come last throughout: images are B×H×W×C and points B×N×C. `plain` defines and documents each operation,
runs on any device and is differentiable. `cpu` gives the same results faster, and so does `gpu` inside
`triton_kernels()`. Where a gradient is needed that a kernel does not have, the definition runs.
"""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

from sceneflow_perception.ops import backend, cpu, cpu_gradients, cuda_runtime, plain
from sceneflow_perception.ops.backend import plain_only as plain_only
from sceneflow_perception.ops.backend import triton_kernels as triton_kernels

Arguments = ParamSpec("Arguments")
First = TypeVar("First")
Second = TypeVar("Second")


def _suits_cpu_kernel(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype in (torch.float32, torch.int64)


def _fastest(
    definition: Callable[Arguments, Tensor], on_cpu: Callable[Arguments, Tensor]
) -> Callable[Arguments, Tensor]:
    """An operation whose kernels have no backward pass."""

    @wraps(definition)
    def operation(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Tensor:
        tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
        if backend.chosen() == "plain" or backend.needs_gradient(*tensors):
            return definition(*args, **kwargs)
        if backend.chosen() == "triton":
            return backend.triton_kernel(definition.__name__)(*args, **kwargs)
        return (on_cpu if all(map(_suits_cpu_kernel, tensors)) else definition)(*args, **kwargs)

    return operation


def furthest_points(points: Tensor, count: int) -> Tensor:
    """See `plain.furthest_points`. Its steps are sequential, so the CPU's kernel beats the definition even on a GPU."""
    if backend.chosen() == "default":
        return cpu.furthest_points(points.detach().float().cpu(), count).to(points.device)
    return _furthest_points(points.detach(), count)


def nearest_neighbours(points: Tensor, queries: Tensor, count: int) -> Tensor:
    """See `plain.nearest_neighbours`. No gradient passes through a choice, so training uses the kernel too."""
    return _nearest_neighbours(points.detach(), queries.detach(), count)


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """See `plain.gather`."""
    return (backend.triton_kernel("gather") if backend.chosen() == "triton" else plain.gather)(values, indices)


def local_correlation(first: Tensor, second: Tensor, radius: int) -> Tensor:
    """See `plain.local_correlation`. Its gradient has kernels too."""
    if backend.chosen() == "triton":
        return backend.triton_kernel("local_correlation")(first, second, radius)
    trains_on_cpu = backend.needs_gradient(first, second) and first.is_cpu and first.dtype != torch.float64
    if trains_on_cpu and backend.chosen() == "default":
        return cpu_gradients.local_correlation(first, second, radius)
    return _local_correlation(first, second, radius)


def side_by_side(urgent: Callable[[], First], other: Callable[[], Second], like: Tensor) -> tuple[First, Second]:
    """Both results. With the Triton kernels, `urgent` gets a stream of its own on the device of `like`."""
    if backend.chosen() == "triton" and not like.is_cpu:
        return cuda_runtime.side_by_side(urgent, other, str(like.device))
    return urgent(), other()


_furthest_points = _fastest(plain.furthest_points, cpu.furthest_points)
_nearest_neighbours = _fastest(plain.nearest_neighbours, cpu.nearest_neighbours)
_local_correlation = _fastest(plain.local_correlation, cpu.local_correlation)
sample = _fastest(plain.sample, cpu.sample)
indexed_dot = _fastest(plain.indexed_dot, cpu.indexed_dot)
neighbour_sums = _fastest(plain.neighbour_sums, cpu.neighbour_sums)

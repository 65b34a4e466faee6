"""Sampling, neighbour search and correlation: one interface over a plain torch definition and fast kernels.

Channels come last throughout: images are B×H×W×C and points B×N×C. `plain` defines and documents each operation,
runs on any device and is differentiable. `cpu` gives the same results faster where no gradient is needed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec

import torch
from torch import Tensor

from sceneflow_perception.ops import cpu, cpu_gradients, plain

Arguments = ParamSpec("Arguments")

_plain_only = ContextVar("plain_only", default=False)


@contextmanager
def plain_only() -> Iterator[None]:
    """Run the definitions instead of the kernels, to compare the two."""
    token = _plain_only.set(True)
    try:
        yield
    finally:
        _plain_only.reset(token)


def _suits_cpu_kernel(tensor: Tensor) -> bool:
    needs_gradient = tensor.requires_grad and torch.is_grad_enabled()
    return tensor.is_cpu and tensor.dtype in (torch.float32, torch.int64) and not needs_gradient


def _either(
    definition: Callable[Arguments, Tensor], kernel: Callable[Arguments, Tensor]
) -> Callable[Arguments, Tensor]:
    @wraps(definition)
    def operation(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Tensor:
        tensors = (value for value in (*args, *kwargs.values()) if isinstance(value, Tensor))
        fast = not _plain_only.get() and all(map(_suits_cpu_kernel, tensors))
        return (kernel if fast else definition)(*args, **kwargs)

    return operation


def furthest_points(points: Tensor, count: int) -> Tensor:
    """See `plain.furthest_points`. Its steps are sequential, so even for a GPU the CPU's kernel is the faster."""
    if _plain_only.get():
        return plain.furthest_points(points.detach(), count)
    return cpu.furthest_points(points.detach().float().cpu(), count).to(points.device)


def nearest_neighbours(points: Tensor, queries: Tensor, count: int) -> Tensor:
    """See `plain.nearest_neighbours`. No gradient passes through a choice, so training uses the kernel too."""
    return _nearest_neighbours(points.detach(), queries.detach(), count)


def local_correlation(first: Tensor, second: Tensor, radius: int) -> Tensor:
    """See `plain.local_correlation`. On a CPU its gradient has a kernel too."""
    trains = torch.is_grad_enabled() and (first.requires_grad or second.requires_grad)
    if trains and first.is_cpu and first.dtype != torch.float64 and not _plain_only.get():
        return cpu_gradients.local_correlation(first, second, radius)
    return _local_correlation(first, second, radius)


_nearest_neighbours = _either(plain.nearest_neighbours, cpu.nearest_neighbours)
gather = plain.gather
sample = _either(plain.sample, cpu.sample)
_local_correlation = _either(plain.local_correlation, cpu.local_correlation)
indexed_dot = _either(plain.indexed_dot, cpu.indexed_dot)
neighbour_sums = _either(plain.neighbour_sums, cpu.neighbour_sums)

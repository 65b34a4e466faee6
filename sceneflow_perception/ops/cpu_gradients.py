"""The CPU's local correlation with a gradient. Autograd's, through the definition, copies a map for every shift."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from sceneflow_perception.ops import cpu
from sceneflow_perception.ops.threads import empty, parallel_kernel


def local_correlation(first: Tensor, second: Tensor, radius: int) -> Tensor:
    """See `plain.local_correlation`. Half precision is computed, and returned, as float32."""
    return _CpuLocalCorrelation.apply(first.float(), second.float(), radius)


class _CpuLocalCorrelation(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, first: Tensor, second: Tensor, radius: int) -> Tensor:
        context.save_for_backward(first, second)
        context.radius = radius
        return cpu.local_correlation(first, second, radius).clone()  # callers work in place, which a view forbids

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        first, second = context.saved_tensors
        for_first, for_second = empty(*first.shape), empty(*second.shape)
        _spread(gradients[0] / first.shape[-1], first, second, context.radius, for_first, for_second)
        return for_first, for_second, None


@parallel_kernel
def _spread(
    weights: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    radius: int,
    for_first: np.ndarray,
    for_second: np.ndarray,
) -> None:
    """Each pixel collects from its partners, so that no two threads write to one place."""
    batch, height, width, channels = first.shape
    side = 2 * radius + 1
    for line in numba.prange(batch * height):
        item, y = divmod(np.int64(line), height)
        for x in range(width):
            for c in range(channels):
                for_first[item, y, x, c] = for_second[item, y, x, c] = 0
            for row in range(max(0, y - radius), min(height, y + radius + 1)):
                for column in range(max(0, x - radius), min(width, x + radius + 1)):
                    shift = (row - y + radius) * side + column - x + radius
                    outward, inward = weights[item, y, x, shift], weights[item, row, column, side * side - 1 - shift]
                    for c in range(channels):
                        for_first[item, y, x, c] += outward * second[item, row, column, c]
                    for c in range(channels):
                        for_second[item, y, x, c] += inward * first[item, row, column, c]

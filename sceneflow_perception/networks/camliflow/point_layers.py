"""Convolution, correlation and interpolation on point clouds, after PointConv (Wu et al., 2019)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from sceneflow_perception import ops
from sceneflow_perception.networks.layers import RELU, Pointwise, activate, join, perceptron

_KERNEL_BASES = 16


@dataclass(frozen=True)
class Neighbourhood:
    """For each of M queries, its K nearest among N points."""

    points: Tensor
    """B×N×3."""
    indices: Tensor
    """B×M×K."""
    offsets: Tensor
    """B×M×K×3, from the query to the neighbour."""

    @classmethod
    def search(cls, points: Tensor, queries: Tensor, count: int) -> "Neighbourhood":
        indices = ops.nearest_neighbours(points, queries, count)
        return cls(points, indices, ops.gather(points, indices) - queries[:, :, None])


def interpolate(points: Tensor, values: Tensor, queries: Tensor) -> Tensor:
    """B×M×C values at the queries: the mean of those at the three nearest points, weighted by inverse distance."""
    return blend(Neighbourhood.search(points, queries, 3), values)


def blend(near: Neighbourhood, values: Tensor) -> Tensor:
    weights = 1 / torch.linalg.vector_norm(near.offsets, dim=-1, keepdim=True).clamp(min=1e-8)
    return (weights / weights.sum(2, keepdim=True) * ops.gather(values, near.indices)).sum(2)


class PointConv(nn.Module):
    """A convolution whose kernel is a learned function of each neighbour's offset."""

    def __init__(self, inputs: int, outputs: int, *, norm: bool = False, positions: bool = True) -> None:
        super().__init__()
        self.positions = positions
        self.kernel = perceptron(3, 8, _KERNEL_BASES)
        self.mix = Pointwise(_KERNEL_BASES * (3 * positions + inputs), outputs, norm=norm)

    def forward(self, near: Neighbourhood, *features: Tensor) -> Tensor:
        values = join([near.points, *features] if self.positions else features)
        sums = ops.neighbour_sums(self.kernel(near.offsets), values, near.indices)
        return self.mix(sums.flatten(2))


class PointCostVolume(nn.Module):
    """A learned matching cost, pooled over a point's candidates in the second cloud and then over its own patch."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pair = nn.Linear(2 * channels + 3, channels)
        self.cost = Pointwise(channels, channels)
        self.candidate_weights = perceptron(3, 8, 8, channels, slope=RELU)
        self.patch_weights = perceptron(3, 8, 8, channels, slope=RELU)

    def forward(self, first: Tensor, second: Tensor, candidates: Neighbourhood, patch: Neighbourhood) -> Tensor:
        # `pair` acts on [first, second, offset]. Being linear, it can take each point once instead of once a pair.
        on_first, on_second, on_offset = self.pair.weight.split([first.shape[-1], second.shape[-1], 3], 1)
        pairs = ops.gather(functional.linear(second, on_second), candidates.indices)
        pairs += functional.linear(first, on_first, self.pair.bias)[:, :, None]
        pairs += functional.linear(candidates.offsets, on_offset)
        costs = (self.candidate_weights(candidates.offsets) * self.cost(activate(pairs))).sum(2)
        return (self.patch_weights(patch.offsets) * ops.gather(costs, patch.indices)).sum(2)

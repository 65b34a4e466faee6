"""Layers on tensors whose channels come last: B×H×W×C images, B×N×C points and B×N×K×C pairs.

A layer takes its input as parts, which stand for their concatenation. `inference.optimise` replaces the layers with
ones that never make that copy.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

# Slopes of the activation below zero.
LEAKY, RELU, LINEAR = 0.1, 0.0, 1.0


def join(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(tuple(parts), -1)


def _joined_input(parts: Sequence[Tensor]) -> Tensor:
    """Under autocast, one float32 part would take all the others to float32 and back, in two slow copies."""
    if parts[0].is_cpu and torch.is_autocast_enabled("cpu"):
        parts = [part.to(torch.get_autocast_dtype("cpu")) for part in parts]
    return join(parts)


def constant(values: Sequence[float], like: Tensor) -> Tensor:
    """As `like.new_tensor`, without the copy from the host, which a CUDA graph cannot hold."""
    return torch.stack([like.new_full((), value) for value in values])


def activate(values: Tensor, slope: float = LEAKY) -> Tensor:
    """Leaky ReLU, in place."""
    return values if slope == LINEAR else functional.leaky_relu_(values, slope)


def resize(image: Tensor, size: Sequence[int]) -> Tensor:
    """Bilinear, with the corner pixels' centres kept in place. `size` is (height, width)."""
    if tuple(size) == image.shape[1:3]:
        return image
    return functional.interpolate(image.movedim(-1, 1), tuple(size), mode="bilinear", align_corners=True).movedim(1, -1)


def resize_flow(flow: Tensor, size: Sequence[int]) -> Tensor:
    """The same B×H×W×2 motion on a grid of another size, in its pixels."""
    return resize(flow, size) * constant([size[1] / flow.shape[2], size[0] / flow.shape[1]], flow)


class Pointwise(nn.Module):
    """A linear map of each pixel's or point's channels, then batch norm if asked for, then the activation."""

    def __init__(self, inputs: int, outputs: int, *, norm: bool = False, slope: float = LEAKY) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        self.norm = nn.BatchNorm1d(outputs) if norm else nn.Identity()
        self.slope = slope

    def forward(self, *parts: Tensor) -> Tensor:
        values = self.norm(self.linear(_joined_input(parts).flatten(0, -2)))
        return activate(values, self.slope).unflatten(0, parts[0].shape[:-1])


class Convolution(nn.Module):
    """A zero-padded 3×3 convolution, then batch norm if asked for, then the activation."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        stride: int = 1,
        dilation: int = 1,
        norm: bool = False,
        slope: float = LEAKY,
    ) -> None:
        super().__init__()
        self.linear = nn.Conv2d(inputs, outputs, 3, stride, padding=dilation, dilation=dilation)
        self.norm = nn.BatchNorm2d(outputs) if norm else nn.Identity()
        self.slope = slope

    def forward(self, *parts: Tensor) -> Tensor:
        return activate(self.norm(self.linear(_joined_input(parts).movedim(-1, 1))), self.slope).movedim(1, -1)


class Chain(nn.ModuleList):
    """Layers in sequence, of which the first takes the parts."""

    def forward(self, *parts: Tensor) -> Tensor:
        for layer in self:
            parts = (layer(*parts),)
        return join(parts)


def perceptron(*widths: int, norm: bool = False, slope: float = LEAKY) -> Chain:
    """Pointwise layers from the first width through the others. With one width, it changes nothing."""
    return Chain(Pointwise(inputs, outputs, norm=norm, slope=slope) for inputs, outputs in pairwise(widths))

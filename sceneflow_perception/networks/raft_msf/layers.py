"""Small building blocks.

Throughout the network the two directions are stacked along the batch axis, forward first. A tensor that is the same
for both has batch B in place of 2B, and one that is the same for all samples has batch 1.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

Kernel = int | tuple[int, int]


def conv(inputs: int, outputs: int, kernel: Kernel, *, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
    return nn.Conv2d(inputs, outputs, (height, width), stride, (height // 2, width // 2), bias=bias)


def conv_share(inputs: int, outputs: int, kernel: Kernel, *, of: int, bias: bool = False) -> nn.Conv2d:
    """The part that reads `inputs` channels of a convolution over `of` channels, initialised as the whole would be.

    Summing such shares needs no concatenation, and lets a share whose input repeats be computed once.
    """
    share = conv(inputs, outputs, kernel, bias=bias)
    with torch.no_grad():
        for parameter in share.parameters():
            parameter.mul_(math.sqrt(inputs / of))
    return share


def head(*widths: int) -> nn.Sequential:
    """3×3 convolutions with a leaky ReLU between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [conv(inputs, outputs, 3), nn.LeakyReLU(0.1, inplace=True)]
    return nn.Sequential(*layers[:-1])


def add_shared_(total: Tensor, term: Tensor) -> Tensor:
    """Add in place a term whose batch may be shared."""
    total.unflatten(0, (-1, len(term))).add_(term)
    return total


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


def mix_channels(maps: Tensor, matrices: Tensor) -> Tensor:
    """Multiply each cell of B×C×h×w by its sample's matrix of B×D×C.

    It is written as a convolution because oneDNN runs that over twice as fast as MKL's product on AMD processors.
    """
    pairs = zip(maps.split(1), matrices, strict=True)
    samples = [functional.conv2d(cells, matrix[..., None, None]) for cells, matrix in pairs]
    return samples[0] if len(samples) == 1 else torch.cat(samples)

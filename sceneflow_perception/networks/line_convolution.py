"""An inference-only form of wide 1×5, 5×1 and 7×7 convolutions for x86 CPUs, with 35 to 40 % of the arithmetic."""

import numpy as np
import torch
from torch import Tensor, nn

from sceneflow_perception.networks.cpu_layers import PackedConvolution
from sceneflow_perception.networks.layers import LINEAR
from sceneflow_perception.ops import winograd_line
from sceneflow_perception.ops.threads import empty

_KERNELS = (1, 5), (5, 1), (7, 7)
_FROM_CHANNELS = 64  # in and out; below that the transforms cost more than they save


def suits_lines(layer: nn.Conv2d) -> bool:
    height, width = layer.kernel_size
    plain = (layer.stride, layer.dilation, layer.groups, layer.padding_mode) == ((1, 1), (1, 1), 1, "zeros")
    keeps_size = layer.padding == (height // 2, width // 2)
    wide = min(layer.in_channels, layer.out_channels) >= _FROM_CHANNELS
    return layer.kernel_size in _KERNELS and plain and keeps_size and wide


class LineConvolution(nn.Module):
    """Takes and gives B×H×W×C. One axis of the kernel is transformed; along the other it stays a convolution."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self._along_rows = layer.kernel_size[0] == 1
        weight = (layer.weight.mT if self._along_rows else layer.weight).detach().double()
        self._bias = torch.zeros(len(weight)) if layer.bias is None else layer.bias.detach()
        to_terms, of_kernel, to_output = winograd_line.matrices(weight.shape[2])
        self._to_terms, self._to_output = (np.ascontiguousarray(m, np.float32) for m in (to_terms, to_output))
        kernels = torch.einsum("tk,ockx->tocx", torch.from_numpy(of_kernel), weight).flatten(0, 1)[:, :, None].float()
        padding = 0, weight.shape[3] // 2
        self._products = PackedConvolution(kernels, None, LINEAR, padding, (1, 1), (1, 1), len(of_kernel))

    def forward(self, image: Tensor) -> Tensor:
        result = empty(*image.shape[:3], len(self._bias))
        # One sample at a time keeps the terms in the cache.
        for source, target in zip(image.contiguous(), result, strict=True):
            lines, output = (maps[:, :, None] if self._along_rows else maps[None] for maps in (source, target))
            count, length, across, channels = lines.shape
            terms = empty(count, -(-length // winograd_line.TILE), across, len(self._to_terms), channels)
            winograd_line.transform_tiles(lines, self._to_terms, terms)
            products = self._products((terms.squeeze(2) if self._along_rows else terms[0]).flatten(-2)[None])
            winograd_line.restore_tiles(products.view(*terms.shape[:4], -1), self._to_output, self._bias, output)
        return result

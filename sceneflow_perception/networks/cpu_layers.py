"""Inference-only forms of the layers in `layers`, on oneDNN's x86 kernels with weights packed beforehand."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sceneflow_perception.networks.layers import LINEAR, activate, join
from sceneflow_perception.ops import winograd
from sceneflow_perception.ops.threads import empty

# Large layers run in bands of about this many values, which stay in the cache and in the allocator's pool.
_BAND = 4_000_000
_WINOGRAD_INPUTS, _WINOGRAD_OUTPUTS = 64, 32  # channels; below that the transforms cost more than they save
_NARROW_UP_TO = 4  # outputs
_CROP_WEIGHTS = 9000
_VECTOR = 16  # floats

_onednn: Any = torch.ops.mkldnn


def is_supported() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def faster(layer: nn.Linear | nn.Conv2d, slope: float) -> nn.Module:
    """The fastest form of `layer` followed by a leaky ReLU. It takes parts whose channels come last."""
    weight = layer.weight.detach()
    bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.detach()
    if isinstance(layer, nn.Linear):
        return PackedLinear(weight, bias, slope)
    if suits_winograd(layer):
        return WinogradConvolution(weight, bias, slope, layer.dilation[0])
    if _keeps_size_3x3(layer) and layer.dilation == (1, 1) and layer.out_channels <= _NARROW_UP_TO:
        return NarrowConvolution(weight, bias, slope)
    return PackedConvolution(weight, bias, slope, layer.padding, layer.stride, layer.dilation, layer.groups)


def has_bfloat16() -> bool:
    """Whether the CPU multiplies it natively. Emulated, it is slower than float32."""
    return is_supported() and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def suits_crops(layer: nn.Linear | nn.Conv2d) -> bool:
    """In a smaller layer, conversions to bfloat16 cost more than they save."""
    return layer.weight.numel() >= _CROP_WEIGHTS


def suits_winograd(layer: nn.Conv2d) -> bool:
    return _keeps_size_3x3(layer) and layer.in_channels >= _WINOGRAD_INPUTS and layer.out_channels >= _WINOGRAD_OUTPUTS


def _keeps_size_3x3(layer: nn.Conv2d) -> bool:
    plain = (layer.kernel_size, layer.stride, layer.groups, layer.padding_mode) == ((3, 3), (1, 1), 1, "zeros")
    return plain and layer.padding == layer.dilation == layer.dilation[::-1]


def _fused_activation(slope: float) -> tuple[str, list[float], str]:
    return ("none", [], "") if slope == LINEAR else ("leaky_relu", [slope], "")


class PackedLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None, slope: float) -> None:
        super().__init__()
        self._outputs, self._band_rows = len(weight), _BAND // sum(weight.shape)
        self._arguments = (_onednn._reorder_linear_weight(weight.contiguous()), bias, *_fused_activation(slope))

    def forward(self, *parts: Tensor) -> Tensor:
        if len(parts) == 1 or (shape := parts[0].shape[:-1]).numel() <= self._band_rows:
            return self._product(join(parts))
        rows, result = [part.flatten(0, -2) for part in parts], empty(shape.numel(), self._outputs)
        for target, *band in zip(*(tensor.split(self._band_rows) for tensor in (result, *rows)), strict=True):
            target.copy_(self._product(join(band)))
        return result.unflatten(0, shape)

    def _product(self, rows: Tensor) -> Tensor:
        return _onednn._linear_pointwise(rows.contiguous(), *self._arguments)


class PackedConvolution(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None, slope: float, *geometry: Any) -> None:
        """`geometry` is padding, stride, dilation and groups."""
        super().__init__()
        self._weight, self._bias, self._slope, self._geometry = weight.contiguous(), bias, slope, geometry
        self._packed, self._packed_for = self._weight, 0

    def forward(self, *parts: Tensor) -> Tensor:
        image = join(parts).movedim(-1, 1)
        # The best packing depends on the input's size, and oneDNN converts any other on every call.
        if image.numel() > self._packed_for:
            self._packed = _onednn._reorder_convolution_weight(self._weight, *self._geometry, image.shape)
            self._packed_for = image.numel()
        arguments = self._packed, self._bias, *self._geometry, *_fused_activation(self._slope)
        return _onednn._convolution_pointwise(image, *arguments).movedim(1, -1)


class CropLayer(nn.Module):
    """For small inputs of a few sizes. It takes and gives float32, and computes in `dtype`.

    Winograd's kernels would gain little here, and take seconds to compile.
    """

    def __init__(self, layer: nn.Linear | nn.Conv2d, slope: float, dtype: torch.dtype) -> None:
        super().__init__()
        weight, bias = (each.detach().to(dtype) for each in layer.parameters())
        self._dtype = dtype
        create: Callable[[], nn.Module] = partial(PackedLinear, weight, bias, slope)
        if isinstance(layer, nn.Conv2d):
            geometry = layer.padding, layer.stride, layer.dilation, layer.groups
            create = partial(PackedConvolution, weight, bias, slope, *geometry)
        # One for each size of input: converting between packings takes milliseconds.
        self._packed: defaultdict[torch.Size, nn.Module] = defaultdict(create)

    def forward(self, *parts: Tensor) -> Tensor:
        return self._packed[parts[0].shape](join([part.to(self._dtype) for part in parts])).float()


class WinogradConvolution(nn.Module):
    """A 3×3 convolution. Each part is transformed straight into its place, so none is ever concatenated."""

    def __init__(self, weight: Tensor, bias: Tensor, slope: float, dilation: int) -> None:
        super().__init__()
        self._inputs, self._bias, self._slope, self._dilation = weight.shape[1], bias, slope, dilation
        # The 36 matrix products, as one grouped 1×1 convolution over the tiles.
        self._padding = -self._inputs % _VECTOR
        matrices = functional.pad(winograd.transform_kernel(weight), (0, self._padding)).flatten(0, 1)[..., None, None]
        self._products = PackedConvolution(matrices, None, LINEAR, (0, 0), (1, 1), (1, 1), winograd.TERMS)

    def forward(self, *parts: Tensor) -> Tensor:
        if (channels := sum(part.shape[-1] for part in parts)) != self._inputs:
            raise ValueError(f"expected {self._inputs} channels, got {channels}")
        parts = tuple(part.contiguous() for part in parts)
        result = empty(*parts[0].shape[:3], len(self._bias))
        origins = winograd.tile_origins(*result.shape[:3], self._dilation)
        bands = -(-len(origins) * winograd.TERMS * (channels + len(self._bias)) // _BAND)
        buffer = empty(-(-len(origins) // bands), winograd.TERMS, channels + self._padding)
        buffer[..., channels:] = 0
        for start in range(0, len(origins), len(buffer)):
            band = origins[start : start + len(buffer)]
            terms, offset = buffer[: len(band)], 0
            for part in parts:
                winograd.transform_tiles(part, band, self._dilation, terms, offset)
                offset += part.shape[-1]
            products = self._products(terms.view(1, 1, len(band), -1)).view(len(band), winograd.TERMS, -1)
            winograd.restore_tiles(products, band, self._dilation, self._bias, self._slope, result)
        return result


class NarrowConvolution(nn.Module):
    """A 3×3 convolution with too few outputs to fill a vector register: all nine taps at once, then shifted sums."""

    def __init__(self, weight: Tensor, bias: Tensor, slope: float) -> None:
        super().__init__()
        self._bias, self._slope = bias, slope
        self._taps = PackedLinear(weight.permute(2, 3, 0, 1).flatten(0, 2), None, LINEAR)

    def forward(self, *parts: Tensor) -> Tensor:
        height, width = parts[0].shape[1:3]
        taps = functional.pad(self._taps(*parts), (0, 0, 1, 1, 1, 1)).unflatten(-1, (3, 3, -1))
        shifted = (taps[:, y : y + height, x : x + width, y, x] for y in range(3) for x in range(3))
        return activate(sum(shifted, self._bias), self._slope)

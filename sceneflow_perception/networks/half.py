"""Float16 for the layers that work on images, while points, flows and all geometry stay in float32.

Autocast would also round the points' coordinates, which reach 100, and its rules differ between devices.
"""

from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from sceneflow_perception.networks.layers import Convolution, Pointwise, activate

Network = TypeVar("Network", bound=nn.Module)

_ALIGNMENT = 8  # channels; with other counts cuDNN pads a copy, and cuBLAS takes a slow kernel
_GEOMETRY_CHANNELS = 3  # RAFT-MSF++'s layers with no more outputs write depth or motion, whose rounding would add up


def halve(network: Network) -> Network:
    """Convert a network that `inference.optimise` has prepared for a GPU, in place."""
    for name, child in list(network.named_children()):
        if isinstance(child, Convolution):
            setattr(network, name, _HalfConvolution(child))
        elif isinstance(child, Pointwise):
            setattr(network, name, _EitherPointwise(child))
        elif isinstance(child, nn.Conv2d) and child.out_channels <= _GEOMETRY_CHANNELS:
            child.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
        elif isinstance(child, nn.Conv2d):
            child.half().register_forward_pre_hook(lambda _, inputs: inputs[0].half())
        else:
            halve(child)
    return network


class _Aligned(nn.Module):
    """A layer's weights in float16, with zeros added to its inputs and outputs."""

    def __init__(self, layer: Convolution | Pointwise) -> None:
        super().__init__()
        weight, bias = layer.linear.weight, layer.linear.bias
        assert bias is not None and isinstance(layer.norm, nn.Identity)
        self._outputs, self._spare_inputs, self._slope = len(weight), -weight.shape[1] % _ALIGNMENT, layer.slope
        spare_outputs = -len(weight) % _ALIGNMENT
        last = functional.pad(weight.movedim(1, -1), (0, self._spare_inputs))
        self._weight = torch.cat([last, last.new_zeros(spare_outputs, *last.shape[1:])]).half().contiguous()
        self._bias = functional.pad(bias, (0, spare_outputs)).half()

    def _join(self, parts: tuple[Tensor, ...]) -> Tensor:
        halves = [part.half() for part in parts]
        if self._spare_inputs:
            halves.append(halves[0].new_zeros(*halves[0].shape[:-1], self._spare_inputs))
        return (halves[0] if len(halves) == 1 else torch.cat(halves, -1)).contiguous()

    def _finish(self, values: Tensor) -> Tensor:
        return activate(values, self._slope)[..., : self._outputs].contiguous()


class _HalfConvolution(_Aligned):
    def __init__(self, layer: Convolution) -> None:
        super().__init__(layer)
        self._geometry: tuple[Any, ...] = layer.linear.stride, layer.linear.padding, layer.linear.dilation

    def forward(self, *parts: Tensor) -> Tensor:
        image, weight = self._join(parts).movedim(-1, 1), self._weight.movedim(-1, 1)
        return self._finish(functional.conv2d(image, weight, self._bias, *self._geometry).movedim(1, -1))


class _EitherPointwise(_Aligned):
    """In float16 if it reads what a convolution has written, which the point branch never does directly."""

    def __init__(self, layer: Pointwise) -> None:
        super().__init__(layer)
        self.precise = layer

    def forward(self, *parts: Tensor) -> Tensor:
        if all(part.dtype != torch.float16 for part in parts):
            return self.precise(*parts)
        return self._finish(functional.linear(self._join(parts), self._weight, self._bias))

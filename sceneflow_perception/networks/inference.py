"""Turning a trained network into a fast one that computes the same."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval, fuse_linear_bn_eval

from sceneflow_perception.networks import cpu_layers
from sceneflow_perception.networks.layers import LINEAR, Convolution, Pointwise
from sceneflow_perception.networks.line_convolution import LineConvolution, suits_lines

Network = TypeVar("Network", bound=nn.Module)


def optimise(network: Network, device: str, *, on_crops: torch.dtype | None = None) -> Network:
    """Prepare a network for inference on `device`, in place. It can no longer be trained, saved or moved.

    Batch norms are folded into the layers before them, and convolutions become channels-last. On an x86 CPU the
    layers of `layers`, and wide `nn.Conv2d`s, are replaced by those of `cpu_layers` and `line_convolution`.
    For a network that runs `on_crops`, the large ones of `layers` then compute in that type.
    """
    network.eval()
    for module in list(network.modules()):
        _fold_batch_norms(module)
    network.requires_grad_(False).to(device)
    if device == "cpu" and cpu_layers.is_supported():
        _replace_layers(network, on_crops)
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)
    return network


@contextmanager
def inferring() -> Iterator[None]:
    """No gradients, and true float32: with TF32 a GPU would not compute what the CPU does."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    # Since torch 2.9 the older switches raise if the application has touched the newer ones.
    convolution = getattr(cudnn, "conv", cudnn)
    switch, off = ("allow_tf32", False) if convolution is cudnn else ("fp32_precision", "ieee")
    with ExitStack() as stack:
        for backend in (convolution, matmul):
            stack.callback(setattr, backend, switch, getattr(backend, switch))
            setattr(backend, switch, off)
        stack.enter_context(torch.inference_mode())
        yield


def _fold_batch_norms(module: nn.Module) -> None:
    """Only in these containers does the order of the children tell that a norm acts on a layer's output."""
    if not isinstance(module, nn.Sequential | Convolution | Pointwise):
        return
    for (layer_name, layer), (norm_name, norm) in pairwise(list(module.named_children())):
        if isinstance(layer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            setattr(module, layer_name, fuse_conv_bn_eval(layer, norm))
        elif isinstance(layer, nn.Linear) and isinstance(norm, nn.BatchNorm1d):
            setattr(module, layer_name, fuse_linear_bn_eval(layer, norm))
        else:
            continue
        setattr(module, norm_name, nn.Identity())


def _replace_layers(module: nn.Module, on_crops: torch.dtype | None) -> None:
    for name, child in list(module.named_children()):
        if isinstance(child, Convolution | Pointwise):
            if on_crops and cpu_layers.suits_crops(child.linear):
                setattr(module, name, cpu_layers.CropLayer(child.linear, child.slope, on_crops))
            else:
                setattr(module, name, cpu_layers.faster(child.linear, child.slope))
        elif type(child) is nn.Conv2d and cpu_layers.suits_winograd(child):
            setattr(module, name, _ChannelsFirst(cpu_layers.faster(child, LINEAR)))
        elif type(child) is nn.Conv2d and suits_lines(child):
            setattr(module, name, _ChannelsFirst(LineConvolution(child)))
        else:
            _replace_layers(child, on_crops)


class _ChannelsFirst(nn.Module):
    """Gives a layer the B×C×H×W interface of `nn.Conv2d`. With channels-last memory this copies nothing."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, image: Tensor) -> Tensor:
        return self.layer(image.movedim(1, -1)).movedim(-1, 1)

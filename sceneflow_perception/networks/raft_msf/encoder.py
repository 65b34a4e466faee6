"""The residual encoder that gives both the matching features and the context."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from sceneflow_perception.networks.raft_msf.layers import conv

Norm = Callable[[int], nn.Module]


class InstanceNorm(nn.Module):
    """For channels-last maps, which `nn.InstanceNorm2d` copies twice and `nn.GroupNorm` sums inaccurately."""

    def __init__(self, channels: int) -> None:
        super().__init__()

    def forward(self, maps: Tensor) -> Tensor:
        if self.training:  # fused, so several times faster with its gradient and a fraction of the memory
            return torch.cat([nn.functional.batch_norm(each, None, None, training=True) for each in maps.split(1)])
        precise = torch.promote_types(maps.dtype, torch.float32)
        centred = maps - maps.mean((2, 3), keepdim=True, dtype=precise)
        return (centred * (centred.square().mean((2, 3), keepdim=True) + 1e-5).rsqrt()).to(maps.dtype)


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, norm: Norm) -> None:
        super().__init__()
        self.first = nn.Sequential(conv(inputs, outputs, 3, stride=stride), norm(outputs), nn.ReLU(inplace=True))
        self.second = nn.Sequential(conv(outputs, outputs, 3), norm(outputs), nn.ReLU(inplace=True))
        self.shortcut = nn.Sequential(*([conv(inputs, outputs, 1, stride=stride), norm(outputs)] if stride > 1 else []))

    def forward(self, maps: Tensor) -> Tensor:
        return (self.shortcut(maps) + self.second(self.first(maps))).relu_()


class ResidualEncoder(nn.Module):
    """B×3×H×W RGB in [0, 1] to B×256×H/8×W/8."""

    def __init__(self, norm: Norm) -> None:
        super().__init__()
        self.stem = nn.Sequential(conv(3, 64, 7, stride=2), norm(64), nn.ReLU(inplace=True))
        shapes = [(64, 64, 1), (64, 64, 1), (64, 96, 2), (96, 96, 1), (96, 128, 2), (128, 128, 1)]
        self.blocks = nn.Sequential(*(ResidualBlock(*shape, norm) for shape in shapes))
        self.output = conv(128, 256, 1)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, image: Tensor) -> Tensor:
        return self.output(self.blocks(self.stem(image)))

"""All-pairs correlation between two frames, and its pyramid, as in RAFT (Teed and Deng, 2020)."""

import torch
from torch import Tensor
from torch.nn import functional

from sceneflow_perception.networks.raft_msf.layers import mix_channels
from sceneflow_perception.ops.window_lookup import window_lookup

LEVELS = 4
RADIUS = 4
CHANNELS = LEVELS * (2 * RADIUS + 1) ** 2


def correlate(source: Tensor, target: Tensor) -> Tensor:
    """Two B×C×h×w feature maps to the B×(h·w)×h×w scores of each source cell over the target, in full precision."""
    batch, channels, height, width = source.shape
    with torch.autocast(source.device.type, enabled=False):
        dtype = torch.promote_types(source.dtype, torch.float32)
        scores = mix_channels(source.to(dtype), target.to(dtype).flatten(2).mT * channels**-0.5)
    return scores.permute(0, 2, 3, 1).reshape(batch, height * width, height, width)


def reverse(volume: Tensor) -> Tensor:
    """The volume of the same two frames with source and target exchanged."""
    return volume.flatten(2).mT.reshape(volume.shape).contiguous()


class CorrelationPyramid:
    """The middle frame's scores over the next frame and over the previous one, at four scales."""

    def __init__(self, forward: Tensor, backward: Tensor) -> None:
        self._directions = [[forward], [backward]]
        for levels in self._directions:
            for _ in range(LEVELS - 1):
                levels.append(functional.avg_pool2d(levels[-1], 2))

    def lookup(self, positions: Tensor) -> Tensor:
        """The 2B×324×h×w scores around 2B×2×h×w positions."""
        pairs = zip(self._directions, positions.chunk(2), strict=True)
        return torch.cat([window_lookup(levels, centres, RADIUS) for levels, centres in pairs])

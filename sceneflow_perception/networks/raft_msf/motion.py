"""The motion encoder: what the present estimate and its matching scores say, as 128 channels."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from sceneflow_perception.networks.raft_msf import correlation
from sceneflow_perception.networks.raft_msf.layers import add_shared_, channels_last, conv, conv_share

GMF_CHANNELS = 96  # of the geometry-motion features
_MIXED_CHANNELS = 122  # with the flow, the logit and the scene flow that follow them, 128
_REACH = 5  # cells that a branch and its share of the mixing see to each side


class TemporalFusion(nn.Module):
    """The paper's 7×7 convolution of [−other direction, own direction], for both directions at the price of one.

    Its weights are kept in a rotated basis: what acts on the directions' sum, and what acts on their difference.
    """

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.of_sum = conv_share(GMF_CHANNELS, outputs, 7, of=2 * GMF_CHANNELS, bias=True)
        self.of_difference = conv_share(GMF_CHANNELS, outputs, 7, of=2 * GMF_CHANNELS)

    def forward(self, features: Tensor) -> Tensor:
        forward, backward = (features * math.sqrt(0.5)).chunk(2)
        even, odd = self.of_sum(forward + backward), self.of_difference(forward - backward)
        return torch.cat([even + odd, even - odd])


class Branch(nn.Module):
    """Two convolutions on one input, then that input's share of the convolution that mixes all branches."""

    def __init__(self, first: nn.Module, middle: int, outputs: int, *, of: int, bias: bool = False) -> None:
        super().__init__()
        self.encode = nn.Sequential(first, nn.ReLU(inplace=True), conv(middle, outputs, 3), nn.ReLU(inplace=True))
        self.mix = conv_share(outputs, _MIXED_CHANNELS, 3, of=of, bias=bias)

    def forward(self, maps: Tensor) -> Tensor:
        return self.mix(self.encode(channels_last(maps)))


class MotionEncoder(nn.Module):
    def __init__(self, *, temporal_fusion: bool) -> None:
        super().__init__()
        total = 384 + GMF_CHANNELS * temporal_fusion
        self.scores = Branch(conv(correlation.CHANNELS, 256, 1), 256, 192, of=total, bias=True)
        self.flow = Branch(conv(2, 128, 7), 128, 64, of=total)
        self.logit = Branch(conv(1, 128, 7), 128, 64, of=total)
        self.scene_flow = Branch(conv(3, 128, 7), 128, 64, of=total)
        self.fusion = Branch(TemporalFusion(128), 128, GMF_CHANNELS, of=total) if temporal_fusion else None

    def forward(
        self, scores: Tensor, flow: Tensor, logit: Tensor, scene_flow: Tensor, gmf: Tensor | None, *, initial: bool
    ) -> Tensor:
        """2B×128×h×w. `initial` promises uniform `scene_flow` and `gmf`, and one `flow` for both directions."""
        mixed = add_shared_(self.scores(scores), self.logit(logit))
        add_shared_(mixed, self.flow(flow[: len(logit)] if initial else flow))
        add_shared_(mixed, _on_uniform(self.scene_flow, scene_flow) if initial else self.scene_flow(scene_flow))
        if self.fusion is not None and gmf is not None:
            add_shared_(mixed, _on_uniform(self.fusion, gmf) if initial else self.fusion(gmf))
        estimate = torch.cat([flow, logit.repeat(2, 1, 1, 1), scene_flow], 1)
        return torch.cat([mixed.relu_(), channels_last(estimate.to(mixed.dtype))], 1)


def _on_uniform(branch: Callable[[Tensor], Tensor], maps: Tensor) -> Tensor:
    """A branch's result for an input that is the same everywhere: it varies only near the borders."""
    side = 2 * _REACH + 1
    result = branch(maps[:2, :, :side, :side])[:1]
    for axis in (2, 3):
        size = maps.shape[axis]
        index = torch.arange(size, device=maps.device)
        result = result.index_select(axis, index.clamp(max=_REACH) + (index - (size - 1 - _REACH)).clamp(min=0))
    return channels_last(result)

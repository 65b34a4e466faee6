"""The network: encoders, then a recurrence that refines one disparity and the scene flow in both directions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.networks.raft_msf import projection
from sceneflow_perception.networks.raft_msf.attention import MAX_CELLS, PositionalAttention
from sceneflow_perception.networks.raft_msf.correlation import CorrelationPyramid, correlate, reverse
from sceneflow_perception.networks.raft_msf.encoder import InstanceNorm, ResidualEncoder
from sceneflow_perception.networks.raft_msf.gru import HIDDEN_CHANNELS, GatedUpdate
from sceneflow_perception.networks.raft_msf.layers import channels_last, head
from sceneflow_perception.networks.raft_msf.motion import GMF_CHANNELS, MotionEncoder
from sceneflow_perception.networks.raft_msf.upsampling import CELL, ConvexUpsampler

MIN_SIDE, MAX_SIDE = 16 * CELL, MAX_CELLS * CELL  # pixels; set by the coarsest correlation and the position tables


@dataclass(frozen=True)
class RaftMsfConfig:
    """The paper's ablations. The defaults are the published network."""

    temporal_fusion: bool = True
    """Exchange geometry-motion features between the forward and backward directions."""
    positional_attention: bool = True


class RaftMsfPrediction(NamedTuple):
    """On the middle frame's pixels."""

    disparity: Tensor
    """B×1×H×W fractions of the image's width, for a baseline of 0.54 m."""
    scene_flow: Tensor
    """B×3×H×W metres to the next frame, camera motion included."""
    backward_scene_flow: Tensor | None = None
    """Likewise to the previous frame, where it was asked for."""


class RaftMsf(nn.Module):
    """`forward` takes three images. A stream calls `encode` and `correlate` once a frame, and then `decode`."""

    def __init__(self, config: RaftMsfConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or RaftMsfConfig()
        self.feature_encoder = ResidualEncoder(InstanceNorm)
        self.context_encoder = ResidualEncoder(nn.BatchNorm2d)
        # Its output is cut from the graph, so it keeps its random values and the rest is trained around them.
        self.initial_logit = head(256, 128, 1).requires_grad_(False)
        self.motion_encoder = MotionEncoder(temporal_fusion=config.temporal_fusion)
        self.attention = PositionalAttention() if config.positional_attention else None
        motion_channels = 256 if config.positional_attention else 128
        self.row_gru = GatedUpdate(motion_channels, (1, 5))
        self.column_gru = GatedUpdate(motion_channels, (5, 1))
        self.logit_head = head(HIDDEN_CHANNELS, 64, 32, 1)
        self.scene_flow_head = head(HIDDEN_CHANNELS, 64, 32, 3)
        self.gmf_head = head(HIDDEN_CHANNELS, 128, 128, GMF_CHANNELS) if config.temporal_fusion else None
        self.initial_gmf = nn.Parameter(torch.randn(GMF_CHANNELS)) if config.temporal_fusion else None
        self.upsampler = ConvexUpsampler(HIDDEN_CHANNELS)

    def forward(self, images: Tensor, intrinsics: Tensor, **options: Any) -> list[RaftMsfPrediction]:
        """`images` is B×3×3×H×W: the previous, middle and next frames, RGB in [0, 1]. The rest is as in `decode`."""
        earlier, features, later = (self.encode(image) for image in images.unbind(1))
        volumes = correlate(earlier, features), correlate(features, later)
        return self.decode(images[:, 1], features, volumes, intrinsics, **options)

    def encode(self, image: Tensor) -> Tensor:
        """The B×256×H/8×W/8 matching features of B×3×H×W frames."""
        check_size(tuple(image.shape[-2:]))
        return self.feature_encoder(channels_last(image))

    def decode(
        self,
        image: Tensor,
        features: Tensor,
        volumes: tuple[Tensor, Tensor],
        intrinsics: Tensor,
        *,
        iterations: int = 10,
        every_iteration: bool = False,
        backward: bool = False,
    ) -> list[RaftMsfPrediction]:
        """The last iteration's prediction, or that of every iteration.

        `image` and `features` are the middle frame's. `volumes` correlate the previous frame with it, and it with the
        next. `intrinsics` is B×4 (fx, fy, cx, cy) in pixels. `backward` adds the scene flow to the previous frame.
        """
        pyramid = CorrelationPyramid(forward=volumes[1], backward=reverse(volumes[0]))
        hidden, context = self.context_encoder(channels_last(image)).chunk(2, 1)
        updates = [(gru, gru.from_context(context.relu())) for gru in (self.row_gru, self.column_gru)]
        attention_weights = None if self.attention is None else self.attention.weights(context)
        cell_intrinsics = intrinsics.repeat(2, 1) / CELL

        # Geometry stays in the precision of the intrinsics under autocast.
        hidden = channels_last(torch.cat([hidden.tanh()] * 2))
        logit = self.initial_logit(features.detach()).to(intrinsics.dtype)
        disparity = projection.MAX_DISPARITY * logit  # no sigmoid here: the weights were trained on this start
        scene_flow = logit.new_zeros(len(hidden), 3, *logit.shape[2:])
        gmf = None if self.initial_gmf is None else self.initial_gmf[:, None, None].expand(2, -1, *logit.shape[2:])
        grid = projection.pixel_grid(logit)

        predictions = []
        for iteration in range(iterations):
            last = iteration == iterations - 1
            logit, scene_flow = logit.detach(), scene_flow.detach()
            positions = projection.target_positions(disparity.detach().repeat(2, 1, 1, 1), scene_flow, cell_intrinsics)
            scores = pyramid.lookup(positions)
            motion = self.motion_encoder(scores, positions - grid, logit, scene_flow, gmf, initial=iteration == 0)
            if self.attention is not None:
                motion = torch.cat([motion, self.attention(motion, attention_weights)], 1)
            for update, context_share in updates:
                hidden = update(hidden, motion, context_share)

            logit = logit + self.logit_head(hidden).to(logit.dtype).unflatten(0, (2, -1)).mean(0)
            disparity = projection.disparity_from_logit(logit)
            wanted = len(hidden) if backward or not last else len(logit)
            scene_flow = scene_flow[:wanted] + self.scene_flow_head(hidden[:wanted])
            if self.gmf_head is not None and not last:
                gmf = self.gmf_head(hidden)
            if last or every_iteration:
                predictions.append(self._upsample(disparity, scene_flow, hidden.detach(), backward))
        return predictions

    def _upsample(self, disparity: Tensor, scene_flow: Tensor, hidden: Tensor, backward: bool) -> RaftMsfPrediction:
        batch = len(disparity)
        fields = self.upsampler(torch.cat([disparity, scene_flow[:batch]], 1), hidden[:batch])
        backward_scene_flow = self.upsampler(scene_flow[batch:], hidden[batch:]) if backward else None
        return RaftMsfPrediction(fields[:, :1], fields[:, 1:], backward_scene_flow)


def check_size(size: Sequence[int]) -> None:
    is_pair = isinstance(size, Sequence) and len(size) == 2 and all(isinstance(side, int) for side in size)
    if not is_pair or any(side % CELL or not MIN_SIDE <= side <= MAX_SIDE for side in size):
        raise SceneFlowError(
            f"RAFT-MSF++ needs a (height, width) in multiples of {CELL} from {MIN_SIDE} to {MAX_SIDE}, got {size}"
        )

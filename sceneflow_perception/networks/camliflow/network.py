"""The whole network: encode each frame once, then decode pairs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from sceneflow_perception import ops
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.networks.camliflow.config import CamLiFlowConfig
from sceneflow_perception.networks.camliflow.decoder import Motion, PyramidDecoder
from sceneflow_perception.networks.camliflow.encoder import Level, PyramidEncoder
from sceneflow_perception.networks.camliflow.point_layers import interpolate
from sceneflow_perception.networks.camliflow.prior import RigidPrior
from sceneflow_perception.networks.camliflow.space import InverseDepthSpace, MetricSpace
from sceneflow_perception.networks.camliflow.upsampler import FACTOR, FlowUpsampler
from sceneflow_perception.networks.layers import LINEAR, Convolution, constant, join, resize, resize_flow

_GATE_BIAS = 1.5  # it starts open, so that the decoder learns to match before the gate learns to do without it


@dataclass(frozen=True)
class EncodedFrame:
    image_size: tuple[int, int]
    space: MetricSpace
    cloud: Tensor
    """B×N×3 metres."""
    points: Tensor
    """The same in `space`."""
    levels: list[Level]


@dataclass(frozen=True)
class CamLiFlowPrediction:
    optical_flow: Tensor
    """B×H×W×2 pixels, horizontal first."""
    scene_flow: Tensor
    """B×N×3 metres, ego-motion included."""
    indices: Tensor | None = None
    """B×N: which points of the first cloud `scene_flow` is for. None stands for all, in input order."""
    side_outputs: tuple["CamLiFlowPrediction", ...] = ()
    """The predictions of levels 2 and up, for the training loss. With a prior, each keeps its level's grid."""


class CamLiFlow(nn.Module):
    def __init__(self, config: CamLiFlowConfig | None = None) -> None:
        super().__init__()
        self.config = config or CamLiFlowConfig()
        self.point_counts = self.config.points
        self.encoder = PyramidEncoder(self.config)
        self.decoder = PyramidDecoder(self.config)
        self.upsampler = FlowUpsampler(self.config.context_channels[-1], self.config.upsampler_channels)
        self.gate = Convolution(self.config.context_channels[-1], 1, slope=LINEAR) if self.config.rigid_prior else None

    def forward(
        self,
        images: tuple[Tensor, Tensor],
        clouds: tuple[Tensor, Tensor],
        intrinsics: Tensor,
        prior: RigidPrior | None = None,
        *,
        side_outputs: bool = False,
    ) -> CamLiFlowPrediction:
        """The motion between two frames. See `encode` for the shapes; the clouds may differ in size."""
        first, second = (self.encode(image, cloud, intrinsics) for image, cloud in zip(images, clouds, strict=True))
        return self.decode(first, second, prior, side_outputs=side_outputs)

    def thin_points(self, share: float) -> None:
        """Work on a share of the config's points at every level. No weight depends on their number."""
        self.point_counts = self.config.point_counts(share)

    def encode(self, image: Tensor, cloud: Tensor, intrinsics: Tensor, counts: Sequence[int] = ()) -> EncodedFrame:
        """The work on one frame, which a stream can use for two pairs.

        `image` is B×H×W×3 RGB in 0..255, `cloud` B×N×3 metres in the camera's optical frame with z > 0, and
        `intrinsics` B×4 (fx, fy, cx, cy). `counts` replaces `point_counts`, and if it is shorter, the coarsest
        levels are left out.
        """
        counts = counts or self.point_counts
        if cloud.shape[1] < counts[1]:
            raise SceneFlowError(f"expected at least {counts[1]} points, got {cloud.shape[1]}")
        image_size = image.shape[1], image.shape[2]
        input_size = self._input_length(image_size[0]), self._input_length(image_size[1])
        kind = InverseDepthSpace if self.config.inverse_depth_scaling else MetricSpace
        space = kind(intrinsics, image_size, input_size)
        points = space.from_metres(cloud)
        levels = self.encoder(resize(image.to(cloud.dtype) / 255, input_size), points, space, counts[1:])
        return EncodedFrame(image_size, space, cloud, points, levels)

    def decode(
        self, first: EncodedFrame, second: EncodedFrame, prior: RigidPrior | None = None, *, side_outputs: bool = False
    ) -> CamLiFlowPrediction:
        if (prior is not None) != self.config.rigid_prior:
            raise SceneFlowError("a rigid prior is for the networks whose config has rigid_prior, and they need one")
        motions = self.decoder(first.levels, second.levels, first.space, prior)
        optical_flow = resize_flow(self._upsample(motions[0]), first.image_size)
        point_flow = interpolate(first.levels[0].points, motions[0].point_flow, first.points)
        others = tuple(_side_output(first, motions, i, prior) for i in range(1, len(motions)) if side_outputs)
        if prior is None:
            return CamLiFlowPrediction(
                optical_flow, first.space.flow_in_metres(first.points, point_flow), side_outputs=others
            )
        scene_flow = prior.scene_flow(first.cloud, point_flow, first.space)
        return CamLiFlowPrediction(prior.optical_flow + optical_flow, scene_flow, side_outputs=others)

    def _upsample(self, motion: Motion) -> Tensor:
        """A gate tells where the prior is right as it is. Without it, the decoder's noise would spoil the prior."""
        if self.gate is None:
            return self.upsampler(motion.image_flow, motion.image_state)
        openness = self.gate(motion.image_state).to(motion.image_flow.dtype)
        flow, logit = self.upsampler(join([motion.image_flow, openness]), motion.image_state).split(2, -1)
        return flow * (logit + _GATE_BIAS).sigmoid()

    def _input_length(self, length: int) -> int:
        """Images are stretched to a whole number of the coarsest cells, and to two at least: one has no extent."""
        return self.config.cell * max(2, math.ceil(length / self.config.cell))


def _side_output(
    frame: EncodedFrame, motions: list[Motion], index: int, prior: RigidPrior | None
) -> CamLiFlowPrediction:
    motion, finer = motions[index], frame.levels[index - 1]
    point_flow = interpolate(frame.levels[index].points, motion.point_flow, finer.points)
    size = motion.image_flow.shape[1:3]
    if prior is None:
        enlarged = resize(FACTOR * motion.image_flow, [FACTOR * length for length in size])
        scene_flow = frame.space.flow_in_metres(finer.points, point_flow)
        return CamLiFlowPrediction(resize_flow(enlarged, frame.image_size), scene_flow, finer.indices)
    cell = constant([frame.image_size[1] / size[1], frame.image_size[0] / size[0]], motion.image_flow)
    part = prior._replace(ends=ops.gather(prior.ends, finer.indices))
    scene_flow = part.scene_flow(ops.gather(frame.cloud, finer.indices), point_flow, frame.space)
    return CamLiFlowPrediction(resize(prior.optical_flow, size) + cell * motion.image_flow, scene_flow, finer.indices)

"""The whole network: encode each frame once, then decode pairs."""

import math
from dataclasses import dataclass, replace

from torch import Tensor, nn

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.networks.camliflow.config import CamLiFlowConfig
from sceneflow_perception.networks.camliflow.decoder import Decoder, Motion
from sceneflow_perception.networks.camliflow.encoder import Encoder, Level
from sceneflow_perception.networks.camliflow.point_layers import interpolate
from sceneflow_perception.networks.camliflow.space import SENSOR_STRIDE, InverseDepthSpace, MetricSpace
from sceneflow_perception.networks.camliflow.upsampler import FACTOR, ConvexUpsampler
from sceneflow_perception.networks.layers import constant, resize


@dataclass(frozen=True)
class EncodedFrame:
    image_size: tuple[int, int]
    space: MetricSpace
    points: Tensor
    """B×N×3: the whole cloud, in `space`."""
    levels: list[Level]


@dataclass(frozen=True)
class Prediction:
    optical_flow: Tensor
    """B×H×W×2 pixels, horizontal first."""
    scene_flow: Tensor
    """B×N×3 metres, ego-motion included."""
    indices: Tensor | None = None
    """B×N: which points of the first cloud `scene_flow` is for. None stands for all, in input order."""
    side_outputs: tuple["Prediction", ...] = ()
    """The predictions of levels 2 and up, for the training loss."""


class CamLiFlow(nn.Module):
    def __init__(self, config: CamLiFlowConfig | None = None) -> None:
        super().__init__()
        self.config = config or CamLiFlowConfig()
        self.encoder = Encoder(self.config)
        self.decoder = Decoder(self.config)
        self.upsampler = ConvexUpsampler(self.config.context_channels[-1], self.config.upsampler_channels)

    def forward(
        self,
        images: tuple[Tensor, Tensor],
        clouds: tuple[Tensor, Tensor],
        intrinsics: Tensor,
        *,
        side_outputs: bool = False,
    ) -> Prediction:
        """The motion between two frames. See `encode` for the shapes; the clouds may differ in size."""
        first, second = (self.encode(image, cloud, intrinsics) for image, cloud in zip(images, clouds, strict=True))
        return self.decode(first, second, side_outputs=side_outputs)

    def thin_points(self, share: float) -> None:
        """Work on a share of the points at every level. No weight depends on their number."""
        points = tuple(max(round(count * share), self.config.neighbours, 3) for count in self.config.points)
        self.config = self.encoder.config = replace(self.config, points=points)

    def encode(self, image: Tensor, cloud: Tensor, intrinsics: Tensor) -> EncodedFrame:
        """The work on one frame, which a stream can use for two pairs.

        `image` is B×H×W×3 RGB in 0..255, `cloud` B×N×3 metres in the camera's optical frame with z > 0, and
        `intrinsics` B×4 (fx, fy, cx, cy).
        """
        if cloud.shape[1] < self.config.points[1]:
            raise SceneFlowError(f"expected at least {self.config.points[1]} points, got {cloud.shape[1]}")
        image_size = image.shape[1], image.shape[2]
        input_size = self._input_length(image_size[0]), self._input_length(image_size[1])
        kind = InverseDepthSpace if self.config.inverse_depth_scaling else MetricSpace
        space = kind(intrinsics, image_size, input_size)
        points = space.from_metres(cloud)
        levels = self.encoder(resize(image.to(cloud.dtype) / 255, input_size), points, space)
        return EncodedFrame(image_size, space, points, levels)

    def decode(self, first: EncodedFrame, second: EncodedFrame, *, side_outputs: bool = False) -> Prediction:
        motions = self.decoder(first.levels, second.levels, first.space)
        optical_flow = self.upsampler(motions[0].image_flow, motions[0].image_state)
        return Prediction(
            _resize_flow(optical_flow, first.image_size),
            _scene_flow(first.space, first.levels[0], motions[0], first.points),
            side_outputs=tuple(_side_output(first, motions, i) for i in range(1, len(motions)) if side_outputs),
        )

    def _input_length(self, length: int) -> int:
        """Images are stretched to a whole number of the coarsest cells, and to two at least: one has no extent."""
        cell = max(2 ** len(self.config.channels), SENSOR_STRIDE)
        return cell * max(2, math.ceil(length / cell))


def _side_output(frame: EncodedFrame, motions: list[Motion], index: int) -> Prediction:
    motion, finer = motions[index], frame.levels[index - 1]
    enlarged = resize(FACTOR * motion.image_flow, [FACTOR * length for length in motion.image_flow.shape[1:3]])
    scene_flow = _scene_flow(frame.space, frame.levels[index], motion, finer.points)
    return Prediction(_resize_flow(enlarged, frame.image_size), scene_flow, finer.indices)


def _resize_flow(flow: Tensor, size: tuple[int, int]) -> Tensor:
    return resize(flow, size) * constant([size[1] / flow.shape[2], size[0] / flow.shape[1]], flow)


def _scene_flow(space: MetricSpace, level: Level, motion: Motion, points: Tensor) -> Tensor:
    return space.flow_in_metres(points, interpolate(level.points, motion.point_flow, points))

"""The work on a pair of frames: warp, correlate and refine both flows, from coarse to fine."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from torch import Tensor, nn
from torch.nn import functional

from sceneflow_perception import ops
from sceneflow_perception.networks.camliflow.config import CamLiFlowConfig
from sceneflow_perception.networks.camliflow.encoder import Level
from sceneflow_perception.networks.camliflow.fusion import Fusion, pixel_grid
from sceneflow_perception.networks.camliflow.point_layers import Neighbourhood, PointConv, PointCostVolume, interpolate
from sceneflow_perception.networks.camliflow.prior import Flows, RigidPrior
from sceneflow_perception.networks.camliflow.space import MetricSpace
from sceneflow_perception.networks.layers import (
    LINEAR,
    Chain,
    Convolution,
    Pointwise,
    activate,
    join,
    perceptron,
    resize,
)

_SHARPNESS = 10.0  # of the softmax over correlation coefficients
_PRIOR_SCALE = 0.25  # brings the prior's flows, as inputs, near the size of the other features


@dataclass(frozen=True)
class Motion:
    """Both flows at one level, less any rigid prior, with the features that each hands to the next."""

    image_flow: Tensor
    """B×H×W×2 in pixels of the level."""
    image_state: Tensor
    point_flow: Tensor
    """B×N×3 in the network's space."""
    point_state: Tensor

    @classmethod
    def none(cls, level: Level, config: CamLiFlowConfig) -> "Motion":
        zeros, pixels, points = level.points.new_zeros, level.image_features.shape[:3], level.points.shape[:2]
        image_state, point_state = config.context_channels[-1], config.point_decoder_channels[-1]
        return cls(zeros(*pixels, 2), zeros(*pixels, image_state), zeros(*points, 3), zeros(*points, point_state))

    def carried(self, coarse: Level, fine: Level) -> "Motion":
        """This motion of the `coarse` level, on the pixels and points of the next."""
        size = fine.image_features.shape[1:3]
        on_points = interpolate(coarse.points, join([self.point_flow, self.point_state]), fine.points)
        image_flow, image_state = resize(2 * self.image_flow, size), resize(self.image_state, size)
        return Motion(image_flow, image_state, on_points[..., :3], on_points[..., 3:])


def warp_image(image: Tensor, flow: Tensor) -> Tensor:
    """The second frame's features where each pixel is thought to go. The border repeats outwards."""
    pixels = pixel_grid(flow).to(flow.dtype)
    return ops.sample(image, (pixels + flow).clamp(pixels[0, 0], pixels[-1, -1]))


def warp_points(first: Tensor, flow: Tensor, second: Tensor) -> Tensor:
    """The second cloud, pulled back by the flow of the first."""
    return second - interpolate(first + flow, flow, second)


def normalised_cost(first: Tensor, second: Tensor, flow: Tensor, radius: int) -> Tensor:
    """The correlation coefficients of two B×H×W×C maps around where `flow` points, then their soft arg max."""
    first, second = (functional.layer_norm(each, each.shape[-1:]) for each in (first, warp_image(second, flow)))
    scores, side = ops.local_correlation(first, second, radius), 2 * radius + 1
    shifts = pixel_grid(scores.new_empty(0, side, side)).flatten(0, 1) - radius
    return join([scores, (_SHARPNESS * scores).softmax(-1) @ shifts.to(scores.dtype)])


class Matcher(nn.Module):
    """The layers that belong to one level: its cost volumes, their fusion, and the adapters to the shared decoders."""

    def __init__(self, config: CamLiFlowConfig, channels: int) -> None:
        super().__init__()
        self.config = config
        self.point_cost = PointCostVolume(channels)
        self.fusion = Fusion(config, "cost", config.cost_channels, channels)
        self.align_image = Pointwise(channels, config.aligned_channels)
        self.align_points = Pointwise(channels, config.aligned_channels)
        self.align_point_cost = Pointwise(channels, config.aligned_channels)

    def forward(
        self, first: Level, second: Level, start: Motion, rigid: Flows | None, patch: Neighbourhood, space: MetricSpace
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The inputs of the image decoder and of the point decoder."""
        image_flow, point_flow = start.image_flow, start.point_flow
        if rigid:
            image_flow, point_flow = image_flow + rigid.image, point_flow + rigid.points
        image_cost = self._image_cost(first.image_features, second.image_features, image_flow)

        warped_points = warp_points(first.points, point_flow, second.points)
        candidates = Neighbourhood.search(warped_points, first.points, self.config.neighbours)
        point_cost = self.point_cost(first.point_features, second.point_features, candidates, patch)

        flows = image_flow, space.flow_on_sensor(first.points, point_flow)
        image_cost, point_cost = self.fusion([image_cost], point_cost, first.projection, flows)
        image_features, point_features = self.align_image(first.image_features), self.align_points(first.point_features)
        for_image = [image_cost, image_features, start.image_flow, start.image_state]
        for_points = [self.align_point_cost(point_cost), point_features, start.point_flow, start.point_state]
        if rigid:  # for a car that keeps pace, the answer is minus the prior
            return [*for_image, _PRIOR_SCALE * rigid.image], [*for_points, rigid.points]
        return for_image, for_points

    def _image_cost(self, first: Tensor, second: Tensor, flow: Tensor) -> Tensor:
        if self.config.normalised_costs:
            return normalised_cost(first, second, flow, self.config.search_radius)
        return activate(ops.local_correlation(first, warp_image(second, flow), self.config.search_radius))


class ImageDecoder(nn.Module):
    """A dense block: each layer reads the input and all the layers before it."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        *seen, self.outputs = accumulate(widths, initial=inputs)
        self.layers = nn.ModuleList(map(Convolution, seen, widths))

    def forward(self, *parts: Tensor) -> tuple[Tensor, ...]:
        for layer in self.layers:
            parts = (layer(*parts), *parts)
        return parts


class PointDecoder(nn.Module):
    def __init__(self, inputs: int, widths: Sequence[int], *, positions: bool) -> None:
        super().__init__()
        self.first = PointConv(inputs, widths[0], positions=positions)
        self.second = PointConv(widths[0], widths[1], positions=positions)
        self.layers = perceptron(*widths[1:])

    def forward(self, patch: Neighbourhood, *parts: Tensor) -> Tensor:
        return self.layers(self.second(patch, self.first(patch, *parts)))


class PyramidDecoder(nn.Module):
    def __init__(self, config: CamLiFlowConfig) -> None:
        super().__init__()
        self.config = config
        image_state, point_state = config.context_channels[-1], config.point_decoder_channels[-1]
        self.matchers = nn.ModuleList(Matcher(config, channels) for channels in config.channels[1:])

        # All levels share the rest.
        flows = 2 if config.rigid_prior else 1
        image_inputs = config.cost_channels + config.aligned_channels + 2 * flows + image_state
        point_inputs = 2 * config.aligned_channels + 3 * flows + point_state
        self.image_decoder = ImageDecoder(image_inputs, config.image_decoder_channels)
        self.point_decoder = PointDecoder(
            point_inputs, config.point_decoder_channels, positions=config.absolute_positions
        )
        decoded = self.image_decoder.outputs
        self.fusion = Fusion(config, "estimator", decoded, point_state)
        self.image_head = Convolution(decoded, 2, slope=LINEAR)
        self.point_head = Pointwise(point_state, 3, slope=LINEAR)
        layers = zip(pairwise((decoded + 2, *config.context_channels)), config.context_dilations, strict=True)
        self.context = Chain(Convolution(*widths, dilation=dilation) for widths, dilation in layers)
        self.context_head = Convolution(image_state, 2, slope=LINEAR)
        if config.rigid_prior:  # untrained, it then gives the prior
            for head in (self.image_head, self.point_head, self.context_head):
                for parameter in head.parameters():
                    nn.init.zeros_(parameter)

    def forward(
        self, first: Sequence[Level], second: Sequence[Level], space: MetricSpace, prior: RigidPrior | None
    ) -> list[Motion]:
        """The motion at each level, finest first."""
        motions: list[Motion] = []
        for index in reversed(range(len(first))):
            level = first[index]
            start = motions[0].carried(first[index + 1], level) if motions else Motion.none(level, self.config)
            patch = Neighbourhood.search(level.points, level.points, self.config.neighbours)
            rigid = prior.at(level, space) if prior else None
            image, points = self.matchers[index](level, second[index], start, rigid, patch, space)
            decoded = self.image_decoder(*image), self.point_decoder(patch, *points)
            image, points = self.fusion(*decoded, level.projection)
            motions.insert(0, self._update(start, image, points))
        return motions

    def _update(self, start: Motion, image: Tensor, points: Tensor) -> Motion:
        image_flow = start.image_flow + self.image_head(image)
        context = self.context(image, image_flow)
        point_flow = start.point_flow + self.point_head(points)
        return Motion(image_flow + self.context_head(context), context, point_flow, points)

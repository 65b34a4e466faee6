"""All the work on one frame: the two feature pyramids and their fusion."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise

from torch import Tensor, nn

from sceneflow_perception import ops
from sceneflow_perception.networks.camliflow.config import CamLiFlowConfig
from sceneflow_perception.networks.camliflow.fusion import Fusion, Projection
from sceneflow_perception.networks.camliflow.point_layers import Neighbourhood, PointConv
from sceneflow_perception.networks.camliflow.space import MetricSpace
from sceneflow_perception.networks.layers import LINEAR, Convolution, Pointwise, activate, perceptron


@dataclass(frozen=True)
class Level:
    """One frame at one scale."""

    image_features: Tensor
    """B×H×W×C."""
    point_features: Tensor
    """B×N×C."""
    points: Tensor
    """B×N×3 in the network's space."""
    indices: Tensor
    """B×N: which of the input's points these are."""
    projection: Projection


class ImageBlock(nn.Module):
    """A residual block that halves the resolution."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.reduce = Convolution(inputs, outputs, stride=2, norm=True)
        self.refine = Convolution(outputs, outputs, norm=True, slope=LINEAR)
        # Not a strided 1×1 convolution: with few channels last, its backward pass crashes in oneDNN (torch 2.13).
        self.shortcut = Pointwise(inputs, outputs, norm=True, slope=LINEAR)

    def forward(self, image: Tensor) -> Tensor:
        return activate(self.refine(self.reduce(image)) + self.shortcut(image[:, ::2, ::2]))


class PointBlock(nn.Module):
    """Widens the features of a cloud and pools them onto fewer points."""

    def __init__(self, inputs: int, outputs: int, *, positions: bool) -> None:
        super().__init__()
        self.widen = perceptron(inputs, inputs, outputs)
        self.pool = PointConv(outputs, outputs, norm=True, positions=positions)

    def forward(self, near: Neighbourhood, features: Tensor) -> Tensor:
        return self.pool(near, self.widen(features))


class PyramidEncoder(nn.Module):
    def __init__(self, config: CamLiFlowConfig) -> None:
        super().__init__()
        self.config = config
        channels = config.channels
        self.image_stem = ImageBlock(3, channels[0])
        self.point_stem = perceptron(3, channels[0], channels[0])
        self.image_blocks = nn.ModuleList(ImageBlock(*widths) for widths in pairwise(channels))
        self.point_blocks = nn.ModuleList(
            PointBlock(*widths, positions=config.absolute_positions) for widths in pairwise(channels)
        )
        self.fusions = nn.ModuleList(Fusion(config, "pyramid", width, width) for width in channels[1:])

    def forward(self, image: Tensor, points: Tensor, space: MetricSpace, counts: Sequence[int]) -> list[Level]:
        """Levels 1 and up, with `counts` points, from a B×H×W×3 image in 0..1 and B×N×3 points in `space`."""
        # Sampling takes thousands of steps in a row on one of a GPU's processors, and leaves the rest to the image.
        sample = partial(ops.furthest_points, points, counts[0])
        picks, images = ops.side_by_side(sample, partial(self._image_pyramid, image, len(counts)), like=points)
        picked = ops.gather(points, picks)  # every level is a prefix of these
        features = self.point_stem(points.new_zeros(len(points), 1, 3)).expand(-1, points.shape[1], -1)
        levels = []
        for index, count in enumerate(counts):
            near = Neighbourhood.search(points, picked[:, :count], self.config.neighbours)
            points = picked[:, :count]
            image, features = images[index], self.point_blocks[index](near, features)
            projection = Projection.of(points, image, space)
            fused_image, fused_features = self.fusions[index]([image], features, projection)
            levels.append(Level(fused_image, fused_features, points, picks[:, :count], projection))
        return levels

    def _image_pyramid(self, image: Tensor, levels: int) -> list[Tensor]:
        images = [self.image_stem(image)]
        for block in islice(self.image_blocks, levels):
            images.append(block(images[-1]))
        return images[1:]

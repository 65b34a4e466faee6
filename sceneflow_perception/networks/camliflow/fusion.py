"""Bi-CLFM, the module through which the image and point branches exchange features."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sceneflow_perception import ops
from sceneflow_perception.networks.camliflow.config import CamLiFlowConfig, FusionStage
from sceneflow_perception.networks.camliflow.space import MetricSpace, cell_ratio
from sceneflow_perception.networks.layers import Chain, Pointwise, join, perceptron


def pixel_grid(image: Tensor) -> Tensor:
    """H×W×2 positions of a B×H×W×C image's pixels, column first."""
    rows, columns = (torch.arange(size, device=image.device, dtype=torch.float32) for size in image.shape[1:3])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)


@dataclass(frozen=True)
class Projection:
    """How one level's points and pixels correspond."""

    positions: Tensor
    """B×N×2: where each point falls on the feature map."""
    nearest: Tensor
    """B×H×W: the point that falls nearest to each pixel."""
    offsets: Tensor
    """B×H×W×2, from each pixel to that point."""
    pixels_per_cell: Tensor
    """The two factors from the virtual sensor to the feature map."""

    @classmethod
    def of(cls, points: Tensor, image: Tensor, space: MetricSpace) -> "Projection":
        batch, height, width, _ = image.shape
        pixels_per_cell = cell_ratio((height, width), space.sensor_size, points)
        positions, pixels = pixels_per_cell * space.on_sensor(points), pixel_grid(image).to(points.dtype)
        nearest = ops.nearest_neighbours(positions, pixels.view(1, -1, 2).expand(batch, -1, -1), 1)
        nearest = nearest.view(batch, height, width)
        return cls(positions, nearest, ops.gather(positions, nearest) - pixels, pixels_per_cell)


class Fuser(nn.Module):
    """Replaces a host's features with a mix of them and a guest's, which come from the other branch."""

    def __init__(self, host: int, guest: int, hidden: int | None, *, norm: bool) -> None:
        super().__init__()
        self.guest = perceptron(guest, hidden, hidden, hidden, norm=norm) if hidden else Chain()
        self.output = Pointwise((hidden or guest) + host, host)

    def forward(self, host: Sequence[Tensor], guest: Sequence[Tensor]) -> Tensor:
        return self.output(self.guest(*guest), *host)


class Fusion(nn.Module):
    """Both directions of one stage. No gradient crosses between the branches."""

    def __init__(self, config: CamLiFlowConfig, stage: FusionStage, image_channels: int, point_channels: int) -> None:
        super().__init__()
        norm, flow_channels = stage == "pyramid", 2 if stage == "cost" else 0
        self.into_image = self.into_points = None
        if config.fuses(stage, "into_image"):
            self.into_image = Fuser(image_channels, 3 + point_channels + flow_channels, point_channels, norm=norm)
        if config.fuses(stage, "into_points"):
            hidden = None if stage == "estimator" else image_channels
            self.into_points = Fuser(point_channels, image_channels + flow_channels, hidden, norm=norm)

    def forward(
        self,
        image: Sequence[Tensor],
        points: Tensor,
        projection: Projection,
        flows: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Fuse the parts of a B×H×W×C image with B×N×C' point features.

        The cost stage also tells each branch how the other's flow differs from its own. It passes `flows`: the image's
        in pixels of this level, and the points' in cells of the sensor.
        """
        for_image, for_points = _guests(image, points, projection, flows)
        return (
            self.into_image(image, for_image) if self.into_image else join(image),
            self.into_points([points], for_points) if self.into_points else points,
        )


@torch.no_grad()
def _guests(
    image: Sequence[Tensor], points: Tensor, projection: Projection, flows: tuple[Tensor, Tensor] | None
) -> tuple[list[Tensor], list[Tensor]]:
    """What each pixel learns from its nearest point, and each point from the image under it."""
    nearest, scale = projection.nearest, projection.pixels_per_cell
    for_points = [ops.sample(part, projection.positions) for part in image]
    # How like the image at its point a pixel is, which tells whether the two lie on one surface.
    products = [ops.indexed_dot(part, sampled, nearest) for part, sampled in zip(image, for_points, strict=True)]
    similarity = torch.stack(products).sum(0) / sum(part.shape[-1] for part in image)
    for_image = [projection.offsets.detach(), similarity[..., None], ops.gather(points, nearest)]
    if flows:
        image_flow, point_flow = flows
        for_image.append(ops.gather(scale * point_flow, nearest) - image_flow)
        for_points.append(ops.sample(image_flow / scale, projection.positions) - point_flow)
    return for_image, for_points

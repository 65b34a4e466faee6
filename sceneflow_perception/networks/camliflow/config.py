"""CamLiFlow's sizes and ablations."""

from dataclasses import dataclass, fields
from typing import Literal, get_args

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.networks.camliflow.space import SENSOR_STRIDE

FusionStage = Literal["pyramid", "cost", "estimator"]
FusionDirection = Literal["both", "into_image", "into_points"]


@dataclass(frozen=True)
class CamLiFlowConfig:
    """The defaults are the paper's network. Level l has an image stride of 2^(l + 1); decoding ends at level 1."""

    channels: tuple[int, ...] = (16, 32, 64, 96, 128, 192)
    """Feature widths of both branches, from level 0."""
    points: tuple[int, ...] = (8192, 4096, 2048, 1024, 512, 256)
    """Points a cloud, from level 0. The first is what to feed it; any number from the second upwards is accepted."""
    neighbours: int = 16
    search_radius: int = 4
    """Of the image cost volume, in pixels of each level."""
    aligned_channels: int = 64
    """The width to which every level's features are brought for the shared decoders."""
    image_decoder_channels: tuple[int, ...] = (128, 128, 96, 64, 32)
    point_decoder_channels: tuple[int, ...] = (128, 128, 128, 64)
    """Two point convolutions, then pointwise layers."""
    context_channels: tuple[int, ...] = (128, 128, 128, 96, 64, 32)
    context_dilations: tuple[int, ...] = (1, 2, 4, 8, 16, 1)
    upsampler_channels: int = 256
    fusion_stages: tuple[FusionStage, ...] = ("pyramid", "cost", "estimator")
    fusion_direction: FusionDirection = "both"
    inverse_depth_scaling: bool = True
    rigid_prior: bool = False
    """Start from the flows of a static world, which `decode` is then given, and estimate only what differs."""
    normalised_costs: bool = False
    """Correlate standardised features, and give the decoder the shift that their scores favour."""
    absolute_positions: bool = True
    """Let point convolutions see where their points are. Without that, a crop looks to them as the whole image does."""
    max_pixels: int = 960 * 540
    """The area of the images that the weights suit. An estimator scales larger ones down."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if type(value) is not type(field.default):
                raise SceneFlowError(f"expected {field.name} to be like {field.default!r}, got {value!r}")
            sizes = value if isinstance(value, tuple) else (value,)
            is_size = not isinstance(value, bool) and not field.name.startswith("fusion")
            if is_size and not (sizes and all(isinstance(size, int) and size > 0 for size in sizes)):
                raise SceneFlowError(f"expected positive whole numbers for {field.name}, got {value!r}")
        rules = {
            "channels and points of one length, from 2 to 8": 2 <= len(self.channels) == len(self.points) <= 8,
            "points that do not grow from level to level": list(self.points) == sorted(self.points, reverse=True),
            "at least 3 points at the last level, and `neighbours`": self.points[-1] >= max(3, self.neighbours),
            "at least two point_decoder_channels": len(self.point_decoder_channels) >= 2,
            "a dilation for each of context_channels": len(self.context_dilations) == len(self.context_channels),
            f"fusion_stages among {get_args(FusionStage)}": set(self.fusion_stages) <= set(get_args(FusionStage)),
            f"a fusion_direction among {get_args(FusionDirection)}": self.fusion_direction in get_args(FusionDirection),
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise SceneFlowError(f"a CamLiFlow config needs {broken[0]}")

    @property
    def cost_channels(self) -> int:
        return (2 * self.search_radius + 1) ** 2 + 2 * self.normalised_costs

    @property
    def cell(self) -> int:
        """Pixels along the side of the coarsest cell. An image of whole cells is taken without stretching."""
        return max(2 ** len(self.channels), SENSOR_STRIDE)

    def point_counts(self, share: float) -> tuple[int, ...]:
        return tuple(max(round(count * share), self.neighbours, 3) for count in self.points)

    def fuses(self, stage: FusionStage, direction: FusionDirection) -> bool:
        return stage in self.fusion_stages and self.fusion_direction in ("both", direction)

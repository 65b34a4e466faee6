"""CamLiFlow's settings. The defaults are those of its first stage."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.networks.camliflow.config import CamLiFlowConfig
from sceneflow_training.camliflow.augmentation import PairAugmentation
from sceneflow_training.settings import Optimiser, Share, TrainingSettings
from sceneflow_training.simulated import Simulation

Penalty = Literal["l2", "robust"]


@dataclass(frozen=True)
class CamLiFlowLoss:
    penalty: Penalty = "l2"
    level_weights: tuple[float, ...] = (8.0, 4.0, 2.0, 1.0, 0.5)
    """Finest first."""
    points_weight: PositiveFloat = 1.0
    """Of the 3D loss, in pixels a metre."""
    balance: Share = 0.0
    """At 1, what is static, slow and fast against the rigid prior weighs the same in an example, however rare."""


@dataclass(frozen=True)
class Adaptation:
    max_pairs: PositiveInt = 2000
    """How many to take from the start of the recording."""
    held_out: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share at the end of those, on which before and after are compared."""
    max_photometric_error: PositiveFloat = 10.0
    """Grey levels around a pixel, up to which its refined flow counts as a label."""
    max_cloud_distance: PositiveFloat = 0.3
    """Metres from a moved point to the next sweep, up to which its refined displacement does."""
    photometric_weight: float = 10.0
    cloud_weight: float = 2.0


@dataclass(frozen=True, kw_only=True)
class CamLiFlowSettings(TrainingSettings):
    network: CamLiFlowConfig = field(default_factory=CamLiFlowConfig)
    optimiser: Optimiser = "adam"
    epsilon: PositiveFloat = 1e-7
    weight_decay: float = 1e-6
    loss: CamLiFlowLoss = field(default_factory=CamLiFlowLoss)
    augment: PairAugmentation = field(default_factory=PairAugmentation)
    simulation: Simulation | None = None
    adapt: Adaptation | None = None

    def __post_init__(self) -> None:
        if len(self.loss.level_weights) < (levels := len(self.network.channels) - 1):
            raise SceneFlowError(f"expected loss.level_weights for each of the network's {levels} levels")

"""RAFT-MSF++'s settings. The defaults are those of its self-supervised stage."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.networks.raft_msf.network import RaftMsfConfig, check_size
from sceneflow_training.raft_msf.augmentation import ClipAugmentation
from sceneflow_training.settings import Optimiser, Share, TrainingSettings
from sceneflow_training.simulated import Simulation


@dataclass(frozen=True)
class RaftMsfLoss:
    iteration_decay: Share = 0.8
    disparity_smoothness: float = 0.1
    point_distance: float = 0.2
    motion_smoothness: float = 200.0
    occlusion_regularisation: bool = True
    regularise_after: int = 18
    """Epochs without the occlusion regularisation."""


@dataclass(frozen=True)
class Kitti:
    split: str = ""
    """A list of the raw pairs to use, such as Self-Mono-SF's kitti_train.txt; empty for all."""
    hold_out: bool = True
    """Leave out the drives that KITTI 2015's scenes come from and, in fine-tuning, 40 of the scenes."""


@dataclass(frozen=True, kw_only=True)
class RaftMsfSettings(TrainingSettings):
    network: RaftMsfConfig = field(default_factory=RaftMsfConfig)
    optimiser: Optimiser = "adamw"
    learning_rate: PositiveFloat = 1e-4
    cosine: bool = True
    epsilon: PositiveFloat = 1e-6
    weight_decay: float = 1e-4
    clip_norm: float = 1.0
    precision: Literal["fp32", "fp16", "bf16"] = "fp16"
    size: tuple[int, int] = (256, 832)
    """The height and width that the network sees."""
    iterations: PositiveInt = 10
    initialisation: Literal["paper", "matching"] = "paper"
    """Of a run from scratch. With `matching` and Muon, a short run learns motion as well as depth."""
    loss: RaftMsfLoss = field(default_factory=RaftMsfLoss)
    augment: ClipAugmentation = field(default_factory=ClipAugmentation)
    simulation: Simulation | None = None
    kitti: Kitti | None = None

    @property
    def regularises(self) -> bool:
        """Whether the run comes to need label maps."""
        return self.loss.occlusion_regularisation and self.loss.regularise_after < self.epochs

    def __post_init__(self) -> None:
        check_size(self.size)
        if self.simulation and self.simulation.frames < 4:
            raise SceneFlowError(f"expected simulation.frames to be 4 or more, got {self.simulation.frames}")

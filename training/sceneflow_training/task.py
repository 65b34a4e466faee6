"""What the loop needs to know of a network and its data."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sceneflow_perception.evaluation.metrics import Tally
from sceneflow_training.settings import TrainingSettings

Metrics = dict[str, float]

OVERFLOWED = "overflowed"  # a metric of every task: the per cent of examples whose estimate is not finite


def error(metrics: Metrics, name: str) -> float:
    """A metric for comparisons, in which what could not be measured is the worst."""
    value = metrics.get(name, math.nan)
    return math.inf if math.isnan(value) else value


class Randomness(NamedTuple):
    own: np.random.Generator
    shared: np.random.Generator
    """Gives the same numbers to every sample of a batch."""


Sample = Callable[[Randomness], Sequence[tuple]]
"""Reads and augments one item of a data set, as named tuples of arrays. It must be picklable."""


@dataclass(frozen=True)
class Data:
    training: Sequence[Sample]
    validation: Sequence[Callable[[], Any]]
    """Each reads an example for `Task.validate`."""


class Task(nn.Module, ABC):
    """A network with its losses and its validation."""

    network_name: str
    ranking: str
    """The metric whose lowest value marks the best weights."""
    headline: tuple[str, ...]
    """The metrics to print. TensorBoard gets them all."""

    def __init__(self, network: nn.Module, settings: TrainingSettings) -> None:
        super().__init__()
        self.network, self.settings = network, settings

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def initialise(self) -> None:
        """Called on a new network that will not be given weights."""

    def forward(self, batch: Any, epoch: int) -> dict[str, Tensor]:
        outputs = self.predict(batch)
        with torch.autocast(self.device.type, enabled=False):
            return self.losses(batch, outputs, epoch)

    @abstractmethod
    def predict(self, batch: Any) -> Any:
        """The part that runs in mixed precision."""

    @abstractmethod
    def losses(self, batch: Any, outputs: Any, epoch: int) -> dict[str, Tensor]:
        """`total`, which is minimised, and the terms worth plotting."""

    @abstractmethod
    def validate(self, example: Any) -> tuple[Tally, Callable[[], np.ndarray]]:
        """An example's metrics, and a function that draws its picture."""

    def verdict(self, before: Metrics, after: Metrics) -> str:
        """What to tell the user at the end, beside the figures."""
        return ""

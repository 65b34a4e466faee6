"""The file from which a run continues."""

import io
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.networks.weights.files import check_safe_unpickling
from sceneflow_perception.writing.atomic import staged
from sceneflow_training.batches import steps_a_pass
from sceneflow_training.task import Metrics

FORMAT_VERSION = 1

# Settings that a checkpoint may lack, with the values that its run then had.
_IMPLIED = {
    "initialisation": "paper",
    "network.rigid_prior": "false",
    "network.normalised_costs": "false",
    "network.absolute_positions": "true",
    "network.max_pixels": "518400",
    "augment.point_share": "1.0",
    "augment.misalignment": "0.0",
    "loss.points_weight": "1.0",
    "loss.balance": "0.0",
    "simulation.crowds": "0.0",
    "simulation.timed": "false",
    "augment.flicker": "0.0",
    "augment.holes": "0.0",
    "augment.prior_error": "0.0",
    "simulation.rates": "10.0,10.0",
}


def is_checkpoint(path: Path) -> bool:
    check_safe_unpickling(path)
    with suppress(Exception):  # a damaged file can make the reader raise nearly anything
        content = torch.load(path, "meta", weights_only=True)
        return content.keys() == {"format", "identity", "progress", "states"}
    return False


@dataclass
class Progress:
    step: int = 0
    """How many are done."""
    skipped: int = 0
    """How many of those changed nothing, as their loss or gradient was not finite."""
    seconds: float = 0.0
    initial: Metrics = field(default_factory=dict)
    kept: Metrics = field(default_factory=dict)
    """The validation of the weights that were written."""
    kept_step: int = 0


@dataclass(frozen=True)
class Checkpoint:
    """It needs no random state, as a batch depends on the seed and the step alone."""

    identity: dict[str, str]
    """What must not change during a run: its recipe, settings, amount of data and first weights."""
    progress: Progress
    states: dict[str, Any]
    """Of the network, the optimiser and the loss scaler."""

    @property
    def finished(self) -> bool:
        epochs, steps, *sizes = (
            int(self.identity[name]) for name in ("epochs", "epoch_steps", "samples", "batch_size")
        )
        return self.progress.step == epochs * (steps or steps_a_pass(*sizes))

    def save(self, path: Path) -> None:
        """`path` stays whole through a kill or a power cut."""
        content = {"identity": self.identity, "progress": asdict(self.progress), "states": self.states}
        buffer = io.BytesIO()  # torch hides the cause of a failed write
        torch.save({"format": FORMAT_VERSION, **content}, buffer)
        with staged(path) as draft, draft.open("wb") as file:
            file.write(buffer.getbuffer())
            file.flush()
            os.fsync(file.fileno())

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        check_safe_unpickling(path)
        try:
            content = torch.load(path, map_location="cpu", weights_only=True)
            if (version := content["format"]) == FORMAT_VERSION:
                return cls(content["identity"], Progress(**content["progress"]), content["states"])
        except Exception as error:  # a damaged file can make the reader raise nearly anything
            raise SceneFlowError(f"{path} is damaged, or not our checkpoint; move it away to start afresh") from error
        raise SceneFlowError(f"{path} has checkpoint format {version!r}, not {FORMAT_VERSION}; update this package")

    def check_same_run(self, identity: dict[str, str], folder: Path) -> None:
        recorded = _IMPLIED | self.identity
        if changed := [name for name, value in identity.items() if recorded.get(name) != value]:
            was = ", ".join(f"{name}={recorded.get(name)}" for name in changed[:3])
            raise SceneFlowError(
                f"{folder} holds a run with {was}; repeat that to continue it, "
                "choose another --out, or replace it with `sceneflow train --force`"
            )

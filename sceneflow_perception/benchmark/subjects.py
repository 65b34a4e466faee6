"""The estimators to be timed, each with its weights, device and options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.choice import EstimatorChoice, choose_estimator
from sceneflow_perception.networks.weights import store
from sceneflow_perception.settings.specs import SPECS
from sceneflow_perception.stream.settings import Settings

RANDOM_WEIGHTS = "seeded random weights, for timing only"


@dataclass(frozen=True)
class Subject:
    choice: EstimatorChoice
    options: Mapping[str, Any]
    """Those that the user gave."""
    random_weights: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        """As the parameters of a node."""
        network = {"weights": str(self.choice.weights), "device": self.choice.device} if self.choice.weights else {}
        return {"estimator": self.choice.name, **network, **self.options}

    @property
    def notes(self) -> tuple[str, ...]:
        if self.choice.weights is None:
            return ()
        return (RANDOM_WEIGHTS if self.random_weights else f"weights: {self.choice.weights}",)


def choose_subjects(
    names: Sequence[str], weights: Sequence[str], device: str, options: Mapping[str, Any], scratch: Path
) -> list[Subject]:
    """A network takes the one of `weights` that fits it, or its installed ones, or else random ones in `scratch`."""
    files: dict[str, Path | None] = {}
    for given in weights:
        choice = choose_estimator(weights=given, device=device)
        if choice.name in files or choice.name not in names:
            reason = "already has some" if choice.name in files else "is not among the estimators"
            raise SceneFlowError(f"{given} holds weights for {choice.name}, which {reason}; leave it out")
        files[choice.name] = choice.weights
    if unused := options.keys() - {option for name in names for option in SPECS[name].options}:
        raise SceneFlowError(f"{min(unused)} does not apply to {' or '.join(names)}; leave it out")
    subjects = []
    for spec in (SPECS[name] for name in names):
        own = {key: value for key, value in options.items() if key in spec.options}
        path, missing = files.get(spec.name), False
        if spec.network and (missing := not (path or spec.shipped or store.default_for(spec.network))):
            path = _write_random_weights(spec.network, scratch)
        settings = Settings(spec.mode, spec.name, str(path or ""), device if spec.network else "cpu", **own)
        subjects.append(Subject(choose_estimator(**settings.estimator_arguments), own, missing))
    return subjects


def _write_random_weights(name: str, folder: Path) -> Path:
    import torch  # only now: the classical estimators are timed without it

    from sceneflow_perception.networks.weights.architecture import architecture
    from sceneflow_perception.networks.weights.files import Weights

    torch.manual_seed(0)
    kind, path = architecture(name), folder / f"random-{name}.safetensors"
    Weights.of(name, kind.build(kind.config()), source=RANDOM_WEIGHTS, licence="Apache-2.0").save(path)
    return path

"""Resolving a name, weights, a device and options to one estimator, and the rules by which `auto` does it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.networks.device import check_device_name, resolve_device
from sceneflow_perception.networks.weights import store
from sceneflow_perception.networks.weights.catalogue import recommended
from sceneflow_perception.settings.options import Options
from sceneflow_perception.settings.parameters import declared
from sceneflow_perception.settings.specs import MODES, SPECS, EstimatorSpec, classical, specs_of


@dataclass(frozen=True)
class EstimatorChoice:
    """An estimator whose settings are resolved and checked."""

    spec: EstimatorSpec
    device: str
    weights: Path | None
    options: Mapping[str, Any]
    """Those of `Options` that were given."""
    warnings: tuple[str, ...] = ()
    """Why `auto` did not take the network, and which options it ignored."""

    @property
    def name(self) -> str:
        return self.spec.name


def choose_estimator(
    name: str = "auto",
    *,
    weights: str | Path | None = None,
    device: str = "auto",
    refine: bool = True,
    mode: str | None = None,
    **options: Any,
) -> EstimatorChoice:
    """All of `create_estimator` that loads nothing. An option that is None counts as not given."""
    device = str(device)
    check_device_name(device)
    options = {key: value for key, value in options.items() if value is not None} | (
        {} if refine else {"refine": False}
    )
    spec, warnings = _automatic(mode, weights, device) if name == "auto" else (_named(name, mode), [])
    if name == "auto":  # the same settings must work on every machine, whichever estimator it gets
        of_others = {key for other in specs_of(spec.mode) for key in other.options} - {*spec.options}
        for key in sorted(options.keys() & of_others):
            del options[key]
            warnings.append(f"auto chose {spec.name}, which ignores the option {key}")
    elif not spec.network:
        _refuse_network_settings(spec, weights, device)
    _check_options(spec, options)
    if not spec.network:
        return EstimatorChoice(spec, "cpu", None, options, tuple(warnings))
    weights = weights or (store.SHIPPED.with_stem(spec.name) if spec.shipped else None)
    device, path = resolve_device(device), store.require(spec.network, weights)
    return EstimatorChoice(_spec_of(path, spec.network), device, path, {"refine": refine} | options, tuple(warnings))


def _named(name: str, mode: str | None) -> EstimatorSpec:
    fitting = [spec.name for spec in specs_of(_known_mode(mode))]
    if name not in fitting:
        problem = (
            f"{name} is for mode {SPECS[name].mode}, not {mode}" if name in SPECS else f"unknown estimator {name!r}"
        )
        raise SceneFlowError(f"{problem}; choose auto, {', '.join(fitting)}")
    return SPECS[name]


def _known_mode(mode: str | None) -> str | None:
    if mode is not None and mode not in MODES:
        raise SceneFlowError(f"unknown mode {mode!r}; choose from {', '.join(MODES)}")
    return mode


def _automatic(mode: str | None, weights: str | Path | None, device: str) -> tuple[EstimatorSpec, list[str]]:
    """What `auto` stands for, and a warning if that is not the mode's network."""
    preferred = specs_of(_known_mode(mode))[0]
    if weights:
        return preferred if mode else _spec_of(store.locate(weights)), []
    fallback = classical(preferred.mode)
    if device != "auto":
        resolve_device(device)  # a device that was asked for must exist, whatever runs
    if not (network := preferred.network):
        return preferred, []
    if store.default_for(network) is None:
        cause = f"no weights for {network} are installed"
        remedy = f"To use it, run `sceneflow weights fetch {recommended(network)}`, or set `weights` to a file"
        remedy += "".join(f". `estimator` {s.name} needs no download" for s in specs_of(preferred.mode) if s.shipped)
    elif resolve_device(device) == "cpu":
        cause = "`device` is cpu" if device == "cpu" else "there is no usable CUDA device"
        cause += f", and {network} is slow on a CPU"
        remedy = f"To use it all the same, set `estimator` to {preferred.name}"
    else:
        return preferred, []
    return fallback, [f"auto chose {fallback.name}: {cause}. {remedy}"]


def _spec_of(weights: Path, network: str | None = None) -> EstimatorSpec:
    """The estimator that a file holds the weights of. Given `network`, it must be for that architecture."""
    from sceneflow_perception.networks.weights.files import read_weights  # imports torch

    held = read_weights(weights, network).description
    fitting = [s for s in SPECS.values() if s.network == held.network and s.config.items() <= held.config.items()]
    return max(fitting, key=lambda spec: len(spec.config))


def _refuse_network_settings(spec: EstimatorSpec, weights: str | Path | None, device: str) -> None:
    network = next((each.name for each in specs_of(spec.mode) if each.network), "auto")
    if weights:
        raise SceneFlowError(f"{spec.name} takes no weights; leave `weights` out, or choose {network} or auto")
    if device.startswith("cuda"):
        raise SceneFlowError(
            f"{spec.name} runs on the CPU only, not on {device}; leave `device` out, or choose {network}"
        )


def _check_options(spec: EstimatorSpec, options: Mapping[str, Any]) -> None:
    if unknown := [key for key in options if key not in spec.options]:
        raise SceneFlowError(
            f"{spec.name} has no option {', '.join(unknown)}; its options are {', '.join(spec.options)}"
        )
    for parameter in declared(Options):
        if parameter.name in options:
            parameter.check(options[parameter.name])

"""Estimators by name, and the rules by which `auto` chooses one."""

import importlib
import inspect
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.base import Estimator
from sceneflow_perception.estimators.quality import preset
from sceneflow_perception.estimators.warm_up import WARM_UP_CAMERA, warm_up_frames
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.networks.device import check_device_name, check_gpu_path, resolve_device
from sceneflow_perception.networks.weights import store
from sceneflow_perception.networks.weights.catalogue import recommended
from sceneflow_perception.networks.weights.description import Description

log = logging.getLogger(__name__)

Mode = Literal["camlidar", "mono"]

# Imported on demand: the classical estimators start without torch.
_CLASSES = {
    "camliflow": "camliflow.CamLiFlowEstimator",
    "camliflow-s": "camliflow.SmallCamLiFlowEstimator",
    "geometric": "geometric.GeometricEstimator",
    "raft-msf": "raft_msf.RaftMsfEstimator",
    "geometric-mono": "geometric_mono.GeometricMonoEstimator",
}
NETWORKS: dict[Mode, str] = {"camlidar": "camliflow", "mono": "raft-msf"}
CLASSICAL: dict[Mode, str] = {"camlidar": "geometric", "mono": "geometric-mono"}
SMALL = "camliflow-s"  # CamLiFlow on weights that start from the rigid prior, by default those that ship
MODES: dict[str, Mode] = {names[mode]: mode for mode in NETWORKS for names in (NETWORKS, CLASSICAL)} | {
    SMALL: "camlidar"
}


@dataclass(frozen=True)
class EstimatorChoice:
    """An estimator whose settings are resolved and checked, and which lacks only a camera."""

    name: str
    device: str
    weights: Path | None
    options: Mapping[str, Any]
    warnings: tuple[str, ...] = ()
    """Why `auto` did not take the network, and which options it ignored."""

    @property
    def mode(self) -> Mode:
        return MODES[self.name]

    @property
    def window_size(self) -> int:
        return _estimator_class(self.name).window_size

    def create(self, camera: Camera) -> Estimator[Any]:
        network: dict[str, Any] = {"weights": self.weights, "device": self.device} if self.weights else {}
        return _estimator_class(self.name)(camera, **network, **self.options)

    def warm_up(self) -> None:
        """Compile the kernels and start the device, by running once on a small generated scene."""
        if self.name not in (NETWORKS["camlidar"], SMALL):
            self._run_once()
            return
        from sceneflow_perception.compiling import compiling_ahead  # imports Numba

        # Whether a network takes the refinement through all of its kernels depends on the weights.
        classical = CLASSICAL["camlidar"]
        with compiling_ahead(f"import {__name__} as registry; registry.choose_estimator({classical!r}).warm_up()"):
            self._run_once()
            choose_estimator(classical).warm_up()

    def _run_once(self) -> None:
        # A CPU's kernels are the same at every size, so the least work will do.
        lightest = replace(self, options={**self.options, "quality": "low"}) if self.device == "cpu" else self
        lightest.create(WARM_UP_CAMERA).estimate(warm_up_frames(self.window_size))


def create_estimator(
    name: str,
    camera: Camera,
    *,
    weights: str | Path | None = None,
    device: str = "auto",
    refine: bool = True,
    mode: Mode | None = None,
    **options: Any,
) -> Estimator[Any]:
    """Build an estimator.

    `weights` is a file or the name of installed weights. `refine=False` gives the bare network. `mode` says which
    sensors `auto` has, and `options` are the estimator's own settings.
    """
    choice = choose_estimator(name, weights=weights, device=device, refine=refine, mode=mode, **options)
    for warning in choice.warnings:
        log.warning("%s", warning)
    return choice.create(camera)


def choose_estimator(
    name: str = "auto",
    *,
    weights: str | Path | None = None,
    device: str = "auto",
    refine: bool = True,
    mode: Mode | None = None,
    **options: Any,
) -> EstimatorChoice:
    """All of `create_estimator` that needs no camera. An option that is None counts as not given."""
    device = str(device)
    _check_names(name, mode, device)
    options = {key: value for key, value in options.items() if value is not None}
    if not refine:
        options["refine"] = False
    warnings: list[str] = []
    if name == "auto":
        name, warnings = _automatic(mode, weights, device)
        for key in _options_of_the_other(name, options):
            del options[key]
            warnings.append(f"auto chose {name}, which ignores the option {key}")
    elif name in CLASSICAL.values():
        _refuse_network_settings(name, weights, device)
    _check_options(name, options)
    preset(options.get("quality", "high"))
    check_gpu_path(options.get("gpu_path", "plain"))
    if name in CLASSICAL.values():
        return EstimatorChoice(name, "cpu", None, options, tuple(warnings))
    network, device = NETWORKS[MODES[name]], resolve_device(device)
    path = store.SHIPPED if name == SMALL and not weights else store.require(network, weights)
    name = SMALL if _described(path, network).config.get("rigid_prior") else network
    return EstimatorChoice(name, device, path, {"refine": refine} | options, tuple(warnings))


def _check_names(name: str, mode: Mode | None, device: str) -> None:
    check_device_name(device)
    if mode is not None and mode not in NETWORKS:
        raise SceneFlowError(f"unknown mode {mode!r}; choose {' or '.join(NETWORKS)}")
    fitting = ["auto", *(known for known in MODES if mode in (None, MODES[known]))]
    if name not in fitting:
        problem = f"{name} is for mode {MODES[name]}, not {mode}" if name in MODES else f"unknown estimator {name!r}"
        raise SceneFlowError(f"{problem}; choose {', '.join(fitting)}")


def _automatic(mode: Mode | None, weights: str | Path | None, device: str) -> tuple[str, list[str]]:
    """The name that `auto` stands for, and a warning if that is not the network."""
    if weights:
        return NETWORKS[mode] if mode else _described(store.locate(weights)).network, []
    network, classical = NETWORKS[mode or "camlidar"], CLASSICAL[mode or "camlidar"]
    if device != "auto":
        resolve_device(device)  # a device that was asked for must exist, whatever runs
    if store.default_for(network) is None:
        remedy = f"run `sceneflow weights fetch {recommended(network)}`, or set `weights` to a file"
        remedy += f". `estimator` {SMALL} needs no download" if MODES[network] == MODES[SMALL] else ""
        return classical, [f"auto chose {classical}: no weights for {network} are installed. To use it, {remedy}"]
    if resolve_device(device) == "cpu":
        cause = "`device` is cpu" if device == "cpu" else "there is no CUDA device"
        remedy = f"To use it all the same, set `estimator` to {network}"
        return classical, [f"auto chose {classical}: {cause}, and {network} is slow on a CPU. {remedy}"]
    return network, []


def _described(path: Path, expected: str | None = None) -> Description:
    from sceneflow_perception.networks.weights.files import read_weights  # imports torch

    return read_weights(path, expected).description


def _refuse_network_settings(name: str, weights: str | Path | None, device: str) -> None:
    network = NETWORKS[MODES[name]]
    if weights:
        raise SceneFlowError(f"{name} takes no weights; leave `weights` out, or choose {network} or auto")
    if device.startswith("cuda"):
        raise SceneFlowError(f"{name} runs on the CPU only, not on {device}; leave `device` out, or choose {network}")


def _check_options(name: str, options: Mapping[str, Any]) -> None:
    known = option_names(name)
    if unknown := [key for key in options if key not in known]:
        offer = f"its options are {', '.join(known)}" if known else "it takes none"
        raise SceneFlowError(f"{name} has no option {', '.join(unknown)}; {offer}")


def _options_of_the_other(name: str, options: Mapping[str, Any]) -> list[str]:
    """Options meant for the estimator that `auto` passed over. The same settings must work on every machine."""
    other = (NETWORKS if name in CLASSICAL.values() else CLASSICAL)[MODES[name]]
    return [key for key in options if key not in option_names(name) and key in option_names(other)]


def option_names(name: str) -> list[str]:
    parameters = inspect.signature(_estimator_class(name)).parameters
    return [key for key in parameters if key not in ("camera", "weights", "device")]


def _estimator_class(name: str) -> type[Estimator[Any]]:
    module, _, class_name = _CLASSES[name].partition(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), class_name)

"""Estimators by name."""

import importlib
from pathlib import Path
from typing import Any, Literal

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.base import Estimator
from sceneflow_perception.geometry.camera import Camera

Mode = Literal["camlidar", "mono"]

# Imported on demand: the classical estimators start without torch.
_CLASSES = {
    "camliflow": "camliflow.CamLiFlowEstimator",
    "geometric": "geometric.GeometricEstimator",
    "raft-msf": "raft_msf.RaftMsfEstimator",
    "geometric-mono": "geometric_mono.GeometricMonoEstimator",
}
MODES: dict[str, Mode] = {
    "camliflow": "camlidar",
    "geometric": "camlidar",
    "raft-msf": "mono",
    "geometric-mono": "mono",
}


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
    """Build an estimator. `mode` says which sensors `auto` has; `options` are the estimator's own settings."""
    if name == "auto":
        network, classical = ("raft-msf", "geometric-mono") if mode == "mono" else ("camliflow", "geometric")
        name = network if weights else classical
    if name not in _CLASSES:
        raise SceneFlowError(f"unknown estimator {name!r}; choose auto, {', '.join(_CLASSES)}")
    module, _, class_name = _CLASSES[name].partition(".")
    if not name.startswith("geometric"):
        options |= {"weights": weights, "device": device, "refine": refine}
    return getattr(importlib.import_module(f"{__package__}.{module}"), class_name)(camera, **options)

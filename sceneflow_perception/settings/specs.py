"""The sets of inputs, and the estimators that work on each. Nothing else tells estimators apart by their names."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

Inputs = frozenset[str]

FIRST_CAMERA = ""  # the name of the camera that needs none
CAMERA = frozenset({"image", "camera_info"})
LIDAR = frozenset({"points", "odom"})
MODES: dict[str, Inputs] = {"camlidar": CAMERA | LIDAR, "mono": CAMERA | {"odom"}, "lidar": LIDAR}
"""By the name that users choose it with. Odometry is optional."""


@dataclass(frozen=True)
class EstimatorSpec:
    name: str
    mode: str
    source: str | None
    """Its `FlowSource`, as module:class. It is imported on demand, so the classical estimators start without torch."""
    scene: str | None
    """Its `Scene`, likewise."""
    options: tuple[str, ...]
    window_size: int = 2
    """Frames per result. The reference frame is the last but one."""
    network: str | None = None
    """The architecture whose weights it takes."""
    shipped: bool = False
    """Whether weights under its name are part of the package."""
    config: Mapping[str, Any] = field(default_factory=dict)
    """What tells its weights from others of that architecture."""
    protocol: Mapping[str, Any] = field(default_factory=dict)
    """The options of its evaluation on KITTI."""
    trained_on_kitti: bool = False
    """Whether its published weights know that benchmark's scenes, padded to one size."""

    @property
    def inputs(self) -> Inputs:
        return MODES[self.mode]

    @property
    def uses_points(self) -> bool:
        return "points" in self.inputs

    @property
    def uses_images(self) -> bool:
        return "image" in self.inputs


_COMMON_OPTIONS = ("moving_speed", "robot_radius", "threads")
_SWEEP_OPTIONS = (*_COMMON_OPTIONS, "body_box")
_CAMERA_OPTIONS = (*_SWEEP_OPTIONS, "quality", "coverage", "lidar_to_camera", "auto_calibrate", "body_mask")
_MONO_OPTIONS = ("camera_height", "stride", "quality", *_COMMON_OPTIONS, "auto_calibrate", "body_mask")
_CAMERA_SCENE = "rigid_scene.camera_scene:CameraScene"
_CAMLIFLOW = EstimatorSpec(
    "camliflow",
    "camlidar",
    source="flow.camliflow:CamLiFlowSource",
    scene=_CAMERA_SCENE,
    options=("refine", "max_pixels", "gpu_path", *_CAMERA_OPTIONS),
    network="camliflow",
    trained_on_kitti=True,
)
SPECS = {  # of each mode, `auto` prefers the first
    spec.name: spec
    for spec in (
        _CAMLIFLOW,
        EstimatorSpec("geometric", "camlidar", "stages:FlowSource", _CAMERA_SCENE, _CAMERA_OPTIONS),
        EstimatorSpec(
            "raft-msf",
            "mono",
            source="flow.raft_msf:RaftMsfSource",
            scene="monocular.depth_scene:DepthScene",
            options=("refine", "iterations", "mirror", "size", "gpu_path", "learned_scale", *_MONO_OPTIONS),
            window_size=3,
            network="raft-msf",
            protocol={"mirror": True, "learned_scale": True},
        ),
        EstimatorSpec(
            "geometric-mono",
            "mono",
            source="flow.dis:DisSource",
            scene="monocular.triangulated_scene:TriangulatedScene",
            options=_MONO_OPTIONS,
            protocol={"camera_height": 1.65},
        ),
        replace(_CAMLIFLOW, name="camliflow-s", shipped=True, config={"rigid_prior": True}, trained_on_kitti=False),
        EstimatorSpec("geometric-lidar", "lidar", None, None, _SWEEP_OPTIONS),
    )
}


def specs_of(mode: str | None) -> list[EstimatorSpec]:
    """The estimators of one mode, or of all."""
    return [spec for spec in SPECS.values() if mode in (None, spec.mode)]


def classical(mode: str) -> EstimatorSpec:
    """The mode's estimator that needs no weights."""
    return next(spec for spec in specs_of(mode) if not spec.network)


def node_name(mode: str) -> str:
    return f"{mode}_flow"

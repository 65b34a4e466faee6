"""Every setting of a pipeline, described once for ROS parameters and command-line flags."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from sceneflow_perception.drawing.flow_colors import FULL_COLOR_SHARE
from sceneflow_perception.errors import MAX_PIXELS, SceneFlowError
from sceneflow_perception.estimators.quality import PRESETS
from sceneflow_perception.estimators.registry import MODES, EstimatorChoice, Mode, choose_estimator
from sceneflow_perception.networks.device import GPU_PATHS

OPTIONS = ("quality", "camera_height", "iterations", "mirror", "stride", "max_pixels", "gpu_path")


@dataclass(frozen=True)
class Parameter:
    """One setting. Its type is that of its default; `lidar_to_camera` also takes a sequence of numbers."""

    name: str
    default: Any
    description: str
    minimum: float | None = None
    maximum: float | None = None
    choices: tuple[str, ...] = ()
    mode: Mode | None = None
    """The only mode that it applies to, if not both."""


def _setting(default: Any, description: str, **limits: Any) -> Any:
    return field(default=default, metadata={"description": description, **limits})


@dataclass(frozen=True)
class Settings:
    """Empty strings and zeros mean "not given", because ROS parameters have no None."""

    mode: Mode = "camlidar"
    estimator: str = _setting("auto", "Which estimator runs; auto takes the best one that this machine can run.")
    weights: str = _setting("", "A network's weight file, or the name of installed weights.")
    device: str = _setting("auto", "Where a network runs: auto, cpu, cuda or cuda:N.")
    gpu_path: str = _setting(
        "plain",
        "How a network runs on a GPU: plain torch, or fast kernels and graphs in half precision or in float32.",
        choices=GPU_PATHS,
    )
    quality: str = _setting(
        "high", "Lower ones save time on small computers: fewer pixels, points and iterations.", choices=tuple(PRESETS)
    )
    refine: bool = _setting(True, "Find the ego-motion and make the static part of a network's flow rigid.")
    calibration: str = _setting(
        "", "A camera_calibration YAML file, or a KITTI calibration file or folder, used in place of CameraInfo."
    )
    rectify: str = _setting(
        "auto",
        "Whether to undistort the images; auto does, unless their topic or their origin says that they are rectified.",
        choices=("auto", "always", "never"),
    )
    lidar_to_camera: str | Sequence[float] = _setting(
        "",
        "A rigid 4x4 matrix, row-major, from the LiDAR's frame to the optical frame of CameraInfo. Overrides TF.",
        mode="camlidar",
    )
    time_offset: float = _setting(0.0, "Seconds added to LiDAR stamps.", minimum=-1e10, maximum=1e10, mode="camlidar")
    max_stamp_gap: float = _setting(
        0.06, "Most seconds between an image and the sweep paired with it.", minimum=0.0, maximum=0.5, mode="camlidar"
    )
    max_delay: float = _setting(
        0.25,
        "Seconds that one sensor's messages may lag the other's. Beyond it, sweeps must be seen to fit their images.",
        minimum=0.25,
        maximum=2.0,
        mode="camlidar",
    )
    deskew: bool = _setting(
        True, "Move each sweep to its image's stamp, point by point if they carry times.", mode="camlidar"
    )
    camera_height: float = _setting(
        0.0, "Metres from the ground to the camera, for scale; 0 if unknown.", minimum=0.0, maximum=100.0, mode="mono"
    )
    iterations: int = _setting(
        0, "Refinement iterations of raft-msf; 0 leaves them to quality.", minimum=0, maximum=64, mode="mono"
    )
    mirror: bool = _setting(False, "Average raft-msf with a second pass on the mirrored images.", mode="mono")
    stride: int = _setting(
        0, "Pixels between the points of the published cloud; 0 chooses.", minimum=0, maximum=256, mode="mono"
    )
    max_pixels: int = _setting(
        0,
        "CamLiFlow scales larger images down to this area; 0 chooses.",
        minimum=0,
        maximum=MAX_PIXELS,
        mode="camlidar",
    )
    color_scale: float = _setting(
        FULL_COLOR_SHARE, "The flow that gets full colour, as a share of the image's width.", minimum=0.001, maximum=1.0
    )

    def __post_init__(self) -> None:
        for parameter in parameters(self.mode):
            check_value(parameter, getattr(self, parameter.name))

    @classmethod
    def from_mapping(cls, mode: Mode, values: Mapping[str, Any]) -> "Settings":
        """Settings from names that a user typed."""
        known = [parameter.name for parameter in parameters(mode)]
        for name in values.keys() - known:
            if any(parameter.name == name for parameter in parameters()):
                raise SceneFlowError(f"{name} does not apply to {mode} mode; leave it out, or change the mode")
            similar = difflib.get_close_matches(name, known, 1)
            remedy = f"did you mean {similar[0]}?" if similar else f"choose from {', '.join(known)}"
            raise SceneFlowError(f"{mode} mode has no setting {name!r}; {remedy}")
        return cls(mode, **values)

    def choose_estimator(self) -> EstimatorChoice:
        # An option left at its default is not passed on, so that estimators which lack it do not object.
        options = {name: value for name in OPTIONS if (value := getattr(self, name)) != getattr(Settings, name)}
        return choose_estimator(
            self.estimator, weights=self.weights, device=self.device, refine=self.refine, mode=self.mode, **options
        )


def parameters(mode: Mode | None = None) -> list[Parameter]:
    """The settings of one mode, or of both."""
    estimators = ("auto", *(name for name, sensors in MODES.items() if mode in (None, sensors)))
    found = []
    for entry in fields(Settings):
        if entry.metadata and (mode is None or entry.metadata.get("mode", mode) == mode):
            choices = {"choices": estimators} if entry.name == "estimator" else {}
            found.append(Parameter(entry.name, entry.default, **{**entry.metadata, **choices}))
    return found


def check_value(parameter: Parameter, value: Any) -> None:
    """Raise unless the value has the parameter's type and is within its limits."""
    name, kind = parameter.name, type(parameter.default)
    if name == "lidar_to_camera":
        return  # checked where it is parsed
    if not isinstance(value, (int, float) if kind is float else kind) or isinstance(value, bool) != (kind is bool):
        raise SceneFlowError(f"{name} must be of type {kind.__name__}, got {value!r}")
    if parameter.choices and value not in parameter.choices:
        raise SceneFlowError(f"{name} must be one of {', '.join(parameter.choices)}, got {value!r}")
    low, high = parameter.minimum, parameter.maximum
    if low is not None and high is not None and not low <= value <= high:
        raise SceneFlowError(f"{name} must be between {low:g} and {high:g}, got {value}")

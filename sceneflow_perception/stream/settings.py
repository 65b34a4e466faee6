"""Every setting of a pipeline. Launch files import this, so it needs only the standard library."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from sceneflow_perception.drawing import FULL_COLOR_SHARE
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.settings.options import Options
from sceneflow_perception.settings.parameters import Parameter, declared, setting, suggestion
from sceneflow_perception.settings.specs import MODES, SPECS, Inputs, specs_of

AnySettings = TypeVar("AnySettings", bound="Settings")


@dataclass(frozen=True)
class Settings(Options):
    mode: str = ""
    """The name of a set of inputs. By default it is the estimator's, or else the first."""
    estimator: str = setting("auto", "Which estimator runs; auto takes the best one that this machine can run.")
    weights: str = setting("", "A network's weight file, or the name of installed weights.")
    device: str = setting("auto", "Where a network runs: auto, cpu, cuda or cuda:N.")
    calibration: str = setting(
        "", "A camera_calibration YAML file, or a KITTI calibration file or folder, used in place of CameraInfo."
    )
    rectify: str = setting(
        "auto",
        "Whether to undistort the images; auto does, unless their topic or their origin says that they are rectified.",
        choices=("auto", "always", "never"),
    )
    lidar_to_camera: str | Sequence[float] = setting(
        "",
        "A rigid 4x4 matrix, row-major, from the LiDAR's frame to the optical frame of CameraInfo. Overrides TF.",
        needs="points",
    )
    time_offset: float = setting(0.0, "Seconds added to LiDAR stamps.", limits=(-1e10, 1e10), needs="points")
    max_stamp_gap: float = setting(
        0.06, "Most seconds between an image and the sweep paired with it.", limits=(0, 0.5), needs="points"
    )
    max_delay: float = setting(
        0.25,
        "Seconds that one sensor's messages may lag the other's. Beyond it, sweeps must be seen to fit their images.",
        limits=(0.25, 2),
        needs="points",
    )
    deskew: bool = setting(
        True, "Move each sweep to its image's stamp, point by point if they carry times.", needs="points"
    )
    color_scale: float = setting(
        FULL_COLOR_SHARE, "The flow that gets full colour, as a share of the image's width.", limits=(0.001, 1)
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "mode", _mode_of(self.mode, self.estimator))
        for parameter in self.parameters(self.mode):
            if parameter.name != "lidar_to_camera":  # which may be numbers too, and is checked where it is parsed
                parameter.check_unless_default(getattr(self, parameter.name))

    @property
    def inputs(self) -> Inputs:
        return MODES[self.mode]

    @property
    def estimator_arguments(self) -> dict[str, Any]:
        """For `choose_estimator`. An option at its default is left out, so that estimators without it accept them."""
        options = {each.name: value for each in fields(Options) if (value := getattr(self, each.name)) != each.default}
        return {"name": self.estimator, "weights": self.weights, "device": self.device, "mode": self.mode, **options}

    @classmethod
    def parameters(cls, mode: str | None = None) -> list[Parameter]:
        """Those that have an effect on one mode's inputs and estimators, or on any."""
        specs = specs_of(mode)
        inputs = {None, *(role for spec in specs for role in spec.inputs)}
        unused = {each.name for each in fields(Options)}.difference(*(spec.options for spec in specs))
        return [
            replace(each, choices=("auto", *(spec.name for spec in specs))) if each.name == "estimator" else each
            for each in sorted(declared(cls), key=lambda each: each.name not in ("estimator", "weights", "device"))
            if each.needs in inputs and each.name not in unused
        ]

    @classmethod
    def from_mapping(cls: type[AnySettings], mode: str, values: Mapping[str, Any]) -> AnySettings:
        """Settings from names that a user typed."""
        mode = _mode_of(mode, values.get("estimator", ""))
        known = [parameter.name for parameter in cls.parameters(mode)]
        for name in values.keys() - known:
            if any(parameter.name == name for parameter in cls.parameters()):
                raise SceneFlowError(f"{name} does not apply to {mode} mode; leave it out, or change the mode")
            raise SceneFlowError(f"{mode} mode has no setting {name!r}; {suggestion(name, known)}")
        return cls(mode, **values)


def _mode_of(given: str, estimator: str) -> str:
    if given and given not in MODES:
        raise SceneFlowError(f"unknown mode {given!r}; choose {' or '.join(MODES)}")
    return given or (SPECS[estimator].mode if estimator in SPECS else next(iter(MODES)))

"""Every setting of a pipeline. Launch files import this, so it needs only the standard library."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, TypeVar

from sceneflow_perception.drawing import FULL_COLOR_SHARE
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.settings.options import Options
from sceneflow_perception.settings.parameters import Parameter, declared, setting, suggestion
from sceneflow_perception.settings.specs import FIRST_CAMERA, MODES, SPECS, Inputs, specs_of

AnySettings = TypeVar("AnySettings", bound="Settings")


_BOTH = "image points"
_TOPIC = re.compile(r"[^\s,;\[\]'\"]+")
_TRANSPORT = "compressed|ffmpeg|foxglove|h26[45]"
_GENERIC_PART = re.compile(
    rf"cameras?|sensing|sensors?|color|rgb|{_TRANSPORT}|image(_raw|_mono|_color|_rect|_rect_color)?"
)


@dataclass(frozen=True)
class Settings(Options):
    mode: str = ""
    """The name of a set of inputs. By default it is the estimator's, or else the first."""
    estimator: str = setting("auto", "Which estimator runs; auto takes the best one that this machine can run.")
    weights: str = setting("", "A network's weight file, or the name of installed weights.", needs="image")
    device: str = setting("auto", "Where a network runs: auto, cpu, cuda or cuda:N.", needs="image")
    _: KW_ONLY
    coverage: str = setting(
        "sweep",
        "The LiDAR's points that a result holds: the whole sweep, or those in the first camera's view.",
        choices=("sweep", "camera"),
    )
    other_images: str = setting(
        "",
        "The image topics of further cameras, separated by spaces. Each has its camera_info beside it, and is in TF.",
        needs=_BOTH,
    )
    other_points: str = setting(
        "",
        "The cloud topics of further LiDARs, separated by spaces. TF places their points in the first one's sweeps.",
        needs="points",
    )
    calibration: str = setting(
        "",
        "A file of camera_calibration, Kalibr, Autoware, direct_visual_lidar_calibration or KITTI. It overrides"
        " CameraInfo and TF.",
        needs="image",
    )
    rectify: str = setting(
        "auto",
        "Whether to undistort the images; auto does, unless their topic or their origin says that they are rectified.",
        choices=("auto", "always", "never"),
        needs="image",
    )
    lidar_to_camera: str | Sequence[float] = setting(
        "",
        "From the LiDAR to the camera's optical frame: a 4x4 matrix, row-major, or x y z qx qy qz qw. Overrides TF.",
        needs=_BOTH,
    )
    time_offset: float = setting(0.0, "Seconds added to LiDAR stamps.", limits=(-1e10, 1e10), needs=_BOTH)
    max_stamp_gap: float = setting(
        0.06,
        "Most seconds between the first camera's image and its sweep, or the time at which the LiDAR faced its way."
        " Unless lowered, it is at least 0.6 of a sweep's period.",
        limits=(0, 0.5),
        needs=_BOTH,
    )
    max_delay: float = setting(
        0.25,
        "Seconds that one sensor's messages may lag the other's without a warning about their clocks.",
        limits=(0.25, 2),
        needs=_BOTH,
    )
    deskew: bool = setting(
        True, "Move each sweep to its result's stamp, point by point if they carry times.", needs="points"
    )
    target_frame: str = setting("", "The TF frame of the objects, such as odom or base_link; by default the cloud's.")
    color_scale: float = setting(
        FULL_COLOR_SHARE,
        "The flow that gets full colour, as a share of the image's width.",
        limits=(0.001, 1),
        needs="image",
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "mode", _mode_of(self.mode, self.estimator))
        for parameter in self.parameters(self.mode):
            if parameter.name != "lidar_to_camera":  # which may be numbers too, and is checked where it is parsed
                parameter.check_unless_default(getattr(self, parameter.name))
        if self.other_cameras and not (self.refine and self.inputs >= {"image", "points"}):
            raise SceneFlowError("several cameras need camlidar mode and `refine`; give one image topic")

    @property
    def inputs(self) -> Inputs:
        return MODES[self.mode]

    @property
    def needs_images(self) -> bool:
        """Whether there is a result only for the first camera's images, and none for a sweep without one."""
        follows_sweeps = "points" in self.inputs and self.coverage == "sweep" and self.refine
        return "image" in self.inputs and not follows_sweeps

    @property
    def other_cameras(self) -> dict[str, str]:
        """The further cameras' image topics, by the names under which their outputs are published."""
        cameras: dict[str, str] = {}
        for topic in dict.fromkeys(_TOPIC.findall(self.other_images)):
            parts = [part for part in topic.split("/") if not _GENERIC_PART.fullmatch(part)]
            name = "_".join(re.findall("[A-Za-z0-9]+", "_".join(parts)))
            name = name if name[:1].isalpha() else f"camera{name}"
            while name in cameras:
                name += f"_{len(cameras) + 2}"
            cameras[name] = topic
        return cameras

    @property
    def cameras(self) -> list[str]:
        """The names of all."""
        return [FIRST_CAMERA, *self.other_cameras] if "image" in self.inputs else []

    @property
    def camera_topics(self) -> dict[str, str]:
        """The further cameras' inputs by role: image/NAME and camera_info/NAME."""
        return {
            role_of(kind, name): topic
            for name, image in self.other_cameras.items()
            for kind, topic in (("image", image), ("camera_info", info_beside(image)))
        }

    @property
    def lidar_topics(self) -> dict[str, str]:
        """The further LiDARs' inputs by role."""
        return further_lidars(_TOPIC.findall(self.other_points))

    @property
    def estimator_arguments(self) -> dict[str, Any]:
        """For `choose_estimator`. An option at its default is left out, so that estimators without it accept them."""
        given = {each.name: getattr(self, each.name) for each in fields(Options) if each.name != "lidar_to_camera"}
        options = {name: value for name, value in given.items() if value != getattr(Settings, name)}
        if self.inputs >= {"image", "points"}:
            options["coverage"] = self.coverage
        return {"name": self.estimator, "weights": self.weights, "device": self.device, "mode": self.mode, **options}

    @classmethod
    def parameters(cls, mode: str | None = None) -> list[Parameter]:
        """Those that have an effect on one mode's inputs and estimators, or on any."""
        specs = specs_of(mode)
        inputs = {role for spec in specs for role in spec.inputs}
        unused = {each.name for each in fields(Options)}.difference(*(spec.options for spec in specs))
        return [
            replace(each, choices=("auto", *(spec.name for spec in specs))) if each.name == "estimator" else each
            for each in sorted(declared(cls), key=lambda each: each.name not in ("estimator", "weights", "device"))
            if inputs.issuperset((each.needs or "").split()) and each.name not in unused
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


def role_of(kind: str, camera: str) -> str:
    return kind if camera == FIRST_CAMERA else f"{kind}/{camera}"


def further_lidars(topics: Sequence[str]) -> dict[str, str]:
    """By role: points/2, points/3 and so on."""
    return {role_of("points", str(number)): topic for number, topic in enumerate(dict.fromkeys(topics), 2)}


def split_role(role: str) -> tuple[str, str]:
    """The kind of input, and its sensor's name, which is empty for the first."""
    kind, _, camera = role.partition("/")
    return kind, camera


def without_transport(image_topic: str) -> str:
    """The topic of the raw images that one of image_transport's plugins compresses."""
    return re.sub(rf"(?<=.)/({_TRANSPORT})$", "", image_topic)


def info_beside(image_topic: str) -> str:
    return posixpath.join(posixpath.dirname(without_transport(image_topic)), "camera_info")


def _mode_of(given: str, estimator: str) -> str:
    if given and given not in MODES:
        raise SceneFlowError(f"unknown mode {given!r}; choose {' or '.join(MODES)}")
    return given or (SPECS[estimator].mode if estimator in SPECS else next(iter(MODES)))

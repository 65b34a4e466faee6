"""What a calibration file says about cameras and a LiDAR, whichever tool wrote it."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.settings.specs import FIRST_CAMERA
from sceneflow_perception.stream.calibration import Calibration
from sceneflow_perception.stream.settings import without_transport

_VARIANT = re.compile(r"/image(_raw|_mono|_color|_rect)*$")
_PLACE = re.compile(r"\d+|left|right|front|rear|back")


@dataclass(frozen=True, eq=False)
class RigCamera:
    raw: Calibration
    """For the images as the camera gives them."""
    rectified: Calibration
    topic: str = ""
    """On whose images it was calibrated, if the file says."""
    from_reference: np.ndarray | None = None
    """4×4 from the first of a chain of cameras to this one."""

    def calibration(self, topic: str, rectify: str, rectified: bool) -> Calibration:
        """`rectified` is what the setting and the topic suggest. The images that were calibrated on are never that."""
        calibrated_on = rectify == "auto" and self.topic and _source(topic) == _source(self.topic)
        return self.rectified if rectified and not calibrated_on else self.raw

    def took(self, topic: str) -> bool:
        """Whether the file names that topic, or another form of the same camera's images."""
        return bool(self.topic) and _device(topic) == _device(self.topic)


@dataclass(frozen=True, eq=False)
class Rig:
    """Whatever the file does not give is empty, and left to CameraInfo and TF."""

    cameras: dict[str, RigCamera] = field(default_factory=dict)
    """By their names in the file."""
    lidar_to_camera: np.ndarray | None = None
    links: dict[str, tuple[str, np.ndarray]] = field(default_factory=dict)
    """By frame: its parent, and the 4×4 to that."""
    path: Path = Path()
    chosen: str = ""
    """The first camera's name in the file, if the user gave it."""

    def camera(self, topic: str, name: str = FIRST_CAMERA) -> RigCamera | None:
        """The camera of an image topic. The first camera needs no match where the file has only one."""
        if name == FIRST_CAMERA and (self.chosen or len(self.cameras) < 2):
            return self.cameras.get(self.chosen) or next(iter(self.cameras.values()), None)
        for key in (_source, _device):
            fitting = [each for each in self.cameras.values() if each.topic and key(each.topic) == key(topic)]
            if len(fitting) == 1:
                return fitting[0]
        if name != FIRST_CAMERA:
            return None
        offer = ", ".join(f"{label} ({each.topic or 'no topic'})" for label, each in self.cameras.items())
        raise SceneFlowError(
            f"{self.path} has several cameras, and does not say which one took {topic or 'the images'}: {offer};"
            f" name it, as in {self.path}:{next(iter(self.cameras))}"
        )

    def check_not_anothers(self, topic: str, recorded: Collection[str] = ()) -> None:
        """A file's only camera may have been renamed since, but not if it is in `recorded` or named like a twin."""
        if self.chosen or len(self.cameras) != 1:
            return
        ((label, only),) = self.cameras.items()
        twins = _PLACE.sub("", _device(only.topic)) == _PLACE.sub("", _device(topic))
        if only.topic and topic and not only.took(topic) and (twins or any(map(only.took, recorded))):
            raise SceneFlowError(
                f"{self.path} is for the camera on {only.topic}, not {topic}; use that topic or this one's file, or"
                f" give {self.path}:{label} if they are one camera"
            )

    @property
    def frames(self) -> set[str]:
        return {*self.links, *(parent for parent, _ in self.links.values())}


def _source(topic: str) -> str:
    return without_transport("/" + topic.strip("/"))


def _device(topic: str) -> str:
    return _VARIANT.sub("", _source(topic))

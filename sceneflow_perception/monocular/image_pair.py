"""What visual odometry knows of a pair of images before it fits their motion."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.frames import Frame
from sceneflow_perception.monocular.epipolar import PureRotation
from sceneflow_perception.monocular.landmarks import Landmarks
from sceneflow_perception.monocular.scale_filter import Distance
from sceneflow_perception.monocular.tracks import Tracks
from sceneflow_perception.monocular.view import View


@dataclass(frozen=True)
class Memory:
    """All in the axes of the camera at the stamp."""

    stamp_ns: int
    twist: np.ndarray
    plane: np.ndarray | None
    landmarks: Landmarks
    distance: Distance


@dataclass(frozen=True)
class Guess:
    """The motion in metres by memory."""

    motion: np.ndarray
    covariance: np.ndarray
    located: bool
    """Whether the landmarks gave it, and not just the last velocity."""


@dataclass(frozen=True)
class Pair:
    frame: Frame
    dt: float
    views: tuple[View, View]
    tracks: Tracks
    rotation: PureRotation
    odometry: np.ndarray | None
    memory: Memory | None

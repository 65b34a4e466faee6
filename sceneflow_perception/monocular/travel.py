"""What visual odometry finds, and the reasons for which it may have no metres."""

from dataclasses import dataclass, field

import numpy as np

from sceneflow_perception.monocular import scale
from sceneflow_perception.problems import Problem

# Standard deviations.
DIRECTION_ERROR, ROTATION_ERROR = 0.012, 4.5e-4  # radians that tracks do not show: calibration, rolling shutter

NEEDS_SCALE = Problem(
    "needs_scale", "there is neither camera_height nor odometry to give a scale, so there is optical flow only"
)
FEW_TRACKS = Problem(
    "few_tracks", "too few features could be followed to find the camera's motion, so there is optical flow only"
)
NO_PARALLAX = Problem(
    "no_parallax", "there is too little parallax (standing, creeping or turning on the spot), so depth is unknown"
)
NO_ROAD = Problem(
    "no_ground", "the ground is hidden or shows too little motion to give the scale, so there is optical flow only"
)


@dataclass(frozen=True)
class Travel:
    """The camera's motion between two images."""

    motion: np.ndarray | None = None
    """4×4 in metres. Without a scale, its translation has length 1, or is zero for a camera that stands."""
    covariance: np.ndarray | None = None
    plane: np.ndarray | None = None
    """The vector a with a·X = 1 for points X of the ground in the reference camera, in the units of `motion`."""
    source: str = scale.NO_SCALE
    """Of the scale."""
    problems: tuple[Problem, ...] = ()
    landmarks: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    """N×3 metres: static points whose depth earlier frames gave."""
    apparent: np.ndarray = field(default_factory=lambda: np.eye(4))
    """Without a `motion`: the one that explains most of the image, whether or not that is the world."""

    @property
    def distance(self) -> float:
        return 0.0 if self.motion is None else scale.travel(self.motion)

    @property
    def is_metric(self) -> bool:
        return self.source != scale.NO_SCALE

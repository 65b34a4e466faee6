"""What the stages give. All of it is in the LiDAR's frame, and unknowns are NaN."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.frames import UNKNOWN


@dataclass(frozen=True, eq=False)
class EgoMotion:
    motion: np.ndarray
    """4×4 that takes a static point from this sweep's frame to the next's."""
    covariance: np.ndarray
    """6×6, of its (translation in m, rotation vector in rad)."""
    open_directions: int
    """How many of the six the sweeps leave to the priors and the prediction: one in a corridor, three in a field."""
    rejected_priors: tuple[int, ...] = ()
    """The positions in `priors` of those that contradict the sweeps."""
    fitness: float = 0.0
    """The share of the landmarks that were found again."""

    @classmethod
    def unknown(cls) -> "EgoMotion":
        return cls(np.full((4, 4), np.nan), np.full((6, 6), np.nan), 6)

    @property
    def known(self) -> bool:
        return bool(np.isfinite(self.motion).all())


@dataclass(frozen=True, eq=False)
class RigidObject:
    rows: np.ndarray
    """Of the input sweep."""
    velocity: np.ndarray
    """m/s over the ground, at the centroid."""
    velocity_covariance: np.ndarray
    """3×3, with the ego-motion's."""


@dataclass(frozen=True, eq=False)
class RigidScene:
    """A row for each row of the input sweep."""

    verdicts: np.ndarray
    """N uint8: STATIC, MOVING or UNKNOWN."""
    velocities: np.ndarray
    """N×3 float32 m/s over the ground."""
    labels: np.ndarray
    """N int32: the position in `objects`, or -1."""
    objects: list[RigidObject]
    body: np.ndarray
    """N bool: the points recognised as the robot's own. They are UNKNOWN."""

    @classmethod
    def unknown(cls, count: int) -> "RigidScene":
        verdicts, velocities = np.full(count, UNKNOWN, np.uint8), np.full((count, 3), np.nan, np.float32)
        return cls(verdicts, velocities, np.full(count, -1, np.int32), [], np.zeros(count, bool))

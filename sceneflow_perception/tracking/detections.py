"""What the tracker is given of one result."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

Axes = tuple[tuple[float, ...], ...]


@dataclass(frozen=True, eq=False)
class Detections:
    """The points of one sensor, in its axes, and the D rigid movers that were found among them."""

    stamp_ns: int
    points: np.ndarray
    """N×3 float32."""
    verdicts: np.ndarray
    """N uint8: STATIC, MOVING or UNKNOWN."""
    labels: np.ndarray
    """N int32: the point's mover, or -1."""
    velocities: np.ndarray
    """D×3 m/s over the ground."""
    covariances: np.ndarray
    """D×3×3."""
    level: np.ndarray
    """4×4 rotation to the level frame, whose z is up."""
    ego_motion: np.ndarray
    """4×4 that takes a static point to the sensor's axes `dt` seconds later. NaN if unknown."""
    dt: float
    range_error: float = 0.0
    """The share of its range by which a mover may be misplaced."""
    filtered: bool = False
    """Whether the velocities hold the earlier results already. Their errors last, so a second filter would only lag."""

    @cached_property
    def rows(self) -> np.ndarray:
        """The points that have a mover."""
        return (self.labels >= 0).nonzero()[0]

    @cached_property
    def axes(self) -> Axes:
        """The level frame's. A kernel keeps tuples in registers, but reads an array again after every write."""
        return tuple(map(tuple, self.level[:3, :3].astype(np.float32)))

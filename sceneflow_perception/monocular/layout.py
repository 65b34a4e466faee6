"""What is where, before it is enlarged into a result."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.frames import MovingObject
from sceneflow_perception.monocular.movers.evidence import Evidence
from sceneflow_perception.monocular.movers.search import Verdicts


@dataclass(frozen=True)
class Layout:
    """Fields are at the small size, as in `lines`."""

    ends: np.ndarray
    depth: np.ndarray
    """In the units of the travel; NaN where it is unknown."""
    mask: np.ndarray
    labels: np.ndarray
    """1 for the first of `objects` and so on, or 0."""
    objects: tuple[MovingObject, ...]

    @classmethod
    def of(cls, evidence: Evidence, verdicts: Verdicts) -> "Layout":
        travel, stereo, objects = evidence.travel, evidence.stereo, []
        measured = stereo.measured & verdicts.placed
        depth = np.float32(travel.distance) / np.where(measured, stereo.inverse_depth, np.float32(np.nan))
        for label, mover in enumerate(verdicts.movers, 1):
            assert travel.plane is not None
            points = mover.points(evidence)
            depth[tuple(mover.pixels.T[::-1].astype(np.intp))] = points[:, 2]
            up = -travel.plane / np.linalg.norm(travel.plane)
            rotation = np.c_[mover.facing, np.cross(up, mover.facing), up]
            objects.append(
                MovingObject(label, points.mean(0), mover.velocity, mover.noise + mover.bias, rotation=rotation)
            )
        return cls(stereo.ends, depth, verdicts.mask, verdicts.labels, tuple(objects))

"""The LiDAR's own motion between two keyframes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sceneflow_perception import sweep, timers
from sceneflow_perception.estimators.keyframe import Keyframe, lidar_hung, sweep_interval
from sceneflow_perception.geometry import rigid
from sceneflow_perception.problems import Problem

STANDSTILL = 0.01  # metres and radians between two sweeps

NOT_DESKEWED = Problem("not_deskewed", "the sensor's motion is unknown, so sweeps are not deskewed")


@dataclass(frozen=True, eq=False)
class Travel:
    """The LiDAR's velocity, as the cameras need to know it."""

    twist: np.ndarray | None = None
    certain: bool = False
    """Whether the sweeps fix it in every direction."""

    @classmethod
    def of(cls, ego: sweep.EgoMotion, reference: Keyframe, following: Keyframe) -> "Travel":
        if not ego.known:
            return cls()
        twist = rigid.to_twist(rigid.invert(ego.motion), sweep_interval(reference, following))
        return cls(twist, ego.open_directions == 0)


@timers.stage("ego-motion")
def sweep_motion(
    reference: Keyframe, following: Keyframe, memory: sweep.Memory, priors: Sequence[sweep.Prior]
) -> sweep.EgoMotion:
    assert reference.scan and following.scan
    if lidar_hung(reference, following):
        return sweep.EgoMotion.unknown()
    return sweep.ego_motion(reference.scan, following.scan, memory, priors)


def stands_still(ego: sweep.EgoMotion) -> bool:
    """A simulated LiDAR has no noise, and so repeats itself then."""
    return bool(np.abs(ego.motion - np.eye(4)).max() < STANDSTILL)

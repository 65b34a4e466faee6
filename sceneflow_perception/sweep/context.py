"""A sweep among all that bears on the motion of its points."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sceneflow_perception.sweep.clusters import Grouping
from sceneflow_perception.sweep.evidence import Evidence
from sceneflow_perception.sweep.memory import Forecast
from sceneflow_perception.sweep.occupancy import OtherSweep
from sceneflow_perception.sweep.results import EgoMotion
from sceneflow_perception.sweep.scan import Scan

STRIDE_TIME = 0.25  # seconds in which a walker leaves most of the place where they stood


@dataclass(frozen=True, eq=False)
class Context:
    scan: Scan
    ego: EgoMotion
    views: list[OtherSweep]
    """The next sweep, then the past ones from the latest back."""
    evidence: Evidence
    tracks: Forecast
    proposed: np.ndarray | None
    """V×3 m/s over the ground, or NaN."""
    moving_speed: float

    @cached_property
    def nominated(self) -> np.ndarray:
        """V bool: proposed to be moving."""
        if self.proposed is None:
            return np.zeros(len(self.scan.points), bool)
        return np.hypot(self.proposed[:, 0], self.proposed[:, 1]) > self.moving_speed

    @cached_property
    def expected(self) -> np.ndarray:
        """V bool: that, or moving by the last result."""
        return self.nominated | self.tracks.followed

    @property
    def dt(self) -> float:
        return self.views[0].time

    def steps(self, groups: Grouping, velocities: np.ndarray) -> np.ndarray:
        """For each of the groups' rows, the float32 (x, y, 0) metres that its group's (x, y) velocity takes in `dt`."""
        return (velocities @ np.eye(2, 3) * self.dt).astype(np.float32).repeat(groups.sizes, 0)

    @property
    def old_views(self) -> list[OtherSweep]:
        """Those since which a walker has left most of their place."""
        return [view for view in self.views if -view.time > STRIDE_TIME]

    @property
    def history(self) -> float:
        """Seconds back to the oldest view."""
        return max(-self.views[-1].time, 0)

    @property
    def adrift(self) -> bool:
        """Whether the robot's own speed is too unsure to tell a walker from a post."""
        return bool(np.trace(self.ego.covariance[:3, :3]) > (self.moving_speed * self.dt) ** 2)

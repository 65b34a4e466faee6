"""All that is kept between frames."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.sweep.body import Body
from sceneflow_perception.sweep.evidence import Hindsight, look_back
from sceneflow_perception.sweep.neighbours import near_few
from sceneflow_perception.sweep.occupancy import Occupancy, OtherSweep
from sceneflow_perception.sweep.results import EgoMotion, RigidScene
from sceneflow_perception.sweep.scan import Scan

LAGS = 0.1, 0.3, 0.9  # seconds back to the sweeps that a scan is compared with
MIN_SPACING = 0.04  # seconds between the sweeps that are kept
SPAN = 1.15  # seconds
TRACK_RADIUS = 0.3  # metres from where a mover was expected
TRACK_SAMPLES = 3000


@dataclass(frozen=True, eq=False)
class Forecast:
    """Where the last result expects its movers, for each point of the present scan."""

    labels: np.ndarray
    """V: the last result's label, or -1."""
    velocities: np.ndarray
    """V×2 m/s in the level frame, or NaN."""

    @cached_property
    def followed(self) -> np.ndarray:
        """V bool."""
        return self.labels >= 0

    @classmethod
    def none(cls, scan: Scan) -> "Forecast":
        return cls(np.full(len(scan.points), -1, np.int32), np.full((len(scan.points), 2), np.nan, np.float32))


class Memory:
    """The last second of sweeps, the last movers and the robot's body. Make a new one after a restart.

    The past only serves the very `Scan` that was last added as `following`.
    """

    def __init__(self) -> None:
        self.body = Body()
        self.ego: EgoMotion | None = None
        """The last one, which took `dt` seconds."""
        self.dt = 0.0
        self._past: list[OtherSweep] = []
        self._present: Scan | None = None
        self._hindsight: tuple[Scan, Hindsight] | None = None

    def add(self, scan: Scan, following: Scan, ego: EgoMotion, scene: RigidScene) -> None:
        """Move on, so that `following` is the present."""
        self._hindsight = None
        if not ego.known:
            self.ego, self._past, self._present = None, [], None
            return
        self.ego, self.dt = ego, (following.stamp_ns - scan.stamp_ns) / 1e9
        back = scan.level @ rigid.invert(ego.motion) @ following.level.T
        latest = OtherSweep(Occupancy(scan.points, scan.neighbours, scan.image), np.eye(4), 0.0)  # frees the rest
        past = [latest, *(self._past if scan is self._present else ())]
        if len(past) > 2 and past[1].time - past[2].time < MIN_SPACING:
            del past[1]
        self._past = [
            OtherSweep(v.occupancy, v.transform @ back, v.time - self.dt) for v in past if self.dt - v.time < SPAN
        ]
        self._present, self._tracks = following, _carry_on(scan, following, ego, scene, self.dt)
        self.body.learn(scan, following, ego.motion)

    def views(self, scan: Scan) -> list[OtherSweep]:
        """The past sweeps to compare `scan` with, the latest first."""
        if scan is not self._present or not self._past:
            return []
        return list(dict.fromkeys(min(self._past, key=lambda view: abs(view.time + lag)) for lag in LAGS))

    def hindsight(self, scan: Scan) -> Hindsight:
        """What the `views` say of `scan`. The first call starts the work."""
        if self._hindsight is None or self._hindsight[0] is not scan:
            self._hindsight = scan, look_back(scan, self.views(scan))
        return self._hindsight[1]

    def span(self, scan: Scan) -> float:
        """Seconds of the past that serve `scan`."""
        return -self._past[-1].time if scan is self._present and self._past else 0.0

    def tracks(self, scan: Scan) -> Forecast:
        return self._tracks if scan is self._present else Forecast.none(scan)


def _carry_on(scan: Scan, following: Scan, ego: EgoMotion, scene: RigidScene, dt: float) -> Forecast:
    parts = [each.rows[:: len(each.rows) * len(scene.objects) // TRACK_SAMPLES + 1] for each in scene.objects]
    rows = np.concatenate([np.empty(0, np.intp), *parts])
    onward, velocities = following.level @ ego.motion, scene.velocities.take(rows, 0)
    expected = rigid.apply(onward, scan.input.take(rows, 0) + velocities * np.float32(dt))
    found, nearest = near_few(expected, following.points, TRACK_RADIUS, first=False)
    forecast = Forecast.none(following)
    forecast.labels[found] = scene.labels[rows[nearest]]
    forecast.velocities[found] = rigid.rotate(onward, velocities).take(nearest, 0)[:, :2]
    return forecast

"""Whole sweeps from clouds: a revolution may come in parts, and a rig may have several LiDARs."""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sceneflow_perception.errors import MAX_POINTS, SceneFlowError
from sceneflow_perception.stream.arrivals import LATE_SWEEPS, Arrivals
from sceneflow_perception.stream.clouds import CloudPart, decode_cloud, join_clouds
from sceneflow_perception.stream.messages import Message, frame_name, rosbags_messages, stamp_ns
from sceneflow_perception.stream.sensor_geometry import SensorGeometry
from sceneflow_perception.timeline import MAX_DELAY_NS, MAX_INTERVAL_NS, MS, follows

_SAMPLE = 3000  # points
_ROWS, _COLUMNS = 192, 384  # cells of elevation and azimuth, about a degree each
_POINTS_A_CELL = 3  # with fewer, the next revolution would fall into other cells
_MAX_OVERLAP = 0.6  # of a cloud's points, if it is to count as a further part
_DENSE_NS = 90 * MS  # a Livox fills its view only with time, however fast it is set to publish
_PATIENCE_NS = 250 * MS  # for a further LiDAR's sweep


class Sweep(NamedTuple):
    stamp: int
    cloud: Message
    whole: bool
    """Whether it came in one message, so that its stamp is all that dates it."""


@dataclass
class _Revolution:
    frame: str
    """The sensor's, which for clouds in a fixed frame is known only once TF has come."""
    parts: list[CloudPart]
    covered: np.ndarray
    """By direction."""
    end: int
    """The stamp of its last point, for a Livox."""

    @property
    def start(self) -> int:
        return min(part.stamp for part in self.parts)

    @property
    def is_sparse(self) -> bool:
        return 0 < self.end - self.start < _DENSE_NS

    def sweep(self) -> Sweep:
        whole = len(self.parts) == 1
        return Sweep(self.start, self.parts[0].cloud if whole else join_clouds(self.parts), whole)


class Revolutions:
    """One topic's clouds are parts for as long as each looks where the others did not.

    A revolution goes on once it has as many parts as the last ones had, so only the first waits for the next to begin.
    """

    def __init__(self, geometry: SensorGeometry) -> None:
        self._geometry = geometry
        self._open: _Revolution | None = None
        self._last: _Revolution | None = None
        self._sizes: deque[int] = deque(maxlen=3)  # the parts of those that were ended by the next
        self.shared_stamps = False
        """Whether the parts of a revolution all bear its stamp."""

    def has_seen(self, stamp: int, cloud: Message) -> bool:
        parts = [part for each in (self._last, self._open) if each for part in each.parts if part.stamp == stamp]
        return any(bytes(part.cloud.data) == bytes(cloud.data) for part in parts)

    def add(self, stamp: int, cloud: Message) -> list[Sweep]:
        frame, to_sensor = self._geometry.sensor_of(cloud)
        sample = decode_cloud(cloud, _SAMPLE, to_sensor)
        rows, columns = _directions(sample.points)
        covered = _coverage(rows, columns)
        livox = sample.times is not None and any(field.name == "tag" for field in cloud.fields)
        end = stamp + round(float(np.max(sample.times)) * 1e9) if livox and sample.times is not None else 0
        done, known, new = [], self._open or self._last, False
        if known and len(rows) and known.covered.any() and abs(stamp - known.parts[-1].stamp) <= MAX_INTERVAL_NS:
            # Both ways, since a driver's first cloud is often a fraction of the whole ones that follow.
            shared = np.count_nonzero(known.covered & covered) / np.count_nonzero(known.covered)
            new = bool(max(known.covered[rows, columns].mean(), shared) < _MAX_OVERLAP)
            new &= frame == known.frame
            self.shared_stamps |= stamp == known.parts[-1].stamp and (new or len(known.parts) > 1)
        if self._open and not self._continues(stamp, cloud, new or (len(rows) == 0 and self._expected > 1)):
            self._sizes.append(len(self._open.parts))
            done = self.flush()
        elif new and not self._open:  # the last one lacked this part
            self._sizes.clear()
        self._open = current = self._open or _Revolution(frame, [], np.zeros((_ROWS, _COLUMNS), bool), 0)
        current.parts.append(CloudPart(stamp, cloud))
        current.covered |= covered
        current.end = max(current.end, end)
        if self._sizes and len(current.parts) >= self._expected and not current.is_sparse:
            done += self.flush()
        return done

    def flush(self) -> list[Sweep]:
        if self._open is None:
            return []
        self._last, self._open = self._open, None
        return [self._last.sweep()]

    @property
    def _expected(self) -> int:
        return max(self._sizes, default=0)

    def _continues(self, stamp: int, cloud: Message, new: bool) -> bool:
        assert self._open is not None
        parts, age = self._open.parts, abs(stamp - self._open.start)
        clouds = [cloud, *(part.cloud for part in parts)]
        fits = sum(each.width * each.height for each in clouds) <= MAX_POINTS
        alike = cloud.header.frame_id == parts[0].cloud.header.frame_id
        if not (fits and alike) or age > (0 if self.shared_stamps else MAX_INTERVAL_NS):
            return False
        return new or (self._open.is_sparse and age < _DENSE_NS and stamp != parts[-1].stamp)


def _directions(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x, y, z = points.T
    elevation, azimuth = np.arctan2(z, np.hypot(x, y)) / math.pi + 0.5, np.arctan2(y, x) / math.tau + 0.5
    return (elevation * _ROWS).astype(int).clip(0, _ROWS - 1), (azimuth * _COLUMNS).astype(int) % _COLUMNS


def _coverage(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The directions of a sample, in cells that are as fine as it can fill."""
    for level in range(7):
        cells = np.zeros((_ROWS >> level, _COLUMNS >> level), bool)
        cells[rows >> level, columns >> level] = True
        if np.count_nonzero(cells) * _POINTS_A_CELL <= len(rows):
            break
    covered = cells.repeat(1 << level, 1).repeat(1 << level, 0)
    if len(used := np.flatnonzero(np.bincount(columns))):  # coarse cells would reach into the next sector
        gaps = np.diff(used, append=used[0] + _COLUMNS)
        covered[:, (used[gaps.argmax()] + np.arange(1, gaps.max())) % _COLUMNS] = False
    return covered


class _Lidar:
    def __init__(self, geometry: SensorGeometry) -> None:
        self.revolutions = Revolutions(geometry)
        self.waiting: deque[Sweep] = deque(maxlen=32)
        self.latest = self.sent = 0
        self.period = 100 * MS
        self.offset = 0
        """From the first LiDAR's stamps to its own, which keeps a tie from flipping."""
        self.alone_ns = 0
        """For how long it has sent sweeps since the first LiDAR's last cloud."""


class SweepAssembler:
    """The first LiDAR's sweeps, each with the nearest of every further one. If it stops, empty ones stand in."""

    def __init__(self, geometry: SensorGeometry, arrivals: Arrivals) -> None:
        self._geometry, self._arrivals = geometry, arrivals
        self._first = _Lidar(geometry)
        self._others: defaultdict[str, _Lidar] = defaultdict(lambda: _Lidar(geometry))
        self._frame: str | None = None  # of the first LiDAR's clouds
        self._stood_in: int | None = None  # the latest stamp that went on without it

    def add(self, role: str, stamp: int, cloud: Message) -> list[Sweep]:
        lidar = self._first if role == "points" else self._others[role]
        repeated = lidar.revolutions.has_seen(stamp, cloud)
        self._arrivals.counts[LATE_SWEEPS] += repeated
        sweeps = [] if repeated else lidar.revolutions.add(stamp, cloud)
        further_part = lidar.revolutions.shared_stamps and stamp == lidar.latest and not repeated
        self._arrivals.accepted(role, None if further_part else stamp)  # or its clock would seem stuck
        if lidar is self._first:
            self._frame = cloud.header.frame_id
            for other in self._others.values():
                other.alone_ns = 0
        self._queue(lidar, sweeps)
        lidar.latest = stamp
        if lidar is not self._first and lidar.alone_ns > _PATIENCE_NS + self._first.period:
            self._stand_in(lidar)
        return self._release(lambda sweep: all(self._is_settled(each, sweep.stamp) for each in self._others.values()))

    def flush(self) -> list[Sweep]:
        for lidar in (self._first, *self._others.values()):
            lidar.waiting += lidar.revolutions.flush()
        return self._release(lambda _: True)

    def _queue(self, lidar: _Lidar, sweeps: list[Sweep]) -> None:
        for sweep in sweeps:
            if lidar is self._first and self._stood_in is not None:
                if self._is_taken(sweep.stamp):
                    self._arrivals.counts[LATE_SWEEPS] += 1
                    continue
                self._stood_in = None
            elif follows(lidar.sent, sweep.stamp):
                lidar.period = sweep.stamp - lidar.sent
            lidar.waiting.append(sweep)
            lidar.sent, lidar.alone_ns = sweep.stamp, lidar.alone_ns + lidar.period

    def _is_taken(self, stamp: int) -> bool:
        return -MAX_DELAY_NS < stamp - self._first.sent < self._first.period * 3 // 4

    def _stand_in(self, other: _Lidar) -> None:
        """At the other's stamps, but in the first's frame, so that results and tracks go on as they were."""
        if self._frame is None:
            return
        first, messages, nothing = self._first, rosbags_messages(), np.zeros(0, [(axis, "<f4") for axis in "xyz"])
        self._queue(first, first.revolutions.flush())
        for stamp, cloud, _ in other.waiting:
            if abs(other.sent - stamp) <= MAX_INTERVAL_NS and not self._is_taken(stamp):
                header, other.offset = messages.header(stamp_ns(cloud), self._frame), 0
                first.waiting.append(Sweep(stamp, messages.cloud(header, nothing), False))
                first.sent = first.latest = self._stood_in = stamp

    def _is_settled(self, other: _Lidar, stamp: int) -> bool:
        """Whether a LiDAR has sent its sweep for a stamp, or is not worth waiting for."""
        if abs(self._first.latest - stamp) > _PATIENCE_NS or abs(other.latest - stamp) > MAX_INTERVAL_NS:
            return True
        return other.sent >= stamp + other.offset - min(self._first.period, other.period) // 2

    def _release(self, is_due: Callable[[Sweep], bool]) -> list[Sweep]:
        sweeps = []
        while self._first.waiting and is_due(self._first.waiting[0]):
            sweep = self._first.waiting.popleft()
            parts = [part for role in self._others if (part := self._nearest(role, sweep))]
            if not (parts or sweep.whole or sweep.cloud.width):  # it stood in for nothing
                continue
            try:
                cloud = join_clouds([CloudPart(sweep.stamp, sweep.cloud), *parts]) if parts else sweep.cloud
            except SceneFlowError as error:
                self._arrivals.rejected("points", str(error))
            else:
                sweeps.append(sweep._replace(cloud=cloud))
        return sweeps

    def _nearest(self, role: str, sweep: Sweep) -> CloudPart | None:
        other, period = self._others[role], self._first.period
        target = sweep.stamp + other.offset
        best = min(other.waiting, key=lambda each: abs(each.stamp - target), default=None)
        if best is None or abs(best.stamp - target) > period // 2:
            other.offset = 0
            return None
        while other.waiting.popleft() is not best:
            pass
        other.offset = min(max(best.stamp - sweep.stamp, -period // 4), period // 4)
        frame, own = (frame_name(each.cloud.header.frame_id) for each in (sweep, best))
        if (pose := self._geometry.transform(frame, own, best.stamp)) is None:
            fault = f"no TF path from its frame {own!r} to the first LiDAR's {frame!r}; publish the transform"
            self._arrivals.rejected(role, fault)
            return None
        return CloudPart(best.stamp, best.cloud, pose)

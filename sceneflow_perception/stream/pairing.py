"""Putting images in order, and pairing each sweep with the image nearest to it in time."""

import bisect
import time
from collections import Counter, deque
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from sceneflow_perception.stream.arrivals import LATE, UNUSED
from sceneflow_perception.stream.messages import Message
from sceneflow_perception.timeline import MAX_DELAY_NS, MS, follows, is_rewind

PATIENCE_NS = 500 * MS  # how long an image waits for its sweep, beyond the LiDAR's usual delay
BRIDGE_NS = 350 * MS  # up to two lost sweeps are bridged by a longer interval
ALONE_INTERVAL_NS = 75 * MS  # without sweeps to set the pace, images go on about 0.1 s apart
_MAX_IMAGES, _MAX_CLOUDS = 128, 64
_SPARE_CLOUDS = 20  # kept whatever their stamps, which may be those of the next round of a looping bag
_NEVER = -(2**63)


@dataclass(eq=False)
class Capture:
    """The undecoded messages of one instant."""

    stamp_ns: int
    image: Message
    cloud: Message | None = None
    gap_ns: int = 0
    """The sweep's stamp, with `time_offset`, less the image's."""
    clock_offset: float = 0.0
    """Seconds that LiDAR stamps are ahead of those of images that arrive with them, if that is over `max_delay`."""
    concurrent_cloud: Message | None = None
    """In that case, the sweep that arrived with the image."""
    arrived: float = field(default_factory=time.monotonic)
    """When the image came, for measuring latency."""
    observation: Any = None
    """Its decoded form, once a window has needed it."""


class Pairer(Protocol):
    """A policy for matching images and sweeps. Each call returns the captures that it decides, in order."""

    def add_image(self, stamp: int, image: Message) -> list[Capture]: ...

    def add_cloud(self, stamp: int, cloud: Message) -> list[Capture]: ...

    def flush(self) -> list[Capture]: ...


class _Stamped(NamedTuple):
    stamp: int
    message: Message


class _Pace:
    """The stamps of one stream, as they arrive."""

    def __init__(self) -> None:
        self.latest: int | None = None
        self._periods: deque[int] = deque(maxlen=8)

    def add(self, stamp: int) -> int:
        """Returns the step forward from the previous stamp."""
        step = 0 if self.latest is None else max(0, stamp - self.latest)
        if step:
            self._periods.append(step)
        self.latest = stamp
        return step

    def rules_out_nearer(self, gap: int) -> bool:
        """Whether a message this far from a stamp must be nearer to it than the stream's next one."""
        return gap < 0.45 * min(self._periods, default=0) or gap < 5 * MS


class ConcurrentSweeps:
    """For waiting images, the sweep that arrived with each: the next one or, until that has come, the one before."""

    def __init__(self) -> None:
        self._latest: _Stamped | None = None
        self._since_latest: deque[int] = deque(maxlen=16)
        self._by_image: dict[int, Message] = {}

    def add_image(self, stamp: int) -> None:
        self._by_image = {at: cloud for at, cloud in self._by_image.items() if abs(at - stamp) <= MAX_DELAY_NS}
        self._since_latest.append(stamp)
        self._offer(stamp)

    def add_cloud(self, stamp: int, cloud: Message) -> None:
        self._latest = _Stamped(stamp, cloud)
        while self._since_latest:
            self._offer(self._since_latest.pop())

    def take(self, stamp: int) -> Message | None:
        return self._by_image.pop(stamp, None)

    def _offer(self, stamp: int) -> None:
        # A sweep nearer to the image's stamp is its own or a neighbour, and no alternative.
        if self._latest and 150 * MS < abs(self._latest.stamp - stamp) <= MAX_DELAY_NS:
            self._by_image[stamp] = self._latest.message


class NearestPairer:
    """Images set the timeline, so they go on alone when the LiDAR stops. Only stamps count, never the wall clock.

    `max_gap_ns` is None for a camera without a LiDAR. Every image is held for `hold_ns`, so that late messages can
    still take their place. The first sweeps are expected `delay_ns` late. `counts` gets the images that are left out.
    """

    def __init__(self, max_gap_ns: int | None, counts: Counter[str], hold_ns: int = 0, delay_ns: int = 0) -> None:
        self._max_gap, self._hold, self._counts = max_gap_ns, hold_ns, counts
        self._images: list[Capture] = []
        self._clouds: deque[_Stamped] = deque(maxlen=_MAX_CLOUDS)
        self._camera, self._lidar = _Pace(), _Pace()
        self._delays = deque([delay_ns], maxlen=10)
        self._lidar_quiet_ns = 0
        self._stale: Capture | None = None
        self._restart()

    def add_image(self, stamp: int, image: Message) -> list[Capture]:
        entry, captures = Capture(stamp, image), []
        if any(waiting.stamp_ns == stamp for waiting in self._images):
            self._counts[LATE] += 1
            return []
        if stamp <= self._decided or (self._images and is_rewind(self._images[-1].stamp_ns, stamp)):
            # One old stamp is a late message. Two in a row are a bag that loops, or a clock that was set back.
            if self._stale is None or not follows(self._stale.stamp_ns, stamp):
                self._replace_stale(entry)
                return []
            captures = self._release(final=True)
            self._restart()
            self._images, self._stale = [self._stale], None
        self._replace_stale(None)
        bisect.insort(self._images, entry, key=lambda waiting: waiting.stamp_ns)
        self._lidar_quiet_ns += min(self._camera.add(stamp), 200 * MS)  # a pause of both says nothing of the LiDAR
        return captures + self._release()

    def add_cloud(self, stamp: int, cloud: Message) -> list[Capture]:
        self._clouds.append(_Stamped(stamp, cloud))
        while len(self._clouds) > _SPARE_CLOUDS and abs(stamp - self._clouds[0].stamp) > MAX_DELAY_NS + PATIENCE_NS:
            self._clouds.popleft()
        self._lidar.add(stamp)
        self._lidar_quiet_ns = 0
        if self._camera.latest is not None and 0 <= self._camera.latest - stamp <= MAX_DELAY_NS:
            self._delays.append(self._camera.latest - stamp)
        return self._release()

    def flush(self) -> list[Capture]:
        """Decide on the images that still wait, at the end of a recording."""
        self._replace_stale(None)
        return self._release(final=True)

    def _restart(self) -> None:
        self._decided = self._last_sent = self._last_cloud = _NEVER
        self._first: int | None = None
        self._last_paired: int | None = None

    def _replace_stale(self, entry: Capture | None) -> None:
        if self._stale is not None:
            self._counts[LATE] += 1
        self._stale = entry

    def _release(self, final: bool = False) -> list[Capture]:
        captures = []
        while self._images:
            stamp = (image := self._images[0]).stamp_ns
            age, forced = (self._camera.latest or 0) - stamp, final or len(self._images) > _MAX_IMAGES
            if self._hold and age < self._hold and not forced:
                break
            if self._max_gap is None:
                captures.append(image)
            else:
                cloud = self._best_cloud(stamp, self._max_gap)
                waited = max(age, self._lidar_quiet_ns) - self._hold - max(self._delays)
                if not (forced or waited > PATIENCE_NS or self._is_settled(stamp, cloud)):
                    break
                captures += self._alone(image, final) if cloud is None else [self._paired(image, cloud)]
            self._decided = self._images.pop(0).stamp_ns
        return captures

    def _best_cloud(self, stamp: int, max_gap: int) -> _Stamped | None:
        """The nearest unused sweep that does not belong to the next image."""
        latest = stamp + max_gap
        if len(self._images) > 1:
            # A little past halfway, so that jitter does not flip sweeps which fall midway between two images.
            latest = min(latest, stamp + (self._images[1].stamp_ns - stamp) * 11 // 20)
        earliest = max(stamp - max_gap, self._last_cloud + 1)
        fitting = (cloud for cloud in self._clouds if earliest <= cloud.stamp <= latest)
        return min(fitting, key=lambda cloud: abs(cloud.stamp - stamp), default=None)

    def _is_settled(self, stamp: int, cloud: _Stamped | None) -> bool:
        """Whether no message still to come can change this image's pairing."""
        lidar_passed = self._lidar.latest is not None and self._lidar.latest >= stamp
        if cloud is None:
            return lidar_passed
        gap = abs(cloud.stamp - stamp)
        camera_passed = cloud.stamp <= stamp or len(self._images) > 1
        return (camera_passed or self._camera.rules_out_nearer(gap)) and (
            lidar_passed or self._lidar.rules_out_nearer(gap)
        )

    def _paired(self, image: Capture, cloud: _Stamped) -> Capture:
        self._last_paired, self._last_sent, self._last_cloud = image.stamp_ns, image.stamp_ns, cloud.stamp
        # Old stamps that arrived after this sweep may open the next round of a looping bag, so they stay.
        place = next(index for index, waiting in enumerate(self._clouds) if waiting is cloud)
        kept = [waiting for index, waiting in enumerate(self._clouds) if index > place or waiting.stamp > cloud.stamp]
        self._clouds = deque(kept, maxlen=_MAX_CLOUDS)
        return replace(image, cloud=cloud.message, gap_ns=cloud.stamp - image.stamp_ns)

    def _alone(self, image: Capture, final: bool) -> list[Capture]:
        """An image without a sweep goes on only where the LiDAR leaves a real gap."""
        stamp = image.stamp_ns
        next_sweep = min((cloud.stamp for cloud in self._clouds if cloud.stamp > stamp), default=None)
        if next_sweep is None and final and self._last_paired is not None:
            next_sweep = stamp
        self._first = stamp if self._first is None else self._first
        since = self._first if self._last_paired is None else self._last_paired
        bridged = next_sweep is not None and next_sweep - since <= BRIDGE_NS
        if bridged or stamp - self._last_sent < ALONE_INTERVAL_NS:
            self._counts[UNUSED] += 1
            return []
        self._last_sent = stamp
        return [image]

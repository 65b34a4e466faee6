"""Putting messages in order, and giving each sweep the images that were taken as the LiDAR faced their way."""

import bisect
import statistics
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sceneflow_perception.settings.specs import FIRST_CAMERA
from sceneflow_perception.stream.arrivals import LATE, LATE_SWEEPS, UNUSED
from sceneflow_perception.stream.messages import Message
from sceneflow_perception.stream.settings import Settings
from sceneflow_perception.timeline import MAX_DELAY_NS, MAX_INTERVAL_NS, MS, follows, is_rewind

PATIENCE_NS = MAX_INTERVAL_NS  # a LiDAR that is silent for longer is quiet; a shorter gap is bridged
CAMERA_PATIENCE_NS = 250 * MS  # how long a sweep waits for a camera, beyond that one's usual delay
ALONE_INTERVAL_NS = 75 * MS  # without sweeps to set the pace, images go on about 0.1 s apart
_USUAL_GAP_NS = round(Settings.max_stamp_gap * 1e9)
_TIE_NS = 3 * MS  # from the middle between two images
_MAX_WAITING, _SPARE = 128, 32  # messages of one sensor, and of one whose stamps are far from the LiDAR's
_NEVER = -(2**63)


class Stamped(NamedTuple):
    stamp: int
    message: Message
    arrived: float = 0.0


@dataclass(eq=False)
class Capture:
    """The undecoded messages of one instant."""

    stamp_ns: int
    """The first camera's or, without its image, the sweep's plus the images' usual offset."""
    image: Message | None
    cloud: Message | None = None
    gap_ns: int = 0
    """The sweep's stamp, with `time_offset`, less `stamp_ns`."""
    other_images: Mapping[str, Stamped] = field(default_factory=dict)
    """By camera."""
    jitter_ns: int = 0
    """How much later the sweep's stamp is than a steady LiDAR's would be."""
    image_jitter_ns: int = 0
    """Likewise for the first camera's image."""
    arrived: float = field(default_factory=time.monotonic)
    """When the sweep came, or else the image, for measuring latency."""
    observation: Any = None
    """Its decoded form, once a window has needed it."""


class _Stream:
    """One sensor's waiting messages, in the order of their stamps. `late` counts those that miss their turn."""

    def __init__(self, counts: Counter[str], late: str) -> None:
        self.waiting: list[Stamped] = []
        self.decided = self.latest = _NEVER
        self.quiet_ns = 0
        """Since its last message, by the other sensor's stamps."""
        self.delays = deque([CAMERA_PATIENCE_NS], maxlen=10)
        """How far a camera's stamps were behind the LiDAR's as they came."""
        self.offsets: deque[int] = deque(maxlen=9)
        """From the stamps of sweeps to those of their images."""
        self._periods: deque[int] = deque(maxlen=8)
        self._stale: list[Stamped] = []  # late ones, or the opening of the next round of a looping bag
        self._counts, self._late = counts, late

    @property
    def period(self) -> int:
        return statistics.median_low(self._periods or [0])

    @property
    def offset(self) -> int:
        return statistics.median_low(self.offsets or [0])

    def add(self, stamp: int, message: Message, leads: bool, limit: int = _MAX_WAITING) -> bool:
        """Returns whether time has gone back, which only the sensor that leads can tell."""
        entry = Stamped(stamp, message, time.monotonic())
        if follows(self.latest, stamp):
            self._periods.append(stamp - self.latest)
        self.latest = stamp
        if stamp <= self.decided or (leads and self.waiting and is_rewind(self.waiting[-1].stamp, stamp)):
            # One old stamp is a late message. Two in a row are a bag that loops, or a clock that was set back.
            rewound = leads and bool(self._stale) and follows(self._stale[-1].stamp, stamp)
            self._stale.append(entry)
            self.drop_stale(keep=1 + rewound if leads else _SPARE)
            return rewound
        self.drop_stale()
        self._insert(entry)
        while len(self.waiting) > limit:
            self.waiting.pop(0 if stamp - self.waiting[0].stamp >= self.waiting[-1].stamp - stamp else -1)
            self._counts[UNUSED] += 1
        return False

    def step_to(self, stamp: int) -> int:
        """The time that a new message shows to have passed. A pause of all sensors says nothing of any one."""
        return 0 if self.latest == _NEVER else min(max(stamp - self.latest, 0), 200 * MS)

    def take(self, until: int) -> list[Stamped]:
        count = bisect.bisect_right(self.waiting, until, key=lambda entry: entry.stamp)
        taken, self.waiting, self.decided = self.waiting[:count], self.waiting[count:], max(self.decided, until)
        return taken

    def drop_stale(self, keep: int = 0) -> None:
        while len(self._stale) > keep:
            self._stale.pop(0)
            self._counts[self._late] += 1

    def restart(self) -> None:
        self.decided = _NEVER
        while self._stale:
            self._insert(self._stale.pop())

    def _insert(self, entry: Stamped) -> None:
        if any(waiting.stamp == entry.stamp for waiting in self.waiting):
            self._counts[self._late] += 1
        else:
            bisect.insort(self.waiting, entry, key=lambda waiting: waiting.stamp)


class SweepPairer:
    """Sweeps set the timeline, and the first camera does while the LiDAR is quiet. Only stamps count, never the wall.

    `max_gap_ns` is None for a camera without a LiDAR. `facing` gives, by camera, the nanoseconds from the latest
    sweeps' stamps until the LiDAR faced its way, where that is known. `counts` gets what is left out of the sweeps and
    of the first camera's images. Every message is held for `hold_ns`, so that late ones can still take their place.
    """

    def __init__(
        self,
        cameras: Iterable[str],
        max_gap_ns: int | None,
        counts: Counter[str],
        facing: Callable[[str], int | None] = lambda _: None,
        hold_ns: int = 0,
    ) -> None:
        self._max_gap, self._counts, self._facing, self._hold = max_gap_ns, counts, facing, hold_ns
        self._lidar, self._first = _Stream(counts, LATE_SWEEPS), _Stream(counts, LATE)
        self._cameras = {name: self._first if name == FIRST_CAMERA else _Stream(Counter(), LATE) for name in cameras}
        self._last_sent, self._alone = _NEVER, False

    def add_image(self, stamp: int, image: Message, camera: str = FIRST_CAMERA) -> list[Capture]:
        stream, delay = self._cameras[camera], self._lidar.latest - stamp
        if stream is self._first:
            self._lidar.quiet_ns += stream.step_to(stamp)
        if near := abs(delay) <= MAX_DELAY_NS:  # a camera on another clock is not waited for
            stream.quiet_ns = 0
            stream.delays.append(max(delay, 0))
        leads = stream is self._first and self._lidar_is_quiet
        roomy = near or leads or self._lidar.latest == _NEVER
        return self._release(stream.add(stamp, image, leads, _MAX_WAITING if roomy else _SPARE))

    def add_cloud(self, stamp: int, cloud: Message) -> list[Capture]:
        for camera in self._cameras.values():
            camera.quiet_ns += self._lidar.step_to(stamp)
        self._lidar.quiet_ns = -self._first.delays[-1]  # a late camera has yet to reach this sweep
        return self._release(self._lidar.add(stamp, cloud, leads=True))

    def flush(self) -> list[Capture]:
        """Decide on all that still waits, at the end of a recording."""
        self._lidar.drop_stale()
        self._first.drop_stale()
        return self._drain()

    @property
    def _lidar_is_quiet(self) -> bool:
        return self._max_gap is None or self._lidar.quiet_ns > PATIENCE_NS + self._hold

    @property
    def _first_reach(self) -> int:
        """For the first camera. Unless it is set tighter, a slow LiDAR takes the nearest image, as a 10 Hz one does."""
        gap = self._max_gap or 0
        return gap if gap < _USUAL_GAP_NS else max(gap, self._lidar.period * 6 // 10)

    def _release(self, rewound: bool) -> list[Capture]:
        captures = []
        if rewound:
            captures = self._drain()
            self._last_sent = _NEVER
            for stream in (self._lidar, *self._cameras.values()):
                stream.restart()
        while self._lidar.waiting and (self._lidar_is_quiet or self._is_due(self._lidar.waiting[0].stamp)):
            captures += self._next_sweep()
        if self._lidar_is_quiet and (first := self._first).waiting:
            captures += self._images_alone(first.take(min(first.latest - self._hold, first.waiting[-1].stamp)))
        return captures

    def _drain(self) -> list[Capture]:
        captures = []
        while self._lidar.waiting:
            captures += self._next_sweep()
        captures += self._between_sweeps(self._first.waiting, gap=True)
        for camera in self._cameras.values():
            camera.waiting = []
        return captures

    def _is_due(self, sweep: int) -> bool:
        """Whether no image that is still worth waiting for can change a sweep's capture."""
        age = self._lidar.latest - sweep
        if len(self._lidar.waiting) >= _MAX_WAITING // 2:
            return True
        if (self._hold and age < self._hold) or (self._cameras and not self._lidar.period):
            return False
        for name, camera in self._cameras.items():
            (_, target, latest), best = self._match(name, sweep)
            # The next image comes a period after the last, or hardly sooner.
            soonest = camera.latest + camera.period * 9 // 10
            settled = soonest > (latest if best is None else target + abs(best.stamp - target) - _TIE_NS)
            waited = max(age, camera.quiet_ns - camera.period) - self._hold - max(camera.delays)
            if not settled and waited <= CAMERA_PATIENCE_NS:
                return False
        return True

    def _match(self, name: str, sweep: int) -> tuple[tuple[int, int, int], Stamped | None]:
        """The earliest, the ideal and the latest stamp for a sweep's image, and the best that has come."""
        camera, period, facing = self._cameras[name], self._lidar.period or MAX_INTERVAL_NS, self._facing(name)
        first = camera is self._first
        centre = sweep + (facing if facing is not None else 0 if first else self._first.offset)
        # A tie goes to the nearer stamp, and from then on as it did before, so that jitter flips no pair.
        target = centre + min(max(sweep + camera.offset - centre, -_TIE_NS), _TIE_NS)
        reach = self._first_reach if first else period * 6 // 10
        earliest, latest = centre - reach, min(centre + reach, target + period // 2)
        if first and self._last_sent - MAX_DELAY_NS < sweep:
            earliest = max(earliest, self._last_sent + min(period // 4, 25 * MS))
        fitting = (image for image in camera.waiting if earliest <= image.stamp <= latest)
        return (earliest, target, latest), min(fitting, key=lambda image: abs(image.stamp - target), default=None)

    def _next_sweep(self) -> list[Capture]:
        previous = self._lidar.decided
        (sweep,) = self._lidar.take(self._lidar.waiting[0].stamp)
        if self._alone and 0 <= self._last_sent - sweep.stamp <= MAX_DELAY_NS:  # its image has gone on without it
            self._counts[LATE_SWEEPS] += 1
            return []
        captures, images = [], {}
        for name, camera in self._cameras.items():
            (earliest, _, _), best = self._match(name, sweep.stamp)
            passed = [image for image in camera.take(best.stamp if best else earliest - 1) if image is not best]
            if camera is self._first:
                since, until = sweep.stamp - MAX_DELAY_NS, (best or sweep).stamp - ALONE_INTERVAL_NS
                early = [image for image in passed if since < image.stamp < until]
                self._counts[UNUSED] += len(passed) - len(early)
                captures = self._between_sweeps(early, gap=not follows(previous, sweep.stamp))
            if best:
                images[name] = best
                camera.offsets.append(best.stamp - sweep.stamp)
        stamp, image = sweep.stamp + self._usual_offset(), None
        if FIRST_CAMERA in images:
            stamp, image, _ = images.pop(FIRST_CAMERA)
        elif 0 <= self._last_sent - stamp < MAX_INTERVAL_NS:
            stamp = self._last_sent + self._lidar.period // 4
        self._last_sent, self._alone = stamp, False
        return [*captures, Capture(stamp, image, sweep.message, sweep.stamp - stamp, images, arrived=sweep.arrived)]

    def _usual_offset(self) -> int:
        """Until a sweep has had an image, the next one tells. It starts anew when a clock is found to be off."""
        facing, reach = self._facing(FIRST_CAMERA), min(self._first_reach, self._lidar.period // 2 + _TIE_NS)
        if facing is not None and self._first.offsets and abs(facing - self._first.offset) > reach:
            self._first.offsets.clear()
            self._first.offsets.append(facing)
        if self._first.offsets or not (self._cameras and self._lidar.waiting):
            return self._first.offset
        _, best = self._match(FIRST_CAMERA, following := self._lidar.waiting[0].stamp)
        return best.stamp - following if best else 0

    def _between_sweeps(self, images: list[Stamped], gap: bool) -> list[Capture]:
        """Images that no sweep took go on only where the LiDAR leaves a real gap, and the camera does not."""
        lasting = images and images[-1].stamp - images[0].stamp >= CAMERA_PATIENCE_NS
        if gap and (lasting or self._alone or self._max_gap is None):
            return self._images_alone(images)
        self._counts[UNUSED] += len(images)
        return []

    def _images_alone(self, images: list[Stamped]) -> list[Capture]:
        captures = []
        for stamp, image, arrived in images:
            if self._max_gap is not None and abs(stamp - self._last_sent) < ALONE_INTERVAL_NS:
                self._counts[UNUSED] += 1
            else:
                self._last_sent, self._alone = stamp, True
                captures.append(Capture(stamp, image, arrived=arrived))
        return captures

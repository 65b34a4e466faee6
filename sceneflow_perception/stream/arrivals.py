"""When each input's messages came and what they were stamped, and what that tells of the sensors' clocks."""

import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

SILENCE = 2.0  # seconds without a message before that needs explaining
LATE, UNUSED, BAD = "images late or repeated", "images not needed", "bad messages"
LATE_SWEEPS, IMAGELESS = "sweeps late or repeated", "sweeps without an image"


@dataclass
class InputLog:
    count: int = 0
    times: deque[float] = field(default_factory=lambda: deque(maxlen=30))
    """Of arrival, in seconds."""
    stamps_ns: deque[int] = field(default_factory=lambda: deque(maxlen=30))
    """Those of sweeps have `time_offset` added."""
    alive_since: float = 0.0
    fault: str = ""
    fault_time: float = 0.0
    faulty: bool = False
    """Whether the latest message was bad."""

    @property
    def steps(self) -> list[float]:
        """Seconds from one stamp to the next, for the last three."""
        return [(later - earlier) / 1e9 for earlier, later in pairwise(list(self.stamps_ns)[-4:])]

    @property
    def repeats_stamp(self) -> bool:
        return self.steps == [0, 0, 0]

    def quiet_for(self, now: float) -> float:
        return now - self.times[-1] if self.times else float("inf")

    def rate(self, now: float) -> float:
        if len(self.times) < 2 or self.quiet_for(now) > SILENCE or self.times[-1] <= self.times[0]:
            return 0.0
        return (len(self.times) - 1) / (self.times[-1] - self.times[0])


class Arrivals:
    """`clock` gives seconds: the wall's when live, the recording's in replay."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.inputs: defaultdict[str, InputLog] = defaultdict(InputLog)
        self.counts: Counter[str] = Counter(dict.fromkeys((UNUSED, LATE, IMAGELESS, LATE_SWEEPS, BAD), 0))
        self.others_paired_at: dict[str, float] = {}
        """When each further camera's image last found a sweep."""
        self.clock_offsets: deque[float] = deque(maxlen=9)
        self.pair_gaps: deque[float] = deque(maxlen=30)
        """Seconds from the stamps of the latest paired images to their sweeps'."""
        self.paired_at = -float("inf")
        self._images_at_offset = 0

    @property
    def clock_offset(self) -> float:
        """Seconds that the LiDAR's stamps are ahead of those of the images that arrive with them."""
        return statistics.median(self.clock_offsets) if len(self.clock_offsets) >= 2 else 0.0

    @property
    def nearest_gap(self) -> float:
        """The typical seconds from the nearest image's stamp to a sweep's, whether or not they were paired."""
        images, sweeps = self.inputs["image"].stamps_ns, self.inputs["points"].stamps_ns
        among_images = [stamp for stamp in sweeps if min(images) <= stamp <= max(images)] or sweeps
        gaps = sorted((min((stamp - image for image in images), key=abs) for stamp in among_images), key=abs)
        return gaps[len(gaps) // 2] / 1e9

    def accepted(self, role: str, stamp_ns: int | None) -> None:
        source, camera = self._received(role), self.inputs["image"]
        source.faulty = False
        if stamp_ns is None:
            return
        source.stamps_ns.append(stamp_ns)
        if role == "points" and camera.steps and not camera.faulty:
            # The camera's clock has run on since its last image, by one period at most however a bag is played.
            waited = camera.quiet_for(self.clock())
            if waited < SILENCE / 2 and camera.count > self._images_at_offset:  # a stalled camera tells no time
                self._images_at_offset = camera.count
                self.clock_offsets.append((stamp_ns - camera.stamps_ns[-1]) / 1e9 - min(waited, max(camera.steps)))

    def rejected(self, role: str, reason: str) -> None:
        source = self._received(role)
        source.fault, source.fault_time, source.faulty = reason, self.clock(), True
        self.counts[BAD] += 1

    def paired(self, gap_ns: int) -> None:
        self.paired_at = self.clock()
        self.pair_gaps.append(gap_ns / 1e9)

    def _received(self, role: str) -> InputLog:
        source, now = self.inputs[role], self.clock()
        if source.quiet_for(now) > SILENCE / 2:
            source.alive_since = now
        source.count += 1
        source.times.append(now)
        return source

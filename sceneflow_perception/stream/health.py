"""The diagnostics: figures, and the cause and remedy of silence."""

import re
import statistics
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from sceneflow_perception.estimators.window import MAX_INTERVAL_NS
from sceneflow_perception.stream.pairing import LATE, MAX_DELAY_NS, UNUSED
from sceneflow_perception.stream.settings import Settings

OK, WARN, ERROR = 0, 1, 2  # the levels of diagnostic_msgs
SILENCE = 2.0  # seconds without a message before that needs explaining
MEMORY = 5.0  # seconds for which a passing fault stays in the report

PUBLISHED, DROPPED, FAILED, BAD = "results published", "frames dropped", "frames failed", "bad messages"
RECEIVED = "inputs received"


@dataclass(frozen=True)
class Problem:
    key: str
    """The same for as long as the cause is, while figures in `text` may change."""
    text: str
    level: int = WARN

    @property
    def gist(self) -> str:
        """The text without its figures."""
        return re.sub(r"[-+]?[\d.]+", "", self.text)


@dataclass(frozen=True)
class Report:
    level: int
    message: str
    values: dict[str, str]
    problems: tuple[str, ...]
    """Each with its cause and remedy, worst first."""
    fresh: tuple[str, ...]
    """The problems that the previous report did not have: those to log."""


@dataclass
class _Input:
    count: int = 0
    arrivals: deque[float] = field(default_factory=lambda: deque(maxlen=30))
    alive_since: float = 0.0
    steps: deque[float] = field(default_factory=lambda: deque(maxlen=3))
    """Seconds from one stamp to the next."""
    stamp_ns: int | None = None
    fault: str = ""
    fault_time: float = 0.0
    faulty: bool = False
    """Whether the latest message was bad."""

    @property
    def stuck(self) -> bool:
        return len(self.steps) == self.steps.maxlen and not any(self.steps)


class Health:
    """Any thread may call any method. `clock` gives seconds: the wall's when live, the recording's in replay."""

    def __init__(
        self, settings: Settings, topics: Mapping[str, str], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._settings, self._topics, self._clock = settings, topics, clock
        self._lock = threading.Lock()
        self._inputs: defaultdict[str, _Input] = defaultdict(_Input)
        self._counts: Counter[str] = Counter(dict.fromkeys((PUBLISHED, DROPPED, FAILED, UNUSED, LATE, BAD), 0))
        self._facts: dict[str, str] = {}
        self._gaps: deque[float] = deque(maxlen=30)
        self._skews: deque[float] = deque(maxlen=9)
        self._images_at_skew = 0
        self._latencies: deque[float] = deque(maxlen=30)
        self._started: float | None = None
        self._paired_at = -float("inf")
        self._recent: dict[str, tuple[float, Problem]] = {}
        self._reported: set[str] = set()

    @property
    def has_paired(self) -> bool:
        return bool(self._gaps)

    @property
    def skew(self) -> float:
        """Seconds that the LiDAR's stamps are ahead of those of the images that arrive with them."""
        with self._lock:
            return statistics.median(self._skews) if len(self._skews) >= 2 else 0.0

    def describe(self, name: str, value: str) -> None:
        with self._lock:
            self._facts[name] = value

    def count(self, name: str, number: int = 1) -> None:
        with self._lock:
            self._counts[name] += number

    def dropped(self, number: int = 1) -> None:
        """Windows that gave way to a newer one."""
        self.count(DROPPED, number)

    def published(self, latency: float | None = None) -> None:
        with self._lock:
            self._counts[PUBLISHED] += 1
            if latency is not None:
                self._latencies.append(latency)

    def received(self, role: str) -> None:
        with self._lock:
            source, now = self._inputs[role], self._clock()
            if self._quiet_for(role, now) > SILENCE / 2:
                source.alive_since = now
            source.count += 1
            source.arrivals.append(now)

    def accepted(self, role: str, stamp_ns: int | None) -> None:
        """`stamp_ns` is that of an image, or of a sweep with `time_offset` added."""
        with self._lock:
            source, camera = self._inputs[role], self._inputs["image"]
            source.faulty = False
            if stamp_ns is None:
                return
            if source.stamp_ns is not None:
                source.steps.append((stamp_ns - source.stamp_ns) / 1e9)
            source.stamp_ns = stamp_ns
            if role == "points" and camera.stamp_ns is not None and camera.steps and not camera.faulty:
                # The camera's clock has run on since its last image, by one period at most however a bag is played.
                waited, period = self._quiet_for("image", self._clock()), max(camera.steps)
                if waited < SILENCE / 2 and camera.count > self._images_at_skew:  # a stalled camera tells no time
                    self._images_at_skew = camera.count
                    self._skews.append((stamp_ns - camera.stamp_ns) / 1e9 - min(waited, period))

    def rejected(self, role: str, reason: str) -> None:
        with self._lock:
            source = self._inputs[role]
            source.fault, source.fault_time, source.faulty = reason, self._clock(), True
            self._counts[BAD] += 1

    def paired(self, gap_ns: int) -> None:
        with self._lock:
            self._paired_at = self._clock()
            self._gaps.append(gap_ns / 1e9)

    def processed(self, problems: Iterable[Problem]) -> None:
        """What was wrong with the latest window. It stands until the next, and for a while at least."""
        with self._lock:
            now = self._clock()
            self._recent = {key: entry for key, entry in self._recent.items() if 0 <= now - entry[0] < SILENCE}
            self._recent |= {problem.key: (now, problem) for problem in problems}

    def input_problems(self, publishers: Mapping[str, int] | None = None) -> list[Problem]:
        """What is wrong with the messages now. `publishers` counts those of each role's topic, where that is known."""
        with self._lock:
            now = self._clock()
            self._started = now if self._started is None else self._started
            if now - self._started < SILENCE:
                return list(self._faults(now))
            return [*self._silences(now, publishers or {}), *self._timing(now), *self._faults(now)]

    def report(self, publishers: Mapping[str, int] | None = None) -> Report:
        """The diagnostics. Call it about once a second."""
        problems = self.input_problems(publishers)
        with self._lock:
            problems += [problem for _, problem in self._recent.values()]
            problems.sort(key=lambda problem: -problem.level)
            fresh = tuple(problem.text for problem in problems if problem.gist not in self._reported)
            self._reported = {problem.gist for problem in problems}
            values, idle = self._values(self._clock()), not self._counts[PUBLISHED]
        texts = tuple(problem.text for problem in problems)
        message = " | ".join(texts) or ("waiting for the first frames" if idle else "running")
        return Report(problems[0].level if problems else OK, message, values, texts, fresh)

    def _topic(self, role: str) -> str:
        return self._topics.get(role, role)

    def _quiet_for(self, role: str, now: float) -> float:
        arrivals = self._inputs[role].arrivals
        return now - arrivals[-1] if arrivals else float("inf")

    def _faults(self, now: float) -> Iterable[Problem]:
        for role, source in self._inputs.items():
            if source.faulty or (source.fault and now - source.fault_time < MEMORY):
                blocking = source.faulty and role in ("image", "camera_info", "points")
                yield Problem(f"bad {role}", f"{self._topic(role)}: {source.fault}", ERROR if blocking else WARN)
            if source.stuck:
                text = f"{self._topic(role)} repeats the stamp {(source.stamp_ns or 0) / 1e9:.3f}; check its clock"
                yield Problem(f"stuck {role}", f"{text}, and that /clock runs if it uses simulated time", ERROR)

    def _silences(self, now: float, publishers: Mapping[str, int]) -> Iterable[Problem]:
        needed = ["image", "points"] if self._settings.mode == "camlidar" else ["image"]
        if not (self._settings.calibration or self._inputs["camera_info"].count):
            needed.append("camera_info")
        for role in needed:
            topic, quiet = self._topic(role), self._quiet_for(role, now)
            if quiet < SILENCE:
                continue
            if publishers.get(role) == 0:
                text = f"no publisher on {topic}; start the driver, or remap `{role}` to its topic"
            elif self._inputs[role].count:
                text = f"{topic} stopped {quiet:.0f} s ago; check its driver and the link to it"
            else:
                text = f"no message on {topic}; check its driver, its QoS and, for large messages, the DDS buffers"
            if role == "camera_info":
                text = f"no CameraInfo: {text}, or set `calibration` to a file"
            flow_only = role == "points" and self._quiet_for("image", now) < SILENCE
            text += " (meanwhile there is optical flow only)" * flow_only
            yield Problem(f"silent {role}", text, WARN if flow_only else ERROR)

    def _timing(self, now: float) -> Iterable[Problem]:
        camera, lidar = self._inputs["image"], self._inputs["points"]
        if len(camera.steps) >= 2 and (step := min(camera.steps)) > MAX_INTERVAL_NS / 1e9:
            text = f"images are {step:.1f} s apart, and results need under {MAX_INTERVAL_NS / 1e9} s"
            yield Problem("slow", f"{text}; raise the camera's rate, or the DDS buffers if messages are lost", ERROR)
        both_alive = max(self._quiet_for("image", now), self._quiet_for("points", now)) < SILENCE / 2
        if len(self._skews) < 3 or not both_alive or any(each.faulty or each.stuck for each in (camera, lidar)):
            return
        skew = statistics.median(self._skews)
        unpaired = now - max(self._paired_at, camera.alive_since, lidar.alive_since) > SILENCE
        if abs(skew) > self._settings.max_delay:
            yield Problem("clocks", clock_advice(skew, self._settings.time_offset), ERROR if unpaired else WARN)
        elif unpaired:
            text = f"no image and sweep have matching stamps (the LiDAR's are about {skew:+.3f} s off)"
            yield Problem("unpaired", f"{text}; set `time_offset`, raise `max_stamp_gap`, or use sync nearest", ERROR)

    def _rate(self, role: str, now: float) -> float:
        arrivals = self._inputs[role].arrivals
        if len(arrivals) < 2 or self._quiet_for(role, now) > SILENCE or arrivals[-1] <= arrivals[0]:
            return 0.0
        return (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])

    def _values(self, now: float) -> dict[str, str]:
        values = dict(self._facts)
        for role in ("image", "points" if self._settings.mode == "camlidar" else "odom"):
            values[f"{role} rate (Hz)"] = f"{self._rate(role, now):.1f}"
        if self._gaps:
            values["stamp gap (ms)"] = f"{statistics.median(self._gaps) * 1e3:.1f}"
        if self._latencies:
            values["latency (ms)"] = f"{statistics.median(self._latencies) * 1e3:.0f}"
            values["worst latency (ms)"] = f"{max(self._latencies) * 1e3:.0f}"
        values["images received"] = str(self._inputs["image"].count)
        values[RECEIVED] = " ".join(sorted(role for role, source in self._inputs.items() if source.count))
        return values | {name: str(number) for name, number in self._counts.items()}


def clock_advice(skew: float, time_offset: float) -> str:
    """`skew` is how far the LiDAR's stamps, with `time_offset` added, are ahead of the camera's."""
    cause = f"the LiDAR's stamps are {abs(skew):.2f} s {'ahead of' if skew > 0 else 'behind'} the camera's"
    remedy = f"put both on one clock or set `time_offset` to about {time_offset - skew:.2f}"
    if Settings.max_delay < abs(skew) <= MAX_DELAY_NS / 1e9:
        return f"{cause}; {remedy}, or raise `max_delay` if that is a delay in transport"
    return f"{cause}; {remedy}"

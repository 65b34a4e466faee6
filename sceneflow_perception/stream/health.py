"""A live pipeline's diagnostics. They only listen: nothing that is estimated or published depends on them."""

import statistics
import threading
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass

from sceneflow_perception.calibration.estimate import CalibrationEstimate
from sceneflow_perception.problems import Problem
from sceneflow_perception.stream.arrivals import SILENCE
from sceneflow_perception.stream.input_check import InputCheck, Link
from sceneflow_perception.stream.pipeline import Outcome, Pipeline
from sceneflow_perception.stream.settings import role_of

PUBLISHED, DROPPED, FAILED = "results published", "frames dropped", "frames failed"
RECEIVED = "inputs received"


@dataclass(frozen=True)
class Report:
    problems: list[Problem]
    """Worst first."""
    values: dict[str, str]


class Health:
    """`processed` may be called from any thread, and the rest from the one that adds messages to the pipeline."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._arrivals = pipeline, pipeline.synchroniser.arrivals
        self._input_check = InputCheck(self._arrivals, pipeline.settings, pipeline.topics)
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter(dict.fromkeys((PUBLISHED, DROPPED, FAILED), 0))
        self._facts = {"estimator": pipeline.choice.name, "device": pipeline.choice.device}
        self._calibration: dict[str, str] = {}
        self._latencies: deque[float] = deque(maxlen=30)
        self._recent: dict[str, tuple[float, Problem]] = {}

    def dropped(self) -> None:
        """A window gave way to a newer one."""
        with self._lock:
            self._counts[DROPPED] += 1

    def processed(self, outcome: Outcome, latency: float) -> None:
        """Its problems stand until the next window, and for a while at least."""
        result, now, estimator = outcome.result, self._arrivals.clock(), self._pipeline.estimator
        with self._lock:
            self._recent = {code: entry for code, entry in self._recent.items() if now - entry[0] < SILENCE}
            self._recent |= {problem.code: (now, problem) for problem in outcome.problems}
            self._counts[FAILED if result is None else PUBLISHED] += 1
            if result is not None:
                self._latencies.append(latency)
                self._facts["scale from"] = result.flow.scale_source
                if result.share_in_view is not None:
                    self._facts["points in view (%)"] = f"{100 * result.share_in_view:.1f}"
                self._calibration = _calibration_values(estimator.calibration)
                if estimator.sweeps_come_deskewed or "deskewed by" in self._facts:
                    self._facts["deskewed by"] = "the driver" if estimator.sweeps_come_deskewed else "point times"
                if estimator.device != "cpu":
                    self._facts["gpu path"] = estimator.gpu_path

    def report(self, links: Mapping[str, Link] | None = None) -> Report:
        problems = self._input_check.problems(links)
        with self._lock:
            problems += [problem for _, problem in self._recent.values()]
            return Report(sorted(problems, key=lambda problem: -problem.level), self._values())

    def _values(self) -> dict[str, str]:
        values, inputs, now = self._facts | self._calibration, self._arrivals.inputs, self._arrivals.clock()
        settings = self._pipeline.settings
        for role in sorted(settings.inputs - {"camera_info"} | {role_of("image", name) for name in settings.cameras}):
            values[f"{role} rate (Hz)"] = f"{inputs[role].rate(now):.1f}"
        if gaps := self._arrivals.pair_gaps:
            values["stamp gap (ms)"] = f"{statistics.median(gaps) * 1e3:.1f}"
        if self._latencies:
            values["latency (ms)"] = f"{statistics.median(self._latencies) * 1e3:.0f}"
            values["worst latency (ms)"] = f"{max(self._latencies) * 1e3:.0f}"
        for role, name in (("image", "images received"), ("points", "sweeps received")):
            if role in settings.inputs:
                values[name] = str(inputs[role].count)
        values[RECEIVED] = " ".join(sorted(role for role, source in inputs.items() if source.count))
        return values | {name: str(number) for name, number in (*self._counts.items(), *self._arrivals.counts.items())}


def _calibration_values(estimates: Mapping[str, CalibrationEstimate]) -> dict[str, str]:
    """Only what the motion so far has told."""
    values = {}
    for name, each in estimates.items():
        if each.tells_rotation or any(each.applied.rotation):
            values[role_of("rotation error (deg)", name)] = f"{each.degrees:.2f}"
        if each.tells_time_offset or each.applied.time_offset:
            values[role_of("time offset error (ms)", name)] = f"{each.measured.time_offset * 1e3:.0f}"
    return values

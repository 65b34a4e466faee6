"""What was measured, as a table and as JSON."""

import json
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from resource import struct_rusage
from typing import Any

import numpy as np

FORMAT_VERSION = 1
HEADING = f"{'milliseconds':30}{'median':>10}{'99 %':>10}{'CPU':>10}{'runs':>6}"


@dataclass(frozen=True)
class Stage:
    median_ms: float
    p99_ms: float
    cpu_ms: float | None
    """The median of all threads' time together, which other programs change far less than the time on the clock."""
    runs: int

    @classmethod
    def of(cls, seconds: np.ndarray) -> "Stage":
        """From N×2 seconds on the clock and of the CPU, or from N×1 on the clock."""
        clock, *cpu = 1000 * np.transpose(seconds)
        median, p99 = np.percentile(clock, [50, 99]).round(3).tolist()
        return cls(median, p99, round(float(np.median(cpu)), 3) if cpu else None, len(clock))


@dataclass(frozen=True)
class Measurement:
    interface: str
    estimator: str | None
    size: str | None
    stages: dict[str, Stage]
    device: str | None = None
    memory_mb: float | None = None
    """The peak of resident memory."""
    gpu_memory_mb: float | None = None
    """The peak of what torch allocated."""
    notes: tuple[str, ...] = ()

    def text(self) -> str:
        title = [self.interface, self.estimator and f"{self.estimator} on {self.device}", self.size]
        title += [f"peak memory {self.memory_mb:.0f} MB"] if self.memory_mb else []
        title += [f"{self.gpu_memory_mb:.0f} MB on the GPU"] if self.gpu_memory_mb else []
        lines = [", ".join(filter(None, title))]
        for name, stage in self.stages.items():
            cpu = "" if stage.cpu_ms is None else f"{stage.cpu_ms:.1f}"
            lines.append(f"  {name:28}{stage.median_ms:10.1f}{stage.p99_ms:10.1f}{cpu:>10}{stage.runs:6}")
        return "\n".join([*lines, *(f"  ({note})" for note in self.notes)])


def summarise(seconds: Mapping[str, np.ndarray]) -> dict[str, Stage]:
    return {name: Stage.of(laps) for name, laps in seconds.items()}


def peak_memory_mb(usage: struct_rusage) -> float:
    return round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6, 1)


def as_json(hardware: Mapping[str, Any], settings: Mapping[str, Any], measurements: Iterable[Measurement]) -> str:
    content = {"version": FORMAT_VERSION, "hardware": hardware, "settings": settings}
    return json.dumps(content | {"measurements": [asdict(each) for each in measurements]}, indent=2) + "\n"

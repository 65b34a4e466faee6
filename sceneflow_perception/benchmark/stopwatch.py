"""Collecting the stages' times over a repeated piece of work."""

import time

import numpy as np

from sceneflow_perception.timers import Lap

MIN_LAPS = 5


class Stopwatch:
    """Collects laps until `seconds` have passed since the first."""

    def __init__(self, seconds: float) -> None:
        self._laps: list[Lap] = []
        self._seconds, self._deadline = seconds, np.inf

    @property
    def finished(self) -> bool:
        return len(self._laps) > MIN_LAPS and time.perf_counter() >= self._deadline

    def add(self, lap: Lap) -> None:
        self._laps.append(lap)
        self._deadline = min(self._deadline, time.perf_counter() + self._seconds)

    def stages(self) -> dict[str, np.ndarray]:
        """Each stage's N×2 seconds. The first lap is left out: it pays for allocations and compiling."""
        laps = self._laps[1:]
        names = dict.fromkeys(name for lap in laps for name in lap)
        return {name: np.array([lap.get(name, np.zeros(2)) for lap in laps]) for name in names}

"""Timing the stages of a repeated piece of work from outside, so that the timed code knows nothing of it."""

import pkgutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any
from unittest.mock import patch

import numpy as np

MIN_LAPS = 5


class Stopwatch:
    """Collects laps until `seconds` have passed. A stage that is entered several times in a lap counts their sum."""

    def __init__(self, seconds: float) -> None:
        self.lap: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
        """The seconds of each stage so far in this lap: on the clock, and of all the process's threads together."""
        self._laps: list[dict[str, np.ndarray]] = []
        self._seconds, self._deadline = seconds, np.inf

    @property
    def finished(self) -> bool:
        return len(self._laps) > MIN_LAPS and time.perf_counter() >= self._deadline

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        spent, start = self.lap[name], _clocks()
        yield
        spent += _clocks() - start

    @contextmanager
    def watching(self, stages: Mapping[str, Sequence[str]]) -> Iterator[None]:
        """Count every call of the functions with these dotted names towards their stage."""
        with ExitStack() as stack:
            for name, targets in stages.items():
                for target in targets:
                    stack.enter_context(patch(target, self.timed(name, pkgutil.resolve_name(target))))
            yield

    def timed(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self.stage(name):
                return function(*args, **kwargs)

        return call

    def end_lap(self, *, keep: bool = True) -> None:
        if keep:
            self._laps.append(dict(self.lap))
            self._deadline = min(self._deadline, time.perf_counter() + self._seconds)
        self.lap.clear()

    def stages(self) -> dict[str, np.ndarray]:
        """Each stage's N×2 seconds. The first lap is left out: it pays for allocations and compiling."""
        laps = self._laps[1:]
        names = dict.fromkeys(name for lap in laps for name in lap)
        return {name: np.array([lap.get(name, np.zeros(2)) for lap in laps]) for name in names}


def _clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])

"""The time that each stage takes. Nothing is measured unless a caller is `recording`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

Lap = dict[str, np.ndarray]
"""By stage, its seconds on the clock and of all the process's threads together."""

_recording: ContextVar[Lap | None] = ContextVar("recording", default=None)


@contextmanager
def recording() -> Iterator[Lap]:
    """The stages that this thread goes through within the block."""
    token = _recording.set(lap := {})  # type: ignore[var-annotated]
    try:
        yield lap
    finally:
        _recording.reset(token)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Count a block, or each call of a function that this decorates, less the stages within it."""
    if (lap := _recording.get()) is None:
        yield
        return
    spent, start = lap.setdefault(name, np.zeros(2)), _unclaimed(lap)
    yield
    spent += _unclaimed(lap) - start


def _unclaimed(lap: Lap) -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()]) - sum(lap.values())

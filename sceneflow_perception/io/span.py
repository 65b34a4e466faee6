"""A part of a recording."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from sceneflow_perception.errors import SceneFlowError

Item = TypeVar("Item")
_JITTER = 0.005  # seconds, so that a frame that is stamped a little early counts for its round time


@dataclass(frozen=True)
class Span:
    start: float = 0.0
    """Seconds after the recording's first result."""
    duration: float = math.inf

    def __post_init__(self) -> None:
        if not 0 <= self.start < math.inf:
            raise SceneFlowError(f"--start is in seconds from the recording's start, 0 or more; got {self.start}")
        if not self.duration > 0:
            raise SceneFlowError(f"--duration is in seconds, above 0; got {self.duration}")

    def select(
        self, items: Iterable[Item], stamp_ns: Callable[[Item], int], first_ns: int | None = None
    ) -> Iterator[Item]:
        """Those within it. It reads no further than it must. Where stamps jump back, time goes on from there.

        `first_ns` is the stamp of the recording's first item, if that has been skipped.
        """
        elapsed, last, found = _JITTER, first_ns, False
        for item in items:
            now = stamp_ns(item)
            elapsed, last = elapsed + (0 if last is None else max(now - last, 0) / 1e9), now
            if elapsed >= self.start + self.duration and (found or self.start):
                if found:
                    return
                raise SceneFlowError(f"the next result after --start is at {elapsed:.2f} s; give a longer --duration")
            if elapsed >= self.start:
                found = True
                yield item
        if last is not None and not found:
            raise SceneFlowError(f"the last result is at {elapsed - _JITTER:.1f} s; choose an earlier --start")


WHOLE = Span()

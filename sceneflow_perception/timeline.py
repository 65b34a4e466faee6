"""The rules of time: which frames belong to one run, and which of them an estimator looks at together."""

import statistics
from collections import deque
from itertools import pairwise
from typing import Generic, TypeVar

from sceneflow_perception.errors import SceneFlowError

MS = 1_000_000
INTERVAL_NS = 100 * MS  # what both networks were trained on
MIN_INTERVAL_NS = MS // 4  # closer stamps are in micro- or milliseconds
MAX_INTERVAL_NS = 550 * MS  # frames further apart have too little in common
MAX_DELAY_NS = 2000 * MS  # no message is later than this: streams further apart are on different clocks
MAX_UNEVENNESS = 1.3  # longer over shorter interval; three-frame fusion assumes that they are equal

Item = TypeVar("Item")


def follows(earlier_ns: int, later_ns: int) -> bool:
    """Whether a stamp continues the run of an earlier one. It does not after a gap, or when time goes backwards."""
    return 0 < later_ns - earlier_ns <= MAX_INTERVAL_NS


def is_rewind(latest_ns: int, stamp_ns: int) -> bool:
    """Whether a stamp is too old for a late message, so that a bag has looped or a clock was set back."""
    return stamp_ns < latest_ns - MAX_DELAY_NS


def check_interval(earlier_ns: int, later_ns: int) -> None:
    """Raise unless two frames' stamps give an interval that a velocity can be taken over."""
    if later_ns == earlier_ns:
        raise SceneFlowError(f"two frames carry the stamp {later_ns} ns; velocities need the time between")
    if later_ns < earlier_ns:
        raise SceneFlowError(f"a frame at {later_ns} ns comes after one at {earlier_ns} ns; give the oldest first")
    if later_ns - earlier_ns < MIN_INTERVAL_NS:
        raise SceneFlowError(f"two frames are only {later_ns - earlier_ns} ns apart; give stamp_ns in nanoseconds")


class Timeline(Generic[Item]):
    """A sliding window over a stream: the newest `size` evenly spaced items of the present run.

    With `thin`, a fast stream is reduced to frames about 0.1 s apart.
    """

    def __init__(self, size: int, *, thin: bool) -> None:
        self._size = size
        self._thin = thin
        self._chosen: deque[tuple[int, Item]] = deque(maxlen=size)
        self._periods_ns: deque[int] = deque(maxlen=9)
        self.last_stamp_ns: int | None = None

    def clear(self) -> None:
        self._chosen.clear()
        self._periods_ns.clear()
        self.last_stamp_ns = None

    def push(self, stamp_ns: int, item: Item) -> tuple[Item, ...] | None:
        """The window that `item` completes, oldest first, if any. A repeated stamp is ignored."""
        if stamp_ns == self.last_stamp_ns:
            return None
        if self.last_stamp_ns is not None and follows(self.last_stamp_ns, stamp_ns):
            self._periods_ns.append(stamp_ns - self.last_stamp_ns)
        else:
            self.clear()
        self.last_stamp_ns = stamp_ns
        if self._thin and self._chosen and stamp_ns - self._chosen[-1][0] < self._shortest_interval_ns():
            return None
        self._chosen.append((stamp_ns, item))
        if len(self._chosen) < self._size:
            return None
        stamps, items = zip(*self._chosen, strict=True)
        intervals = [later - earlier for earlier, later in pairwise(stamps)]
        return items if max(intervals) <= MAX_UNEVENNESS * min(intervals) else None

    def _shortest_interval_ns(self) -> float:
        period = statistics.median_low(self._periods_ns)
        # Rounding at 0.6 keeps 15 and 25 Hz from flipping between two strides with their jitter.
        stride = max(1, int(INTERVAL_NS / period + 0.4))
        return (stride - 0.5) * period

"""Choosing, from a stream of any rate, the frames that an estimator looks at together."""

import statistics
from collections import deque
from itertools import pairwise
from typing import Generic, TypeVar

INTERVAL_NS = 100_000_000  # what both networks were trained on
MAX_INTERVAL_NS = 550_000_000  # frames further apart have too little in common
MAX_UNEVENNESS = 1.3  # longer over shorter interval; three-frame fusion assumes that they are equal

Item = TypeVar("Item")


class FrameWindow(Generic[Item]):
    """The newest `size` evenly spaced items. It starts afresh after a gap, or when time runs backwards.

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
        if self.last_stamp_ns is not None and 0 < stamp_ns - self.last_stamp_ns <= MAX_INTERVAL_NS:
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

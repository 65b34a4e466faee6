"""Matching messages with message_filters, for `sync` approximate and exact and for the visualizer."""

from collections import deque
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import message_filters

from sceneflow_perception.settings.specs import FIRST_CAMERA
from sceneflow_perception.stream.messages import Message, rclpy_messages, stamp_ns
from sceneflow_perception.stream.pairing import Capture, Stamped, SweepPairer

_QUEUE = 30
_LAST_STAMP_NS = 2**31 * 1_000_000_000  # that a message can hold


def forget_later_stamps(message: Message, queue: dict[int, Any]) -> None:
    """A full queue drops its lowest stamp, so what a looping bag left in it would push out every new message."""
    for stamp in [stamp for stamp in queue if stamp > stamp_ns(message)]:
        del queue[stamp]


class FilterPairer(SweepPairer):
    """One of message_filters' policies chooses each sweep's image of the first camera. It is given only the stamps."""

    def __init__(self, policy: str, cameras: Iterable[str], max_gap_ns: int, *details: Any) -> None:
        super().__init__(cameras, max_gap_ns, *details)
        self._filters = message_filters.SimpleFilter(), message_filters.SimpleFilter()
        if policy == "exact":
            self._reach, self._matcher = 0, message_filters.TimeSynchronizer(self._filters, _QUEUE)
        else:
            self._reach = max_gap_ns
            self._matcher = message_filters.ApproximateTimeSynchronizer(self._filters, _QUEUE, max_gap_ns / 1e9)
        self._pairs: deque[tuple[int, int]] = deque(maxlen=_QUEUE)
        self._matcher.registerCallback(lambda image, cloud: self._pairs.append((stamp_ns(cloud), stamp_ns(image))))

    def add_image(self, stamp: int, image: Message, camera: str = FIRST_CAMERA) -> list[Capture]:
        if camera == FIRST_CAMERA:
            self._signal(0, stamp)
        return super().add_image(stamp, image, camera)

    def add_cloud(self, stamp: int, cloud: Message) -> list[Capture]:
        self._signal(1, stamp)
        return super().add_cloud(stamp, cloud)

    def _signal(self, index: int, stamp: int) -> None:
        if 0 <= stamp < _LAST_STAMP_NS:
            stamped = SimpleNamespace(header=rclpy_messages().header(stamp, ""))
            forget_later_stamps(stamped, self._matcher.queues[index])
            self._filters[index].signalMessage(stamped)

    def _match(self, name: str, sweep: int) -> tuple[tuple[int, int, int], Stamped | None]:
        if name != FIRST_CAMERA:
            return super()._match(name, sweep)
        chosen = dict(self._pairs).get(sweep)
        image = next((image for image in self._first.waiting if image.stamp == chosen), None)
        return (sweep - self._reach, chosen or sweep, sweep + self._reach), image

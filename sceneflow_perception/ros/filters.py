"""Matching messages with message_filters, for `sync` approximate and exact and for the visualizer."""

from types import SimpleNamespace
from typing import Any

import message_filters

from sceneflow_perception.stream.messages import Message, rclpy_messages, stamp_ns
from sceneflow_perception.stream.pairing import ALONE_INTERVAL_NS, PATIENCE_NS, Capture
from sceneflow_perception.timeline import MAX_DELAY_NS

_QUEUE = 30
_LAST_STAMP_NS = 2**31 * 1_000_000_000  # that a message can hold


def forget_later_stamps(message: Message, queue: dict[int, Any]) -> None:
    """A full queue drops its lowest stamp, so what a looping bag left in it would push out every new message."""
    for stamp in [stamp for stamp in queue if stamp > stamp_ns(message)]:
        del queue[stamp]


class FilterPairer:
    """A `Pairer` with one of message_filters' policies. Images go on alone while that is silent."""

    def __init__(self, policy: str, max_gap: float) -> None:
        self._filters = message_filters.SimpleFilter(), message_filters.SimpleFilter()
        if policy == "exact":
            self._matcher = message_filters.TimeSynchronizer(self._filters, _QUEUE)
        else:
            self._matcher = message_filters.ApproximateTimeSynchronizer(self._filters, _QUEUE, max_gap)
        self._matcher.registerCallback(self._on_match)
        self._messages = rclpy_messages()
        self._matched: list[Capture] = []
        self._latest_image = self._last_sent = 0
        self._since_cloud_ns = self._since_pair_ns = 0  # by the camera's stamps

    def add_image(self, stamp: int, image: Message) -> list[Capture]:
        step, self._latest_image = min(max(stamp - self._latest_image, 0), PATIENCE_NS // 3), stamp
        self._since_cloud_ns += step
        self._since_pair_ns += step
        captures = self._signal(0, stamp, image)
        silent = self._since_cloud_ns > PATIENCE_NS or self._since_pair_ns > MAX_DELAY_NS
        if silent and abs(stamp - self._last_sent) >= ALONE_INTERVAL_NS:
            self._last_sent = stamp
            captures.append(Capture(stamp, image))
        return captures

    def add_cloud(self, stamp: int, cloud: Message) -> list[Capture]:
        self._since_cloud_ns = 0
        return self._signal(1, stamp, cloud)

    def flush(self) -> list[Capture]:
        return []

    def _signal(self, index: int, stamp: int, message: Message) -> list[Capture]:
        self._matched = []
        if 0 <= stamp < _LAST_STAMP_NS:
            restamped = SimpleNamespace(header=self._messages.header(stamp, ""), message=message)
            forget_later_stamps(restamped, self._matcher.queues[index])
            self._filters[index].signalMessage(restamped)
        return self._matched

    def _on_match(self, image: SimpleNamespace, cloud: SimpleNamespace) -> None:
        self._since_pair_ns, self._last_sent = 0, stamp_ns(image)
        self._matched.append(Capture(stamp_ns(image), image.message, cloud.message, stamp_ns(cloud) - stamp_ns(image)))

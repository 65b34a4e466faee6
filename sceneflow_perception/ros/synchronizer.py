"""Pairing images and sweeps with message_filters, for `sync` approximate and exact."""

from collections.abc import Callable
from types import SimpleNamespace

import message_filters

from sceneflow_perception.stream.intake import Intake, Window
from sceneflow_perception.stream.messages import Message, rclpy_messages, stamp_ns
from sceneflow_perception.stream.settings import Settings

_QUEUE = 30
_RESTART_NS = 500_000_000
_LAST_STAMP_NS = 2**31 * 1_000_000_000  # that a message can hold


class Synchronizer:
    """Takes the place of `Intake.add`."""

    def __init__(self, policy: str, settings: Settings, intake: Intake) -> None:
        self._policy, self._settings, self._intake = policy, settings, intake
        self._offsets_ns = {"image": 0, "points": round(settings.time_offset * 1e9)}
        self._messages = rclpy_messages()
        self._windows: list[Window] = []
        self._restart()

    def add(self, role: str, message: Message) -> list[Window]:
        self._windows = self._intake.observe(role, message)
        if role in self._offsets_ns and 0 <= (stamp := stamp_ns(message) + self._offsets_ns[role]) < _LAST_STAMP_NS:
            # Full queues drop their lowest stamp, so after a bag loops they would drop every new message.
            if stamp < self._latest.get(role, 0) - _RESTART_NS:
                self._restart()
            self._latest[role] = max(stamp, self._latest.get(role, 0))
            self._inputs[role](SimpleNamespace(header=self._messages.header(stamp, ""), message=message))
        return self._windows

    def _restart(self) -> None:
        filters = {role: message_filters.SimpleFilter() for role in self._offsets_ns}
        if self._policy == "exact":
            matcher = message_filters.TimeSynchronizer(list(filters.values()), _QUEUE)
        else:
            slop = self._settings.max_stamp_gap
            matcher = message_filters.ApproximateTimeSynchronizer(list(filters.values()), _QUEUE, slop)
        matcher.registerCallback(self._matched)
        self._inputs: dict[str, Callable[[Message], None]] = {role: f.signalMessage for role, f in filters.items()}
        self._latest: dict[str, int] = {}

    def _matched(self, image: SimpleNamespace, cloud: SimpleNamespace) -> None:
        self._windows += self._intake.add_pair(image.message, cloud.message)

"""An active flow node's subscriptions, and the hand-over of their newest window to the thread that estimates."""

import importlib.util
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from rclpy.node import Node

from sceneflow_perception.ros.session import every
from sceneflow_perception.ros.subscriptions import MatchingSubscription, subscribe_to_tf
from sceneflow_perception.stream.formats import ROLE_TYPES
from sceneflow_perception.stream.health import Health
from sceneflow_perception.stream.messages import Message
from sceneflow_perception.stream.pipeline import Pipeline
from sceneflow_perception.stream.settings import split_role
from sceneflow_perception.stream.synchroniser import Captures

HAS_TF = importlib.util.find_spec("tf2_msgs") is not None
# Deep enough that DDS drops nothing uncounted. Taking a message is cheap, so the queues add no latency.
_DEPTHS = {"image": 30, "camera_info": 30, "points": 30, "odom": 200}
_MATCH_PERIOD_S = 0.2


class Inputs:
    def __init__(self, node: Node, topics: Mapping[str, str], pipeline: Pipeline) -> None:
        self.health = Health(pipeline)
        self._node, self._synchroniser = node, pipeline.synchroniser
        self._changed = threading.Condition()
        self._waiting: Captures | None = None
        self._taken = False
        self._tf = subscribe_to_tf(node, self._receive) if HAS_TF else []
        kinds = {role: split_role(role)[0] for role in topics}
        self.subscriptions = {
            role: MatchingSubscription(
                node,
                topic,
                ROLE_TYPES[kinds[role]],
                partial(self._receive, role),
                _DEPTHS[kinds[role]],
                wants_latched=kinds[role] == "camera_info",
                reject=partial(self._synchroniser.arrivals.rejected, role),
            )
            for role, topic in topics.items()
        }
        self._timer = every(node, _MATCH_PERIOD_S, self._match)

    @property
    def in_progress(self) -> int:
        """Windows that wait, or are being worked on."""
        with self._changed:
            return (self._waiting is not None) + self._taken

    @contextmanager
    def newest_window(self, timeout: float) -> Iterator[Captures | None]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting, timeout)
            window, self._waiting = self._waiting, None
            self._taken = window is not None
        try:
            yield window
        finally:
            with self._changed:
                self._taken = False

    def close(self) -> None:
        """Unsubscribe. Call it from the executor's thread."""
        self._node.destroy_timer(self._timer)
        for subscription in (*self._tf, *(each.subscription for each in self.subscriptions.values())):
            self._node.destroy_subscription(subscription)

    def _receive(self, role: str, message: Message) -> None:
        for window in self._synchroniser.add(role, message):
            with self._changed:
                if self._waiting is not None:
                    self.health.dropped()
                self._waiting = window
                self._changed.notify_all()

    def _match(self) -> None:
        for subscription in self.subscriptions.values():
            subscription.match()

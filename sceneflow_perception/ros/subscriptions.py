"""Subscriptions that follow their publishers' message type and quality of service."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.problems import ERROR, Problem
from sceneflow_perception.stream.formats import convert, explain_type, standard_type, unreadable_sensor
from sceneflow_perception.stream.formats.definitions import COMPRESSED_IMAGE
from sceneflow_perception.stream.input_check import MEMORY, Link
from sceneflow_perception.stream.messages import Message, rclpy_messages

try:
    from rclpy.event_handler import SubscriptionEventCallbacks, UnsupportedEventTypeError
except ImportError:  # Humble
    from rclpy.qos_event import SubscriptionEventCallbacks, UnsupportedEventTypeError


def qos_profile(depth: int, *, reliable: bool = True, latched: bool = False) -> QoSProfile:
    return QoSProfile(
        depth=depth,
        reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
    )


class _Offer(NamedTuple):
    type: str
    reliable: bool = True
    latched: bool = False


class MatchingSubscription:
    """Reliable where every publisher is, since large best-effort messages are often lost, and otherwise best-effort.

    A vendor's message is taken as bytes and passed on as a standard one; `reject` is told why one cannot be.
    It starts out reliable. A best-effort publisher sees no subscriber until `match` has adapted, so it wastes nothing.
    """

    def __init__(
        self,
        node: Node,
        topic: str,
        types: Sequence[str],
        callback: Callable[[Message], None],
        depth: int,
        *,
        wants_latched: bool = False,
        reject: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.topic = node.resolve_topic_name(topic)
        self.problem: Problem | None = None
        self._publishers, self._lost_at = 0, -math.inf
        self._node, self._name, self._types, self._callback, self._depth = node, topic, types, callback, depth
        self._wants_latched, self._reject = wants_latched, reject
        self._offer = _Offer(COMPRESSED_IMAGE if self.topic.endswith("/compressed") else types[0])
        self.subscription = self._subscribe()

    @property
    def link(self) -> Link:
        return Link(self._publishers, not self._offer.reliable, time.monotonic() - self._lost_at < MEMORY)

    def match(self) -> None:
        """Look at the publishers, and subscribe afresh if they call for it. Call it from the executor's thread."""
        found = self._node.get_publishers_info_by_topic(self.topic)
        usable = [publisher for publisher in found if publisher.topic_type in self._types]
        self._publishers, self.problem = len(usable), None
        if not usable:
            if found:
                kind, wanted = found[0].topic_type, " or ".join(dict.fromkeys(map(standard_type, self._types)))
                text = f"{self.topic} carries {kind}; remap {self._name} to a topic of {wanted}"
                text = explain_type(self.topic, kind) if unreadable_sensor(kind) else text
                self.problem = Problem(f"wrong_type_{self._name}", text, ERROR)
            return
        profiles = [publisher.qos_profile for publisher in usable]
        offer = _Offer(
            min(publisher.topic_type for publisher in usable),
            reliable=all(profile.reliability == ReliabilityPolicy.RELIABLE for profile in profiles),
            latched=self._wants_latched and all(p.durability == DurabilityPolicy.TRANSIENT_LOCAL for p in profiles),
        )
        try:
            rclpy_messages().message_class(offer.type)
        except (ImportError, AttributeError):
            remedy = f"install {offer.type.partition('/')[0]}, and source it before starting the node"
            self.problem = Problem(f"wrong_type_{self._name}", f"{self.topic} carries {offer.type}; {remedy}", ERROR)
            return
        if offer != self._offer:
            self._offer = offer
            self._node.destroy_subscription(self.subscription)
            self.subscription = self._subscribe()

    def _subscribe(self) -> Any:
        kind = rclpy_messages().message_class(self._offer.type)
        qos = qos_profile(self._depth, reliable=self._offer.reliable, latched=self._offer.latched)
        raw = standard_type(self._offer.type) != self._offer.type
        callback = partial(self._convert, self._offer.type) if raw else self._callback
        subscribe = partial(self._node.create_subscription, kind, self._name, callback, qos, raw=raw)
        # The default callbacks would warn that nothing will arrive, just before `match` sees to it.
        events = partial(SubscriptionEventCallbacks, use_default_callbacks=False)
        with suppress(UnsupportedEventTypeError):  # not every middleware reports losses
            return subscribe(event_callbacks=events(message_lost=self._on_loss))
        return subscribe(event_callbacks=events())

    def _convert(self, type_name: str, data: bytes) -> None:
        try:
            message = convert(type_name, data)
        except SceneFlowError as error:
            self._reject(str(error))
        else:
            self._callback(message)

    def _on_loss(self, _: Any) -> None:
        self._lost_at = time.monotonic()


def subscribe_to_tf(node: Node, callback: Callable[[str, Message], None]) -> list[Any]:
    """Listen as tf2_ros does. The callback is given "tf" or "tf_static", and a TFMessage."""
    kind = rclpy_messages().message_class("tf2_msgs/msg/TFMessage")
    return [
        node.create_subscription(kind, f"/{role}", partial(callback, role), qos_profile(100, latched=role != "tf"))
        for role in ("tf", "tf_static")
    ]

"""Subscriptions that follow their publishers' message type and quality of service."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from sceneflow_perception.stream.messages import Message, rclpy_messages

try:
    from rclpy.event_handler import SubscriptionEventCallbacks
except ImportError:  # Humble
    from rclpy.qos_event import SubscriptionEventCallbacks


def quality(depth: int, *, reliable: bool = True, latched: bool = False) -> QoSProfile:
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
    ) -> None:
        self.topic = node.resolve_topic_name(topic)
        self.publishers = 0
        """How many publish one of the accepted types."""
        self.problem: str | None = None
        self._node, self._name, self._types, self._callback, self._depth = node, topic, types, callback, depth
        self._wants_latched = wants_latched
        self._offer = _Offer(types[-1] if self.topic.endswith("/compressed") else types[0])
        self._subscription = self._subscribe()

    def match(self) -> None:
        """Look at the publishers, and subscribe afresh if they call for it. Call it from the executor's thread."""
        found = self._node.get_publishers_info_by_topic(self.topic)
        usable = [publisher for publisher in found if publisher.topic_type in self._types]
        self.publishers, self.problem = len(usable), None
        if not usable:
            if found:
                wanted = " or ".join(self._types)
                self.problem = f"{self.topic} carries {found[0].topic_type}; remap {self._name} to a topic of {wanted}"
            return
        profiles = [publisher.qos_profile for publisher in usable]
        offer = _Offer(
            min(publisher.topic_type for publisher in usable),
            reliable=all(profile.reliability == ReliabilityPolicy.RELIABLE for profile in profiles),
            latched=self._wants_latched and all(p.durability == DurabilityPolicy.TRANSIENT_LOCAL for p in profiles),
        )
        if offer != self._offer:
            self._offer = offer
            self._node.destroy_subscription(self._subscription)
            self._subscription = self._subscribe()

    def _subscribe(self) -> Any:
        return self._node.create_subscription(
            rclpy_messages().message_class(self._offer.type),
            self._name,
            self._callback,
            quality(self._depth, reliable=self._offer.reliable, latched=self._offer.latched),
            # The default callback would warn that nothing will arrive, just before `match` sees to it.
            event_callbacks=SubscriptionEventCallbacks(use_default_callbacks=False),
        )


def subscribe_to_tf(node: Node, callback: Callable[[str, Message], None]) -> None:
    """Listen as tf2_ros does. The callback is given "tf" or "tf_static", and a TFMessage."""
    message_class = rclpy_messages().message_class("tf2_msgs/msg/TFMessage")
    node.create_subscription(message_class, "/tf", lambda message: callback("tf", message), quality(100))
    node.create_subscription(
        message_class, "/tf_static", lambda message: callback("tf_static", message), quality(100, latched=True)
    )

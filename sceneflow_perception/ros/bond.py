"""The heartbeat that Nav2's lifecycle manager expects of a node that it has activated."""

import uuid

from rclpy.node import Node

from sceneflow_perception.ros.session import every
from sceneflow_perception.ros.subscriptions import qos_profile
from sceneflow_perception.stream.messages import rclpy_messages

_PERIOD_S, _TIMEOUT_S = 0.1, 4.0  # as Nav2's own nodes have them


class Bond:
    """One end of a bond, by bond_core's protocol. It does not watch the other end, and nor do Nav2's nodes."""

    def __init__(self, node: Node) -> None:
        status = rclpy_messages().message_class("bond/msg/Status")
        self._node, self._publisher = node, node.create_publisher(status, "bond", qos_profile(5))
        self._status = status(id=node.get_name(), instance_id=str(uuid.uuid4()), active=True)
        self._status.heartbeat_period, self._status.heartbeat_timeout = _PERIOD_S, _TIMEOUT_S
        self._timer = every(node, _PERIOD_S, self._beat)

    def close(self) -> None:
        self._status.active = False
        self._beat()
        self._node.destroy_timer(self._timer)
        self._node.destroy_publisher(self._publisher)

    def _beat(self) -> None:
        self._status.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(self._status)

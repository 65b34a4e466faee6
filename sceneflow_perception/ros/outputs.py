"""A flow node's publishers."""

from rclpy.node import Node

from sceneflow_perception import timers
from sceneflow_perception.ros.subscriptions import qos_profile
from sceneflow_perception.stream.messages import rclpy_messages
from sceneflow_perception.stream.outputs import output_types, outputs_of
from sceneflow_perception.stream.result import Result
from sceneflow_perception.stream.settings import Settings

_DEPTH = 10


class Outputs:
    def __init__(self, node: Node, settings: Settings) -> None:
        self._messages, self._color_scale = rclpy_messages(), settings.color_scale
        self._publishers = {
            name: node.create_publisher(self._messages.message_class(kind), f"~/{name}", qos_profile(_DEPTH))
            for name, kind in output_types(settings.mode, settings.other_cameras).items()
        }

    def heard(self) -> list[str]:
        """The outputs that someone listens to. No other is built."""
        return [name for name, publisher in self._publishers.items() if publisher.get_subscription_count()]

    @timers.stage("publish")
    def publish(self, result: Result) -> None:
        for name, build in outputs_of(result, self._messages, self._color_scale):
            if self._publishers[name].get_subscription_count():
                self._publishers[name].publish(build())

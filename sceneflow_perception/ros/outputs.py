"""A flow node's publishers."""

import importlib.util
from collections.abc import Callable, Iterator

from rclpy.node import Node

from sceneflow_perception import timers
from sceneflow_perception.drawing.boxes import Trails
from sceneflow_perception.ros.subscriptions import qos_profile
from sceneflow_perception.stream.foreign_objects import DETECTIONS, TRACKED_OBJECTS, detections, tracked_objects
from sceneflow_perception.stream.messages import Message, rclpy_messages
from sceneflow_perception.stream.outputs import output_types, outputs_of
from sceneflow_perception.stream.result import Result
from sceneflow_perception.stream.settings import Settings
from sceneflow_perception.threads import has_pool, start

_DEPTH = 10
_KERNELS = ("scene_flow", "optical_flow_color")
_FOREIGN_TYPES = {"tracked_objects": TRACKED_OBJECTS, "detections": DETECTIONS}


class Outputs:
    """Those whose message packages are installed."""

    def __init__(self, node: Node, settings: Settings) -> None:
        self._messages, self._settings, self._trails = rclpy_messages(), settings, Trails()
        self._publishers = {
            name: node.create_publisher(self._messages.message_class(kind), f"~/{name}", qos_profile(_DEPTH))
            for name, kind in (output_types(settings.mode, settings.other_cameras) | _FOREIGN_TYPES).items()
            if importlib.util.find_spec(kind.partition("/")[0])
        }

    def heard(self) -> list[str]:
        """The outputs that someone listens to. No other is built."""
        return [name for name, publisher in self._publishers.items() if publisher.get_subscription_count()]

    @timers.stage("publish")
    def publish(self, result: Result) -> None:
        heard = self.heard()
        # Publishing holds the GIL, so the other cores run the kernels meanwhile.
        builders = [
            (name, start(build).result if name.endswith(_KERNELS) and has_pool() else build)
            for name, build in self._builders(result)
            if name in heard
        ]
        for name, build in builders:
            self._publishers[name].publish(build())

    def _builders(self, result: Result) -> Iterator[tuple[str, Callable[[], Message]]]:
        messages, settings = self._messages, self._settings
        if result.objects_frame is not None:
            header = messages.header(result.flow.stamp_ns, result.objects_frame)
            yield "tracked_objects", lambda: tracked_objects(result.objects, header, messages, settings.moving_speed)
            yield "detections", lambda: detections(result.objects, header, messages)
        yield from outputs_of(result, messages, settings.color_scale, self._trails)

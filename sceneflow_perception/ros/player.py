"""Publishing a recording at the pace at which it was made."""

import time
from collections.abc import Callable, Collection

from rclpy.duration import Duration
from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.publisher import Publisher
from rosgraph_msgs.msg import Clock

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io import Record, Recording, Topic
from sceneflow_perception.io.bag import TYPESTORE
from sceneflow_perception.ros.subscriptions import qos_profile
from sceneflow_perception.stream.formats import standard_type
from sceneflow_perception.stream.messages import rclpy_messages

_SENSOR_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage", "sensor_msgs/msg/PointCloud2")
_DEPTH = 20
_SETTLING_S = 0.6  # for a subscriber's other topics to be discovered, and to adapt to what they find
_CAMERA_INFO_S = 4.0  # DDS can take seconds to find one of a node's subscriptions, and a short recording would be over
_DELIVERY_S = 3
_CLOCK_PERIOD_S = 0.02
_LOOP_PAUSE_S = 0.1
_MAX_CATCH_UP_S = 0.2  # after a longer stall the schedule slips, since a burst would overflow subscribers' queues


class Player:
    def __init__(
        self, node: Node, recording: Recording, topics: Collection[str] | None = None, *, clock: bool = False
    ) -> None:
        if missing := sorted(set(topics or ()) - recording.topics.keys()):
            raise SceneFlowError(f"{recording.path} has no {missing[0]}; choose from {', '.join(recording.topics)}")
        self._node, self._recording = node, recording
        self._clock = node.create_publisher(Clock, "/clock", qos_profile(1)) if clock else None
        self.publishers: dict[str, Publisher] = {}
        self.left_out: dict[str, str] = {}
        """Why a topic cannot be published, by its name."""
        for topic in recording.topics.values():
            if (topics is None or topic.name in topics) and not (clock and topic.name == "/clock"):
                self._advertise(topic)
        if not self.publishers:
            raise SceneFlowError(f"{recording.path} has nothing to publish: {'; '.join(self.left_out.values())}")

    def wait_for_subscribers(self, count: int, check: Callable[[], None] = lambda: None) -> None:
        """Return once an image or cloud topic has `count` subscribers, and no topic has gained any for a moment."""
        types = {name: standard_type(self._recording.topics[name].type) for name in self.publishers}
        sensors = [name for name, kind in types.items() if kind in _SENSOR_TYPES]
        calibrations = [name for name, kind in types.items() if kind == "sensor_msgs/msg/CameraInfo"]
        before: dict[str, int] = {}
        since = time.monotonic()
        while count:
            check()
            counts = {name: publisher.get_subscription_count() for name, publisher in self.publishers.items()}
            if counts != before:
                before, since = counts, time.monotonic()
            enough = any(counts[name] >= count for name in sensors or counts)
            calibrated = not calibrations or any(counts[name] >= count for name in calibrations)
            if enough and time.monotonic() - since >= (_SETTLING_S if calibrated else _CAMERA_INFO_S):
                return
            time.sleep(0.05)

    def play(self, rate: float = 1.0, announce: Callable[[Record], object] = lambda _: None) -> None:
        """Publish everything once. `announce` is called just before each message goes."""
        start_s, first_ns = 0.0, None
        for record in self._recording.messages(self.publishers.keys()):
            data = bytes(TYPESTORE.serialize_cdr(record.message, record.message.__msgtype__))
            if first_ns is None:
                start_s, first_ns = time.monotonic(), record.time_ns
            due_s = (record.time_ns - first_ns) / 1e9 / rate
            start_s = max(start_s, time.monotonic() - due_s - _MAX_CATCH_UP_S)
            while (early_s := start_s + due_s - time.monotonic()) > 0:
                self._tick(record.time_ns - round(early_s * rate * 1e9))
                time.sleep(min(early_s, _CLOCK_PERIOD_S) if self._clock else early_s)
            self._tick(record.time_ns)
            announce(record)
            self.publishers[record.topic].publish(data)
        time.sleep(_LOOP_PAUSE_S / rate)

    def wait_until_delivered(self) -> None:
        """A publisher that closes takes with it whatever it has yet to send again."""
        for publisher in self.publishers.values():
            publisher.wait_for_all_acked(Duration(seconds=_DELIVERY_S))

    def _advertise(self, topic: Topic) -> None:
        if (kind := standard_type(topic.type)) != topic.type:
            topic = topic._replace(type=kind)
            try:
                self._recording.first(topic.name)
            except SceneFlowError as error:
                self.left_out[topic.name] = str(error)
                return
        # What is said only once must still be there for a subscriber that starts later.
        latched = topic.name.endswith("tf_static") or (topic.count == 1 and topic.type not in _SENSOR_TYPES)
        depth = max(1, min(topic.count, 1000)) if latched else _DEPTH
        if topic.type not in TYPESTORE.types:
            self.left_out[topic.name] = f"{topic.type} is not a standard type"
            return
        try:
            message_class = rclpy_messages().message_class(topic.type)
            publisher = self._node.create_publisher(message_class, topic.name, qos_profile(depth, latched=latched))
        except (ImportError, AttributeError):
            self.left_out[topic.name] = f"{topic.type.partition('/')[0]} is not installed"
        except InvalidTopicNameException:
            self.left_out[topic.name] = "ROS 2 does not allow that name"
        else:
            self.publishers[topic.name] = publisher

    def _tick(self, time_ns: int) -> None:
        if self._clock:
            self._clock.publish(Clock(clock=rclpy_messages().time(time_ns)))

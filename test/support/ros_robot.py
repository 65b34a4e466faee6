"""The other side of a node's topics: real publishers and subscribers, on a DDS domain of their own."""

import importlib.util
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the [ros] extra")

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.bag import TYPESTORE
from sceneflow_perception.isolation import NodeProcess, private_domain
from sceneflow_perception.ros.diagnostics import HEARD
from sceneflow_perception.ros.session import Spinner, open_node
from sceneflow_perception.ros.subscriptions import qos_profile
from sceneflow_perception.settings.specs import node_name
from sceneflow_perception.stream.health import RECEIVED
from sceneflow_perception.stream.messages import rclpy_messages, stamp_ns
from sceneflow_perception.stream.outputs import output_types

PATIENCE = 120  # seconds; only a failure waits this long


def needs_full_ros(*packages):
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs a full ROS 2 install, for {', '.join(missing)}")


def as_text(matrix):
    return " ".join(map(repr, matrix.ravel().tolist()))


@contextmanager
def open_robot():
    with private_domain() as domain, open_node("robot", (), domain) as node, Spinner(node), ExitStack() as processes:
        yield Robot(node, processes)


class Robot:
    def __init__(self, node, processes):
        self.node, self._processes = node, processes
        self.process = None
        self.publishers, self._outputs, self._clients = {}, {}, {}
        self.heard = defaultdict(list)
        self.listen("diagnostics", "diagnostic_msgs/msg/DiagnosticArray")

    def run(self, process):
        self.process = self._processes.enter_context(process)
        return process

    def start(self, mode, *ros_arguments, **parameters):
        """Start the real executable, and listen to all of its outputs."""
        self.run(NodeProcess.flow_node(mode, parameters, *ros_arguments))
        self.listen_to_outputs(mode)

    def listen_to_outputs(self, mode, namespace=""):
        for name, kind in output_types(mode).items():
            self._outputs[name] = self.listen(name, kind, f"{namespace}/{node_name(mode)}/{name}")

    def listen(self, name, kind, topic=None, **options):
        message_class = rclpy_messages().message_class(kind)
        qos = qos_profile(100, **options)
        return self.node.create_subscription(message_class, topic or name, self.heard[name].append, qos)

    def advertise(self, topic, kind, **options):
        """Offer a topic in place of any earlier one of that name."""
        if topic in self.publishers:
            self.node.destroy_publisher(self.publishers[topic])
        message_class = rclpy_messages().message_class(kind)
        self.publishers[topic] = self.node.create_publisher(message_class, topic, qos_profile(100, **options))

    def publish(self, topic, message):
        self.publishers[topic].publish(bytes(TYPESTORE.serialize_cdr(message, message.__msgtype__)))

    def connect(self, messages):
        """Offer the topics of (topic, message) pairs, and wait until the node has met them and this listener.

        Each end of a topic finds the other by itself, at times seconds apart, and what is sent before both have is
        lost. So this goes by what the node reports. Topics keep no order among themselves, so calibration goes ahead.
        """
        for topic, message in dict(messages).items():
            if topic not in self.publishers:
                self.advertise(topic, message.__msgtype__, latched=topic == "tf_static")
            self.wait(self.publishers[topic].get_subscription_count, f"to subscribe to {topic}")
        ahead = {topic: message for topic, message in messages if topic in ("camera_info", "tf_static")}

        def ready():
            self.send(ahead.items())
            said = values(self.next_status())
            received, heard = (set(said.get(key, "").split()) for key in (RECEIVED, HEARD))
            return received >= ahead.keys() and heard >= self._outputs.keys()

        self.wait(ready, "to find all its topics")
        self.wait(lambda: all(each.get_publisher_count() for each in self._outputs.values()), "to offer its outputs")

    def send(self, messages):
        for topic, message in messages:
            self.publish(topic, message)

    def wait(self, condition, purpose):
        try:
            self.process.wait_until(condition, purpose, PATIENCE)
        except SceneFlowError as error:
            last = [values(each.status[0]) for each in self.heard["diagnostics"][-1:]]
            counts = {name: len(messages) for name, messages in list(self.heard.items())}
            pytest.fail(f"{error}\nheard: {counts}\ndiagnostics: {last}\n{self.process.log}")

    def call(self, kind, name, repeat=True, **request):
        """A first request can be lost while DDS is still matching the reply's topic, so by default it is repeated."""
        service = rclpy_messages().message_class(kind)
        if name not in self._clients:
            self._clients[name] = self.node.create_client(service, name)
        client, futures = self._clients[name], []
        self.wait(client.service_is_ready, f"to offer {name}")

        def answered():
            if repeat or not futures:
                futures.append(client.call_async(service.Request(**request)))
            return [future for future in futures if future.done()]

        self.wait(answered, f"to answer {name}")
        return answered()[0].result()

    def parameter(self, node, name):
        return self.call("rcl_interfaces/srv/GetParameters", f"{node}/get_parameters", names=[name]).values[0]

    def result(self, stamp, *names):
        """Wait for the named outputs of one stamp."""

        def found():
            return {name: each for name in names for each in list(self.heard[name]) if stamp_ns(each) == stamp}

        self.wait(lambda: len(found()) == len(names), f"to publish {names} for {stamp}")
        return found()

    def next_status(self, condition=lambda status: True):
        """Wait for a new diagnostic status that meets the condition."""
        known = len(self.heard["diagnostics"])

        def found():
            return [each.status[0] for each in self.heard["diagnostics"][known:] if condition(each.status[0])]

        self.wait(found, "to report")
        return found()[0]

    def told(self, text):
        """Wait until both /diagnostics and the log say it."""
        status = self.next_status(lambda status: text in status.message)
        self.wait(lambda: text in self.process.log, f"to log {text!r}")
        return status

    def keep_sending(self, batches, condition, purpose):
        """Publish lists of messages at about 10 Hz, like a sensor, until the condition holds."""
        deadline = time.monotonic() + PATIENCE
        for batch in batches:
            if condition():
                return
            self.process.check()
            assert time.monotonic() < deadline, f"waited in vain {purpose}:\n{self.process.log}"
            for topic, message in batch:
                self.publish(topic, message)
            time.sleep(0.1)


def values(status):
    return {entry.key: entry.value for entry in status.values}

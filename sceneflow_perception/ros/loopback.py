"""A node's outputs with a listener on each, for timing what it costs to publish them."""

from collections.abc import Iterator
from contextlib import contextmanager

from sceneflow_perception.ros.flow_node import Outputs
from sceneflow_perception.ros.isolation import private_domain
from sceneflow_perception.ros.session import open_node
from sceneflow_perception.ros.subscriptions import quality
from sceneflow_perception.stream.messages import rclpy_messages
from sceneflow_perception.stream.outputs import NODE_NAMES, output_types
from sceneflow_perception.stream.settings import Settings


@contextmanager
def heard_outputs(settings: Settings) -> Iterator[Outputs]:
    """The listeners are in this process and never spin, so the middleware delivers and no callback takes time."""
    with private_domain() as domain, open_node(NODE_NAMES[settings.mode], (), domain) as node:
        for name, kind in output_types(settings.mode).items():
            node.create_subscription(rclpy_messages().message_class(kind), f"~/{name}", lambda _: None, quality(1))
        yield Outputs(node, settings)

"""`camlidar_flow` and `mono_flow`: the pipeline between topics.

The executor's thread takes messages in and keeps the newest window. The main thread estimates and publishes, so Ctrl-C
interrupts a slow network, and an error in it ends the process.
"""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from rclpy.node import Node

from sceneflow_perception.estimators.registry import Mode
from sceneflow_perception.ros.configuration import Configuration, configure
from sceneflow_perception.ros.diagnostics import Diagnostics
from sceneflow_perception.ros.inputs import Inputs
from sceneflow_perception.ros.parameters import readable_arguments
from sceneflow_perception.ros.session import Spinner, logging_to, open_node
from sceneflow_perception.ros.subscriptions import quality
from sceneflow_perception.stream.messages import rclpy_messages
from sceneflow_perception.stream.outputs import NODE_NAMES, encode, output_types
from sceneflow_perception.stream.pipeline import Pipeline
from sceneflow_perception.stream.result import Result
from sceneflow_perception.stream.settings import Settings

log = logging.getLogger(__name__)

_OUTPUT_DEPTH = 10


class Outputs:
    def __init__(self, node: Node, settings: Settings) -> None:
        self._messages, self._color_scale = rclpy_messages(), settings.color_scale
        self._publishers = {
            name: node.create_publisher(self._messages.message_class(kind), f"~/{name}", quality(_OUTPUT_DEPTH))
            for name, kind in output_types(settings.mode).items()
        }

    def heard(self) -> list[str]:
        """The outputs that someone listens to. No other is built."""
        return [name for name, publisher in self._publishers.items() if publisher.get_subscription_count()]

    def publish(self, result: Result) -> None:
        for name in self.heard():
            message = encode(name, result, self._messages, self._color_scale)
            if message is not None:
                self._publishers[name].publish(message)


def run(mode: Mode, arguments: Sequence[str]) -> None:
    """Run a node until it is interrupted."""
    with (
        TemporaryDirectory(prefix="sceneflow-") as scratch,
        open_node(NODE_NAMES[mode], readable_arguments(arguments, Path(scratch))) as node,
        logging_to(node),
    ):
        configuration = configure(node, mode, arguments)
        for warning in configuration.warnings:
            log.warning("%s", warning)
        outputs = Outputs(node, configuration.settings)
        diagnostics = Diagnostics(node, configuration.warnings, outputs.heard)
        with Spinner(node):  # diagnostics and parameter services answer meanwhile
            pipeline = _warm_pipeline(node, configuration)
        inputs = Inputs(node, configuration, pipeline)
        diagnostics.watch(pipeline.health, inputs)
        _announce(configuration, inputs)
        with Spinner(node) as spinner:
            while True:
                spinner.check()
                _step(inputs, pipeline, outputs)


def _warm_pipeline(node: Node, configuration: Configuration) -> Pipeline:
    topics = {role: node.resolve_topic_name(topic) for role, topic in configuration.topics.items()}
    pipeline = Pipeline(configuration.settings, topics)
    for warning in pipeline.warnings:
        log.warning("%s", warning)
    log.info("warming up %s on %s", pipeline.choice.name, pipeline.choice.device)
    pipeline.worker.warm_up()
    return pipeline


def _announce(configuration: Configuration, inputs: Inputs) -> None:
    settings = configuration.settings
    placed = settings.lidar_to_camera or settings.calibration or configuration.transforms
    if settings.mode == "camlidar" and not (inputs.hears_tf or placed):
        log.warning("tf2_msgs is not installed, so there is no TF; set `lidar_to_camera`, `calibration` or `recording`")
    log.info("ready; listening to %s", ", ".join(each.topic for each in inputs.subscriptions.values()))


def _step(inputs: Inputs, pipeline: Pipeline, outputs: Outputs) -> None:
    with inputs.newest_window(timeout=0.2) as window:
        if window and (result := pipeline.worker.process(window)):
            outputs.publish(result)
            pipeline.health.published(time.monotonic() - window[-1].arrived)

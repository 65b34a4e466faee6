"""A flow node's health on /diagnostics and in its log, once a second."""

import logging
import socket
from collections.abc import Callable, Mapping, Sequence

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from sceneflow_perception.ros.inputs import Inputs
from sceneflow_perception.ros.session import every
from sceneflow_perception.ros.subscriptions import quality
from sceneflow_perception.stream.health import ERROR, OK, WARN, Health

log = logging.getLogger(__name__)

IN_PROGRESS = "frames in progress"
HEARD = "outputs with listeners"
STARTING = "starting: loading and compiling the estimator"


class Diagnostics:
    """`warnings` are faults of the set-up, which stay for as long as the node runs."""

    def __init__(self, node: Node, warnings: Sequence[str], heard: Callable[[], list[str]]) -> None:
        self._node, self._warnings, self._heard = node, warnings, heard
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", quality(10))
        self._watched: tuple[Health, Inputs] | None = None
        self._wrong_types: list[str] = []
        every(node, 1.0, self._report)

    def watch(self, health: Health, inputs: Inputs) -> None:
        self._watched = health, inputs
        self._report()

    def _report(self) -> None:
        if self._watched is None:
            self._publish(OK, [STARTING], {})
            return
        health, inputs = self._watched
        in_progress = inputs.in_progress  # read first: once it is zero, the counts that follow are complete
        report = health.report({role: each.publishers for role, each in inputs.subscriptions.items()})
        wrong_types = [each.problem for each in inputs.subscriptions.values() if each.problem]
        for problem in (*(text for text in wrong_types if text not in self._wrong_types), *report.fresh):
            log.warning("%s", problem)
        self._wrong_types = wrong_types
        level = ERROR if wrong_types else report.level
        own = {IN_PROGRESS: str(in_progress), HEARD: " ".join(self._heard())}
        self._publish(level, [*wrong_types, report.message], report.values | own)

    def _publish(self, level: int, texts: Sequence[str], values: Mapping[str, str]) -> None:
        status = DiagnosticStatus(
            level=bytes([max(level, WARN if self._warnings else OK)]),
            name=f"{self._node.get_fully_qualified_name().lstrip('/')}: scene flow",
            message=" | ".join([*texts, *self._warnings]),
            hardware_id=socket.gethostname(),
            values=[KeyValue(key=key, value=value) for key, value in values.items()],
        )
        message = DiagnosticArray(status=[status])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)

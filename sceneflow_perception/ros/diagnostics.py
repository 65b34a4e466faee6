"""A flow node's health on /diagnostics and in its log, once a second."""

import logging
import socket
from collections.abc import Callable, Mapping, Sequence

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from sceneflow_perception.problems import OK, WARN
from sceneflow_perception.ros.inputs import Inputs
from sceneflow_perception.ros.session import every
from sceneflow_perception.ros.subscriptions import qos_profile
from sceneflow_perception.stream.health import PUBLISHED

log = logging.getLogger(__name__)

IN_PROGRESS, HEARD, CODES = "frames in progress", "outputs with listeners", "problems"


class Diagnostics:
    """`warnings` are faults of the set-up, which stay for as long as the node runs."""

    def __init__(self, node: Node, warnings: Sequence[str], heard: Callable[[], list[str]]) -> None:
        self._node, self._warnings, self._heard = node, warnings, heard
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", qos_profile(10))
        self._watched: Inputs | str = "unconfigured"
        self._logged: set[tuple[str, int]] = set()
        every(node, 1.0, self._report)

    def watch(self, inputs: Inputs) -> None:
        self._watched = inputs

    def announce(self, state: str) -> None:
        """Say this in place of a report, from now on."""
        self._watched = state
        self._publish(OK, [state], {})

    def _report(self) -> None:
        if isinstance(inputs := self._watched, str):
            self._publish(OK, [inputs], {})
            return
        in_progress = inputs.in_progress  # read first: once it is zero, the counts that follow are complete
        report = inputs.health.report({role: each.link for role, each in inputs.subscriptions.items()})
        problems = [*(each.problem for each in inputs.subscriptions.values() if each.problem), *report.problems]
        for problem in problems:
            if (problem.code, problem.level) not in self._logged:
                log.warning("%s", problem.text)
        self._logged = {(problem.code, problem.level) for problem in problems}
        codes = " ".join(sorted({problem.code for problem in problems}))
        calm = "waiting for the first frames" if report.values[PUBLISHED] == "0" else "running"
        own = {IN_PROGRESS: str(in_progress), HEARD: " ".join(self._heard()), CODES: codes}
        self._publish(problems[0].level if problems else OK, [p.text for p in problems] or [calm], report.values | own)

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

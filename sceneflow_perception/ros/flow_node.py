"""`camlidar_flow`, `lidar_flow` and `mono_flow`: the pipeline between topics, as a managed node.

The executor's thread takes messages in and keeps the newest window. The main thread makes the transitions, estimates
and publishes, so Ctrl-C interrupts a slow warm-up or network, and an error in it ends the process.
"""

import gc
import importlib.util
import logging
import queue
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.context import Context
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.task import Future

from sceneflow_perception import threads
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.discovery import with_calibration_located
from sceneflow_perception.ros import parameters
from sceneflow_perception.ros.bond import Bond
from sceneflow_perception.ros.diagnostics import Diagnostics
from sceneflow_perception.ros.entry_points import require_full_ros
from sceneflow_perception.ros.heap import prepare_heap
from sceneflow_perception.ros.inputs import HAS_TF, Inputs
from sceneflow_perception.ros.outputs import Outputs
from sceneflow_perception.ros.recording import expect_recording
from sceneflow_perception.ros.session import Spinner, logging_to, open_node
from sceneflow_perception.ros.settings import NodeSettings
from sceneflow_perception.settings.specs import MODES, node_name
from sceneflow_perception.stream.pipeline import Pipeline

log = logging.getLogger(__name__)

STARTING = "starting: loading and compiling the estimator"
_IDLE_S = 0.2


class FlowNode(LifecycleNode):
    """Configured, it holds the loaded estimator. Active, it also subscribes."""

    def __init__(self, name: str, *, context: Context, mode: str, arguments: Sequence[str]) -> None:
        super().__init__(name, context=context)
        declared = NodeSettings.parameters(mode)
        values, self.warnings = parameters.read(self, arguments, declared)
        settings = with_calibration_located(NodeSettings(mode, **values))
        if settings.sync != "nearest":
            require_full_ros(f"sync {settings.sync}, unlike sync nearest,", "message_filters")
        remapped = {
            role: topic
            for role in settings.inputs
            if (topic := self.resolve_topic_name(role)) != self.resolve_topic_name(role, only_expand=True)
        }
        self.settings, self._topics, self._transforms = expect_recording(settings, remapped)
        for topic in self.settings.other_cameras.values():
            try:
                self.resolve_topic_name(topic)
            except rclpy_implementation.RCLError:
                raise SceneFlowError(f"{topic} is not a topic's name; correct `other_images`") from None
        parameters.declare(self, declared, vars(self.settings))
        self._outputs = Outputs(self, self.settings)
        self._diagnostics = Diagnostics(self, self.warnings, self._outputs.heard)
        self._pipeline: Pipeline | None = None
        self._inputs: Inputs | None = None
        self._while_active = ExitStack()
        self._requests: queue.SimpleQueue[tuple[Any, Any, Future]] = queue.SimpleQueue()
        service: Any = self._service_change_state
        self._change_state, service.callback = service.callback, self._request
        service.callback_group = ReentrantCallbackGroup()  # in the node's, a waiting request would block all else

    def start(self) -> None:
        """Configure and activate. Unlike a transition, it raises what goes wrong."""
        self._load()
        self.trigger_configure()
        self.trigger_activate()

    def work(self) -> None:
        """Make a requested transition, and estimate and publish the newest window, if either comes within a moment."""
        with suppress(queue.Empty):
            self._answer(*self._requests.get(block=self._inputs is None, timeout=_IDLE_S))
        pipeline, inputs = self._pipeline, self._inputs
        if pipeline is None or inputs is None:
            return
        with inputs.newest_window(timeout=_IDLE_S) as window:
            if window:
                outcome = pipeline.process(window)
                if outcome.result:
                    self._outputs.publish(outcome.result)
                inputs.health.processed(outcome, latency=time.monotonic() - window[-1].arrived)

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        try:
            self._load()
        except Exception as error:  # rclpy would swallow it
            log.error("%s", error, exc_info=not isinstance(error, SceneFlowError | OSError))
            self._diagnostics.announce(f"unconfigured: {error}")
            return TransitionCallbackReturn.FAILURE
        self._diagnostics.announce("inactive")
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self._pipeline is not None
        self._pipeline.restart()
        if self.settings.sync != "nearest":
            from sceneflow_perception.ros.filters import FilterPairer  # needs a full ROS 2

            self._pipeline.synchroniser.hold(0, partial(FilterPairer, self.settings.sync))
        for role, message in self._transforms:
            self._pipeline.synchroniser.add(role, message)
        self._inputs = Inputs(self, self._topics, self._pipeline)
        if not self.settings.autostart and importlib.util.find_spec("bond"):
            self._while_active.callback(Bond(self).close)
        self._while_active.callback(self._inputs.close)
        self._diagnostics.watch(self._inputs)
        log.info("ready; listening to %s", ", ".join(self._pipeline.topics.values()))
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._stand_down("inactive", keep=self._pipeline)

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._stand_down("unconfigured")

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._stand_down("shut down")

    async def _request(self, request: Any, response: Any) -> Any:
        answer = Future(executor=self.executor)
        self._requests.put((request, response, answer))
        return await answer

    def _answer(self, request: Any, response: Any, answer: Future) -> None:
        try:
            self._change_state(request, response)
        except rclpy_implementation.RCLError:
            log.error("refusing a transition that its state lacks; under a lifecycle manager, set `autostart` to false")
        answer.set_result(response)

    def _stand_down(self, state: str, keep: Pipeline | None = None) -> TransitionCallbackReturn:
        assert self.executor is not None
        self._inputs, self._pipeline = None, keep
        if keep is None:
            gc.unfreeze()
        self.executor.create_task(self._while_active.pop_all().close)  # rclpy cannot destroy what a thread waits on
        self._diagnostics.announce(state)
        return TransitionCallbackReturn.SUCCESS

    def _load(self) -> None:
        if self._pipeline is not None:
            return
        self._diagnostics.announce(STARTING)
        settings = self.settings
        pipeline = Pipeline(settings, {role: self.resolve_topic_name(topic) for role, topic in self._topics.items()})
        for warning in pipeline.choice.warnings:
            log.warning("%s", warning)
        if settings.inputs >= {"image", "points"} and not (
            HAS_TF or settings.lidar_to_camera or settings.calibration or self._transforms
        ):
            log.warning(
                "tf2_msgs is not installed, so there is no TF; set `lidar_to_camera`, `calibration` or `recording`"
            )
        log.info("warming up %s on %s", pipeline.choice.name, pipeline.choice.device)
        pipeline.warm_up()
        gc.collect()
        gc.freeze()  # a full collection of the libraries' objects would cost a frame every few seconds
        self._pipeline = pipeline


def run(mode: str, arguments: Sequence[str]) -> None:
    """Run a node until it is interrupted."""
    prepare_heap("image" in MODES[mode])
    build = partial(FlowNode, mode=mode, arguments=arguments)
    with (
        open_node(node_name(mode), parameters.without_parameters(arguments), build=build) as node,
        logging_to(node),
        threads.limited(node.settings.threads),
        Spinner(node) as spinner,
    ):
        for warning in node.warnings:
            log.warning("%s", warning)
        if node.settings.autostart:
            node.start()
        while True:
            spinner.check()
            node.work()

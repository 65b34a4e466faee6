"""Starting ROS, spinning beside the main thread, and shutting down."""

import importlib.metadata
import logging
import os
import re
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.timer import Timer

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.stream.input_check import DDS_PROFILE

_PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")  # up to Jazzy, and since
_SHARED_MEMORY = Path("/dev/shm")
_ROOMY_BYTES = 128 << 20  # more than a container's default, which a few large segments would exhaust


@contextmanager
def open_node(
    name: str, arguments: Sequence[str] = (), domain: int | None = None, build: Callable[..., Any] = Node
) -> Iterator[Any]:
    """A node in a context of its own. Signals are left to Python."""
    _enlarge_shared_memory()
    context = Context()
    try:
        context.init([name, *arguments], domain_id=domain)
    except (rclpy_implementation.RCLError, rclpy_implementation.UnknownROSArgsError) as error:
        reason = " ".join(re.sub(r",? at \S+:\d+", "", str(error)).split())  # without rcl's source lines
        raise SceneFlowError(f"ROS cannot use its arguments: {reason}") from None
    try:
        node = build(name, context=context)
        try:
            yield node
        finally:
            node.destroy_node()
    finally:
        context.try_shutdown()


def _enlarge_shared_memory() -> None:
    """Give Fast DDS a segment that holds whole images, unless the user has configured it."""
    configured = any(map(os.environ.get, _PROFILE_VARIABLES)) or Path("DEFAULT_FASTRTPS_PROFILES.xml").exists()
    configured = configured or "FASTDDS_BUILTIN_TRANSPORTS" in os.environ
    if not configured and _SHARED_MEMORY.is_dir() and shutil.disk_usage(_SHARED_MEMORY).free > _ROOMY_BYTES:
        since_kilted = int(importlib.metadata.version("rclpy").partition(".")[0]) >= 9
        os.environ[_PROFILE_VARIABLES[since_kilted]] = str(DDS_PROFILE)


def every(node: Node, seconds: float, callback: Callable[[], None]) -> Timer:
    """A timer that also runs while simulated time stands still."""
    return node.create_timer(seconds, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


class Spinner:
    """Runs a node's callbacks on a thread of their own, for the length of a `with` block."""

    def __init__(self, node: Node) -> None:
        self._executor = SingleThreadedExecutor(context=node.context)
        self._executor.add_node(node)
        self._thread = threading.Thread(target=self._spin, name="executor", daemon=True)
        self._stopping = False
        self._error: BaseException | None = None

    def check(self) -> None:
        """Raise what a callback raised, if any did."""
        if self._error is not None:
            raise self._error

    def __enter__(self) -> "Spinner":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self._thread.join()
        self._executor.shutdown()

    def _spin(self) -> None:
        try:
            while not self._stopping:
                self._executor.spin_once(timeout_sec=0.1)  # `wake` does not end a wait that has no timeout
        except BaseException as error:
            self._error = error


class _RosHandler(logging.Handler):
    def __init__(self, node: Node) -> None:
        super().__init__()
        self._logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy ties a severity to each line of source, so these cannot be one call.
        if record.levelno >= logging.ERROR:
            self._logger.error(self.format(record))
        elif record.levelno >= logging.WARNING:
            self._logger.warning(self.format(record))
        else:
            self._logger.info(self.format(record))


@contextmanager
def logging_to(node: Node) -> Iterator[None]:
    """Send the package's log to the node's, and so to /rosout."""
    logger, handler = logging.getLogger("sceneflow_perception"), _RosHandler(node)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True

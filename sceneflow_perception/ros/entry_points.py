"""The executables. They import little until they run, so that Ctrl-C and a missing ROS end them cleanly."""

import gc
import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from io import StringIO

from sceneflow_perception import interrupts
from sceneflow_perception.errors import SceneFlowError, exit_code
from sceneflow_perception.spinning import limit_spinning


def require_ros() -> None:
    if importlib.util.find_spec("rclpy") is None:
        raise SceneFlowError(
            f"this needs ROS 2, which {sys.executable} cannot import; "
            "source its setup.bash or, on a machine without ROS, install the [ros] extra with pip"
        )


def require_full_ros(purpose: str, *packages: str) -> None:
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise SceneFlowError(f"{purpose} needs {', '.join(missing)}; source a full ROS 2 install and run rosdep")


def until_stopped(work: Callable[[], None]) -> None:
    """Run `work` until it returns, or until SIGINT or SIGTERM, which are not errors."""
    if interrupts.until_stopped(work):
        gc.freeze()  # on a busy machine the collections at exit can outlast the 5 s that launch allows


def run_flow_node(mode: str, ros_arguments: Sequence[str]) -> None:
    require_ros()
    until_stopped(lambda: importlib.import_module(f"{__package__}.flow_node").run(mode, ros_arguments))


def run_visualizer(ros_arguments: Sequence[str]) -> None:
    require_ros()
    require_full_ros("it", "cv_bridge", "message_filters", "sensor_msgs_py", "tf2_msgs", "tf_transformations")

    def run() -> None:
        with redirect_stderr(StringIO()):  # under NumPy 2 it prints a traceback about a part that is not used here
            importlib.import_module("cv_bridge")
        importlib.import_module(f"{__package__}.visualizer").run(ros_arguments)

    until_stopped(run)


def camlidar_flow() -> int:
    return _exit_code("camlidar_flow", lambda words: run_flow_node("camlidar", words))


def lidar_flow() -> int:
    return _exit_code("lidar_flow", lambda words: run_flow_node("lidar", words))


def mono_flow() -> int:
    return _exit_code("mono_flow", lambda words: run_flow_node("mono", words))


def flow_visualizer() -> int:
    return _exit_code("flow_visualizer", run_visualizer)


def _exit_code(name: str, run: Callable[[Sequence[str]], None]) -> int:
    limit_spinning()
    return exit_code(name, lambda: run(sys.argv[1:]))

"""`sceneflow node`: a live flow node, without a launch file."""

import argparse

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.ros.entry_points import run_flow_node
from sceneflow_perception.settings.specs import MODES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("mode", choices=MODES, help="cameras with a LiDAR, a camera alone, or a LiDAR alone")
    parser.add_argument(
        "ros_arguments",
        nargs=argparse.REMAINDER,
        metavar="--ros-args ...",
        help="remappings and parameters, such as: --ros-args -r image:=/camera/image_raw -p estimator:=geometric",
    )


def main(arguments: argparse.Namespace) -> None:
    words = arguments.ros_arguments
    if words[:1] not in ([], ["--ros-args"]):
        raise SceneFlowError(f"unexpected {words[0]}; write --ros-args, then -r INPUT:=TOPIC and -p PARAMETER:=VALUE")
    run_flow_node(arguments.mode, words)

"""`sceneflow play`: publish a recording."""

import argparse
import json
import logging
import math
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from sceneflow_perception.cli.inputs import INPUT_HELP, add_footage_options, open_input
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io import Recording
from sceneflow_perception.io.discovery import implied_mode
from sceneflow_perception.io.footage.recording import IMAGE_TOPIC, Footage
from sceneflow_perception.io.recording import CAMERA_INFO_TOPIC
from sceneflow_perception.ros.entry_points import require_ros, until_stopped

if TYPE_CHECKING:
    from sceneflow_perception.ros.player import Player

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT", help=INPUT_HELP)
    parser.add_argument("--rate", type=float, default=1.0, help="speed, as a multiple of real time (default: 1)")
    parser.add_argument("--loop", action="store_true", help="start again at the end, until Ctrl-C")
    parser.add_argument("--clock", action="store_true", help="publish /clock, for nodes with use_sim_time")
    parser.add_argument("--quiet", action="store_true", help="print warnings only")
    parser.add_argument("--topics", nargs="+", metavar="TOPIC", help="publish only these")
    parser.add_argument(
        "--subscribers",
        type=int,
        default=1,
        metavar="N",
        help="wait until an image or cloud topic has this many; 0 starts at once (default: 1)",
    )
    add_footage_options(parser)


def main(arguments: argparse.Namespace) -> None:
    if not 0 < arguments.rate < math.inf:
        raise SceneFlowError(f"--rate must be above 0, got {arguments.rate:g}")
    require_ros()
    log.setLevel(logging.WARNING if arguments.quiet else logging.INFO)
    until_stopped(lambda: _play(arguments))


def _play(arguments: argparse.Namespace) -> None:
    from sceneflow_perception.ros.player import Player  # needs ROS, which --help does without
    from sceneflow_perception.ros.session import open_node

    with open_input(arguments) as recording, open_node("sceneflow_play") as node:
        player = Player(node, recording, arguments.topics, clock=arguments.clock)
        _introduce(player, recording, waiting=arguments.subscribers > 0)
        player.wait_for_subscribers(arguments.subscribers)
        total = sum(recording.topics[name].count for name in player.publishers)
        with tqdm(total=total, unit=" messages", disable=arguments.quiet or None) as progress:
            while True:
                player.play(arguments.rate, lambda _: progress.update())
                if not arguments.loop:
                    break
                progress.reset()
        player.wait_until_delivered()


def _introduce(player: "Player", recording: Recording, *, waiting: bool) -> None:
    log.info("Publishing %s", ", ".join(player.publishers))
    for topic, reason in player.left_out.items():
        log.warning("Leaving out %s: %s", topic, reason)
    path = str(recording.path.resolve())
    # ROS reads the value as YAML, of which JSON's quoted strings are a part.
    parameter = shlex.quote(f"recording:={path if shlex.quote(path) == path else json.dumps(path, ensure_ascii=False)}")
    log.info("To start a node with this recording's topics and transforms:")
    if isinstance(recording, Footage):  # a node could not open it without our flags
        log.info("  sceneflow node mono --ros-args -r image:=%s -r camera_info:=%s", IMAGE_TOPIC, CAMERA_INFO_TOPIC)
    else:
        log.info("  sceneflow node %s --ros-args -p %s", implied_mode(recording) or "camlidar", parameter)
    if waiting:
        log.info("Waiting for a subscriber (--subscribers 0 starts at once)")

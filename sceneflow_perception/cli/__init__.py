"""The `sceneflow` command. Each subcommand is a module here with `add_arguments(parser)` and `main(arguments)`."""

import argparse
import importlib
import logging
import sys
from collections.abc import Sequence

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.spinning import limit_spinning

COMMANDS = {
    "demo": "simulate a drive, play it to the live node and score the result",
    "run": "estimate scene flow on a bag or KITTI folder",
    "node": "start a live ROS 2 node",
    "play": "publish a bag or KITTI folder",
    "convert": "turn a KITTI folder into a bag",
    "simulate": "write a generated drive with exact ground truth",
    "view": "look at a result in 3D",
    "doctor": "explain a recording's problems",
    "eval": "measure accuracy",
    "bench": "measure speed",
    "weights": "list, fetch or import weight files",
    "train": "train a network, or adapt one to your own recording",
}


def main(argv: Sequence[str] | None = None) -> int:
    limit_spinning()
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="sceneflow", description="Optical flow and scene flow for robots.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:  # only the chosen command pays for its imports
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
    arguments = parser.parse_args(words)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("sceneflow_perception").setLevel(logging.INFO)
    try:
        return module.main(arguments) or 0
    except (SceneFlowError, OSError) as error:
        print(f"sceneflow {arguments.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130

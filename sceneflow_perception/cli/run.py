"""`sceneflow run`: a recording through the pipeline, to a bag, a video, a report or files."""

import argparse
from pathlib import Path

from sceneflow_perception.cli.fleet.options import add_fleet_options
from sceneflow_perception.cli.inputs import INPUT_HELP
from sceneflow_perception.cli.replay_options import add_replay_options
from sceneflow_perception.cli.span_options import add_span_options
from sceneflow_perception.io import EXPORT_FORMATS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT", help=INPUT_HELP)
    add_fleet_options(parser)
    outputs = parser.add_argument_group("outputs", "At least one.")
    outputs.add_argument("--out", type=Path, metavar="BAG", help="a rosbag2 folder, or a bare .mcap file")
    outputs.add_argument(
        "--outputs",
        action="extend",
        nargs="+",
        metavar="NAME",
        help="the topics for --out, such as objects,object_markers,static_points,source_images (default: all)",
    )
    outputs.add_argument("--video", type=Path, metavar="FILE", help="a video of the results")
    outputs.add_argument("--report", type=Path, metavar="FILE", help="an HTML page on their quality")
    outputs.add_argument("--export", type=Path, metavar="FOLDER", help="a file for each result and format")
    outputs.add_argument(
        "--format",
        action="append",
        choices=EXPORT_FORMATS,
        help="a format for --export; may be repeated (default: all)",
    )
    outputs.add_argument("--force", action="store_true", help="replace earlier outputs of sceneflow")
    add_span_options(parser)
    add_replay_options(parser)


def main(arguments: argparse.Namespace) -> int:
    from sceneflow_perception.cli import replaying  # --help does not wait for the estimators to load

    return replaying.main(arguments)

"""`sceneflow eval`: accuracy on KITTI, FlyingThings3D or a recording."""

import argparse
from pathlib import Path
from typing import Any

from sceneflow_perception.cli.comparison import add_compare_option
from sceneflow_perception.cli.fleet.options import add_fleet_options
from sceneflow_perception.cli.inputs import INPUT_HELP
from sceneflow_perception.cli.replay_options import add_replay_options, add_source_options
from sceneflow_perception.io.stereo_clouds import NETWORK_POINTS
from sceneflow_perception.settings.quality import PRESETS
from sceneflow_perception.settings.specs import MODES, SPECS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    benchmarks = parser.add_subparsers(metavar="BENCHMARK", required=True)
    for name, summary, add in (
        ("bag", "a recording with or without labels, or the output of `run`", _add_bag),
        ("kitti", "KITTI 2015 or 2012: D1, D2, Fl and SF, and submissions", _add_kitti),
        ("things", "FlyingThings3D: EPE2D, ACC1px, EPE3D and ACC.05", _add_things),
        ("av2", "Argoverse 2: bucket normalised EPE, and submissions", _add_av2),
    ):
        command = benchmarks.add_parser(name, help=summary, description=summary)
        command.set_defaults(benchmark=name, add=add, submission=None, compared_with=None)
        add(command)
        add_compare_option(command)
        if name == "bag":
            add_fleet_options(command)
        outputs = command.add_argument_group("outputs")
        outputs.add_argument("--json", type=Path, metavar="FILE", help="all figures, also frame by frame")
        outputs.add_argument("--report", type=Path, metavar="FILE", help="an HTML page with plots and the worst frames")
        outputs.add_argument("--force", action="store_true", help="replace earlier outputs of sceneflow")


def main(arguments: argparse.Namespace) -> int:
    from sceneflow_perception.cli import scoring  # --help does not wait for the estimators to load

    return scoring.main(arguments)


def _add_estimator(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("estimator")
    group.add_argument("--estimator", default="auto", metavar="NAME", help=f"auto (default), {', '.join(SPECS)}")
    group.add_argument("--weights", metavar="FILE", help="a network's weight file, or the name of installed weights")
    group.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    group.add_argument("--quality", choices=PRESETS, help="default: high")
    group.add_argument(
        "--refine",
        action=argparse.BooleanOptionalAction,
        help="add the nodes' rigid refinement to a network (default: off, as in the papers)",
    )
    return group


def _add_kitti(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="ROOT", help="the folder that holds training/ and testing/")
    parser.add_argument("--split", choices=["training", "testing"], default="training", help="default: training")
    parser.add_argument("--scenes", nargs="+", metavar="N", help="such as 2,7,10-19, or val (default: all present)")
    parser.add_argument(
        "--disparity",
        metavar="SOURCE",
        help="the clouds' source: truth (default), sgbm for OpenCV stereo, or a folder such as disp_ganet",
    )
    parser.add_argument("--points", type=int, metavar="N", help=f"points a frame (default: {NETWORK_POINTS})")
    parser.add_argument("--labels", type=Path, metavar="FOLDER", help="Cityscapes ids, to make the background rigid")
    parser.add_argument("--submission", type=Path, metavar="PATH", help="write the test server's folder, or its .zip")
    parser.add_argument("--results", type=Path, metavar="FOLDER", help="score this submission, and run no estimator")
    group = _add_estimator(parser)
    group.add_argument("--mode", choices=MODES, help="the sensors that auto has (default: camlidar)")
    group.add_argument("--iterations", type=int, metavar="N", help="of raft-msf (default: 10 at high quality)")
    group.add_argument("--mirror", action=argparse.BooleanOptionalAction, help="raft-msf's second pass (default: on)")


def _add_things(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="ROOT", help="the FlyingThings3D subset, raw or prepared")
    parser.add_argument("--split", choices=["val", "train"], default="val", help="default: val")
    parser.add_argument("--pairs", nargs="+", metavar="N", help="such as 0-99 (default: all present)")
    _add_estimator(parser)


def _add_bag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT", help=f"a bag of results, {INPUT_HELP}")
    labels = parser.add_argument_group("labels", "INPUT's own are used unasked.")
    labels.add_argument("--truth", type=Path, metavar="PATH", help="the recording that has the labels or their sweeps")
    labels.add_argument("--boxes", type=Path, metavar="FILE", help="a CSV of labelled boxes, or KITTI's tracklets")
    labels.add_argument("--boxes-in-view", action="store_true", help="they cover only the first camera's view")
    add_source_options(parser)


def _add_av2(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="SPLIT", help="a folder of logs, such as sensor/val, or one log")
    parser.add_argument("--logs", nargs="+", metavar="N", help="by their order, such as 0-9 (default: all present)")
    parser.add_argument("--submission", type=Path, metavar="FILE", help="write the leaderboard's .zip")
    parser.add_argument("--supervised", action="store_true", help="declare that --weights learnt from its labels")
    add_replay_options(parser)

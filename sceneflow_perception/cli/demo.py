"""`sceneflow demo`: a simulated drive through the three nodes, with no data, weights or ROS install needed."""

import argparse
import importlib.util
import shlex
import statistics
import time
from pathlib import Path
from types import ModuleType

import numpy as np

from sceneflow_perception.cli import run, simulate
from sceneflow_perception.drawing.boxes import by_urgency
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.evaluation.drive import DriveEvaluation
from sceneflow_perception.evaluation.scorecard import EGO_ONLY, ESTIMATE, NO_MOTION
from sceneflow_perception.evaluation.truth import find_truth
from sceneflow_perception.io import Recording, open_recording
from sceneflow_perception.io.replay import Replay
from sceneflow_perception.io.results import decode_placed, static_transforms
from sceneflow_perception.settings.specs import classical
from sceneflow_perception.stream.decoding import READABLE
from sceneflow_perception.stream.result import Result
from sceneflow_perception.stream.settings import Settings

_SENSORS: dict[str, str] = {"camlidar": "Camera + LiDAR", "lidar": "LiDAR alone", "mono": "One camera"}
_HEADLINE = {
    "camlidar": ("epe3d", "epe3d_moving", "moving_f1", "fl", "ego_translation_error"),
    "lidar": ("epe3d", "epe3d_moving", "moving_f1", "ego_translation_error"),
    "mono": ("epe3d_static", "depth_error", "coverage", "fl", "ego_translation_error"),
}
_LISTED = 4  # objects

Timed = list[tuple[Result, float]]
"""Results, each with its latency in seconds."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="a new folder (default: demo/DATE-TIME)")
    parser.add_argument("--frames", type=int, default=30, help="the drive's length at 10 Hz (default 30)")
    parser.add_argument("--offline", action="store_true", help="start no ROS node, even where ROS 2 is installed")


def main(arguments: argparse.Namespace) -> None:
    folder = (arguments.out or Path("demo", time.strftime("%Y%m%d-%H%M%S"))).absolute()
    if folder.exists() and any(folder.iterdir()):
        raise SceneFlowError(f"{folder} is not empty; choose a new folder")
    if arguments.frames < 3:
        raise SceneFlowError(f"expected at least 3 frames, got {arguments.frames}")
    live = not arguments.offline and importlib.util.find_spec("rclpy") is not None
    if not (live or arguments.offline):
        print("ROS 2 is not installed, so the nodes' pipeline runs offline.")

    drive = folder / "drive"
    _show(simulate, drive, "--frames", arguments.frames)
    for mode in _SENSORS:
        outputs = ["--out", folder / mode, "--video", folder / f"{mode}.mp4", "--report", folder / f"{mode}.html"]
        _show(run, drive, "--mode", mode, "--estimator", classical(mode).name, *outputs)
    with open_recording(drive) as recording:
        for mode, sensors in _SENSORS.items():
            print(f"\n{sensors}, {'played at 10 Hz to the live node over DDS' if live else 'offline'}", flush=True)
            _print_score(recording, mode, (_live if live else _offline)(recording, mode), arguments.frames)
    print(f"\nOpen {folder / 'camlidar.html'} for the report, and camlidar.mp4 beside it for the video.")
    print("The bags beside them hold the cloud and the objects' markers, for Foxglove or `sceneflow view`.")


def _show(command: ModuleType, *words: object) -> None:
    """Run another command, and show how to type it."""
    typed, parser = [str(word) for word in words], argparse.ArgumentParser()
    print(f"\n$ sceneflow {command.__name__.rpartition('.')[2]} {shlex.join(typed)}", flush=True)
    command.add_arguments(parser)
    command.main(parser.parse_args(typed))


def _live(recording: Recording, mode: str) -> Timed:
    from sceneflow_perception.ros.live_run import run_live  # imports rclpy

    tree = static_transforms(recording)
    published = run_live(recording.path, mode, {"estimator": classical(mode).name}, READABLE)
    return [(decode_placed(each.messages, tree), each.latency_s) for each in published.results]


def _offline(recording: Recording, mode: str) -> Timed:
    timed, started = [], time.perf_counter()
    for result in Replay(recording, Settings(mode=mode, estimator=classical(mode).name)).results():
        timed.append((result, time.perf_counter() - started))
        started = time.perf_counter()
    return timed


def _print_objects(result: Result) -> None:
    """What a planner gets."""
    objects = by_urgency(result.objects)
    print(f"  ~/objects ends with {len(objects)}" + ", and the most urgent are" * bool(objects))
    for each in objects[:_LISTED]:
        size, speed = " x ".join(f"{side:.1f}" for side in each.size), np.linalg.norm(each.velocity)
        course = f", collision in {each.time_to_collision:.1f} s" if np.isfinite(each.time_to_collision) else ""
        place = f"{np.linalg.norm(each.centre):4.1f} m away"
        print(f"    #{each.id:<3}{size} m, {place}, {speed:4.1f} m/s, tracked for {each.age:.1f} s{course}")


def _print_score(recording: Recording, mode: str, timed: Timed, frames: int) -> None:
    evaluation = DriveEvaluation(recording.path, find_truth(recording))
    for result, _ in timed:
        evaluation.add(result)
    card = evaluation.finish(classical(mode).name)
    latency = statistics.median(seconds for _, seconds in timed)
    print(f"  {len(timed)} results from {frames} frames, with a median latency of {latency * 1000:.0f} ms")
    _print_objects(timed[-1][0])
    print(f"  {'':24}{classical(mode).name:>16}{'ego-motion only':>18}{'no motion':>12}")
    for column in card.leading[0].columns:
        print(f"  {column.label:24}{column.format(card.metrics):>16}")
    columns = {column.key: column for table in card.tables for column in table.columns}
    for column in (columns[key] for key in _HEADLINE[mode]):
        ours, ego_only, no_motion = (column.format(card.values[method]) for method in (ESTIMATE, EGO_ONLY, NO_MOTION))
        print(f"  {column.label:24}{ours:>16}{ego_only:>18}{no_motion:>12}")

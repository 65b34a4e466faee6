"""`sceneflow run`: a recording through the pipeline, to a bag, a video, a report or files."""

import argparse
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from sceneflow_perception.cli.replay_options import add_replay_options, settings_from, topics_from
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.export import FORMATS, ResultExporter, ResultVideo
from sceneflow_perception.io.outputs import check_distinct, check_output
from sceneflow_perception.io.replay import Replay
from sceneflow_perception.io.result_bag import ResultBag
from sceneflow_perception.stream.result import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT", help="a ROS 2 or ROS 1 bag, or a KITTI folder")
    outputs = parser.add_argument_group("outputs", "At least one.")
    outputs.add_argument("--out", type=Path, metavar="BAG", help="a rosbag2 folder, or a bare .mcap file")
    outputs.add_argument("--video", type=Path, metavar="FILE", help="a video of the results")
    outputs.add_argument("--report", type=Path, metavar="FILE", help="an HTML page on their quality")
    outputs.add_argument("--export", type=Path, metavar="FOLDER", help="a file for each result and format")
    outputs.add_argument(
        "--format", action="append", choices=FORMATS, help="a format for --export; may be repeated (default: all)"
    )
    outputs.add_argument("--force", action="store_true", help="replace outputs that exist")
    add_replay_options(parser)


def main(arguments: argparse.Namespace) -> None:
    outputs, settings = _outputs(arguments), settings_from(arguments)
    with open_recording(arguments.input) as recording:
        replay = Replay(recording, settings, topics_from(arguments))
        inputs = [recording.path, *(Path(file) for file in (settings.calibration, settings.weights) if file)]
        started = time.perf_counter()
        _run(replay, arguments, inputs)
    count, choice = replay.scale_sources.total(), replay.pipeline.choice
    seconds = time.perf_counter() - started
    print(f"{count} result{'s' * (count != 1)} from {choice.name} on {choice.device} in {seconds:.1f} s")
    print(f"  inputs: {', '.join(replay.topics.values())}")
    print(f"  scale from: {', '.join(f'{source} ({n})' for source, n in replay.scale_sources.most_common())}")
    for problem in replay.problems.values():
        print(f"  warning: {replay.describe(problem)}")
    print(f"  wrote: {', '.join(map(str, outputs))}")


def _outputs(arguments: argparse.Namespace) -> list[Path]:
    paths = [path for path in (arguments.out, arguments.video, arguments.report, arguments.export) if path]
    if not paths:
        raise SceneFlowError("nothing to write; pass --out, --video, --report or --export")
    if arguments.format and not arguments.export:
        raise SceneFlowError("--format needs a folder to write to; pass --export")
    check_distinct(paths)
    return paths


def _run(replay: Replay, arguments: argparse.Namespace, inputs: list[Path]) -> None:
    name, force = replay.pipeline.choice.name, arguments.force
    sinks: list[Callable[[Result], object]] = []
    if arguments.report:
        # Imported here because plotting takes long to load.
        from sceneflow_perception.evaluation.drive import DriveEvaluation
        from sceneflow_perception.evaluation.report import write_report
        from sceneflow_perception.evaluation.truth import find_truth

        check_output(arguments.report, force, inputs)
        evaluation = DriveEvaluation(str(replay.recording.path), truth=find_truth(replay.recording))
        sinks.append(evaluation.add)
    with ExitStack() as stack:
        if arguments.video:
            sinks.append(stack.enter_context(ResultVideo(arguments.video, force, inputs, caption=name)).write)
        if arguments.export:
            exporter = ResultExporter(arguments.export, arguments.format or FORMATS, force, inputs)
            sinks.append(stack.enter_context(exporter).write)
        bag = stack.enter_context(ResultBag(arguments.out, replay, force, inputs)) if arguments.out else None
        if bag is not None:
            sinks.append(bag.add)
        for result in stack.enter_context(closing(replay.results(True, bag.copy if bag else None))):
            for sink in sinks:
                sink(result)
    if arguments.report:
        write_report(arguments.report, evaluation.finish(estimator=name, notes=replay.notes), force)

"""The work of `sceneflow run`."""

import argparse
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

from sceneflow_perception import threads
from sceneflow_perception.cli.fleet.job import Work
from sceneflow_perception.cli.fleet.options import is_fleet
from sceneflow_perception.cli.inputs import inputs_of, open_input
from sceneflow_perception.cli.replay_options import settings_from, topics_from
from sceneflow_perception.cli.span_options import span_from
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.evaluation.scorecard import Scorecard
from sceneflow_perception.evaluation.summary import summarise
from sceneflow_perception.interrupts import deferred, until_interrupted
from sceneflow_perception.io import EXPORT_FORMATS, Recording
from sceneflow_perception.io.backlog import in_background
from sceneflow_perception.io.export import FLOW_FORMATS, ResultExporter
from sceneflow_perception.io.replay import Replay
from sceneflow_perception.io.result_bag import ResultBag
from sceneflow_perception.stream.arrivals import IMAGELESS
from sceneflow_perception.stream.result import Result
from sceneflow_perception.writing.output import Input, Output, check_distinct


def main(arguments: argparse.Namespace) -> int:
    outputs = _outputs(arguments)
    if is_fleet(arguments):
        from sceneflow_perception.cli.fleet.command import run_fleet  # one input does not pay for its imports

        return run_fleet(arguments, _prepare)
    with open_input(arguments) as recording:
        replay = _replay(recording, arguments)
        started = time.perf_counter()
        _run(replay, arguments, outputs, inputs_of(arguments, recording))
    count, choice = replay.scale_sources.total(), replay.pipeline.choice
    seconds = time.perf_counter() - started
    print(f"{count} result{'s' * (count != 1)} from {choice.name} on {choice.device} in {seconds:.1f} s")
    print(f"  inputs: {', '.join(replay.topics.values())}")
    print(f"  scale from: {', '.join(f'{source} ({n})' for source, n in replay.scale_sources.most_common())}")
    if imageless := replay.pipeline.synchroniser.arrivals.counts[IMAGELESS]:
        print(f"  {IMAGELESS}: {imageless}")
    for problem in replay.problems.values():
        print(f"  warning: {replay.describe(problem)}")
    print(f"  wrote: {', '.join(map(str, outputs.values()))}")
    return 0


def _prepare(arguments: argparse.Namespace, stack: ExitStack) -> tuple[Work, list[Input]]:
    """For one of several inputs."""
    recording = stack.enter_context(open_input(arguments))
    replay, inputs = _replay(recording, arguments), inputs_of(arguments, recording)
    return lambda outputs: summarise(recording, replay, _run(replay, arguments, outputs, inputs)), inputs


def _replay(recording: Recording, arguments: argparse.Namespace) -> Replay:
    replay = Replay(recording, settings_from(arguments, recording), topics_from(arguments), span_from(arguments))
    replay.survey.camera_asked_for |= bool(arguments.image or arguments.mode)
    return replay


def _outputs(arguments: argparse.Namespace) -> dict[str, Path]:
    paths = {kind: path for kind in ("out", "video", "report", "export") if (path := getattr(arguments, kind))}
    if not paths:
        raise SceneFlowError("nothing to write; pass --out, --video, --report or --export")
    if arguments.format and not arguments.export:
        raise SceneFlowError("--format needs a folder to write to; pass --export")
    if arguments.outputs and not arguments.out:
        raise SceneFlowError("--outputs chooses the topics of a bag; pass --out")
    if not is_fleet(arguments):
        check_distinct(paths.values())
    return paths


def _run(
    replay: Replay, arguments: argparse.Namespace, outputs: Mapping[str, Path], inputs: list[Input]
) -> Scorecard | None:
    name, force, color_scale = replay.pipeline.choice.name, arguments.force, replay.settings.color_scale
    sinks: list[Callable[[Result], object]] = []
    card = None
    if "report" in outputs:
        # Imported here because plotting takes long to load.
        from sceneflow_perception.evaluation.drive import DriveEvaluation
        from sceneflow_perception.evaluation.report import write_report
        from sceneflow_perception.evaluation.truth import find_truth

        report = Output(outputs["report"], force, inputs)
        evaluation = DriveEvaluation(
            replay.recording.path, find_truth(replay.recording, replay.settings.time_offset), color_scale
        )
        sinks.append(evaluation.add)
    writers: list[tuple[ExitStack, Callable[[Result], None]]] = []
    if "video" in outputs:
        from sceneflow_perception.io.result_video import ResultVideo  # FFmpeg takes long to load

        video = ResultVideo(outputs["video"], force, inputs, name, color_scale, replay.settings.other_cameras)
        writers.append((video, video.write))
    if "export" in outputs:
        if not replay.pipeline.choice.spec.uses_images and FLOW_FORMATS.keys() & set(arguments.format or ()):
            raise SceneFlowError(f"{name} gives no optical flow to export; choose --format pcd, ply, npz or csv")
        exporter = ResultExporter(outputs["export"], arguments.format or EXPORT_FORMATS, force, inputs)
        writers.append((exporter, exporter.write))
    topics = arguments.outputs and [name for name in ",".join(arguments.outputs).split(",") if name]
    bag = ResultBag(outputs["out"], replay, force, inputs, topics) if "out" in outputs else None
    with deferred(), threads.limited(replay.settings.threads):
        with ExitStack() as stack:
            for writer, write in writers:
                stack.enter_context(writer)
                sinks.append(write)
            own = [stack.enter_context(bag).add] if bag else []  # it reads the replay's state, so it stays here
            sinks = [*(stack.enter_context(in_background(sink)) for sink in sinks), *own]
            results = stack.enter_context(closing(replay.results(True, bag.copy if bag else None)))
            for result in until_interrupted(results, "result"):
                for sink in sinks:
                    sink(result)
        if "report" in outputs:
            write_report(report, card := evaluation.finish(estimator=name, notes=replay.notes))
    return card

"""The work of `sceneflow eval`."""

import argparse
import os
import re
import shutil
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from sceneflow_perception import threads
from sceneflow_perception.cli.comparison import variations
from sceneflow_perception.cli.fleet.job import Work
from sceneflow_perception.cli.fleet.options import is_fleet
from sceneflow_perception.cli.inputs import inputs_of, open_input
from sceneflow_perception.cli.replay_options import settings_from, topics_from
from sceneflow_perception.cli.result_source import open_source
from sceneflow_perception.drawing.flow_colors import FULL_COLOR_SHARE
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.choice import EstimatorChoice, choose_estimator
from sceneflow_perception.evaluation.av2 import evaluate_av2, write_metadata
from sceneflow_perception.evaluation.drive import DriveEvaluation
from sceneflow_perception.evaluation.kitti import SUBMISSION_FOLDERS, evaluate_kitti, score_submission
from sceneflow_perception.evaluation.kitti_protocol import STEREO, TRUTH, KittiProtocol
from sceneflow_perception.evaluation.labels import Truth
from sceneflow_perception.evaluation.scorecard import Scorecard
from sceneflow_perception.evaluation.summary import summarise
from sceneflow_perception.evaluation.things import evaluate_things
from sceneflow_perception.evaluation.truth import find_truth, truth_from_boxes
from sceneflow_perception.interrupts import deferred, stopped_after, until_interrupted
from sceneflow_perception.io import Recording, open_recording
from sceneflow_perception.io.av2_log import LOG_ENTRIES, find_logs
from sceneflow_perception.io.av2_recording import Av2Recording
from sceneflow_perception.io.backlog import in_background
from sceneflow_perception.io.flying_things import FlyingThings
from sceneflow_perception.io.kitti_scenes import SCENE_FOLDERS, VALIDATION_SCENES, KittiScene, find_scenes
from sceneflow_perception.io.replay import Replay
from sceneflow_perception.io.stereo_clouds import NETWORK_POINTS
from sceneflow_perception.settings.specs import SPECS
from sceneflow_perception.writing.marks import SEAL_SIZE, seal, write_manifest
from sceneflow_perception.writing.output import Entries, Input, Output, check_distinct

_TUNING = ("quality", "iterations", "mirror")

Evaluation = tuple[Callable[[], Scorecard], list[Input]]
"""The work, ready to start, and what it reads."""


def main(arguments: argparse.Namespace) -> int:
    if arguments.benchmark == "bag" and is_fleet(arguments):
        from sceneflow_perception.cli.fleet.command import run_fleet  # one input does not pay for its imports

        variations(arguments, arguments.add)  # refuses a wrong --compare once for all
        return run_fleet(arguments, _prepare)
    check_distinct(filter(None, [arguments.json, arguments.report, arguments.submission]))
    with ExitStack() as stack:
        score, _ = _with_compared(_opened(arguments, stack), arguments, stack)
        score(vars(arguments))
    if written := [str(path) for path in (arguments.submission, arguments.json, arguments.report) if path]:
        print(f"\nWrote {', '.join(written)}")
    return 0


def _opened(arguments: argparse.Namespace, stack: ExitStack) -> Evaluation:
    return {"bag": _bag, "kitti": _kitti, "things": _things, "av2": _av2}[arguments.benchmark](arguments, stack)


def _prepare(arguments: argparse.Namespace, stack: ExitStack) -> tuple[Work, list[Input]]:
    """For one of several inputs."""
    evaluation, recording, replay = _opened_bag(arguments, stack)
    score, inputs = _with_compared(evaluation, arguments, stack)
    return lambda outputs: summarise(recording, replay, score(outputs)), inputs


def _with_compared(
    first: Evaluation, arguments: argparse.Namespace, stack: ExitStack
) -> tuple[Callable[[Mapping[str, Path]], Scorecard], list[Input]]:
    """The work of all runs, which writes the `json` and `report` that it is given, and what they read."""
    others = {name: _opened(each, stack) for name, each in variations(arguments, arguments.add).items()}
    inputs = [each for _, read in (first, *others.values()) for each in read]

    def score(outputs: Mapping[str, Path]) -> Scorecard:
        figures, report = (
            Output(path, arguments.force, inputs) if (path := outputs.get(kind)) else None
            for kind in ("json", "report")
        )
        if report:  # a broken plotting library must show before the work
            import_module("sceneflow_perception.evaluation.report")
        with deferred():
            card = first[0]()
            try:
                for name, (evaluate, _) in others.items():
                    name += " (2)" * (name in (card.facts["estimator"], card.facts["source"]))
                    if not stopped_after():
                        with suppress(KeyboardInterrupt):  # before its first result; `deferred` raises it again
                            card.compared[name] = evaluate()
            finally:  # a run that fails must not lose those before it
                _deliver(card, figures, report)
        return card

    return score, inputs


def _deliver(card: Scorecard, figures: Output | None, report: Output | None) -> None:
    try:
        if figures:
            figures.write_json(card.json())
        if report:
            from sceneflow_perception.evaluation.report import write_report  # plotting takes long to load

            write_report(report, card)
    finally:  # neither a closed pipe nor a full disk may lose a long run's figures
        print(card.text())


def _kitti(arguments: argparse.Namespace, _: ExitStack) -> Evaluation:
    present = find_scenes(arguments.input, arguments.split)
    words = arguments.scenes
    if words == ["val"]:
        words = [str(index) for index in VALIDATION_SCENES if index in present] or ["0"]
    scenes = [present[index] for index in _select(words, present, "scene")]
    inputs = [*inputs_of(arguments), Entries(scenes[0].folder, SCENE_FOLDERS)]
    for folder in (arguments.labels, arguments.disparity not in (TRUTH, STEREO) and arguments.disparity):
        if folder and Path(folder).is_dir():
            inputs.append(Entries(Path(folder), r"\d+_\d+\.png"))
    if arguments.results:
        for name in ("disparity", "points", "labels", "submission", "weights", "mode", *_TUNING):
            if getattr(arguments, name) is not None:
                raise SceneFlowError(f"--results scores finished maps, so --{name} has no effect; leave one out")
        inputs += [arguments.results / name for name in SUBMISSION_FOLDERS]
        return lambda: _with_figures(score_submission(scenes, arguments.results), scenes), inputs
    if arguments.submission:
        output = Output(arguments.submission, arguments.force, inputs, folder=arguments.submission.suffix != ".zip")
        return partial(_submit, partial(evaluate_kitti, scenes, _protocol(arguments)), output), inputs
    if all(labels is None for labels in scenes[0].truth()):
        raise SceneFlowError(f"{scenes[0].folder} has no labels to score against; pass --submission to write results")
    protocol = _protocol(arguments)
    return lambda: _with_figures(evaluate_kitti(scenes, protocol), scenes), inputs


def _with_figures(card: Scorecard, scenes: list[KittiScene]) -> Scorecard:
    if not card.metrics:
        raise SceneFlowError(f"{scenes[0].folder} has no labels for these maps; choose the training split")
    return card


def _protocol(arguments: argparse.Namespace) -> KittiProtocol:
    choice = _choose(arguments, arguments.mode)
    if not choice.spec.uses_points and (arguments.disparity or arguments.points):
        raise SceneFlowError(f"{choice.name} estimates depth itself; leave --disparity and --points out")
    if arguments.points is not None and arguments.points < 1:
        raise SceneFlowError(f"--points must be at least 1, got {arguments.points}")
    return KittiProtocol(choice, arguments.disparity or TRUTH, arguments.labels, arguments.points or NETWORK_POINTS)


def _submit(evaluate: Callable[[Path], Scorecard], output: Output) -> Scorecard:
    zipped = output.path.suffix == ".zip"
    with output.draft() as draft:
        folder = draft.with_suffix("") if zipped else draft
        card = evaluate(folder)
        if zipped:
            shutil.make_archive(str(folder), "zip", folder)
            os.truncate(draft, draft.stat().st_size - 2)  # an archive ends in the length of its comment
            seal(draft, SEAL_SIZE.to_bytes(2, "little"))
        else:
            write_manifest(folder)
    return card


def _things(arguments: argparse.Namespace, _: ExitStack) -> Evaluation:
    data = FlyingThings(arguments.input, arguments.split)
    inputs = [*inputs_of(arguments), *{file.parent for file in data.files(0).values()}]
    indices = _select(arguments.pairs, data.indices, "pair")
    return partial(evaluate_things, data, indices, _choose(arguments, None)), inputs


def _av2(arguments: argparse.Namespace, _: ExitStack) -> Evaluation:
    if not (present := find_logs(arguments.input.expanduser())):
        raise SceneFlowError(
            f"{arguments.input} holds no log with sensors/lidar/*.feather; name a split of Argoverse 2"
        )
    if len(splits := sorted({str(log.parent) for log in present})) > 1:
        raise SceneFlowError(f"{arguments.input} holds several splits; name one of {', '.join(splits)}")
    logs = [present[index] for index in _select(arguments.logs, range(len(present)), "log")]
    inputs = [*inputs_of(arguments), *(Entries(log, LOG_ENTRIES) for log in logs)]
    chosen = argparse.Namespace(**vars(arguments))
    if not (arguments.mode or arguments.estimator in SPECS or arguments.image or arguments.weights):
        chosen.mode = "lidar"  # as on the leaderboard
    settings = settings_from(chosen)
    if "points" not in settings.inputs or not settings.refine:
        raise SceneFlowError("Argoverse 2 scores sweeps without their ego-motion; use a LiDAR mode, with `refine` on")

    def evaluate(folder: Path | None = None) -> Scorecard:
        if folder:
            write_metadata(folder, arguments.supervised)
        return evaluate_av2(logs, replay, folder)

    def replay(recording: Av2Recording) -> Replay:
        return Replay(recording, settings, topics_from(arguments))

    if arguments.submission:
        if arguments.submission.suffix != ".zip":
            raise SceneFlowError(f"the leaderboard takes a .zip; rename {arguments.submission}")
        return partial(_submit, evaluate, Output(arguments.submission, arguments.force, inputs)), inputs
    if unlabelled := [log for log in logs if not (log / "annotations.feather").is_file()]:
        raise SceneFlowError(f"{unlabelled[0]} has no labels to score against; pass --submission to write results")
    return evaluate, inputs


def _bag(arguments: argparse.Namespace, stack: ExitStack) -> Evaluation:
    return _opened_bag(arguments, stack)[0]


def _opened_bag(arguments: argparse.Namespace, stack: ExitStack) -> tuple[Evaluation, Recording, Replay | None]:
    recording = stack.enter_context(open_input(arguments))
    first = arguments.compared_with or arguments  # all runs are scored against its labels
    if first.truth and first.truth.suffix.lower() in (".csv", ".xml"):
        raise SceneFlowError(f"--truth names a recording; pass {first.truth} with --boxes")
    if first.boxes_in_view and not first.boxes:
        raise SceneFlowError("--boxes-in-view describes a file of boxes; pass it with --boxes")
    labelled = recording
    if first.truth or first.input != arguments.input:
        labelled = stack.enter_context(open_recording(first.truth) if first.truth else open_input(first))
    offset = arguments.time_offset or 0.0
    if first.boxes:
        truth: Truth | None = truth_from_boxes(labelled, first.boxes, first.boxes_in_view, topics_from(first), offset)
    elif (truth := find_truth(labelled, offset)) is None and first.truth:
        raise SceneFlowError(f"{first.truth} has no labels of its own; pass a file of them with --boxes")
    source = open_source(recording, arguments)

    def evaluate() -> Scorecard:
        evaluation = DriveEvaluation(
            recording.path, truth, arguments.color_scale or FULL_COLOR_SHARE, source.with_points
        )
        with threads.limited(arguments.threads or 0), in_background(evaluation.add) as add:
            for result in until_interrupted(source.results, "result"):
                add(result)
        return evaluation.finish(source.estimator, (source.replay or recording).notes, **source.facts)

    inputs = [*inputs_of(arguments, recording, labelled), *filter(None, [first.boxes])]
    return (evaluate, inputs), recording, source.replay


def _choose(arguments: argparse.Namespace, mode: Any) -> EstimatorChoice:
    """The estimator as its paper evaluates it, unless the flags say otherwise."""
    common = {"weights": arguments.weights, "device": arguments.device, "mode": mode}
    plain = choose_estimator(arguments.estimator, **common)
    options: dict[str, Any] = {"refine": bool(arguments.refine) if plain.weights else arguments.refine is not False}
    options |= plain.spec.protocol
    options |= {name: value for name in _TUNING if (value := getattr(arguments, name, None)) is not None}
    chosen = choose_estimator(plain.name, weights=plain.weights, device=plain.device, **options)
    return replace(chosen, warnings=plain.warnings)


def _select(words: list[str] | None, present: Collection[int], noun: str) -> list[int]:
    """The indices that words such as `2,7` and `10-19` name. A range takes those that are present."""
    if words is None:
        return list(present)
    chosen: set[int] = set()
    for word in " ".join(words).replace(",", " ").split() or [""]:
        if not (span := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", word)):
            raise SceneFlowError(f"expected {noun}s such as 2,7,10-19, got {word!r}")
        if not (found := {index for index in present if int(span[1]) <= index <= int(span[2] or span[1])}):
            raise SceneFlowError(
                f"there is no {noun} {word}; the {len(present)} present run from {min(present)} to {max(present)}"
            )
        chosen |= found
    return sorted(chosen)

"""`sceneflow reproduce`: a paper's table, beside what this package measures. It runs the other commands."""

import argparse
import hashlib
import io
import json
import math
import os
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from sceneflow_perception import interrupts
from sceneflow_perception.cli import run_step
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.evaluation.paper_data import DATA_SETS, PaperData
from sceneflow_perception.evaluation.paper_table import (
    CHECKPOINT_TOLERANCE,
    DIFFERS,
    REPRODUCED,
    TRAINING_TOLERANCE,
    UNDECIDED,
    Outcome,
    PaperTable,
)
from sceneflow_perception.evaluation.papers import KITTI_TEST, PAPERS, THINGS, Experiment, Model, Paper
from sceneflow_perception.networks.device import resolve_device
from sceneflow_perception.networks.weights import store
from sceneflow_perception.writing.output import Input, Output

EXIT_CODES = {REPRODUCED: 0, DIFFERS: 3, UNDECIDED: 4}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        f"Exit status: {', '.join(f'{code} {verdict}' for verdict, code in EXIT_CODES.items())}, 1 an error."
    )
    parser.add_argument("paper", choices=PAPERS)
    parser.add_argument("--data", type=Path, required=True, metavar="ROOT", help="a data set, or a folder of them")
    source = parser.add_argument_group("weights", "By default the authors' are fetched.").add_mutually_exclusive_group()
    source.add_argument("--weights", metavar="FILE", help="for the main result: a file, or an installed name")
    source.add_argument("--url", help="a mirror of the main result's checkpoint")
    source.add_argument("--train", action="store_true", help="train from scratch; repeat the command to continue")
    groups = "; ".join(f"{name} has {', '.join(paper.ablations)}" for name, paper in PAPERS.items())
    parser.add_argument("--ablations", nargs="*", metavar="NAME", help=f"add all, or these: {groups}")
    parser.add_argument(
        "--tolerance",
        type=float,
        metavar="PERCENT",
        help=f"of the paper's errors (default: {CHECKPOINT_TOLERANCE:g}, or {TRAINING_TOLERANCE:g} after training)",
    )
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    parser.add_argument("--out", type=Path, default=Path("runs"), metavar="DIR", help="for runs and submissions (runs)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="the table and the verdict")
    parser.add_argument("--force", action="store_true", help="replace an earlier --json; runs are never replaced")

    training = parser.add_argument_group("training", "For --train, and for ablations that change the training.")
    training.add_argument("--processes", type=int, metavar="N", help="GPUs of this machine to use (default: 1)")
    training.add_argument("--minutes", type=float, help="pause after this long")
    training.add_argument("--workers", type=int, help="processes that prepare and load data (default: by the cores)")
    training.add_argument("--segments", type=Path, metavar="DIR", help="SAM's label maps (default: make them)")
    training.add_argument(
        "--set", nargs="+", action="extend", metavar="NAME=VALUE", help="change settings for a trial, with no verdict"
    )


def main(arguments: argparse.Namespace) -> int:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise SceneFlowError("this command starts torchrun itself; run it once, with --processes N")
    if not 0 <= (arguments.tolerance or 0) < math.inf:
        raise SceneFlowError(f"expected --tolerance to be 0 or more per cent, got {arguments.tolerance}")
    resolve_device(arguments.device)
    paper, data = PAPERS[arguments.paper], PaperData(arguments.data.expanduser())
    table = PaperTable(paper, _plan(paper, data, arguments))
    pending = [each for each in table.outcomes if not each.obstacle]
    trainable = (each for each in table.outcomes if not data.lacks(each.experiment.training_data))
    trained = [each for each in trainable if _is_trained(each.experiment, arguments)]
    for flag in ("processes", "minutes", "workers", "segments", "set"):
        if getattr(arguments, flag) is not None and not trained:
            raise SceneFlowError(f"nothing is trained, so --{flag} has no effect; leave it out, or pass --train")
    inputs: list[Input] = [data.folder(each.experiment) for each in pending]
    inputs += [store.locate(arguments.weights)] if arguments.weights else []
    figures = arguments.json and Output(arguments.json, arguments.force, inputs)

    for outcome in pending:
        if outcome not in trained:
            outcome.weights = str(_checkpoint(outcome.experiment.model, paper, arguments))
    if trained and not _train(trained, data, arguments):
        print("No verdict: training is paused; the same command continues it")
        return EXIT_CODES[UNDECIDED]
    if paper.caveat and not (arguments.train or arguments.weights):
        pending[0].notes.append(paper.caveat)
    try:
        for outcome in pending:
            _evaluate(outcome, data, arguments)
        if figures:
            figures.write_json(table.json())
    finally:  # an error in a later row must not lose the earlier ones
        if pending[0].metrics is not None:
            print(table.text())
    return EXIT_CODES[table.verdict()[0]]


def _is_trained(experiment: Experiment, arguments: argparse.Namespace) -> bool:
    """The authors publish no weights for an ablation or for its reference."""
    unpublished = experiment.model.published is None and experiment.data != KITTI_TEST
    return arguments.train or (unpublished and arguments.ablations is not None)


def _plan(paper: Paper, data: PaperData, arguments: argparse.Namespace) -> list[Outcome]:
    """The main result and what was asked for by name must be possible. The rest is done if it is."""
    named = arguments.ablations or []
    if unknown := [name for name in named if name not in paper.ablations]:
        raise SceneFlowError(f"{arguments.paper} has no ablation {unknown[0]!r}; choose {', '.join(paper.ablations)}")
    wanted = [None, *(() if arguments.ablations is None else named or paper.ablations)]
    outcomes = []
    for experiment in (each for each in paper.experiments if each.ablation in wanted):
        trained = _is_trained(experiment, arguments)
        obstacle = data.lacks_for(experiment, arguments.paper)
        if trained:
            obstacle = obstacle or data.lacks(experiment.training_data)
        else:
            obstacle = obstacle or _lacks_checkpoint(experiment.model, paper, arguments)
        if obstacle and (experiment is paper.experiments[0] or experiment.ablation in named):
            raise SceneFlowError(f"{obstacle}; docs/reproduction.md says what to download")
        usual = TRAINING_TOLERANCE if trained else CHECKPOINT_TOLERANCE
        tolerance = usual if arguments.tolerance is None else arguments.tolerance
        outcomes.append(Outcome(experiment, tolerance, obstacle=obstacle))
        if not obstacle:
            _check_data(outcomes[-1], data, arguments.paper)
    return outcomes


def _lacks_checkpoint(model: Model, paper: Paper, arguments: argparse.Namespace) -> str | None:
    if model.published is None:
        return "the authors publish no such weights; pass --train"
    own_source = arguments.weights or arguments.url
    if own_source and model != paper.experiments[0].model and not store.path_of(model.published).is_file():
        return f"run `sceneflow weights fetch {model.published}` first"
    return None


def _check_data(outcome: Outcome, data: PaperData, network: str) -> None:
    data_set, count = DATA_SETS[outcome.experiment.data], data.count(outcome.experiment, network)
    if count != data_set.size:
        shortfall = f"the paper has {data_set.size} {data_set.unit}, but {data.folder(outcome.experiment)} has {count}"
        if outcome.experiment.data == KITTI_TEST:
            outcome.obstacle = shortfall
        else:
            outcome.doubts.append(shortfall)


def _checkpoint(model: Model, paper: Paper, arguments: argparse.Namespace) -> Path:
    from sceneflow_perception.networks.weights.files import read_weights  # imports torch

    assert model.published is not None
    is_main = model == paper.experiments[0].model
    if is_main and arguments.weights:
        path = store.locate(arguments.weights)
    else:
        mirror = [f"--url={arguments.url}"] if is_main and arguments.url else []
        if mirror or not store.path_of(model.published).is_file():
            run_step(["weights", "fetch", model.published, *mirror])
        path = store.path_of(model.published)
    read_weights(path, arguments.paper)
    return path


def _train(outcomes: list[Outcome], data: PaperData, arguments: argparse.Namespace) -> bool:
    from sceneflow_perception.cli.train import require_training

    require_training()
    from sceneflow_perception.cli.paper_runs import PaperRuns

    runs = PaperRuns([each.experiment.model for each in outcomes], data, arguments)
    if not runs.train():
        return False
    for outcome in outcomes:
        outcome.weights = str(runs.weights(outcome.experiment.model))
        doubts = runs.departures(outcome.experiment.model)
        (outcome.notes if outcome.experiment.data == KITTI_TEST else outcome.doubts).extend(doubts)
    return True


def _evaluate(outcome: Outcome, data: PaperData, arguments: argparse.Namespace) -> None:
    experiment, folder = outcome.experiment, data.folder(outcome.experiment).absolute()
    words = ["eval", "things" if experiment.data == THINGS else "kitti", str(folder), *experiment.flags]
    words += [f"--estimator={arguments.paper}", f"--weights={outcome.weights}", f"--device={arguments.device}"]
    words += [f"{flag}={folder / name}" for flag, name in experiment.folders.items()]
    if experiment.data == KITTI_TEST:
        # Named after its weights, so that it replaces only what the same weights gave.
        digest = hashlib.sha256(Path(str(outcome.weights)).read_bytes()).hexdigest()[:8]
        archive = arguments.out / f"{arguments.paper}-{experiment.name.replace(' ', '-')}-{digest}.zip"
        with redirect_stdout(io.StringIO()):
            run_step([*words, f"--submission={archive}", "--force"])
        outcome.obstacle = f"only KITTI's server has the labels; submit {archive}"
        return
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(io.StringIO()):
        try:
            run_step(words, f"--json={Path(scratch, 'scores.json')}")
        finally:
            interrupts.kept[:] = [each for each in interrupts.kept if scratch not in each]
        scores = json.loads(Path(scratch, "scores.json").read_text())
    outcome.metrics = scores["metrics"]
    outcome.notes += scores["notes"]

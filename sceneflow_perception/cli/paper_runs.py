"""The training runs of `sceneflow reproduce`, each of them a `sceneflow train` command."""

import argparse
import logging
import math
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from sceneflow_perception import interrupts
from sceneflow_perception.cli import run_step
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.evaluation.paper_data import PaperData
from sceneflow_perception.evaluation.papers import KITTI_RAW, Model
from sceneflow_training.checkpoint import Checkpoint
from sceneflow_training.loop import CHECKPOINT, WEIGHTS
from sceneflow_training.raft_msf.settings import RaftMsfSettings
from sceneflow_training.recipes import RECIPES

log = logging.getLogger(__name__)

_FRAME_LIST = "kitti_train.txt"


class PaperRuns:
    def __init__(self, models: Sequence[Model], data: PaperData, arguments: argparse.Namespace) -> None:
        if any(value is not None and not value > 0 for value in (arguments.minutes, arguments.processes)):
            raise SceneFlowError("expected --minutes and --processes to be above 0")
        self._models = list(dict.fromkeys(each for model in models for each in model.lineage))
        self._data, self._arguments = data, arguments
        self._stages = {model: RECIPES[model.recipe].configure(self._settings(model)) for model in self._models}

    def weights(self, model: Model) -> Path:
        return self._arguments.out / model.folder / WEIGHTS

    def train(self) -> bool:
        """Take each run from where it stands. False if one has paused."""
        deadline = time.monotonic() + 60 * (self._arguments.minutes or math.inf)
        self._prepare([model for model in self._models if not self._is_finished(model)])
        worked = False
        for model in self._models:
            minutes, finished = (deadline - time.monotonic()) / 60, self._is_finished(model)
            if minutes <= 0 and worked and not finished:
                return False
            words = self._command(model) + ([f"--weights={self.weights(model.start)}"] if model.start else [])
            words += [f"--minutes={max(minutes, 1e-9):.4g}"] if self._arguments.minutes and not finished else []
            # Of a finished run, the command checks that settings, data and first weights are the same.
            _run(words, None if finished else self._arguments.processes)
            if not self._is_finished(model):
                return False
            worked |= not finished
        return True

    def departures(self, model: Model) -> list[str]:
        """How its training was not the paper's."""
        found = ["--set changed the paper's settings"] if self._arguments.set else []
        for each in model.lineage:
            if (samples := int(self._checkpoint(each).identity["samples"])) not in each.samples:
                found.append(f"{each.recipe} trained on {samples} samples, not the paper's {each.samples[0]}")
        return found

    def _prepare(self, models: Sequence[Model]) -> None:
        """A later run's faulty data must not wait for days of the earlier ones."""
        stages = {model: each for model in models for each in self._stages[model].values()}
        segmented = [model for model, each in stages.items() if isinstance(each, RaftMsfSettings) and each.regularises]
        if segmented and not self._arguments.segments:
            _run(["train", "segments", *self._sources(segmented[0])], self._arguments.processes)
        for model in {each.recipe: each for each in models if each.recipe != models[0].recipe}.values():
            run_step([*self._command(model), "--prepare"])

    def _command(self, model: Model) -> list[str]:
        arguments = self._arguments
        words = ["train", model.recipe, f"--out={arguments.out / model.folder}", *self._sources(model)]
        flags = {"workers": arguments.workers, "segments": arguments.segments, "last-stage": model.last_stage}
        words += [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
        return [*words, *(f"--set={word}" for word in self._settings(model))]

    def _sources(self, model: Model) -> list[str]:
        folders = zip(("data", "kitti2015"), map(self._data.find, model.data), strict=False)
        words = [f"--{flag}={folder}" for flag, folder in folders]
        return [*words, f"--cache={self._arguments.out / 'cache'}", f"--device={self._arguments.device}"]

    def _settings(self, model: Model) -> list[str]:
        """A setting with a stage's name goes only to the recipe that has the stage."""
        others = {stage for each in self._models for stage in RECIPES[each.recipe].stages}
        others -= RECIPES[model.recipe].stages.keys()
        words = [*model.settings, *(word for word in self._arguments.set or () if word.split(".")[0] not in others)]
        if KITTI_RAW in model.data and not model.start and (listing := self._data.root / _FRAME_LIST).is_file():
            return [f"kitti.split={listing.absolute()}", *words]
        return words

    def _checkpoint(self, model: Model) -> Checkpoint:
        return Checkpoint.load(self.weights(model).with_name(CHECKPOINT))

    def _is_finished(self, model: Model) -> bool:
        return self.weights(model).with_name(CHECKPOINT).exists() and self._checkpoint(model).finished


def _run(words: list[str], processes: int | None) -> None:
    if (processes or 1) == 1:
        run_step(words)
        return
    launcher = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={processes}"]
    command = [sys.executable, "-m", *launcher, "-m", "sceneflow_perception", *words]
    log.info("$ %s", shlex.join(command))
    # In a session of its own it gets one signal, from here, and then has time for a checkpoint.
    with subprocess.Popen(command, start_new_session=True) as child:
        try:
            child.wait()
        finally:
            with interrupts.deferred():
                interrupts.kept.append("the runs up to their last checkpoints")
                child.terminate()
                child.wait()
    if child.returncode:
        raise SceneFlowError(f"training {words[1]} failed, for the reason above; mend that, and repeat the command")

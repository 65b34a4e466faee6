"""The training loop, which is the same for both networks."""

import logging
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.evaluation.metrics import Tally, nulled
from sceneflow_perception.networks.weights.files import Weights
from sceneflow_training.batches import Batches
from sceneflow_training.checkpoint import Checkpoint, Progress
from sceneflow_training.distributed import on_main
from sceneflow_training.journal import Journal
from sceneflow_training.learner import Learner
from sceneflow_training.settings import describe
from sceneflow_training.stopping import Limits
from sceneflow_training.task import OVERFLOWED, Data, Metrics, Task, error

log = logging.getLogger(__name__)

CHECKPOINT, WEIGHTS = "checkpoint.pt", "weights.safetensors"
_PATIENCE = 30  # steps in a row that may be non-finite; a loss scale needs up to 16 to settle
_PICTURES = 4


class Trainer:
    """One stage of a recipe. Only the main process touches `folder`."""

    def __init__(self, task: Task, data: Data, accelerator: Accelerator, folder: Path, origin: dict[str, str]) -> None:
        """It continues from the folder's checkpoint. `origin` is the recipe and the first weights."""
        self._task, self._data, self._settings = task, data, task.settings
        self._accelerator, self._folder = accelerator, folder
        counts = {"samples": str(len(data.training)), "validation_samples": str(len(data.validation))}
        self._identity = origin | describe(task.settings) | counts
        checkpoint = on_main(self._find_checkpoint)
        self._batches = Batches(data.training, task.settings, accelerator.process_index, accelerator.num_processes)
        self._learner = Learner(task, accelerator)
        self._journal: Journal | None = None
        self._saved_at = time.monotonic()
        self._failures = 0
        self.total_steps = task.settings.epochs * self._batches.epoch_steps
        self.progress = checkpoint.progress if checkpoint else Progress()
        if checkpoint:
            self._learner.load(checkpoint.states)

    @property
    def finished(self) -> bool:
        return self.progress.step == self.total_steps

    def run(self, limits: Limits, workers: int) -> None:
        """Train to the end, or until a limit or a signal."""
        if self.finished:
            return
        with ExitStack() as stack:
            if self._accelerator.is_main_process:
                self._journal = Journal(self._folder, self.progress.step, self._task.headline)
                stack.callback(self._journal.close)
                stack.enter_context(logging_redirect_tqdm())
            self._run(limits, workers)

    def _run(self, limits: Limits, workers: int) -> None:
        progress, device = self.progress, self._accelerator.device
        stream = self._batches.stream(range(progress.step, self.total_steps), workers, pin=device.type == "cuda")
        bar = tqdm(total=self.total_steps, initial=progress.step, unit="step", disable=None if self._journal else True)
        with bar, limits.catching_signals():
            last = time.monotonic()
            for batch in stream:
                if progress.step == 0:  # after the first batch, which shows most faults of the data sooner
                    progress.initial = self._validate()
                if values := self._step(batch):
                    bar.set_postfix(loss=values["total"], refresh=False)
                bar.update()
                limits.steps -= 1
                progress.seconds, last = progress.seconds + time.monotonic() - last, time.monotonic()

                signalled, reached, save = limits.poll(self._saved_at, device)
                due = progress.step % (self._settings.validate_every * self._batches.epoch_steps) == 0
                if validate := due or reached or self.finished:
                    self._keep_if_best(self._validate())
                if validate or save or signalled:
                    self._save()
                if signalled or reached:
                    return

    def _step(self, batch: object) -> Metrics | None:
        progress = self.progress
        values = self._learner.step(batch, progress.step, progress.step // self._batches.epoch_steps)
        progress.step += 1
        self._failures = 0 if values else self._failures + 1
        if values is None:
            progress.skipped += 1
            if self._accelerator.scaler is None:  # a loss scaler overflows now and then by design
                log.warning("skipped step %d, whose loss or gradient is not finite", progress.step)
            if self._failures >= _PATIENCE or progress.skipped == self.total_steps:
                raise SceneFlowError(
                    f"the loss or its gradient has not been finite since step {progress.step - self._failures + 1}, "
                    "and nothing was learned from those steps; lower learning_rate, or set precision=fp32"
                )
        elif self._journal:
            self._journal.training(progress.step, values)
        return values

    def _validate(self) -> Metrics:
        """Each process takes a share of the examples, in full precision."""
        accelerator, share, total = self._accelerator, Tally(), Tally()
        pictures: list[np.ndarray] = []
        self._task.eval()
        for read in self._data.validation[accelerator.process_index :: accelerator.num_processes]:
            with torch.no_grad(), np.errstate(all="ignore"):  # an untrained network can overflow
                tally, draw = self._task.validate(read())
                share.merge(tally)
                if self._journal and len(pictures) < _PICTURES:
                    pictures.append(draw())
        for tally in gather_object([share]):
            total.merge(tally)
        if (metrics := total.means()) and self._journal:
            self._journal.validation(self.progress.step, self.progress.seconds, metrics, pictures)
        return metrics

    def _keep_if_best(self, metrics: Metrics) -> None:
        progress, ranking = self.progress, self._task.ranking
        if metrics.get(OVERFLOWED, 0) > 50:
            log.warning("not keeping the weights of step %d: most of their estimates are not finite", progress.step)
            return
        if self._settings.keep == "best" and error(metrics, ranking) > error(progress.kept, ranking):
            return
        progress.kept, progress.kept_step = metrics, progress.step
        self._learner.states()  # refuses weights that are not finite
        if self._accelerator.is_main_process:
            Weights.of(
                self._task.network_name,
                self._task.network,
                source=f"sceneflow train {self._identity['recipe']}",
                licence="subject to the terms of the training data and of any weights that it started from",
                run=self._identity,
                step=progress.step,
                initial_metrics=nulled(progress.initial),
                metrics=nulled(metrics),
            ).save(self._folder / WEIGHTS)

    def _find_checkpoint(self) -> Checkpoint | None:
        self._folder.mkdir(exist_ok=True)
        if not (self._folder / CHECKPOINT).exists():
            return None
        checkpoint = Checkpoint.load(self._folder / CHECKPOINT)
        checkpoint.check_same_run(self._identity, self._folder)
        return checkpoint

    def _save(self) -> None:
        checkpoint = Checkpoint(self._identity, self.progress, self._learner.states())
        if self._accelerator.is_main_process:
            checkpoint.save(self._folder / CHECKPOINT)
        self._saved_at = time.monotonic()

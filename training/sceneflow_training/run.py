"""From a recipe to a weight file: prepare the data, then take each stage in turn from where it stands."""

import hashlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.networks.weights.architecture import State, architecture
from sceneflow_perception.networks.weights.files import read_weights
from sceneflow_perception.writing.output import Input
from sceneflow_training.distributed import on_main
from sceneflow_training.journal import summarise
from sceneflow_training.loop import WEIGHTS, Trainer
from sceneflow_training.preparation import Sources
from sceneflow_training.recipes import Recipe
from sceneflow_training.run_folder import claimed
from sceneflow_training.settings import TrainingSettings
from sceneflow_training.stopping import Limits
from sceneflow_training.task import Task

log = logging.getLogger(__name__)


def starting_point(recipe: Recipe, weights: Path | None) -> tuple[Any, State | None]:
    """The network's config and state in a weight file, or the recipe's config and no state."""
    if weights is None:
        return next(iter(recipe.stages.values())).network, None
    network = read_weights(weights, recipe.network).network()
    return network.config, network.state_dict()


def train(
    recipe: Recipe,
    stages: Mapping[str, TrainingSettings],
    sources: Sources,
    out: Path,
    limits: Limits,
    *,
    state: State | None = None,
    force: bool = False,
    inputs: Sequence[Input] = (),
) -> None:
    """Start or continue the run in `out`. An earlier stage has a folder of its own."""
    folders = {name: out / name for name in stages} | {list(stages)[-1]: out}
    if len({settings.precision for settings in stages.values()}) > 1:
        raise SceneFlowError("the stages of a recipe share one precision; set it for all of them")
    # Before the processes meet, as this may take longer than they would wait for each other.
    data = {name: recipe.data(settings, sources) for name, settings in stages.items()}
    origin = {"recipe": recipe.name, "weights": _digest(state)}
    with _accelerator(next(iter(stages.values())).precision, sources.device) as accelerator, ExitStack() as stack:
        on_main(lambda: stack.enter_context(claimed(out, list(folders.values()), inputs, force, limits)))
        for name, settings in stages.items():
            task = recipe.task(_network(recipe.network, settings, state), settings)
            if state is None:
                task.initialise()
            trainer = Trainer(task, data[name], accelerator, folders[name], origin)
            stage = f"{recipe.name}{f', stage {name}' * (len(stages) > 1)}"
            log.info(
                "%s: at step %d of %d, with %d samples and %d for validation, on %d × %s",
                *(stage, trainer.progress.step, trainer.total_steps, len(data[name].training)),
                *(len(data[name].validation), accelerator.num_processes, accelerator.device.type),
            )
            if not data[name].validation:
                log.warning("there is no data to validate on, so the latest weights are the ones kept")
            trainer.run(limits, sources.workers)
            _report(trainer, task, folders[name])
            if folders[name] == out and trainer.finished:
                return
            if not trainer.finished or any(limits.poll(float("inf"), accelerator.device)[:2]):
                break
            _, state = on_main(partial(starting_point, recipe, folders[name] / WEIGHTS))
    log.info("paused; the same command%s continues the run", ", without --force," * force)


@contextmanager
def _accelerator(precision: str, device: str) -> Iterator[Accelerator]:
    if device == "cpu" and precision == "fp16":
        log.info("training in fp32, as fp16 needs a GPU; a recent CPU is faster with precision=bf16")
        precision = "fp32"
    if ":" in device:
        if "LOCAL_RANK" in os.environ:
            raise SceneFlowError("under torchrun each process takes its own GPU; choose with CUDA_VISIBLE_DEVICES")
        torch.cuda.set_device(device)
    # The norms' statistics agree without a broadcast. Some settings, such as one iteration, leave layers unused.
    parallel = DistributedDataParallelKwargs(broadcast_buffers=False, find_unused_parameters=True)
    mixed = "no" if precision == "fp32" else precision
    accelerator = Accelerator(cpu=device == "cpu", mixed_precision=mixed, kwargs_handlers=[parallel])
    try:
        yield accelerator
    except torch.OutOfMemoryError:
        raise SceneFlowError(
            "the GPU is out of memory; use more GPUs, a smaller batch_size or precision=bf16"
        ) from None
    else:
        accelerator.wait_for_everyone()
        accelerator.end_training()
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)  # it is global, and would bind the next run


def _network(name: str, settings: TrainingSettings, state: State | None) -> torch.nn.Module:
    torch.manual_seed(settings.seed)
    network = architecture(name).build(settings.network)
    try:
        network.load_state_dict(network.state_dict() if state is None else state)
    except RuntimeError:
        raise SceneFlowError("the weights do not fit the changed network settings; train that from scratch") from None
    return network


def _digest(state: State | None) -> str:
    if state is None:
        return "none"
    return hashlib.sha256(b"".join(value.numpy().tobytes() for value in state.values())).hexdigest()[:12]


def _report(trainer: Trainer, task: Task, folder: Path) -> None:
    progress = trainer.progress
    if progress.skipped:
        log.warning("%d of %d steps were skipped as not finite", progress.skipped, progress.step)
    if progress.kept:
        log.info("before: %s", summarise(progress.initial, task.headline))
        log.info("after:  %s", summarise(progress.kept, task.headline))
        if verdict := task.verdict(progress.initial, progress.kept):
            log.warning("%s", verdict)
    if progress.kept_step:
        log.info("the weights of step %d are in %s", progress.kept_step, folder / WEIGHTS)
    elif trainer.finished:
        raise SceneFlowError("the run diverged, and wrote no weights; start afresh with a lower learning_rate")

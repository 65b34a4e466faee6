"""Which measurements a benchmark consists of, and the processes that they run in."""

import importlib.util
import multiprocessing
import pkgutil
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

from sceneflow_perception.benchmark import commands
from sceneflow_perception.benchmark.clip import Size
from sceneflow_perception.benchmark.measurement import Measurement
from sceneflow_perception.benchmark.subjects import Subject
from sceneflow_perception.errors import SceneFlowError

INTERFACES = ("api", "node", "soak", "run", "live", "eval", "simulate", "start-up", "help")
_ON_A_BAG = ("run", "live", "eval")


def measure(
    interfaces: Collection[str],
    subjects: Sequence[Subject],
    sizes: Sequence[Size],
    scratch: Path,
    *,
    seconds: float,
    frames: int,
) -> Iterator[Measurement]:
    """`seconds` is the length of each timing of `api` and `node`, and `frames` that of the other drives."""
    if "help" in interfaces:
        yield commands.time_help()
    if "start-up" in interfaces:
        yield from map(commands.time_start_up, subjects)
    for index, size in enumerate(sizes):
        if {"api", "node", "soak"} & {*interfaces}:
            yield from _on_a_clip(interfaces, subjects, size, scratch / f"clip{index}", seconds, frames)
        if {"simulate", *_ON_A_BAG} & {*interfaces}:
            yield from _on_a_bag(interfaces, subjects, size, scratch / f"bag{index}", frames)


def _on_a_clip(
    interfaces: Collection[str], subjects: Sequence[Subject], size: Size, folder: Path, seconds: float, frames: int
) -> Iterator[Measurement]:
    device = max(subject.choice.device for subject in subjects)  # a GPU, if any has one
    clip = in_new_process("clip.render_clip", size, folder, device)
    if "api" in interfaces:
        for subject in subjects:
            yield in_new_process("api.time_api", subject, clip, seconds)
        if any(subject.choice.spec.uses_points for subject in subjects) and importlib.util.find_spec("kiss_icp"):
            yield in_new_process("api.time_kiss_icp", clip, seconds)
    if "node" in interfaces:
        # The node's own cost depends only on its mode, so the quickest estimator of each mode serves.
        networks_first = sorted(subjects, key=lambda subject: subject.choice.weights is None)
        for subject in {subject.choice.spec.mode: subject for subject in networks_first}.values():
            yield in_new_process("node.time_node", subject, clip, seconds)
    for subject in subjects if "soak" in interfaces else ():
        yield in_new_process("node.time_soak", subject, clip, frames)


def _on_a_bag(
    interfaces: Collection[str], subjects: Sequence[Subject], size: Size, bag: Path, frames: int
) -> Iterator[Measurement]:
    simulation = commands.time_simulate(size, frames, bag)
    if "simulate" in interfaces:
        yield simulation
    for subject in subjects:
        for interface in filter(interfaces.__contains__, _ON_A_BAG):
            yield in_new_process(f"commands.time_{interface}", subject, size, frames, bag)


def in_new_process(function: str, *arguments: Any) -> Any:
    """Call a function of this package by name, where no earlier work counts towards memory or keeps threads busy."""
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"))
    future = pool.submit(_call, f"{__package__}.{function}", arguments)
    try:
        return future.result()
    except BrokenProcessPool:
        raise SceneFlowError(f"the process of {function} died, perhaps out of memory; try a smaller size") from None
    finally:
        pool.shutdown(wait=future.done())  # after a signal, the figures so far are saved first


def _call(function: str, arguments: Sequence[Any]) -> Any:
    module, _, name = function.rpartition(".")
    return pkgutil.resolve_name(f"{module}:{name}")(*arguments)

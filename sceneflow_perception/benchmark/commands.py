"""Timing the interfaces that are processes of their own: the commands, start-up and the live node."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np

from sceneflow_perception.benchmark.clip import Size
from sceneflow_perception.benchmark.measurement import Measurement, peak_memory_mb, summarise
from sceneflow_perception.benchmark.subjects import Subject
from sceneflow_perception.errors import SceneFlowError

_SCENEFLOW = (sys.executable, "-m", "sceneflow_perception")
_WARM_UP = """
import json, sys
from sceneflow_perception.estimators.choice import choose_estimator
from sceneflow_perception.estimators.estimator import Estimator
Estimator(choose_estimator(**json.loads(sys.argv[1]))).warm_up()
"""
_HELP_RUNS = 5

Command = Sequence[object]


def time_help() -> Measurement:
    commands = {" ".join(words): [*_SCENEFLOW, *words] for words in (["--help"], ["run", "--help"])}
    return _measure("help", None, None, commands, runs=_HELP_RUNS)


def time_start_up(subject: Subject) -> Measurement:
    """From starting Python until the estimator is warmed up, without and with compiled kernels on disk."""
    choice = subject.choice
    given = {"name": choice.name, "weights": choice.weights, "device": choice.device, **choice.options}
    command = [sys.executable, "-c", _WARM_UP, json.dumps(given, default=str)]
    with TemporaryDirectory(prefix="sceneflow-") as cache:
        caches = dict.fromkeys(("NUMBA_CACHE_DIR", "TRITON_CACHE_DIR"), cache)
        return _measure("start-up", subject, None, {"cold cache": command, "warm cache": command}, environment=caches)


def time_simulate(size: Size, frames: int, bag: Path) -> Measurement:
    """It leaves the drive in `bag`."""
    sensors = ["--size", f"{size.width}x{size.height}", "--beams", size.beams]
    return _measure(
        "simulate", None, size, {f"{frames} frames": [*_SCENEFLOW, "simulate", bag, "--frames", frames, *sensors]}
    )


def time_run(subject: Subject, size: Size, frames: int, bag: Path) -> Measurement:
    with TemporaryDirectory(prefix="sceneflow-") as scratch:
        outputs = {"--out": "bag", "--video": "video.mp4", "--report": "report.html"}
        run = [*_SCENEFLOW, "run", bag, *_flags(subject)]
        commands = {f"{frames} frames, {flag}": [*run, flag, Path(scratch, name)] for flag, name in outputs.items()}
        return _measure("run", subject, size, commands)


def time_eval(subject: Subject, size: Size, frames: int, bag: Path) -> Measurement:
    return _measure("eval", subject, size, {f"{frames} frames": [*_SCENEFLOW, "eval", "bag", bag, *_flags(subject)]})


def time_live(subject: Subject, size: Size, frames: int, bag: Path) -> Measurement:
    from sceneflow_perception.ros.live_run import run_live  # imports rclpy

    choice = subject.choice
    run = run_live(bag, choice.spec.mode, subject.settings, keep_large=False)
    seconds = {"image to last output": [each.latency_s for each in run.results], "start until ready": [run.startup_s]}
    stages = summarise({name: np.array(values)[:, None] for name, values in seconds.items() if values})
    notes = (*subject.notes, f"{len(run.results)} results from {frames} frames at 10 Hz")
    return Measurement("live", choice.name, str(size), stages, choice.device, notes=notes)


def _flags(subject: Subject) -> list[str]:
    settings = {name.replace("_", "-"): value for name, value in subject.settings.items()}
    return [
        f"--{'' if value else 'no-'}{name}" if isinstance(value, bool) else f"--{name}={value}"
        for name, value in settings.items()
    ]


def _measure(
    interface: str,
    subject: Subject | None,
    size: Size | None,
    commands: Mapping[str, Command],
    *,
    runs: int = 1,
    environment: Mapping[str, str] | None = None,
) -> Measurement:
    figures = {name: np.array([_run(words, environment) for _ in range(runs)]) for name, words in commands.items()}
    stages = summarise({name: values[:, :2] for name, values in figures.items()})
    memory = max(float(values[:, 2].max()) for values in figures.values())
    measurement = Measurement(interface, None, size and str(size), stages, memory_mb=memory)
    if subject is None:
        return measurement
    return replace(measurement, estimator=subject.choice.name, device=subject.choice.device, notes=subject.notes)


def _run(command: Command, environment: Mapping[str, str] | None) -> tuple[float, float, float]:
    """A command's seconds on the clock and of the CPU, and its peak memory."""
    words, variables, start = list(map(str, command)), {**os.environ, **(environment or {})}, time.perf_counter()
    with TemporaryFile("w+", errors="replace") as log:
        with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=log, env=variables) as process:
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            lines = log.read().splitlines() or [f"it ended with code {os.waitstatus_to_exitcode(status)}"]
            raise SceneFlowError(f"a timed command failed: {lines[-1]}")
    return seconds, usage.ru_utime + usage.ru_stime, peak_memory_mb(usage)

"""Timing `Estimator.step` on a stream of frames."""

import pkgutil
import resource
import sys
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from typing import Any
from unittest.mock import patch

from sceneflow_perception.benchmark.clip import FRAMES, Clip
from sceneflow_perception.benchmark.measurement import Measurement, peak_memory_mb, summarise
from sceneflow_perception.benchmark.stopwatch import Stopwatch
from sceneflow_perception.benchmark.subjects import Subject
from sceneflow_perception.estimators.base import Estimator
from sceneflow_perception.estimators.classical_flow import dense_flow, grey
from sceneflow_perception.frames import SceneFlow

STEP, REFINEMENT, NETWORK, YARDSTICK = "step", "refinement", "network", "yardstick: DIS medium"
TRUE_FLOW = "the refinement is given the true flow, as if the network were trained"

# By estimator: the functions that make up each stage, under the names that its module calls them by.
STAGES = {
    "geometric": {"observing": ["observe"], "optical flow": ["dense_flow"], "rigid motions": ["refine_with_lidar"]},
    "geometric-mono": {
        "optical flow": ["dense_flow"],
        "tracks": ["find_corners", "follow"],
        "ego-motion and scale": ["epipolar.fit_turn", "GeometricMonoEstimator._find_travel"],
        "depth and movers": ["GeometricMonoEstimator._triangulated"],
    },
    "camliflow": {REFINEMENT: ["refine_with_lidar"], "observing": ["observe"]},
    "camliflow-s": {REFINEMENT: ["refine_rough"], "rigid prior": ["observe", "ego_motion_between", "static_flow"]},
    "raft-msf": {REFINEMENT: ["refine_with_depth", "anchoring.anchor"]},
}


def time_api(subject: Subject, clip: Clip, seconds: float) -> Measurement:
    """Run it in a process of its own, because it reports that process's peak memory."""
    choice, watch = subject.choice, Stopwatch(seconds)
    if choice.mode == "mono":
        choice = replace(choice, options={"camera_height": clip.camera_height, **choice.options})
    estimator = choice.create(clip.camera)
    module = type(estimator).__module__
    stages = {stage: [f"{module}.{name}" for name in names] for stage, names in STAGES[choice.name].items()}
    true_flow = _TrueFlow(clip) if subject.random_weights and choice.options["refine"] else None
    with watch.watching(stages), ExitStack() as stack:
        if true_flow:
            stack.enter_context(true_flow.in_place_of_raw(stages[REFINEMENT][0]))
        warnings = _stream(estimator, clip, watch, true_flow)
    laps = watch.stages()
    if REFINEMENT in laps:
        laps = {STEP: laps[STEP], NETWORK: laps[STEP] - sum(laps[stage] for stage in stages)} | laps
    notes = [*subject.notes, *([TRUE_FLOW] if true_flow else [])]
    notes += [f"GPU path: {path}"] if choice.device != "cpu" and (path := getattr(estimator, "gpu_path", None)) else []
    notes += [f"{count} steps warned: {warning}" for warning, count in warnings.items()]
    gpu_bytes = None if choice.device == "cpu" else sys.modules["torch"].cuda.max_memory_allocated(choice.device)
    memory = peak_memory_mb(resource.getrusage(resource.RUSAGE_SELF)), gpu_bytes and round(gpu_bytes / 1e6, 1)
    return Measurement("api", choice.name, str(clip.size), summarise(laps), choice.device, *memory, tuple(notes))


def _stream(estimator: Estimator[Any], clip: Clip, watch: Stopwatch, true_flow: "_TrueFlow | None") -> Counter[str]:
    """Returns how often each warning came. One means that a step may have left out some of its work."""
    warnings, previous = Counter[str](), None
    for index, frame in enumerate(clip.frames()):
        if true_flow:
            true_flow.load((index - 1) % FRAMES, mono=not estimator.uses_points)
        with watch.stage(STEP):
            flow = estimator.step(frame)  # its arrays are on the host, so a GPU has finished
        if flow and previous and estimator.name == "geometric":
            pair = grey(previous.image), grey(frame.image)
            with watch.stage(YARDSTICK):
                dense_flow(*pair)
        watch.end_lap(keep=flow is not None)
        warnings.update(flow.warnings if flow else ())
        previous = frame
        if watch.finished:
            break
    return warnings


class _TrueFlow:
    """Random weights give a flow in which the refinement would find no ego-motion, and so it would stop early."""

    def __init__(self, clip: Clip) -> None:
        self._clip = clip
        self._fields: dict[str, Any] = {}

    def load(self, index: int, *, mono: bool) -> None:
        truth = self._clip.truth(index, mono=mono)
        names = ["optical_flow", "points", "displacement", *(["depth"] if mono else [])]
        self._fields = {name: getattr(truth, name) for name in names}

    def in_place_of_raw(self, refinement: str) -> Any:
        refine = pkgutil.resolve_name(refinement)

        def swapped(value: object) -> object:
            return replace(value, **self._fields) if isinstance(value, SceneFlow) else value

        return patch(refinement, lambda *args, **kwargs: refine(*map(swapped, args), **kwargs))

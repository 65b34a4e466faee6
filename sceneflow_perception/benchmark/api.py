"""Timing `Estimator.step` on a stream of frames."""

import resource
import sys
from collections import Counter
from dataclasses import replace
from typing import Any

from sceneflow_perception import timers
from sceneflow_perception.benchmark.clip import FRAMES, Clip
from sceneflow_perception.benchmark.measurement import Measurement, peak_memory_mb, summarise
from sceneflow_perception.benchmark.stopwatch import Stopwatch
from sceneflow_perception.benchmark.subjects import Subject
from sceneflow_perception.estimators.estimator import Estimator
from sceneflow_perception.imaging import dense_flow, grey
from sceneflow_perception.stages import CameraMotion, Exposure, FlowSource, Proposal, Window

STEP, YARDSTICK = "step", "yardstick: DIS medium"
TRUE_FLOW = "the refinement is given the true flow, as if the network were trained"


def time_api(subject: Subject, clip: Clip, seconds: float) -> Measurement:
    """Run it in a process of its own, because it reports that process's peak memory."""
    choice, watch = subject.choice, Stopwatch(seconds)
    if "camera_height" in choice.spec.options:
        choice = replace(choice, options={"camera_height": clip.camera_height, **choice.options})
    estimator, notes = Estimator(choice, clip.camera), [*subject.notes]
    notes += [f"GPU path: {estimator.gpu_path}"] if choice.device != "cpu" else []
    if subject.random_weights and estimator.options.refine:
        estimator.source = _TrueFlow(estimator.source)
        notes.append(TRUE_FLOW)
    notes += [f"{count} steps warned: {warning}" for warning, count in _stream(estimator, clip, watch).items()]
    gpu_bytes = None if choice.device == "cpu" else sys.modules["torch"].cuda.max_memory_allocated(choice.device)
    memory = peak_memory_mb(resource.getrusage(resource.RUSAGE_SELF)), gpu_bytes and round(gpu_bytes / 1e6, 1)
    return Measurement("api", choice.name, str(clip.size), summarise(watch.stages()), choice.device, *memory, (*notes,))


def _stream(estimator: Estimator, clip: Clip, watch: Stopwatch) -> Counter[str]:
    """Returns how often each warning came. One means that a step may have left out some of its work."""
    warnings, previous = Counter[str](), None
    for index, frame in enumerate(clip.frames()):
        if isinstance(estimator.source, _TrueFlow):
            truth = clip.truth((index - 1) % FRAMES, mono=not estimator.spec.uses_points)
            estimator.source.truth = {name: getattr(truth, name) for name in ("optical_flow", "points", "displacement")}
            estimator.source.truth |= {} if estimator.spec.uses_points else {"depth": truth.depth}
        with timers.recording() as lap:
            with timers.stage(STEP):
                flow = estimator.step(frame)  # its arrays are on the host, so a GPU has finished
            lap[STEP] = sum(lap.values())  # type: ignore[assignment]
            if previous and not estimator.spec.network:
                pair = grey(previous.rgb), grey(frame.rgb)
                with timers.stage(YARDSTICK):
                    dense_flow(*pair)
        previous = frame
        if flow:
            watch.add(lap)
            warnings.update(flow.warnings)
        if watch.finished:
            break
    return warnings


class _TrueFlow(FlowSource):
    """Random weights give a flow in which the refinement would find no ego-motion, and so it would stop early."""

    def __init__(self, network: FlowSource) -> None:
        self._network, self.needs_ego_motion = network, network.needs_ego_motion
        self.truth: dict[str, Any] = {}

    def encode(self, exposure: Exposure) -> Any:
        return self._network.encode(exposure)

    def propose(self, window: Window, ego_motion: CameraMotion) -> Proposal:
        return replace(self._network.propose(window, ego_motion), **self.truth)

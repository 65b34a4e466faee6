"""Timing `Estimator.step` on a stream of frames."""

import resource
import sys
from collections import Counter
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from sceneflow_perception import timers
from sceneflow_perception.benchmark.clip import FRAMES, LEAD_IN, Clip
from sceneflow_perception.benchmark.measurement import Measurement, peak_memory_mb, summarise
from sceneflow_perception.benchmark.stopwatch import Stopwatch
from sceneflow_perception.benchmark.subjects import Subject
from sceneflow_perception.estimators.estimator import Estimator
from sceneflow_perception.geometry import rigid
from sceneflow_perception.imaging import dense_flow, grey
from sceneflow_perception.settings.specs import FIRST_CAMERA
from sceneflow_perception.stages import CameraMotion, Exposure, FlowSource, Proposal, Window

STEP, YARDSTICK = "step", "yardstick: DIS medium"
TRUE_FLOW = "the refinement is given the true flow, as if the network were trained"


def time_api(subject: Subject, clip: Clip, seconds: float) -> Measurement:
    """Run it in a process of its own, because it reports that process's peak memory."""
    choice, watch = subject.choice, Stopwatch(seconds)
    as_in_nodes = {"camera_height": clip.camera_height, "coverage": "sweep"}
    own = {name: value for name, value in as_in_nodes.items() if name in choice.spec.options}
    choice = replace(choice, options={**own, **choice.options})
    estimator, notes = Estimator(choice, clip.camera), [*subject.notes]
    notes += [f"GPU path: {estimator.gpu_path}"] if choice.device != "cpu" else []
    if subject.random_weights and estimator.options.refine and not choice.spec.uses_points:
        stages = estimator.cameras[FIRST_CAMERA]
        stages.source = _TrueFlow(stages.source)
        notes.append(TRUE_FLOW)
    notes += [f"{count} steps warned: {warning}" for warning, count in _stream(estimator, clip, watch).items()]
    gpu_bytes = None if choice.device == "cpu" else sys.modules["torch"].cuda.max_memory_allocated(choice.device)
    memory = peak_memory_mb(resource.getrusage(resource.RUSAGE_SELF)), gpu_bytes and round(gpu_bytes / 1e6, 1)
    return Measurement("api", choice.name, str(clip.size), summarise(watch.stages()), choice.device, *memory, (*notes,))


def time_kiss_icp(clip: Clip, seconds: float) -> Measurement:
    """A yardstick for the sweeps: odometry alone, at its defaults."""
    from kiss_icp.config import load_config  # optional
    from kiss_icp.kiss_icp import KissICP

    watch, frames = Stopwatch(seconds), clip.frames()
    while not watch.finished:
        odometry = KissICP(load_config(None))
        for frame in islice(frames, LEAD_IN + FRAMES):
            points = rigid.apply(rigid.invert(np.asarray(frame.lidar_to_camera)), np.asarray(frame.points, np.float64))
            with timers.recording() as lap, timers.stage(STEP):
                odometry.register_frame(points, np.zeros(0))
            if clip.index(frame.stamp_ns) > 0:
                watch.add(lap)
    return Measurement("yardstick", "KISS-ICP", str(clip.size), summarise(watch.stages()), "cpu")


def _stream(estimator: Estimator, clip: Clip, watch: Stopwatch) -> Counter[str]:
    """Returns how often each warning came. One means that a step may have left out some of its work."""
    warnings, previous = Counter[str](), None
    source = estimator.cameras[FIRST_CAMERA].source if estimator.cameras else None
    for frame in clip.frames(lead_in=estimator.uses_sweeps):
        if isinstance(source, _TrueFlow):
            truth = clip.truth((clip.index(frame.stamp_ns) - 1) % FRAMES)
            source.truth = {name: getattr(truth, name) for name in ("optical_flow", "points", "displacement", "depth")}
        with timers.recording() as lap:
            with timers.stage(STEP):
                flow = estimator.step(frame)  # its arrays are on the host, so a GPU has finished
            lap[STEP] = sum(lap.values())  # type: ignore[assignment]
            if previous and estimator.spec.uses_images and not estimator.spec.network:
                pair = grey(previous.rgb), grey(frame.rgb)
                with timers.stage(YARDSTICK):
                    dense_flow(*pair)
        previous = frame
        if flow and clip.index(flow.stamp_ns) >= 0:
            watch.add(lap)
            warnings.update(flow.warnings)
        if watch.finished:
            break
    return warnings


class _TrueFlow(FlowSource):
    """In the flow of random weights a monocular refinement would find no ego-motion, and so it would stop early."""

    def __init__(self, network: FlowSource) -> None:
        self._network, self.needs_ego_motion = network, network.needs_ego_motion
        self.truth: dict[str, Any] = {}

    def encode(self, exposure: Exposure) -> Any:
        return self._network.encode(exposure)

    def propose(self, window: Window, ego_motion: CameraMotion) -> Proposal:
        return replace(self._network.propose(window, ego_motion), **self.truth)

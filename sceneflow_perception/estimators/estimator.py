"""The estimator: a frame's way through the stages, and all the state between frames."""

import copy
import logging
import pkgutil
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.choice import EstimatorChoice, choose_estimator
from sceneflow_perception.estimators.deskewing import NOT_DESKEWED, are_skewed, deskewed, usable_as_measured
from sceneflow_perception.estimators.validation import valid_copy
from sceneflow_perception.flow.dis import DisSource
from sceneflow_perception.flow.warm_up import WARM_UP_CAMERA, warm_up_frames
from sceneflow_perception.frames import Frame, SceneFlow, odometry_motion
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.problems import Problem
from sceneflow_perception.settings.options import Options
from sceneflow_perception.stages import EgoMotion, FlowSource, Keyframe, Prediction, Scene, Window
from sceneflow_perception.timeline import Timeline, check_interval, follows

log = logging.getLogger(__name__)


class _Velocity(NamedTuple):
    stamp_ns: int
    twist: np.ndarray


class Estimator:
    """Turns a stream of frames into scene flow. Its network is loaded once, and serves any camera that is set."""

    source: FlowSource
    scene: Scene

    def __init__(self, choice: EstimatorChoice, camera: Camera | None = None) -> None:
        # Freeing one large block makes glibc keep freed memory, instead of faulting in every frame's arrays afresh.
        np.empty(30 << 20, np.uint8)
        self.spec, self.name, self.device = choice.spec, choice.name, choice.device
        self.options = Options(**choice.options)
        self._runner = _load_network(choice)
        self.camera: Camera | None = None
        # The state. A message pipeline puts its undecoded captures on the timeline, so that it can skip some unread.
        self.timeline = Timeline[Any](self.spec.window_size, thin=not self.spec.uses_points)
        self._velocity: _Velocity | None = None
        if camera is not None:
            self.set_camera(camera)

    def step(self, frame: Frame) -> SceneFlow | None:
        """Take the next frame. Returns None until there are enough frames, and again after a gap in the stamps."""
        keyframe, last = self.keyframe(frame), self.timeline.last_stamp_ns
        if last is not None and keyframe.frame.stamp_ns >= last:
            check_interval(last, keyframe.frame.stamp_ns)
        window = self.timeline.push(keyframe.frame.stamp_ns, keyframe)
        return None if window is None else self.register(window)

    def estimate(self, frames: Sequence[Frame]) -> SceneFlow:
        """The result for one window of frames, oldest first."""
        if len(frames) != self.spec.window_size:
            raise SceneFlowError(f"{self.name} takes {self.spec.window_size} frames at a time, got {len(frames)}")
        for earlier, later in pairwise(frames):
            check_interval(int(earlier.stamp_ns), int(later.stamp_ns))
        return self.register([self.keyframe(frame) for frame in frames])

    def register(self, window: Window) -> SceneFlow:
        """The method."""
        prediction = self.predict(window)
        problems = self.deskew(window, prediction)
        self._prepare(window)
        ego_motion = EgoMotion() if self.source.seeds_ego_motion else self.scene.ego_motion(window, prediction)
        proposal = self.source.propose(window, ego_motion)
        flow = self.scene.fit(window, ego_motion, proposal) if self.options.refine else proposal.unrefined(window)
        self._remember(window, flow.ego_motion)
        return flow.with_problems(*problems)

    def predict(self, window: Window) -> Prediction:
        """From the odometry and the last result. Skewed sweeps that open a run give their own first estimate."""
        frames = [keyframe.measured for keyframe in window]
        prediction = Prediction(odometry_motion(*frames[-2:]), self._twist_at(frames[-2].stamp_ns))
        if prediction.twist is None and are_skewed(frames):
            skewed = [Keyframe(frame, frame, self.scene.observe(frame)) for frame in usable_as_measured(*frames)]
            ego_motion = self.scene.ego_motion(skewed, prediction)
            self._remember(window, None if ego_motion.problem else ego_motion.motion)
            return replace(prediction, twist=self._twist_at(frames[-2].stamp_ns))
        return prediction

    def deskew(self, window: Window, prediction: Prediction) -> list[Problem]:
        """Move all of the window's sweeps to their stamps, or none. Returns what kept it from that."""
        needed = are_skewed([keyframe.measured for keyframe in window])
        twist = prediction.twist if needed else None
        for keyframe in window:
            if (keyframe.frame is keyframe.measured) != (twist is None):
                keyframe.frame = keyframe.measured if twist is None else deskewed(keyframe.measured, twist)
                keyframe.view = keyframe.features = None
        return [NOT_DESKEWED] if needed and twist is None else []

    def keyframe(self, frame: Frame) -> Keyframe:
        """Raises SceneFlowError for a frame that does not fit this estimator."""
        if self.camera is None:
            raise SceneFlowError(f"{self.name} needs a camera; pass one to create_estimator")
        frame = valid_copy(frame, self.camera, self.spec)
        return Keyframe(frame, frame)

    def set_camera(self, camera: Camera) -> None:
        """Keyframes of the previous camera are of no further use."""
        source, scene = (pkgutil.resolve_name(f"sceneflow_perception.{n}") for n in (self.spec.source, self.spec.scene))
        self.source, self.scene = source(camera, self.options, self._runner), scene(camera, self.options)
        self.camera, self._velocity = camera, None

    def reset(self) -> None:
        """Forget the frames seen so far."""
        self.timeline.clear()
        self._velocity = None

    def warm_up(self) -> None:
        """Compile the kernels and start the device on a small generated scene, before a camera is set."""
        trial, frames = copy.copy(self), warm_up_frames(self.spec.window_size)
        if self.device == "cpu":  # its kernels are the same at every size, so the least work will do
            trial.options = replace(self.options, quality="low")
        trial.set_camera(WARM_UP_CAMERA)
        trial.estimate(frames)
        if self.spec.network and self.spec.uses_points:  # a network's flow may not take the scene through every kernel
            trial.source, trial.options = DisSource(WARM_UP_CAMERA, trial.options, None), Options()
            trial.estimate(frames)

    @property
    def gpu_path(self) -> str:
        """The path that runs, which is the plain one if the one asked for failed its check."""
        return self.source.gpu_path

    def _prepare(self, window: Window) -> None:
        for keyframe in window:
            if keyframe.view is None and (self.options.refine or not self.source.seeds_ego_motion):
                keyframe.view = self.scene.observe(keyframe.frame)
            if keyframe.features is None:
                keyframe.features = self.source.encode(keyframe)

    def _remember(self, window: Window, ego_motion: np.ndarray | None) -> None:
        if ego_motion is not None and np.isfinite(ego_motion).all():
            start, end = (keyframe.frame.stamp_ns for keyframe in window[-2:])
            self._velocity = _Velocity(start, rigid.to_twist(rigid.invert(ego_motion), (end - start) / 1e9))

    def _twist_at(self, stamp_ns: int) -> np.ndarray | None:
        latest = self._velocity
        return latest.twist if latest and (latest.stamp_ns == stamp_ns or follows(latest.stamp_ns, stamp_ns)) else None


def create_estimator(
    name: str,
    camera: Camera,
    *,
    weights: str | Path | None = None,
    device: str = "auto",
    refine: bool = True,
    mode: str | None = None,
    **options: Any,
) -> Estimator:
    """Build an estimator.

    `weights` is a file or the name of installed weights. `refine=False` gives the bare network. `mode` says which
    sensors `auto` has, and `options` are the estimator's own settings.
    """
    choice = choose_estimator(name, weights=weights, device=device, refine=refine, mode=mode, **options)
    for warning in choice.warnings:
        log.warning("%s", warning)
    return Estimator(choice, camera)


def _load_network(choice: EstimatorChoice) -> Any:
    if choice.spec.network is None:
        return None
    from sceneflow_perception.networks.runners import load_runner  # imports torch

    return load_runner(choice.spec.network, choice.weights, choice.device)

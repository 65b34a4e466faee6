"""The estimator: a frame's way through the stages, and all the state between frames."""

import copy
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from sceneflow_perception import sweep, threads, timers
from sceneflow_perception.calibration.estimate import CalibrationEstimate
from sceneflow_perception.calibration.trajectory import Trajectory
from sceneflow_perception.compiling import few_collections
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.assembly import assemble, with_images
from sceneflow_perception.estimators.calibrating import calibrate, extended
from sceneflow_perception.estimators.cameras import CameraStages, ImagePair
from sceneflow_perception.estimators.choice import EstimatorChoice, choose_estimator
from sceneflow_perception.estimators.compensation import CompensationCheck
from sceneflow_perception.estimators.detecting import track, with_tracks
from sceneflow_perception.estimators.doubts import Doubts
from sceneflow_perception.estimators.keyframe import Keyframe, lidar_hung, sweep_interval
from sceneflow_perception.estimators.priors import (
    WRONG_ODOMETRY,
    arbitrate,
    camera_priors,
    odometry_priors,
    proposed_displacement,
)
from sceneflow_perception.estimators.sharpening import sharpen, sharpen_ego
from sceneflow_perception.estimators.travel import NOT_DESKEWED, Travel, stands_still, sweep_motion
from sceneflow_perception.estimators.validation import valid_box, valid_extrinsics, valid_frame, valid_mask
from sceneflow_perception.flow.warm_up import WARM_UP_CAMERA, warm_up_frames
from sceneflow_perception.frames import Frame, SceneFlow
from sceneflow_perception.geometry.camera import BODY_TO_OPTICAL, Camera
from sceneflow_perception.problems import Problem
from sceneflow_perception.settings.options import Options
from sceneflow_perception.settings.specs import FIRST_CAMERA
from sceneflow_perception.spinning import share_cores
from sceneflow_perception.stages import FlowSource
from sceneflow_perception.timeline import Timeline, check_interval, follows
from sceneflow_perception.tracking import Tracker, warm_up_tracking

log = logging.getLogger(__name__)

SETTLED = 0.25  # seconds of memory, after which the sweeps know more than a pair of images


class Estimator:
    """Turns a stream of frames into scene flow. Its network is loaded once, and serves any cameras that are set."""

    _memory: sweep.Memory
    _present: Keyframe | None
    """The newest that memory has seen."""
    _twist: np.ndarray | None
    """The LiDAR's latest velocity."""
    _trajectory: Trajectory | None
    """Its latest poses by the sweeps alone, against which the cameras are calibrated."""
    _doubts: Doubts | None
    """Those of the last result, in the frame of the newest sweep that memory has seen."""
    _odometry_failed: bool
    """Whether the sweeps contradicted it when they last fixed every direction."""

    def __init__(self, choice: EstimatorChoice, camera: Camera | None = None) -> None:
        # Freeing one large block makes glibc keep freed memory, instead of faulting in every frame's arrays afresh.
        np.empty(30 << 20, np.uint8)
        self.spec, self.name, self.device = choice.spec, choice.name, choice.device
        self.options = options = Options(**choice.options)
        self._runner, self._body_box = _load_network(choice), valid_box(options.body_box)
        share_cores()
        assumed = BODY_TO_OPTICAL if self.spec.uses_images else np.eye(4)
        self._extrinsics = assumed if options.lidar_to_camera is None else valid_extrinsics(options.lidar_to_camera)
        self.uses_sweeps = self.spec.uses_points and options.refine
        """Whether the sweeps are the spine. If not, there is a result only for images."""
        self._timeline = Timeline[Keyframe](self.spec.window_size, thin=not self.spec.uses_points)
        self.cameras: dict[str, CameraStages] = {}
        self._start_afresh()
        if camera is not None and self.spec.uses_images:
            self.set_camera(camera)

    def step(self, frame: Frame) -> SceneFlow | None:
        """Take the next frame. Returns None until there are enough frames, and again after a gap in the stamps."""
        keyframe, last = self.keyframe(frame), self._timeline.last_stamp_ns
        if last is not None and keyframe.frame.stamp_ns >= last:
            check_interval(last, keyframe.frame.stamp_ns)
        window = self._timeline.push(keyframe.frame.stamp_ns, keyframe)
        return None if window is None else self.register(window)

    def estimate(self, frames: Sequence[Frame]) -> SceneFlow:
        """The result for one window of frames, oldest first, without a memory of any others."""
        if len(frames) != self.spec.window_size:
            raise SceneFlowError(f"{self.name} takes {self.spec.window_size} frames at a time, got {len(frames)}")
        for earlier, later in pairwise(frames):
            check_interval(int(earlier.stamp_ns), int(later.stamp_ns))
        keyframes = [self.keyframe(frame) for frame in frames]
        self._start_afresh()
        try:
            return self.register(keyframes)
        finally:
            self._start_afresh()

    def register(self, window: Sequence[Keyframe]) -> SceneFlow:
        """The result for a window, which memory and the tracks then hold."""
        with threads.limited(self.options.threads):
            return self._register(window)

    def _register(self, window: Sequence[Keyframe]) -> SceneFlow:
        """The method: the sweep is the spine, cameras and networks sharpen it, and time confirms it."""
        if not self.spec.uses_points:
            flow = self._monocular(window)
            return with_tracks(flow, self._tracker) if self.options.refine else flow
        reference, following = window
        self._recall(window)
        problems = self.deskew(window)
        if not self.uses_sweeps:
            return self._by_camera(window, self._travel_for_network(window)).with_problems(*problems)
        ego, pairs, doubts = self.ego_motion(window)
        self.propose(reference, pairs)
        scene, fits = self.rigid_scene(reference, following, ego, pairs)
        for pair, fit in zip(pairs, fits, strict=True):
            if pair.keyframes[-2] is reference and ego.known:
                ego = sharpen_ego(ego, fit, pair, sweep_interval(reference, following))
        tracked = track(self._tracker, reference, following, ego, scene)
        if any(stages.source.follows_doubts for stages in self.cameras.values()):
            self._doubts = Doubts.of(reference, scene)
        self._remember(reference, following, ego, scene)
        camera = self.camera if self.options.coverage == "camera" else None
        flow = assemble(reference, following, ego, scene, tracked, camera)
        if pairs:
            with timers.stage("refinement"):
                fits = [pair.finish(fit) for pair, fit in zip(pairs, fits, strict=True)]
        return with_images(flow, reference, pairs, fits).with_problems(*doubts, *problems)

    @timers.stage("observing")
    def deskew(self, window: Sequence[Keyframe]) -> list[Problem]:
        """Prepare the sweeps that are new. Skewed ones that open a run give their own first estimate of the twist."""
        reference, following = window
        skewed = reference.is_skewed or following.is_skewed
        if not (self.uses_sweeps or skewed or self._network_needs_ego_motion):
            return []
        for keyframe in window:
            if keyframe.scan is None:
                keyframe.prepare(self._twist, self._body_box)
        if not skewed or self._twist is not None:
            return []
        ego = sweep_motion(reference, following, self._memory, odometry_priors(reference, following))
        if (twist := Travel.of(ego, reference, following).twist) is None:
            return [NOT_DESKEWED]
        self._twist = twist
        self._compensation.add(reference, following, ego, twist)
        for keyframe in window:
            keyframe.take_as_compensated(self._compensation.phase)
            keyframe.prepare(twist, self._body_box)
        return []

    def ego_motion(self, window: Sequence[Keyframe]) -> tuple[sweep.EgoMotion, list[ImagePair], list[Problem]]:
        """From the sweeps. Odometry and then the cameras fill what those leave open. Also gives the cameras' pairs."""
        reference, following = window
        for stages in self.cameras.values():
            stages.begin(window)
        odometry = odometry_priors(reference, following)
        ego = sweep_motion(reference, following, self._memory, odometry)
        doubts = []
        if odometry and ego.open_directions == 0:
            self._odometry_failed = 0 in ego.rejected_priors
        elif odometry and self._odometry_failed:  # it counts again once the sweeps have borne it out
            odometry, doubts = [], [WRONG_ODOMETRY]
            ego = sweep_motion(reference, following, self._memory, odometry)
        held = {stages: stages.keyframes(window) for stages in self.cameras.values()}
        if self.options.auto_calibrate and held:
            self.calibrate(window, held, ego)
        pairs = [ImagePair.observe(stages, each, Travel.of(ego, *window)) for stages, each in held.items() if each]
        seen = camera_priors(pairs, sweep_interval(reference, following))
        if seen:
            ego = sweep_motion(reference, following, self._memory, [*odometry, *seen.values()])
        ego, overruled, problems = arbitrate(ego, odometry, seen, lidar_hung(reference, following))
        for pair in pairs:
            pair.settle(Travel.of(ego, *window), pair in overruled)
        return ego, pairs, doubts + problems

    @timers.stage("calibration")
    def calibrate(
        self, window: Sequence[Keyframe], held: Mapping[CameraStages, Sequence[Keyframe] | None], ego: sweep.EgoMotion
    ) -> None:
        """Check the cameras against the sweeps' motion, and give the keyframes their corrections."""
        self._trajectory = extended(self._trajectory, window[0], window[1], ego)
        calibrate(held, window, self._trajectory, self._memory)

    def propose(self, reference: Keyframe, pairs: Sequence[ImagePair]) -> None:
        """Once the sweeps have a memory, a network need look only where the last result left doubts."""
        for pair in pairs:
            if self._doubts is not None and self._is_settled(reference):
                pair.exposures[-2].doubts = self._doubts.seen_by(pair, reference)
            pair.propose()

    def rigid_scene(
        self, reference: Keyframe, following: Keyframe, ego: sweep.EgoMotion, pairs: Sequence[ImagePair]
    ) -> tuple[sweep.RigidScene, list[SceneFlow]]:
        """What the sweeps find, sharpened by each camera's fit, and those fits."""
        assert reference.scan and following.scan
        speed, settled = self.options.moving_speed, self._is_settled(reference)
        with timers.stage("rigid scene"):
            if ego.known and not lidar_hung(reference, following):
                hints = proposed_displacement(pairs, reference.scan, ego.motion, sweep_interval(reference, following))
                scene = sweep.rigid_scene(reference.scan, following.scan, ego, self._memory, speed, hints)
            else:
                scene = sweep.RigidScene.unknown(len(reference.scan.input))
        fits = []
        for pair in pairs:
            on_time = pair.keyframes[-2] is reference
            fits.append(pair.fit(scene if on_time else pair.keyframes[-2].scene, settled))
            if on_time and np.trace(ego.covariance[:3, :3]) < (speed * pair.dt) ** 2:  # or rest means nothing
                scene = sharpen(scene, fits[-1], pair, speed, settled)
        return scene, fits

    def keyframe(self, frame: Frame, copy: bool = True) -> Keyframe:
        """Raises SceneFlowError for a frame that does not fit. Without a `copy`, its images must not change."""
        in_view = self.spec.uses_images and (self.options.coverage == "camera" or not self.uses_sweeps)
        if in_view and self.camera is None:
            raise SceneFlowError(f"{self.name} needs a camera; pass one to create_estimator")
        cameras = {name: stages.camera for name, stages in self.cameras.items()}
        frame = valid_frame(frame, cameras, self.spec, needs_image=not self.uses_sweeps, copy=copy)
        return Keyframe(frame, self._extrinsics if frame.lidar_to_camera is None else frame.lidar_to_camera, cameras)

    def set_camera(self, camera: Camera, name: str = FIRST_CAMERA, blind: np.ndarray | None = None) -> None:
        """Add or replace a camera. `blind` is H×W bool: its pixels that never show the world."""
        if not self.spec.uses_images or (name != FIRST_CAMERA and not self.uses_sweeps):
            raise SceneFlowError(f"{self.name} takes no {'further ' * self.spec.uses_images}camera")
        mask = valid_mask(self.options.body_mask, camera) if name == FIRST_CAMERA else None
        hidden = blind if mask is None else mask if blind is None else mask | blind
        self.cameras[name] = CameraStages(name, camera, self.spec, self.options, self._runner, hidden)

    def reset(self) -> None:
        """Forget the frames seen so far."""
        self._timeline.clear()
        self._start_afresh()

    @few_collections()
    def warm_up(self) -> None:
        """Compile the kernels and start the device on a small generated scene, before a camera is set."""
        trial, frames = copy.copy(self), warm_up_frames(self.spec.window_size + 4 * self.uses_sweeps)
        quality = "low" if self.device == "cpu" else self.options.quality  # a CPU's kernels are the same at every size
        trial.options, trial.cameras = replace(self.options, quality=quality, body_mask=""), {}
        trial._extrinsics, trial._body_box = BODY_TO_OPTICAL, None
        trial._timeline = Timeline(self.spec.window_size, thin=False)
        if self.spec.uses_images:
            trial.set_camera(WARM_UP_CAMERA)
        warm_up_tracking()
        trial.estimate(frames[: self.spec.window_size])
        if self.uses_sweeps:  # memory has kernels of its own, for which no network need run
            for stages in trial.cameras.values():
                stages.source = FlowSource(WARM_UP_CAMERA, trial.options, None)
            for frame in frames:
                trial.step(frame)

    @property
    def camera(self) -> Camera | None:
        """The first."""
        return self.cameras[FIRST_CAMERA].camera if FIRST_CAMERA in self.cameras else None

    @property
    def calibration(self) -> dict[str, CalibrationEstimate]:
        """What has been measured of each camera's errors, by its name. The first camera's is empty."""
        if not self.spec.uses_points:
            return {name: CalibrationEstimate(mistake=each.intrinsics.mistake) for name, each in self.cameras.items()}
        return {name: stages.calibrator.estimate for name, stages in self.cameras.items()}

    @property
    def sweeps_come_deskewed(self) -> bool:
        """Whether their driver was found to compensate them, although their points carry times."""
        return self._compensation.phase is not None

    @property
    def gpu_path(self) -> str:
        """The path that runs, which is the plain one if the one asked for failed its check."""
        return next((stages.source.gpu_path for stages in self.cameras.values()), "plain")

    @property
    def _network_needs_ego_motion(self) -> bool:
        return self.cameras[FIRST_CAMERA].source.needs_ego_motion

    def _is_settled(self, reference: Keyframe) -> bool:
        return reference.scan is not None and self._memory.span(reference.scan) >= SETTLED

    def _monocular(self, window: Sequence[Keyframe]) -> SceneFlow:
        flow = self._by_camera(window, Travel())
        if not self.options.auto_calibrate:
            return flow
        return self.cameras[FIRST_CAMERA].intrinsics.checked(flow, window[-2].frame, window[-1].frame)

    def _by_camera(self, window: Sequence[Keyframe], travel: Travel) -> SceneFlow:
        """The result of a monocular estimator, or of a bare network."""
        pair = ImagePair.observe(self.cameras[FIRST_CAMERA], window, travel)
        pair.propose()
        return pair.fit(None, settled=False)

    def _travel_for_network(self, window: Sequence[Keyframe]) -> Travel:
        reference, following = window
        if reference.scan is None or following.scan is None:
            return Travel()
        ego = sweep_motion(reference, following, self._memory, odometry_priors(reference, following))
        self._remember(reference, following, ego, sweep.RigidScene.unknown(len(reference.scan.input)))
        return Travel.of(ego, reference, following)

    def _recall(self, window: Sequence[Keyframe]) -> None:
        """Carry the memory over windows that were skipped. A gap ends it, and so does a new verdict on deskewing."""
        held = filter(None, (self._present, *window))
        if sum(keyframe.take_as_compensated(self._compensation.phase) for keyframe in held):
            self._forget()
            self._recalibrate()
        present, reference = self._present, window[0]
        if present is None or present is reference:
            return
        if present.scan is None or not follows(present.frame.stamp_ns, reference.frame.stamp_ns):
            self._forget()
            return
        reference.prepare(self._twist, self._body_box)
        ego = sweep_motion(present, reference, self._memory, odometry_priors(present, reference))
        self._trajectory = extended(self._trajectory, present, reference, ego)
        self._remember(present, reference, ego, sweep.RigidScene.unknown(len(present.scan.input)))

    def _remember(
        self, reference: Keyframe, following: Keyframe, ego: sweep.EgoMotion, scene: sweep.RigidScene
    ) -> None:
        assert reference.scan and following.scan
        following.stale = following.repeats(reference) and not (ego.known and stands_still(ego))
        self._memory.add(
            reference.scan,
            following.scan,
            sweep.EgoMotion.unknown() if reference.stale or following.stale else ego,
            scene,
        )
        reference.twist, reference.scene = Travel.of(ego, reference, following).twist, scene
        self._present, self._twist = following, reference.twist
        if self._doubts is not None:
            self._doubts = (
                self._doubts.advanced(ego.motion, sweep_interval(reference, following)) if ego.known else None
            )
        if reference.twist is not None:
            self._compensation.add(reference, following, ego, reference.twist)

    def _start_afresh(self) -> None:
        self._tracker = Tracker(self.options.robot_radius, self.options.moving_speed)
        self._compensation = CompensationCheck()
        self._recalibrate()
        self._forget()

    def _recalibrate(self) -> None:
        for stages in self.cameras.values():
            stages.calibrator.reset()
            stages.intrinsics.reset()

    def _forget(self) -> None:
        """All but the tracks, which outlast a short gap, and the calibration."""
        self._memory, self._present, self._twist = sweep.Memory(), None, None
        self._trajectory, self._doubts, self._odometry_failed = None, None, False
        for stages in self.cameras.values():
            stages.forget()


def create_estimator(
    name: str,
    camera: Camera | None = None,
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
    share_cores()  # before the choice imports torch
    choice = choose_estimator(name, weights=weights, device=device, refine=refine, mode=mode, **options)
    for warning in choice.warnings:
        log.warning("%s", warning)
    return Estimator(choice, camera)


def _load_network(choice: EstimatorChoice) -> Any:
    if choice.spec.network is None:
        return None
    from sceneflow_perception.networks.runners import load_runner  # imports torch

    return load_runner(choice.spec.network, choice.weights, choice.device)

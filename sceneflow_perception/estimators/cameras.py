"""Each camera's part: its images beside the sweeps, the motion that they propose, and the fit to them."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from sceneflow_perception import sweep
from sceneflow_perception.calibration.calibrator import Calibrator
from sceneflow_perception.calibration.intrinsics import IntrinsicsCheck
from sceneflow_perception.estimators.keyframe import Keyframe, heights_of, in_step, triggered
from sceneflow_perception.estimators.travel import Travel
from sceneflow_perception.frames import UNKNOWN, CameraImage, Frame, ImageFlow, SceneFlow, odometry_motion
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.rigid_scene.camera_scene import BLANK_IMAGE, CONTRADICTS_SWEEPS, FROZEN_IMAGE
from sceneflow_perception.rigid_scene.image_body import ImageBody
from sceneflow_perception.rigid_scene.pending import finished
from sceneflow_perception.rigid_scene.piecewise.lag import LaggedExpectation
from sceneflow_perception.rigid_scene.repeats import FROZEN_LIDAR
from sceneflow_perception.settings.options import Options
from sceneflow_perception.settings.specs import EstimatorSpec
from sceneflow_perception.stages import CameraMotion, Expectation, Exposure, FlowSource, Prediction, Proposal, Scene
from sceneflow_perception.timeline import follows


class CameraStages:
    """The flow source and the scene of one camera, with what is remembered of its images."""

    def __init__(
        self, name: str, camera: Camera, spec: EstimatorSpec, options: Options, runner: Any, hidden: np.ndarray | None
    ) -> None:
        """`hidden` is H×W bool: the pixels that never show the world."""
        assert spec.source and spec.scene
        source, scene = (pkgutil.resolve_name(f"sceneflow_perception.{each}") for each in (spec.source, spec.scene))
        self.name, self.camera, self.refine = name, camera, options.refine
        self.source: FlowSource = source(camera, options, runner)
        self.scene: Scene = scene(camera, options)
        self.body = ImageBody(camera, hidden)
        self.calibrator, self.intrinsics = Calibrator(camera), IntrinsicsCheck(camera)
        self._latest: Keyframe | None = None

    def keyframes(self, window: Sequence[Keyframe]) -> Sequence[Keyframe] | None:
        """Those whose images the window's newest completes. A slow camera's earlier one lies before the window."""
        earlier, held = self._latest, [keyframe for keyframe in window if self._has_image(keyframe)]
        self._latest = held[-1] if held else earlier
        if len(held) == len(window):
            return window
        if held and held[0] is window[-1] and earlier and follows(earlier.frame.stamp_ns, held[0].frame.stamp_ns):
            return earlier, held[0]
        return None

    def begin(self, window: Sequence[Keyframe]) -> None:
        """Start on the newest image while the sweeps are registered, if their points need not be moved to it."""
        if all(map(self._has_image, window)):
            earlier, later = window
            stamps = earlier.given_images[self.name].stamp_ns, later.given_images[self.name].stamp_ns
            if triggered(earlier, later, stamps, self.name):
                _exposure(self, later, None)

    def _has_image(self, keyframe: Keyframe) -> bool:
        """One from before the camera was replaced does not count, even if only its lens's distortion differs."""
        return self.name in keyframe.given_images and keyframe.cameras[self.name] is self.camera

    def forget(self) -> None:
        self._latest = None
        self.body.forget()
        self.scene.forget()


@dataclass(eq=False)
class ImagePair:
    """One camera's images of one result, on their way through the stages. RAFT-MSF++ has a third before them."""

    stages: CameraStages
    keyframes: Sequence[Keyframe]
    exposures: Sequence[Exposure]
    motion: CameraMotion
    in_step: bool
    """Whether the images span the same time as the sweeps."""
    proposal: Proposal | None = None

    @classmethod
    def observe(cls, stages: CameraStages, keyframes: Sequence[Keyframe], ego: Travel) -> "ImagePair":
        """Prepare the images that are new, and find the camera's motion: from the sweeps', if that is certain."""
        earlier, later = keyframes[-2:]
        images = [keyframe.images[stages.name] for keyframe in keyframes]
        stamps = images[-2].stamp_ns, images[-1].stamp_ns
        twist = ego.twist if earlier.twist is None or ego.twist is None else (earlier.twist + ego.twist) / 2
        moving = None if triggered(earlier, later, stamps, stages.name) else twist
        exposures = [_exposure(stages, keyframe, moving) for keyframe in keyframes]
        prediction = Prediction(odometry_motion(earlier.frame, later.frame), in_step=in_step(earlier, later, stamps))
        if twist is not None:
            prediction = replace(prediction, by_sweeps=_camera_motion(images, twist), certain=ego.certain)
        if earlier.scan is not None:
            prediction = replace(
                prediction, repeated=later.repeats(earlier), landmarks=partial(sweep.landmarks, earlier.scan)
            )
        observed = stages.refine or stages.source.needs_ego_motion
        motion = stages.scene.ego_motion(exposures, prediction) if observed else CameraMotion()
        # A driver that wakes up has all the hang's travel in one interval.
        if motion.problem == FROZEN_IMAGE:
            later.stale_images.add(stages.name)
        elif stages.name in earlier.stale_images:
            motion = CameraMotion(problem=FROZEN_IMAGE)
        elif earlier.stale and not prediction.repeated:
            motion = CameraMotion(problem=FROZEN_LIDAR)
        elif motion.problem != BLANK_IMAGE and (refusal := stages.calibrator.refusal):
            motion = CameraMotion(problem=refusal)
        return cls(stages, keyframes, exposures, motion, prediction.in_step)

    @cached_property
    def extrinsics(self) -> np.ndarray:
        """4×4 from the LiDAR to the reference camera."""
        return self.keyframes[-2].images[self.stages.name].lidar_to_camera

    @property
    def dt(self) -> float:
        return (self.exposures[-1].frame.stamp_ns - self.exposures[-2].frame.stamp_ns) / 1e9

    @property
    def offset(self) -> float:
        """Seconds from the reference sweep to its image."""
        return self.keyframes[-2].since_sweep(self.exposures[-2].frame.stamp_ns, self.stages.name)

    @property
    def leads(self) -> bool:
        """Whether the sweeps tell little beyond this camera's view, so that it found the ego-motion itself."""
        return self.motion.covariance is not None

    def settle(self, ego: Travel, overruled: bool) -> None:
        """Without a motion of its own, the camera takes what the other sensors agreed on."""
        if ego.twist is not None and (overruled or self.motion.motion is None):
            images = [keyframe.images[self.stages.name] for keyframe in self.keyframes]
            problem = CONTRADICTS_SWEEPS if overruled else self.motion.problem
            self.motion = CameraMotion(_camera_motion(images, ego.twist), problem=problem)

    def propose(self) -> None:
        for exposure in self.exposures:
            if exposure.features is None:
                exposure.features = self.stages.source.encode(exposure)
        self.proposal = self.stages.source.propose(self.exposures, self.motion)

    def fit(self, scene: sweep.RigidScene | None, settled: bool) -> SceneFlow:
        """The scene in this camera's view, starting from what the sweeps found. With memory, that is `settled`."""
        assert self.proposal is not None
        if not self.stages.refine:
            return self.proposal.unrefined(self.exposures)
        if scene is None or (scan := self.keyframes[-2].scan) is None:
            return self.stages.scene.fit(self.exposures, self.motion, self.proposal, Expectation(in_step=self.in_step))
        rows = self.exposures[-2].view.indices
        velocities = rigid.rotate(self.extrinsics, scene.velocities.take(rows, 0))
        voxels, undecided = scan.voxel[rows], (scene.verdicts[rows] == UNKNOWN) | (self.leads and not settled)
        heights = np.append(scan.heights, [np.nan, np.nan]).take(np.where(undecided & ~scene.body[rows], voxels, -1))
        labels = scene.labels.take(rows)
        expected = Expectation(velocities, labels, heights, settled, self.in_step)
        if self.exposures[-2].moved:
            movers = [self._travel(scene.objects[label]) for label in np.bincount(labels + 1)[1:].nonzero()[0]]
            expected = LaggedExpectation(**vars(expected), movers=movers, timed=self.keyframes[-2].is_timed)
        flow = self.stages.scene.fit(self.exposures, self.motion, self.proposal, expected)
        return flow.with_problems(*filter(None, [self.stages.calibrator.notice]))

    def _travel(self, mover: sweep.RigidObject) -> tuple[np.ndarray, np.ndarray]:
        """Its rows, and how far they go between the sweep and the image."""
        lags = self.keyframes[-2].lags(mover.rows, self.exposures[-2].frame.stamp_ns, self.stages.name)
        return mover.rows, np.outer(lags, (self.extrinsics[:3, :3] @ mover.velocity).astype(np.float32))

    def finish(self, fit: SceneFlow) -> SceneFlow:
        """A fit to the sweeps with its images, which were drawn meanwhile, and without the robot's body."""
        return self.stages.body.apply(finished(fit), *(exposure.view.grey for exposure in self.exposures))

    def image_flow(self, flow: SceneFlow) -> ImageFlow:
        assert flow.optical_flow is not None and flow.moving_mask is not None
        image, next_image = (exposure.frame.rgb for exposure in self.exposures[-2:])
        fields = flow.optical_flow, flow.moving_mask
        return ImageFlow(self.stages.name, self.stages.camera, flow.stamp_ns, flow.dt, *fields, image, next_image)


def _camera_motion(images: Sequence[CameraImage], twist: np.ndarray) -> np.ndarray:
    """Between the last two images, from the LiDAR's twist."""
    earlier, later = images[-2:]
    travel = rigid.from_twist(twist, (later.stamp_ns - earlier.stamp_ns) / 1e9)
    return later.lidar_to_camera @ rigid.invert(earlier.lidar_to_camera @ travel)


def _exposure(stages: CameraStages, keyframe: Keyframe, twist: np.ndarray | None) -> Exposure:
    """With the sweep moved to the image's stamp, given a twist. It is kept until a window asks otherwise."""
    known = keyframe.exposures.get(stages.name)
    if known is not None and known.moved == (twist is not None):
        return known
    image, points = keyframe.images[stages.name], None
    if keyframe.frame.points is not None:
        points = keyframe.points_at(image.stamp_ns, image.lidar_to_camera, twist, stages.name)
    up = keyframe.frame.up if points is None else None  # one camera alone has it in its own axes
    if keyframe.scan is not None:
        up = image.lidar_to_camera[:3, :3] @ keyframe.scan.up
    exposure = Exposure(Frame(image.stamp_ns, image.image, points, keyframe.frame.pose, up=up), moved=twist is not None)
    if stages.refine or stages.source.needs_ego_motion:
        exposure.view = stages.scene.observe(exposure.frame, stages.body.mask)
        if keyframe.scan is not None:
            exposure.view = replace(exposure.view, heights=partial(heights_of, keyframe.scan))
    keyframe.exposures[stages.name] = exposure
    return exposure

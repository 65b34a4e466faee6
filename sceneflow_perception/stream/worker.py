"""The costly half of the pipeline: from a window of captures to a result."""

import re
import sys
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.base import Estimator
from sceneflow_perception.estimators.registry import CLASSICAL, EstimatorChoice, create_estimator
from sceneflow_perception.estimators.window import MAX_INTERVAL_NS
from sceneflow_perception.frames import UNKNOWN, Frame, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.stream import twist
from sceneflow_perception.stream.calibration import Rectifier
from sceneflow_perception.stream.clock_check import ClockCheck
from sceneflow_perception.stream.health import ERROR, FAILED, WARN, Health, Problem, clock_advice
from sceneflow_perception.stream.intake import Window
from sceneflow_perception.stream.observation import Observation, Observer
from sceneflow_perception.stream.pairing import Capture
from sceneflow_perception.stream.result import Result
from sceneflow_perception.stream.settings import Settings

_OUT_OF_MEMORY = "out of memory, so a frame was skipped; free some, use smaller images, or choose a lighter estimator"
# As CUDA, its libraries, torch's CPU allocator and OpenCV put it.
_NO_MEMORY = re.compile("out of memory|alloc_failed|can't allocate memory|not enough memory|insufficient memory", re.I)
# Seconds. Stamps of sensors that trigger each other differ by about this much (KITTI's by 0.01), so it is no motion.
STAMP_TOLERANCE = 0.015


class Worker:
    """Call it from one thread, with any of the intake's windows, in order. Work on shared captures is done once."""

    def __init__(self, choice: EstimatorChoice, settings: Settings, observer: Observer, health: Health) -> None:
        self.choice = choice
        self.problems: list[Problem] = []
        """What was wrong with the latest window."""
        self._settings, self._observer, self._health = settings, observer, health
        self._clock_check = ClockCheck()
        self._estimator: Estimator[Any] | None = None
        self._observations: dict[Capture, Observation] = {}
        self._latest_motion: tuple[int, np.ndarray] | None = None

    def warm_up(self) -> None:
        """Load the weights and compile the kernels, so that the first frame is not late."""
        self.choice.warm_up()

    def process(self, window: Window) -> Result | None:
        """None if the window gives no result; that is counted and explained in `health`."""
        self.problems, result = [], None
        try:
            result = self._process(window)
        except SceneFlowError as error:
            self.problems.append(Problem("no result", str(error), ERROR))
        except (MemoryError, RuntimeError, cv2.error, np.linalg.LinAlgError) as error:
            if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
                self.problems.append(Problem("memory", _OUT_OF_MEMORY, ERROR))
            elif isinstance(error, RuntimeError):
                raise
            else:  # what these libraries raise for degenerate input
                text = f"{self.choice.name} cannot use these frames ({' '.join(str(error).split())})"
                self.problems.append(Problem("no result", f"{text}; look at them with `sceneflow doctor`", ERROR))
        if result is None:
            self._health.count(FAILED)
        if any(problem.key == "memory" for problem in self.problems):
            self._free_memory()  # only now, when the traceback no longer holds the tensors
        self._health.processed(self.problems)
        return result

    def _process(self, window: Window) -> Result | None:
        known, self._observations = self._observations, {}
        for capture in window:
            self._observations[capture] = known.get(capture) or self._observer.observe(capture)
        seen = list(self._observations.values())
        reference, following = seen[-2:]
        self.problems += {problem.key: problem for each in seen for problem in each.problems}.values()
        rectifier = following.rectifier
        if not all(each.rectifier.calibration.resembles(rectifier.calibration) for each in seen) or any(
            each.rectifier.camera != rectifier.camera for each in seen
        ):
            self.problems.append(Problem("new camera", "the calibration or resolution changed; starting afresh", WARN))
            return None
        estimator = self._estimator_for(rectifier.camera)
        bits, velocity = max(each.bits for each in seen), self._velocity_for(seen)
        frames = [each.adjusted(bits, velocity) for each in seen]
        if mismatched := self._has_wrong_sweeps(window, frames):
            frames = [_without_points(frame) for frame in frames]
        flow = _blank_out(estimator.estimate(frames), rectifier)
        self._remember_motion(flow)
        self.problems += [Problem(warning, warning) for warning in flow.warnings]
        self._health.describe("scale from", flow.scale_source)
        if estimator.device != "cpu":
            self._health.describe("gpu path", estimator.gpu_path)
        return Result(
            flow,
            frames[-2].image,
            rectifier.camera,
            reference.camera_frame,
            None if mismatched else reference.cloud_frame,
            camera_to_cloud=rigid.invert(reference.cloud_to_camera),
            rectification=rectifier.calibration.rectification,
            next_image=frames[-1].image,
            next_points=frames[-1].points,
        )

    def _estimator_for(self, camera: Camera) -> Estimator[Any]:
        if self._estimator is None or self._estimator.camera != camera:
            self._estimator = self._latest_motion = None  # the old one's memory is free before the new one needs it
            self._estimator = self.choice.create(camera)
        return self._estimator

    def _velocity_for(self, seen: list[Observation]) -> np.ndarray | None:
        """What to deskew with, if anything: the latest result's ego-motion, or else that of the skewed sweeps."""
        first, last = (each.frame.points for each in (seen[0], seen[-1]))
        needed = any(each.times is not None or abs(each.gap) > STAMP_TOLERANCE for each in seen)
        if not needed or first is None or last is None or np.array_equal(first, last):
            return None  # a repeated sweep must stay one, for the estimator to recognise it
        if (velocity := self._velocity_near(seen[0].frame.stamp_ns)) is None:
            self._remember_motion(self._rough_flow(*seen))
            velocity = self._velocity_near(seen[0].frame.stamp_ns)
        if velocity is None:
            self.problems.append(Problem("skew", "the sensor's motion is unknown, so sweeps are not deskewed"))
        return velocity

    def _rough_flow(self, reference: Observation, following: Observation) -> SceneFlow:
        quality, frames = self.choice.options.get("quality"), [reference.frame, following.frame]
        if abs(following.gap - reference.gap) > STAMP_TOLERANCE:  # the sweeps span another time than the images
            frames[1] = _without_points(frames[1])
        return create_estimator(CLASSICAL["camlidar"], reference.rectifier.camera, quality=quality).estimate(frames)

    def _has_wrong_sweeps(self, window: Window, frames: list[Frame]) -> bool:
        for capture, frame in zip(window, frames, strict=True):
            self._clock_check.add(capture, self._observations[capture], frame)
        skew = max((capture.doubtful_skew for capture in window), key=abs)
        if not (skew and self._clock_check.contradicts_stamps):
            return False
        text = "sweeps do not fit the images of their stamps, so there is optical flow only"
        self.problems.append(
            Problem("wrong sweeps", f"{text}: {clock_advice(skew, self._settings.time_offset)}", ERROR)
        )
        return True

    def _remember_motion(self, flow: SceneFlow) -> None:
        if np.isfinite(flow.ego_motion).all():
            self._latest_motion = flow.stamp_ns, twist.from_motion(rigid.invert(flow.ego_motion), flow.dt)

    def _velocity_near(self, stamp_ns: int) -> np.ndarray | None:
        if self._latest_motion is None or not 0 <= stamp_ns - self._latest_motion[0] <= MAX_INTERVAL_NS:
            return None
        return self._latest_motion[1]

    def _free_memory(self) -> None:
        self._observations = {}
        if self._estimator is not None:
            self._estimator.reset()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()


def _without_points(frame: Frame) -> Frame:
    return replace(frame, points=np.empty((0, 3), np.float32))


def _blank_out(flow: SceneFlow, rectifier: Rectifier) -> SceneFlow:
    """Mark as unknown the pixels that rectification filled from outside the raw image."""
    if (blind := rectifier.blind) is None:
        return flow
    optical_flow, moving_mask = flow.optical_flow.copy(), flow.moving_mask.copy()
    optical_flow[blind], moving_mask[blind] = np.nan, UNKNOWN
    sighted = rectifier.sighted(flow.points)
    return replace(
        flow,
        optical_flow=optical_flow,
        moving_mask=moving_mask,
        depth=None if flow.depth is None else np.where(blind, np.float32(np.nan), flow.depth),
        points=flow.points[sighted],
        displacement=flow.displacement[sighted],
        moving=flow.moving[sighted],
    )

"""The costly half of the pipeline: from a window of captures to a result."""

import sys
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.base import Estimator
from sceneflow_perception.estimators.registry import CLASSICAL, EstimatorChoice, create_estimator
from sceneflow_perception.estimators.window import MAX_INTERVAL_NS
from sceneflow_perception.frames import UNKNOWN, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.stream import twist
from sceneflow_perception.stream.calibration import Rectifier
from sceneflow_perception.stream.deskew import deskew
from sceneflow_perception.stream.health import ERROR, FAILED, WARN, Health, Problem
from sceneflow_perception.stream.intake import Window
from sceneflow_perception.stream.observation import Observation, Observer
from sceneflow_perception.stream.pairing import Capture
from sceneflow_perception.stream.result import Result

_OUT_OF_MEMORY = "out of memory, so a frame was skipped; free some, use smaller images, or choose a lighter estimator"


class Worker:
    """Call it from one thread, with any of the intake's windows, in order. Work on shared captures is done once."""

    def __init__(self, choice: EstimatorChoice, observer: Observer, health: Health) -> None:
        self.choice = choice
        self.problems: list[Problem] = []
        """What was wrong with the latest window."""
        self._observer, self._health = observer, health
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
        except (cv2.error, np.linalg.LinAlgError) as error:  # what these libraries raise for degenerate input
            text = f"{self.choice.name} cannot use these frames ({' '.join(str(error).split())})"
            self.problems.append(Problem("no result", f"{text}; look at them with `sceneflow doctor`", ERROR))
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "out of memory" not in str(error).lower():
                raise
            self.problems.append(Problem("memory", _OUT_OF_MEMORY, ERROR))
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
        self._deskew(seen)
        flow = _blank_out(estimator.estimate([each.frame for each in seen]), rectifier)
        self._remember_motion(flow)
        self.problems += [Problem(warning, warning) for warning in flow.warnings]
        self._health.describe("scale from", flow.scale_source)
        if estimator.device != "cpu":
            self._health.describe("gpu path", estimator.gpu_path)
        return Result(
            flow,
            reference.frame.image,
            rectifier.camera,
            reference.camera_frame,
            reference.cloud_frame,
            camera_to_cloud=rigid.invert(reference.cloud_to_camera),
            rectification=rectifier.calibration.rectification,
            next_image=following.frame.image,
            next_points=following.frame.points,
        )

    def _estimator_for(self, camera: Camera) -> Estimator[Any]:
        if self._estimator is None or self._estimator.camera != camera:
            self._estimator = self._latest_motion = None  # the old one's memory is free before the new one needs it
            self._estimator = self.choice.create(camera)
        return self._estimator

    def _deskew(self, seen: list[Observation]) -> None:
        """Deskew with the latest result's ego-motion; without a recent one, with that of the skewed sweeps."""
        if all(each.times is None for each in seen):
            return
        if (velocity := self._velocity_near(seen[0].frame.stamp_ns)) is None:
            rough = create_estimator(
                CLASSICAL["camlidar"], seen[0].rectifier.camera, quality=self.choice.options.get("quality")
            )
            self._remember_motion(rough.estimate([each.frame for each in seen]))
            velocity = self._velocity_near(seen[0].frame.stamp_ns)
        if velocity is None:
            self.problems.append(Problem("skew", "the sensor's motion is unknown, so sweeps are not deskewed"))
            return
        for each in seen:
            if each.times is not None and each.frame.points is not None:
                each.frame = replace(each.frame, points=deskew(each.frame.points, each.times, velocity))
                each.times = None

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

"""Messages in, results out: the steps that the live nodes and replay share."""

import re
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.choice import choose_estimator
from sceneflow_perception.estimators.estimator import Estimator
from sceneflow_perception.frames import UNKNOWN, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.problems import ERROR, Problem
from sceneflow_perception.stages import Keyframe
from sceneflow_perception.stream.calibration import Rectifier
from sceneflow_perception.stream.clock_check import ClockCheck
from sceneflow_perception.stream.input_check import clock_advice
from sceneflow_perception.stream.observation import Decoder, Observation
from sceneflow_perception.stream.result import Result
from sceneflow_perception.stream.sensor_geometry import SensorGeometry
from sceneflow_perception.stream.settings import Settings
from sceneflow_perception.stream.synchroniser import Captures, Synchroniser

NEW_CAMERA = Problem("new_camera", "the calibration or resolution changed; starting afresh")
OUT_OF_MEMORY = Problem(
    "out_of_memory",
    "out of memory, so a frame was skipped; free some, use smaller images, or choose a lighter estimator",
    ERROR,
)
# As CUDA, its libraries, torch's CPU allocator and OpenCV put it.
_NO_MEMORY = re.compile("out of memory|alloc_failed|can't allocate memory|not enough memory|insufficient memory", re.I)


class Outcome(NamedTuple):
    result: Result | None
    problems: tuple[Problem, ...]
    """Why there is no result, or why parts of it are unknown."""


class Pipeline:
    """Two halves that may run on different threads.

        for window in pipeline.synchroniser.add("image", message):  # microseconds
            result, problems = pipeline.process(window)  # a live node passes on only the newest window

    `topics` names the topic of each role, for messages to the user and to tell rectified images from raw ones.
    `clock` gives seconds. Bad settings, calibration files and weights raise SceneFlowError here.
    """

    def __init__(
        self, settings: Settings, topics: Mapping[str, str] | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.settings, self.topics, self._clock = settings, dict(topics or {}), clock
        self.geometry = SensorGeometry(settings, self.topics.get("image", ""))
        self.decoder = Decoder(settings, self.geometry)
        self.choice = choose_estimator(**settings.estimator_arguments)
        self.estimator = Estimator(self.choice)
        self.restart()

    def restart(self) -> None:
        """Forget the stream, but neither the network nor the sensors' geometry."""
        self.estimator.reset()
        self.synchroniser = Synchroniser(self.settings, self.geometry, self.estimator.timeline, self._clock)
        self._clock_check = ClockCheck()

    def process(self, window: Captures) -> Outcome:
        """Call it from one thread, with any of the synchroniser's windows, in order."""
        try:
            return self._process(window)
        except SceneFlowError as error:
            return Outcome(None, (Problem("no_result", str(error), ERROR),))
        except (MemoryError, RuntimeError, cv2.error, np.linalg.LinAlgError) as error:
            if not (isinstance(error, MemoryError) or _NO_MEMORY.search(str(error))):
                if isinstance(error, RuntimeError):
                    raise
                text = f"{self.choice.name} cannot use these frames ({' '.join(str(error).split())})"  # degenerate ones
                return Outcome(None, (Problem("no_result", f"{text}; look at them with `sceneflow doctor`", ERROR),))
        _free_memory(window)  # only now, when the traceback no longer holds the tensors
        return Outcome(None, (OUT_OF_MEMORY,))

    def _process(self, window: Captures) -> Outcome:
        seen = [self.decoder.decode(capture) for capture in window]
        reference, rectifier = seen[-2], seen[-1].rectifier
        problems = list({problem.code: problem for each in seen for problem in each.problems}.values())
        if not all(each.rectifier.resembles(rectifier) for each in seen):
            return Outcome(None, (*problems, NEW_CAMERA))
        if self.estimator.camera != rectifier.camera:
            self.estimator.set_camera(rectifier.camera)
        bits = max(each.bits for each in seen)  # the images of one result are brightened alike
        keyframes = [each.keyframe(bits, self.estimator.keyframe) for each in seen]
        if wrong_clock := self._wrong_clock(window, seen, keyframes):
            keyframes = [self.estimator.keyframe(keyframe.frame.without_points()) for keyframe in keyframes]
            problems.append(wrong_clock)
        flow = _blank_out(self.estimator.register(keyframes), rectifier)
        result = Result(
            flow,
            keyframes[-2].frame.image,
            rectifier.camera,
            reference.camera_frame,
            None if wrong_clock else reference.cloud_frame,
            camera_to_cloud=rigid.invert(reference.cloud_to_camera),
            rectification=rectifier.calibration.rectification,
            next_image=keyframes[-1].frame.image,
            next_points=keyframes[-1].frame.points,
            share_in_view=reference.share_in_view,
            problems=(*problems, *flow.problems),
        )
        return Outcome(result, result.problems)

    def _wrong_clock(self, window: Captures, seen: list[Observation], keyframes: list[Keyframe]) -> Problem | None:
        if not (offset := max((capture.clock_offset for capture in window), key=abs)):
            return None
        self.estimator.deskew(keyframes, self.estimator.predict(keyframes))
        for capture, observation, keyframe in zip(window, seen, keyframes, strict=True):
            self._clock_check.add(capture, observation, keyframe.frame)
        if not self._clock_check.contradicts_stamps:
            return None
        text = "sweeps do not fit the images of their stamps, so there is optical flow only"
        return Problem("wrong_clock", f"{text}: {clock_advice(offset, self.settings)}", ERROR)


def _free_memory(window: Captures) -> None:
    for capture in window:
        capture.observation = None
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
        object_id=None if flow.object_id is None else flow.object_id[sighted],
    )

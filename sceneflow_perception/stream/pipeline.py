"""Messages in, results out: the steps that the live nodes and replay share."""

import re
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from sceneflow_perception import threads
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.choice import choose_estimator
from sceneflow_perception.estimators.estimator import Estimator
from sceneflow_perception.estimators.keyframe import Keyframe, triggered
from sceneflow_perception.frames import UNKNOWN, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.problems import ERROR, Problem
from sceneflow_perception.stream.calibration import Rectifier
from sceneflow_perception.stream.messages import frame_name
from sceneflow_perception.stream.observation import CameraView, Decoder, Observation, brighten_alike
from sceneflow_perception.stream.outputs import warm_up_encoding
from sceneflow_perception.stream.result import Result, image_result
from sceneflow_perception.stream.sensor_geometry import SensorGeometry
from sceneflow_perception.stream.settings import Settings
from sceneflow_perception.stream.synchroniser import Captures, Synchroniser

NEW_CAMERA = Problem("new_camera", "the calibration or resolution changed; starting afresh")
OUT_OF_MEMORY = Problem(
    "out_of_memory",
    "out of memory, so a frame was skipped; free some, use smaller images, or choose a lighter estimator",
    ERROR,
)
_OF_MISSING_POINTS = ("few_points", "no_points", "no_ego_motion")  # what a missing sweep explains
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
        self.choice = choose_estimator(**settings.estimator_arguments)
        self.settings = replace(settings, refine=self.choice.options.get("refine", True))  # `auto` may ignore it
        self.topics, self._clock = dict(topics or {}), clock
        self.geometry = SensorGeometry(settings, self.topics.get("image", ""))
        self.decoder = Decoder(self.settings, self.geometry)
        self.estimator = Estimator(self.choice)
        self._rectifiers: dict[str, Rectifier] = {}  # of the estimator's cameras
        self.restart()

    def warm_up(self) -> None:
        """Compile all kernels, so that the first result does not wait for them."""
        self.estimator.warm_up()
        warm_up_encoding(bool(self.settings.cameras))

    def restart(self) -> None:
        """Forget the stream, but neither the network nor the sensors' geometry."""
        self.estimator.reset()
        self.synchroniser = Synchroniser(self.settings, self.geometry, self.choice.spec.window_size, self._clock)

    def process(self, window: Captures) -> Outcome:
        """Call it from one thread, with any of the synchroniser's windows, in order."""
        try:
            with threads.limited(self.settings.threads):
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
        reference, following = seen[-2:]
        problems = list({problem.code: problem for each in seen for problem in each.problems}.values())
        rectifiers = [each.first.rectifier for each in seen if each.first]
        if changed := not all(each.resembles(rectifiers[-1]) for each in rectifiers):
            problems.append(NEW_CAMERA)
        if (changed and self.settings.needs_images) or not (reference.sweep or following.first):
            return Outcome(None, tuple(problems))
        keyframes = [self._keyframe(each) for each in seen]
        brighten_alike(seen, keyframes)
        flow = self.estimator.register(keyframes)
        self.synchroniser.measured_offsets_ns = {
            name: round(each.applied.time_offset * 1e9) for name, each in self.estimator.calibration.items()
        }
        if reference.sweep and not np.allclose(keyframes[-2].extrinsics, keyframes[-1].extrinsics, atol=1e-9):
            flow = _in_reference_axes(flow, *keyframes)
        if self.settings.needs_images:
            flow = _blank_out(flow, rectifiers[-1])
        if changed:
            flow = replace(flow, optical_flow=None, moving_mask=None)
        if reference.sweep and reference.sweep.rows is not None and flow.indices is not None:
            flow = replace(flow, indices=reference.sweep.rows.take(flow.indices))
        if "points" in self.settings.inputs and not (reference.sweep and following.sweep):
            flow = replace(flow, problems=tuple(each for each in flow.problems if each.code not in _OF_MISSING_POINTS))
        flow = self.decoder.with_sent_stamps(flow)
        result = Result(
            flow,
            keyframes[-2].frame.image,
            None,
            None,
            reference.cloud_frame,
            camera_to_cloud=rigid.invert(reference.cloud_to_camera),
            next_image=keyframes[-1].frame.image,
            next_points=_next_points(*keyframes[-2:]),
            up=reference.up,
            cloud=reference.cloud,
            companions=tuple(_with_camera(image_result(each), following.views[each.name]) for each in flow.image_flows),
            problems=(*problems, *flow.problems),
        )
        result = self._with_objects_frame(result)
        return Outcome(_with_camera(result, reference.first) if reference.first else result, result.problems)

    def _with_objects_frame(self, result: Result) -> Result:
        source, target = result.cloud_frame, frame_name(self.settings.target_frame)
        if source is None or not target:
            return replace(result, objects_frame=source)
        if (transform := self.geometry.transform(target, source, result.flow.stamp_ns)) is None:
            text = (
                f"no objects are published: TF has no current path from {source!r} to the `target_frame` {target!r};"
                " check the name, and that the odometry runs"
            )
            return replace(result, problems=(*result.problems, Problem("no_target_frame", text, ERROR)))
        return replace(result, objects_frame=target, cloud_to_objects=transform)

    def _keyframe(self, seen: Observation) -> Keyframe:
        """The estimator's memory goes on only if the next window opens with the same object."""
        if seen.keyframe is None:
            for name, view in seen.views.items():
                if not (name in self._rectifiers and view.rectifier.resembles(self._rectifiers[name])):
                    blind = view.rectifier.blind if self.estimator.uses_sweeps else None
                    self.estimator.set_camera(view.rectifier.camera, name, blind)
                    self._rectifiers[name], lens = view.rectifier, view.rectifier.calibration
                    self.estimator.cameras[name].intrinsics.distortion = () if lens.fisheye else lens.distortion
            seen.keyframe = self.estimator.keyframe(seen.frame(), copy=False)
        return seen.keyframe


def _with_camera(result: Result, view: CameraView) -> Result:
    rectifier = view.rectifier
    return replace(
        result,
        camera=rectifier.camera,
        camera_frame=view.camera_frame,
        rectification=rectifier.calibration.rectification,
        share_in_view=view.share_in_view,
    )


def _in_reference_axes(flow: SceneFlow, reference: Keyframe, following: Keyframe) -> SceneFlow:
    """As if the next frame's axes stood to the LiDAR as the reference's do."""
    change = reference.extrinsics @ rigid.invert(following.extrinsics)
    displacement = rigid.apply(change, flow.points + flow.displacement) - flow.points
    return replace(flow, displacement=displacement, ego_motion=change @ flow.ego_motion)


def _next_points(reference: Keyframe, following: Keyframe) -> np.ndarray | None:
    """Where the flow ends: at the next stamp, in the reference's axes."""
    if following.frame.points is None:
        return None
    stamps = reference.frame.stamp_ns, following.frame.stamp_ns
    twist = None if triggered(reference, following, stamps) else reference.twist
    return following.points_at(stamps[1], reference.extrinsics, twist)


def _free_memory(window: Captures) -> None:
    for capture in window:
        capture.observation = None
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def _blank_out(flow: SceneFlow, rectifier: Rectifier) -> SceneFlow:
    """For a result that is confined to the view: leave out what rectification filled from outside the raw image."""
    if (blind := rectifier.blind) is None or flow.optical_flow is None or flow.moving_mask is None:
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
        indices=None if flow.indices is None else flow.indices[sighted],
        object_id=None if flow.object_id is None else flow.object_id[sighted],
    )

"""Timing what a node does around its estimator, with a listener on each output that a robot acts on."""

import importlib.util
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from sceneflow_perception import timers
from sceneflow_perception.benchmark.clip import Clip
from sceneflow_perception.benchmark.measurement import Measurement, peak_memory_mb, summarise
from sceneflow_perception.benchmark.stopwatch import Stopwatch
from sceneflow_perception.benchmark.subjects import Subject
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.frames import Frame
from sceneflow_perception.geometry import rigid
from sceneflow_perception.isolation import private_domain
from sceneflow_perception.settings.specs import EstimatorSpec, node_name
from sceneflow_perception.stream.messages import Message, Messages, rclpy_messages, rosbags_messages
from sceneflow_perception.stream.outputs import output_types, outputs_of
from sceneflow_perception.stream.pipeline import Pipeline
from sceneflow_perception.stream.result import Result
from sceneflow_perception.stream.settings import Settings

OWN_COST, DECODE, ENCODE, PUBLISH = "the node's own cost", "decode and project", "encode", "publish"
WITHOUT_ROS = "ROS 2 is not installed, so nothing is published"
HEARD = ("ego_motion", "objects", "scene_flow", "optical_flow", "moving_mask", "depth", "camera_info", "interval")
"""The results themselves. The other outputs repeat them for people to look at, or for SLAM."""
_POINT_TYPE = np.dtype([("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("intensity", "<f4")])


def time_node(subject: Subject, clip: Clip, seconds: float) -> Measurement:
    choice, watch, spec = subject.choice, Stopwatch(seconds), subject.choice.spec
    extrinsics = np.asarray(next(clip.frames()).lidar_to_camera)
    known = {"lidar_to_camera": extrinsics.ravel().tolist(), "camera_height": clip.camera_height}
    rig = {each.name: known[each.name] for each in Settings.parameters(spec.mode) if each.name in known}
    settings = Settings.from_mapping(spec.mode, rig | subject.settings)
    has_ros = importlib.util.find_spec("rclpy") is not None
    pipeline, messages = Pipeline(settings), rclpy_messages() if has_ros else rosbags_messages()
    pipeline.estimator.register = timers.stage("estimator")(pipeline.estimator.register)  # type: ignore[method-assign]
    with (_publishing if has_ros else _encoding)(settings) as publish:
        for frame in clip.frames():
            inputs = _inputs(frame, clip, messages, spec)
            with timers.recording() as lap, timers.stage(DECODE):  # which counts what no other stage does
                result = _step(pipeline, inputs, publish)
            if result and clip.index(result.flow.stamp_ns) >= 0:
                watch.add(lap)
            if watch.finished:
                break
    laps = watch.stages()
    parts = {name: laps[name] for name in (DECODE, ENCODE, PUBLISH) if name in laps}
    stages = summarise({OWN_COST: np.sum(list(parts.values()), 0)} | parts)
    memory, notes = peak_memory_mb(resource.getrusage(resource.RUSAGE_SELF)), () if has_ros else (WITHOUT_ROS,)
    return Measurement("node", choice.name, str(clip.size), stages, choice.device, memory, notes=notes)


def _step(pipeline: Pipeline, inputs: dict[str, Message], publish: Callable[[Result], object]) -> Result | None:
    result = None
    for window in [window for entry in inputs.items() for window in pipeline.synchroniser.add(*entry)][-1:]:
        result, problems = pipeline.process(window)
        if result is None:
            raise SceneFlowError(problems[-1].text)
        publish(result)
    return result


def _inputs(frame: Frame, clip: Clip, messages: Messages, spec: EstimatorSpec) -> dict[str, Message]:
    header, inputs = messages.header(frame.stamp_ns, "camera"), {}
    if spec.uses_images:
        inputs["camera_info"] = messages.camera_info(header, clip.camera)
        inputs["image"] = messages.image(header, np.asarray(frame.image)[..., ::-1], "bgr8")
    if spec.uses_points:
        points = rigid.apply(rigid.invert(np.asarray(frame.lidar_to_camera)), np.asarray(frame.points))
        rows = np.pad(points, ((0, 0), (0, 1))).view(_POINT_TYPE).ravel()
        inputs["points"] = messages.cloud(messages.header(frame.stamp_ns, "lidar"), rows)
    return inputs


@contextmanager
def _publishing(settings: Settings) -> Iterator[Callable[[Result], object]]:
    """The listeners are in this process and never spin, so the middleware delivers and no callback takes time."""
    from sceneflow_perception.ros.outputs import Outputs  # these import rclpy
    from sceneflow_perception.ros.session import open_node

    with private_domain() as domain, open_node(node_name(settings.mode), (), domain) as node:
        for name, kind in output_types(settings.mode).items():
            if name in HEARD:
                node.create_subscription(rclpy_messages().message_class(kind), f"~/{name}", lambda _: None, 1)
        yield Outputs(node, settings).publish


@contextmanager
def _encoding(_: Settings) -> Iterator[Callable[[Result], object]]:
    yield lambda result: [build() for name, build in outputs_of(result, rosbags_messages()) if name in HEARD]

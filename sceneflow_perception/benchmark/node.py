"""Timing what a node does around its estimator, with a listener on every output."""

import gc
import importlib.util
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice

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
from sceneflow_perception.ros.heap import prepare_heap
from sceneflow_perception.settings.specs import EstimatorSpec, node_name
from sceneflow_perception.stream.messages import Message, Messages, rclpy_messages, rosbags_messages
from sceneflow_perception.stream.outputs import output_types, outputs_of
from sceneflow_perception.stream.pipeline import Pipeline
from sceneflow_perception.stream.result import Result
from sceneflow_perception.stream.settings import Settings

OWN_COST, DECODE, ENCODE, PUBLISH = "the node's own cost", "decode and project", "encode", "publish"
WITHOUT_ROS = "ROS 2 is not installed, so nothing is published"
_HAS_ROS = importlib.util.find_spec("rclpy") is not None
_POINT_TYPE = np.dtype([("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("intensity", "<f4")])


def time_node(subject: Subject, clip: Clip, seconds: float) -> Measurement:
    watch = Stopwatch(seconds)
    prepare_heap(subject.choice.spec.uses_images)  # not for a soak, where it would hide a leak
    with _node(subject, clip) as step:
        for frame in clip.frames():
            result, lap = step(frame)
            if result and clip.index(result.flow.stamp_ns) >= 0:
                watch.add(lap)
            if watch.finished:
                break
    laps = watch.stages()
    parts = {name: laps[name] for name in (DECODE, ENCODE, PUBLISH) if name in laps}
    return _measurement("node", subject, clip, {OWN_COST: np.sum(list(parts.values()), 0)} | parts)


def time_soak(subject: Subject, clip: Clip, frames: int) -> Measurement:
    """Whole steps, and the peak of memory so far, in each tenth of one unbroken run."""
    stream, seconds, memory, ids = clip.to_and_fro(), {}, [], 0
    with _node(subject, clip) as step:
        for part in np.array_split(np.arange(1, frames + 1), min(frames, 10)):
            laps = []
            for frame in islice(stream, len(part)):
                result, lap = step(frame)
                laps.append(sum(lap.values()))
                ids = max([ids, *(each.id for each in (result.flow.objects if result else ()))])
            seconds[f"frames {part[0]} to {part[-1]}"] = np.array(laps)
            memory.append(f"{peak_memory_mb(resource.getrusage(resource.RUSAGE_SELF)):.0f}")
    return _measurement("soak", subject, clip, seconds, f"peak MB so far: {', '.join(memory)}", f"{ids} tracks began")


def _measurement(
    interface: str, subject: Subject, clip: Clip, seconds: dict[str, np.ndarray], *notes: str
) -> Measurement:
    choice, memory = subject.choice, peak_memory_mb(resource.getrusage(resource.RUSAGE_SELF))
    notes += (WITHOUT_ROS,) * (not _HAS_ROS)
    return Measurement(interface, choice.name, str(clip.size), summarise(seconds), choice.device, memory, notes=notes)


@contextmanager
def _node(subject: Subject, clip: Clip) -> Iterator[Callable[[Frame], tuple[Result | None, timers.Lap]]]:
    """Gives the function that sends it a frame."""
    spec, extrinsics = subject.choice.spec, np.asarray(next(clip.frames()).lidar_to_camera)
    known = {"lidar_to_camera": extrinsics.ravel().tolist(), "camera_height": clip.camera_height}
    rig = {each.name: known[each.name] for each in Settings.parameters(spec.mode) if each.name in known}
    settings = Settings.from_mapping(spec.mode, rig | subject.settings)
    pipeline, messages = Pipeline(settings), rclpy_messages() if _HAS_ROS else rosbags_messages()
    pipeline.warm_up()
    gc.freeze()  # as the node does
    pipeline.estimator.register = timers.stage("estimator")(pipeline.estimator.register)  # type: ignore[method-assign]

    def step(frame: Frame) -> tuple[Result | None, timers.Lap]:
        inputs = _inputs(frame, clip, messages, spec)
        with timers.recording() as lap, timers.stage(DECODE):  # which counts what no other stage does
            return _step(pipeline, inputs, publish), lap

    with (_publishing if _HAS_ROS else _encoding)(settings) as publish:
        yield step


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
            node.create_subscription(rclpy_messages().message_class(kind), f"~/{name}", lambda _: None, 1)
        yield Outputs(node, settings).publish


@contextmanager
def _encoding(_: Settings) -> Iterator[Callable[[Result], object]]:
    yield lambda result: [build() for _, build in outputs_of(result, rosbags_messages())]

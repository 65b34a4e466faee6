"""Timing what a node does around its estimator, with a listener on every output."""

import importlib.util
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from sceneflow_perception.benchmark.clip import Clip
from sceneflow_perception.benchmark.measurement import Measurement, peak_memory_mb, summarise
from sceneflow_perception.benchmark.stopwatch import Stopwatch
from sceneflow_perception.benchmark.subjects import Subject
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.base import Estimator
from sceneflow_perception.frames import Frame
from sceneflow_perception.stream.messages import Message, Messages, rclpy_messages, rosbags_messages
from sceneflow_perception.stream.outputs import encode, output_types
from sceneflow_perception.stream.pipeline import Pipeline
from sceneflow_perception.stream.result import Result
from sceneflow_perception.stream.settings import Settings

OWN_COST, DECODE, ENCODE, PUBLISH = "the node's own cost", "decode and project", "encode", "publish"
WITHOUT_ROS = "ROS 2 is not installed, so nothing is published"
_ESTIMATOR = "estimator"
_POINT_TYPE = np.dtype([("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("intensity", "<f4")])


def time_node(subject: Subject, clip: Clip, seconds: float) -> Measurement:
    choice, watch = subject.choice, Stopwatch(seconds)
    rig = (
        {"camera_height": clip.camera_height}
        if choice.mode == "mono"
        else {"lidar_to_camera": np.eye(4).ravel().tolist()}
    )
    settings = Settings.from_mapping(choice.mode, rig | subject.settings)
    has_ros = importlib.util.find_spec("rclpy") is not None
    pipeline, messages = Pipeline(settings), rclpy_messages() if has_ros else rosbags_messages()
    with (
        (_publishing if has_ros else _encoding)(settings, watch) as publish,
        patch.object(Estimator, "estimate", watch.timed(_ESTIMATOR, Estimator.estimate)),
    ):
        for frame in clip.frames():
            _step(pipeline, _inputs(frame, clip, messages, choice.mode == "camlidar"), publish, watch)
            if watch.finished:
                break
    laps = watch.stages()
    parts = {DECODE: laps[DECODE] - laps[_ESTIMATOR], ENCODE: laps[ENCODE]}
    parts |= {PUBLISH: laps[PUBLISH] - laps[ENCODE]} if has_ros else {}
    stages = summarise({OWN_COST: np.sum(list(parts.values()), 0)} | parts)
    memory, notes = peak_memory_mb(resource.getrusage(resource.RUSAGE_SELF)), () if has_ros else (WITHOUT_ROS,)
    return Measurement("node", choice.name, str(clip.size), stages, choice.device, memory, notes=notes)


def _step(pipeline: Pipeline, inputs: dict[str, Message], publish: Callable[[Result], None], watch: Stopwatch) -> None:
    with watch.stage(DECODE):
        windows = [window for role, message in inputs.items() for window in pipeline.intake.add(role, message)]
        result = pipeline.worker.process(windows[-1]) if windows else None
    if result is not None:
        with watch.stage(PUBLISH):
            publish(result)
    elif windows:
        raise SceneFlowError(pipeline.worker.problems[-1].text)
    watch.end_lap(keep=result is not None)


def _inputs(frame: Frame, clip: Clip, messages: Messages, with_points: bool) -> dict[str, Message]:
    header = messages.header(frame.stamp_ns, "camera")
    inputs = {"camera_info": messages.camera_info(header, clip.camera)}
    if with_points:
        points = np.pad(np.asarray(frame.points), ((0, 0), (0, 1))).view(_POINT_TYPE).ravel()
        inputs["points"] = messages.cloud(messages.header(frame.stamp_ns, "lidar"), points)
    return inputs | {"image": messages.image(header, frame.image[..., ::-1], "bgr8")}


@contextmanager
def _publishing(settings: Settings, watch: Stopwatch) -> Iterator[Callable[[Result], None]]:
    from sceneflow_perception.ros.loopback import heard_outputs  # imports rclpy

    with heard_outputs(settings) as outputs, watch.watching({ENCODE: [f"{type(outputs).__module__}.encode"]}):
        yield outputs.publish


@contextmanager
def _encoding(settings: Settings, watch: Stopwatch) -> Iterator[Callable[[Result], None]]:
    names = output_types(settings.mode)
    yield watch.timed(ENCODE, lambda result: [encode(name, result, rosbags_messages()) for name in names])

"""A small drive as sensor messages: 4 m/s towards a wall, with a board that crosses."""

import functools

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured

from sceneflow_perception.flow.warm_up import WARM_UP_CAMERA as CAMERA
from sceneflow_perception.flow.warm_up import warm_up_frames
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io.bag_writer import BagWriter
from sceneflow_perception.io.recording import CAMERA_FRAME
from sceneflow_perception.io.results import static_transforms
from sceneflow_perception.settings.specs import classical
from sceneflow_perception.stream.messages import rosbags_messages, stamp_ns
from sceneflow_perception.stream.pipeline import Pipeline
from sceneflow_perception.stream.sensor_geometry import BODY_TO_OPTICAL
from sceneflow_perception.stream.settings import Settings

MS = 1_000_000
START = 1_700_000_000 * 10**9
SPEED = 4.0
LIDAR_TO_CAMERA = rigid.from_vectors([0.01, -0.02, 0.005], [0.06, -0.08, -0.27]) @ BODY_TO_OPTICAL
TOPICS = {
    "image": "/camera/image_raw",
    "camera_info": "/camera/camera_info",
    "points": "/lidar/points",
    "odom": "/odom",
    "tf": "/tf",
    "tf_static": "/tf_static",
}
build = rosbags_messages()
frames = functools.cache(warm_up_frames)


def cloud(stamp, points, frame="lidar", **columns):
    kinds = [*((axis, "<f4") for axis in "xyz"), *((name, values.dtype) for name, values in columns.items())]
    table = np.zeros(len(points), kinds)
    table[["x", "y", "z"]] = unstructured_to_structured(np.asarray(points, np.float32))
    for name, values in columns.items():
        table[name] = values
    return build.cloud(build.header(stamp, frame), table)


def transforms(stamp, *links):
    stamped = [build.transform(build.header(stamp, parent), child, pose) for parent, child, pose in links]
    return build.new("tf2_msgs/msg/TFMessage", transforms=stamped)


def drive(count=3, lidar_offset=10 * MS, extrinsics=LIDAR_TO_CAMERA):
    """(role, message) in the order of arrival."""
    messages = [("tf_static", transforms(START, ("camera", "lidar", LIDAR_TO_CAMERA)))]
    for frame in frames(count):
        header = build.header(START + frame.stamp_ns, "camera")
        points = rigid.apply(rigid.invert(extrinsics), frame.points)
        messages += [
            ("camera_info", build.camera_info(header, CAMERA)),
            ("image", build.image(header, frame.image, "rgb8")),
            ("points", cloud(START + frame.stamp_ns + lidar_offset, points)),
        ]
    return messages


def edited(messages, role, edit):
    """The messages with those of one role passed through `edit`, which drops one by returning None."""
    changed = [(name, edit(message) if name == role else message) for name, message in messages]
    return [(name, message) for name, message in changed if message is not None]


def pipeline_for(mode="camlidar", clock=lambda: 0.0, **settings):
    settings.setdefault("estimator", classical(mode).name)
    return Pipeline(Settings(mode, **settings), TOPICS, clock=clock)


def outcomes_of(messages, pipeline):
    outcomes = [pipeline.process(window) for entry in messages for window in pipeline.synchroniser.add(*entry)]
    return outcomes + [pipeline.process(window) for window in pipeline.synchroniser.flush()]


def results_of(messages, pipeline=None):
    return [result for result, _ in outcomes_of(messages, pipeline or pipeline_for()) if result is not None]


def write_bag(path, messages, topics=TOPICS, recorded_at=None):
    """By default each message is recorded at its stamp; `recorded_at` takes its index."""
    with BagWriter(path) as bag:
        for index, (role, message) in enumerate(messages):
            stamped = getattr(message, "transforms", [message])[0]
            bag.write(topics.get(role, role), message, recorded_at(index) if recorded_at else stamp_ns(stamped))
    return path


def camera_motion(recording, first, second):
    """4×4 that takes static points from the camera at one message on /tf to the camera at another."""
    tree, links = static_transforms(recording), [each.message.transforms[0] for each in recording.messages(["/tf"])]
    for link in links:
        tree.add(link, static=False)
    start, end = (tree.lookup(links[0].header.frame_id, CAMERA_FRAME, stamp_ns(links[n])) for n in (first, second))
    return rigid.invert(end) @ start


def assert_same_results(actual, expected, metres=0.01):
    assert [result.flow.stamp_ns for result in actual] == [result.flow.stamp_ns for result in expected] != []
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(one.image, other.image)
        np.testing.assert_allclose(one.flow.points, other.flow.points, atol=1e-4)
        np.testing.assert_allclose(one.flow.ego_motion, other.flow.ego_motion, atol=metres, equal_nan=False)

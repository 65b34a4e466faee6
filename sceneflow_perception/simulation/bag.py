"""A drive as a ROS 2 bag: the sensors, TF, odometry, and the flow nodes' own outputs as ground truth."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.interrupts import deferred, until_interrupted
from sceneflow_perception.io.bag_writer import BagWriter
from sceneflow_perception.io.kitti_recording import (
    BODY_FRAME,
    CAMERA_FRAME,
    CAMERA_INFO_TOPIC,
    FIXED_FRAME,
    IMAGE_TOPIC,
    LIDAR_FRAME,
    POINTS_TOPIC,
    Link,
)
from sceneflow_perception.io.results import TRUTH_NAMESPACE
from sceneflow_perception.simulation.drive import Drive
from sceneflow_perception.stream.messages import Message, rosbags_messages
from sceneflow_perception.stream.outputs import encode
from sceneflow_perception.stream.result import Result

_TRUTH_OUTPUTS = ("camera_info", "interval", "optical_flow", "scene_flow", "moving_mask", "ego_motion", "depth")
_POINT_TYPE = np.dtype(
    {"names": ["x", "y", "z", "intensity", "ring"], "formats": ["<f4"] * 4 + ["<u2"], "itemsize": 20}
)


def write_bag(drive: Drive, path: str | Path, frames: int, *, stereo: bool = False, force: bool = False) -> None:
    """Write `frames` frames, with ground truth for all but the last. `stereo` adds the right camera."""
    rig, indices = drive.rig, drive.indices(frames)
    metadata = {"camera_height": str(rig.camera_height), "simulation_seed": str(drive.seed)}
    mounts = [
        (BODY_FRAME, LIDAR_FRAME, rig.lidar_to_vehicle),
        (LIDAR_FRAME, CAMERA_FRAME, rigid.invert(rig.lidar_to_camera)),
    ]
    with deferred(), BagWriter(path, force, metadata) as bag:
        bag.write("/tf_static", _transforms(drive.stamp_ns(0), mounts))
        for index in until_interrupted(indices, "frame"):
            for name, message in _truth(drive, index - 1) if index else ():
                bag.write(f"{TRUTH_NAMESPACE}/{name}", message)
            for topic, message in _sensors(drive, index, stereo):
                bag.write(topic, message)


def _transforms(stamp_ns: int, links: list[Link]) -> Message:
    build = rosbags_messages()
    stamped = [build.transform(build.header(stamp_ns, parent), child, pose) for parent, child, pose in links]
    return build.new("tf2_msgs/msg/TFMessage", transforms=stamped)


def _sensors(drive: Drive, index: int, stereo: bool) -> Iterator[tuple[str, Message]]:
    build, stamp_ns, pose = rosbags_messages(), drive.stamp_ns(index), drive.vehicle_pose(index)
    yield "/tf", _transforms(stamp_ns, [(FIXED_FRAME, BODY_FRAME, pose)])
    odometry = build.odometry(build.header(stamp_ns, FIXED_FRAME), BODY_FRAME, pose)
    odometry.twist = build.twist(drive.vehicle_twist(index), np.zeros((6, 6)))
    yield "/odom", odometry

    sweep = drive.sweep(index)
    points = np.zeros(len(sweep.points), _POINT_TYPE)
    points["x"], points["y"], points["z"] = sweep.points.T
    points["intensity"], points["ring"] = sweep.intensity, sweep.ring
    header = build.header(stamp_ns, CAMERA_FRAME)
    yield CAMERA_INFO_TOPIC, build.camera_info(header, drive.camera)
    yield POINTS_TOPIC, build.cloud(build.header(stamp_ns, LIDAR_FRAME), points)
    yield IMAGE_TOPIC, build.image(header, drive.image(index), "rgb8")
    if stereo:  # as in ROS's stereo pipeline, both cameras name the left frame and P holds the baseline
        translation = -drive.rig.right_to_camera[:3, 3]
        yield "/camera_right/camera_info", build.camera_info(header, drive.camera, translation=translation)
        yield "/camera_right/image_rect", build.image(header, drive.right_image(index), "rgb8")


def _truth(drive: Drive, index: int) -> Iterator[tuple[str, Message]]:
    build, to_lidar = rosbags_messages(), rigid.invert(drive.rig.lidar_to_camera)
    result = Result(drive.truth(index), drive.image(index), drive.camera, CAMERA_FRAME, LIDAR_FRAME, to_lidar)
    for name in _TRUTH_OUTPUTS:
        yield name, encode(name, result, build)
    header = build.header(drive.stamp_ns(index), CAMERA_FRAME)
    yield "instances", build.image(header, drive.pixel_truth(index).instance, "32SC1")
    yield "occlusion", build.image(header, drive.occluded(index).astype(np.uint8), "mono8")

"""A drive as a ROS 2 bag: the sensors, TF, odometry, and the flow nodes' own outputs as ground truth."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from sceneflow_perception.errors import SceneFlowError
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
from sceneflow_perception.simulation.objects import true_objects
from sceneflow_perception.stream.messages import Message, rosbags_messages
from sceneflow_perception.stream.outputs import encode
from sceneflow_perception.stream.result import Result

_SWEEP_OUTPUTS = ("interval", "scene_flow", "objects", "ego_motion")
_IMAGE_OUTPUTS = ("camera_info", "optical_flow", "moving_mask", "depth")
_POINT_TYPE = np.dtype(
    {"names": ["x", "y", "z", "intensity", "ring"], "formats": ["<f4"] * 4 + ["<u2"], "itemsize": 20}
)
_TIMED_POINT_TYPE = np.dtype([*_POINT_TYPE.descr[:5], ("time", "<f4")])  # 22 bytes, as Velodyne's driver packs them


def write_bag(drive: Drive, path: str | Path, frames: int, *, stereo: bool = False, force: bool = False) -> None:
    """Write `frames` sweeps, with ground truth for all but the last. `stereo` adds the right camera."""
    rig, indices = drive.rig, drive.indices(frames)
    if stereo and not rig.cameras:
        raise SceneFlowError("a rig without cameras has no right one; leave out --stereo")
    metadata = {"camera_height": str(rig.camera_height), "simulation_seed": str(drive.seed)}
    mounts = [(BODY_FRAME, LIDAR_FRAME, rig.lidar_to_vehicle)]
    mounts += [(LIDAR_FRAME, _names(camera)[0], rigid.invert(rig.lidar_to(camera))) for camera in rig.camera_names]
    with deferred(), BagWriter(path, force, metadata) as bag:

        def write(messages: Iterable[tuple[str, Message]]) -> None:
            for topic, message in messages:
                bag.write(topic, message)

        write([("/tf_static", _transforms(drive.stamp_ns(0), mounts))])
        for index in until_interrupted(indices, "frame"):
            if index:  # with the pair's second sweep, so that an interrupted bag is whole
                write((f"{TRUTH_NAMESPACE}/{name}", message) for name, message in _truth(drive, index - 1))
                write(_after_sweep(drive, index - 1, stereo))
            write(_odometry(drive, index))
            write([(POINTS_TOPIC, _cloud(drive, index))])
            if index in drive.image_indices(index):
                write(_images(drive, index, stereo))
        write(_after_sweep(drive, index, stereo))


def _names(camera: str) -> tuple[str, str, str]:
    """A camera's TF frame, and its topics for CameraInfo and for images."""
    if camera == "front":
        return CAMERA_FRAME, CAMERA_INFO_TOPIC, IMAGE_TOPIC
    return f"camera_{camera}_optical", f"/camera/{camera}/camera_info", f"/camera/{camera}/image_rect"


def _transforms(stamp_ns: int, links: list[Link]) -> Message:
    build = rosbags_messages()
    stamped = [build.transform(build.header(stamp_ns, parent), child, pose) for parent, child, pose in links]
    return build.new("tf2_msgs/msg/TFMessage", transforms=stamped)


def _odometry(drive: Drive, index: float) -> Iterator[tuple[str, Message]]:
    build, stamp_ns, pose = rosbags_messages(), drive.stamp_ns(index), drive.vehicle_pose(index)
    yield "/tf", _transforms(stamp_ns, [(FIXED_FRAME, BODY_FRAME, pose)])
    odometry = build.odometry(build.header(stamp_ns, FIXED_FRAME), BODY_FRAME, pose)
    odometry.twist = build.twist(drive.vehicle_twist(index), np.zeros((6, 6)))
    yield "/odom", odometry


def _cloud(drive: Drive, index: int) -> Message:
    build, sweep = rosbags_messages(), drive.sweep(index)
    points = np.zeros(len(sweep.points), _POINT_TYPE if sweep.times is None else _TIMED_POINT_TYPE)
    points["x"], points["y"], points["z"] = sweep.points.T
    points["intensity"], points["ring"] = sweep.intensity, sweep.ring
    if sweep.times is not None:
        points["time"] = sweep.times
    return build.cloud(build.header(drive.stamp_ns(index), LIDAR_FRAME), points)


def _after_sweep(drive: Drive, index: int, stereo: bool) -> Iterator[tuple[str, Message]]:
    """The images between a sweep and the next, with odometry for their own stamps."""
    for between in drive.image_indices(index):
        if between > index:
            yield from _odometry(drive, between)
            yield from _images(drive, between, stereo)


def _images(drive: Drive, index: float, stereo: bool) -> Iterator[tuple[str, Message]]:
    build, stamp_ns = rosbags_messages(), drive.stamp_ns(index)
    for camera in drive.rig.camera_names:
        frame, info_topic, image_topic = _names(camera)
        header = build.header(stamp_ns, frame)
        yield info_topic, build.camera_info(header, drive.camera)
        yield image_topic, build.image(header, drive.image(index, camera), "rgb8")
    if stereo:  # as in ROS's stereo pipeline, both cameras name the left frame and P holds the baseline
        header, translation = build.header(stamp_ns, CAMERA_FRAME), -drive.rig.right_to_camera[:3, 3]
        yield "/camera_right/camera_info", build.camera_info(header, drive.camera, translation=translation)
        yield "/camera_right/image_rect", build.image(header, drive.right_image(index), "rgb8")


def _truth(drive: Drive, index: int) -> Iterator[tuple[str, Message]]:
    """It follows the sweeps, so its images are the front camera's view at their stamps, whenever that fires."""
    build, rig = rosbags_messages(), drive.rig
    image, camera, frame = (drive.image(index), drive.camera, CAMERA_FRAME) if rig.cameras else (None, None, None)
    truth = replace(drive.truth(index, "sweep"), objects=true_objects(drive, index))
    result = Result(truth, image, camera, frame, LIDAR_FRAME, rigid.invert(rig.lidar_to()), objects_frame=LIDAR_FRAME)
    for name in (*_SWEEP_OUTPUTS, *(_IMAGE_OUTPUTS if rig.cameras else ())):
        yield name, encode(name, result, build)
    if rig.cameras:
        header = build.header(drive.stamp_ns(index), CAMERA_FRAME)
        yield "instances", build.image(header, drive.pixel_truth(index).instance, "32SC1")
        yield "occlusion", build.image(header, drive.occluded(index).astype(np.uint8), "mono8")

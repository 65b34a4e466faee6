"""Vendors' messages, read from their bytes as the standard ones that the pipeline takes."""

import re
import struct
from collections.abc import Callable
from functools import partial

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.stream.formats import ffmpeg, foxglove, livox, velodyne
from sceneflow_perception.stream.formats.definitions import CAMERA_INFO, CLOUD, COMPRESSED_IMAGE, IMAGE, TRANSFORMS
from sceneflow_perception.stream.messages import Message

_LIVOX_PACKAGES = "livox_ros_driver", "livox_ros_driver2", "livox_interfaces"
# By recorded type: the standard one, and the function from bytes and their encoding to that.
_READERS: dict[str, tuple[str, Callable[[bytes, str], Message]]] = {
    **{f"{package}/msg/CustomMsg": (CLOUD, livox.read) for package in _LIVOX_PACKAGES},
    velodyne.TYPE: (CLOUD, velodyne.read),
    ffmpeg.TYPE: (COMPRESSED_IMAGE, ffmpeg.read),
    **{
        prefix + name: (standard, partial(foxglove.read, name))
        for name, (standard, _) in foxglove.SCHEMAS.items()
        for prefix in ("foxglove_msgs/msg/", "foxglove.")
    },
}
# What cannot be read, by its type's name: the input that it would be, and what to do.
_UNREADABLE = {
    r"LaserScan": ("points", "one plane shows no 3D motion, so use a 3D LiDAR or a depth camera"),
    r"CompressedPointCloud": ("points", "decompress it to PointCloud2, as point_cloud_transport's republish does"),
    r"sensor_msgs/msg/PointCloud$": ("points", "convert it to PointCloud2"),
    r"(?i)(ouster|pandar|hesai|nebula|rslidar|robosense|velodyne|livox|lidar).*(packet|scan|udp|custom)": (
        "points",
        "play it through the LiDAR's driver, and record the PointCloud2",
    ),
    r"(?i)theora|h26[45]|ffmpeg|video|(compressed|raw|\.)image$": (
        "image",
        "decode it to Image or CompressedImage, as image_transport's republish does",
    ),
    r"(?i)point_?cloud": ("points", "convert it to PointCloud2"),
}


def standard_type(type_name: str) -> str:
    """What a type is read as."""
    return _READERS[type_name][0] if type_name in _READERS else type_name


def _read_as(*standard: str) -> tuple[str, ...]:
    return *standard, *(name for name in _READERS if standard_type(name) in standard)


ROLE_TYPES = {
    "image": _read_as(IMAGE, COMPRESSED_IMAGE),
    "camera_info": _read_as(CAMERA_INFO),
    "points": _read_as(CLOUD),
    "odom": ("nav_msgs/msg/Odometry",),
}
TF_TYPES = _read_as(TRANSFORMS)


def convert(type_name: str, data: bytes, encoding: str = "cdr") -> Message:
    """A serialised message whose type is not its `standard_type`, as a rosbags message of that."""
    from rosbags.serde import SerdeError  # slow to import, and of no use to most live nodes

    if encoding not in (("protobuf",) if type_name.startswith("foxglove.") else ("cdr", "ros1")):
        raise SceneFlowError(f"{type_name} as {encoding} cannot be read; record it as ROS messages or as protobuf")
    try:
        return _READERS[type_name][1](data, encoding)
    except SceneFlowError:
        raise
    except (SerdeError, AssertionError, ValueError, IndexError, struct.error):
        raise SceneFlowError(f"a message is not a valid {type_name}; check its driver's version") from None


def unreadable_sensor(type_name: str) -> str:
    """For a camera's or LiDAR's type that cannot be read, image or points. For any other it is empty."""
    return "" if any(type_name in types for types in ROLE_TYPES.values()) else _diagnose(type_name)[0]


def explain_type(topic: str, type_name: str) -> str:
    return f"{topic} holds {type_name}, which cannot be read: {_diagnose(type_name)[1]}"


def _diagnose(type_name: str) -> tuple[str, str]:
    known = (found for pattern, found in _UNREADABLE.items() if re.search(pattern, type_name))
    return next(known, ("", "convert it to a standard ROS type"))

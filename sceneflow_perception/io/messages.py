"""ROS 2 message classes that need no ROS, and the sensor messages that recordings are made of."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation

from sceneflow_perception.geometry.camera import Camera

TYPESTORE = get_typestore(Stores.ROS2_JAZZY)
BAG_FORMAT_KEY, BAG_FORMAT = "sceneflow_format", "1"  # in the custom data of the bags that we write


def _new(name: str, *values: Any) -> Any:
    return TYPESTORE.types[name.replace("/", "/msg/")](*values)


def header(stamp_ns: int, frame_id: str) -> Any:
    return _new("std_msgs/Header", _new("builtin_interfaces/Time", *divmod(int(stamp_ns), 10**9)), frame_id)


def image(stamp_ns: int, frame_id: str, rgb: np.ndarray) -> Any:
    height, width = rgb.shape[:2]
    return _new("sensor_msgs/Image", header(stamp_ns, frame_id), height, width, "rgb8", 0, 3 * width, rgb.reshape(-1))


def camera_info(stamp_ns: int, frame_id: str, camera: Camera) -> Any:
    matrices = np.zeros(5), camera.matrix.ravel(), np.eye(3).ravel(), (camera.matrix @ np.eye(3, 4)).ravel()
    region = _new("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    size = camera.height, camera.width
    return _new("sensor_msgs/CameraInfo", header(stamp_ns, frame_id), *size, "plumb_bob", *matrices, 0, 0, region)


def sweep(stamp_ns: int, frame_id: str, points: np.ndarray) -> Any:
    """A PointCloud2 of N×4 x, y, z and intensity."""
    fields = [_new("sensor_msgs/PointField", name, 4 * i, 7, 1) for i, name in enumerate(("x", "y", "z", "intensity"))]
    data = np.ascontiguousarray(points, "<f4").reshape(-1).view(np.uint8)
    layout = 1, len(points), fields, False, 16, len(data)
    return _new("sensor_msgs/PointCloud2", header(stamp_ns, frame_id), *layout, data, bool(np.isfinite(points).all()))


def transforms(stamp_ns: int, links: Iterable[tuple[str, str, np.ndarray]]) -> Any:
    """A TFMessage of (parent frame, child frame, 4×4 from the child to the parent)."""
    stamped = []
    for parent, child, motion in links:
        transform = _new("geometry_msgs/Transform", _vector(motion[:3, 3]), _quaternion(motion))
        stamped.append(_new("geometry_msgs/TransformStamped", header(stamp_ns, parent), child, transform))
    return _new("tf2_msgs/TFMessage", stamped)


def odometry(stamp_ns: int, frame_id: str, child_frame_id: str, pose: np.ndarray, twist: np.ndarray) -> Any:
    """`pose` is 4×4 from the child to the fixed frame; `twist` is linear then angular velocity in the child frame."""
    position = _new("geometry_msgs/Pose", _new("geometry_msgs/Point", *pose[:3, 3].tolist()), _quaternion(pose))
    velocity = _new("geometry_msgs/Twist", _vector(twist[:3]), _vector(twist[3:]))
    return _new(
        "nav_msgs/Odometry",
        header(stamp_ns, frame_id),
        child_frame_id,
        _new("geometry_msgs/PoseWithCovariance", position, np.zeros(36)),
        _new("geometry_msgs/TwistWithCovariance", velocity, np.zeros(36)),
    )


def _vector(values: np.ndarray) -> Any:
    return _new("geometry_msgs/Vector3", *values.tolist())


def _quaternion(motion: np.ndarray) -> Any:
    return _new("geometry_msgs/Quaternion", *Rotation.from_matrix(motion[:3, :3]).as_quat().tolist())

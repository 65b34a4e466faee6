"""Reading and building ROS messages, whether their classes are rclpy's or rosbags'."""

import functools
import importlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from sceneflow_perception.geometry.camera import Camera

Message = Any
UNKNOWN_VARIANCE = 1e6  # a filter that is given zeros would trust a value without limit
POINT_FIELD_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 8: "f8", 9: "i8", 10: "u8"}
_POINT_FIELD_CODES = {kind: code for code, kind in POINT_FIELD_TYPES.items()}


def time_ns(time: Message) -> int:
    return int(time.sec) * 1_000_000_000 + int(time.nanosec)


def stamp_ns(message: Message) -> int:
    return time_ns((message if hasattr(message, "header") else message.markers[0]).header.stamp)


def frame_name(name: str) -> str:
    """A TF frame's name without ROS 1's leading slash."""
    return name.strip().lstrip("/")


def xyz(vector: Message) -> np.ndarray:
    return np.array([vector.x, vector.y, vector.z], np.float64)


@dataclass(frozen=True)
class Messages:
    """Builds messages of one family of classes."""

    message_class: Callable[[str], Any]
    """The class for a name such as "sensor_msgs/msg/Image"."""
    sequence: Callable[[np.ndarray], Any]
    """Turns a flat array into what the family takes for a field of variable length."""
    data_slot: str
    """The attribute that takes a message's `data` without copying it."""

    def new(self, type_name: str, /, **fields: Any) -> Message:
        return self.message_class(type_name)(**fields)

    def time(self, stamp_ns: int) -> Message:
        seconds, nanoseconds = divmod(int(stamp_ns), 1_000_000_000)
        return self.new("builtin_interfaces/msg/Time", sec=seconds, nanosec=nanoseconds)

    def header(self, stamp_ns: int, frame: str) -> Message:
        return self.new("std_msgs/msg/Header", stamp=self.time(stamp_ns), frame_id=frame)

    def image(self, header: Message, pixels: np.ndarray, encoding: str) -> Message:
        height, width = pixels.shape[:2]
        return self._holding(
            pixels,
            "sensor_msgs/msg/Image",
            header=header,
            height=height,
            width=width,
            encoding=encoding,
            is_bigendian=0,
            step=pixels.nbytes // height,
        )

    def cloud(self, header: Message, points: np.ndarray) -> Message:
        """An unorganised PointCloud2 with the fields of a structured array."""
        layout = (points.dtype.fields or {}).items()
        fields = [(name, offset, _POINT_FIELD_CODES[kind.str[1:]], 1) for name, (kind, offset, *_) in layout]
        return self.raw_cloud(header, points, fields, is_bigendian=False, is_dense=False)

    def raw_cloud(
        self, header: Message, points: np.ndarray, fields: Iterable[tuple[str, int, int, int]], **flags: bool
    ) -> Message:
        """The same from N items of any type. Each field is a name, an offset, a datatype and a count."""
        described = [
            self.new("sensor_msgs/msg/PointField", name=name, offset=offset, datatype=datatype, count=count)
            for name, offset, datatype, count in fields
        ]
        return self._holding(
            points,
            "sensor_msgs/msg/PointCloud2",
            header=header,
            height=1,
            width=len(points),
            fields=described,
            point_step=points.itemsize,
            row_step=points.nbytes,
            **flags,
        )

    def camera_info(
        self, header: Message, camera: Camera, rotation: np.ndarray | None = None, translation: np.ndarray | None = None
    ) -> Message:
        """The CameraInfo of a rectified image, whose camera sees a point p of the header's frame at R·p + t."""
        translation = np.zeros(3) if translation is None else translation
        region = {"x_offset": 0, "y_offset": 0, "height": 0, "width": 0, "do_rectify": False}
        return self.new(
            "sensor_msgs/msg/CameraInfo",
            header=header,
            height=int(camera.height),
            width=int(camera.width),
            distortion_model="plumb_bob",
            d=self.sequence(np.zeros(5)),
            k=camera.matrix.ravel(),
            r=(np.eye(3) if rotation is None else rotation).flatten(),
            p=(camera.matrix @ np.column_stack([np.eye(3), translation])).ravel(),
            binning_x=0,
            binning_y=0,
            roi=self.new("sensor_msgs/msg/RegionOfInterest", **region),
        )

    def transform(self, header: Message, child: str, pose: np.ndarray) -> Message:
        """A TransformStamped. `pose` takes points from the child's frame to the header's."""
        transform = self.new(
            "geometry_msgs/msg/Transform",
            translation=self.vector(pose[:3, 3]),
            rotation=self.vector(_quaternion(pose), "Quaternion"),
        )
        return self.new("geometry_msgs/msg/TransformStamped", header=header, child_frame_id=child, transform=transform)

    def odometry(self, header: Message, child: str, pose: np.ndarray) -> Message:
        """An Odometry that holds a pose only."""
        return self.new(
            "nav_msgs/msg/Odometry",
            header=header,
            child_frame_id=child,
            pose=self.new(
                "geometry_msgs/msg/PoseWithCovariance",
                pose=self.pose(pose[:3, 3], _quaternion(pose)),
                covariance=np.zeros(36),
            ),
            twist=self.twist(np.zeros(6), np.zeros((6, 6))),
        )

    def pose(self, position: np.ndarray, quaternion: np.ndarray) -> Message:
        orientation = self.vector(quaternion, "Quaternion")
        return self.new("geometry_msgs/msg/Pose", position=self.vector(position, "Point"), orientation=orientation)

    def twist(self, velocity: np.ndarray, covariance: np.ndarray) -> Message:
        """A TwistWithCovariance from six values, linear first."""
        linear, angular = self.vector(velocity[:3]), self.vector(velocity[3:])
        twist = self.new("geometry_msgs/msg/Twist", linear=linear, angular=angular)
        return self.new("geometry_msgs/msg/TwistWithCovariance", twist=twist, covariance=covariance.flatten())

    def _holding(self, values: np.ndarray, type_name: str, /, **fields: Any) -> Message:
        message = self.new(type_name, data=self.sequence(np.zeros(0, np.uint8)), **fields)
        setattr(message, self.data_slot, np.ascontiguousarray(values).reshape(-1).view(np.uint8))
        return message

    def vector(self, values: np.ndarray, kind: str = "Vector3") -> Message:
        return self.new(f"geometry_msgs/msg/{kind}", **dict(zip("xyzw", map(float, values), strict=False)))


def _quaternion(pose: np.ndarray) -> np.ndarray:
    return Rotation.from_matrix(pose[:3, :3]).as_quat()


@functools.cache
def rosbags_messages() -> Messages:
    """For bags; needs no ROS."""
    from rosbags.typesys import Stores, get_typestore  # slow to import, and of no use to a live node

    types = get_typestore(Stores.ROS2_JAZZY).types
    return Messages(types.__getitem__, lambda values: values, "data")


def rclpy_messages() -> Messages:
    """For publishers."""

    @functools.cache
    def message_class(type_name: str) -> Any:
        module, _, name = type_name.rpartition("/")
        return getattr(importlib.import_module(module.replace("/", ".")), name)

    return Messages(message_class, np.ndarray.tolist, "_data")  # the setter copies, and publishing takes any buffer

"""Foxglove's schemas, as ROS messages or as protobuf."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from sceneflow_perception.geometry import rigid
from sceneflow_perception.stream.clouds import CloudPart, join_clouds
from sceneflow_perception.stream.formats.definitions import (
    CAMERA_INFO,
    CLOUD,
    COMPRESSED_IMAGE,
    IMAGE,
    TRANSFORMS,
    decoder_library,
    deserialize,
)
from sceneflow_perception.stream.messages import Message, rosbags_messages, stamp_ns, time_ns, xyz

_POINT_FIELD_CODES = {1: 2, 2: 1, 3: 4, 4: 3, 5: 6, 6: 5}  # Foxglove lists each unsigned type first, ROS each signed


def read(name: str, data: bytes, encoding: str) -> Message:
    standard, build = SCHEMAS[name]
    source = _parse(name, data) if encoding == "protobuf" else deserialize(f"foxglove_msgs/msg/{name}", data, encoding)
    return build(partial(rosbags_messages().new, standard), source)


def _parse(name: str, data: bytes) -> Any:
    module, purpose = f"foxglove_schemas_protobuf.{name}_pb2", f"foxglove.{name} as protobuf"
    schema = getattr(decoder_library(module, "foxglove-schemas-protobuf", purpose), name)
    from google.protobuf.message import DecodeError

    try:
        return schema.FromString(data)
    except DecodeError as error:
        raise ValueError from error


def _header(source: Any, frame: str | None = None) -> Message:
    time = source.timestamp
    stamp = time_ns(time) if hasattr(time, "sec") else time.ToNanoseconds()
    return rosbags_messages().header(stamp, source.frame_id if frame is None else frame)


def _pose(translation: Any, rotation: Any) -> np.ndarray:
    quaternion = np.append(xyz(rotation), rotation.w)  # protobuf gives zeros for what was left out
    return rigid.compose(
        Rotation.from_quat(quaternion).as_matrix() if quaternion.any() else np.eye(3), xyz(translation)
    )


def _compressed(new: Callable[..., Message], source: Any) -> Message:
    return new(header=_header(source), format=source.format, data=np.frombuffer(source.data, np.uint8))


def _raw(new: Callable[..., Message], source: Any) -> Message:
    layout = {name: getattr(source, name) for name in ("width", "height", "encoding", "step")}
    return new(header=_header(source), is_bigendian=0, data=np.frombuffer(source.data, np.uint8), **layout)


def _calibration(new: Callable[..., Message], source: Any) -> Message:
    given = {name: np.array(getattr(source, name if hasattr(source, name) else name.upper())) for name in "dkrp"}
    matrices = {name: given[name].reshape(size) if given[name].size else np.zeros(size) for name, size in _MATRICES}
    region = dict.fromkeys(("x_offset", "y_offset", "height", "width"), 0)
    roi = rosbags_messages().new("sensor_msgs/msg/RegionOfInterest", do_rectify=False, **region)
    lens = {name: getattr(source, name) for name in ("width", "height", "distortion_model")}
    return new(header=_header(source), d=given["d"], binning_x=0, binning_y=0, roi=roi, **lens, **matrices)


def _cloud(new: Callable[..., Message], source: Any) -> Message:
    field, data = partial(rosbags_messages().new, "sensor_msgs/msg/PointField"), np.frombuffer(source.data, np.uint8)
    cloud = new(
        header=_header(source),
        height=1,
        width=len(data) // max(source.point_stride, 1),
        fields=[
            field(name=each.name, offset=each.offset, datatype=_POINT_FIELD_CODES.get(each.type, each.type), count=1)
            for each in source.fields
        ],
        is_bigendian=False,
        point_step=source.point_stride,
        row_step=len(data),
        data=data,
        is_dense=False,
    )
    pose = _pose(source.pose.position, source.pose.orientation)
    return cloud if np.array_equal(pose, np.eye(4)) else join_clouds([CloudPart(stamp_ns(cloud), cloud, pose)])


def _transforms(new: Callable[..., Message], source: Any) -> Message:
    links = [
        (_header(each, each.parent_frame_id), each.child_frame_id, _pose(each.translation, each.rotation))
        for each in getattr(source, "transforms", [source])
    ]
    return new(transforms=[rosbags_messages().transform(*link) for link in links])


_MATRICES = ("k", 9), ("r", 9), ("p", 12)
SCHEMAS = {
    "CompressedImage": (COMPRESSED_IMAGE, _compressed),
    "CompressedVideo": (COMPRESSED_IMAGE, _compressed),
    "RawImage": (IMAGE, _raw),
    "CameraCalibration": (CAMERA_INFO, _calibration),
    "PointCloud": (CLOUD, _cloud),
    "FrameTransform": (TRANSFORMS, _transforms),
    "FrameTransforms": (TRANSFORMS, _transforms),
}
"""By name: the standard type, and what builds it."""

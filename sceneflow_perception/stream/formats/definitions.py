"""The layouts of vendors' ROS messages, so that neither their packages nor a bag's schemas are needed."""

import functools
import importlib
from types import ModuleType
from typing import Any

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.stream.messages import Message

IMAGE, COMPRESSED_IMAGE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
CAMERA_INFO, CLOUD, TRANSFORMS = "sensor_msgs/msg/CameraInfo", "sensor_msgs/msg/PointCloud2", "tf2_msgs/msg/TFMessage"

_STAMP = "builtin_interfaces/Time timestamp"
_FOXGLOVE = f"{_STAMP}, string frame_id"
_FIELDS = {
    "velodyne_msgs/msg/VelodynePacket": "builtin_interfaces/Time stamp, uint8[1206] data",
    "velodyne_msgs/msg/VelodyneScan": "std_msgs/Header header, VelodynePacket[] packets",
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": "std_msgs/Header header, int32 width, int32 height, "
    "string encoding, uint64 pts, uint8 flags, bool is_bigendian, uint8[] data",
    "foxglove_msgs/msg/CompressedImage": f"{_FOXGLOVE}, uint8[] data, string format",
    "foxglove_msgs/msg/CompressedVideo": f"{_FOXGLOVE}, uint8[] data, string format",
    "foxglove_msgs/msg/RawImage": f"{_FOXGLOVE}, uint32 width, uint32 height, string encoding, uint32 step, "
    "uint8[] data",
    "foxglove_msgs/msg/CameraCalibration": f"{_FOXGLOVE}, uint32 width, uint32 height, string distortion_model, "
    "float64[] d, float64[9] k, float64[9] r, float64[12] p",
    "foxglove_msgs/msg/PackedElementField": "string name, uint32 offset, uint8 type",
    "foxglove_msgs/msg/PointCloud": f"{_FOXGLOVE}, geometry_msgs/Pose pose, uint32 point_stride, "
    "PackedElementField[] fields, uint8[] data",
    "foxglove_msgs/msg/FrameTransform": f"{_STAMP}, string parent_frame_id, string child_frame_id, "
    "geometry_msgs/Vector3 translation, geometry_msgs/Quaternion rotation",
    "foxglove_msgs/msg/FrameTransforms": "FrameTransform[] transforms",
}


def deserialize(type_name: str, data: bytes, encoding: str) -> Message:
    store = vendor_typestore()
    return store.deserialize_cdr(store.ros1_to_cdr(data, type_name) if encoding == "ros1" else data, type_name)


@functools.cache
def vendor_typestore() -> Any:
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store = get_typestore(Stores.ROS2_JAZZY)
    for name, fields in _FIELDS.items():
        store.register(get_types_from_msg(fields.replace(", ", "\n"), name))
    return store


def decoder_library(module: str, package: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise SceneFlowError(f"reading {purpose} needs a further library; run: pip install {package}") from None

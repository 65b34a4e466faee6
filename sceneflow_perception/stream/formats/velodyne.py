"""Velodyne's packets, through velodyne-decoder."""

import functools
from typing import Any

import numpy as np

from sceneflow_perception.errors import SceneFlowError, check_point_count
from sceneflow_perception.stream.formats.definitions import decoder_library, deserialize
from sceneflow_perception.stream.messages import Message, rosbags_messages, stamp_ns, time_ns
from sceneflow_perception.timeline import MAX_INTERVAL_NS

TYPE = "velodyne_msgs/msg/VelodyneScan"
_PACKET_BYTES, _PACKET_POINTS = 1214, 384  # the bytes include its stamp
_LOWER_BANK = b"\xff\xdd"  # opens the second block of an HDL-64E's packet, and of a VLS-128's
_VLS_128 = 0xA1
_MAX_RANGE = 300.0  # metres, a VLS-128's
_REMEDY = "play them through velodyne_pointcloud with the sensor's calibration, and record the PointCloud2"


def read(data: bytes, encoding: str) -> Message:
    check_point_count(len(data) // _PACKET_BYTES * _PACKET_POINTS)
    scan, messages = deserialize(TYPE, data, encoding), rosbags_messages()
    if not scan.packets:
        return messages.cloud(scan.header, np.zeros(0, [(axis, "<f4") for axis in "xyz"]))
    first, library = scan.packets[0], _library()
    if first.data[100:102].tobytes() == _LOWER_BANK and first.data[-1] != _VLS_128:
        raise SceneFlowError(f"an HDL-64E's VelodyneScan packets need that unit's own calibration; {_REMEDY}")
    packets = [library.VelodynePacket(time_ns(each.stamp) / 1e9, each.data.tobytes()) for each in scan.packets]
    try:
        _, points = _decoder(int(first.data[-1])).decode(library.PacketVector(packets), as_pcl_structs=True)
    except RuntimeError as error:
        cause = str(error).partition(". ")[0].rstrip(".")
        raise SceneFlowError(f"VelodyneScan packets cannot be decoded ({cause}); {_REMEDY}") from None
    if abs(start := time_ns(first.stamp) - stamp_ns(scan)) < MAX_INTERVAL_NS:  # the driver stamps the last, by default
        points["time"] += start / 1e9
    return messages.cloud(scan.header, points)


def _library() -> Any:
    return decoder_library("velodyne_decoder", "velodyne-decoder", "VelodyneScan packets")


@functools.cache
def _decoder(model: int) -> Any:
    """One for each model, since it keeps to the first that it meets."""
    return _library().ScanDecoder(_library().Config(max_range=_MAX_RANGE, timestamp_first_packet=True))

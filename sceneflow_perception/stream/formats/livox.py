"""Livox's CustomMsg. A generic deserialiser would make an object of every point, so the bytes are viewed instead."""

import struct
from typing import Literal

import numpy as np

from sceneflow_perception.errors import check_point_count
from sceneflow_perception.stream.messages import Message, rosbags_messages
from sceneflow_perception.timeline import MAX_INTERVAL_NS

_SENT = [("offset_time", "u4"), *((axis, "f4") for axis in "xyz"), ("intensity", "u1"), ("tag", "u1"), ("ring", "u1")]
_POINT = np.dtype([*((name, "<f4") for name in (*"xyz", "intensity", "time")), ("ring", "<u2"), ("tag", "u1")], True)


def read(data: bytes, encoding: str) -> Message:
    cdr = encoding == "cdr"
    order: Literal["<", ">"] = ">" if cdr and data[1] == 0 else "<"
    seconds, nanoseconds, length = struct.unpack_from(f"{order}iII", data, 4)  # after CDR's preamble, or ROS 1's seq
    frame, place = bytes(data[16 : 16 + length]).rstrip(b"\0").decode(), 16 + length
    place += -(place - 4) % 8 * cdr
    timebase, count = struct.unpack_from(f"{order}Q8xI", data, place)
    check_point_count(count)
    layout = np.dtype(_SENT).newbyteorder(order)
    stride = layout.itemsize + cdr  # CDR pads every point but the last
    if len(data) - place - 20 < count * stride - cdr:
        raise ValueError("fewer points than it claims")
    sent, points = np.ndarray(count, layout, data, place + 20, (stride,)), np.zeros(count, _POINT)
    for name in (*"xyz", "intensity", "ring", "tag"):
        points[name] = sent[name]
    stamp = seconds * 1_000_000_000 + nanoseconds or timebase
    start = timebase - stamp if abs(timebase - stamp) < MAX_INTERVAL_NS else 0  # else it is on the LiDAR's own clock
    points["time"] = sent["offset_time"] * 1e-9 + start / 1e9
    messages = rosbags_messages()
    return messages.cloud(messages.header(stamp, frame), points)

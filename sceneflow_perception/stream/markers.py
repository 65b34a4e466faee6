"""`~/object_markers`: boxes, arrows, labels and trails, for RViz and Foxglove.

They are written as CDR, since a message class makes an object of every point, and a crowd's markers have ten thousand.
"""

import struct

import numpy as np

from sceneflow_perception.drawing import boxes
from sceneflow_perception.geometry import rigid
from sceneflow_perception.stream.result import Result

_ARROW, _LINE_STRIP, _LINE_LIST, _TEXT = 0, 4, 5, 9  # Marker's types
_ADD, _DELETE_ALL = 0, 3
_LINE_WIDTH, _TEXT_HEIGHT = 0.03, 0.3  # of a box's size, so that they suit a room and a street
_LEAST_SIZE, _MOST_SIZE = 0.7, 2.5  # metres
_LEAST_SPEED = 0.1  # m/s; RViz cannot orient an arrow of no length
_LITTLE_ENDIAN = b"\0\1\0\0"  # CDR's preamble; alignment counts from its end
_LOOK = struct.Struct("<3d24xd3d4f12xI")  # pose, scale, color, lifetime and frame_locked, and the number of points
_ORIGIN, _NO_POINTS = (0, 0, 0), np.empty((0, 3))


class MarkerArray(bytes):
    """Serialised, which publishers and `BagWriter` take as it is."""

    __msgtype__ = "visualization_msgs/msg/MarkerArray"


def _string(text: str) -> bytes:
    data = text.encode() + b"\0"
    return struct.pack("<I", len(data)) + data + bytes(-len(data) % 4)


_NO_TEXTURE = bytes(4) + _string("") + bytes(8) + 2 * _string("") + bytes(8)  # from `colors` to `uv_coordinates`
_NO_MESH = 2 * _string("") + bytes(8)


def object_markers(result: Result, trails: boxes.Trails) -> MarkerArray:
    """In the cloud's frame, so that they need no TF to lie on it. Each message replaces the last one."""
    flow, to_cloud = result.flow, result.camera_to_cloud
    header = struct.pack("<iI", *divmod(flow.stamp_ns, 1_000_000_000)) + _string(result.cloud_frame or "")
    data, count, number, color = bytearray(4), 0, 0, [0.0] * 3

    def add(name: str, kind: int, scale: tuple, points: np.ndarray, text: str = "", place: tuple = _ORIGIN) -> None:
        nonlocal data, count
        data += header + _string(name) + struct.pack("<3i", number, kind, _ADD if name else _DELETE_ALL)
        data += bytes(-len(data) % 8) + _LOOK.pack(*place, 1, *scale, *color, 1, len(points))
        data += points.astype("<f8", copy=False).tobytes() + _NO_TEXTURE + _string(text) + _NO_MESH
        count += 1

    add("", _ARROW, (1, 1, 1), _NO_POINTS)
    paths, crowd = trails.follow(flow, to_cloud), boxes.stacked(flow.objects)
    sizes = crowd.size.max(1).clip(_LEAST_SIZE, _MOST_SIZE)
    shapes = boxes.box_edges(crowd).reshape(-1, 24, 3), boxes.arrow(crowd), boxes.above(crowd, sizes * _TEXT_HEIGHT)
    placed = (rigid.apply(to_cloud, each) for each in shapes)
    arrowed = np.linalg.norm(crowd.velocity, axis=1) >= _LEAST_SPEED
    for mover, size, has_arrow, edges, arrow, top in zip(flow.objects, sizes.tolist(), arrowed, *placed, strict=True):
        number, color, line = mover.id % 2**31, [each / 255 for each in boxes.object_color(mover)], size * _LINE_WIDTH
        add("box", _LINE_LIST, (line, 0, 0), edges)
        if has_arrow:
            add("velocity", _ARROW, (2 * line, 5 * line, 0), arrow)
        if len(paths[mover.id]) > 1:
            add("trail", _LINE_STRIP, (line, 0, 0), rigid.apply(to_cloud, paths[mover.id]))
        add("label", _TEXT, (0, 0, size * _TEXT_HEIGHT), _NO_POINTS, boxes.object_label(mover), top.tolist())
    struct.pack_into("<I", data, 0, count)
    return MarkerArray(_LITTLE_ENDIAN + data)

"""`~/object_markers`: boxes, arrows, labels and trails, for RViz and Foxglove."""

from typing import Any

import numpy as np

from sceneflow_perception.drawing import boxes
from sceneflow_perception.geometry import rigid
from sceneflow_perception.stream.messages import Message, Messages
from sceneflow_perception.stream.result import Result

_ARROW, _LINE_STRIP, _LINE_LIST, _TEXT = 0, 4, 5, 9  # Marker's types
_ADD, _DELETE_ALL = 0, 3
_LINE_WIDTH, _TEXT_HEIGHT = 0.03, 0.3  # of a box's size, so that they suit a room and a street
_LEAST_SIZE, _MOST_SIZE = 0.7, 2.5  # metres
_LEAST_SPEED = 0.1  # m/s; RViz cannot orient an arrow of no length


def object_markers(result: Result, messages: Messages, trails: boxes.Trails) -> Message:
    """In the cloud's frame, so that they need no TF to lie on it. Each message replaces the last one."""
    to_cloud, new = result.camera_to_cloud, messages.new
    header, paths = (
        messages.header(result.flow.stamp_ns, result.cloud_frame or ""),
        trails.follow(result.flow, to_cloud),
    )
    nothing = messages.sequence(np.zeros(0, np.uint8))
    shared = {  # rosbags' classes have no defaults
        "header": header,
        "lifetime": new("builtin_interfaces/msg/Duration", sec=0, nanosec=0),
        "frame_locked": False,
        "colors": [],
        "texture_resource": "",
        "texture": new("sensor_msgs/msg/CompressedImage", header=messages.header(0, ""), format="", data=nothing),
        "uv_coordinates": [],
        "mesh_resource": "",
        "mesh_file": new("visualization_msgs/msg/MeshFile", filename="", data=nothing),
        "mesh_use_embedded_materials": False,
        "pose": messages.pose(np.eye(4)),
        "text": "",
        "action": _ADD,
    }

    def marker(ns: str, kind: int, scale: Any, ends: np.ndarray, /, **fields: Any) -> Message:
        points = [messages.vector(each, "Point") for each in rigid.apply(to_cloud, ends.reshape(-1, 3))]
        fields = shared | fields | {"ns": ns, "type": kind, "scale": messages.vector(scale), "points": points}
        return new("visualization_msgs/msg/Marker", **fields)

    def color(rgb: tuple[int, ...]) -> Message:
        return new("std_msgs/msg/ColorRGBA", r=rgb[0] / 255, g=rgb[1] / 255, b=rgb[2] / 255, a=1.0)

    no_points = np.empty((0, 3))
    markers = [marker("", _ARROW, np.ones(3), no_points, id=0, color=color((0, 0, 0)), action=_DELETE_ALL)]
    for mover in result.flow.objects:
        own = {"id": mover.id % 2**31, "color": color(boxes.object_color(mover))}
        size = np.clip(mover.size.max(), _LEAST_SIZE, _MOST_SIZE)
        line, letter = size * _LINE_WIDTH, size * _TEXT_HEIGHT
        markers.append(marker("box", _LINE_LIST, [line, 0, 0], boxes.box_edges(mover), **own))
        if np.linalg.norm(mover.velocity) >= _LEAST_SPEED:
            markers.append(marker("velocity", _ARROW, [2 * line, 5 * line, 0], boxes.arrow(mover), **own))
        if len(paths[mover.id]) > 1:
            markers.append(marker("trail", _LINE_STRIP, [line, 0, 0], paths[mover.id], **own))
        place = messages.pose(rigid.compose(np.eye(3), rigid.apply(to_cloud, boxes.above(mover, letter))))
        text = boxes.object_label(mover)
        markers.append(marker("label", _TEXT, [0, 0, letter], no_points, pose=place, text=text, **own))
    return new("visualization_msgs/msg/MarkerArray", markers=markers)

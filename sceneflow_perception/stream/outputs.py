"""A result as the messages of the output topics, each built on demand."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from sceneflow_perception import timers
from sceneflow_perception.compiling import kernel
from sceneflow_perception.drawing.boxes import Trails
from sceneflow_perception.drawing.flow_colors import flow_to_rgb
from sceneflow_perception.frames import UNKNOWN
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import MIN_DEPTH
from sceneflow_perception.settings.specs import MODES
from sceneflow_perception.stream.markers import MarkerArray, object_markers
from sceneflow_perception.stream.messages import UNKNOWN_VARIANCE, Message, Messages
from sceneflow_perception.stream.objects import object_rows
from sceneflow_perception.stream.result import Result
from sceneflow_perception.stream.settings import Settings
from sceneflow_perception.stream.split_clouds import split_cloud

_FLOAT_FIELDS = ("x", "y", "z", "dx", "dy", "dz", "vx", "vy", "vz", "speed", "dt", "rgb")
POINT_TYPE = np.dtype([*((name, "<f4") for name in _FLOAT_FIELDS), ("moving", "u1"), ("id", "<u4")], align=True)
NEUTRAL_COLOR = 0x808080  # of points that the first camera does not show

_ROUNDING_SPEED = 1e-3  # m/s; what float32 leaves of a static point's zero

_IMAGE, _CLOUD = "sensor_msgs/msg/Image", "sensor_msgs/msg/PointCloud2"
_TYPES = {  # in the order of publishing: what a robot acts on does not wait for the large images
    "ego_motion": "geometry_msgs/msg/TwistWithCovarianceStamped",
    "objects": _CLOUD,
    "moving_points": _CLOUD,
    "object_markers": MarkerArray.__msgtype__,
    "static_points": _CLOUD,
    "scene_flow": _CLOUD,
    "moving_mask": _IMAGE,
    "interval": "sensor_msgs/msg/TimeReference",
    "camera_info": "sensor_msgs/msg/CameraInfo",
    "depth": _IMAGE,
    "optical_flow": _IMAGE,
    "image_rect": _IMAGE,
    "optical_flow_color": _IMAGE,
}
SPLIT_CLOUDS = ("moving_points", "static_points")
"""The outputs that carry the input cloud's stamp, not the result's."""
OF_CLOUD = ("ego_motion", "objects", "moving_points", "object_markers", "static_points", "scene_flow")
_OF_CAMERA = tuple(name for name in _TYPES if name not in OF_CLOUD)


def output_types(mode: str, cameras: Iterable[str] = ()) -> dict[str, str]:
    """The message type of each output, by its name under the node's. `cameras` names the further ones."""
    inputs = MODES[mode]
    names = [name for name in _TYPES if name not in (("depth",) if "points" in inputs else SPLIT_CLOUDS)]
    own = {name: _TYPES[name] for name in names if "image" in inputs or name in (*OF_CLOUD, "interval")}
    return own | {f"{camera}/{name}": own[name] for camera in cameras for name in own if name in _OF_CAMERA}


def outputs_of(
    result: Result, messages: Messages, color_scale: float = Settings.color_scale, trails: Trails | None = None
) -> Iterator[tuple[str, Callable[[], Message]]]:
    """The name and the builder of each message of a result and its companions, in the order of publishing.

    A name comes twice where a slow camera's `interval` goes before that of a sweep without an image.
    `trails` remembers the objects' paths from one result's markers to the next's.
    """
    by_stamp = sorted((result, *result.companions), key=lambda each: (bool(each.camera_name), each.flow.stamp_ns))
    for each, names in [(result, OF_CLOUD), *((each, _OF_CAMERA) for each in by_stamp)]:
        prefix = each.camera_name and f"{each.camera_name}/"
        for name in names:
            if _has(name, each):
                yield prefix + name, partial(encode, name, each, messages, color_scale, trails)


@timers.stage("encode")
def encode(
    name: str,
    result: Result,
    messages: Messages,
    color_scale: float = Settings.color_scale,
    trails: Trails | None = None,
) -> Message:
    """The message of one output, or None where the result has nothing to say. Companions are results of their own."""
    if not _has(name, result):
        return None
    if name == "objects":
        header = messages.header(result.flow.stamp_ns, result.objects_frame or "")
        return messages.cloud(header, object_rows(result.objects, result.cloud_to_objects[:3, 3]))
    if name == "object_markers":
        return object_markers(result, trails or Trails())
    if name in SPLIT_CLOUDS:
        return split_cloud(result, messages, moving=name == "moving_points")
    if name in OF_CLOUD:
        return (_scene_flow if name == "scene_flow" else _ego_motion)(result, messages)
    flow, rectification, camera = result.flow, result.rectification, result.camera
    frame, source = (
        (result.cloud_frame, "next sweep") if flow.optical_flow is None else (result.camera_frame, "next image")
    )
    header = messages.header(flow.stamp_ns, frame or "")
    if name == "interval":
        return messages.new(_TYPES[name], header=header, time_ref=messages.time(flow.next_stamp_ns), source=source)
    assert camera is not None and flow.optical_flow is not None
    if name == "camera_info":
        return messages.camera_info(header, camera, rectification[:3, :3], rectification[:3, 3])
    if name == "optical_flow_color":
        return messages.image(header, flow_to_rgb(flow.optical_flow, color_scale * camera.width), "rgb8")
    pixels, kind, encoding = {
        "optical_flow": (flow.optical_flow, np.float32, "32FC2"),
        "moving_mask": (flow.moving_mask, np.uint8, "mono8"),
        "image_rect": (result.image, np.uint8, "rgb8"),
        "depth": (flow.depth, np.float32, "32FC1"),
    }[name]
    return messages.image(header, np.asarray(pixels, kind), encoding)


def _has(name: str, result: Result) -> bool:
    """An image whose flow is yet to come is published with that flow, and so is its interval."""
    flow, placed = result.flow, result.cloud_frame is not None
    return {
        "scene_flow": placed,
        "object_markers": placed,
        **dict.fromkeys(SPLIT_CLOUDS, result.cloud is not None and flow.indices is not None),
        "objects": result.objects_frame is not None,
        "ego_motion": placed and bool(np.isfinite(flow.ego_motion).all()),
        "interval": flow.optical_flow is not None or (placed and result.image is None),
        "depth": flow.depth is not None,
    }.get(name, flow.optical_flow is not None)


def scene_flow_points(result: Result) -> np.ndarray:
    """The published cloud as a structured array of POINT_TYPE, in `result.cloud_frame`."""
    flow, to_cloud, camera = result.flow, result.camera_to_cloud, result.camera
    image, lens = np.empty((0, 0, 3), np.uint8), (1.0, 1.0, 0.0, 0.0)
    if result.image is not None and camera is not None:
        image, lens = np.require(result.image, np.uint8, ["C", "W"]), (camera.fx, camera.fy, camera.cx, camera.cy)
    points, displacement = (np.require(each, np.float32, ["C", "W"]) for each in (flow.points, flow.displacement))
    words = np.empty((len(points), POINT_TYPE.itemsize // 4), np.float32)
    next_to_cloud = to_cloud @ rigid.invert(flow.ego_motion)
    matrices = np.array([to_cloud, (next_to_cloud - to_cloud) / flow.dt, next_to_cloud / flow.dt], np.float32)
    moving = np.require(flow.moving, bool, ["C", "W"])
    ids = np.require(np.zeros(len(points)) if flow.object_id is None else flow.object_id, np.uint32, ["C", "W"])
    by_point = words, words.view(np.uint32), points, displacement, moving, ids
    _fill(*by_point, matrices.ravel(), np.float32(flow.dt), image, np.array(lens, np.float32))
    return words.reshape(-1).view(POINT_TYPE)


def warm_up_encoding(with_images: bool) -> None:
    none, image, numbers = np.empty((0, 3), np.float32), np.empty((0, 0, 3), np.uint8), np.ones(48, np.float32)
    flags = np.empty(0, bool), np.empty(0, np.uint32)
    _fill(none, none.view(np.uint32), none, none, *flags, numbers, numbers[0], image, numbers)
    if with_images:
        flow_to_rgb(np.zeros((1, 1, 2)))


@kernel
def _fill(
    floats: np.ndarray,
    words: np.ndarray,
    points: np.ndarray,
    displacement: np.ndarray,
    moving: np.ndarray,
    ids: np.ndarray,
    matrices: np.ndarray,
    dt: np.float32,
    image: np.ndarray,
    lens: np.ndarray,
) -> None:
    """One pass in place of NumPy's twenty. `floats` and `words` are the same N×14 memory; `rgb` is PCL's 0x00RRGGBB.

    The three flat 4×4 `matrices` lead to the cloud's frame, and from a point and its displacement to its velocity.
    """
    m, half, height, width = matrices, np.float32(0.5), np.float32(image.shape[0]), np.float32(image.shape[1])
    for row in range(len(points)):
        x, y, z = points[row, 0], points[row, 1], points[row, 2]
        dx, dy, dz = displacement[row, 0], displacement[row, 1], displacement[row, 2]
        squares = np.float32(0)
        for axis in range(3):
            k = 4 * axis
            velocity = m[k + 16] * x + m[k + 17] * y + m[k + 18] * z + m[k + 19]
            velocity += m[k + 32] * dx + m[k + 33] * dy + m[k + 34] * dz
            floats[row, axis] = m[k] * x + m[k + 1] * y + m[k + 2] * z + m[k + 3]
            floats[row, 3 + axis], floats[row, 6 + axis] = m[k] * dx + m[k + 1] * dy + m[k + 2] * dz, velocity
            squares += velocity * velocity
        if squares < _ROUNDING_SPEED**2:  # true zeros, which a bag also packs better
            floats[row, 6] = floats[row, 7] = floats[row, 8] = squares = np.float32(0)
        floats[row, 9], floats[row, 10] = np.sqrt(squares), dt
        words[row, 11], words[row, 12] = NEUTRAL_COLOR, np.uint8(moving[row]) if squares < np.inf else UNKNOWN
        words[row, 13] = ids[row]
        if z >= MIN_DEPTH:
            u, v = x / z * lens[0] + lens[2] + half, y / z * lens[1] + lens[3] + half
            if 0 <= u < width and 0 <= v < height:
                i, j = np.uint32(v), np.uint32(u)
                words[row, 11] = image[i, j, 0] * 65536 + image[i, j, 1] * 256 + image[i, j, 2]


def _scene_flow(result: Result, messages: Messages) -> Message:
    return messages.cloud(messages.header(result.flow.stamp_ns, result.cloud_frame or ""), scene_flow_points(result))


def _ego_motion(result: Result, messages: Messages) -> Message:
    flow, to_cloud = result.flow, rigid.adjoint(result.camera_to_cloud)
    covariance = np.eye(6) * UNKNOWN_VARIANCE
    if flow.ego_covariance is not None and np.isfinite(flow.ego_covariance).all():
        covariance = to_cloud @ flow.ego_covariance @ to_cloud.T / flow.dt**2  # to first order in the rotation
    header = messages.header(flow.stamp_ns, result.cloud_frame or "")
    return messages.new(_TYPES["ego_motion"], header=header, twist=messages.twist(result.twist, covariance))

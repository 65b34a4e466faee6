"""A result as the messages of the output topics, each built on demand."""

from collections.abc import Callable

import numpy as np

from sceneflow_perception import timers
from sceneflow_perception.drawing.flow_colors import flow_to_rgb
from sceneflow_perception.frames import UNKNOWN
from sceneflow_perception.geometry import rigid
from sceneflow_perception.settings.specs import MODES
from sceneflow_perception.stream.messages import Message, Messages
from sceneflow_perception.stream.result import Result
from sceneflow_perception.stream.settings import Settings

_FLOAT_FIELDS = ("x", "y", "z", "dx", "dy", "dz", "vx", "vy", "vz", "speed", "dt", "rgb")
# Padded to a multiple of four bytes, so that every point's floats are aligned.
POINT_TYPE = np.dtype({"names": [*_FLOAT_FIELDS, "moving"], "formats": ["<f4"] * 12 + ["u1"], "itemsize": 52})
UNKNOWN_VARIANCE = 1e6  # a filter that is given zeros would trust the twist without limit

_IMAGE = "sensor_msgs/msg/Image"
_TYPES = {  # in the order of publishing: what a robot acts on does not wait for the large images
    "ego_motion": "geometry_msgs/msg/TwistWithCovarianceStamped",
    "scene_flow": "sensor_msgs/msg/PointCloud2",
    "moving_mask": _IMAGE,
    "interval": "sensor_msgs/msg/TimeReference",
    "camera_info": "sensor_msgs/msg/CameraInfo",
    "depth": _IMAGE,
    "optical_flow": _IMAGE,
    "image_rect": _IMAGE,
    "optical_flow_color": _IMAGE,
}


def output_types(mode: str) -> dict[str, str]:
    """The message type of each output, by its name under the node's."""
    return {name: kind for name, kind in _TYPES.items() if name != "depth" or "points" not in MODES[mode]}


@timers.stage("encode")
def encode(name: str, result: Result, messages: Messages, color_scale: float = Settings.color_scale) -> Message | None:
    """The message of one output, or None where the result has nothing to say."""
    flow, rectification = result.flow, result.rectification
    header = messages.header(flow.stamp_ns, result.camera_frame)
    full_color = color_scale * result.camera.width

    def floats(values: np.ndarray | None, encoding: str) -> Message | None:
        return None if values is None else messages.image(header, np.asarray(values, np.float32), encoding)

    builders: dict[str, Callable[[], Message | None]] = {
        "optical_flow": lambda: floats(flow.optical_flow, "32FC2"),
        "optical_flow_color": lambda: messages.image(header, flow_to_rgb(flow.optical_flow, full_color), "rgb8"),
        "scene_flow": lambda: _scene_flow(result, messages),
        "moving_mask": lambda: messages.image(header, flow.moving_mask, "mono8"),
        "interval": lambda: messages.new(
            _TYPES["interval"], header=header, time_ref=messages.time(flow.next_stamp_ns), source="next image"
        ),
        "image_rect": lambda: messages.image(header, result.image, "rgb8"),
        "camera_info": lambda: messages.camera_info(header, result.camera, rectification[:3, :3], rectification[:3, 3]),
        "ego_motion": lambda: _ego_motion(result, messages),
        "depth": lambda: floats(flow.depth, "32FC1"),
    }
    return builders[name]()


def scene_flow_points(result: Result) -> np.ndarray:
    """The published cloud as a structured array of POINT_TYPE, in `result.cloud_frame`."""
    flow, to_cloud = result.flow, result.camera_to_cloud
    words = np.zeros((len(flow.points), POINT_TYPE.itemsize // 4), np.float32)
    velocity = rigid.rotate(to_cloud, flow.velocity)
    speed = np.sqrt(np.einsum("ij,ij->i", velocity, velocity))
    words[:, 0:3] = rigid.apply(to_cloud, flow.points)
    words[:, 3:6] = rigid.rotate(to_cloud, flow.displacement)
    words[:, 6:9], words[:, 9], words[:, 10] = velocity, speed, flow.dt
    words.view(np.uint32)[:, 11] = _packed_colors(result)
    points = words.reshape(-1).view(POINT_TYPE)
    points["moving"] = np.where(np.isfinite(speed), flow.moving, np.uint8(UNKNOWN))
    return points


def _packed_colors(result: Result) -> np.ndarray:
    """Each point's colour in the image, as PCL's 0x00RRGGBB."""
    camera = result.camera
    pixels = np.rint(np.nan_to_num(camera.project(result.flow.points)))
    columns = pixels[:, 0].clip(0, camera.width - 1).astype(np.intp)
    rows = pixels[:, 1].clip(0, camera.height - 1).astype(np.intp)
    red, green, blue = result.image.reshape(-1, 3).take(rows * camera.width + columns, 0).T.astype(np.uint32)
    return red << 16 | green << 8 | blue


def _scene_flow(result: Result, messages: Messages) -> Message | None:
    if result.cloud_frame is None:
        return None
    return messages.cloud(messages.header(result.flow.stamp_ns, result.cloud_frame), scene_flow_points(result))


def _ego_motion(result: Result, messages: Messages) -> Message | None:
    flow = result.flow
    if result.cloud_frame is None or not np.isfinite(flow.ego_motion).all():
        return None
    # `ego_motion` moves the world past the camera; the camera itself moves by its inverse.
    to_cloud = rigid.adjoint(result.camera_to_cloud)
    velocity = to_cloud @ rigid.to_twist(rigid.invert(flow.ego_motion), flow.dt)
    covariance = np.eye(6) * UNKNOWN_VARIANCE
    if flow.ego_covariance is not None and np.isfinite(flow.ego_covariance).all():
        covariance = to_cloud @ flow.ego_covariance @ to_cloud.T / flow.dt**2  # to first order in the rotation
    header = messages.header(flow.stamp_ns, result.cloud_frame)
    return messages.new(_TYPES["ego_motion"], header=header, twist=messages.twist(velocity, covariance))

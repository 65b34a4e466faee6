"""Our own output messages back to arrays, for anything that consumes them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.frames import MOVING, UNKNOWN, ImageFlow, MovingObject, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.stream.calibration import Rectifier, from_camera_info
from sceneflow_perception.stream.clouds import read_fields
from sceneflow_perception.stream.images import decode_image, read_pixels
from sceneflow_perception.stream.messages import Message, frame_name, stamp_ns, time_ns, xyz
from sceneflow_perception.stream.objects import FAR_OBJECT_TYPE, objects_from_rows
from sceneflow_perception.stream.outputs import POINT_TYPE
from sceneflow_perception.stream.result import Result, image_result

OF_SWEEP = frozenset({"scene_flow", "objects", "ego_motion", "interval"})
"""The outputs that are read without a camera's."""
READABLE = OF_SWEEP | {"camera_info", "optical_flow", "moving_mask", "image_rect", "depth"}
"""The other outputs only repeat what these hold."""


def decode_scene_flow(cloud: Message) -> np.ndarray:
    """`~/scene_flow` as a structured array of POINT_TYPE, in the cloud's own frame."""
    return _rows(cloud, POINT_TYPE, "a scene-flow cloud", optional="id")  # older bags have no ids


def decode_objects(cloud: Message) -> list[MovingObject]:
    """`~/objects`, in the message's own frame."""
    return objects_from_rows(_rows(cloud, FAR_OBJECT_TYPE, "a list of objects"))


def _rows(cloud: Message, kind: np.dtype, what: str, optional: str = "") -> np.ndarray:
    columns, names = read_fields(cloud), kind.names or ()
    if missing := [name for name in names if name not in columns and name != optional]:
        raise SceneFlowError(f"not {what}: it lacks the fields {', '.join(missing)}")
    rows = np.zeros(columns["x"].size, kind)
    for name in columns.keys() & names:
        rows[name] = columns[name].ravel()
    return rows


def vectors(points: np.ndarray, prefix: str = "") -> np.ndarray:
    """N×3 from a decoded cloud: positions, or with the prefix "d" displacements and with "v" velocities."""
    return np.stack([points[prefix + axis] for axis in "xyz"], 1)


def decode_optical_flow(image: Message) -> np.ndarray:
    return np.array(read_pixels(image, "f4", 2), np.float32)


def decode_twist(message: Message) -> np.ndarray:
    """`~/ego_motion` as six values: m/s, then rad/s."""
    return np.concatenate([xyz(message.twist.twist.linear), xyz(message.twist.twist.angular)])


def decode_result(
    messages: Mapping[str, Message],
    cloud_to_camera: np.ndarray | None = None,
    cloud_to_objects: np.ndarray | None = None,
) -> Result:
    """The result whose messages, by output name, share one stamp. What is absent comes back as unknown.

    Images need `camera_info` and `interval`; a cloud tells its own interval. If the two differ, the camera was slower
    than the LiDAR, and its flow is the result's companion. `cloud_to_camera` is the 4×4 from the cloud's frame to
    CameraInfo's, as TF gives it; it is needed where the two differ. Likewise `cloud_to_objects` leads to the
    frame of `objects`. Where the objects are absent or cannot be placed, `objects_frame` is None.
    """
    result = _without_objects({name: each for name, each in messages.items() if name in READABLE}, cloud_to_camera)
    if "objects" not in messages:
        return result
    frame = frame_name(messages["objects"].header.frame_id)
    if cloud_to_objects is None and result.cloud_frame != frame:
        return result
    cloud_to_objects = np.eye(4) if cloud_to_objects is None else cloud_to_objects
    to_flow = rigid.invert(cloud_to_objects @ result.camera_to_cloud)
    flow = replace(
        result.flow, objects=tuple(each.transformed(to_flow) for each in decode_objects(messages["objects"]))
    )
    return replace(result, flow=flow, objects_frame=frame, cloud_to_objects=cloud_to_objects)


def _without_objects(messages: Mapping[str, Message], cloud_to_camera: np.ndarray | None) -> Result:
    points = decode_scene_flow(messages["scene_flow"]) if "scene_flow" in messages else np.zeros(0, POINT_TYPE)
    pictured = bool(messages.keys() - OF_SWEEP)
    needed = {"camera_info", "interval"} if pictured else set() if len(points) else {"interval"}
    if missing := needed - messages.keys():
        raise SceneFlowError(f"a result cannot be read without its {' and '.join(sorted(missing))}; record that topic")
    stamp = stamp_ns(next(iter(messages.values())))
    interval = (time_ns(messages["interval"].time_ref) - stamp) / 1e9 if "interval" in messages else np.nan
    dt = interval if len(points) == 0 or abs(points["dt"][0] - interval) < 1e-6 else float(points["dt"][0])
    placed = messages.get("scene_flow", messages.get("ego_motion"))
    cloud_frame = None if placed is None else frame_name(placed.header.frame_id)
    images = _images(messages, stamp, interval) if pictured else None
    to_camera = np.eye(4)
    if images is not None:
        if cloud_to_camera is None and cloud_frame not in (None, images.camera_frame):
            raise SceneFlowError(f"no transform from {cloud_frame!r} to {images.camera_frame!r}; record /tf_static too")
        to_camera = images.rectification @ (to_camera if cloud_to_camera is None else cloud_to_camera)
    ego_motion, covariance = _ego_motion(messages.get("ego_motion"), to_camera, dt)
    flow = SceneFlow(
        stamp_ns=stamp,
        dt=dt,
        optical_flow=None,
        points=rigid.apply(to_camera, vectors(points)),
        displacement=rigid.rotate(to_camera, vectors(points, "d")),
        moving=points["moving"] == MOVING,
        moving_mask=None,
        ego_motion=ego_motion,
        ego_covariance=covariance,
        depth=_plane(messages, "depth", "f4"),
        scale_source="not recorded",
        object_id=np.ascontiguousarray(points["id"]),
    )
    if images is None:
        return Result(flow, None, None, None, cloud_frame)
    result = replace(images, flow=flow, cloud_frame=cloud_frame, camera_to_cloud=rigid.invert(to_camera))
    if dt != interval:
        return replace(result, companions=(images,))
    return replace(
        result, flow=replace(flow, optical_flow=images.flow.optical_flow, moving_mask=images.flow.moving_mask)
    )


def _images(messages: Mapping[str, Message], stamp: int, dt: float) -> Result:
    """The camera's part of a result."""
    info, motion, mask = messages["camera_info"], messages.get("optical_flow"), _plane(messages, "moving_mask", "u1")
    calibration = from_camera_info(info, rectify="never")
    camera = Rectifier(calibration, int(info.width), int(info.height)).camera
    shape = camera.height, camera.width
    flow = np.full((*shape, 2), np.nan, np.float32) if motion is None else decode_optical_flow(motion)
    mask = np.full(shape, UNKNOWN, np.uint8) if mask is None else mask
    image = decode_image(messages["image_rect"]) if "image_rect" in messages else np.zeros((*shape, 3), np.uint8)
    result = image_result(ImageFlow("", camera, stamp, dt, flow, mask, image, image))
    return replace(result, camera_frame=calibration.frame, rectification=calibration.rectification, next_image=None)


def _plane(messages: Mapping[str, Message], name: str, kind: str) -> np.ndarray | None:
    return np.array(read_pixels(messages[name], kind, 1)[..., 0], kind) if name in messages else None


def _ego_motion(message: Message | None, to_camera: np.ndarray, dt: float) -> tuple[np.ndarray, np.ndarray | None]:
    if message is None:
        return np.full((4, 4), np.nan), None
    adjoint = rigid.adjoint(to_camera)
    covariance = adjoint @ np.reshape(message.twist.covariance, (6, 6)) @ adjoint.T * dt**2
    return rigid.invert(rigid.from_twist(adjoint @ decode_twist(message), dt)), covariance

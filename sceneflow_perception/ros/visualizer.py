"""`flow_visualizer`: a flow node's results for RViz, as arrows, coloured points and an overlay on the image.

It is also the example of consuming those topics: all messages of one result share a stamp, so an exact synchroniser
joins them. A sweep without an image has only its cloud. Velocities that are unknown are NaN.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import message_filters
import numpy as np
from cv_bridge import CvBridge
from geometry_msgs.msg import Point
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from sensor_msgs_py import point_cloud2
from std_msgs.msg import ColorRGBA, Header
from tf2_msgs.msg import TFMessage
from tf_transformations import euler_matrix, inverse_matrix
from visualization_msgs.msg import Marker, MarkerArray

from sceneflow_perception.drawing.boxes import ARROW_SECONDS
from sceneflow_perception.drawing.overlays import MOVING_COLOR, UNKNOWN_COLOR, draw_movers
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.frames import MOVING
from sceneflow_perception.ros.filters import forget_later_stamps
from sceneflow_perception.ros.parameters import declare, read, without_parameters
from sceneflow_perception.ros.session import Spinner, logging_to, open_node
from sceneflow_perception.ros.subscriptions import qos_profile, subscribe_to_tf
from sceneflow_perception.settings.parameters import Parameter
from sceneflow_perception.stream.calibration import Rectifier, from_camera_info
from sceneflow_perception.stream.decoding import decode_objects, vectors
from sceneflow_perception.stream.messages import rclpy_messages, stamp_ns
from sceneflow_perception.stream.transforms import TransformTree

log = logging.getLogger(__name__)

PARAMETERS = (
    Parameter("source", "camlidar_flow", "The name of the flow node to draw."),
    Parameter("arrow_seconds", ARROW_SECONDS, "Seconds of motion that an arrow shows.", limits=(0.01, 10)),
    Parameter("arrow_spacing", 1.0, "Metres between arrows.", limits=(0.01, 100)),
)
_MAX_ARROWS = 200
_DEPTH = 5
_STILL_COLOR, _FULL_SPEED = (70, 170, 255), 3.0  # m/s
_OPTICAL_TO_BODY = euler_matrix(-math.pi / 2, 0, -math.pi / 2)  # REP 103


class FlowVisualizer:
    def __init__(self, node: Node, source: str, arrow_seconds: float, arrow_spacing: float) -> None:
        self._seconds, self._spacing = arrow_seconds, arrow_spacing
        self._view_frame = f"{node.resolve_topic_name(source).lstrip('/')}_view"
        self._view: tuple[str, bool] | None = None
        self._camera_frame: str | None = None
        self._bridge, self._tree = CvBridge(), TransformTree()
        self._markers = node.create_publisher(MarkerArray, f"{source}/markers", _DEPTH)
        self._speed = node.create_publisher(PointCloud2, f"{source}/speed", _DEPTH)
        self._overlay = node.create_publisher(Image, f"{source}/overlay", _DEPTH)
        self._tf_static = node.create_publisher(TFMessage, "/tf_static", qos_profile(1, latched=True))
        self._objects: deque[PointCloud2] = deque(maxlen=2 * _DEPTH)  # not synchronised: an overlay does without
        node.create_subscription(PointCloud2, f"{source}/objects", self._on_objects, _DEPTH)
        subscribe_to_tf(node, self._on_transforms)
        inputs = {"scene_flow": PointCloud2, "camera_info": CameraInfo, "image_rect": Image, "moving_mask": Image}
        subscribers = [message_filters.Subscriber(node, kind, f"{source}/{name}") for name, kind in inputs.items()]
        self._synchroniser = message_filters.TimeSynchronizer(subscribers, _DEPTH)
        self._synchroniser.registerCallback(self._draw_overlay)
        subscribers[0].registerCallback(self._on_cloud)
        subscribers[1].registerCallback(self._on_camera_info)
        for subscriber, queue in zip(subscribers, self._synchroniser.queues, strict=True):
            subscriber.registerCallback(forget_later_stamps, queue)

    def _on_transforms(self, role: str, message: TFMessage) -> None:
        for transform in message.transforms:
            with suppress(SceneFlowError):  # the flow node reports bad transforms
                self._tree.add(transform, static=role == "tf_static")

    def _on_objects(self, objects: PointCloud2) -> None:
        self._objects.append(objects)

    def _on_camera_info(self, info: CameraInfo) -> None:
        self._camera_frame = info.header.frame_id

    def _on_cloud(self, cloud: PointCloud2) -> None:
        self._place_view(cloud.header, optical=cloud.header.frame_id == self._camera_frame)
        if self._markers.get_subscription_count():
            self._markers.publish(self._arrows(cloud.header, *_movers(cloud)))
        if self._speed.get_subscription_count():
            self._speed.publish(rclpy_messages().cloud(cloud.header, _by_speed(cloud)))

    def _draw_overlay(self, cloud: PointCloud2, info: CameraInfo, image: Image, mask: Image) -> None:
        self._place_view(cloud.header, optical=cloud.header.frame_id == info.header.frame_id)
        if not self._overlay.get_subscription_count():
            return
        calibration, stamp, objects = from_camera_info(info, rectify="never"), stamp_ns(info), []
        for listed in (each for each in self._objects if stamp_ns(each) == stamp):
            if (to_camera := self._tree.lookup(info.header.frame_id, listed.header.frame_id, stamp)) is not None:
                objects = [each.transformed(calibration.rectification @ to_camera) for each in decode_objects(listed)]
        picture = draw_movers(
            self._bridge.imgmsg_to_cv2(image),  # pass-through: cv_bridge cannot convert colours under NumPy 2
            Rectifier(calibration, info.width, info.height).camera,
            self._bridge.imgmsg_to_cv2(mask),
            objects,
        )
        overlay = self._bridge.cv2_to_imgmsg(picture)
        overlay.header, overlay.encoding = image.header, "rgb8"
        self._overlay.publish(overlay)

    def _place_view(self, header: Header, *, optical: bool) -> None:
        """Give RViz a fixed frame of a known name that sits on the sensor with z up, whatever the robot's are."""
        if self._view != (header.frame_id, optical):
            self._view = header.frame_id, optical
            pose = inverse_matrix(_OPTICAL_TO_BODY) if optical else np.eye(4)
            self._tf_static.publish(TFMessage(transforms=[rclpy_messages().transform(header, self._view_frame, pose)]))

    def _arrows(self, header: Header, positions: np.ndarray, velocities: np.ndarray) -> MarkerArray:
        """One arrow for each occupied cell of a grid, nearest first."""
        cells = np.floor(positions / self._spacing).astype(np.int64) @ [1 << 42, 1 << 21, 1]  # sorts faster than rows
        chosen = np.unique(cells, return_index=True)[1]
        chosen = chosen[np.argsort(np.linalg.norm(positions[chosen], axis=1))][:_MAX_ARROWS]
        red, green, blue = (channel / 255 for channel in MOVING_COLOR)
        markers = [Marker(header=header, action=Marker.DELETEALL)]
        for number, (start, velocity) in enumerate(zip(positions[chosen], velocities[chosen], strict=True)):
            arrow = Marker(header=header, ns="velocity", id=number, type=Marker.ARROW)
            ends = start.tolist(), (start + self._seconds * velocity).tolist()
            arrow.points = [Point(x=x, y=y, z=z) for x, y, z in ends]
            arrow.scale.x, arrow.scale.y = 0.06, 0.16  # the diameters of shaft and head
            arrow.color = ColorRGBA(r=red, g=green, b=blue, a=1.0)
            markers.append(arrow)
        return MarkerArray(markers=markers)


def _movers(cloud: PointCloud2) -> tuple[np.ndarray, np.ndarray]:
    """The positions and velocities of the moving points."""
    points = point_cloud2.read_points(cloud)
    movers = points[points["moving"] == MOVING]
    return vectors(movers), vectors(movers, "v")


def _by_speed(cloud: PointCloud2) -> np.ndarray:
    """Coloured points, since RViz's own colouring takes an unknown speed for zero."""
    points = point_cloud2.read_points(cloud)
    ramp = np.vstack([np.linspace(_STILL_COLOR, MOVING_COLOR, 256).round(), UNKNOWN_COLOR]) @ [1 << 16, 1 << 8, 1]
    levels = np.nan_to_num((points["speed"] * (255 / _FULL_SPEED)).clip(0, 255), nan=256).astype(np.intp)
    colors = ramp.astype(np.uint32).take(levels).view(np.float32)  # as PCL packs them
    return np.rec.fromarrays([points["x"], points["y"], points["z"], colors], formats="f4,f4,f4,f4", names="x,y,z,rgb")


def run(arguments: Sequence[str]) -> None:
    with open_node("flow_visualizer", without_parameters(arguments)) as node, logging_to(node):
        values, warnings = read(node, arguments, PARAMETERS)
        declare(node, PARAMETERS, values)
        for warning in warnings:
            log.warning("%s", warning)
        FlowVisualizer(node, **values)
        log.info("ready; drawing %s", node.resolve_topic_name(values["source"]))
        with Spinner(node) as spinner:
            while True:
                spinner.check()
                time.sleep(0.2)

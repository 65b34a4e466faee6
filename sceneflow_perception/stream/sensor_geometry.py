"""What is known of the sensors' geometry: calibration, extrinsics and odometry."""

import posixpath
import re
import threading
from collections import defaultdict, deque
from functools import partial

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import BODY_TO_OPTICAL
from sceneflow_perception.settings.specs import FIRST_CAMERA
from sceneflow_perception.stream.calibration import Calibration, from_camera_info, with_alternative
from sceneflow_perception.stream.calibration_files import MAX_SENSOR_DISTANCE
from sceneflow_perception.stream.calibration_files.given import GivenCalibration
from sceneflow_perception.stream.messages import Message, frame_name, stamp_ns
from sceneflow_perception.stream.settings import Settings, split_role
from sceneflow_perception.stream.transforms import PoseHistory, TransformTree, names_fixed_frame

_LEVEL_FRAMES = ("base_link", "base_footprint")
_LIDAR_FRAME = re.compile(r"lidar|velo|laser|livox|ouster|os\d?_sensor|hesai|pandar|vlp", re.IGNORECASE)
_NEAR_A_LIDAR = re.compile(r"mount|base|imu|laser|scan", re.IGNORECASE)  # its housing, or a planar scanner


class SensorGeometry:
    """One thread may add messages while another asks. Whatever is missing raises SceneFlowError with the remedy."""

    def __init__(self, settings: Settings, image_topic: str = "") -> None:
        self._rectify, self._image_topics = settings.rectify, {FIRST_CAMERA: image_topic, **settings.other_cameras}
        self._lock = threading.Lock()
        self._calibrations: defaultdict[str, deque[tuple[int, Calibration]]] = defaultdict(lambda: deque(maxlen=256))
        self._last_infos: dict[str, tuple] = {}
        self._tree = TransformTree()
        self._odometry = PoseHistory()
        self._odometry_frames: tuple[str, str] | None = None
        self.uses_tf_odometry = True
        self._given = GivenCalibration(settings, image_topic)

    @property
    def given_extrinsics(self) -> np.ndarray | None:
        """The 4×4 from the LiDAR to the first camera, if the settings give it."""
        return self._given.extrinsics

    def is_housed(self, frame: str) -> bool:
        """Whether the extrinsics end at the frame's housing."""
        return frame in self._given.housed

    def add(self, role: str, message: Message) -> None:
        """Take a message of camera_info, odom, tf or tf_static."""
        kind, camera = split_role(role)
        if kind == "camera_info":
            self._add_camera_info(message, camera)
        elif role == "odom":
            self._add_odometry(message)
        else:
            self._add_transforms(message, static=role == "tf_static")

    def _add_camera_info(self, info: Message, camera: str) -> None:
        if camera in self._given.cameras:
            return
        known, roi = self._calibrations[camera], info.roi
        layout = info.header.frame_id, info.distortion_model, info.width, info.height, info.binning_x, info.binning_y
        values = *layout, roi.x_offset, roi.y_offset, roi.width, roi.height, *info.k, *info.r, *info.p, *info.d
        if values == self._last_infos.get(camera):  # as nearly all are
            calibration = known[-1][1]
        else:
            calibration = from_camera_info(info, self._image_topics[camera], self._rectify)
            if known and calibration.resembles(known[-1][1]):
                calibration = known[-1][1]
            elif self._rectify == "auto":
                calibration = with_alternative(calibration, info)
        with self._lock:
            known.append((stamp_ns(info), calibration))
        self._last_infos[camera] = values

    def _add_transforms(self, message: Message, *, static: bool) -> None:
        """A bad transform in a TFMessage does not keep the others out."""
        faults = []
        with self._lock:
            for transform in message.transforms:
                try:
                    self._tree.add(transform, static=static)
                except SceneFlowError as error:
                    faults.append(f"frame {transform.child_frame_id!r}: {error}")
        if faults:
            raise SceneFlowError(faults[0])

    def _add_odometry(self, message: Message) -> None:
        frames = frame_name(message.header.frame_id), frame_name(message.child_frame_id)
        with self._lock:
            if frames != self._odometry_frames:
                self._odometry, self._odometry_frames = PoseHistory(), frames
            self._odometry.add(stamp_ns(message), message.pose.pose.position, message.pose.pose.orientation)

    def calibration(self, stamp: int, camera: str = FIRST_CAMERA) -> Calibration | None:
        """The calibration in force at an image's stamp. The same object comes back until it changes."""
        with self._lock:
            if not (known := self._calibrations[camera]):
                return self._given.cameras.get(camera)
            return next((calibration for since, calibration in reversed(known) if since <= stamp), known[-1][1])

    def ancestors(self, frame: str) -> list[str]:
        with self._lock:
            return self._tree.ancestors(frame)

    def sensor_of(self, cloud: Message) -> tuple[str, np.ndarray | None]:
        """The frame that a cloud was measured in and, if it came in a fixed one, the 4×4 that moves it back."""
        frame = frame_name(cloud.header.frame_id)
        if (sensor := self.sensor_frame(frame)) == frame:
            return frame, None
        return sensor, self.transform(sensor, frame, stamp_ns(cloud))

    def sensor_frame(self, cloud_frame: str) -> str:
        """A cloud in a fixed frame does not say where its LiDAR is. TF's names do, or else the robot stands for it."""
        name = posixpath.basename(cloud_frame)
        if name in _LEVEL_FRAMES or (_LIDAR_FRAME.search(name) and not names_fixed_frame(name)):
            return cloud_frame
        with self._lock:
            below = self._tree.descendants(cloud_frame)
            fixed, body = self._odometry_frames or (None, "")
            if fixed == cloud_frame and body and body not in below:
                below = dict.fromkeys([body, *self._tree.descendants(body)], True)
        below = {frame: moves for frame, moves in below.items() if not names_fixed_frame(frame)}
        lidars = [frame for frame in below if _LIDAR_FRAME.search(posixpath.basename(frame))]
        lidars.sort(key=lambda frame: bool(_NEAR_A_LIDAR.search(posixpath.basename(frame))))
        bases = [frame for frame in below if posixpath.basename(frame) in _LEVEL_FRAMES]
        if not (names_fixed_frame(name) or fixed == cloud_frame or any(map(below.get, bases))):
            return cloud_frame
        return next(iter(lidars or bases or [frame for frame in below if below[frame]]), cloud_frame)

    def lidar_to_camera(
        self, camera_frame: str, lidar_frame: str, stamp: int, camera: str = FIRST_CAMERA
    ) -> np.ndarray:
        """The 4×4 to the optical frame that the calibration names."""
        lidar_frame = self.sensor_frame(lidar_frame)
        with self._lock:
            found = self._given.lidar_to_camera(self._tree, camera_frame, lidar_frame, stamp, camera)
            if found is None:
                raise SceneFlowError(
                    f"no TF path from the LiDAR's frame {lidar_frame!r} to the camera's {camera_frame!r} (TF has"
                    f" {', '.join(self._tree.frames[:40]) or 'no frames'}); publish the transform on /tf_static"
                    + ", or set `lidar_to_camera` or `calibration`"
                    * (camera == FIRST_CAMERA)
                )
        if (distance := np.linalg.norm(found[:3, 3])) > MAX_SENSOR_DISTANCE:
            raise SceneFlowError(
                f"TF puts {lidar_frame!r} {distance:.0f} m from {camera_frame!r}; give metres, not millimetres, and"
                " publish the cloud in the LiDAR's own frame"
            )
        return found

    def up(self, lidar_frame: str, stamp: int) -> np.ndarray | None:
        """The robot's z axis in the LiDAR's frame, if TF has the robot's base."""
        with self._lock:
            bases = [frame for frame in self._tree.ancestors(lidar_frame) if posixpath.basename(frame) in _LEVEL_FRAMES]
            found = self._tree.lookup(lidar_frame, bases[-1], stamp) if bases else None
        return None if found is None else found[:3, 2]

    def lidar_pose(self, lidar_frame: str, stamp: int) -> np.ndarray | None:
        """The 4×4 from the LiDAR's frame to a fixed one: by the odometry topic once that is placed, or else by TF."""
        with self._lock:
            body = self._odometry_frames and self._odometry_frames[1]
            if (extrinsics := self._tree.lookup(body, lidar_frame, stamp) if body else None) is None:
                return self._tree.odometry(lidar_frame, stamp) if self.uses_tf_odometry else None
            pose = self._odometry.measured_at(stamp)
        return None if pose is None else pose @ extrinsics

    def transform(self, target: str, source: str, stamp: int) -> np.ndarray | None:
        """The 4×4 from `source` to `target` at a stamp, if known: by TF, or through the odometry topic."""
        with self._lock:
            lookup = partial(self._tree.lookup, stamp=stamp, current=True)
            if self._odometry_frames is None or self._tree.ancestors(source)[-1] == self._tree.ancestors(target)[-1]:
                return lookup(target, source)
            (fixed, body), pose = self._odometry_frames, self._odometry.known_at(stamp)
            for outer, inner in (target, source), (source, target):
                above, below = lookup(outer, fixed), lookup(body, inner)
                if not (above is None or pose is None or below is None):
                    return above @ pose @ below if outer == target else rigid.invert(above @ pose @ below)
        return None

    def camera_pose(self, camera_frame: str, stamp: int) -> tuple[np.ndarray | None, str | None]:
        """The 4×4 from the camera's frame to the odometry's fixed frame, if known, and a warning, if one is due."""
        with self._lock:
            if self._odometry_frames is None:
                return None, None
            body, pose = self._odometry_frames[1], self._odometry.measured_at(stamp)
            extrinsics = self._tree.lookup(body, camera_frame, stamp)
        if pose is None:
            return None, "the odometry does not cover the images' stamps; check that it runs, on the camera's clock"
        if extrinsics is None:
            return pose @ BODY_TO_OPTICAL.T, (
                f"no TF path from {camera_frame!r} to the odometry's {body!r}, so the camera is taken to look forward"
                " from there; publish the transform for the right scale in turns"
            )
        return pose @ extrinsics, None

"""A KITTI drive as the topics that the car's sensors would have published."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.kitti_calibration import read_kitti_calibration
from sceneflow_perception.io.flow_files import read_image
from sceneflow_perception.io.kitti_drive import CAMERA_HEIGHT, KittiDrive, numbered_files, read_sweep
from sceneflow_perception.io.recording import (
    CAMERA_FRAME,
    CAMERA_INFO_TOPIC,
    FIRST_STAMP_NS,
)
from sceneflow_perception.io.scheduled_recording import TF_TYPE, Link, ScheduledRecording

IMAGE_TOPIC, POINTS_TOPIC = "/camera/image_rect", "/velodyne_points"
LIDAR_FRAME, BODY_FRAME, FIXED_FRAME = "velodyne", "base_link", "odom"

_PERIOD_NS = 100_000_000
_USUAL_SIZE = 1242, 375  # labels cover the camera's view, also where its images are absent
_EARTH_RADIUS = 6378137.0
_TWIST_COLUMNS = [8, 9, 10, 20, 21, 22]  # velocity and turn rate about forward, left and up
_SWEEP_TYPE = np.dtype([(name, "<f4") for name in ("x", "y", "z", "intensity")])


class KittiRecording(ScheduledRecording):
    def __init__(self, drive: KittiDrive) -> None:
        super().__init__(drive.path)
        self.drive = drive
        self.sources += drive.sources()
        self.metadata = {"camera_height": str(CAMERA_HEIGHT)}
        self._images = numbered_files(drive.images, ".png", ".jpg")
        self.sweep_files = numbered_files(drive.sweeps, ".bin")
        if not (self._images or self.sweep_files):
            raise SceneFlowError(f"{drive.images} holds no numbered images; unpack the drive's camera archive")
        self.calibration = read_kitti_calibration(drive.calibration, drive.camera)
        self.camera = self.calibration.camera(*self._image_size())
        self._oxts = drive.read_oxts()
        self.image_stamps = self._stamps("image", self._images)
        """Nanoseconds by frame number."""
        self.sweep_stamps = self._stamps("sweep", self.sweep_files)
        self._add_topics()

    def image(self, number: int) -> np.ndarray:
        return read_image(self._images[number])

    def _image_size(self) -> tuple[int, int]:
        if not self._images:
            return self.calibration.size or _USUAL_SIZE
        height, width = read_image(next(iter(self._images.values()))).shape[:2]
        if (size := self.calibration.size) not in (None, (width, height)):
            raise SceneFlowError(
                f"{self.drive.images} has images of {(width, height)} pixels but the calibration is for {size}; "
                "use KITTI's synced and rectified drive with the calibration of its day"
            )
        return width, height

    def _stamps(self, sensor: str, numbers: Collection[int]) -> dict[int, int]:
        """A sensor's own timestamps, else another's (the frames are synchronised), else 10 Hz."""
        for source in (sensor, "image", "sweep", "oxts") if numbers else ():
            if stamps := self.drive.read_timestamps(source):
                if missing := [number for number in numbers if number not in stamps]:
                    file = self.drive.timestamps[source]
                    self.note(f"{file} has no time for {len(missing)} frames, from {missing[0]}; skipping them")
                return {number: stamps[number] for number in numbers if number in stamps}
        if numbers:
            self.note(f"{self.path} has no timestamps; assuming 10 Hz")
        return {number: FIRST_STAMP_NS + number * _PERIOD_NS for number in numbers}

    def _add_topics(self) -> None:
        """In the order in which messages of one stamp are given: calibration before what needs it."""
        sweep_stamps, oxts_stamps = self.sweep_stamps, self._stamps("oxts", self._oxts)
        if links := self._static_links():
            start = min([*self.image_stamps.values(), *sweep_stamps.values(), *oxts_stamps.values()], default=0)
            self._add("/tf_static", TF_TYPE, {0: start}, lambda _, t: self._transforms(t, links))
        elif sweep_stamps and self.image_stamps:
            self.note(f"{self.drive.calibration} does not place the LiDAR; unpack KITTI's calibration archive over it")
        if len(links) == 2:
            self._add("/tf", TF_TYPE, oxts_stamps, self._moving_link)
            self._add("/odom", "nav_msgs/msg/Odometry", oxts_stamps, self._odometry)
        elif oxts_stamps:
            self.note(f"{self.drive.calibration} does not place the IMU, so oxts gives no odometry")
        self._add(CAMERA_INFO_TOPIC, "sensor_msgs/msg/CameraInfo", self.image_stamps, self._camera_info)
        self._add(POINTS_TOPIC, "sensor_msgs/msg/PointCloud2", sweep_stamps, self._sweep)
        self._add(IMAGE_TOPIC, "sensor_msgs/msg/Image", self.image_stamps, self._image)

    def _static_links(self) -> list[Link]:
        lidar_to_camera, imu_to_lidar = self.calibration.lidar_to_camera, self.calibration.imu_to_lidar
        if lidar_to_camera is None:
            return []
        links = [(LIDAR_FRAME, CAMERA_FRAME, rigid.invert(lidar_to_camera))]
        return links if imu_to_lidar is None else [(BODY_FRAME, LIDAR_FRAME, rigid.invert(imu_to_lidar)), *links]

    def _image(self, number: int, stamp: int) -> Any:
        return self._build.image(self._build.header(stamp, CAMERA_FRAME), self.image(number), "rgb8")

    def _camera_info(self, _: int, stamp: int) -> Any:
        return self._build.camera_info(self._build.header(stamp, CAMERA_FRAME), self.camera)

    def _sweep(self, number: int, stamp: int) -> Any:
        points = read_sweep(self.sweep_files[number]).reshape(-1).view(_SWEEP_TYPE)
        return self._build.cloud(self._build.header(stamp, LIDAR_FRAME), points)

    def _moving_link(self, number: int, stamp: int) -> Any:
        return self._transforms(stamp, [(FIXED_FRAME, BODY_FRAME, self._body_pose(number))])

    def _odometry(self, number: int, stamp: int) -> Any:
        odometry = self._build.odometry(self._build.header(stamp, FIXED_FRAME), BODY_FRAME, self._body_pose(number))
        odometry.twist = self._build.twist(self._oxts[number][_TWIST_COLUMNS], np.zeros((6, 6)))
        return odometry

    def _body_pose(self, number: int) -> np.ndarray:
        """4×4 from the IMU to east, north and up at the first reading, by the Mercator projection of KITTI's kit."""
        reading, origin = self._oxts[number], next(iter(self._oxts.values()))
        radius = _EARTH_RADIUS * math.cos(math.radians(origin[0]))
        position = _mercator(reading, radius) - _mercator(origin, radius)
        return rigid.compose(Rotation.from_euler("xyz", reading[3:6]).as_matrix(), position)


def _mercator(reading: np.ndarray, radius: float) -> np.ndarray:
    latitude, longitude = np.radians(reading[:2])
    return np.array([radius * longitude, radius * np.log(np.tan(np.pi / 4 + latitude / 2)), reading[2]])

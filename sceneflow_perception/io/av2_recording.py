"""An Argoverse 2 log as the topics that the car's sensors would have published."""

from functools import partial
from pathlib import Path

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.io.av2_log import LOG_ENTRIES, Av2Log
from sceneflow_perception.io.kitti_recording import BODY_FRAME, FIXED_FRAME
from sceneflow_perception.io.scheduled_recording import TF_TYPE, ScheduledRecording
from sceneflow_perception.stream.messages import Message
from sceneflow_perception.writing.output import Entries

LIDAR_FRAME = "up_lidar"  # the other one hangs 12 cm below it, and a sweep holds the points of both
_JPEG = "sensor_msgs/msg/CompressedImage"
_POSE_MARGIN_NS = 100_000_000
# Without the points' times: the sweeps are already corrected for the vehicle's motion.
_SWEEP_TYPE = np.dtype({"names": [*"xyz", "intensity", "ring"], "formats": ["<f4"] * 4 + ["<u2"], "itemsize": 20})


class Av2Recording(ScheduledRecording):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.log = log = Av2Log(path)
        self.sources.append(Entries(path, LOG_ENTRIES))
        cameras = log.cameras()
        measured = [*log.sweep_files, *(stamp for _, files in cameras.values() for stamp in files)]
        start, end = min(measured) - _POSE_MARGIN_NS, max(measured) + _POSE_MARGIN_NS
        posed = [stamp for stamp in log.poses if start <= stamp <= end]
        links = [(BODY_FRAME, name, pose) for name, pose in log.extrinsics.items()]
        self._add("/tf_static", TF_TYPE, {0: start}, lambda _, stamp: self._transforms(stamp, links))
        self._add("/tf", TF_TYPE, dict(enumerate(sorted(posed))), self._moving_link)
        self._add("/lidar/points", "sensor_msgs/msg/PointCloud2", dict(enumerate(log.sweep_files)), self._sweep)
        for name, (camera, files) in cameras.items():
            stamps, info = dict(enumerate(files)), partial(self._camera_info, name, camera)
            self._add(f"/{name}/camera_info", "sensor_msgs/msg/CameraInfo", stamps, info)
            self._add(f"/{name}/image_rect/compressed", _JPEG, stamps, partial(self._image, name, files))

    def _moving_link(self, _: int, stamp: int) -> Message:
        return self._transforms(stamp, [(FIXED_FRAME, BODY_FRAME, self.log.poses[stamp])])

    def _sweep(self, _: int, stamp: int) -> Message:
        """In the LiDAR's frame, from whose origin the rays start."""
        sweep = self.log.sweep(stamp)
        points = np.zeros(len(sweep["x"]), _SWEEP_TYPE)
        in_vehicle = np.stack([sweep[axis] for axis in "xyz"], 1)
        points["x"], points["y"], points["z"] = rigid.apply(
            rigid.invert(self.log.extrinsics[LIDAR_FRAME]), in_vehicle
        ).T
        points["intensity"], points["ring"] = sweep["intensity"], sweep["laser_number"]
        return self._build.cloud(self._build.header(stamp, LIDAR_FRAME), points)

    def _camera_info(self, name: str, camera: Camera, _: int, stamp: int) -> Message:
        return self._build.camera_info(self._build.header(stamp, name), camera)

    def _image(self, name: str, files: dict[int, Path], _: int, stamp: int) -> Message:
        header, data = self._build.header(stamp, name), np.fromfile(files[stamp], np.uint8)
        return self._build.new(_JPEG, header=header, format="bgr8; jpeg compressed bgr8", data=data)

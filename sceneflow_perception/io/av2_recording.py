"""An Argoverse 2 log as the topics that the car's sensors would have published."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.io.av2_log import LOG_ENTRIES, Av2Log
from sceneflow_perception.io.kitti_recording import BODY_FRAME, FIXED_FRAME, Link
from sceneflow_perception.io.recording import Record, Recording, Topic
from sceneflow_perception.stream.messages import Message, rosbags_messages
from sceneflow_perception.writing.output import Entries

LIDAR_FRAME = "up_lidar"  # the other one hangs 12 cm below it, and a sweep holds the points of both
_TF, _JPEG = "tf2_msgs/msg/TFMessage", "sensor_msgs/msg/CompressedImage"
_POSE_MARGIN_NS = 100_000_000
# Without the points' times: the sweeps are already corrected for the vehicle's motion.
_SWEEP_TYPE = np.dtype({"names": [*"xyz", "intensity", "ring"], "formats": ["<f4"] * 4 + ["<u2"], "itemsize": 20})


class Av2Recording(Recording):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.log = log = Av2Log(path)
        self.sources.append(Entries(path, LOG_ENTRIES))
        self._build = rosbags_messages()
        self._schedules: dict[str, tuple[list[int], Callable[[int], Message]]] = {}
        cameras = log.cameras()
        measured = [*log.sweep_files, *(stamp for _, files in cameras.values() for stamp in files)]
        start, end = min(measured) - _POSE_MARGIN_NS, max(measured) + _POSE_MARGIN_NS
        posed = [stamp for stamp in log.poses if start <= stamp <= end]
        links = [(BODY_FRAME, name, pose) for name, pose in log.extrinsics.items()]
        # In the order in which messages of one stamp are given: calibration before what needs it.
        self._add("/tf_static", _TF, [start], partial(self._transforms, links))
        self._add("/tf", _TF, posed, lambda at: self._transforms([(FIXED_FRAME, BODY_FRAME, log.poses[at])], at))
        self._add("/lidar/points", "sensor_msgs/msg/PointCloud2", log.sweep_files, self._sweep)
        for name, (camera, files) in cameras.items():
            info = partial(self._camera_info, name, camera)
            self._add(f"/{name}/camera_info", "sensor_msgs/msg/CameraInfo", files, info)
            self._add(f"/{name}/image_rect/compressed", _JPEG, files, partial(self._image, name, files))

    def messages(self, topics: Collection[str] | None = None) -> Iterator[Record]:
        chosen = [(name, *each) for name, each in self._schedules.items() if topics is None or name in topics]
        turns = ([(stamp, order) for stamp in stamps] for order, (_, stamps, _) in enumerate(chosen))
        for stamp, order in heapq.merge(*turns):
            topic, _, build = chosen[order]
            yield Record(topic, stamp, build(stamp))

    def _add(self, topic: str, type_name: str, stamps: Iterable[int], build: Callable[[int], Message]) -> None:
        if stamps := sorted(stamps):
            self.topics[topic], self._schedules[topic] = Topic(topic, type_name, len(stamps)), (stamps, build)

    def _transforms(self, links: list[Link], stamp: int) -> Message:
        stamped = [self._build.transform(self._build.header(stamp, name), child, pose) for name, child, pose in links]
        return self._build.new(_TF, transforms=stamped)

    def _sweep(self, stamp: int) -> Message:
        """In the LiDAR's frame, from whose origin the rays start."""
        sweep = self.log.sweep(stamp)
        points = np.zeros(len(sweep["x"]), _SWEEP_TYPE)
        in_vehicle = np.stack([sweep[axis] for axis in "xyz"], 1)
        points["x"], points["y"], points["z"] = rigid.apply(
            rigid.invert(self.log.extrinsics[LIDAR_FRAME]), in_vehicle
        ).T
        points["intensity"], points["ring"] = sweep["intensity"], sweep["laser_number"]
        return self._build.cloud(self._build.header(stamp, LIDAR_FRAME), points)

    def _camera_info(self, name: str, camera: Camera, stamp: int) -> Message:
        return self._build.camera_info(self._build.header(stamp, name), camera)

    def _image(self, name: str, files: dict[int, Path], stamp: int) -> Message:
        header, data = self._build.header(stamp, name), np.fromfile(files[stamp], np.uint8)
        return self._build.new(_JPEG, header=header, format="bgr8; jpeg compressed bgr8", data=data)

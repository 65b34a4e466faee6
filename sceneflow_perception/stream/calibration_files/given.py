"""The `calibration` and `lidar_to_camera` settings, applied to the cameras of one pipeline."""

from collections.abc import Collection

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import BODY_TO_OPTICAL
from sceneflow_perception.settings.specs import FIRST_CAMERA
from sceneflow_perception.stream.calibration import is_rectified
from sceneflow_perception.stream.calibration_files import parse_lidar_to_camera, read_rig
from sceneflow_perception.stream.settings import Settings
from sceneflow_perception.stream.transforms import TransformTree


class GivenCalibration:
    def __init__(self, settings: Settings, image_topic: str = "", recorded: Collection[str] = ()) -> None:
        """`recorded` holds all the image topics that there are, if that is known."""
        self._rig = rig = read_rig(settings.calibration)
        topics, rectify = {FIRST_CAMERA: image_topic, **settings.other_cameras}, settings.rectify
        self._described = {name: each for name, topic in topics.items() if (each := rig.camera(topic, name))}
        if len(rig.cameras) == 1 and len(self._described) > 1:
            del self._described[FIRST_CAMERA]  # the file's only camera is one of the others
        else:
            rig.check_not_anothers(image_topic, recorded)
        self.cameras = {
            name: each.calibration(topics[name], rectify, is_rectified(topics[name], rectify))
            for name, each in self._described.items()
        }
        """By name, the calibrations of those that need no CameraInfo."""
        given = {next(iter(self._described), FIRST_CAMERA): rig.lidar_to_camera}
        if (typed := parse_lidar_to_camera(settings.lidar_to_camera)) is not None:
            given[FIRST_CAMERA] = typed
        self._fixed = {name: matrix for name, matrix in given.items() if matrix is not None}
        self._first = self._fixed.get(FIRST_CAMERA)  # as last found
        self.housed: set[str] = set()
        """The frames that were taken to be their housing's, for want of the link between."""

    @property
    def extrinsics(self) -> np.ndarray | None:
        """The 4×4 from the LiDAR to the first camera, unless TF alone gives it."""
        return self._first if self._rig.links else self._fixed.get(FIRST_CAMERA)

    def lidar_to_camera(
        self, tree: TransformTree, camera_frame: str, lidar_frame: str, stamp: int, camera: str
    ) -> np.ndarray | None:
        """By a given matrix, by the file's links and TF, or from the first camera along the file's chain."""
        if camera in self._fixed:
            return self._fixed[camera]
        (target, from_camera), (source, from_lidar) = (
            self._pose(each, tree, stamp) for each in (camera_frame, lidar_frame)
        )
        between = tree.lookup(target, source, stamp) if camera_frame and lidar_frame else None
        found = None if between is None else rigid.invert(from_camera) @ between @ from_lidar
        if camera != FIRST_CAMERA:
            return self._along_chain(camera) if found is None else found
        if (frames := self._rig.frames) and (found is None or not frames & {target, source}):
            raise SceneFlowError(
                f"{self._rig.path} does not join the LiDAR's frame {lidar_frame!r} to the camera's {camera_frame!r},"
                f" even with TF (it has {', '.join(sorted(frames)[:40])}); add the missing links to it"
            )
        self._first = found
        return found

    def _along_chain(self, camera: str) -> np.ndarray | None:
        first, other = (
            each.from_reference if each else None for each in map(self._described.get, (FIRST_CAMERA, camera))
        )
        if first is None or other is None or self._first is None:
            return None
        return other @ rigid.invert(first) @ self._first

    def _pose(self, frame: str, tree: TransformTree, stamp: int) -> tuple[str, np.ndarray]:
        """The root of the file's links that hold a frame, or else the frame itself, and the 4×4 to it."""
        links, frames = self._rig.links, self._rig.frames
        candidates = [(each, tree.lookup(each, frame, stamp)) for each in tree.ancestors(frame) if each in frames]
        # Autoware's files place the sensors' housings, and leave the last link to its URDF.
        candidates += [(frame.replace("_optical_link", "_link"), BODY_TO_OPTICAL.T), (f"{frame}_base_link", np.eye(4))]
        placed = ((each, pose) for each, pose in candidates if each in frames and pose is not None)
        housing, pose = next(placed, (frame, np.eye(4)))
        (
            self.housed.add
            if housing == f"{frame}_base_link" and housing not in tree.ancestors(frame)
            else self.housed.discard
        )(frame)
        frame = housing
        for _ in links:  # at most once through each, should they form a loop
            if frame in links:
                frame, step = links[frame]
                pose = step @ pose
        return frame, pose

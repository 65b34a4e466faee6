"""KITTI's calibration text, in the dialects of its raw, tracking, object, odometry and stereo sets."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera

_SPLIT_FILES = ("calib_cam_to_cam", "calib_velo_to_cam", "calib_imu_to_velo")


@dataclass(frozen=True, eq=False)
class KittiCalibration:
    """One rectified camera of the rig. What the files do not give is None."""

    projection: np.ndarray
    """3×4 from rectified camera 0 to this camera's pixels."""
    size: tuple[int, int] | None
    """Width and height of the rectified image."""
    baseline: float | None
    """Metres to the right-hand camera of the stereo pair."""
    lidar_to_reference: np.ndarray | None
    """4×4 from the Velodyne to rectified camera 0, the frame of KITTI's 3D boxes."""
    imu_to_lidar: np.ndarray | None

    def camera(self, width: int, height: int) -> Camera:
        (fx, _, cx, _), (_, fy, cy, _), _ = self.projection.tolist()
        return Camera(width, height, fx, fy, cx, cy)

    @property
    def reference_to_camera(self) -> np.ndarray:
        """4×4 from rectified camera 0 to this camera: the translation that the projection holds."""
        return rigid.compose(np.eye(3), np.linalg.solve(self.projection[:, :3], self.projection[:, 3]))

    @property
    def lidar_to_camera(self) -> np.ndarray | None:
        """4×4 from the Velodyne to this camera's rectified optical frame."""
        return None if self.lidar_to_reference is None else self.reference_to_camera @ self.lidar_to_reference


def read_kitti_calibration(path: str | Path, camera: int = 2) -> KittiCalibration:
    """Read a calibration file, with its companions where the set splits it in three, or a folder that holds them."""
    path = Path(path)
    entries = _Entries(path)
    projection = entries.matrix(f"P_rect_0{camera}", f"P{camera}", columns=4)
    if projection is None or not (projection[0, 0] > 0 and projection[1, 1] > 0):
        raise SceneFlowError(f"{path} has no usable P_rect_0{camera} or P{camera}; expected a KITTI calibration file")
    right = entries.matrix(f"P_rect_0{camera + 1}", f"P{camera + 1}", columns=4) if camera in (0, 2) else None
    size = entries.numbers(f"S_rect_0{camera}", count=2)
    to_camera = entries.motion("calib_velo_to_cam", "Tr_velo_cam", "Tr_velo_to_cam", "Tr")
    rectification = entries.matrix("R_rect_00", "R_rect", "R0_rect", columns=3)
    if to_camera is not None and rectification is not None:
        to_camera = rigid.compose(rectification, np.zeros(3)) @ to_camera
    return KittiCalibration(
        projection=projection,
        size=None if size is None else (int(size[0]), int(size[1])),
        baseline=None if right is None else float((projection[0, 3] - right[0, 3]) / projection[0, 0]),
        lidar_to_reference=to_camera,
        imu_to_lidar=entries.motion("calib_imu_to_velo", "Tr_imu_velo", "Tr_imu_to_velo"),
    )


def calibration_files(path: Path) -> dict[str, Path]:
    """Where the files of one calibration are looked for, by their role."""
    if path.is_dir():
        roles = ["calib"] if (path / "calib.txt").is_file() else _SPLIT_FILES  # odometry, or raw
        return {role: path / f"{role}.txt" for role in roles}
    if path.stem in _SPLIT_FILES:  # raw: side by side
        return {role: path.with_stem(role) for role in _SPLIT_FILES}
    if path.parent.name in _SPLIT_FILES:  # scene flow: a folder each
        return {role: path.parent.with_name(role) / path.name for role in _SPLIT_FILES}
    return {"calib": path}


def _files(path: Path) -> dict[str, Path]:
    found = {role: file for role, file in calibration_files(path).items() if file.is_file()}
    if not found:
        raise SceneFlowError(f"found no KITTI calibration at {path}; it is a separate download from the drives")
    return found


class _Entries:
    """The `key: numbers` lines of a calibration. The tracking set leaves out some of the colons."""

    def __init__(self, path: Path) -> None:
        self._lines: dict[str, tuple[Path, list[str]]] = {}
        for role, file in _files(path).items():
            for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines():
                if words := line.partition("#")[0].replace(":", " ", 1).split():
                    key = f"{role}.{words[0]}" if words[0] in ("R", "T") else words[0]
                    self._lines[key] = file, words[1:]

    def numbers(self, *keys: str, count: int) -> np.ndarray | None:
        key = next((key for key in keys if key in self._lines), None)
        if key is None:
            return None
        file, words = self._lines[key]
        try:
            return np.asarray_chkfinite(words, np.float64).reshape(count)
        except ValueError:
            name = key.rpartition(".")[2]
            raise SceneFlowError(f"{file}: expected {count} numbers after {name}, got {' '.join(words)!r}") from None

    def matrix(self, *keys: str, columns: int) -> np.ndarray | None:
        numbers = self.numbers(*keys, count=3 * columns)
        return None if numbers is None else numbers.reshape(3, columns)

    def motion(self, role: str, *keys: str) -> np.ndarray | None:
        """A rigid motion, from R and T in a file of its own or from one 3×4 line."""
        if (joined := self.matrix(*keys, columns=4)) is not None:
            return rigid.compose(joined[:, :3], joined[:, 3])
        rotation, translation = self.matrix(f"{role}.R", columns=3), self.numbers(f"{role}.T", count=3)
        return None if rotation is None or translation is None else rigid.compose(rotation, translation)

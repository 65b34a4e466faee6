"""The files of one log of Argoverse 2's sensor data set. Its sweeps and boxes are in the vehicle's frame."""

import json
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.io.boxes import Box
from sceneflow_perception.io.kitti_drive import numbered_files

LOG_ENTRIES = r"sensors|calibration|map|annotations\.feather|city_SE3_egovehicle\.feather"
_POSE = ("qx", "qy", "qz", "qw", "tx_m", "ty_m", "tz_m")
_SIZE = ("length_m", "width_m", "height_m")
_SEARCH_DEPTH = 2  # folders between what the user names and a log


def find_logs(path: Path, depth: int = _SEARCH_DEPTH) -> list[Path]:
    """The log that a folder is, or else those below it."""
    if any(path.glob("sensors/lidar/*.feather")):
        return [path]
    return [log for folder in sorted(path.glob("[!.]*")) if depth for log in find_logs(folder, depth - 1)]


def import_pyarrow() -> Any:
    try:
        import pyarrow.feather
    except ImportError:
        raise SceneFlowError("Argoverse 2's files need pyarrow; install the av2 extra: pip install '.[av2]'") from None
    return pyarrow


class Av2Log:
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.resolve().name
        self.annotations = path / "annotations.feather"
        self.poses = _poses_by("timestamp_ns", path / "city_SE3_egovehicle.feather")
        """4×4 from the vehicle to the city, by stamp."""
        self.extrinsics = _poses_by("sensor_name", path / "calibration" / "egovehicle_SE3_sensor.feather")
        """4×4 from each sensor to the vehicle."""
        self.sweep_files = numbered_files(path / "sensors" / "lidar", ".feather")
        """By stamp."""

    def sweep(self, stamp_ns: int) -> dict[str, np.ndarray]:
        return _read(self.sweep_files[stamp_ns], "x", "y", "z", "intensity", "laser_number")

    def points(self, stamp_ns: int) -> np.ndarray:
        """N×3 metres."""
        return _stacked(_read(self.sweep_files[stamp_ns], *"xyz"), *"xyz")

    def cameras(self) -> dict[str, tuple[Camera, dict[int, Path]]]:
        """Those that have images, with their files by stamp."""
        images = {each.name: numbered_files(each, ".jpg") for each in self.path.glob("sensors/cameras/*")}
        if not any(images.values()):
            return {}
        names = "sensor_name", "width_px", "height_px", "fx_px", "fy_px", "cx_px", "cy_px"
        rows = zip(*_read(self.path / "calibration" / "intrinsics.feather", *names).values(), strict=True)
        return {name: (Camera(*values), images[name]) for name, *values in rows if images.get(name)}

    @cached_property
    def boxes(self) -> dict[int, dict[str, Box]]:
        """By stamp and track, with the data set's categories as their kinds."""
        table = _read(self.annotations, "timestamp_ns", "track_uuid", "category", *_SIZE, *_POSE)
        columns = table["track_uuid"], table["category"], _poses(table), _stacked(table, *_SIZE)
        boxes: dict[int, dict[str, Box]] = defaultdict(dict)
        for stamp, track, category, pose, size in zip(table["timestamp_ns"], *columns, strict=True):
            boxes[int(stamp)][track] = Box(track, category, pose, size)
        return boxes

    def ground_height(self, points: np.ndarray) -> np.ndarray:
        """The map's, under N×3 points in the city's frame; NaN beyond the map."""
        heights, placement = self._ground_raster
        cells = (points[:, :2] @ np.reshape(placement["R"], (2, 2)).T + placement["t"]) * placement["s"]
        columns, rows = (np.rint(cells).clip(-1, heights.shape[::-1]).astype(np.intp) + 1).T
        return np.pad(heights, 1, constant_values=np.nan)[rows, columns]

    @cached_property
    def _ground_raster(self) -> tuple[np.ndarray, dict[str, Any]]:
        folder = self.path / "map"
        try:
            (heights,), (placement,) = folder.glob("[!.]*ground_height*.npy"), folder.glob("[!.]*img_Sim2_city.json")
            return np.load(heights), json.loads(placement.read_bytes())
        except (ValueError, EOFError):
            raise SceneFlowError(
                f"{folder} lacks a readable map of the ground's height; download the log again"
            ) from None


def _read(file: Path, *columns: str) -> dict[str, np.ndarray]:
    pyarrow = import_pyarrow()
    if not file.is_file():
        raise SceneFlowError(f"{file} is missing; download the whole log")
    try:
        table = pyarrow.feather.read_table(file, list(columns), use_threads=False)
    except (pyarrow.ArrowException, OSError) as error:
        raise SceneFlowError(f"{file} cannot be read ({str(error).splitlines()[0]}); download it again") from None
    return {name: table[name].to_numpy() for name in columns}


def _stacked(table: dict[str, np.ndarray], *names: str) -> np.ndarray:
    return np.stack([table[name] for name in names], 1).astype(np.float64)


def _poses(table: dict[str, np.ndarray]) -> np.ndarray:
    values = _stacked(table, *_POSE)
    poses = np.tile(np.eye(4), (len(values), 1, 1))
    if len(values):
        poses[:, :3, :3], poses[:, :3, 3] = Rotation.from_quat(values[:, :4]).as_matrix(), values[:, 4:]
    return poses


def _poses_by(key: str, file: Path) -> dict[Any, np.ndarray]:
    table = _read(file, key, *_POSE)
    return dict(zip(table[key].tolist(), _poses(table), strict=True))

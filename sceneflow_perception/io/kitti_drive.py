"""The files of one KITTI raw drive, or of a tracking or odometry sequence."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from sceneflow_perception.errors import SceneFlowError, check_point_count
from sceneflow_perception.geometry.kitti_calibration import calibration_files
from sceneflow_perception.io.recording import FIRST_STAMP_NS

CAMERA_HEIGHT = 1.65  # metres above the road
_ODOMETRY_FOLDERS = "image_2", "image_0", "velodyne"
_SEARCH_DEPTH = 3  # folders between what the user names and a drive
_OXTS_COLUMNS = 30


@dataclass(frozen=True)
class KittiDrive:
    """Where things are. Apart from the calibration, any of them may be absent."""

    path: Path
    """The name by which a user picks this drive."""
    images: Path
    sweeps: Path
    calibration: Path
    oxts: Path | None
    """A folder with a file a frame, or one file with a line a frame."""
    camera: int = 2
    labels: Path | None = None
    timestamps: dict[str, Path] = field(default_factory=dict)
    """By sensor: image, sweep and oxts."""

    def sources(self) -> list[Path]:
        """The files and folders that it is read from, or would be if they were there."""
        calibration = [file for place in (self.calibration, self.path) for file in calibration_files(place).values()]
        places = self.images, self.sweeps, self.oxts, *self.timestamps.values(), *calibration, self.labels
        return [place for place in places if place]

    def read_oxts(self) -> dict[int, np.ndarray]:
        """The GPS and IMU readings by frame number."""
        if self.oxts is None:
            return {}
        if self.oxts.is_file():
            lines = {number: (self.oxts, line) for number, line in enumerate(read_lines(self.oxts))}
        else:
            lines = {n: (file, " ".join(read_lines(file))) for n, file in numbered_files(self.oxts, ".txt").items()}
        return {number: _oxts_reading(file, line) for number, (file, line) in lines.items() if line}

    def read_timestamps(self, sensor: str) -> dict[int, int]:
        """Nanoseconds by frame number. A frame that a sensor missed has a blank line."""
        file = self.timestamps.get(sensor)
        if file is None or not file.is_file():
            return {}
        parse = _since_start if file.name == "times.txt" else _nanoseconds
        return {number: parse(file, line) for number, line in enumerate(read_lines(file)) if line}


def find_drives(path: Path, depth: int = _SEARCH_DEPTH) -> list[KittiDrive]:
    """The drive that a folder is, or else those below it."""
    here = path.resolve() if path.name in ("", "..") or len(path.parts) < 3 else path  # its parents are needed
    if here.name.isdigit() and here.parent.name in ("image_02", "velodyne"):
        return [_tracking_sequence(here.parent.parent, here.name)]
    for camera in (2, 0):
        if (here / f"image_0{camera}" / "data").is_dir():
            return [_raw_drive(here, camera)]
    if (here / "velodyne_points" / "data").is_dir():
        return [_raw_drive(here, 2)]
    if _is_odometry_sequence(here):
        return [_odometry_sequence(here, 0 if (here / "image_0").is_dir() and not (here / "image_2").is_dir() else 2)]
    if re.fullmatch("image_[0-3]|velodyne", here.name) and _is_odometry_sequence(here.parent):
        return (
            find_drives(here.parent)
            if here.name == "velodyne"
            else [_odometry_sequence(here.parent, int(here.name[-1]))]
        )
    found = [*here.glob("image_02/[0-9]*")] or here.glob("velodyne/[0-9]*")
    if sequences := sorted(folder.name for folder in found if folder.is_dir()):
        return [_tracking_sequence(here, name) for name in sequences]
    if depth == 0:
        return []
    folders = sorted(folder for folder in path.glob("[!.]*") if folder.is_dir() and folder.name != "__MACOSX")
    return [drive for folder in folders for drive in find_drives(folder, depth - 1)]


def _raw_drive(root: Path, camera: int) -> KittiDrive:
    folders = {"image": root / f"image_0{camera}", "sweep": root / "velodyne_points", "oxts": root / "oxts"}
    # The calibration archive unpacks beside the drives, but people also drop its files into one.
    calibration = root if (root / "calib_cam_to_cam.txt").exists() else root.parent
    images, sweeps, oxts = (folder / "data" for folder in folders.values())
    timestamps = {sensor: folder / "timestamps.txt" for sensor, folder in folders.items()}
    return KittiDrive(root, images, sweeps, calibration, oxts, camera, timestamps=timestamps)


def _tracking_sequence(root: Path, name: str) -> KittiDrive:
    images, labels = root / "image_02" / name, root / "label_02" / f"{name}.txt"
    calibration, oxts = root / "calib" / f"{name}.txt", root / "oxts" / f"{name}.txt"
    sweeps = root / "velodyne" / name
    path = sweeps if sweeps.is_dir() and not images.is_dir() else images
    return KittiDrive(path, images, sweeps, calibration, oxts, labels=labels if labels.is_file() else None)


def _is_odometry_sequence(root: Path) -> bool:
    """KITTI's object set has the same folders, but its frames are no sequence."""
    described = root.parent.name == "sequences" or (root / "calib.txt").is_file() or (root / "times.txt").is_file()
    return described and any((root / name).is_dir() for name in _ODOMETRY_FOLDERS)


def _odometry_sequence(root: Path, camera: int) -> KittiDrive:
    """Its poses are the benchmark's ground truth, and so no input."""
    images, timestamps = root / f"image_{camera}", {"image": root / "times.txt"}
    return KittiDrive(root, images, root / "velodyne", root / "calib.txt", None, camera, timestamps=timestamps)


def numbered_files(folder: Path, *suffixes: str) -> dict[int, Path]:
    """A folder's frames by number, in order."""
    files = [file for file in folder.glob("*") if file.stem.isdecimal() and file.suffix.lower() in suffixes]
    return dict(sorted((int(file.stem), file) for file in files))


def read_lines(file: Path) -> list[str]:
    return [line.strip() for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines()]


def read_sweep(file: Path) -> np.ndarray:
    """N×4 float32 x, y, z and reflectance from a Velodyne .bin file."""
    count, rest = divmod(file.stat().st_size, 16)
    if rest:
        raise SceneFlowError(f"{file} is truncated: a sweep has 16 bytes a point; copy or download it again")
    check_point_count(count)
    return np.fromfile(file, "<f4").reshape(-1, 4)


def _oxts_reading(file: Path, line: str) -> np.ndarray:
    try:
        return np.asarray_chkfinite(line.split(), np.float64).reshape(_OXTS_COLUMNS)
    except ValueError:
        raise SceneFlowError(f"{file}: expected {_OXTS_COLUMNS} numbers a line, got {line[:60]!r}") from None


def _since_start(file: Path, line: str) -> int:
    try:
        if 0 <= (seconds := float(line)) < 2**31 - 1:  # what a stamp holds
            return FIRST_STAMP_NS + round(seconds * 1e9)
    except ValueError:
        pass
    raise SceneFlowError(f"{file}: expected seconds such as 1.036e-01, one number a line, got {line[:60]!r}")


def _nanoseconds(file: Path, line: str) -> int:
    """KITTI's local time, read as UTC so that every machine gives the same stamps."""
    try:
        if re.fullmatch(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?", line := " ".join(line.split())):
            return int(np.datetime64(line, "ns").astype(np.int64))
    except ValueError:
        pass
    raise SceneFlowError(f"{file}: expected times such as 2011-09-26 13:15:07.923538176, got {line[:60]!r}")

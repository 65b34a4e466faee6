"""Which stereo frames of KITTI raw make training clips."""

import re
from dataclasses import dataclass
from pathlib import Path

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry.kitti_calibration import KittiCalibration, read_kitti_calibration
from sceneflow_perception.io.kitti_drive import KittiDrive, find_drives, numbered_files, read_lines
from sceneflow_training.preparation import note_count
from sceneflow_training.raft_msf.settings import Kitti

# KITTI 2015's training scenes were cut from these.
_LABELLED_DRIVES = {
    "2011_09_26": (5, 9, 11, 13, 14, 15, 17, 18, 19, 22, 27, 28, 29, 32, 36, 46, 51, 56, 57, 59, 70, 84, 96, 101, 104),
    "2011_09_28": (2,),
    "2011_09_29": (4, 71),
    "2011_10_03": (47,),
}
HELD_OUT_DRIVES = {f"{day}_drive_{number:04d}_sync" for day, numbers in _LABELLED_DRIVES.items() for number in numbers}
_ALL_DRIVES = 61
_IMAGES = (".png", ".jpg", ".jpeg")


@dataclass(frozen=True, eq=False)
class RawClip:
    images: list[list[Path]]
    """The four left images, and the four right ones."""
    calibration: KittiCalibration


def raw_drives(root: Path) -> list[KittiDrive]:
    drives = [drive for drive in find_drives(root) if drive.images.parts[-2:] == ("image_02", "data")]
    if not drives:
        raise SceneFlowError(f"{root} has no DAY/DAY_drive_NNNN_sync/image_02/data; name the root of KITTI raw")
    return [drive for drive in drives if not drive.path.name.endswith("_extract")]  # those are not rectified


def stereo_frames(drive: KittiDrive) -> dict[int, tuple[Path, Path]]:
    """From the first frame to the last, with the path that any missing image should have."""
    folders = drive.images, drive.path / "image_03" / "data"
    left, right = (numbered_files(folder, *_IMAGES) for folder in folders)
    if not (found := left | right):
        raise SceneFlowError(f"{drive.images} has no images; unpack the drive again")
    suffix = next(iter(found.values())).suffix
    return {
        n: (left.get(n, folders[0] / f"{n:010d}{suffix}"), right.get(n, folders[1] / f"{n:010d}{suffix}"))
        for n in range(min(found), max(found) + 1)
    }


def find_clips(root: Path, settings: Kitti) -> list[RawClip]:
    drives = [drive for drive in raw_drives(root) if not (settings.hold_out and drive.path.name in HELD_OUT_DRIVES)]
    note_count("drives to train on", len(drives), _ALL_DRIVES - settings.hold_out * len(HELD_OUT_DRIVES))
    listed = read_split(Path(settings.split).expanduser()) if settings.split else None
    clips = []
    for drive in drives:
        frames, calibration = stereo_frames(drive), read_kitti_calibration(drive.calibration)
        pairs = set(list(frames)[:-1])
        if listed is not None:
            pairs &= listed.get(drive.path.name, set())
        for start in clip_starts(pairs, 3 if listed is None else 4):
            clips.append(RawClip([[frames[start + time][side] for time in range(4)] for side in (0, 1)], calibration))
    if not clips:
        raise SceneFlowError(
            f"{root} has no four stereo frames in a row to train on; check kitti.split and kitti.hold_out"
        )
    return clips


def clip_starts(pairs: set[int], length: int) -> list[int]:
    """Where `length` pairs follow each other. A clip takes three; the paper wants a fourth in its split."""
    return [start for start in sorted(pairs) if pairs.issuperset(range(start, start + length))]


def read_split(file: Path) -> dict[str, set[int]]:
    """The first frames of the listed pairs, by drive."""
    pairs: dict[str, set[int]] = {}
    for line in filter(None, read_lines(file)):
        if not (match := re.fullmatch(r"(?:\S*/)?(\w+_sync)\s+([0-9]{1,10})", line)):
            raise SceneFlowError(f"{file}: expected lines such as 2011_09_26_drive_0001_sync 12, got {line[:60]!r}")
        pairs.setdefault(match[1], set()).add(int(match[2]))
    return pairs

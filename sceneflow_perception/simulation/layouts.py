"""Drives in the folder layouts of KITTI and of the FlyingThings3D subset."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.interrupts import deferred, until_interrupted
from sceneflow_perception.io.flow_files import (
    KITTI_FLOW_RANGE,
    KITTI_MAX_DISPARITY,
    write_flo,
    write_image,
    write_kitti_disparity,
    write_kitti_flow,
    write_pfm,
)
from sceneflow_perception.io.kitti_drive import read_lines
from sceneflow_perception.simulation.drive import Drive
from sceneflow_perception.simulation.rig import Rig, things_rig
from sceneflow_perception.writing.marks import write_manifest
from sceneflow_perception.writing.output import Output

_EARLIER_LIST = "simulated.txt"  # of a folder's files, in the place of a manifest
_EARTH_RADIUS = 6378137.0


def write_kitti_raw(drive: Drive, root: str | Path, frames: int, *, force: bool = False) -> Path:
    """Write a synced drive, with `ground_truth` in it as the 2015 benchmark's maps. Returns the drive's folder."""
    _check_synchronous(drive.rig)
    date, indices = _timestamp(drive.stamp_ns(0))[:10].replace("-", "_"), drive.indices(frames)
    name = Path(date, f"{date}_drive_{drive.seed:04d}_sync")
    with _data_set(root, force) as draft:
        folder = draft / name
        for role, text in _calibration(drive.rig).items():
            _file(draft / date, f"{role}.txt").write_text(text)
        for index in until_interrupted(indices, "frame"):
            if index:
                _write_kitti_truth(folder / "ground_truth", f"{index - 1:010d}.png", drive, index - 1)
            stem = f"{index:010d}"
            write_image(_file(folder, f"image_02/data/{stem}.png"), drive.image(index))
            write_image(_file(folder, f"image_03/data/{stem}.png"), drive.right_image(index))
            _write_sweep(_file(folder, f"velodyne_points/data/{stem}.bin"), drive, index)
            _file(folder, f"oxts/data/{stem}.txt").write_text(_oxts(drive, index))
        stamps = "".join(f"{_timestamp(drive.stamp_ns(each))}\n" for each in range(index + 1))
        for sensor in ("image_02", "image_03", "velodyne_points", "oxts"):
            (folder / sensor / "timestamps.txt").write_text(stamps)
    return Path(root) / name


def write_kitti_scene_flow(drives: Iterable[Drive], root: str | Path, *, force: bool = False) -> None:
    """Write `training` of the 2015 benchmark, a scene for each drive: its frames 0 to 3 become 09 to 12."""
    with _data_set(root, force) as draft:
        folder = draft / "training"
        for number, drive in enumerate(until_interrupted(drives, "scene")):
            _check_synchronous(drive.rig)
            if drive.rig.baseline != Rig.baseline:
                raise SceneFlowError(f"the benchmark's baseline is {Rig.baseline} m; leave the rig's at its default")
            for role, text in _calibration(drive.rig).items():
                _file(folder, f"{role}/{number:06d}.txt").write_text(text)
            for index in range(4):
                stem = f"{number:06d}_{index + 9:02d}"
                write_image(_file(folder, f"image_2/{stem}.png"), drive.image(index))
                write_image(_file(folder, f"image_3/{stem}.png"), drive.right_image(index))
                _write_sweep(_file(folder, f"velodyne/{stem}.bin"), drive, index)
                if index == 1:
                    _write_kitti_truth(folder, f"{stem}.png", drive, index)


def write_things(
    drives: Iterable[Drive], root: str | Path, frames: int, *, split: str = "train", force: bool = False
) -> None:
    """Write one raw split as `root/split`, with `frames` consecutive numbers for each drive. They need `things_rig`."""
    steps = ((drive, index) for drive in drives for index in drive.indices(frames))
    with _data_set(Path(root) / split, force) as folder:
        for number, (drive, index) in enumerate(until_interrupted(steps, "frame")):
            _check_synchronous(drive.rig)
            expected = things_rig(drive.camera.width, drive.camera.height)
            if (drive.camera, drive.rig.baseline) != (expected.camera, expected.baseline):
                raise SceneFlowError(
                    "FlyingThings3D has no calibration files, so its focal length and baseline are fixed"
                )
            if index:  # a pair's labels come with its second frame, so that an interrupted set is whole
                name, first = f"left/into_future/{number - 1:07d}", index - 1
                write_pfm(_file(folder, f"disparity_change/{name}.pfm"), np.subtract(*_disparities(drive, first)))
                write_flo(_file(folder, f"flow/{name}.flo"), drive.pixel_truth(first).optical_flow)
                write_image(_file(folder, f"flow_occlusions/{name}.png"), drive.occluded(first) * np.uint8(255))
            stem = f"{number:07d}"
            write_image(_file(folder, f"image_clean/left/{stem}.png"), drive.image(index))
            write_image(_file(folder, f"image_clean/right/{stem}.png"), drive.right_image(index))
            write_pfm(_file(folder, f"disparity/left/{stem}.pfm"), -_disparities(drive, index)[0])  # the subset's sign


def _check_synchronous(rig: Rig) -> None:
    if rig.cameras != 1 or any((rig.sweep_time, rig.sweep_start, rig.camera_rate, rig.camera_phase)):
        raise SceneFlowError("a data set's folders hold one stereo camera, and one instant a frame; use --layout bag")


@contextmanager
def _data_set(root: str | Path, force: bool) -> Iterator[Path]:
    """A folder to fill."""
    listing = Path(root, _EARLIER_LIST).resolve()
    heading, *names = (listing.is_file() and read_lines(listing)) or [""]
    listed = {listing, *(listing.parent / name for name in names)}

    def is_listed(file: Path) -> bool:
        ours = heading == "Written by sceneflow simulate, format 1:" and file in listed
        return ours and file.stat().st_mtime_ns <= listing.stat().st_mtime_ns  # the list was written last

    with deferred(), Output(root, force, folder=True, recognise=is_listed).draft() as draft:
        draft.mkdir()
        yield draft
        write_manifest(draft)


def _file(folder: Path, name: str) -> Path:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return folder / name


def _write_sweep(path: Path, drive: Drive, index: int) -> None:
    sweep = drive.sweep(index)
    path.write_bytes(np.column_stack([sweep.points, sweep.intensity]).astype("<f4").tobytes())


def _disparities(drive: Drive, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Of each pixel's point, in this frame and in the next."""
    truth, scale = drive.pixel_truth(index), float(drive.camera.fx * drive.rig.baseline)
    with np.errstate(divide="ignore"):
        return scale / truth.depth, scale / (truth.depth + truth.displacement[..., 2])


def _write_kitti_truth(folder: Path, name: str, drive: Drive, index: int) -> None:
    """The sky is unlabelled, as in KITTI, and so is what the files cannot hold."""
    truth, disparities = drive.pixel_truth(index), np.stack(_disparities(drive, index))
    labelled = ((disparities > 0) & (disparities <= KITTI_MAX_DISPARITY)).all(0)
    labelled &= (np.abs(truth.optical_flow) <= KITTI_FLOW_RANGE[1]).all(-1)
    occluded = drive.occluded(index)
    hidden = (drive.stereo_occluded(index), occluded | drive.stereo_occluded(index, in_next_frame=True), occluded)
    for region, masks in (("occ", [labelled] * 3), ("noc", [labelled & ~mask for mask in hidden])):
        for frame in (0, 1):
            path = _file(folder, f"disp_{region}_{frame}/{name}")
            write_kitti_disparity(path, np.where(masks[frame], disparities[frame], np.nan))
        flow = np.where(masks[2][..., None], truth.optical_flow, np.nan)
        write_kitti_flow(_file(folder, f"flow_{region}/{name}"), flow)
    objects = np.zeros(labelled.shape, np.uint8)
    for number, instance in enumerate(np.unique(truth.instance[truth.moving])):
        objects[truth.instance == instance] = number % 255 + 1
    write_image(_file(folder, f"obj_map/{name}"), objects)


def _calibration(rig: Rig) -> dict[str, str]:
    """The three files' text. The grey cameras 0 and 1 coincide with 2 and 3, and the IMU is the vehicle's origin."""

    def line(key: str, values: np.ndarray | tuple) -> str:
        return f"{key}: {' '.join(f'{value:.9e}' for value in np.ravel(values))}\n"

    def motion(matrix: np.ndarray) -> str:
        return line("R", matrix[:3, :3]) + line("T", matrix[:3, 3])

    camera, cameras = rig.camera, ""
    for number in range(4):
        size, translation = (camera.width, camera.height), (-rig.baseline * (number % 2), 0, 0)
        projection = camera.matrix @ np.column_stack([np.eye(3), translation])
        entries: dict = {"S": size, "K": camera.matrix, "D": np.zeros(5), "R": np.eye(3), "T": translation}
        entries |= {"S_rect": size, "R_rect": np.eye(3), "P_rect": projection}
        cameras += "".join(line(f"{key}_0{number}", values) for key, values in entries.items())
    first = "calib_time: 01-Jan-2023 00:00:00\n"
    return {
        "calib_cam_to_cam": first + line("corner_dist", (0,)) + cameras,
        "calib_velo_to_cam": first + motion(rig.lidar_to_camera),
        "calib_imu_to_velo": first + motion(rigid.invert(rig.lidar_to_vehicle)),
    }


def _oxts(drive: Drive, index: int) -> str:
    """A reading near latitude 0 and longitude 0, without accelerations."""
    pose, twist = drive.vehicle_pose(index), drive.vehicle_twist(index)
    east, north, up = pose[:3, 3] - drive.vehicle_pose(0)[:3, 3]
    latitude = math.degrees(math.atan(math.sinh(north / _EARTH_RADIUS)))
    angles = Rotation.from_matrix(pose[:3, :3]).as_euler("xyz")
    velocities = [*rigid.rotate(pose, twist[:3])[1::-1], *twist[:3]]
    values = [latitude, math.degrees(east / _EARTH_RADIUS), up, *angles, *velocities, *[0] * 6, *twist[3:], *twist[3:]]
    return " ".join(f"{value:.14g}" for value in [*values, 0, 0, 4, 10, 5, 5, 0]) + "\n"


def _timestamp(stamp_ns: int) -> str:
    return str(np.datetime64(stamp_ns, "ns")).replace("T", " ")

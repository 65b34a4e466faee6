"""Calibration that users give in place of CameraInfo and TF: a file, and the `lidar_to_camera` setting."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry.kitti_calibration import calibration_files, read_kitti_calibration
from sceneflow_perception.stream.calibration import Calibration
from sceneflow_perception.stream.calibration_files.formats import parse_rig
from sceneflow_perception.stream.calibration_files.rig import Rig, RigCamera
from sceneflow_perception.stream.calibration_files.values import (
    MAX_SENSOR_DISTANCE,
    load_document,
    parse_lidar_to_camera,
)

__all__ = ["MAX_SENSOR_DISTANCE", "Rig", "RigCamera", "parse_lidar_to_camera", "read_rig", "rig_files"]

_MAX_FILE_BYTES = 100_000
_IN_A_FOLDER = "calib.json", "sensors_calibration.yaml", "sensor_kit_calibration.yaml"
_YAML_KEYS = re.compile("camera_matrix|CameraMat|CameraExtrinsicMat|intrinsics")


def read_rig(setting: str | Path) -> Rig:
    """From the `calibration` setting: a file, a folder, FILE:camN, or nothing."""
    if not setting:
        return Rig()
    path, chosen = _split(setting)
    if not path.exists():
        raise SceneFlowError(f"the calibration file {path} does not exist; check the `calibration` setting")
    files = [file for name in _IN_A_FOLDER if (file := path / name).is_file()] if path.is_dir() else [path]
    rigs = [_read_file(file) for file in files] or [_read_kitti(path)]
    if chosen and chosen not in rigs[0].cameras:
        raise SceneFlowError(f"{path} has no {chosen}; leave :{chosen} out, or name one of a Kalibr file's cameras")
    links = {child: link for rig in rigs for child, link in rig.links.items()}
    return replace(rigs[0], links=links, path=path, chosen=chosen)


def rig_files(setting: str | Path) -> list[Path]:
    """The files that `read_rig` reads, or would if they were there."""
    path, _ = _split(setting)
    return [*calibration_files(path).values(), *(path / name for name in _IN_A_FOLDER if path.is_dir())]


def _split(setting: str | Path) -> tuple[Path, str]:
    named = re.fullmatch(r"(.+):(cam\d+)", str(setting))
    return Path(named[1] if named else setting).expanduser(), named[2] if named else ""


def _read_file(path: Path) -> Rig:
    if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
        raise SceneFlowError(f"{path} is too large, or no ordinary file; check the `calibration` setting")
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data), "replace")
    if path.suffix.lower() not in (".yaml", ".yml", ".json") and not _YAML_KEYS.search(text):
        return _read_kitti(path)
    try:
        return parse_rig(load_document(text))
    except SceneFlowError as error:
        raise SceneFlowError(f"{path}: {error}") from error


def _read_kitti(path: Path) -> Rig:
    kitti = read_kitti_calibration(path)
    calibration = Calibration("", kitti.size, kitti.camera(1, 1).matrix, np.eye(4))
    return Rig({"camera": RigCamera(calibration, calibration)}, kitti.lidar_to_camera)

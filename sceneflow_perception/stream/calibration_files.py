"""Calibration that users give in place of CameraInfo and TF: a file, and the `lidar_to_camera` setting."""

import difflib
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.kitti_calibration import read_kitti_calibration
from sceneflow_perception.stream.calibration import Calibration, as_rotation, from_matrices

MAX_SENSOR_DISTANCE = 30.0  # metres between the sensors of one vehicle
_MAX_FILE_BYTES = 100_000
# camera_calibration's key, the key in a saved CameraInfo message, and the number of values.
_MATRICES = (
    ("camera_matrix", "k", 9),
    ("distortion_coefficients", "d", None),
    ("rectification_matrix", "r", 9),
    ("projection_matrix", "p", 12),
)
_OTHER_KEYS = ("image_width", "image_height", "distortion_model")


def read_calibration(path: Path, *, rectified: bool) -> tuple[Calibration, np.ndarray | None]:
    """The camera, and the 4×4 from the LiDAR to it where the file has one."""
    if not path.exists():
        raise SceneFlowError(f"the calibration file {path} does not exist; check the `calibration` setting")
    if path.is_file():
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise SceneFlowError(f"{path} is too large to be a calibration file; check the `calibration` setting")
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data), "replace")
        if path.suffix.lower() in (".yaml", ".yml", ".json") or "camera_matrix" in text:
            try:
                return _from_yaml(text, rectified), None
            except SceneFlowError as error:
                raise SceneFlowError(f"{path}: {error}") from error
    kitti = read_kitti_calibration(path)
    return Calibration("", kitti.size, kitti.camera(1, 1).matrix, np.eye(4)), kitti.lidar_to_camera


def parse_lidar_to_camera(value: str | Sequence[float]) -> np.ndarray | None:
    """A rigid 4×4 from 16 numbers, or the 12 of its top rows, in a sequence or in text. None if there are none."""
    numbers = _numbers(value, "lidar_to_camera")
    if len(numbers) == 0:
        return None
    if len(numbers) not in (12, 16):
        raise SceneFlowError(f"lidar_to_camera needs the 16 numbers of a 4x4 matrix, row by row, got {len(numbers)}")
    matrix = numbers.reshape(-1, 4)
    if len(matrix) == 4 and not np.allclose(matrix[3], [0, 0, 0, 1], atol=1e-6):
        raise SceneFlowError("the last row of lidar_to_camera must be 0 0 0 1; give the matrix row by row")
    if not (distance := np.linalg.norm(matrix[:3, 3])) <= MAX_SENSOR_DISTANCE:
        raise SceneFlowError(f"lidar_to_camera puts the sensors {distance:.0f} m apart; give metres, not millimetres")
    return rigid.compose(as_rotation(matrix[:3, :3], "the top left 3x3 of lidar_to_camera"), matrix[:3, 3])


def _from_yaml(text: str, rectified: bool) -> Calibration:
    entries = _load_yaml(text)
    _refuse_misspelt(entries)
    matrices = []
    for key, short, count in _MATRICES:
        value = entries.get(key, entries.get(short, ""))
        numbers = _numbers(value.get("data", "missing") if isinstance(value, dict) else value, f"the data of {key}")
        if count and len(numbers) not in (0, count):
            raise SceneFlowError(f"{key} needs {count} numbers, got {len(numbers)}")
        matrices.append(numbers if len(numbers) else np.zeros(count or 0))
    k, d, r, p = matrices
    if not (k.any() or p.any()):
        raise SceneFlowError("no camera_matrix; expected the YAML file that ROS's camera_calibration writes")
    size = _numbers([entries.get(f"image_{side}", entries.get(side, "")) for side in ("width", "height")], "the size")
    calibration = from_matrices(k, d, r, p, str(entries.get("distortion_model", "")), rectified=rectified)
    return replace(calibration, size=(int(size[0]), int(size[1])) if len(size) == 2 and size.all() else None)


def _load_yaml(text: str) -> dict[str, Any]:
    """Every value as text. The base loader ignores tags, such as OpenCV's, and builds no objects."""
    text = re.sub(r"\A%YAML.*", "", text).replace("\xa0", " ").expandtabs(2)
    try:
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            raise SceneFlowError("YAML aliases are not supported; write the numbers out")
        document = next(yaml.load_all(text, yaml.BaseLoader), None)
    except yaml.YAMLError as error:
        raise SceneFlowError(f"not valid YAML: {' '.join(str(error).split())}") from error
    return {str(key).lower(): value for key, value in document.items()} if isinstance(document, dict) else {}


def _refuse_misspelt(entries: dict[str, Any]) -> None:
    """An optional key with a typing mistake would silently give another camera."""
    missing = [key for key in (*(key for key, _, _ in _MATRICES), *_OTHER_KEYS) if key not in entries]
    for key in entries:
        if similar := difflib.get_close_matches(key, missing, 1, cutoff=0.85):
            raise SceneFlowError(f"unknown key {key!r}; did you mean {similar[0]}?")


def _numbers(value: Any, what: str) -> np.ndarray:
    """The numbers in text or in nested sequences, whatever brackets and separators stand between them."""
    text = value if isinstance(value, str) else str(np.array(value, object).tolist())
    try:
        numbers = np.array([float(word) for word in re.split(r"[\s,;\[\]()'\"]+", text.replace("−", "-")) if word])
    except ValueError as error:
        raise SceneFlowError(f"{what} must be numbers: {error}") from error
    if not np.isfinite(numbers).all():
        raise SceneFlowError(f"{what} must be finite numbers")
    return numbers

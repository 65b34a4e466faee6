"""Names, numbers and rigid transforms, as tools write them and as people type them."""

import difflib
import re
from collections.abc import Collection, Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml
from scipy.spatial.transform import Rotation

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.stream.calibration import as_rotation

MAX_SENSOR_DISTANCE = 30.0  # metres between the sensors of one vehicle
_MAX_ROW = 64  # values in a list; with the limit on nesting, this bounds what YAML's aliases can unfold to


class Section:
    """A mapping in a calibration file, whatever the case of its keys. Any other value counts as an empty one."""

    def __init__(self, value: Any, name: str = "") -> None:
        self.name = name
        self.entries: dict[str, Any] = value if isinstance(value, dict) else {}
        self._values = {key.lower(): each for key, each in self.entries.items()}

    def __contains__(self, key: str) -> bool:
        return key.lower() in self._values

    def __getitem__(self, key: str) -> "Section":
        return Section(self._values.get(key.lower()), self.label(key))

    def label(self, key: str) -> str:
        return f"{self.name}.{key}" if self.name else key

    def sections(self) -> dict[str, "Section"]:
        return {key: self[key] for key, value in self.entries.items() if isinstance(value, dict)}

    def text(self, key: str) -> str:
        value = self._values.get(key.lower(), "")
        return value.strip() if isinstance(value, str) else ""

    def numbers(self, key: str, *counts: int) -> np.ndarray:
        """A number, a list, a list of rows, or a matrix with `data`. An absent key gives none."""
        value = self._values.get(key.lower(), "")
        found = numbers(value.get("data", "missing") if isinstance(value, dict) else value, self.label(key))
        if counts and len(found) not in counts:
            raise SceneFlowError(
                f"{self.label(key)} needs {max(counts)} number{'s' * (max(counts) > 1)}, got {len(found)}"
            )
        return found

    def scalars(self, *keys: str) -> np.ndarray:
        return np.concatenate([self.numbers(key, 1) for key in keys])

    def refuse_misspelt(self, *known: str) -> None:
        """An optional key with a typing mistake would silently give another camera."""
        spelt = {key.lower(): key for key in known}
        missing = [key for key in spelt if key not in self]
        for key in (key for key in self.entries if key.lower() not in spelt):
            if similar := difflib.get_close_matches(key.lower(), missing, 1, cutoff=0.85):
                raise SceneFlowError(f"unknown key {self.label(key)!r}; did you mean {spelt[similar[0]]}?")


class _Loader(yaml.BaseLoader):
    """Keeps every value as text, ignores tags such as OpenCV's, and builds no objects."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping, keys = super().construct_mapping(node, deep), [key.value for key, _ in node.value]
        if len(mapping) < len(keys):
            raise SceneFlowError(f"the key {max(keys, key=keys.count)!r} is given twice; keep one")
        return Section(mapping.pop("<<", None)).entries | mapping


def load_document(text: str) -> Section:
    # OpenCV's "%YAML:1.0" is not valid YAML.
    text = re.sub(r"(?m)^%YAML[: ]*[0-9.]*", "", text).replace("\xa0", " ").expandtabs(2)
    try:
        if "<opencv_storage" in text:
            return Section(_from_xml(ElementTree.fromstring(text.strip())))
        return Section(next(yaml.load_all(text, _Loader), None))
    except (yaml.YAMLError, ElementTree.ParseError, RecursionError) as error:
        raise SceneFlowError(f"not valid YAML, JSON or XML: {' '.join(str(error).split())}") from error


def _from_xml(element: ElementTree.Element) -> Any:
    return {child.tag: _from_xml(child) for child in element} or (element.text or "").strip().strip('"')


def numbers(value: Any, what: str) -> np.ndarray:
    """The numbers in text or in a sequence of rows, whatever brackets and separators stand between them."""
    try:
        words = re.split(r"[\s,;\[\]()'\"]+", _flattened(value, depth=2).replace("−", "-"))
        found = np.array([float(word) for word in words if word])
    except ValueError as error:
        raise SceneFlowError(f"{what} must be numbers: {error}") from error
    if not np.isfinite(found).all():
        raise SceneFlowError(f"{what} must be finite numbers")
    return found


def _flattened(value: Any, depth: int) -> str:
    if isinstance(value, str) or not isinstance(value, Collection):
        return str(value)
    if depth == 0 or len(value) > _MAX_ROW or isinstance(value, dict):
        raise ValueError("expected a list, or a list of rows")
    return " ".join(_flattened(each, depth - 1) for each in value)


def rigid_transform(values: np.ndarray, what: str) -> np.ndarray:
    """A 4×4 from its 16 numbers, the 12 of its top rows, or x y z qx qy qz qw."""
    if len(values) == 7:
        if abs((length := np.linalg.norm(values[3:])) - 1) > 0.02:
            raise SceneFlowError(f"the quaternion of {what} has length {length:.3g}, not 1; give x y z qx qy qz qw")
        matrix = rigid.compose(Rotation.from_quat(values[3:]).as_matrix(), values[:3])
    elif len(values) in (12, 16):
        matrix = values.reshape(-1, 4)
    else:
        raise SceneFlowError(
            f"{what} needs the 16 numbers of a 4x4 matrix, row by row, or x y z qx qy qz qw, got {len(values)}"
        )
    if len(matrix) == 4 and not np.allclose(matrix[3], [0, 0, 0, 1], atol=1e-6):
        raise SceneFlowError(f"the last row of {what} must be 0 0 0 1; give the matrix row by row")
    if not (distance := np.linalg.norm(matrix[:3, 3])) <= MAX_SENSOR_DISTANCE:
        raise SceneFlowError(f"{what} puts the sensors {distance:.0f} m apart; give metres, not millimetres")
    return rigid.compose(as_rotation(matrix[:3, :3], f"the top left 3x3 of {what}"), matrix[:3, 3])


def parse_lidar_to_camera(value: str | Sequence[float]) -> np.ndarray | None:
    """The setting's 4×4, from a sequence or from text. None if it is empty."""
    values = numbers(value, "lidar_to_camera")
    return rigid_transform(values, "lidar_to_camera") if len(values) else None

"""Tracked objects as the rows of `~/objects`, and back."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from sceneflow_perception.frames import MovingObject

_CENTRE, _SIZE, _VELOCITY = ["x", "y", "z"], ["length", "width", "height"], ["vx", "vy", "vz"]
_QUATERNION = ["qx", "qy", "qz", "qw"]
_COVARIANCE = [["var_vx", "cov_vxy", "cov_vxz"], ["cov_vxy", "var_vy", "cov_vyz"], ["cov_vxz", "cov_vyz", "var_vz"]]
_FIELDS = [*_CENTRE, *_SIZE, "yaw", *_VELOCITY, "var_vx", "var_vy", "cov_vxy", "age", "time_to_collision", "id"]
_FIELDS += ["var_vz", "cov_vxz", "cov_vyz", *_QUATERNION]  # for frames whose z is not up, such as a camera's
_ATTRIBUTES: dict[str, ArrayLike] = {
    "centre": _CENTRE,
    "size": _SIZE,
    "velocity": _VELOCITY,
    "velocity_covariance": _COVARIANCE,
}
_ATTRIBUTES |= {name: name for name in ("id", "yaw", "age", "time_to_collision")}
OBJECT_TYPE = np.dtype([(name, "<u4" if name == "id" else "<f4") for name in _FIELDS])
FAR_OBJECT_TYPE = np.dtype([(name, "<f8" if name in _CENTRE else OBJECT_TYPE[name]) for name in _FIELDS], align=True)
_FAR = 2.0**17  # metres, from where float32 is coarser than a centimetre: all of UTM, and none of an MGRS square


def object_rows(objects: Sequence[MovingObject], sensor: np.ndarray) -> np.ndarray:
    """A structured array of OBJECT_TYPE, or of FAR_OBJECT_TYPE if the `sensor` is far from their frame's origin."""
    rows = np.zeros(len(objects), FAR_OBJECT_TYPE if np.abs(sensor).max() >= _FAR else OBJECT_TYPE)

    def fill(names: ArrayLike, values: ArrayLike) -> None:
        for name, column in zip(np.ravel(names), np.reshape(values, (len(rows), -1)).T, strict=True):
            rows[name] = column

    if objects:
        fill(_QUATERNION, Rotation.from_matrix(np.array([each.rotation for each in objects])).as_quat())
        for attribute, names in _ATTRIBUTES.items():
            fill(names, [getattr(each, attribute) for each in objects])
    return rows


def objects_from_rows(rows: np.ndarray) -> list[MovingObject]:
    def vector(row: np.void, names: list[str]) -> np.ndarray:
        return np.array([row[name] for name in names], np.float64)

    return [
        MovingObject(
            id=int(row["id"]),
            centre=vector(row, _CENTRE),
            velocity=vector(row, _VELOCITY),
            velocity_covariance=np.stack([vector(row, names) for names in _COVARIANCE]),
            size=vector(row, _SIZE),
            rotation=Rotation.from_quat(vector(row, _QUATERNION)).as_matrix(),
            age=float(row["age"]),
            time_to_collision=float(row["time_to_collision"]),
        )
        for row in rows
    ]

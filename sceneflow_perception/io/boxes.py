"""Labelled 3D boxes, whatever file they came from."""

import re
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from sceneflow_perception.geometry import rigid

VEHICLE, CYCLIST, PERSON, OTHER = "vehicle", "cyclist", "person", "other"
_NAMES = {  # those of KITTI, Argoverse 2 and common labelling tools
    VEHICLE: "car van truck bus tram trailer regular_vehicle large_vehicle box_truck truck_cab vehicular_trailer "
    "articulated_bus school_bus railed_vehicle",
    CYCLIST: "bicycle bicyclist motorcycle motorcyclist wheeled_rider wheeled_device",
    PERSON: "pedestrian person_sitting official_signaler stroller wheelchair",
    OTHER: "misc dontcare ignore bollard construction_barrel construction_cone sign stop_sign message_board_trailer "
    "mobile_pedestrian_crossing_sign traffic_light_trailer",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}


def kind_of(name: str) -> str:
    """The class that a data set's name is scored under. An unknown name, such as trolley, is a class of its own."""
    name = "_".join(re.findall(r"[^\W_]+", name.lower()))
    return _KINDS.get(name, name)


def kind_by_size(size: np.ndarray) -> str:
    """For boxes that come without a class."""
    length, width, height = max(size[:2]), min(size[:2]), size[2]
    return PERSON if length < 1.3 and height > 1.2 else VEHICLE if length > 3 and width > 1.4 else "object"


@dataclass(frozen=True, eq=False)
class Box:
    track: str
    kind: str
    pose: np.ndarray
    """4×4 from the box's own axes, which start at its centre and point ahead, left and up."""
    size: np.ndarray
    """Length, width and height in metres."""
    velocity: np.ndarray = field(default_factory=lambda: np.full(3, np.nan))
    """m/s over the ground."""
    yaw_rate: float = 0.0
    confirmed: bool | None = None
    """Whether its motion is real, if that is known. The boxes of some parked cars drift."""

    @property
    def centre(self) -> np.ndarray:
        return self.pose[:3, 3]

    @property
    def speed(self) -> float:
        """Along the ground: the height of a distant box is its least certain part."""
        return float(np.linalg.norm(self.velocity @ self.pose[:3, :2]))

    @property
    def corners(self) -> np.ndarray:
        """8×3. Neighbours' indices differ in one bit."""
        return rigid.apply(self.pose, np.array(list(product((-0.5, 0.5), repeat=3))) * self.size)

    def contains(self, local: np.ndarray, margin: float | np.ndarray) -> np.ndarray:
        """Whether N×3 points in the box's own axes lie within `margin` of it."""
        inside = np.abs(local) <= self.size / 2 + margin
        return inside[:, 0] & inside[:, 1] & inside[:, 2]

    def velocities(self, points: np.ndarray) -> np.ndarray:
        """Of N×3 points on it."""
        return self.velocity + np.cross(self.yaw_rate * self.pose[:3, 2], points - self.centre)

    def transformed(self, transform: np.ndarray) -> "Box":
        return replace(self, pose=transform @ self.pose, velocity=transform[:3, :3] @ self.velocity)


class PointIndex:
    """N×3 points sorted along x, so that each of a crowd's boxes looks at few of them."""

    def __init__(self, points: np.ndarray) -> None:
        self.points, self._order = points, np.argsort(points[:, 0])
        self._x, self._y, self._z = (points[:, axis].take(self._order) for axis in range(3))

    def rows(self, box: Box, margin: float | np.ndarray, clearance: float = -np.inf) -> np.ndarray:
        """Those within `margin` of the box, and over `clearance` above its floor."""
        reach = np.abs(box.pose[:3, :3]) @ (box.size / 2 + margin) + 0.01
        low, high = np.array([box.centre - reach, box.centre + reach], self._x.dtype)
        slab = slice(*self._x.searchsorted([low[0], high[0]]))
        y, z = self._y[slab], self._z[slab]
        near = np.sort(self._order[slab][(y >= low[1]) & (y <= high[1]) & (z >= low[2]) & (z <= high[2])])
        local = rigid.apply(rigid.invert(box.pose), self.points.take(near, 0))
        return near[box.contains(local, margin) & (local[:, 2] > clearance - box.size[2] / 2)]


def upright(centre: np.ndarray, yaw: float) -> np.ndarray:
    """The pose of a box in a frame whose z is up."""
    return rigid.from_vectors(np.array([0, 0, yaw]), centre)


@dataclass
class FrameLabels:
    boxes: dict[str, Box] = field(default_factory=dict)
    """By track."""
    ignored: list[np.ndarray] = field(default_factory=list)
    """Left, top, right and bottom of image regions whose objects were not labelled."""
    frame_id: str = ""
    """The boxes' TF frame, if it is not the cloud's."""

"""What scenes are made of: convex, textured parts. World axes are x forward, y left and z up, in metres."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike


class Shape(IntEnum):
    """Solids inside the cube [-1, 1]³. Each is what six planes and one quadric have in common."""

    BOX = 0
    BALL = 1
    CYLINDER = 2
    ROUNDED = 3
    CABIN = 4
    ROOF = 5


_CUBE = [(1, 0, 0, 1), (-1, 0, 0, 1), (0, 1, 0, 1), (0, -1, 0, 1), (0, 0, 1, 1), (0, 0, -1, 1)]
_CABIN = [(1, 0, 0.26, 0.74), (-1, 0, 0.16, 0.84), (0, 1, 0.09, 0.91), (0, -1, 0.09, 0.91), *_CUBE[4:]]
_ROOF = [*_CUBE[:2], (0, 1, 0.5, 0.5), (0, -1, 0.5, 0.5), *_CUBE[4:]]
PLANES = np.array([_CUBE, _CUBE, _CUBE, _CUBE, _CABIN, _ROOF], np.float64)
"""For each shape, 6×(n, c) with n·p ≤ c inside."""
QUADRICS = np.array([(0, 0, 0), (1, 1, 1), (1, 1, 0), (0.84, 0.52, 0.46), (0, 0, 0), (0, 0, 0)], np.float64)
"""For each shape, the w with |w∘p| ≤ 1 inside."""


class Material(IntEnum):
    """How a part is painted. `materials` says what the `style` of each means."""

    PLAIN = 0
    ROAD = 1
    PAVEMENT = 2
    FACADE = 3
    FOLIAGE = 4
    BODYWORK = 5
    GLAZING = 6
    WHEEL = 7
    PATTERN = 8
    BLANK = 9


def placement(x: float = 0, y: float = 0, z: float = 0, yaw: float = 0) -> np.ndarray:
    """The 4×4 pose of something upright."""
    cos, sin = math.cos(yaw), math.sin(yaw)
    return np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, z], [0, 0, 0, 1]], np.float64)


@dataclass(frozen=True, eq=False)
class Parts:
    """N parts, one a row."""

    pose: np.ndarray
    """N×4×4 from each part's own axes, which start at its centre."""
    half_size: np.ndarray
    shape: np.ndarray
    material: np.ndarray
    colour: np.ndarray
    """N×3 linear reflectance."""
    style: np.ndarray
    """N×4 settings of the material."""
    instance: np.ndarray
    """N ids of the vehicle, person or object that each part belongs to; 0 for scenery."""

    @classmethod
    def join(cls, groups: Iterable["Parts"]) -> "Parts":
        groups = list(groups)
        return cls(*(np.concatenate([getattr(group, field.name) for group in groups]) for field in fields(cls)))

    def where(self, chosen: np.ndarray) -> "Parts":
        return Parts(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def moved(self, motion: np.ndarray) -> "Parts":
        """After one 4×4 motion, or one for each part."""
        return replace(self, pose=motion @ self.pose)

    def named(self, instance: int) -> "Parts":
        return replace(self, instance=np.full_like(self.instance, instance))


Mover = Callable[[float], Parts]
"""Takes a time in seconds to parts in the world."""


class Model:
    """Collects parts."""

    def __init__(self) -> None:
        self._rows: list[tuple] = []

    def add(
        self,
        shape: Shape,
        at: Sequence[float] | np.ndarray,
        size: ArrayLike,
        colour: ArrayLike,
        material: Material = Material.PLAIN,
        style: Sequence[float] = (),
    ) -> None:
        """Add a part of a full `size`, `at` a 4×4 pose or upright at (x, y, z)."""
        pose = at if len(at) == 4 else placement(*at)
        settings = (*style, 0.0, 0.0, 0.0, 0.0)[:4]
        self._rows.append((pose, np.multiply(size, 0.5), shape, material, np.full(3, colour, float), settings, 0))

    def parts(self) -> Parts:
        return Parts(*(np.array(column) for column in zip(*self._rows, strict=True)))

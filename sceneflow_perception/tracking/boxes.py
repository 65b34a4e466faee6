"""Upright boxes in the level frame, and those that enclose groups of points."""

from typing import NamedTuple

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.tracking.detections import Axes, Detections

SLIPS = np.radians(np.arange(-24, 25, 2.0))  # between a vehicle's sides and its measured velocity
SLIP_COST = 0.1  # metres from the sides that a radian of it is worth
OUTLINE_SAMPLES = 80
OUTLINED = 1.5  # metres; what is smaller has no sides to go by

_TURNS = np.exp(1j * SLIPS)


class Box(NamedTuple):
    centre: complex
    """x + iy."""
    heading: complex
    """Of length 1. A vector divided by it is in the box's axes: along + i·across."""
    z: float
    length: float
    width: float
    height: float


BOX = np.dtype(list(Box.__annotations__.items()))


def enclose(found: Detections, rows: np.ndarray, owners: np.ndarray, headings: list[complex]) -> list[tuple[Box, int]]:
    """For each heading, the box of the `rows` that it owns, and how many they are. An owner of -1 is none."""
    boxes, counts = np.zeros(len(headings), BOX), np.zeros(len(headings), np.intp)
    boxes["heading"], grouped = headings, np.empty((len(rows), 3), np.float32)
    _group(found.points.ravel(), found.axes, rows, owners, counts, np.empty_like(counts), grouped)
    # With a range error, the points are a sheet that faces the sensor, and do not tell the sides.
    _enclose(grouped, counts, np.inf if found.range_error else OUTLINED, boxes)
    return list(zip(map(Box._make, boxes.tolist()), counts.tolist(), strict=True))


@helper
def coordinate(axis: tuple[float, ...], points: np.ndarray, row: int) -> float:
    """The coordinate of one of the flattened points."""
    x, y, z = points[np.uintp(3 * row)], points[np.uintp(3 * row + 1)], points[np.uintp(3 * row + 2)]
    return axis[0] * x + axis[1] * y + axis[2] * z


@kernel
def _group(
    points: np.ndarray,
    axes: Axes,
    rows: np.ndarray,
    owners: np.ndarray,
    counts: np.ndarray,
    places: np.ndarray,
    grouped: np.ndarray,
) -> None:
    """A counting sort of the levelled points by owner."""
    for owner in owners:
        if owner >= 0:
            counts[np.uintp(owner)] += 1
    total = 0
    for owner in range(len(counts)):
        places[owner], total = total, total + counts[owner]
    for n in range(len(rows)):
        if owners[n] >= 0:
            row, place = rows[n], places[np.uintp(owners[n])]
            for axis in range(3):
                grouped[np.uintp(place), axis] = coordinate(axes[axis], points, row)
            places[np.uintp(owners[n])] += 1


@kernel
def _enclose(points: np.ndarray, counts: np.ndarray, outlined: float, boxes: np.ndarray) -> None:
    """A box that is larger than `outlined` is turned so that its points hug two sides."""
    end = 0
    for n in range(len(boxes)):
        box, start, end = boxes[n], end, end + counts[n]
        sample, heading = range(start, end, counts[n] // OUTLINE_SAMPLES + 1), box.heading
        _bound(points, sample, heading, box)
        best, least = heading, 1e9
        for k in range(len(SLIPS) if max(box.length, box.width) > outlined else 0):
            _bound(points, sample, heading * _TURNS[k], box)
            cost = 0.0
            for row in sample:
                cost -= gap(box, points[row, 0], points[row, 1])
            cost = cost / len(sample) + SLIP_COST * abs(SLIPS[k])
            if cost < least:
                best, least = box.heading, cost
        _bound(points, range(start, end, 1), best, box)


@helper
def gap(box: Box, x: float, y: float) -> float:
    """Metres from a point to the nearest side's line; negative inside."""
    x, y, cos, sin = x - box.centre.real, y - box.centre.imag, box.heading.real, box.heading.imag
    return max(abs(cos * x + sin * y) - box.length / 2, abs(cos * y - sin * x) - box.width / 2)


@helper
def _bound(points: np.ndarray, rows: range, heading: complex, box: np.record) -> None:
    back = right = bottom = 1e9
    front = left = top = -1e9
    for row in rows:
        x, y, z = points[np.uintp(row), 0], points[np.uintp(row), 1], points[np.uintp(row), 2]
        along, across = heading.real * x + heading.imag * y, heading.real * y - heading.imag * x
        back, right, bottom = min(back, along), min(right, across), min(bottom, z)
        front, left, top = max(front, along), max(left, across), max(top, z)
    box.centre, box.heading, box.z = complex(back + front, right + left) * heading * 0.5, heading, (bottom + top) / 2
    box.length, box.width, box.height = front - back, left - right, top - bottom

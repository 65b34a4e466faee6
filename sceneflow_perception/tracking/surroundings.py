"""The points in and around the tracks' boxes, whatever their verdicts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.frames import STATIC
from sceneflow_perception.tracking.boxes import BOX, Box, coordinate, gap
from sceneflow_perception.tracking.detections import Axes, Detections

SKIN, REACH = 0.15, 0.5  # metres around a box that count as in it, and as around it
ANKLE = 0.25  # metres above a box's bottom, below which points may be ground
CELLS = 128  # a side of the grid of square metres, which wraps around
FAR = np.float32(2**12)  # metres; with this added, truncating rounds down


class Census(NamedTuple):
    """How many points are nearest to one box."""

    around: int
    inside: int
    static_around: int
    static_inside: int


class Surroundings:
    def __init__(self, boxes: Sequence[Box], found: Detections) -> None:
        records, count = np.array(boxes, BOX), len(found.points)
        radii = [min((each.length + each.width) / 2 + 2 * REACH, CELLS / 2 - 1) for each in boxes]
        cells = np.zeros(CELLS**2, np.int32)
        links = np.empty((sum(int(2 * each + 2) ** 2 for each in radii) + 1, 2), np.int32)
        _link(records, np.array(radii), cells, links)
        rows, places, counts = np.empty(count, np.intp), np.empty(count, np.int32), np.zeros((len(boxes), 4), np.intp)
        points = found.points.ravel()
        count = _sift(points, found.axes, found.labels, cells, rows, places)
        count = _nearest(points, found.axes, found.labels, found.verdicts, records, links, rows[:count], places, counts)
        self.rows, self._places, self._labels = rows[:count], places[:count], found.labels
        """The points that belong to a mover, or are in or around a box."""
        self.censuses = list(map(Census._make, counts.tolist()))

    def owners(self, track_of: list[int], claimants: list[bool], traders: list[bool]) -> np.ndarray:
        """The track of each of `rows`, or -1. A mover's points are its track's, but for two rules.

        `claimants` take all in their boxes, and `traders` each other's nearer points.
        """
        owners, rights = np.empty(len(self.rows), np.int32), np.array([[*claimants, False], [*traders, False]])
        _share_out(self.rows, self._places, self._labels, np.array([*track_of, -1]), rights, owners)
        return owners


@helper
def _cell(x: int, y: int) -> int:
    return (x & (CELLS - 1)) * CELLS + (y & (CELLS - 1))


@kernel
def _link(boxes: np.ndarray, radii: np.ndarray, cells: np.ndarray, links: np.ndarray) -> None:
    """For each cell, a chain of `links`: (a box near it, the next link or 0)."""
    count = 0
    for n in range(len(boxes)):
        middle, radius = boxes[n].centre, radii[n]
        for x in range(int(middle.real - radius + FAR), int(middle.real + radius + FAR) + 1):
            for y in range(int(middle.imag - radius + FAR), int(middle.imag + radius + FAR) + 1):
                if gap(boxes[n], x - FAR + 0.5, y - FAR + 0.5) < REACH + 0.71:
                    count, cell = count + 1, _cell(x, y)
                    links[count, 0], links[count, 1], cells[cell] = n, cells[cell], count


@kernel
def _sift(
    points: np.ndarray, axes: Axes, labels: np.ndarray, cells: np.ndarray, rows: np.ndarray, places: np.ndarray
) -> int:
    """The rows that have a label or a box near their cell, and the first link of each. One loop would not be SIMD."""
    for row in range(len(labels)):
        x, y = coordinate(axes[0], points, row), coordinate(axes[1], points, row)
        places[row] = _cell(np.int32(x + FAR), np.int32(y + FAR)) if abs(x) + abs(y) < FAR else 0
    count = 0
    for row in range(len(labels)):
        link = cells[np.uint32(places[row])]
        if link or labels[row] >= 0:
            rows[count], places[count], count = row, link, count + 1
    return count


@kernel
def _nearest(
    points: np.ndarray,
    axes: Axes,
    labels: np.ndarray,
    verdicts: np.ndarray,
    boxes: np.ndarray,
    links: np.ndarray,
    rows: np.ndarray,
    places: np.ndarray,
    counts: np.ndarray,
) -> int:
    """A place is twice the nearest box, plus 1 inside it. Of two that overlap, the one that holds a point deeper."""
    count = 0
    for at in range(len(rows)):
        row, link, place, least = rows[at], places[at], -2, REACH
        x, y, z = coordinate(axes[0], points, row), coordinate(axes[1], points, row), coordinate(axes[2], points, row)
        while link:
            n, link = links[np.uintp(link), 0], links[np.uintp(link), 1]
            box = boxes[np.uintp(n)]
            distance, rise = gap(box, x, y), z - box.z
            if rise <= ANKLE - box.height / 2:  # a mover's feet are at most around the box
                distance = max(distance, SKIN) if labels[row] >= 0 else REACH
            if distance < least and abs(rise) < box.height / 2 + REACH:
                place, least = 2 * n + (distance < SKIN), distance
        if place >= 0:
            counts[place >> 1, (place & 1) + 2 * (verdicts[row] == STATIC)] += 1
        if place >= 0 or labels[row] >= 0:
            rows[count], places[count], count = row, place, count + 1
    return count


@kernel
def _share_out(
    rows: np.ndarray, places: np.ndarray, labels: np.ndarray, tracks: np.ndarray, rights: np.ndarray, owners: np.ndarray
) -> None:
    for n in range(len(rows)):
        owner, holder, inside = tracks[labels[rows[n]]], places[n] >> 1, places[n] & 1
        owners[n] = holder if (rights[0, holder] & inside) | (rights[1, holder] & rights[1, owner]) else owner

"""The points in and around the tracks' boxes, whatever their verdicts."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.frames import STATIC
from sceneflow_perception.tracking.detections import Detections

SKIN, REACH = 0.15, 0.5  # metres around a box that count as in it, and as around it
ANKLE = 0.25  # metres above a box's bottom, below which points may be ground
CELLS = 128  # a side of the grid of square metres, which wraps around


@dataclass(frozen=True, eq=False)
class Surroundings:
    rows: np.ndarray
    """The points in or around any box."""
    holders: np.ndarray
    """The track of each one's nearest box."""
    inside: np.ndarray
    """Whether it is in that box."""
    held: np.ndarray
    """This and the rest are for each track: how many points it holds."""
    resting: np.ndarray
    """Whether most of them are static."""
    clear: np.ndarray
    """Whether little goes on outside the box, as a wall or a parked car would."""

    @classmethod
    def of(cls, tracks: np.ndarray, found: Detections) -> "Surroundings":
        rows, holders, gaps = near_boxes(tracks, found.points, found.labels, found.level)
        inside, static = gaps < SKIN, found.verdicts.take(rows) == STATIC
        counts = np.bincount(4 * holders + (inside + 2 * static.view(np.uint8)), minlength=4 * len(tracks))
        _, others, outside, resting = counts.reshape(-1, 4).T
        held = others + resting
        foreign = outside + resting * (tracks["still"] == 0)
        return cls(rows, holders, inside, held, resting > held / 2, foreign <= (held + outside - foreign) / 3)

    def claim(self, owners: np.ndarray, claimants: np.ndarray, traders: np.ndarray) -> None:
        """In the N points' `owners`, `claimants` take all in their boxes, and `traders` each other's nearer points."""
        taken = claimants.take(self.holders) & self.inside
        taken |= traders.take(self.holders) & np.append(traders, False).take(owners.take(self.rows))
        owners[self.rows[taken]] = self.holders[taken]


def near_boxes(
    tracks: np.ndarray, points: np.ndarray, labels: np.ndarray, level: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For N×3 points in the sensor's axes: (the rows within REACH of a box, the nearest box, metres to it)."""
    turns, halves = np.stack([np.cos(tracks["yaw"]), np.sin(tracks["yaw"])], 1), tracks["size"] / 2
    radii = np.minimum(np.hypot(halves[:, 0] + REACH, halves[:, 1] + REACH), CELLS / 2 - 1)
    cells, links = np.full(CELLS**2, -1, np.int32), np.empty((int(((2 * radii + 2) ** 2).sum()), 2), np.int32)
    rows, boxes, gaps = np.empty(len(points), np.intp), np.empty(len(points), np.intp), np.empty(len(points))
    centres = np.ascontiguousarray(tracks["centre"])
    _link(centres, radii, cells, links)
    labels, level = np.ascontiguousarray(labels, np.int32), np.ascontiguousarray(level)
    count = _nearest(points, labels, level, centres, turns, halves, cells, links, rows, boxes, gaps)
    return rows[:count], boxes[:count], gaps[:count]


@helper
def _cell(x: int, y: int) -> int:
    return (x & (CELLS - 1)) * CELLS + (y & (CELLS - 1))


@kernel
def _link(centres: np.ndarray, radii: np.ndarray, cells: np.ndarray, links: np.ndarray) -> None:
    """For each cell, a chain of `links`: (a box near it, the next link or -1)."""
    count = 0
    for box in range(len(centres)):
        for x in range(int(centres[box, 0] - radii[box]), int(centres[box, 0] + radii[box]) + 1):
            for y in range(int(centres[box, 1] - radii[box]), int(centres[box, 1] + radii[box]) + 1):
                links[count, 0], links[count, 1] = box, cells[_cell(x, y)]
                cells[_cell(x, y)], count = count, count + 1


@kernel
def _nearest(
    points: np.ndarray,
    labels: np.ndarray,
    level: np.ndarray,
    centres: np.ndarray,
    turns: np.ndarray,
    halves: np.ndarray,
    cells: np.ndarray,
    links: np.ndarray,
    rows: np.ndarray,
    boxes: np.ndarray,
    gaps: np.ndarray,
) -> int:
    """The gap is negative inside a box, so that of two that overlap, the one that holds a point deeper has it."""
    count = 0
    for row in range(len(points)):
        a, b, c = points[row, 0], points[row, 1], points[row, 2]
        x, y = level[0, 0] * a + level[0, 1] * b + level[0, 2] * c, level[1, 0] * a + level[1, 1] * b + level[1, 2] * c
        if not abs(x) + abs(y) < 1e6:  # a hole in the sweep
            continue
        link, least = cells[_cell(int(x), int(y))], REACH
        while link >= 0:
            box, link = links[link, 0], links[link, 1]
            dx, dy = x - centres[box, 0], y - centres[box, 1]
            dz = level[2, 0] * a + level[2, 1] * b + level[2, 2] * c - centres[box, 2]
            along, across = turns[box, 0] * dx + turns[box, 1] * dy, turns[box, 0] * dy - turns[box, 1] * dx
            gap = max(abs(along) - halves[box, 0], abs(across) - halves[box, 1])
            if dz <= ANKLE - halves[box, 2]:  # a mover's feet are at most around the box
                gap = max(gap, SKIN) if labels[row] >= 0 else REACH
            if gap < least and abs(dz) < halves[box, 2] + REACH:
                rows[count], boxes[count], gaps[count], least = row, box, gap, gap
        count += least < REACH
    return count

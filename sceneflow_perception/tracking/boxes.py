"""Upright boxes in the level frame: fitting them to points, and finding the points in them."""

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.sweep.clusters import Grouping
from sceneflow_perception.tracking.tracks import speeds, variances, vehicle_like

SLIP = np.radians(np.arange(-24, 25, 2.0))  # between a vehicle's sides and its measured velocity
SLIP_COST = 0.1  # metres from the sides that a radian of it is worth
OUTLINE_SAMPLES = 80
STEERING_SIGMAS = 4.0  # a velocity that is less sure gives no heading
OUTLINED = 1.5  # metres; what is smaller has no sides to go by
SWERVE = np.radians(40)  # after such a change of heading, the old size is along other axes
FACE = 0.4  # metres; a near side that is further from where it was expected is hidden
RELAXATION = 1.0  # seconds in which a small box forgets its size: people swing their limbs, meet and part
ANKLE = 0.25  # metres above a box's bottom, below which points may be ground
CELLS = 128  # a side of the grid of square metres, which wraps around


def local(vectors: np.ndarray, yaws: np.ndarray) -> np.ndarray:
    """…×2 or …×3 vectors in the axes of boxes with these yaws."""
    cos, sin, x, y = np.cos(yaws), np.sin(yaws), vectors[..., 0], vectors[..., 1]
    along = cos * x + sin * y
    result = np.empty((*along.shape, vectors.shape[-1]))
    result[..., 0], result[..., 1], result[..., 2:] = along, cos * y - sin * x, vectors[..., 2:]
    return result


def fit(tracks: np.ndarray, which: np.ndarray, points: np.ndarray, members: Grouping, dt: float) -> None:
    """Turn, grow and move some tracks' boxes so that each holds its `members` of N×3 points, and keeps its size."""
    seen = tracks[which]
    steered = speeds(seen) ** 2 > STEERING_SIGMAS**2 * variances(seen)
    yaws = np.where(steered | (seen["hits"] <= 1), np.arctan2(*seen["velocity"].T[1::-1]), seen["yaw"])
    low, high = np.empty((2, len(seen), 3))
    _enclose(points, members.rows, members.starts, members.sizes, yaws, low, high)
    extent, sure = high - low, seen["sure_size"]
    sure[np.abs(np.sin(yaws - seen["yaw"])) > np.sin(SWERVE), :2] = 0
    sure[:, :2] *= np.where(vehicle_like(seen), 1, np.exp(-dt / RELAXATION))[:, None]
    sure = np.maximum(sure, np.minimum(extent, seen["extent"]))
    size = np.maximum(sure, extent)
    # The side that faces the sensor is where it was measured, and the part that is hidden lies behind it.
    first, last = high - size / 2, low + size / 2
    centre = np.clip(local(seen["centre"], yaws), first, last)
    facing = np.where(low > 0, last, np.where(high < 0, first, centre))
    centre[:, :2] = np.where(np.abs(facing - centre) < FACE, facing, centre)[:, :2]
    seen["centre"], seen["yaw"], seen["count"], seen["unseen"] = local(centre, -yaws), yaws, members.sizes, 0
    seen["size"], seen["sure_size"], seen["extent"] = size, sure, extent
    tracks[which] = seen


@kernel
def _enclose(
    points: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    yaws: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> None:
    """Each group's bounds in its own axes. A large one's yaw is turned so that its points hug two sides."""
    for n in range(len(starts)):
        own = rows[starts[n] : starts[n] + sizes[n]]
        _bounds(points, own, yaws[n], low[n], high[n])
        if max(high[n, 0] - low[n, 0], high[n, 1] - low[n, 1]) < OUTLINED:
            continue
        heading, least, step = yaws[n], 1e9, len(own) // OUTLINE_SAMPLES + 1
        for slip in SLIP:
            _bounds(points, own[::step], heading + slip, low[n], high[n])
            cos, sin, cost = np.cos(heading + slip), np.sin(heading + slip), 0.0
            for row in own[::step]:
                x, y = cos * points[row, 0] + sin * points[row, 1], cos * points[row, 1] - sin * points[row, 0]
                cost += min(x - low[n, 0], high[n, 0] - x, y - low[n, 1], high[n, 1] - y)
            cost = cost / len(own[::step]) + SLIP_COST * abs(slip)
            if cost < least:
                least, yaws[n] = cost, heading + slip
        _bounds(points, own, yaws[n], low[n], high[n])


@helper
def _bounds(points: np.ndarray, rows: np.ndarray, yaw: float, low: np.ndarray, high: np.ndarray) -> None:
    cos, sin = np.cos(yaw), np.sin(yaw)
    low[0] = low[1] = low[2] = 1e9
    high[0] = high[1] = high[2] = -1e9
    for row in rows:
        x, y, z = points[row, 0], points[row, 1], points[row, 2]
        along, across = cos * x + sin * y, cos * y - sin * x
        low[0], low[1], low[2] = min(low[0], along), min(low[1], across), min(low[2], z)
        high[0], high[1], high[2] = max(high[0], along), max(high[1], across), max(high[2], z)


def near_boxes(
    tracks: np.ndarray, points: np.ndarray, level: np.ndarray, reach: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For N×3 points in the sensor's axes: (the rows within `reach` of a box, the nearest box, metres to it)."""
    turns, halves = np.stack([np.cos(tracks["yaw"]), np.sin(tracks["yaw"])], 1), tracks["size"] / 2
    radii = np.minimum(np.hypot(halves[:, 0] + reach, halves[:, 1] + reach), CELLS / 2 - 1)
    cells, links = np.full(CELLS**2, -1, np.int32), np.empty((int(((2 * radii + 2) ** 2).sum()), 2), np.int32)
    rows, boxes, gaps = np.empty(len(points), np.intp), np.empty(len(points), np.intp), np.empty(len(points))
    centres = np.ascontiguousarray(tracks["centre"])
    _link(centres, radii, cells, links)
    count = _nearest(
        points, np.ascontiguousarray(level), centres, turns, halves, reach, cells, links, rows, boxes, gaps
    )
    return rows[:count], boxes[:count], gaps[:count]


@helper
def _cell(x: int, y: int) -> int:
    return (x & (CELLS - 1)) * CELLS + (y & (CELLS - 1))


@kernel
def _link(centres: np.ndarray, radii: np.ndarray, cells: np.ndarray, links: np.ndarray) -> None:
    """For each cell, a chain of `links`: (a box that may reach it, the next link or -1)."""
    count = 0
    for box in range(len(centres)):
        for x in range(int(centres[box, 0] - radii[box]), int(centres[box, 0] + radii[box]) + 1):
            for y in range(int(centres[box, 1] - radii[box]), int(centres[box, 1] + radii[box]) + 1):
                links[count, 0], links[count, 1] = box, cells[_cell(x, y)]
                cells[_cell(x, y)], count = count, count + 1


@kernel
def _nearest(
    points: np.ndarray,
    level: np.ndarray,
    centres: np.ndarray,
    turns: np.ndarray,
    halves: np.ndarray,
    reach: float,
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
        link, least = cells[_cell(int(x), int(y))], reach
        while link >= 0:
            box, link = links[link, 0], links[link, 1]
            dx, dy = x - centres[box, 0], y - centres[box, 1]
            dz = level[2, 0] * a + level[2, 1] * b + level[2, 2] * c - centres[box, 2]
            along, across = turns[box, 0] * dx + turns[box, 1] * dy, turns[box, 0] * dy - turns[box, 1] * dx
            gap = max(abs(along) - halves[box, 0], abs(across) - halves[box, 1])
            if gap < least and ANKLE - halves[box, 2] < dz < halves[box, 2] + reach:
                rows[count], boxes[count], gaps[count], least = row, box, gap, gap
        count += least < reach
    return count

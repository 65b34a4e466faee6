"""Which cells of the image show each mover. The LiDAR looks through windows, and gets nothing back from dark paint."""

from typing import NamedTuple

import cv2
import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN
from sceneflow_perception.geometry import rigid
from sceneflow_perception.rigid_scene.piecewise.alignment import thin
from sceneflow_perception.rigid_scene.piecewise.bodies import Bodies
from sceneflow_perception.rigid_scene.piecewise.dense import Dense, per_pixel, texture_error
from sceneflow_perception.rigid_scene.piecewise.nearest import nearest_seed
from sceneflow_perception.rigid_scene.piecewise.rigid_flow import FLOW_CELL, complete_depth, reprojection, rigid_flow
from sceneflow_perception.rigid_scene.piecewise.surface import CELL, Surface
from sceneflow_perception.rigid_scene.piecewise.view import View

OVERHANG, LIMB = 0.6, 0.3  # metres that a vehicle and a person may extend past their points
APART = 1.0  # metres in depth, beyond which another point is behind or in front of it
CLOSE, HOLE = 0.4, 0.6  # reaches: within the one a point shows what a cell is, and beyond the other a return is missing
MISALIGNMENT = 0.005  # radians between a real camera and LiDAR
VEHICLE, PEOPLE = 1.4, 1.9  # metres across the ground: the least of a vehicle, and the most of a few people
WINDOW = 0.7  # metres; what the LiDAR finds behind a smaller gap in a vehicle gets the depth of its outside
WALKER_HEIGHT, WALKER_SPEED = 1.5, 2.5  # metres and m/s
MIN_LIMBS = 16  # cells of a person's height, from which limbs are matched

# By how much a mover's flow may fit worse than the present one, in texture error.
LEAD_VEHICLE = 2.0  # within its outline, reflections and what is seen through the windows do not count
LEAD_OWN = 0.6
LEAD_INSIDE, LEAD_OUTSIDE, LEAD_SEEN, LEAD_GROUND = -0.2, -0.3, -0.2, -0.6  # the last two add to the others
LIMB_MARGIN = 0.05
# The present flow's error counts up to these, as what the next image hides fits no flow.
MAX_ERROR, MAX_COVERED_ERROR = 0.7, 0.3
MAX_SCORE, SMOOTHING, EDGE = 0.8, 5, 10.0  # of the guided filter: texture error, cells and grey levels


class _Candidate(NamedTuple):
    """A mover, in the cells around it."""

    body: int
    is_vehicle: bool
    corner: tuple[int, int]
    flow: np.ndarray
    inverse_depth: np.ndarray
    gap: np.ndarray
    """To its nearest point, in reaches. These two are on the surface's cells."""
    beyond: np.ndarray
    """Cells outside its points' convex hull."""


def draw_movers(dense: Dense, view: View, next_view: View, bodies: Bodies) -> np.ndarray | None:
    """Give each mover its cells of `dense`, the furthest first. Also give the margins for matching limbs, if any."""
    movers, counts_as_moving, has_limbs = bodies.movers(), bodies.counts_as_moving, False
    limb_margin, dt = (
        np.full(dense.margin.shape, np.inf, np.float32),
        (next_view.frame.stamp_ns - view.frame.stamp_ns) / 1e9,
    )
    depths = {body: view.surface.points[members, 2].min() for body, members in movers.items()}
    for body in sorted(movers, key=depths.__getitem__, reverse=True):
        mover, around, height = _candidate(view, bodies, body, movers[body], depths[body], dt)
        errors = (
            texture_error(view, next_view, flow, mover.corner) for flow in (mover.flow, dense.flow[around].copy())
        )
        lead, score = np.empty((2, *mover.beyond.shape), np.float32)
        _weigh(dense, view.surface, view.layout.on_ground, bodies.labels, mover, *errors, lead, score)
        taken = _guided(score, view.greys[1][around].astype(np.float32)) > 0
        _take(dense, bodies.labels, mover, lead, taken, MOVING if counts_as_moving[body] else STATIC)
        if not mover.is_vehicle and height >= MIN_LIMBS:
            limb_margin[around][taken], has_limbs = LIMB_MARGIN, True
        else:
            limb_margin[around][taken] = np.inf
    return limb_margin if has_limbs else None


def _candidate(
    view: View, bodies: Bodies, body: int, members: np.ndarray, depth: float, dt: float
) -> tuple[_Candidate, tuple[slice, slice], int]:
    """Also gives its part of the image, and its height in cells."""
    surface, motion = view.surface, bodies.motions[body]
    points = surface.points.take(thin(members, 200), 0)
    speed = np.linalg.norm(rigid.apply(motion - bodies.motions[0], points[len(points) // 2])) / dt
    is_vehicle = _is_vehicle(rigid.rotate(view.layout.level, points), float(speed))
    last = view.greys[1].shape[1] - 1, view.greys[1].shape[0] - 1
    cells = np.minimum((surface.pixels.take(members, 0) + 0.5) * (1 / FLOW_CELL), last).astype(np.int32)
    hull = cv2.convexHull(cells)
    left, top, width, height = cv2.boundingRect(hull)
    rim = int(max((OVERHANG if is_vehicle else LIMB) * view.camera.fx / depth, surface.reach) / FLOW_CELL) + 1
    row, column = max(top - rim, 0) // 2, max(left - rim, 0) // 2  # on the surface's cells
    corner, around = (2 * row, 2 * column), np.s_[2 * row : top + height + rim, 2 * column : left + width + rim]
    shape = view.greys[1][around].shape
    seeds = np.full(((shape[0] + 1) // 2, (shape[1] + 1) // 2), -1, np.int32)
    seeds[cells[:, 1] // 2 - row, cells[:, 0] // 2 - column] = members
    owner = nearest_seed(seeds)
    inverse_depth, gap = complete_depth(surface, view.layout, owner, (row, column))
    if is_vehicle:
        side = 2 * int(WINDOW * view.camera.fx / depth / CELL / 2) + 1
        inverse_depth = cv2.morphologyEx(inverse_depth, cv2.MORPH_CLOSE, np.ones((side, side), np.uint8))
    flow = rigid_flow(reprojection(view.camera, motion), per_pixel(inverse_depth, shape), corner, FLOW_CELL)
    outside = cv2.fillConvexPoly(np.ones(shape, np.uint8), hull - np.array(corner[::-1], np.int32), (0,))
    beyond = cv2.distanceTransform(outside, cv2.DIST_L2, 3)
    return _Candidate(body, is_vehicle, corner, flow, inverse_depth, gap, beyond), around, height


def _is_vehicle(level_points: np.ndarray, speed: float) -> bool:
    """People have limbs, and gaps between them."""
    length = max(cv2.minAreaRect(level_points[:, ::2].copy())[1])
    return bool(length > (PEOPLE if speed < WALKER_SPEED and np.ptp(level_points[:, 1]) > WALKER_HEIGHT else VEHICLE))


def _guided(values: np.ndarray, guide: np.ndarray) -> np.ndarray:
    """Smoothed, but not across the guide's edges (He et al., 2010)."""
    window = SMOOTHING, SMOOTHING
    mean, brightness = cv2.blur(values, window), cv2.blur(guide, window)
    variance = cv2.blur(guide * guide, window) - brightness * brightness
    gain = (cv2.blur(guide * values, window) - brightness * mean) / (variance + np.float32(EDGE**2))
    return cv2.blur(gain, window) * guide + cv2.blur(mean - gain * brightness, window)


@kernel
def _weigh(
    dense: Dense,
    surface: Surface,
    on_ground: np.ndarray,
    labels: np.ndarray,
    mover: _Candidate,
    error: np.ndarray,
    present_error: np.ndarray,
    leads: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill in what the LiDAR says for the mover in each cell, and what both sensors do."""
    for i in range(len(leads)):
        for j in range(leads.shape[1]):
            row, column = np.uint32(mover.corner[0] + i), np.uint32(mover.corner[1] + j)
            point, depth = (
                np.uint32(dense.owner[row >> 1, column >> 1]),
                1 / (mover.inverse_depth[i >> 1, j >> 1] + 1e-3),
            )
            own, gap, inside = labels[point] == mover.body, dense.gap[row >> 1, column >> 1], mover.beyond[i, j] == 0
            behind = surface.points[point, 2] - depth
            outside = mover.beyond[i, j] * FLOW_CELL / surface.lens[0]  # radians
            far = outside * depth > OVERHANG
            if (not own and (far or (gap < 1 and behind < -APART))) or (
                dense.margin[row, column] == np.inf and not inside
            ):
                leads[i, j], scores[i, j] = 0, -MAX_SCORE
                continue
            beside = on_ground[point] and not own and behind < APART
            if mover.is_vehicle and inside and not beside:
                lead = LEAD_VEHICLE
            elif own:
                lead = LEAD_OWN * min(max(2 - mover.gap[i >> 1, j >> 1], 0), 1)
            elif mover.is_vehicle and (gap > HOLE or (outside < MISALIGNMENT and not beside)):
                lead = 0.0
            else:
                lead = LEAD_INSIDE if inside else LEAD_OUTSIDE + LEAD_SEEN * (gap < CLOSE)
                lead += LEAD_GROUND * (beside and gap < CLOSE)
            present = MAX_ERROR if np.isnan(present_error[i, j]) else present_error[i, j]
            if not own:
                across, down = dense.flow[row, column, 0], dense.flow[row, column, 1]
                present = min(present, MAX_COVERED_ERROR if _covers(mover, i, j, across, down) else MAX_ERROR)
            gain = 0.0 if np.isnan(error[i, j]) else present - error[i, j]
            leads[i, j], scores[i, j] = lead, min(max(gain + lead, -MAX_SCORE), MAX_SCORE)


@helper
def _covers(mover: _Candidate, i: int, j: int, across: float, down: float) -> bool:
    """Whether the mover arrives where a flow takes one of its cells."""
    row, column = (
        i + 0.5 + (down - mover.flow[i, j, 1]) / FLOW_CELL,
        j + 0.5 + (across - mover.flow[i, j, 0]) / FLOW_CELL,
    )
    inside = 0 <= row < len(mover.flow) and 0 <= column < mover.flow.shape[1]
    return inside and mover.beyond[int(row), int(column)] < 1


@kernel
def _take(dense: Dense, labels: np.ndarray, mover: _Candidate, lead: np.ndarray, taken: np.ndarray, code: int) -> None:
    for i in range(len(taken)):
        for j in range(taken.shape[1]):
            row, column = np.uint32(mover.corner[0] + i), np.uint32(mover.corner[1] + j)
            if taken[i, j]:
                dense.flow[row, column, 0], dense.flow[row, column, 1] = mover.flow[i, j, 0], mover.flow[i, j, 1]
                dense.mask[row, column] = code
                dense.margin[row, column] = max(lead[i, j], LEAD_OWN) if mover.is_vehicle else LIMB_MARGIN
            elif (
                code == MOVING
                and labels[dense.owner[row >> 1, column >> 1]] == mover.body
                and dense.margin[row, column] < np.inf
            ):
                dense.mask[row, column] = UNKNOWN  # its nearest point moves

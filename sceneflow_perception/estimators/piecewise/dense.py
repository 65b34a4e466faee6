"""From bodies of sparse points to optical flow and a moving mask for every pixel."""

from typing import NamedTuple

import cv2
import numpy as np

from sceneflow_perception.estimators.piecewise.bodies import BODY_REACH, Bodies
from sceneflow_perception.estimators.piecewise.residuals import HIDDEN
from sceneflow_perception.estimators.piecewise.rigid_flow import rigid_flow
from sceneflow_perception.estimators.piecewise.surface import CELL, nearest_point_map
from sceneflow_perception.estimators.piecewise.view import View
from sceneflow_perception.estimators.threads import together
from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN

# How much lower the free flow's texture error must be for it to replace the rigid one.
MARGIN_MEASURED = 0.4
MARGIN_HIDDEN = 0.8  # what is hidden in the next image matches nothing, and any better match is false
MARGIN_GROUND = 1.5  # on the ground only shadows and reflections move, and they are not the scene's motion
STATIC_FADE, MOVER_FADE = 0.3, 1.0  # share of the margin lost per reach of distance from the nearest point
MARGIN_UNMEASURED = -0.03
MARGIN_UNMEASURED_GROUND = 0.2  # near ground stretches so much that even its true flow fits poorly

# Likewise for a mover's flow to replace that of what is behind it.
MARGIN_INSIDE_OUTLINE, MARGIN_OUTSIDE_OUTLINE = -0.1, 0.15
OVERHANG = 0.6  # metres that a mover may extend past its points
AGREEMENT = 2.0  # pixels between two flows that count as the same


class _Fit(NamedTuple):
    """A flow per cell of the owner map, and how well it fits the images."""

    flow: np.ndarray
    error: np.ndarray
    leaves_view: np.ndarray


class _Rigid(NamedTuple):
    """The flow that each cell gets from a surface point."""

    owner: np.ndarray
    gap: np.ndarray
    """To that point, in reaches."""
    fit: _Fit


def dense_motion(view: View, next_view: View, bodies: Bodies, free_flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """H×W×2 optical flow and the H×W moving mask, at the working resolution.

    The flow is rigid near the LiDAR's points. `free_flow` stays far from them, and where it fits the images better.
    """
    rigid, mover = together(
        lambda: _rigid(view, next_view, bodies, view.surface.owner), lambda: _nearest_mover(view, next_view, bodies)
    )
    if mover is not None:
        rigid = _with_whole_movers(view, bodies, rigid, mover)
    flow, choice = together(
        lambda: _rigid_flow(view, bodies, rigid.owner, 1)[0],
        lambda: _choose(bodies, rigid, _tried(view, next_view, _at_cells(free_flow))),
    )
    keep_free, mask = choice
    cv2.copyTo(free_flow, _at_pixels(keep_free.view(np.uint8), flow.shape), flow)
    return flow, _at_pixels(mask, flow.shape)


def _choose(bodies: Bodies, rigid: _Rigid, free: _Fit) -> tuple[np.ndarray, np.ndarray]:
    """Per cell: whether to keep the free flow, and the mask's code."""
    owner, gap = rigid.owner, rigid.gap
    moves = np.take(bodies.moving, owner)
    hidden = (bodies.match.landing == HIDDEN) & (bodies.match.cover > BODY_REACH)
    trust = np.select([bodies.layout.on_ground, hidden], [MARGIN_GROUND, MARGIN_HIDDEN], MARGIN_MEASURED)
    fade = np.where(moves, np.float32(MOVER_FADE), np.float32(STATIC_FADE))
    least = np.where(bodies.layout.on_ground, MARGIN_UNMEASURED_GROUND, MARGIN_UNMEASURED).astype(np.float32)
    margin = np.take(trust.astype(np.float32), owner) * np.clip(1 - fade * (gap - 1), 0, 1) + np.take(least, owner)
    keep_free = np.where(rigid.fit.leaves_view, moves & (margin < 0), free.error + margin < rigid.fit.error)
    disagree = cv2.magnitude(*cv2.split(free.flow - rigid.fit.flow)) > AGREEMENT
    mask = np.where(moves, np.uint8(MOVING), np.uint8(STATIC))
    mask[np.where(moves, gap > 1.5, keep_free & disagree)] = UNKNOWN
    return keep_free, mask


def _rigid(view: View, next_view: View, bodies: Bodies, owner: np.ndarray) -> _Rigid:
    flow, gap = _rigid_flow(view, bodies, owner, CELL)
    return _Rigid(owner, gap, _tried(view, next_view, flow))


def _nearest_mover(view: View, next_view: View, bodies: Bodies) -> _Rigid | None:
    moving = np.flatnonzero(bodies.labels).astype(np.int32)
    if len(moving) == 0:
        return None
    nearest = nearest_point_map(view.surface.owner.shape, view.surface.pixels[moving])
    return _rigid(view, next_view, bodies, np.take(moving, nearest))


def _with_whole_movers(view: View, bodies: Bodies, rigid: _Rigid, mover: _Rigid) -> _Rigid:
    """Give movers the cells where the LiDAR looked through their windows or got nothing back from their paint."""
    margin = np.full(rigid.gap.shape, MARGIN_OUTSIDE_OUTLINE, np.float32)
    for members in bodies.movers().values():
        outline = cv2.convexHull((view.surface.pixels[members] / CELL).round().astype(np.int32))
        cv2.fillConvexPoly(margin, outline, (MARGIN_INSIDE_OUTLINE,))
    cells = np.flatnonzero(mover.fit.error + margin < rigid.fit.error)
    present, depth = rigid.owner.take(cells), view.surface.points[:, 2]
    mover_depth = depth[mover.owner.take(cells)]
    behind = (bodies.labels[present] == 0) & (depth[present] > mover_depth + 0.5)
    close = mover.gap.take(cells) * view.surface.reach * mover_depth < OVERHANG * view.camera.fx
    measured_ground = bodies.layout.on_ground[present] & (rigid.gap.take(cells) < 0.4)
    taken = np.unravel_index(cells[behind & close & ~measured_ground], margin.shape)

    owner = rigid.owner.copy()
    owner[taken], rigid.gap[taken] = mover.owner[taken], np.minimum(mover.gap[taken], 1)
    for field, replacement in zip(rigid.fit, mover.fit, strict=True):
        field[taken] = replacement[taken]
    return rigid._replace(owner=owner)


def _tried(view: View, next_view: View, cell_flow: np.ndarray) -> _Fit:
    height, width = cell_flow.shape[:2]
    columns = cell_flow[..., 0] / CELL + np.arange(width, dtype=np.float32)
    rows = cell_flow[..., 1] / CELL + np.arange(height, dtype=np.float32)[:, None]
    # The second texture level has one pixel per cell.
    warped = cv2.remap(next_view.textures[1], columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    error = cv2.blur(np.minimum(cv2.absdiff(warped, view.textures[1]), 1.5), (7, 7))
    return _Fit(cell_flow, error, (columns < 0) | (columns > width - 1) | (rows < 0) | (rows > height - 1))


def _at_cells(flow: np.ndarray) -> np.ndarray:
    """The flow at each cell's first pixel. As complex numbers, the pairs are copied many times as fast."""
    pairs = np.ascontiguousarray(flow, np.float32).view(np.complex64)
    return np.ascontiguousarray(pairs[::CELL, ::CELL]).view(np.float32)


def _at_pixels(cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    enlarged = cv2.resize(cells, None, fx=CELL, fy=CELL, interpolation=cv2.INTER_NEAREST)
    return np.ascontiguousarray(enlarged[: shape[0], : shape[1]])


def _rigid_flow(view: View, bodies: Bodies, owner: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
    return rigid_flow(view.camera, view.surface, bodies.layout, bodies.motions, bodies.labels, owner, step)

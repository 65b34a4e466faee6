"""From bodies of sparse points to optical flow and a moving mask for every pixel."""

from typing import NamedTuple

import cv2
import numpy as np

from sceneflow_perception.compiling import kernel
from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN
from sceneflow_perception.rigid_scene.piecewise.bodies import BODY_REACH, Bodies
from sceneflow_perception.rigid_scene.piecewise.residuals import HIDDEN
from sceneflow_perception.rigid_scene.piecewise.rigid_flow import fill_rigid_flow
from sceneflow_perception.rigid_scene.piecewise.surface import CELL, nearest_point_map
from sceneflow_perception.rigid_scene.piecewise.view import View
from sceneflow_perception.threads import together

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
LOST = 0.15  # of mean texture error, beyond that of another flow
_WINDOW = 7  # cells over which errors are averaged


class _Rigid(NamedTuple):
    """Per cell of the owner map: the surface point that gives it a flow, and how well that fits the images."""

    owner: np.ndarray
    gap: np.ndarray
    """To that point, in reaches."""
    error: np.ndarray


def dense_motion(view: View, next_view: View, bodies: Bodies, free_flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """H×W×2 optical flow and the H×W moving mask, at the working resolution.

    The flow is rigid near the LiDAR's points. `free_flow` stays far from them, and where it fits the images better.
    """
    flow, free_flow = np.empty(free_flow.shape, np.float32), np.ascontiguousarray(free_flow, np.float32)
    rigid, alternatives = together(
        lambda: _rigid(view, next_view, bodies, view.surface.owner.copy(), flow),
        lambda: (_nearest_mover(view, next_view, bodies), _error(view, next_view, free_flow)),
    )
    mover, free_error = alternatives
    if mover is not None:
        _fill_flow(view, bodies, _give_cells_to_movers(view, bodies, rigid, *mover), flow)

    on_ground = bodies.layout.on_ground
    hidden = (bodies.match.landing == HIDDEN) & (bodies.match.cover > BODY_REACH)
    trust = np.select([on_ground, hidden], [MARGIN_GROUND, MARGIN_HIDDEN], MARGIN_MEASURED)
    least = np.where(on_ground, MARGIN_UNMEASURED_GROUND, MARGIN_UNMEASURED)
    keep_free, mask = np.empty((2, *rigid.owner.shape), np.uint8)
    _choose(rigid, flow, free_flow, free_error, bodies.moving, trust, least, keep_free, mask)
    cv2.copyTo(free_flow, _at_pixels(keep_free, flow.shape), flow)
    return flow, _at_pixels(mask, flow.shape)


def better_flow(view: View, next_view: View, flow: np.ndarray, other: np.ndarray) -> np.ndarray | None:
    """Of two H×W×2 flows at the working resolution, the one that fits the images better in each cell.

    None if the first is far worse overall, as it then fits in places only by chance.
    """
    flow = np.array(flow, order="C")
    error, other_error = together(lambda: _error(view, next_view, flow), lambda: _error(view, next_view, other))
    if not error.mean() < other_error.mean() + LOST:
        return None
    return cv2.copyTo(other, _at_pixels((other_error < error).view(np.uint8), flow.shape), flow)


@kernel
def _choose(
    rigid: _Rigid,
    flow: np.ndarray,
    free_flow: np.ndarray,
    free_error: np.ndarray,
    moving: np.ndarray,
    trust: np.ndarray,
    least: np.ndarray,
    keep_free: np.ndarray,
    mask: np.ndarray,
) -> None:
    """Fill in, per cell, whether to keep the free flow and the mask's code. The margin's two parts are per point."""
    height, width = mask.shape
    for i in range(height):
        for j in range(width):
            point, gap = np.uint32(rigid.owner[i, j]), rigid.gap[i, j]
            fade = MOVER_FADE if moving[point] else STATIC_FADE
            margin = trust[point] * min(max(1 - fade * (gap - 1), 0.0), 1.0) + least[point]
            across, down = flow[i * CELL, j * CELL, 0], flow[i * CELL, j * CELL, 1]
            column, row = j + across / CELL, i + down / CELL
            if column < 0 or column > width - 1 or row < 0 or row > height - 1:
                free = moving[point] and margin < 0
            else:
                free = free_error[i, j] + margin < rigid.error[i, j]
            keep_free[i, j] = free
            if moving[point]:
                mask[i, j] = UNKNOWN if gap > 1.5 else MOVING
            else:
                apart = (free_flow[i * CELL, j * CELL, 0] - across) ** 2 + (
                    free_flow[i * CELL, j * CELL, 1] - down
                ) ** 2
                mask[i, j] = UNKNOWN if free and apart > AGREEMENT**2 else STATIC


def _rigid(view: View, next_view: View, bodies: Bodies, owner: np.ndarray, flow: np.ndarray) -> _Rigid:
    """Also fills in `flow`."""
    return _Rigid(owner, _fill_flow(view, bodies, owner, flow), _error(view, next_view, flow))


def _nearest_mover(view: View, next_view: View, bodies: Bodies) -> tuple[_Rigid, np.ndarray] | None:
    """Each cell on the nearest moving point, and the margin by which that must fit better: infinite far from any."""
    surface, moving = view.surface, np.flatnonzero(bodies.labels).astype(np.int32)
    if len(moving) == 0:
        return None
    nearest = nearest_point_map(surface.owner.shape, surface.pixels[moving])
    owner, margin = np.full_like(nearest, -1), np.full(nearest.shape, np.inf, np.float32)
    outlines = []
    for members in bodies.movers().values():
        outlines.append(cv2.convexHull((surface.pixels[members] / CELL).round().astype(np.int32)))
        left, top, width, height = cv2.boundingRect(outlines[-1])
        rim = int(OVERHANG * view.camera.fx / surface.points[members, 2].min() / CELL) + _WINDOW // 2
        around = np.s_[max(top - rim, 0) : top + height + rim, max(left - rim, 0) : left + width + rim]
        owner[around], margin[around] = np.take(moving, nearest[around]), MARGIN_OUTSIDE_OUTLINE
    for outline in outlines:
        cv2.fillConvexPoly(margin, outline, (MARGIN_INSIDE_OUTLINE,))
    return _rigid(view, next_view, bodies, owner, np.zeros((*owner.shape, 2), np.float32)), margin


def _give_cells_to_movers(view: View, bodies: Bodies, rigid: _Rigid, mover: _Rigid, margin: np.ndarray) -> np.ndarray:
    """Give movers the cells where the LiDAR looked through their windows or got nothing back from their paint.

    It changes `rigid`, and returns the new owners, with −1 for the other cells.
    """
    cells = np.flatnonzero((mover.error + margin < rigid.error) & (mover.owner != rigid.owner))
    present, depth = rigid.owner.take(cells), view.surface.points[:, 2]
    mover_depth = depth[mover.owner.take(cells)]
    behind = (bodies.labels[present] == 0) & (depth[present] > mover_depth + 0.5)
    close = mover.gap.take(cells) * view.surface.reach * mover_depth < OVERHANG * view.camera.fx
    measured_ground = bodies.layout.on_ground[present] & (rigid.gap.take(cells) < 0.4)
    taken = np.unravel_index(cells[behind & close & ~measured_ground], margin.shape)

    changed = np.full_like(rigid.owner, -1)
    changed[taken] = rigid.owner[taken] = mover.owner[taken]
    rigid.gap[taken], rigid.error[taken] = np.minimum(mover.gap[taken], 1), mover.error[taken]
    return changed


def _error(view: View, next_view: View, flow: np.ndarray) -> np.ndarray:
    """Per cell, how unlike the textures are under a flow that is given for each pixel or for each cell."""
    texture = view.textures[1]  # it has one pixel per cell
    columns, rows = np.empty((2, *texture.shape), np.float32)
    _find_ends(flow, 1 if flow.shape[:2] == texture.shape else CELL, columns, rows)
    warped = cv2.remap(next_view.textures[1], columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return cv2.blur(np.minimum(cv2.absdiff(warped, texture), 1.5), (_WINDOW, _WINDOW))


@kernel
def _find_ends(flow: np.ndarray, step: int, columns: np.ndarray, rows: np.ndarray) -> None:
    for i in range(columns.shape[0]):
        for j in range(columns.shape[1]):
            row, column = np.uint32(i * step), np.uint32(j * step)
            columns[i, j], rows[i, j] = j + flow[row, column, 0] / CELL, i + flow[row, column, 1] / CELL


def _at_pixels(cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    enlarged = cv2.resize(cells, None, fx=CELL, fy=CELL, interpolation=cv2.INTER_NEAREST)
    return np.ascontiguousarray(enlarged[: shape[0], : shape[1]])


def _fill_flow(view: View, bodies: Bodies, owner: np.ndarray, flow: np.ndarray) -> np.ndarray:
    return fill_rigid_flow(flow, view.camera, view.surface, bodies.layout, bodies.motions, bodies.labels, owner)

"""Matching patches where the LiDAR gave no depth, or the rigid flow does not fit the images.

It is an inverse search (Kroeger et al., 2016) that starts from the rigid flow. A patch first slides along its epipolar
line, as a static one must, and leaves it only for a clearly better match.
"""

from typing import NamedTuple

import cv2
import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.rigid_scene.piecewise.nearest import nearest_seed
from sceneflow_perception.rigid_scene.piecewise.patch_moments import SIDE, moments
from sceneflow_perception.rigid_scene.piecewise.rigid_flow import FLOW_CELL, flow_at, unpacked
from sceneflow_perception.rigid_scene.piecewise.surface import CELL
from sceneflow_perception.rigid_scene.piecewise.view import View

STRIDE = 4  # pixels of a level between patches
# Costs are root mean square differences of texture.
BEST_COST = 0.3  # what noise alone leaves
GOOD_COST = 0.7
FREE_COST = 0.4  # of leaving the epipolar line
NEAR, FIXED = 0.3, 1.0  # margins over which a patch needs no depth of its own, and is not even looked at
MIN_CONTRAST, DAMPING = 0.01, 0.005  # mean squared gradients
SAME = 0.3  # pixels of a level, within which a second guess or a second step gains nothing
FREE_REACH = 2  # patches, over which a motion of their own is handed to unmatched ones
MAX_STEP = 4.0  # pixels between the flows of neighbouring patches on one surface

RIGID, STATIC, FREE, UNMATCHED = range(4)
"""A patch keeps the flow that it was given, has a depth of its own, moves on its own, or tells nothing."""


class World(NamedTuple):
    """The static one."""

    projection: np.ndarray
    inverse_depth: np.ndarray
    """Per cell."""


class _Grid(NamedTuple):
    kind: np.ndarray
    inverse_depth: np.ndarray
    flow: np.ndarray
    """Pixels of the working camera."""

    @classmethod
    def empty(cls, *shape: int) -> "_Grid":
        return cls(np.empty(shape, np.uint8), np.empty(shape, np.float32), np.empty((*shape, 2), np.float32))


class _Patch(NamedTuple):
    texture: np.ndarray
    next_texture: np.ndarray
    left: int
    top: int
    scale: np.float32
    """The level's pixels for one of the working camera."""


def match_patches(view: View, next_view: View, flow: np.ndarray, margin: np.ndarray, world: World | None) -> np.ndarray:
    """Change the cells' `flow` where a match beats it by their `margin`, and give a uint8 mask of free motion.

    Without a `world`, every match is free, and the cells are the finer ones.
    """
    grid, free, static = _Grid.empty(0, 0), np.zeros(margin.shape, np.uint8), world is not None
    cell, world = CELL if static else FLOW_CELL, world or World(np.eye(3, 4, dtype=np.float32), margin)
    for level in range(len(view.textures) - 1, 0, -1):
        textures, step = (view.textures[level], next_view.textures[level]), 2**level
        if min(textures[0].shape) <= SIDE + 1:
            continue
        coarser, grid = grid, _Grid.empty(*(-(-side // STRIDE) for side in textures[0].shape))
        seeds = np.empty(grid.kind.shape, np.int32)
        _search(*textures, step, cell, flow, margin, world, static, coarser, grid, seeds)
        if static:
            guide = cv2.resize(view.greys[-1], seeds.shape[::-1])
            _fill(nearest_seed(seeds, guide), step, world.projection, grid)
        if static and level > 1:
            grid = grid._replace(inverse_depth=cv2.medianBlur(grid.inverse_depth, 5))
    if static:
        grid = grid._replace(kind=cv2.medianBlur(grid.kind, 3), flow=cv2.medianBlur(grid.flow, 5))
    _interpolate(grid, 2 * STRIDE // cell, margin, flow, free)
    return free


@kernel
def _search(
    texture: np.ndarray,
    next_texture: np.ndarray,
    step: int,
    cell: int,
    flow: np.ndarray,
    margins: np.ndarray,
    world: World,
    static: bool,
    coarser: _Grid,
    grid: _Grid,
    seeds: np.ndarray,
) -> None:
    """From the bottom up, where depth is usually measured, and to and fro. `seeds` numbers all but the unmatched."""
    p, free_cost = unpacked(world.projection), FREE_COST if static else 0.0
    rows, columns = seeds.shape
    height, width = texture.shape
    for i in range(rows - 1, -1, -1):
        for count in range(columns):
            j, before = (count, count - 1) if i % 2 else (columns - 1 - count, columns - count)
            column, row = _centre(j, step), _centre(i, step)
            y, x = min(int(row) // cell, len(flow) - 1), min(int(column) // cell, flow.shape[1] - 1)
            margin, inverse_depth, u, v = margins[y, x], world.inverse_depth[y, x], flow[y, x, 0], flow[y, x, 1]
            seeds[i, j] = i * columns + j
            _store(grid, i, j, RIGID, inverse_depth, u, v)
            if margin > FIXED:
                continue
            left, top = (STRIDE * j + (STRIDE - SIDE) // 2, STRIDE * i + (STRIDE - SIDE) // 2)
            left, top = min(max(left, 0), width - SIDE), min(max(top, 0), height - SIDE)
            patch = _Patch(texture, next_texture, left, top, np.float32(1 / step))
            given = _cost(patch, u, v)
            if margin > NEAR and not BEST_COST + margin < given < np.inf:
                continue

            cost, kind, contrast, free, free_u, free_v = given, STATIC, np.float32(0), np.float32(np.inf), u, v
            for source in range(3):
                other = grid if source else coarser
                y, x = ((i // 2, j // 2), (i + 1, j), (i, before))[source]
                if not (y < other.kind.shape[0] and 0 <= x < other.kind.shape[1]):
                    continue
                if other.kind[y, x] == FREE:
                    tried = _cost(patch, other.flow[y, x, 0], other.flow[y, x, 1])
                    if tried < free:
                        free, free_u, free_v = tried, other.flow[y, x, 0], other.flow[y, x, 1]
                elif static:
                    tried_u, tried_v = flow_at(p, column, row, other.inverse_depth[y, x])
                    if max(abs(tried_u - u), abs(tried_v - v)) < SAME * step and cost < np.inf:
                        continue
                    tried = _cost(patch, tried_u, tried_v)
                    if tried < cost:
                        cost, inverse_depth, u, v = tried, other.inverse_depth[y, x], tried_u, tried_v
            if static and cost < np.inf:
                inverse_depth, contrast = _slide(patch, p, column, row, inverse_depth)
                u, v = flow_at(p, column, row, inverse_depth)
                cost = _cost(patch, u, v)
            if cost > BEST_COST + free_cost and min(cost, free) < np.inf:
                free_u, free_v = (u, v) if cost + free_cost < free else (free_u, free_v)
                free_u, free_v, free_contrast = _shift(patch, free_u, free_v)
                free = _cost(patch, free_u, free_v)
                if free + free_cost < cost:
                    cost, kind, contrast, u, v = free, FREE, free_contrast, free_u, free_v
            matched = cost < GOOD_COST and contrast > MIN_CONTRAST
            if matched and cost + margin < given:
                _store(grid, i, j, kind, inverse_depth, u, v)
            elif static and not matched and margin <= NEAR:
                seeds[i, j], grid.kind[i, j] = -1, UNMATCHED


@kernel
def _fill(nearest: np.ndarray, step: int, projection: np.ndarray, grid: _Grid) -> None:
    """Each unmatched patch takes the depth or the motion of the nearest other."""
    p, columns = unpacked(projection), nearest.shape[1]
    for i in range(len(nearest)):
        for j in range(columns):
            if grid.kind[i, j] != UNMATCHED:
                continue
            y, x = divmod(i * columns + j if nearest[i, j] < 0 else nearest[i, j], columns)
            if grid.kind[y, x] == FREE and max(abs(y - i), abs(x - j)) <= FREE_REACH:
                _store(grid, i, j, FREE, grid.inverse_depth[y, x], grid.flow[y, x, 0], grid.flow[y, x, 1])
            else:
                u, v = flow_at(p, _centre(j, step), _centre(i, step), grid.inverse_depth[y, x])
                _store(grid, i, j, STATIC, grid.inverse_depth[y, x], u, v)


@kernel
def _interpolate(grid: _Grid, side: int, margin: np.ndarray, flow: np.ndarray, free: np.ndarray) -> None:
    """From the finest patches to their `side`² cells, within a surface and never across an edge."""
    rows, columns = grid.kind.shape
    for y in range(rows):
        for x in range(columns):
            if grid.kind[y, x] == RIGID:
                continue
            for axis in range(2):
                value = grid.flow[y, x, axis]
                down = _slope(grid.flow[max(y - 1, 0), x, axis], value, grid.flow[min(y + 1, rows - 1), x, axis])
                across = _slope(grid.flow[y, max(x - 1, 0), axis], value, grid.flow[y, min(x + 1, columns - 1), axis])
                for i in range(min(side, len(flow) - side * y)):
                    for j in range(min(side, flow.shape[1] - side * x)):
                        row, column, middle = np.uint32(side * y + i), np.uint32(side * x + j), (1 - 1 / STRIDE) / 2
                        if margin[row, column] <= FIXED:
                            flow[row, column, axis] = value + down * (i / side - middle) + across * (j / side - middle)
                            free[row, column] = grid.kind[y, x] == FREE


@helper
def _slope(before: np.float32, value: np.float32, after: np.float32) -> np.float32:
    """Per patch."""
    return (after - before) / 2 if max(abs(value - before), abs(after - value)) < MAX_STEP else np.float32(0)


@helper
def _centre(index: int, step: int) -> np.float32:
    return np.float32((STRIDE * index + (STRIDE - 1) / 2) * step)


@helper
def _store(grid: _Grid, i: int, j: int, kind: int, inverse_depth: np.float32, u: np.float32, v: np.float32) -> None:
    grid.kind[i, j], grid.inverse_depth[i, j], grid.flow[i, j, 0], grid.flow[i, j, 1] = kind, inverse_depth, u, v


@helper
def _slide(
    patch: _Patch, p: tuple, column: np.float32, row: np.float32, inverse_depth: np.float32
) -> tuple[np.float32, np.float32]:
    """Gauss-Newton on the inverse depth. Also gives the mean squared gradient along the epipolar line."""
    contrast, probe = np.float32(0), np.float32(0.01)  # per metre
    for _ in range(2):
        u, v = flow_at(p, column, row, inverse_depth)
        nearer_u, nearer_v = flow_at(p, column, row, inverse_depth + probe)
        across, down = (nearer_u - u) * patch.scale, (nearer_v - v) * patch.scale
        _, uu, uv, vv, ue, ve = _compare(patch, u, v)
        length = across * across + down * down + np.float32(1e-9)
        contrast = (across * (across * uu + down * uv) + down * (across * uv + down * vv)) / length
        # At a standstill the line has no length, and the depth stays.
        change = (across * ue + down * ve) / ((contrast + np.float32(DAMPING)) * length + np.float32(1e-3))
        inverse_depth = max(inverse_depth - probe * change, np.float32(0))
        if change * change * length < SAME**2:
            break
    return inverse_depth, contrast


@helper
def _shift(patch: _Patch, u: np.float32, v: np.float32) -> tuple[np.float32, np.float32, np.float32]:
    """Gauss-Newton on the flow. Also gives about the mean squared gradient in the weakest direction."""
    contrast = np.float32(0)
    for _ in range(3):
        _, uu, uv, vv, ue, ve = _compare(patch, u, v)
        contrast = (uu * vv - uv * uv) / (uu + vv + np.float32(1e-9))
        uu, vv = uu + np.float32(DAMPING), vv + np.float32(DAMPING)
        gain = np.float32(1) / ((uu * vv - uv * uv) * patch.scale)
        u, v = u - gain * (vv * ue - uv * ve), v - gain * (uu * ve - uv * ue)
    return u, v, contrast


@helper
def _cost(patch: _Patch, u: np.float32, v: np.float32) -> np.float32:
    """Infinite for a patch that leaves the image."""
    height, width = patch.texture.shape
    x, y = patch.left + u * patch.scale, patch.top + v * patch.scale
    inside = -0.5 < x < width - SIDE + 0.5 and -0.5 < y < height - SIDE + 0.5
    return np.sqrt(_compare(patch, u, v)[0]) if inside else np.float32(np.inf)


@helper
def _compare(patch: _Patch, u: np.float32, v: np.float32) -> tuple:
    height, width = patch.texture.shape
    x, y = np.float32(patch.left) + u * patch.scale, np.float32(patch.top) + v * patch.scale
    x = min(x, np.float32(width - SIDE - 0.01)) if x > 0 else np.float32(0)  # also for NaN
    y = min(y, np.float32(height - SIDE - 0.01)) if y > 0 else np.float32(0)
    left, top = int(x), int(y)
    shares = x - np.float32(left), y - np.float32(top)
    return moments(patch.texture, patch.top * width + patch.left, patch.next_texture, top * width + left, shares)  # type: ignore[call-arg]

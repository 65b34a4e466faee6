"""Optical flow for every cell of the image, before it is known what moves."""

from typing import NamedTuple

import cv2
import numpy as np

from sceneflow_perception.compiling import kernel
from sceneflow_perception.frames import STATIC, UNKNOWN
from sceneflow_perception.rigid_scene.piecewise.nearest import nearest_seed
from sceneflow_perception.rigid_scene.piecewise.patches import World, match_patches
from sceneflow_perception.rigid_scene.piecewise.rigid_flow import (
    FLOW_CELL,
    complete_depth,
    enlarged,
    reprojection,
    rigid_flow,
)
from sceneflow_perception.rigid_scene.piecewise.view import View
from sceneflow_perception.rigid_scene.sky import find_sky

# How much lower another flow's texture error must be for it to replace the rigid one.
MARGIN_MEASURED = 0.6
MARGIN_GROUND = 1.5  # on the ground only shadows and reflections move, and they are not the scene's motion
FADE = 0.6  # share of either that is lost per reach of distance from the nearest point
MARGIN_UNMEASURED = -0.03
MARGIN_NEAR_GROUND = 0.35  # below the lowest beam it stretches so much that even its true flow fits poorly
MARGIN_FAR_GROUND = 0.1
MARGIN_BLANK_SKY = 0.35  # it may be a white wall above the top beam
LOST = 0.15  # of mean texture error, beyond that of another flow
AGREEMENT = 2.0  # pixels between two flows that count as the same
WINDOW = 7  # cells over which errors are averaged


class Dense(NamedTuple):
    """The first three are on the flow's cells, and the others on the surface's."""

    flow: np.ndarray
    mask: np.ndarray
    margin: np.ndarray
    """By which another flow must fit better. It is infinite in a saturated sky."""
    owner: np.ndarray
    """The nearest surface point, where crossing an edge in the image counts as distance."""
    gap: np.ndarray
    """To that point, in reaches."""


def world_flow(view: View, next_view: View, ego_motion: np.ndarray) -> Dense:
    """Rigid near the LiDAR's points. It comes from the images far from them, and where those fit clearly better."""
    surface, projection = view.surface, reprojection(view.camera, ego_motion)
    owner = nearest_seed(surface.seeds, view.greys[2])
    inverse_depth, gap = complete_depth(surface, view.layout, owner)
    inverse_depth, margin = cv2.medianBlur(inverse_depth, 3), np.empty_like(gap)  # beams go deep into foliage
    _find_margins(owner, gap, surface.points, view.layout.on_ground, find_sky(view), inverse_depth, margin)
    flow = rigid_flow(projection, inverse_depth)
    free = match_patches(view, next_view, flow, margin, World(projection, inverse_depth))
    flow, mask = enlarged(flow, view.camera, FLOW_CELL), free * np.uint8(UNKNOWN - STATIC) + np.uint8(STATIC)
    return Dense(flow, per_pixel(mask, flow.shape), per_pixel(margin, flow.shape), owner, gap)


def offer_flow(dense: Dense, view: View, next_view: View, flow: np.ndarray) -> None:
    """Take a network's H×W×2 flow at the working resolution into the cells where it fits better by their margin."""
    flow = per_cell(flow)
    rows = _rows_given(flow)
    flow, present, mask = flow[rows], dense.flow[rows], dense.mask[rows]
    error, present_error = (texture_error(view, next_view, each, (rows.start, 0)) for each in (flow, present))
    better, change = error + dense.margin[rows] < present_error, cv2.absdiff(flow, present)
    mask[better & (mask == STATIC) & (np.maximum(change[..., 0], change[..., 1]) > AGREEMENT)] = UNKNOWN
    cv2.copyTo(flow, better.view(np.uint8), present)


def better_cells(view: View, next_view: View, flow: np.ndarray, other: np.ndarray) -> np.ndarray | None:
    """h×w uint8: where the first of two flows per cell, which may be NaN in places, fits the images better.

    None if it is far worse overall, as it then fits in places only by chance.
    """
    rows = _rows_given(flow)
    given, better = ~np.isnan(flow[rows, :, 0]), np.zeros(flow.shape[:2], np.uint8)
    error, other_error = (
        np.fmin(texture_error(view, next_view, each[rows], (rows.start, 0)), 1.5) for each in (flow, other)
    )
    if not ((error - other_error) * given).sum() < LOST * np.count_nonzero(given):
        return None
    better[rows] = given & (error <= other_error)
    return better


def _rows_given(flow: np.ndarray) -> slice:
    """From the first that is not all NaN to the last."""
    given = ~np.isnan(flow.reshape(len(flow), -1)).all(1)
    return slice(int(given.argmax()), len(given) - int(given[::-1].argmax()))


def texture_error(view: View, next_view: View, flow: np.ndarray, corner: tuple[int, int] = (0, 0)) -> np.ndarray:
    """How unlike the textures are around each cell under its flow; NaN where that leaves the image."""
    error, outside = np.empty(flow.shape[:2], np.float32), np.empty(flow.shape[:2], bool)
    _compare(view.textures[1], next_view.textures[1], flow, *corner, error, outside)  # they have one pixel per cell
    mean = cv2.blur(error, (WINDOW, WINDOW))
    np.putmask(mean, outside, np.nan)
    return mean


def per_pixel(cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Each value of h×w four times, for pixels or for cells of half the side."""
    height, width = cells.shape
    if cells.dtype == np.uint8:
        doubled = (cells * np.uint16(0x0101)).view(np.uint8)  # many times faster than repeating along a row
    else:
        doubled = cv2.merge([cells, cells]).reshape(height, 2 * width)
    return doubled[:, : shape[1]].repeat(2, 0)[: shape[0]]


def per_cell(flow: np.ndarray) -> np.ndarray:
    pairs = np.ascontiguousarray(flow, np.float32).view(np.complex64)
    return np.ascontiguousarray(pairs[::FLOW_CELL, ::FLOW_CELL]).view(np.float32)


@kernel
def _find_margins(
    owner: np.ndarray,
    gap: np.ndarray,
    points: np.ndarray,
    on_ground: np.ndarray,
    sky: np.ndarray,
    inverse_depth: np.ndarray,
    margin: np.ndarray,
) -> None:
    for i in range(len(owner)):
        for j in range(owner.shape[1]):
            trust = min(max(np.float32(1 + FADE) - np.float32(FADE) * gap[i, j], np.float32(0)), np.float32(1))
            point = np.uint32(owner[i, j])
            if sky[i, j]:
                margin[i, j], inverse_depth[i, j] = np.inf if sky[i, j] > 1 else MARGIN_BLANK_SKY, 0
            elif on_ground[point]:
                nearer = inverse_depth[i, j] * points[point, 2] > np.float32(0.95)
                margin[i, j] = trust * MARGIN_GROUND + (MARGIN_NEAR_GROUND if nearer else MARGIN_FAR_GROUND)
            else:
                margin[i, j] = trust * np.float32(MARGIN_MEASURED) + np.float32(MARGIN_UNMEASURED)


@kernel
def _compare(
    texture: np.ndarray,
    next_texture: np.ndarray,
    flow: np.ndarray,
    top: int,
    left: int,
    error: np.ndarray,
    outside: np.ndarray,
) -> None:
    height, width = texture.shape
    zero, one = np.float32(0), np.uint32(1)
    for i in range(len(flow)):
        for j in range(flow.shape[1]):
            x = np.float32(left + j) + flow[i, j, 0] * np.float32(1 / FLOW_CELL)
            y = np.float32(top + i) + flow[i, j, 1] * np.float32(1 / FLOW_CELL)
            outside[i, j] = not ((x > -1) & (x < width) & (y > -1) & (y < height))
            x = min(x, np.float32(width - 1.01)) if x > 0 else zero  # also for NaN
            y = min(y, np.float32(height - 1.01)) if y > 0 else zero
            column, row = np.uint32(x), np.uint32(y)
            across, down = x - np.float32(column), y - np.float32(row)
            upper, lower = next_texture[row, column], next_texture[row + one, column]
            upper += across * (next_texture[row, column + one] - upper)
            lower += across * (next_texture[row + one, column + one] - lower)
            difference = upper + down * (lower - upper) - texture[np.uint32(top + i), np.uint32(left + j)]
            error[i, j] = min(abs(difference), np.float32(1.5))

"""From bodies of sparse points to optical flow and a moving mask for every pixel."""

import cv2
import numpy as np

from sceneflow_perception.estimators.piecewise.bodies import Bodies
from sceneflow_perception.estimators.piecewise.compiled import kernel
from sceneflow_perception.estimators.piecewise.surface import CELL, Surface
from sceneflow_perception.estimators.piecewise.view import View
from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN

# How much lower the free flow's texture error must be for it to replace the rigid one.
MARGIN_MEASURED = 0.3
MARGIN_HIDDEN = 0.6  # what is hidden in the next image matches nothing, and any better match is false
MARGIN_FADE = 0.12  # taken off per reach of distance from the nearest point
MARGIN_UNMEASURED = -0.05
AGREEMENT = 2.0  # pixels


def dense_motion(view: View, next_view: View, bodies: Bodies, free_flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """H×W×2 optical flow and the H×W moving mask, at the working resolution.

    The flow is rigid near the LiDAR's points. `free_flow` stays far from them, and where it fits the images better.
    """
    camera, surface = view.camera, view.surface
    flow = np.empty((camera.height, camera.width, 2), np.float32)
    gap = np.empty(surface.owner.shape, np.float32)
    # Row i gives the next pixel's i-th homogeneous coordinate from (column, row, 1, inverse depth).
    projections = camera.matrix @ np.array(bodies.motions)[:, :3]
    projections[..., :3] = projections[..., :3] @ np.linalg.inv(camera.matrix)
    slopes = (surface.planes[:, :2] / (camera.fx, camera.fy)).astype(np.float32)
    _rigid_flow(surface, slopes, bodies.labels, projections.astype(np.float32), flow, gap)

    rigid_cells, free_cells = (_at_cells(field, gap.shape) for field in (flow, free_flow))
    rigid_error, leaves_view = _texture_error(view, next_view, rigid_cells)
    free_error, _ = _texture_error(view, next_view, free_cells)
    moves = np.take(bodies.labels > 0, surface.owner)
    margin = np.take(np.where(bodies.seen, MARGIN_MEASURED, MARGIN_HIDDEN).astype(np.float32), surface.owner)
    margin = np.maximum(margin - MARGIN_FADE * np.maximum(gap - 1, 0), MARGIN_UNMEASURED)
    keep_free = np.where(leaves_view, moves & (margin < 0), free_error + margin < rigid_error)

    agrees = cv2.magnitude(*cv2.split(free_cells - rigid_cells)) < AGREEMENT / CELL
    mask = np.where(moves, np.uint8(MOVING), np.uint8(STATIC))
    mask[keep_free & (moves | ~agrees) & ~((gap < 1) & moves)] = UNKNOWN
    cv2.copyTo(free_flow, _at_pixels(keep_free.view(np.uint8), flow.shape), flow)
    return flow, _at_pixels(mask, flow.shape)


def _at_cells(flow: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The flow at each cell's first pixel, in cells."""
    sampling = np.array([[CELL, 0, 0], [0, CELL, 0]], np.float32)
    return cv2.warpAffine(flow, sampling, shape[::-1], flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP) / CELL


def _at_pixels(cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    enlarged = cv2.resize(cells, None, fx=CELL, fy=CELL, interpolation=cv2.INTER_NEAREST)
    return np.ascontiguousarray(enlarged[: shape[0], : shape[1]])


def _texture_error(view: View, next_view: View, cell_flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per cell: how badly its surroundings match where the flow takes them, and whether it leaves the image."""
    height, width = cell_flow.shape[:2]
    columns = cell_flow[..., 0] + np.arange(width, dtype=np.float32)
    rows = cell_flow[..., 1] + np.arange(height, dtype=np.float32)[:, None]
    warped = cv2.remap(next_view.textures[1], columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    error = cv2.blur(np.minimum(cv2.absdiff(warped, view.textures[1]), 1.5), (7, 7))
    return error, (columns < 0) | (columns > width - 1) | (rows < 0) | (rows > height - 1)


@kernel
def _rigid_flow(
    surface: Surface, slopes: np.ndarray, labels: np.ndarray, projections: np.ndarray, flow: np.ndarray, gap: np.ndarray
) -> None:
    """Fill in each pixel's flow on its owner's plane and body, and each cell's distance to its owner in reaches."""
    owner, pixels, points = surface.owner, surface.pixels, surface.points
    for cell_row in range(owner.shape[0]):
        for cell_column in range(owner.shape[1]):
            point = owner[cell_row, cell_column]
            u, v, body = pixels[point, 0], pixels[point, 1], labels[point]
            reaches = np.sqrt((cell_column * CELL - u) ** 2 + (cell_row * CELL - v) ** 2) / surface.reach
            gap[cell_row, cell_column] = reaches
            trust = 1 / max(reaches, 1.0)  # a small plane's tilt is too noisy to carry far
            across, down, at_point = slopes[point, 0] * trust, slopes[point, 1] * trust, 1 / points[point, 2]
            for row in range(cell_row * CELL, min((cell_row + 1) * CELL, flow.shape[0])):
                for column in range(cell_column * CELL, min((cell_column + 1) * CELL, flow.shape[1])):
                    inverse_depth = max(at_point + across * (column - u) + down * (row - v), 0.0)
                    scale = 1 / max(_project(projections, body, 2, column, row, inverse_depth), 0.05)
                    flow[row, column, 0] = _project(projections, body, 0, column, row, inverse_depth) * scale - column
                    flow[row, column, 1] = _project(projections, body, 1, column, row, inverse_depth) * scale - row


@kernel
def _project(projections: np.ndarray, body: int, axis: int, column: int, row: int, inverse_depth: float) -> float:
    in_plane = projections[body, axis, 0] * column + projections[body, axis, 1] * row + projections[body, axis, 2]
    return in_plane + projections[body, axis, 3] * inverse_depth

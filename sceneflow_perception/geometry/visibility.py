"""Which of a sweep's points the camera sees."""

import cv2
import numpy as np

from sceneflow_perception.compiling import compile_kernel
from sceneflow_perception.geometry.camera import MIN_DEPTH, Camera

OCCLUDER_DEPTH = 0.85  # a point hides another at up to this share of its depth
_REACH = 4  # cells, each half the points' spacing, over which it does


def points_in_view(camera: Camera, sweep: np.ndarray) -> np.ndarray:
    """The N×3 points that project into the image, in their order."""
    return sweep.take(rows_in_view(camera, sweep), 0)


def rows_in_view(camera: Camera, sweep: np.ndarray) -> np.ndarray:
    """The rows of N×3 points for which `camera.sees` holds."""
    seen, lens = np.empty(len(sweep), bool), np.array([camera.fx, camera.fy, camera.cx, camera.cy], np.float32)
    with np.errstate(over="ignore"):
        _find_seen(np.ascontiguousarray(sweep[:, :3], np.float32).ravel(), *lens, camera.width, camera.height, seen)
    return seen.nonzero()[0]


def point_spacing(pixels: np.ndarray) -> float:
    """Pixels between neighbours, if N×2 positions were spread evenly over the box that they cover."""
    width, height = np.ptp(pixels[:, 0]), np.ptp(pixels[:, 1])
    return max(1.0, float(width * height / len(pixels)) ** 0.5)


def visible_to_camera(camera: Camera, points: np.ndarray) -> np.ndarray:
    """For N×3 points in view: False where the LiDAR looks behind something that hides the point from the camera.

    The sensors stand apart, so such points project in among those of a nearer object, which surround them.
    """
    return unhidden(camera.project(points), points[:, 2])


def unhidden(pixels: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """`visible_to_camera`, from the N×2 pixels and N depths of the points in view."""
    if len(depth) == 0:
        return np.zeros(0, bool)
    cells = np.fmin(np.fmax((pixels.T + 0.5) * (2 / point_spacing(pixels)), 0), 1e6)  # the kernels check no bounds
    columns, rows = cells.astype(np.uint32, order="C") + _REACH
    nearest = np.full((rows.max() + _REACH + 1, columns.max() + _REACH + 1), np.inf, np.float32)
    depth, visible = np.ascontiguousarray(depth, np.float32), np.empty(len(depth), bool)
    _keep_nearest(columns, rows, depth, nearest)
    # Each cell now takes the least depth of the quadrant below and to the right of it.
    quadrant = cv2.erode(nearest, np.ones((_REACH + 1, _REACH + 1), np.uint8), anchor=(0, 0))
    _find_open(columns, rows, depth, quadrant, visible)
    return visible


@compile_kernel
def _find_seen(
    flat: np.ndarray, fx: float, fy: float, cx: float, cy: float, width: int, height: int, seen: np.ndarray
) -> None:
    low, right, bottom = np.float32(-0.5), np.float32(width - 0.5), np.float32(height - 0.5)
    for i in range(len(seen)):
        z = flat[3 * i + 2]
        column, row = flat[3 * i] / z * fx + cx, flat[3 * i + 1] / z * fy + cy
        ahead = (z >= np.float32(MIN_DEPTH)) & (z < np.float32(np.inf))
        seen[i] = ahead & (column >= low) & (column < right) & (row >= low) & (row < bottom)


@compile_kernel
def _keep_nearest(columns: np.ndarray, rows: np.ndarray, depth: np.ndarray, nearest: np.ndarray) -> None:
    for i in range(len(depth)):
        nearest[rows[i], columns[i]] = min(nearest[rows[i], columns[i]], depth[i])


@compile_kernel
def _find_open(
    columns: np.ndarray, rows: np.ndarray, depth: np.ndarray, quadrant: np.ndarray, visible: np.ndarray
) -> None:
    """A point is visible if one of the four quadrants around it holds nothing much nearer."""
    for i in range(len(depth)):
        row, column, up, left = rows[i], columns[i], rows[i] - _REACH, columns[i] - _REACH
        furthest = max(quadrant[row, column], quadrant[row, left], quadrant[up, column], quadrant[up, left])
        visible[i] = furthest > OCCLUDER_DEPTH * depth[i]

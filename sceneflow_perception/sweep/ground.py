"""Which way is up, and how high each point is above the ground."""

import cv2
import numpy as np

from sceneflow_perception.compiling import kernel
from sceneflow_perception.geometry import rigid

MAX_TILT = np.radians(35)  # between the hint and the ground's normal
PLANE_TOLERANCE = 0.06  # metres
MIN_SHARE = 0.05  # of the points; a smaller plane is not the ground
ROAD = 0.2, 2.5  # the share, and the metres (1σ) both ways, of a plane that is the ground without a hint
CELL = 1.0  # metres
MAX_SLOPE = 0.1  # against the fitted plane
SIDE = 206  # cells of the height map
SHADOW = 8  # cells: how far the ground is carried on under things
PIT = 0.3  # metres under most of the cells around: a reflection in a wet road or a car's door
_SIDES = np.array([[1.0, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0], [0, 0, -1]])
_DRAWS = np.random.default_rng(0).random(500)
_RANKS = (_DRAWS[:384].reshape(3, -1) * np.geomspace(20, 300, 128)).astype(np.intp)  # of each trial plane's points


def levelling(up: np.ndarray) -> np.ndarray:
    """The 4×4 rotation that turns a unit vector into +z."""
    axis = np.eye(3)[int(abs(up[0]) > 0.9)]
    forward = axis - up * (axis @ up)
    forward /= np.linalg.norm(forward)
    return rigid.compose(np.array([forward, rigid.cross_matrix(up) @ forward, up]), np.zeros(3))


def ground_normal(points: np.ndarray, up: np.ndarray | None) -> np.ndarray | None:
    """Of the plane under N×3 points that is roughly level by the hint `up`, if there is one.

    Without a hint it is under z, or else anywhere and wider than a wall is high or a corridor's ceiling is wide.
    """
    normal = _plane(points, np.eye(3)[2] if up is None else up, MAX_TILT, MIN_SHARE, 0)
    for side in _SIDES if up is None else ():
        normal = _plane(points, side, np.pi / 2 - MAX_TILT, *ROAD) if normal is None else normal
    return normal


def _plane(points: np.ndarray, up: np.ndarray, tilt: float, share: float, spread: float) -> np.ndarray | None:
    """RANSAC."""
    if len(points) < 50:
        return None
    sample = points.take((_DRAWS * len(points)).astype(np.intp), 0)
    # In a corridor, the floor is only the lowest tenth.
    first, second, third = sample.take(np.argsort(sample @ up).take(_RANKS), 0)
    normals = np.cross(second - first, third - first)
    normals[::8] = up
    normals *= (np.sign(normals @ up) / np.maximum(np.linalg.norm(normals, axis=1), 1e-9))[:, None]
    offsets = np.einsum("ij,ij->i", normals, first)
    heights = normals @ sample.T - offsets[:, None]
    inliers = np.abs(heights) < PLANE_TOLERANCE
    # Nothing lies far under the floor, which tells it from a table top. One beam's cone passes through the sensor.
    support = inliers.sum(1) - (heights < -2 * PLANE_TOLERANCE).sum(1) // 2 - (heights < -PIT).sum(1) // 2
    support[(normals @ up < np.cos(tilt)) | (offsets > -2 * PLANE_TOLERANCE)] = 0
    if support.max() < share * len(sample):
        return None
    _, axes, variances = cv2.PCACompute2(sample[inliers[support.argmax()]].astype(np.float64), np.empty(0))
    return axes[2] * np.sign(axes[2] @ up) if variances[1, 0] >= spread**2 else None


def heights(points: np.ndarray, ceiling: float) -> np.ndarray:
    """N metres above the highest surface under levelled points, and z = `ceiling`, that is nowhere too steep."""
    cells, lowest = np.empty(len(points), np.uint32), np.full((2, SIDE, SIDE), np.inf, np.float32)
    _lowest(points.ravel(), cells, lowest[0].ravel(), lowest[1].ravel())
    surface = lowest[1]
    for _ in range(SHADOW):
        np.minimum(surface, cv2.erode(surface, np.ones((3, 3), np.uint8)) + np.float32(MAX_SLOPE * CELL), out=surface)
    return points[:, 2] - np.minimum(surface, ceiling).take(cells)


@kernel
def _lowest(flat: np.ndarray, cells: np.ndarray, lowest: np.ndarray, without_pits: np.ndarray) -> None:
    """A pit is a cell that lies well under three in four of the occupied cells around it."""
    for i in range(len(cells)):
        x, y = (
            np.int32(flat[3 * i] / np.float32(CELL) + np.float32(SIDE // 2)),
            np.int32(flat[3 * i + 1] / np.float32(CELL) + np.float32(SIDE // 2)),
        )
        cells[i] = min(max(x, 3), SIDE - 4) * SIDE + min(max(y, 3), SIDE - 4)  # type: ignore[operator]
    for i in range(len(cells)):
        lowest[cells[i]] = flat[3 * i + 2] if flat[3 * i + 2] < lowest[cells[i]] else lowest[cells[i]]
    for cell in range(len(lowest)):
        if lowest[cell] < np.inf:
            balance, brim = 0, lowest[cell] + np.float32(PIT)
            for row in range(cell - 3 * SIDE, cell + 4 * SIDE, SIDE):
                for step in range(-3, 4):
                    other = lowest[np.uint32(row + step)]
                    balance += 4 * (other < brim) - (other < np.float32(np.inf))
            without_pits[cell] = lowest[cell] if balance > 0 else np.inf

"""Which way is up, and how high each point is above the ground."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sceneflow_perception.geometry import rigid

MAX_TILT = np.radians(35)  # between the hint and the ground's normal
PLANE_TOLERANCE = 0.06  # metres
MIN_SHARE = 0.05  # of the points; a smaller plane is not the ground
CELL = 1.0  # metres
MAX_SLOPE = 0.1  # against the fitted plane
MAX_RANGE = 100  # cells; the height map ends here
SHADOW = 8  # cells: how far the ground is carried on under things
PIT = 0.3  # metres under most of the cells around: a reflection in a wet road or a car's door


def levelling(up: np.ndarray) -> np.ndarray:
    """The 4×4 rotation that turns a unit vector into +z."""
    axis = np.eye(3)[int(abs(up[0]) > 0.9)]
    forward = axis - up * (axis @ up)
    forward /= np.linalg.norm(forward)
    return rigid.compose(np.stack([forward, np.cross(up, forward), up]), np.zeros(3))


def ground_normal(points: np.ndarray, up: np.ndarray) -> np.ndarray | None:
    """Of the plane under N×3 points that is roughly level by the hint `up`, if RANSAC finds one."""
    if len(points) < 50:
        return None
    random = np.random.default_rng(0)
    sample = points[random.integers(len(points), size=500)].astype(np.float64)
    lower_half = sample[np.argsort(sample @ up)[:250]]
    first, second, third = lower_half[random.integers(250, size=(3, 100))]
    normals = np.cross(second - first, third - first)
    normals *= (np.sign(normals @ up) / np.maximum(np.linalg.norm(normals, axis=1), 1e-9))[:, None]
    offsets = np.einsum("ij,ij->i", normals, first)
    heights = normals @ sample.T - offsets[:, None]
    inliers = np.abs(heights) < PLANE_TOLERANCE
    # Nothing lies far under the floor, which tells it from a table top. One beam's cone passes through the sensor.
    support = inliers.sum(1) - (heights < -PIT).sum(1)
    support[(normals @ up < np.cos(MAX_TILT)) | (offsets > -2 * PLANE_TOLERANCE)] = 0
    if support.max() < MIN_SHARE * len(sample):
        return None
    normal = np.linalg.eigh(np.cov(sample[inliers[support.argmax()]].T))[1][:, 0]
    return normal * np.sign(normal @ up)


def heights(points: np.ndarray, ceiling: float) -> np.ndarray:
    """N metres above the highest surface under levelled points, and z = `ceiling`, that is nowhere too steep."""
    side = 2 * MAX_RANGE + 1
    x, y = (np.clip(points[:, axis] / CELL + MAX_RANGE, 0, side - 1).astype(np.intp) for axis in (0, 1))
    cells, z = x * side + y, np.ascontiguousarray(points[:, 2])
    lowest = np.full((side, side), np.inf, np.float32)
    np.minimum.at(lowest.ravel(), cells, z)
    lowest = np.where(_pits(lowest), np.float32(np.inf), lowest)
    for _ in range(SHADOW):
        lowest = np.minimum(lowest, cv2.erode(lowest, np.ones((3, 3), np.uint8)) + np.float32(MAX_SLOPE * CELL))
    return z - np.minimum(lowest, ceiling).take(cells)


def _pits(lowest: np.ndarray) -> np.ndarray:
    """The cells that lie well under three in four of the occupied cells around them."""
    occupied = lowest < np.inf
    sums, counts = (
        cv2.boxFilter(each, cv2.CV_32F, (7, 7), normalize=False)
        for each in (np.where(occupied, lowest, 0), occupied.view(np.uint8))
    )
    pits = occupied & (
        (np.where(occupied, lowest, 0) + PIT / 2) * counts < sums
    )  # the few that are worth a closer look
    x, y = np.nonzero(pits)
    around = sliding_window_view(np.pad(lowest, 3, constant_values=np.inf), (7, 7))[x, y]
    pits[x, y] = 4 * (around < lowest[x, y, None, None] + PIT).sum((1, 2)) <= counts[x, y]
    return pits

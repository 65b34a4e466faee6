"""The ground under a cloud in a camera's optical frame."""

import cv2
import numpy as np

from sceneflow_perception.compiling import kernel
from sceneflow_perception.geometry import rigid

MAX_TILT = np.radians(50)  # between the rough direction and the vertical
MIN_SHARE = 0.08  # of the points; a smaller plane is not called ground
THICKNESS = 0.03  # camera heights either side of the plane
CELL = 1.0  # metres
MAX_SLOPE = 0.06  # against the fitted plane
MAX_RANGE = 120.0  # metres; the height grid ends here


def fit_ground_plane(points: np.ndarray, up: np.ndarray | None = None) -> tuple[np.ndarray, float] | None:
    """(unit normal pointing down, the camera's height above it) of the floor under N×3 finite points, if any.

    `up` is a rough unit vector, by default the image's.
    """
    down = np.array([0, 1, 0], np.float32) if up is None else -up.astype(np.float32)
    if len(points) < 50:
        return None
    random = np.random.default_rng(0)
    sample = points[random.integers(len(points), size=600)].astype(np.float32)
    lower_half = sample[np.argsort(sample @ down / np.linalg.norm(sample, axis=1))[300:]]
    first, second, third = lower_half[random.integers(300, size=(3, 300))]
    normals = np.cross(second - first, third - first)
    normals *= np.sign(normals @ down)[:, None] / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-9)
    heights = np.einsum("ij,ij->i", normals, first)
    plausible = (normals @ down > np.cos(MAX_TILT)) & (heights > 0)
    if not plausible.any():
        return None
    normals, heights = normals[plausible], heights[plausible, None]
    # In camera heights, so that the cloud's scale does not matter.
    planes, support = normals / heights, np.empty(len(normals), np.int32)
    _count_support(planes, sample.T.copy(), support)
    best = support.argmax()
    if support[best] < MIN_SHARE * len(sample):
        return None
    floor = sample[np.abs(sample @ planes[best] - 1) < THICKNESS].astype(np.float64)
    normal = np.linalg.eigh(np.cov(floor.T))[1][:, 0]
    normal *= np.sign(normal @ down)
    return normal, float(floor.mean(0) @ normal)


@kernel
def _count_support(planes: np.ndarray, points: np.ndarray, support: np.ndarray) -> None:
    """Of 3×N points. Nothing lies far under the floor, which tells it from a table top or a row of car roofs."""
    for plane in range(len(planes)):
        x, y, z, count = planes[plane, 0], planes[plane, 1], planes[plane, 2], 0
        for i in range(points.shape[1]):
            below = x * points[0, i] + y * points[1, i] + z * points[2, i] - np.float32(1)
            count += (abs(below) < np.float32(THICKNESS)) - (below > np.float32(0.25))
        support[plane] = count


def level_axes(down: np.ndarray) -> np.ndarray:
    """Rows: the unit vectors right, down and forward of a frame that is level with the ground."""
    right = rigid.cross_matrix(down) @ ((0, 0, 1) if abs(down[2]) < 0.99 else (0, -1, 0))
    right /= np.linalg.norm(right)
    return np.array([right, down, rigid.cross_matrix(right) @ down])


def height_above_ground(points: np.ndarray, down: np.ndarray, camera_height: float) -> np.ndarray:
    """N metres above the local ground, which may rise and fall gently about the fitted plane."""
    right, below, forward = rigid.rotate(level_axes(down), points).T
    height = np.float32(camera_height) - below
    columns, rows = ((np.clip(axis, -MAX_RANGE, MAX_RANGE) / CELL).astype(np.intp) for axis in (right, forward))
    columns, rows = columns - columns.min(), rows - rows.min()
    # Reflections put returns under the road, and must not drag the ground down with them.
    real = height > -0.25 - 0.04 * np.abs(forward)
    ground = np.full((rows.max() + 1, columns.max() + 1), np.inf, np.float32)
    np.minimum.at(ground.ravel(), (rows * ground.shape[1] + columns)[real], height[real])
    for _ in range(6):  # the ground under an object comes from the cells around it
        ground = np.minimum(ground, cv2.erode(ground, np.ones((3, 3), np.uint8)) + np.float32(MAX_SLOPE * CELL))
    local = np.minimum(ground[rows, columns], 0.25 + 0.015 * np.hypot(right, forward))
    return height - local

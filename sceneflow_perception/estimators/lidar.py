"""Which of a sweep's points the camera sees."""

import cv2
import numpy as np

from sceneflow_perception.geometry.camera import Camera

OCCLUDER_DEPTH = 0.85  # a point hides another at up to this share of its depth


def points_in_view(camera: Camera, sweep: np.ndarray) -> np.ndarray:
    """The N×3 points that project into the image, in their order."""
    ahead = np.compress(sweep[:, 2] > 0, sweep, axis=0)
    return np.compress(camera.sees(ahead), ahead, axis=0)


def point_spacing(pixels: np.ndarray) -> float:
    """Pixels between neighbours, if N×2 positions were spread evenly over the box that they cover."""
    width, height = np.ptp(pixels[:, 0]), np.ptp(pixels[:, 1])
    return max(1.0, float(width * height / len(pixels)) ** 0.5)


def visible_to_camera(camera: Camera, points: np.ndarray) -> np.ndarray:
    """For N×3 points in view: False where the LiDAR looks behind something that hides the point from the camera.

    The sensors stand apart, so such points project in among those of a nearer object, which surround them.
    """
    if len(points) == 0:
        return np.zeros(0, bool)
    pixels, depth = camera.project(points), points[:, 2]
    reach = 4  # cells, each half the points' spacing
    columns, rows = ((pixels.T + 0.5) * (2 / point_spacing(pixels))).astype(np.intp) + reach
    nearest = np.full((rows.max() + reach + 1, columns.max() + reach + 1), np.inf, np.float32)
    np.minimum.at(nearest.ravel(), rows * nearest.shape[1] + columns, depth)
    # Each cell now takes the least depth of the quadrant below and to the right of it.
    quadrant = cv2.erode(nearest, np.ones((reach + 1, reach + 1), np.uint8), anchor=(0, 0))
    around = [quadrant[rows - up, columns - left] for up in (0, reach) for left in (0, reach)]
    return np.maximum.reduce(around) > OCCLUDER_DEPTH * depth

"""Undoing the sensor's own motion during a sweep."""

import cv2
import numpy as np

from sceneflow_perception.stream.twist import cross_matrix


def deskew(points: np.ndarray, times: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """N×3 points, each measured `times` seconds after an instant, as the sensor would have seen them at that instant.

    `velocity` is the sensor's own, linear then angular, in the points' axes. The turn is exact to second order:
    within a centimetre at 50 m for 1 rad/s.
    """
    if len(points) == 0:
        return points
    turn, seconds = cross_matrix(velocity[3:]), np.repeat(times, 3).reshape(1, -1, 3)
    rate = cv2.transform(points[None], np.column_stack([turn, velocity[:3]]))
    return (points + seconds * (rate + seconds * cv2.transform(rate, turn / 2)))[0]

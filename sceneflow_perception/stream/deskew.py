"""Undoing the sensor's own motion during a sweep."""

import numpy as np

from sceneflow_perception.stream.twist import cross_matrix


def deskew(points: np.ndarray, times: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """N×3 points, each measured `times` seconds after an instant, as the sensor would have seen them at that instant.

    `velocity` is the sensor's own, linear then angular, in the points' axes. The turn is exact to second order:
    within a centimetre at 50 m for 1 rad/s.
    """
    planes = np.ascontiguousarray(points.T)  # NumPy is several times faster along rows of N than along rows of 3
    turn = cross_matrix(velocity[3:]).astype(np.float32)
    rate = turn @ planes + velocity[:3, None].astype(np.float32)
    return np.stack(tuple(planes + times * (rate + times / 2 * (turn @ rate))), 1)

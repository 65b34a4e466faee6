"""Undoing the sensor's own motion during a sweep, at constant velocity as in KISS-ICP (Vizzo et al., 2023)."""

import cv2
import numpy as np

from sceneflow_perception.geometry.rigid import cross_matrix


def deskewed(points: np.ndarray, times: np.ndarray, twist: np.ndarray) -> np.ndarray:
    """N×3 points, each measured `times` seconds after an instant, as the sensor would have seen them at that instant.

    `twist` is the sensor's own, in the points' axes. The rotation is exact to second order: within a centimetre at
    50 m for 1 rad/s.
    """
    spin, seconds = cross_matrix(twist[3:]), np.repeat(times.astype(np.float32, copy=False), 3).reshape(1, -1, 3)
    rate = cv2.transform(points[None], np.column_stack([spin, twist[:3]]))
    return (points + seconds * (rate + seconds * cv2.transform(rate, spin / 2)))[0]

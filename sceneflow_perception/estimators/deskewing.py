"""Undoing the sensor's own motion during a sweep, at constant velocity as in KISS-ICP (Vizzo et al., 2023)."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from sceneflow_perception.frames import Frame
from sceneflow_perception.geometry.rigid import cross_matrix
from sceneflow_perception.problems import Problem
from sceneflow_perception.rigid_scene.repeats import same_sweep

NOT_DESKEWED = Problem("not_deskewed", "the sensor's motion is unknown, so sweeps are not deskewed")
# Seconds. Stamps of sensors that trigger each other differ by about this much (KITTI's by 0.01), so it is no motion.
STAMP_TOLERANCE = 0.015


def are_skewed(frames: Sequence[Frame]) -> bool:
    """Whether a window's sweeps need moving to their stamps. A repeated one must stay one, to be recognised."""
    timed = any(np.asarray(frame.point_times).ndim or abs(_mean_time(frame)) > STAMP_TOLERANCE for frame in frames)
    return timed and not same_sweep(frames[0], frames[-1])


def usable_as_measured(reference: Frame, following: Frame) -> list[Frame]:
    """Skewed frames for a first ego-motion: without the next sweep, if the sweeps span another time than the images."""
    in_step = abs(_mean_time(following) - _mean_time(reference)) <= STAMP_TOLERANCE
    return [reference, following if in_step else following.without_points()]


def deskewed(frame: Frame, twist: np.ndarray) -> Frame:
    """The frame with its points as the sensor would have seen them at its stamp.

    `twist` is the sensor's own, in the points' axes. The rotation is exact to second order: within a centimetre at
    50 m for 1 rad/s.
    """
    if frame.points is None or frame.point_times is None or len(frame.points) == 0:
        return replace(frame, point_times=None)
    times = np.broadcast_to(np.asarray(frame.point_times, np.float32), len(frame.points))
    spin, seconds = cross_matrix(twist[3:]), np.repeat(times, 3).reshape(1, -1, 3)
    rate = cv2.transform(frame.points[None], np.column_stack([spin, twist[:3]]))
    points = frame.points + seconds * (rate + seconds * cv2.transform(rate, spin / 2))
    return replace(frame, points=points[0], point_times=None)


def _mean_time(frame: Frame) -> float:
    return float(np.mean(frame.point_times)) if frame.point_times is not None and np.size(frame.point_times) else 0.0

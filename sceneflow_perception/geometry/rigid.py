"""Rigid motions as 4×4 float64 matrices."""

import cv2
import numpy as np


def compose(rotation: np.ndarray, translation: np.ndarray) -> np.ndarray:
    """The motion that applies a 3×3 rotation, then a translation."""
    motion = np.eye(4)
    motion[:3, :3], motion[:3, 3] = rotation, np.ravel(translation)
    return motion


def from_vectors(rotation_vector: np.ndarray, translation: np.ndarray) -> np.ndarray:
    """Like `compose`, with the rotation as its axis times its angle in radians."""
    return compose(cv2.Rodrigues(np.asarray(rotation_vector, np.float64))[0], translation)


def rotation_vector(motion: np.ndarray) -> np.ndarray:
    """The rotation's axis times its angle in radians."""
    return cv2.Rodrigues(np.ascontiguousarray(motion[:3, :3]))[0].ravel()


def invert(motion: np.ndarray) -> np.ndarray:
    rotation = motion[:3, :3].T
    return compose(rotation, -rotation @ motion[:3, 3])


def rotate(motion: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Turn ...×3 vectors, keeping their float type."""
    return _transform(motion[:3, :3], vectors)


def apply(motion: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Move ...×3 points, keeping their float type."""
    return _transform(motion[:3], points)


def _transform(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    # A matrix product would wake BLAS's threads, which stall for tens of milliseconds when the cores are busy.
    points = np.asarray(points, np.result_type(points, np.float32))
    if points.size == 0 or not np.isfinite(matrix).all():
        return np.full_like(points, np.nan)
    return cv2.transform(points.reshape(1, -1, 3), matrix.astype(np.float64)).reshape(points.shape)

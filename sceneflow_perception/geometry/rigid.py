"""SE(3): rigid motions as 4×4 float64 matrices, and twists as six values, m/s and then rad/s."""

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
    """Rotate ...×3 vectors, keeping their float type."""
    return _transform(motion[:3, :3], vectors)


def apply(motion: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Move ...×3 points, keeping their float type."""
    return _transform(motion[:3], points)


def to_twist(motion: np.ndarray, dt: float) -> np.ndarray:
    """The constant twist, in its own axes, of a body that ends at the pose `motion` after `dt`: the logarithm map."""
    rotation = rotation_vector(motion)
    return np.concatenate([np.linalg.solve(_left_jacobian(rotation), motion[:3, 3]), rotation]) / dt


def from_twist(twist: np.ndarray, dt: float) -> np.ndarray:
    """The inverse of `to_twist`: the exponential map."""
    translation, rotation = twist[:3] * dt, twist[3:] * dt
    return from_vectors(rotation, _left_jacobian(rotation) @ translation)


def adjoint(transform: np.ndarray) -> np.ndarray:
    """The 6×6 that carries a twist to another frame on the same body, which `transform` takes points to."""
    rotation, result = transform[:3, :3], np.zeros((6, 6))
    result[:3, :3], result[:3, 3:], result[3:, 3:] = rotation, cross_matrix(transform[:3, 3]) @ rotation, rotation
    return result


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Along the first axis. `np.cross` spends most of its time on its arguments."""
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def cross_matrix(vector: np.ndarray) -> np.ndarray:
    x, y, z = vector
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]], np.float64)


def _left_jacobian(rotation: np.ndarray) -> np.ndarray:
    """The 3×3 that bends a straight step into the arc that a body covers while it rotates."""
    angle, skew = max(float(np.linalg.norm(rotation)), 1e-4), cross_matrix(rotation)
    return np.eye(3) + (1 - np.cos(angle)) / angle**2 * skew + (angle - np.sin(angle)) / angle**3 * skew @ skew


def _transform(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    # A matrix product would wake BLAS's threads, which stall for tens of milliseconds when the cores are busy.
    points = np.asarray(points, np.result_type(points, np.float32))
    if points.size == 0 or not np.isfinite(matrix).all():
        return np.full_like(points, np.nan)
    return cv2.transform(points.reshape(1, -1, 3), matrix.astype(np.float64)).reshape(points.shape)

"""Between a rigid motion over an interval and the constant velocity that gives it."""

import numpy as np

from sceneflow_perception.geometry import rigid


def cross_matrix(vector: np.ndarray) -> np.ndarray:
    x, y, z = vector
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]], np.float64)


def _arc(turn: np.ndarray) -> np.ndarray:
    """The 3×3 that bends a straight step into the arc that a body covers while it turns."""
    angle, cross = max(float(np.linalg.norm(turn)), 1e-4), cross_matrix(turn)
    return np.eye(3) + (1 - np.cos(angle)) / angle**2 * cross + (angle - np.sin(angle)) / angle**3 * cross @ cross


def from_motion(motion: np.ndarray, dt: float) -> np.ndarray:
    """The velocity (m/s, then rad/s) in its own axes of a body that ends at the pose `motion` after `dt`."""
    turn = rigid.rotation_vector(motion)
    return np.concatenate([np.linalg.solve(_arc(turn), motion[:3, 3]), turn]) / dt


def to_motion(velocity: np.ndarray, dt: float) -> np.ndarray:
    """The inverse of `from_motion`."""
    step, turn = velocity[:3] * dt, velocity[3:] * dt
    return rigid.from_vectors(turn, _arc(turn) @ step)


def adjoint(transform: np.ndarray) -> np.ndarray:
    """The 6×6 that carries a velocity to another frame on the same body, which `transform` takes points to."""
    rotation = transform[:3, :3]
    return np.block([[rotation, cross_matrix(transform[:3, 3]) @ rotation], [np.zeros((3, 3)), rotation]])

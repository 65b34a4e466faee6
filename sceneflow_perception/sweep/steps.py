"""Small steps between rigid motions, as 6-vectors of (translation, rotation vector)."""

import numpy as np

from sceneflow_perception.geometry import rigid


def exp(step: np.ndarray) -> np.ndarray:
    return rigid.from_vectors(step[3:], step[:3])


def log(motion: np.ndarray) -> np.ndarray:
    return np.append(motion[:3, 3], rigid.rotation_vector(motion))


def difference(motion: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The step after `reference` that gives `motion`."""
    return log(motion @ rigid.invert(reference))


def adjoint(motion: np.ndarray) -> np.ndarray:
    """6×6 that takes a step made before `motion` to the same step made after it."""
    rotation, result = motion[:3, :3], np.zeros((6, 6))
    result[:3, :3], result[:3, 3:], result[3:, 3:] = rotation, cross_matrix(motion[:3, 3]) @ rotation, rotation
    return result


def cross_matrix(vector: np.ndarray) -> np.ndarray:
    x, y, z = vector
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])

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

"""Small steps between rigid motions, as 6-vectors of (translation, rotation vector)."""

import numpy as np

from sceneflow_perception.compiling import helper
from sceneflow_perception.geometry import rigid


def exp(step: np.ndarray) -> np.ndarray:
    return rigid.from_vectors(step[3:], step[:3])


def log(motion: np.ndarray) -> np.ndarray:
    return np.append(motion[:3, 3], rigid.rotation_vector(motion))


def difference(motion: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The step after `reference` that gives `motion`."""
    return log(motion @ rigid.invert(reference))


@helper
def solve(system: np.ndarray, step: np.ndarray) -> None:
    """The Newton step, from a K×K Hessian over a row that is the gradient. It inverts the Hessian in place."""
    for pivot in range(len(step)):
        scale, system[pivot, pivot] = 1 / system[pivot, pivot], 1
        for m in range(len(step)):
            system[pivot, m] *= scale
        for k in range(len(system)):
            if k != pivot:
                factor, system[k, pivot] = system[k, pivot], 0
                for m in range(len(step)):
                    system[k, m] -= factor * system[pivot, m]
    for m in range(len(step)):
        step[m] = system[len(step), m]

"""One Gauss-Newton step for many small rigid motions. In NumPy its calls would cost more than the residuals do."""

import numpy as np

from sceneflow_perception.compiling import helper, kernel


def descend(
    systems: np.ndarray,
    prior: np.ndarray,
    expected: np.ndarray,
    centres: np.ndarray,
    motions: np.ndarray,
    pivots: np.ndarray,
) -> None:
    """Update G×4×4 `motions`, and the G×3 `pivots` that they take `centres` to. The G×6×7 `systems` are used up.

    The unknowns are a translation of the pivot and a rotation about it.
    `prior` is the 6×6 information of `expected` motions.
    """
    _descend(systems, prior, expected, centres, motions, pivots, np.empty(6), np.empty((3, 3)), np.empty((3, 3)))


@kernel
def _descend(
    systems: np.ndarray,
    prior: np.ndarray,
    expected: np.ndarray,
    centres: np.ndarray,
    motions: np.ndarray,
    pivots: np.ndarray,
    offset: np.ndarray,
    increment: np.ndarray,
    rotation: np.ndarray,
) -> None:
    for group in range(len(motions)):
        system, motion, usual, pivot, centre = (
            systems[group],
            motions[group],
            expected[group],
            pivots[group],
            centres[group],
        )
        for axis in range(3):
            second, third = (axis + 1) % 3, (axis + 2) % 3
            offset[axis] = pivot[axis] - _dot(usual[axis], centre) - usual[axis, 3]
            offset[3 + axis] = (_dot(motion[third], usual[second]) - _dot(motion[second], usual[third])) / 2
        for i in range(6):
            for j in range(6):
                system[i, j] += prior[i, j]
                system[i, 6] += prior[i, j] * offset[j]
        _solve(system)
        _rotation_by(-system[3, 6], -system[4, 6], -system[5, 6], increment)
        for i in range(3):
            for j in range(3):
                rotation[i, j] = (
                    increment[i, 0] * motion[0, j] + increment[i, 1] * motion[1, j] + increment[i, 2] * motion[2, j]
                )
        for i in range(3):
            for j in range(3):
                motion[i, j] = rotation[i, j]
            pivot[i] -= system[i, 6]
            motion[i, 3] = pivot[i] - _dot(motion[i], centre)


@helper
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


@helper
def _solve(system: np.ndarray) -> None:
    """Gauss-Jordan elimination, which leaves the solution in the last column. Positive definite needs no pivoting."""
    for i in range(6):
        for j in range(6, i - 1, -1):
            system[i, j] /= system[i, i]
        for other in range(6):
            if other != i:
                for j in range(6, i - 1, -1):
                    system[other, j] -= system[other, i] * system[i, j]


@helper
def _rotation_by(x: float, y: float, z: float, out: np.ndarray) -> None:
    """Cayley's map: an exact rotation that agrees with a small rotation vector to second order."""
    half, squared = (x / 2, y / 2, z / 2), (x * x + y * y + z * z) / 4
    for i in range(3):
        for j in range(3):
            linear = 1 - squared if i == j else 2 * half[3 - i - j] * (1 if (i - j) % 3 == 1 else -1)
            out[i, j] = (linear + 2 * half[i] * half[j]) / (1 + squared)

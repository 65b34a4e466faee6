"""Gauss-Newton for many small rigid motions, as one kernel. NumPy's calls would cost more than the residuals."""

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.rigid_scene.piecewise.residuals import Match, accumulate, moved
from sceneflow_perception.rigid_scene.piecewise.surface import Surface

INDEPENDENT_POINTS = 60  # neighbours share their errors, so more points than this add no certainty against a prior


@kernel
def descend(
    surfaces: tuple[Surface, Surface],
    textures: tuple[np.ndarray, ...],
    next_textures: tuple[np.ndarray, ...],
    levels: np.ndarray,
    members: np.ndarray,
    starts: np.ndarray,
    motions: np.ndarray,
    expected: np.ndarray,
    prior: np.ndarray,
    result: Match,
    information: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Match members[starts[g]:starts[g + 1]] under motions[g] on each of `levels`. `scratch` is 14×7.

    Given G×6×6 `information` to fill in, each match also improves the motion. The unknowns are a translation of the
    group's centre and a rotation about it, and `prior` is the 6×6 information of G `expected` motions.
    """
    points, fits = surfaces[0].points, len(information) > 0
    system, centre, pivot = scratch[:6], scratch[6], scratch[7]
    for group in range(len(motions)):
        motion, span = motions[group], range(starts[group], starts[group + 1])
        for axis in range(3 * fits):
            total = 0.0
            for member in span:
                total += points[members[member], axis]
            centre[axis] = total / len(span)
        for level in levels:
            pivot[0], pivot[1], pivot[2] = moved(motion, centre[0], centre[1], centre[2])
            accumulate(
                surfaces[0], surfaces[1], textures[level], next_textures[level], 1 / (1 << level),
                members, span, motion, pivot, result, system, fits,
            )  # fmt: skip
            if fits:
                weight = min(1.0, INDEPENDENT_POINTS / len(span))
                for i in range(6):
                    system[i, 6] *= weight
                    for j in range(i, 6):
                        system[i, j] = system[j, i] = weight * system[i, j]
                        information[group, i, j] = information[group, j, i] = system[i, j]
                _step(system, prior, expected[group], centre, motion, pivot, scratch[8:11], scratch[11:])


@helper
def _step(
    system: np.ndarray,
    prior: np.ndarray,
    usual: np.ndarray,
    centre: np.ndarray,
    motion: np.ndarray,
    pivot: np.ndarray,
    increment: np.ndarray,
    rotation: np.ndarray,
) -> None:
    """Update `motion`, which takes `centre` to `pivot`. The 6×7 `system` is left as zeros."""
    for axis in range(3):
        second, third = (axis + 1) % 3, (axis + 2) % 3
        offset = pivot[axis] - _dot(usual[axis], centre) - usual[axis, 3]
        angle = (_dot(motion[third], usual[second]) - _dot(motion[second], usual[third])) / 2
        for i in range(6):
            system[i, 6] += prior[i, axis] * offset + prior[i, 3 + axis] * angle
            system[i, axis] += prior[i, axis]
            system[i, 3 + axis] += prior[i, 3 + axis]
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
        motion[i, 3] = pivot[i] - system[i, 6] - _dot(motion[i], centre)
    for i in range(6):
        for j in range(7):
            system[i, j] = 0


@helper
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


@helper
def _solve(system: np.ndarray) -> None:
    """Gauss-Jordan elimination, which leaves the solution in the last column. Positive definite needs no pivoting."""
    size = len(system)  # not a constant, or the compiler spends a second on unrolling
    for i in range(size):
        for j in range(size, i - 1, -1):
            system[i, j] /= system[i, i]
        for other in range(size):
            if other != i:
                for j in range(size, i - 1, -1):
                    system[other, j] -= system[other, i] * system[i, j]


@helper
def _rotation_by(x: float, y: float, z: float, out: np.ndarray) -> None:
    """Cayley's map: an exact rotation that agrees with a small rotation vector to second order."""
    half, squared = (x / 2, y / 2, z / 2), (x * x + y * y + z * z) / 4
    for i in range(3):
        for j in range(3):
            linear = 1 - squared if i == j else 2 * half[3 - i - j] * (1 if (i - j) % 3 == 1 else -1)
            out[i, j] = (linear + 2 * half[i] * half[j]) / (1 + squared)

"""Small pieces of surface, with their normals."""

from typing import NamedTuple

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.sweep import voxels

SIZE = 0.6  # metres at the sensor
GROWTH = 0.04, 0.06  # per metre of range, horizontally and vertically, so that a surfel spans two beams of sixteen
MIN_POINTS = 5
MIN_WIDTH = 0.05  # metres (1σ); anything narrower is a line
MIN_INCIDENCE = 0.1  # sine; a single beam's returns lie in a plane too, but one that is seen edge on


class Surfels(NamedTuple):
    labels: np.ndarray
    """The surfel of each point."""
    centres: np.ndarray
    normals: np.ndarray
    thickness: np.ndarray
    """Metres (1σ) along the normal."""
    valid: np.ndarray
    sizes: np.ndarray


def fit_surfels(points: np.ndarray, ground: bool) -> Surfels:
    """Planes through N×3 levelled points. On the ground, a single beam's arc is taken to lie level."""
    labels, centres = voxels.voxelize(points, (SIZE, np.inf if ground else SIZE, *GROWTH))
    fitted = labels, centres, np.empty_like(centres), np.empty(len(centres)), np.empty(len(centres), bool)
    sums = np.zeros((len(centres), 7), np.float32)
    _fit(points, ground, sums, *fitted)
    return Surfels(*fitted, sums[:, 6])


@helper
def adjugate(xx: float, yy: float, zz: float, xy: float, xz: float, yz: float) -> tuple:
    """Of a symmetric 3×3 matrix, in the same order."""
    diagonal = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
    return diagonal + (xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz)  # noqa: RUF005


@kernel
def _fit(
    points: np.ndarray,
    ground: bool,
    sums: np.ndarray,
    labels: np.ndarray,
    centres: np.ndarray,
    normals: np.ndarray,
    thickness: np.ndarray,
    valid: np.ndarray,
) -> None:
    """The covariance's least eigenvector, by power iteration on its adjugate. LAPACK takes ten times as long."""
    for i in range(len(points)):
        n = np.uint64(labels[i])
        x, y, z = points[i, 0] - centres[n, 0], points[i, 1] - centres[n, 1], points[i, 2] - centres[n, 2]
        for k, term in enumerate((x * x, y * y, z * z, x * y, x * z, y * z, np.float32(1))):
            sums[n, k] += term
    for n in range(len(sums)):  # type: ignore[assignment]
        m, share, level = sums[n], 1 / sums[n, 6], 1e-6 + ground * (2 * MIN_WIDTH) ** 2
        xx, yy, zz = m[0] * share + level, m[1] * share + level, m[2] * share + 1e-6
        xy, xz, yz = m[3] * share, m[4] * share, m[5] * share
        u, v, w = centres[n, 0], centres[n, 1], centres[n, 2]
        # Range noise tilts an arc towards its rays, which reads as pitching. So it is widened, level, along them.
        if ground and (xx - level) * u * u + 2 * xy * u * v + (yy - level) * v * v < MIN_WIDTH**2 * (u * u + v * v):
            scale = 1 / (u * u + v * v)
            xx, xy, yy = xx + scale * u * u, xy + scale * u * v, yy + scale * v * v
        a, b, c, d, e, f = adjugate(xx, yy, zz, xy, xz, yz)
        x, y, z = (a, d, e) if a > b and a > c else (d, b, f) if b > c else (e, f, c)
        for _ in range(4):
            x, y, z = a * x + d * y + e * z, d * x + b * y + f * z, e * x + f * y + c * z
        scale = 1 / np.sqrt(x * x + y * y + z * z)
        x, y, z = normals[n, 0], normals[n, 1], normals[n, 2] = x * scale, y * scale, z * scale
        least = xx * x * x + yy * y * y + zz * z * z + 2 * (xy * x * y + xz * x * z + yz * y * z)
        half = (xx + yy + zz - least) / 2
        middle = half - np.sqrt(abs(half * half - (a + b + c) + 2 * half * least))  # the second eigenvalue
        facing = (x * u + y * v + z * w) ** 2 > MIN_INCIDENCE**2 * (u * u + v * v + w * w)
        valid[n] = (m[6] >= MIN_POINTS) & (ground | facing & ((zz > xx + yy) | (middle > MIN_WIDTH**2)))
        thickness[n] = np.sqrt(abs(least))

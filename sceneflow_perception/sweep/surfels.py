"""Small pieces of surface, with their normals."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.compiling import kernel
from sceneflow_perception.sweep import voxels

SIZE = 0.6  # metres at the sensor
GROWTH = 0.04, 0.06  # per metre of range, horizontally and vertically, so that a surfel spans two beams of sixteen
MIN_POINTS = 5
MIN_WIDTH = 0.05  # metres (1σ); anything narrower is a line
MIN_INCIDENCE = 0.1  # sine; a single beam's returns lie in a plane too, but one that is seen edge on


@dataclass(frozen=True, eq=False)
class Surfels:
    labels: np.ndarray
    """The surfel of each point."""
    centres: np.ndarray
    normals: np.ndarray
    thickness: np.ndarray
    """Metres (1σ) along the normal."""
    valid: np.ndarray


def fit_surfels(points: np.ndarray, ground: bool) -> Surfels:
    """Planes through N×3 levelled points. On the ground, a single beam's arc is taken to lie level."""
    labels, count = voxels.voxelize(voxels.widening(points, SIZE, *GROWTH) * np.array([1, 1, not ground], np.float32))
    centres, covariances = moments(points, labels, count)
    if ground:
        covariances += np.diag(np.array([1, 1, 0], np.float32)) * (2 * MIN_WIDTH) ** 2
    normals, variances = np.empty((count, 3), np.float32), np.empty((count, 2), np.float32)
    _thinnest_axes(covariances, normals, variances)
    valid = np.bincount(labels, minlength=count) >= MIN_POINTS
    if not ground:
        upright = covariances[:, 2, 2] > covariances[:, 0, 0] + covariances[:, 1, 1]
        facing = np.einsum("ij,ij->i", normals, centres) ** 2 > MIN_INCIDENCE**2 * np.einsum(
            "ij,ij->i", centres, centres
        )
        valid &= facing & (upright | (variances[:, 1] > MIN_WIDTH**2))
    return Surfels(labels, centres, normals, np.sqrt(np.abs(variances[:, 0])), valid)


def moments(points: np.ndarray, labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The count×3 means and count×3×3 covariances of the points under each label."""
    centres, covariances = voxels.means(points, labels, count), np.zeros((count, 3, 3), np.float32)
    _scatter(points, labels, centres, covariances)
    return centres, covariances / np.bincount(labels, minlength=count).astype(np.float32)[:, None, None]


@kernel
def _scatter(points: np.ndarray, labels: np.ndarray, centres: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(points)):
        n = labels[i]
        for j in range(3):
            for k in range(3):
                sums[n, j, k] += (points[i, j] - centres[n, j]) * (points[i, k] - centres[n, k])


@kernel
def _thinnest_axes(covariances: np.ndarray, normals: np.ndarray, variances: np.ndarray) -> None:
    """The least eigenvector, by power iteration on the adjugate, and the two least eigenvalues. LAPACK takes 10×."""
    for i in range(len(covariances)):
        m = covariances[i]
        xx, yy, zz, xy, xz, yz = m[0, 0] + 1e-6, m[1, 1] + 1e-6, m[2, 2] + 1e-6, m[0, 1], m[0, 2], m[1, 2]
        a, b, c = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
        d, e, f = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz
        x, y, z = (a, d, e) if a > b and a > c else (d, b, f) if b > c else (e, f, c)
        for _ in range(4):
            x, y, z = a * x + d * y + e * z, d * x + b * y + f * z, e * x + f * y + c * z
            scale = 1 / np.sqrt(x * x + y * y + z * z)
            x, y, z = x * scale, y * scale, z * scale
        least = xx * x * x + yy * y * y + zz * z * z + 2 * (xy * x * y + xz * x * z + yz * y * z)
        half = (xx + yy + zz - least) / 2
        normals[i, 0], normals[i, 1], normals[i, 2] = x, y, z
        variances[i, 0], variances[i, 1] = least, half - np.sqrt(abs(half * half - (a + b + c) + 2 * half * least))

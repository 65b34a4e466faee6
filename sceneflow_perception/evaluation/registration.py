"""The motion between two whole sweeps: a reference for ego-motion where a drive has no odometry."""

import numpy as np

from sceneflow_perception.evaluation.metrics import nearest
from sceneflow_perception.geometry import rigid

_VOXEL = 0.3  # metres
_NEIGHBOURS = 10
_SOURCE_POINTS = 4000
_KERNEL_WIDTHS = (0.5, 0.3, 0.2, 0.1, 0.1, 0.05, 0.05, 0.03, 0.03)  # metres, one a step


def register_sweeps(points: np.ndarray, next_points: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """The 4×4 that lays N×3 points on the next sweep, by robust point-to-plane ICP; NaN if they are too few."""
    source, target = _one_per_voxel(points), _one_per_voxel(next_points)
    if min(len(source), len(target)) < 10 * _NEIGHBOURS:
        return np.full((4, 4), np.nan)
    source, motion = source[:: 1 + len(source) // _SOURCE_POINTS], guess
    for width in _KERNEL_WIDTHS:
        moved = rigid.apply(motion, source)
        distances, indices = nearest(target, moved, _NEIGHBOURS)
        patches = target[indices]
        offsets = patches - patches.mean(1, keepdims=True)
        spreads, axes = np.linalg.eigh(offsets.transpose(0, 2, 1) @ offsets)
        normals, flat = axes[:, :, 0], spreads[:, 0] < 0.1 * spreads[:, 1]
        residuals = ((moved - patches[:, 0]) * normals).sum(1)
        weights = (flat & (distances[:, 0] < _VOXEL + 2 * width)) / (1 + (residuals / width) ** 2)
        jacobian = np.hstack([np.cross(moved, normals), normals])
        step = np.linalg.lstsq(jacobian * weights[:, None], -residuals * weights, rcond=None)[0]
        motion = rigid.from_vectors(step[:3], step[3:]) @ motion
    return motion


def _one_per_voxel(points: np.ndarray) -> np.ndarray:
    points = points[np.isfinite(points).all(1)]
    keys = np.floor(points / _VOXEL).astype(np.int64) @ np.array([1 << 40, 1 << 20, 1])
    return points[np.unique(keys, return_index=True)[1]].astype(np.float64)

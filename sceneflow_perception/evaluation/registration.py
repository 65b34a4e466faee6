"""The motion between two whole sweeps: a reference for ego-motion where a drive has no odometry.

The method is Generalized-ICP (Segal, Haehnel and Thrun, 2009), from the small_gicp library.
"""

import numpy as np
import small_gicp

_VOXEL = 0.3  # metres
_NEIGHBOURS = 10
_MIN_POINTS = 100
_MAX_DISTANCES = (1.3, 0.3, 0.1)  # metres between matched points, one a round; the narrow ones leave out movers
_WITHOUT_GUESS = (6.0, 3.0)  # rounds before those


def register_sweeps(points: np.ndarray, next_points: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
    """The 4×4 that lays N×3 points on the next sweep; NaN if they are too few."""
    sweeps = [sweep[np.isfinite(sweep).all(1)] for sweep in (points, next_points)]
    if min(map(len, sweeps)) < _MIN_POINTS:
        return np.full((4, 4), np.nan)
    (source, _), (target, tree) = (small_gicp.preprocess_points(sweep, _VOXEL, _NEIGHBOURS) for sweep in sweeps)
    distances, guess = (_WITHOUT_GUESS + _MAX_DISTANCES, np.eye(4)) if guess is None else (_MAX_DISTANCES, guess)
    for distance in distances:
        result = small_gicp.align(target, source, tree, guess, max_correspondence_distance=distance)
        guess = result.T_target_source
    return guess if result.num_inliers >= _MIN_POINTS else np.full((4, 4), np.nan)

"""The motion between two whole sweeps: a reference for ego-motion where a drive has no odometry.

The method is Generalized-ICP (Segal, Haehnel and Thrun, 2009), from the small_gicp library.
"""

import numpy as np
import small_gicp

from sceneflow_perception.evaluation.metrics import finite

_VOXEL = 0.3  # metres
_NEIGHBOURS = 10
_MIN_POINTS = 100
_MAX_DISTANCES = (1.3, 0.3, 0.1)  # metres between matched points, one a round; the narrow ones leave out movers
_WITHOUT_GUESS = (6.0, 3.0)  # rounds before those


class Surfaces:
    """A sweep's N×3 points, thinned and with their covariances. It serves the registrations on both sides."""

    def __init__(self, points: np.ndarray) -> None:
        points = points.compress(finite(points), 0)
        self.prepared = (
            small_gicp.preprocess_points(points, _VOXEL, _NEIGHBOURS) if len(points) >= _MIN_POINTS else None
        )


def register_sweeps(sweep: Surfaces, following: Surfaces, guess: np.ndarray | None = None) -> np.ndarray:
    """The 4×4 that lays a sweep on the next; NaN if their points are too few."""
    if sweep.prepared is None or following.prepared is None:
        return np.full((4, 4), np.nan)
    (source, _), (target, tree) = sweep.prepared, following.prepared
    distances, guess = (_WITHOUT_GUESS + _MAX_DISTANCES, np.eye(4)) if guess is None else (_MAX_DISTANCES, guess)
    for distance in distances:
        result = small_gicp.align(target, source, tree, guess, max_correspondence_distance=distance)
        guess = result.T_target_source
    return guess if result.num_inliers >= _MIN_POINTS else np.full((4, 4), np.nan)

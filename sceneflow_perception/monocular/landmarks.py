"""Corners that are followed from frame to frame with their depths, and so carry the scale."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.monocular.epipolar import MIN_TRACKS, NOISE, TOLERANCE, cross, triangulate
from sceneflow_perception.monocular.tracks import Tracks

SLIP = 0.03  # of a track's parallax: patches stretch, and corners slide
UNKNOWN_VARIANCE = 1e4  # of an inverse depth, in 1/m²
MIN_INLIERS = 0.4  # of the landmarks that were followed
MAX_INDEPENDENT = 40  # tracks share their errors, so together they are worth only so many


@dataclass(frozen=True)
class Landmarks:
    rays: np.ndarray
    """N×3 with z = 1."""
    inverse_depth: np.ndarray
    """N, in 1/m."""
    variance: np.ndarray

    @classmethod
    def new(cls, rays: np.ndarray) -> "Landmarks":
        return cls(rays, np.zeros(len(rays)), np.full(len(rays), UNKNOWN_VARIANCE))

    def __getitem__(self, chosen: np.ndarray) -> "Landmarks":
        return Landmarks(self.rays[chosen], self.inverse_depth[chosen], self.variance[chosen])

    def __add__(self, other: "Landmarks") -> "Landmarks":
        return Landmarks(
            *(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def points(self) -> np.ndarray:
        """N×3 metres, of those whose depth is known within a tenth."""
        known = self.inverse_depth > 10 * np.sqrt(self.variance)
        return self.rays[known] / self.inverse_depth[known, None]

    def scaled(self, factor: float) -> "Landmarks":
        """In a world that is so many times as large."""
        return Landmarks(self.rays, self.inverse_depth / factor, self.variance / factor**2)

    def advanced(self, tracks: Tracks, motion: np.ndarray) -> "Landmarks":
        """In the next frame, each corrected by its track. Those that no static point explains are dropped."""
        seen, gain, missed = triangulate(tracks, motion)
        noise = (NOISE / gain) ** 2 + (SLIP * seen) ** 2
        surprising = (seen - self.inverse_depth) ** 2 > 9 * (noise + self.variance)
        weight = self.variance / (self.variance + noise)
        inverse_depth = self.inverse_depth + weight * (seen - self.inverse_depth)
        nearer = 1 / np.maximum(tracks.rays @ motion[2, :3] + inverse_depth * motion[2, 3], 0.1)
        variance = np.maximum((1 - weight) * self.variance, (SLIP * inverse_depth) ** 2)
        moved = Landmarks(tracks.next_rays, inverse_depth * nearer, variance * nearer**4)
        return moved[~surprising & (missed < TOLERANCE) & (inverse_depth > -2 * np.sqrt(variance))]

    def locate(
        self, tracks: Tracks, predicted: np.ndarray, covariance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """The motion in metres that takes them to their tracks' ends and its covariance, given a prediction's.

        Gauss-Newton on the reprojection errors. A doubt in depth widens an error along its epipolar line.
        """
        known = self.variance < UNKNOWN_VARIANCE / 100
        if known.sum() < MIN_TRACKS:
            return None
        landmarks, tracks, motion, prior = self[known], tracks[known], predicted, np.linalg.inv(covariance)
        for width in 40, 20, 10, 5, 3, 2, 2, 2:
            errors, jacobian = landmarks._reprojection(tracks, motion)
            squares = np.einsum("ij,ij->i", errors, errors)
            weights = (1 + squares / width**2) ** -2
            weighted = (jacobian * (weights * min(1, MAX_INDEPENDENT / weights.sum()))[:, None, None]).reshape(-1, 6)
            information = weighted.T @ jacobian.reshape(-1, 6) + prior
            back = np.r_[predicted[:3, 3] - motion[:3, 3], rigid.rotation_vector(predicted @ rigid.invert(motion))]
            step = np.linalg.solve(information, weighted.T @ errors.ravel() + prior @ back)
            motion = rigid.compose(
                rigid.from_vectors(step[3:], step[:3])[:3, :3] @ motion[:3, :3], motion[:3, 3] + step[:3]
            )
        if np.count_nonzero(squares < 9) < max(MIN_TRACKS, MIN_INLIERS * len(tracks)):
            return None
        # Those at infinity, as on a vehicle that moves along, would bear out any prediction.
        alone = np.linalg.eigvalsh(np.linalg.pinv(information - (1 - 1e-6) * prior)[:3, :3])[-1]
        telling = alone < max(covariance[0, 0], SLIP**2 * motion[:3, 3] @ motion[:3, 3])
        return (motion, np.linalg.inv(information)) if telling else None

    def _reprojection(self, tracks: Tracks, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """N×2 errors in standard deviations, and their N×2×6 derivatives."""
        rotated, ends = tracks.rays @ motion[:3, :3].T, tracks.next_rays[:, :2]
        by_point = np.zeros((len(tracks), 2, 3))
        by_point[:, 0, 0] = by_point[:, 1, 1] = 1
        by_point[:, :, 2] = -ends
        by_point *= tracks.focal / NOISE
        along = by_point @ motion[:3, 3]
        errors = -np.einsum("ijk,ik->ij", by_point, rotated) - self.inverse_depth[:, None] * along
        spread = 1 + self.variance * np.einsum("ij,ij->i", along, along)
        # Derivatives at the prior's depths, which are noisy, would shorten the distance.
        inverse_depth = self.inverse_depth + self.variance * np.einsum("ij,ij->i", along, errors) / spread
        jacobian = np.concatenate([by_point * inverse_depth[:, None, None], cross(rotated[:, None], by_point)], 2)
        shrink = self.variance / (spread + np.sqrt(spread))
        whitening = np.eye(2) - shrink[:, None, None] * along[:, :, None] * along[:, None]
        return np.einsum("ijk,ik->ij", whitening, errors), whitening @ jacobian

"""Pairs of images as evidence on one camera's errors, and the errors that explain them all.

The errors are nine numbers: a translation and a rotation vector that follow the extrinsics, the shares by which the
images overstate travel and rotation, and the seconds to add to the LiDAR's stamps. The shares are not corrected, but
keep a focal length's error from passing for the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sceneflow_perception.calibration.alignment import Alignment, align, near_view, stepped
from sceneflow_perception.calibration.sighting import Sighting
from sceneflow_perception.calibration.silhouettes import NO_EDGES, fit_edges
from sceneflow_perception.calibration.trajectory import Path, to_vectors
from sceneflow_perception.geometry import rigid

PRIOR = np.array([0.03] * 3 + [np.radians(2.0)] * 3 + [0.01] * 2 + [0.08])  # 1σ of the errors
MISPLACEMENT, LEAST_MISPLACEMENT = 0.3, 0.18  # metres: 1σ of a place that was guessed or mistyped, and what tells one
MISPLACED_SAMPLES = 8  # with fewer, a time offset and a translation along the way can make up for each other
TRANSLATION, ROTATION, OFFSET = slice(3), slice(3, 6), 8
OFFSETS = np.linspace(-0.3, 0.3, 121)  # seconds; vibration gives the cost several minima, so all are tried
# 1σ of what one pair's tracks leave out, in m and rad.
MOTION_NOISE, SPEED_SHARE = np.repeat([0.004, 3e-4], 3), 0.005
POSE_NOISE = np.repeat([0.12, 0.008], 3)
ACCELERATION = np.repeat([1.5, 0.3], 3)  # m/s² and rad/s², where the path is extrapolated
USUAL_COST = 12.0  # χ² of a sample that fits


@dataclass(frozen=True, eq=False)
class Errors:
    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def prior(cls) -> "Errors":
        return cls(np.zeros(len(PRIOR)), np.diag(PRIOR**2))

    def misplacement(self, sigmas: float) -> np.ndarray:
        """The translation, but zero along the axes where it is small, or within so many σ."""
        mean, spread = self.mean[TRANSLATION], np.sqrt(self.covariance.diagonal()[TRANSLATION])
        return np.where(np.abs(mean) > np.maximum(sigmas * spread, LEAST_MISPLACEMENT), mean, 0.0)


class Sample:
    """A sighting, aligned from a guess of the errors. Its cost is quadratic in all the others, for each of OFFSETS."""

    def __init__(self, sighting: Sighting, path: Path, guess: Errors) -> None:
        self._seconds, self._guess = np.array(sighting.seconds), guess.mean
        self._extrinsics = [stepped(each, guess.mean[:6]) for each in sighting.extrinsics]
        motions, poses = self._predict(path, guess.mean[OFFSET] + np.array([0, 0.01]))
        self._jacobian = np.zeros((12, OFFSET))
        self._jacobian[:, :6] = np.vstack([np.eye(6) - rigid.adjoint(motions[0]), np.eye(6)])
        self._jacobian[:3, 6], self._jacobian[3:6, 7] = to_vectors(motions)[0].reshape(2, 3)
        jacobian = np.column_stack([self._jacobian, _steps(motions, poses, motions[0], poses[0])[1] / 0.01])
        covariance = jacobian @ guess.covariance @ jacobian.T + self._noise(path, motions[0])
        self.alignment: Alignment = align(sighting, motions[0], poses[0], covariance)
        self._edges, self.weight = NO_EDGES, 1.0

    def add_edges(self, sighting: Sighting) -> None:
        pose = self.alignment.pose
        self._edges = fit_edges(sighting.camera, sighting.image, near_view(sighting, pose), pose)

    def tabulate(self, path: Path) -> None:
        """Again when the path has grown. With x = (the other errors, 1), the χ² at each offset is x·`costs`·x."""
        fit, rows = self.alignment, np.empty((len(OFFSETS), 12, len(PRIOR)))
        steps = _steps(*self._predict(path, OFFSETS), fit.motion, fit.pose)
        rows[..., :-1], rows[..., -1] = self._jacobian, steps - self._jacobian[:, :6] @ self._guess[:6]
        edges = self._edges.row @ rows[:, 6:]
        edges[:, -1] -= self._edges.angle
        covariance = np.linalg.inv(fit.hessian + 1e-3 * np.eye(12))
        rows[..., -1] += covariance @ fit.gradient
        self.costs = rows.swapaxes(1, 2) @ np.linalg.inv(covariance + self._noise(path, fit.motion)) @ rows
        self.costs += edges[:, None] * edges[..., None] / self._edges.sigma**2

    def _predict(self, path: Path, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(T×4×4 motions, T×4×4 poses) by the sweeps."""
        poses, next_poses = (
            extrinsics @ np.linalg.inv(path.poses(seconds - offsets))
            for extrinsics, seconds in zip(self._extrinsics, self._seconds, strict=True)
        )
        return next_poses @ np.linalg.inv(poses), poses

    def _noise(self, path: Path, motion: np.ndarray) -> np.ndarray:
        """12×12. It is the same for every offset, or else the path's ends would attract or repel the estimate."""
        beyond = np.abs(path.beyond(self._seconds - self._guess[OFFSET])).max()
        sigmas = MOTION_NOISE + ACCELERATION * np.ptp(self._seconds) * beyond
        sigmas[:3] += SPEED_SHARE * np.linalg.norm(motion[:3, 3])
        return np.diag(np.append(sigmas, POSE_NOISE) ** 2)


def _steps(motions: np.ndarray, poses: np.ndarray, motion: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """T×12 from one motion and pose to the others."""
    return np.hstack([to_vectors(motions @ rigid.invert(motion)), to_vectors(poses @ rigid.invert(pose))])


def solve(samples: Sequence[Sample]) -> tuple[Errors, np.ndarray]:
    """(the posterior, each sample's χ²). Along each axis, the translation is taken as good unless it looks wrong."""
    costs, weights = np.array([each.costs for each in samples]), np.array([each.weight for each in samples])
    prior = PRIOR.copy()
    if len(samples) >= MISPLACED_SAMPLES:
        free = _solve(costs, weights, np.append([MISPLACEMENT] * 3, PRIOR[3:]))[0]
        prior[TRANSLATION][free.misplacement(3) != 0] = MISPLACEMENT
    return _solve(costs, weights, prior)


def _solve(costs: np.ndarray, own: np.ndarray, prior: np.ndarray) -> tuple[Errors, np.ndarray]:
    """Samples that disagree with the rest count less."""
    weights = own
    for _ in range(3):
        total = np.tensordot(weights, costs, 1)
        information = total[:, :-1, :-1] + np.diag(prior[:-1] ** -2)
        means = -np.linalg.solve(information, total[:, :-1, -1:])[..., 0]
        profile = total[:, -1, -1] + (means * total[:, :-1, -1]).sum(1) + (OFFSETS / prior[OFFSET]) ** 2
        best = int(profile.argmin())
        x = np.append(means[best], 1)
        misfits = costs[:, best] @ x @ x
        weights = own * np.minimum(1, USUAL_COST / np.maximum(misfits, 1e-9))
    chances = np.exp((profile[best] - profile) / 2)
    chances, errors = chances / chances.sum(), np.column_stack([means, OFFSETS])
    covariance = np.cov(errors.T, aweights=chances, ddof=0)
    covariance[:-1, :-1] += np.linalg.inv(information[best])
    return Errors(chances @ errors, covariance), misfits

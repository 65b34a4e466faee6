"""Point-to-plane ICP between two scans, in their level frames, and the directions that it cannot see."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.sweep import steps
from sceneflow_perception.sweep.neighbours import Neighbours
from sceneflow_perception.sweep.scan import PERSON_WIDTH, Scan

SAMPLES, PER_SURFEL = 1500, 6  # at most
RANGE_NOISE = 0.02  # metres
ANGLE_NOISE = 0.001  # radians
MAX_ROUGHNESS = 0.1  # metres; in foliage, the nearest return is no further than this
SEARCH_RADIUS = 0.5  # metres
GROUND_RADIUS = 2.0  # metres, as beams meet the ground far apart
MAX_ITERATIONS = 15
CONVERGED = 0.002  # metres
SECTORS = 48
NOISE_FLOOR = 0.1  # of the variance that the noise model predicts
PROBE = 0.4  # metres
MIN_SUPPORT = 6  # samples
VERTICAL = np.array([0, 0, 1, 1, 1, 0], bool)  # height, roll and pitch, which the ground fixes


@dataclass(frozen=True, eq=False)
class Alignment:
    """The 6×6 matrices are for a step after `motion`."""

    motion: np.ndarray
    hessian: np.ndarray
    scatter: np.ndarray
    """The covariance of the gradient, from how the sectors of the sweep disagree."""
    scale: np.ndarray
    """The metres that the samples move by, for a unit of each component of a step."""
    inliers: np.ndarray
    """Which samples found their surface again."""
    fitness: float
    """Their share of those above the ground."""


class Registration:
    """Aligns the ground of `scan`, and those of its points where V bool `landmarks` holds, with `following`."""

    def __init__(self, scan: Scan, following: Scan, landmarks: np.ndarray) -> None:
        surfels, ground = scan.surfels, scan.ground
        rows = _sample(surfels.labels, landmarks & surfels.valid.take(surfels.labels))
        labels, self._standing = surfels.labels[rows], len(rows)
        self._points = np.concatenate([scan.points[rows], ground.centres[ground.valid]])
        self._normals = np.concatenate([surfels.normals[labels], ground.normals[ground.valid]])
        self._jacobian = np.concatenate([self._normals, np.cross(self._points, self._normals)], 1, dtype=float)
        roughness = np.minimum(np.append(surfels.thickness[labels], ground.thickness[ground.valid]), MAX_ROUGHNESS)
        squares = self._points.T**2
        self._variances = RANGE_NOISE**2 + roughness**2 + ANGLE_NOISE**2 * squares.sum(0)
        self._scale = np.append([1, 1, 1], np.sqrt(1e-2 + (squares.sum() - squares.sum(1)) / max(len(roughness), 1)))
        self._following = following
        self._ground = Neighbours(following.ground.centres[following.ground.valid], GROUND_RADIUS)
        self._targets = np.concatenate([following.points, self._ground.points, np.zeros((1, 3), np.float32)])

    def align(self, motion: np.ndarray, basis: np.ndarray | None = None) -> Alignment:
        """Gauss-Newton with a Geman-McClure kernel that narrows as it converges, within a 6×K `basis` if given."""
        basis = np.diag(1 / self._scale) if basis is None else basis
        jacobian, damping, slack = self._jacobian @ basis, np.eye(basis.shape[1]), SEARCH_RADIUS / 2
        for _ in range(MAX_ITERATIONS):
            residuals, matched = self._residuals(motion)
            step, width = np.zeros(len(damping)), 4 * self._variances + slack**2
            for _ in range(3):  # reweighting is cheaper than searching
                weights = matched / self._variances / (1 + (residuals + jacobian @ step) ** 2 / width) ** 2
                weighted = jacobian.T * weights
                step = -np.linalg.solve(weighted @ jacobian + damping, weighted @ residuals)
            motion, size = motion @ steps.exp(basis @ step), float(np.linalg.norm(step))
            if size < CONVERGED and slack < RANGE_NOISE:
                break
            slack = min(slack * 0.7, 2 * size)
        residuals += jacobian @ step
        inliers = matched & (residuals**2 < 4 * self._variances)
        jacobian = self._jacobian @ rigid.adjoint(rigid.invert(motion))
        sectors = ((np.arctan2(self._points[:, 1], self._points[:, 0]) + 4) * (SECTORS / 2 / np.pi)).astype(int)
        gradients = np.array([np.bincount(sectors, weights * residuals * column) for column in jacobian.T])
        hessian = (jacobian.T * weights) @ jacobian
        scatter = gradients @ gradients.T + NOISE_FLOOR * hessian
        fitness = inliers[: self._standing].sum() / max(self._standing, 1)
        return Alignment(motion, hessian, scatter, self._scale, inliers, fitness)

    def observed(self, alignment: Alignment) -> np.ndarray:
        """6×K: the directions that the geometry fixes.

        The Hessian alone cannot tell: in a corridor, the beams draw a pattern that travels with the sensor.
        So a direction only counts if a step along it puts surfaces where the next sweep saw nothing.
        """
        strengths, axes = np.linalg.eigh(alignment.hessian / np.outer(self._scale, self._scale))
        directions, vertical = axes / self._scale[:, None], (axes[VERTICAL] ** 2).sum(0) > 0.5
        fixed = strengths > MIN_SUPPORT / MAX_ROUGHNESS**2
        grounded = alignment.inliers[self._standing :].sum() >= MIN_SUPPORT
        settled = alignment.inliers & ~self._seen_through(alignment.motion)
        for k in np.flatnonzero(fixed & ~(vertical & grounded)):
            probe = PROBE * directions[:, k] * (vertical[k] == VERTICAL)  # or a trace of pitch would lift the floor
            ahead, behind = (self._seen_through(steps.exp(side * probe) @ alignment.motion) for side in (-1, 1))
            hits = self._points[(ahead | behind) & settled, :2]
            # One person, merged with the wall that they walk along, must not be enough.
            middle = np.sort(hits, 0)[len(hits) // 2 :][:1]
            fixed[k] = (np.hypot(*(hits - middle).T) > PERSON_WIDTH / 3).sum() >= MIN_SUPPORT
        return directions[:, fixed]

    def _seen_through(self, motion: np.ndarray) -> np.ndarray:
        return self._following.image.clearance(rigid.apply(motion, self._points))[0] > PROBE / 2

    def _residuals(self, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(metres along the normals, which samples have a match)."""
        moved = rigid.apply(motion, self._points)
        standing = self._following.neighbours.nearest(moved[: self._standing], SEARCH_RADIUS)
        ground = self._ground.nearest(moved[self._standing :], GROUND_RADIUS)
        targets = self._targets.take(np.append(standing, ground + len(self._following.points)), 0)
        residuals = np.einsum("ij,ij->i", moved - targets, rigid.rotate(motion, self._normals))
        return residuals.astype(np.float64), np.append(standing, ground) >= 0


def _sample(labels: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """About equally many rows of each surfel, so that a truck close by does not outvote the street."""
    rows = np.flatnonzero(usable)
    labels = labels[rows]
    draws = np.random.default_rng(0).random(len(rows), np.float32) * np.bincount(labels).take(labels)
    quota = np.partition(draws, SAMPLES)[SAMPLES] if len(rows) > SAMPLES else np.inf
    return rows[draws < min(quota, PER_SURFEL)]

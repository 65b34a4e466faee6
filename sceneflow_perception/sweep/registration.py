"""Point-to-plane ICP between two scans, in their level frames, and the directions that it cannot see."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.compiling import kernel
from sceneflow_perception.geometry import rigid
from sceneflow_perception.sweep import steps
from sceneflow_perception.sweep.neighbours import Neighbours, nearest_entry, offset
from sceneflow_perception.sweep.points import pick, transformed
from sceneflow_perception.sweep.scan import Scan
from sceneflow_perception.sweep.steps import solve
from sceneflow_perception.sweep.surfels import Surfels
from sceneflow_perception.sweep.things import PERSON_HEIGHT

SAMPLES, PER_SURFEL = 1200, 6  # at most
RANGE_NOISE = 0.02  # metres
ANGLE_NOISE = 0.001  # radians
MAX_ROUGHNESS = 0.1  # metres; in foliage, the nearest return is no further than this
SEARCH_RADIUS = 0.5  # metres
GROUND_RADIUS = 2.0  # metres, as beams meet the ground far apart
MAX_ITERATIONS = 15
CONVERGED = 0.004  # metres
SAME_MATCHES = 0.015  # metres of a step, after which the nearest voxels are nearly all as they were
SECTORS = 48
NOISE_FLOOR = 0.04  # of the variance that the noise model predicts
PROBE = 0.4  # metres
MIN_SUPPORT = 6  # samples
WALKER_RADIUS, CROWD = 0.45, 150  # metres; more samples than two walkers have
VERTICAL = np.array([0, 0, 1, 1, 1, 0], bool)  # height, roll and pitch, which the ground fixes
_APART = VERTICAL[:, None] == VERTICAL  # poor normals would mix height and pitch into an open direction
_DRAWS = np.random.default_rng(0).random(1 << 16, np.float32)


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
        surfels, ground = scan.things.surfels, scan.ground
        rows, floor = _sample(surfels, landmarks), ground.valid.nonzero()[0]
        labels, self._standing = surfels.labels.take(rows), len(rows)
        self._points = np.concatenate([pick(scan.points, rows), pick(ground.centres, floor)])
        self._normals = np.concatenate([pick(surfels.normals, labels), pick(ground.normals, floor)])
        points, normals = self._points.T, self._normals.T
        self._jacobian = np.array([*normals, *rigid.cross(points, normals)], float)
        roughness = np.concatenate([surfels.thickness.take(labels), ground.thickness.take(floor)])
        squares = np.square(points, order="C")
        self._variances = RANGE_NOISE**2 + np.minimum(roughness, MAX_ROUGHNESS) ** 2 + ANGLE_NOISE**2 * squares.sum(0)
        self._scale = np.append([1, 1, 1], np.sqrt(1e-2 + (squares.sum() - squares.sum(1)) / max(len(roughness), 1)))
        self._following, self._overhead = following, scan.heights.take(rows) > PERSON_HEIGHT
        floor = pick(following.ground.centres, following.ground.valid.nonzero()[0])
        self._targets = following.neighbours.index, Neighbours(floor, GROUND_RADIUS).index

    def align(self, motion: np.ndarray, basis: np.ndarray | None = None) -> Alignment:
        """Gauss-Newton with a Geman-McClure kernel that narrows as it converges, within a 6×K `basis` if given."""
        basis = np.diag(1 / self._scale) if basis is None else np.pad(basis, ((0, 0), (0, 6 - basis.shape[1])))
        jacobian, slack, weights = basis.T @ self._jacobian, SEARCH_RADIUS / 2, np.empty(len(self._points))
        residuals, entries, size = np.empty_like(weights), np.empty(len(weights), np.intp), np.inf
        for _ in range(MAX_ITERATIONS):
            samples = self._points, self._normals, self._standing
            _match(*samples, self._targets, motion, size > SAME_MATCHES, entries, residuals)
            matched = entries >= 0
            step, system = np.zeros(6), np.empty((7, 6))
            _solve(jacobian, residuals, matched, self._variances, slack, weights, system, step)
            motion, size = motion @ steps.exp(basis @ step), float(np.linalg.norm(step))
            if size < CONVERGED and slack < RANGE_NOISE:
                break
            slack = min(slack * 0.7, 2 * size)
        residuals += step @ jacobian
        inliers = matched & (residuals**2 < 4 * self._variances)
        jacobian = rigid.adjoint(rigid.invert(motion)).T @ self._jacobian
        sectors = ((np.arctan2(self._points[:, 1], self._points[:, 0]) + 4) * (SECTORS / 2 / np.pi)).astype(int)
        weighted = jacobian * weights
        hessian = weighted @ jacobian.T
        gradients = np.array([np.bincount(sectors, row) for row in weighted * residuals])
        scatter = gradients @ gradients.T + NOISE_FLOOR * hessian
        fitness = (inliers[: self._standing].sum() + MIN_SUPPORT) / (self._standing + MIN_SUPPORT)  # 1 in a field
        return Alignment(motion, hessian, scatter, self._scale, inliers, fitness)

    def observed(self, alignment: Alignment) -> np.ndarray:
        """6×K: the directions that the geometry fixes.

        The Hessian alone cannot tell: in a corridor, the beams draw a pattern that travels with the sensor.
        So a direction only counts if a step along it puts surfaces where the next sweep saw nothing.
        """
        strengths, axes = np.linalg.eigh(alignment.hessian * _APART / np.outer(self._scale, self._scale))
        directions, vertical = axes / self._scale[:, None], (axes[VERTICAL] ** 2).sum(0) > 0.5
        fixed = strengths > MIN_SUPPORT / MAX_ROUGHNESS**2
        grounded = alignment.inliers[self._standing :].sum() >= MIN_SUPPORT
        settled = alignment.inliers & ~self._seen_through(alignment.motion)
        for k in np.flatnonzero(fixed & ~(vertical & grounded)):
            probe = PROBE * directions[:, k]
            ahead, behind = (self._seen_through(steps.exp(side * probe) @ alignment.motion) for side in (-1, 1))
            hits = (ahead | behind) & settled
            tall = (hits[: self._standing] & self._overhead).sum() >= MIN_SUPPORT / 2
            fixed[k] = _more_than(1 if tall else 2, self._points.compress(hits, 0))
        return directions[:, fixed]

    def _seen_through(self, motion: np.ndarray) -> np.ndarray:
        return self._following.sees_through(self._points, motion, PROBE / 2)


@kernel
def _match(
    points: np.ndarray,
    normals: np.ndarray,
    standing: int,
    targets: tuple,
    motion: np.ndarray,
    anew: bool,
    entries: np.ndarray,
    residuals: np.ndarray,
) -> None:
    """Each sample's entry among the voxels or, after the `standing`, on the ground; and metres along its normal."""
    for i in range(len(points)):
        index, radius = (targets[0], SEARCH_RADIUS) if i < standing else (targets[1], GROUND_RADIUS)
        place, residuals[i] = transformed(motion, points[i, 0], points[i, 1], points[i, 2]), 0
        entries[i] = nearest_entry(index, place, radius, np.bool_(False)) if anew else entries[i]  # type: ignore[arg-type]
        if entries[i] >= 0:
            for k, gap in enumerate(offset(index, entries[i], place)):
                residuals[i] += gap * (
                    motion[k, 0] * normals[i, 0] + motion[k, 1] * normals[i, 1] + motion[k, 2] * normals[i, 2]
                )


@kernel
def _solve(
    jacobian: np.ndarray,
    residuals: np.ndarray,
    matched: np.ndarray,
    variances: np.ndarray,
    slack: float,
    weights: np.ndarray,
    system: np.ndarray,
    step: np.ndarray,
) -> None:
    """Reweighted least squares, thrice, as that is cheaper than searching. `jacobian` is 6×N, and `system` 7×6."""
    for _ in range(3):
        for i in range(len(weights)):
            error = residuals[i]
            for k in range(6):
                error += jacobian[k, i] * step[k]
            weights[i] = matched[i] / variances[i] / (1 + error * error / (4 * variances[i] + slack * slack)) ** 2
        for k in range(7):
            for m in range(6):
                total, row = 1.0 * (k == m), jacobian[k] if k < 6 else residuals
                for i in range(len(weights)):
                    total += weights[i] * row[i] * jacobian[m, i]
                system[k, m] = total
        solve(system, step)


def _sample(surfels: Surfels, usable: np.ndarray) -> np.ndarray:
    """About equally many rows of each surfel, so that a truck close by does not outvote the street.

    Those that face a way which few others do get more, as the end of a corridor alone fixes its axis.
    """
    (x, y, _), labels = surfels.normals.T, surfels.labels
    sizes = (surfels.sizes - np.bincount(labels.compress(~usable), minlength=len(x))) * surfels.valid
    facing = (x + 1j * y) ** 2  # opposite normals are the same
    common = facing[sizes > 0].sum() / (np.count_nonzero(sizes) + 1)
    shares = np.clip((1 + (facing * common.conjugate()).real) / 2, 1 / 8, 1 / 2) * 2
    draws = np.where(surfels.valid, sizes * shares, np.nan).astype(np.float32).take(labels)
    draws *= np.resize(_DRAWS, len(draws))
    rows = ((draws < PER_SURFEL) & usable).nonzero()[0]
    draws = draws.take(rows)
    return rows[draws < np.partition(draws, SAMPLES)[SAMPLES]] if len(rows) > SAMPLES else rows


def _more_than(walkers: int, hits: np.ndarray) -> bool:
    """Whether N×3 places are more than so many people who merge with the wall that they walk along."""
    places = hits[:, 0] + 1j * hits[:, 1]
    if len(np.unique(np.round(places / (2 * WALKER_RADIUS)))) >= 4 * walkers + MIN_SUPPORT or len(hits) > CROWD:
        return True  # each of them stands on four such squares at most
    for _ in range(walkers):
        near = np.abs(places[:, None] - places) < WALKER_RADIUS
        places = places[~near[near.sum(1).argmax()]] if len(places) else places
    return len(places) >= MIN_SUPPORT / 2

"""The camera's motion, up to scale, from tracks.

With rotation R and a translation t of length 1, a static point on the ray x appears in the next frame along
R·x + ρ·t. Its inverse depth ρ takes the distance travelled as the unit of length.

The fit starts from the five-point solver (Nistér, 2004), among others, and minimises distances from the epipolar lines.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.monocular.tracks import Tracks

MIN_TRACKS = 25
MIN_SHARE = 0.1  # of the tracks, that a motion must explain
PLAIN_SHARE = 0.7  # with which an expected motion is taken at once
MAX_DIRECTION_ERROR = 0.1  # radians
STILL_WITHIN = 0.5  # pixels from a pure rotation
NOISE = 0.3  # pixels: the scale of the robust loss
TOLERANCE = 0.8  # pixels from a model, within which a track is an inlier
STRAIGHT_AHEAD = np.array([0.0, 0, -1])


@dataclass(frozen=True)
class RelativePose:
    motion: np.ndarray
    """4×4 ego-motion with a translation of length 1."""
    covariance: np.ndarray
    """6×6 of (translation, rotation vector)."""
    inliers: np.ndarray
    """N bool: the tracks that a static point explains."""
    cost: float


@dataclass(frozen=True)
class PureRotation:
    """The pure rotation that explains most tracks."""

    motion: np.ndarray
    explains_most: bool
    explains_all_parts: bool
    """Also most tracks low down, and most far out, where travel would show beside a vehicle that moves along."""


def relative_poses(tracks: Tracks, expected: np.ndarray | None, count: int) -> Iterator[RelativePose]:
    """The motion that explains most tracks, then that of the rest: the first may be a truck's and not the world's."""
    needed = max(MIN_TRACKS, MIN_SHARE * len(tracks))
    for _ in range(count):
        if len(tracks) < needed:
            return
        poses = (_refined(tracks, start) for start in _initial_guesses(tracks, expected))
        best = next(poses)
        if expected is None or best.inliers.mean() < PLAIN_SHARE:
            best = min([best, *poses], key=_penalised_cost)
        if best.inliers.sum() >= needed and np.trace(best.covariance[:3, :3]) < MAX_DIRECTION_ERROR**2:
            yield best
        tracks = tracks[~best.inliers]


def fit_rotation(tracks: Tracks) -> PureRotation:
    before, after = (rays / np.linalg.norm(rays, axis=1, keepdims=True) for rays in (tracks.rays, tracks.next_rays))

    def residuals(rotations: np.ndarray) -> np.ndarray:
        return np.linalg.norm(before @ rotations.swapaxes(-1, -2) - after, axis=-1) * tracks.focal

    pairs = np.random.default_rng(0).integers(len(tracks), size=(24, 2))
    rotations = _nearest_rotations(after[pairs].swapaxes(1, 2) @ before[pairs])
    rotation = rotations[np.minimum(residuals(rotations), TOLERANCE).sum(1).argmin()]
    for _ in range(4):
        weights = (1 + (residuals(rotation) / NOISE) ** 2) ** -2
        rotation = _nearest_rotations((after.T * weights @ before)[None])[0]

    explained = residuals(rotation) < STILL_WITHIN
    below, outside = tracks.rays[:, 1], np.hypot(*tracks.rays[:, :2].T)
    parts = explained, explained[below >= np.quantile(below, 2 / 3)], explained[outside >= np.quantile(outside, 0.85)]
    majorities = [bool(part.mean() > 0.5) for part in parts]
    return PureRotation(rigid.compose(rotation, np.zeros(3)), majorities[0], all(majorities))


def cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of ...×3 vectors. NumPy's own spends most of its time on its arguments."""
    following, last = [1, 2, 0], [2, 0, 1]
    return first[..., following] * second[..., last] - first[..., last] * second[..., following]


def _nearest_rotations(matrices: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrices)
    left[:, :, 2] *= np.linalg.det(left @ right)[:, None]
    return left @ right


def _penalised_cost(pose: RelativePose) -> float:
    """Two motions explain a flat scene equally well. A vehicle makes the one that rotates less."""
    return pose.cost * (1 + 2 * float(np.linalg.norm(rigid.rotation_vector(pose.motion))))


def _initial_guesses(tracks: Tracks, expected: np.ndarray | None) -> Iterator[np.ndarray]:
    """The five-point solver is unsteady over short distances and on flat scenes, so likely motions are tried too."""
    yield expected if expected is not None and expected[:3, 3].any() else rigid.compose(np.eye(3), STRAIGHT_AHEAD)
    normals = np.cross(tracks.rays, tracks.next_rays)  # without rotation, all are at right angles to the translation
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1 / tracks.focal
    yield rigid.compose(np.eye(3), np.linalg.eigh(normals.T @ normals)[1][:, 0])
    essential, _ = cv2.findEssentialMat(
        tracks.rays[:, :2], tracks.next_rays[:, :2], np.eye(3), cv2.USAC_FAST, 0.999, TOLERANCE / tracks.focal, 300
    )
    if essential is not None and np.isfinite(essential).all():
        *rotations, direction = cv2.decomposeEssentialMat(essential[:3])
        yield rigid.compose(max(rotations, key=np.trace), direction)


def _refined(tracks: Tracks, start: np.ndarray) -> RelativePose:
    """Gauss-Newton on the distances from the epipolar lines, with a loss that narrows as it goes."""
    rotation, direction = start[:3, :3], start[:3, 3] / np.linalg.norm(start[:3, 3])
    for width in NOISE * np.array([16, 8, 4, 2, 2, 1, 1, 1, 1, 1]):
        errors, jacobian = _line_distances(tracks, rotation, direction)
        weights = (1 + (errors / width) ** 2) ** -2
        information = jacobian.T * weights @ jacobian + 1e-6 * np.eye(6)
        information[:3, :3] += 1e9 * np.outer(direction, direction)  # holds the translation's length
        step = -np.linalg.solve(information, jacobian.T @ (weights * errors))
        rotation = cv2.Rodrigues(step[3:])[0] @ rotation
        direction = (direction + step[:3]) / np.linalg.norm(direction + step[:3])

    errors = np.abs(_line_distances(tracks, rotation, direction)[0])
    inverse_depth, gain, _ = triangulate(tracks, rigid.compose(rotation, direction))
    parallax = inverse_depth * gain
    if np.clip(parallax[errors < TOLERANCE], -2, 2).sum() < 0:  # the lines are the same for −t
        direction, parallax = -direction, -parallax
        information[:3, 3:] *= -1
        information[3:, :3] *= -1
    residuals = np.hypot(errors, np.minimum(parallax, 0))
    cost = float(np.mean(residuals**2 / (residuals**2 + NOISE**2)))
    return RelativePose(
        rigid.compose(rotation, direction), TOLERANCE**2 * np.linalg.inv(information), residuals < TOLERANCE, cost
    )


def _line_distances(tracks: Tracks, rotation: np.ndarray, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """N signed pixels from each track's end to its epipolar line, and their N×6 derivatives."""
    rotated = tracks.rays @ rotation.T
    cross_direction = rigid.cross_matrix(direction).T  # v @ this is direction × v
    lines = rotated @ cross_direction
    lengths = np.hypot(lines[:, :1], lines[:, 1:2]) + 1e-9
    distances = np.einsum("ij,ij->i", lines, tracks.next_rays)[:, None] / lengths
    by_line = (tracks.next_rays - distances * lines * (1, 1, 0) / lengths) / lengths
    jacobian = np.hstack([cross(rotated, by_line), cross(by_line @ cross_direction, rotated)])
    return distances[:, 0] * tracks.focal, jacobian * tracks.focal


def triangulate(tracks: Tracks, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """N each: inverse depths in the motion's unit, the pixels that a unit of them moves a track, and the pixels by
    which the tracks miss their lines. An inverse depth is negative for a point that would be behind the camera."""
    rotated, translation, ends = tracks.rays @ motion[:3, :3].T, motion[:3, 3], tracks.next_rays[:, :2]
    along = translation[:2] - ends * translation[2]
    moved = ends * rotated[:, 2:] - rotated[:, :2]
    length = np.hypot(*along.T) + 1e-9
    inverse_depth = np.einsum("ij,ij->i", moved, along) / length**2
    missed = np.hypot(*(moved - inverse_depth[:, None] * along).T)
    return inverse_depth, length * tracks.focal, missed * tracks.focal

"""Recognising sweeps that their driver has deskewed already, although their points still carry times."""

from collections import deque

import numpy as np

from sceneflow_perception import sweep
from sceneflow_perception.estimators.deskewing import deskewed
from sceneflow_perception.estimators.keyframe import Keyframe
from sceneflow_perception.geometry import rigid
from sceneflow_perception.sweep.neighbours import Neighbours
from sceneflow_perception.sweep.registration import RANGE_NOISE, SEARCH_RADIUS

PHASES = 0.0, 0.5, 1.0  # drivers move the points to the sweep's start, middle or end
MIN_SPEED = 0.3  # m/s
FIRST_CHECKS, CHECK_EVERY = 10, 30  # sweeps
SAMPLES, MIN_SAMPLES = 3000, 200
BEAM_WIDTH = np.radians(0.04)
SHARPER = 2.0  # times; it is 3 to 6 for a compensated sweep, and about 1 or less for a raw one
WHOLE, TORN = 0.1, 0.2  # metres from a voxel to the nearest of the next sweep
MIN_TORN = 12  # voxels
CLEAR_GAIN, MIN_PAIRS = 0.002, 5  # of the fit; a smaller one must be steady over so many pairs of sweeps


class CompensationCheck:
    """The beams' cones tell at once for a spinning LiDAR. For any other, it is how well consecutive sweeps agree."""

    def __init__(self) -> None:
        self.phase: float | None = None
        """The share of its duration to which each sweep was moved; None while they count as raw."""
        self._pairs: deque[tuple[float, ...]] = deque(maxlen=FIRST_CHECKS)
        self._count, self._final, self._seen_ns = 0, False, -1

    def add(self, reference: Keyframe, following: Keyframe, ego: sweep.EgoMotion, twist: np.ndarray) -> None:
        moving = reference.is_timed and following.is_timed and np.linalg.norm(twist[:3]) >= MIN_SPEED
        if self._final or not moving or self._seen_ns == following.frame.stamp_ns:
            return
        self._count, self._seen_ns = self._count + 1, following.frame.stamp_ns
        if self._count > FIRST_CHECKS and self._count % CHECK_EVERY:
            return
        sharpening = _sharpening(following, twist)
        if sharpening.max() > SHARPER:
            self.phase, self._final = PHASES[sharpening.argmax()], True
        elif not ego.open_directions:
            self._compare(reference, following, ego, twist)
            if (verdict := self._verdict(beams_are_sharp=sharpening.max() < 1 / SHARPER)) is False:
                self.phase = None
            elif verdict and self.phase is None:
                self.phase = min(PHASES, key=lambda each: abs(following.time_at(each)))

    def _compare(self, reference: Keyframe, following: Keyframe, ego: sweep.EgoMotion, twist: np.ndarray) -> None:
        """Align the sweeps as they are, and deskewed."""
        assert reference.scan and following.scan
        surfels = reference.scan.things.surfels
        voxels = np.flatnonzero((surfels.valid & (surfels.thickness < 2 * RANGE_NOISE)).take(surfels.labels))
        if len(voxels := voxels[:: len(voxels) // SAMPLES + 1]) < MIN_SAMPLES:
            return
        normals, pair = (
            rigid.rotate(reference.scan.level.T, surfels.normals[surfels.labels[voxels]]),
            (reference, following),
        )
        clouds = [each.as_measured(_rows(each.scan)) for each in pair if each.scan]
        undone = [
            deskewed(xyz, times - each.time_at(0.5), twist) for (xyz, times), each in zip(clouds, pair, strict=True)
        ]
        kept_fit, kept = _agreement(clouds[0][0], clouds[1][0], voxels, normals, ego.motion)
        moved_fit, moved = _agreement(undone[0], undone[1], voxels, normals, ego.motion)
        tears = np.sum((kept < WHOLE) & (moved > TORN)), np.sum((moved < WHOLE) & (kept > TORN))
        self._pairs.append((*map(float, tears), kept_fit - moved_fit))

    def _verdict(self, beams_are_sharp: bool) -> bool | None:
        """Whether the sweeps agree better as they are, if that is clear. Sharp beams call for more evidence."""
        if not self._pairs:
            return None
        for_kept, for_moved, gains = np.array(self._pairs).T
        # A surface that has moved in azimuth was measured at another time, so the wrong choice costs millimetres.
        if gains.mean() > CLEAR_GAIN and not beams_are_sharp:
            return True
        # Where a thing crosses a seam, it tears the thing from itself.
        if abs(lead := for_kept.sum() - for_moved.sum()) > MIN_TORN + (for_kept + for_moved).sum() / 2:
            return bool(lead > 0)
        if len(gains) < MIN_PAIRS:
            return None
        score = gains.mean() / (gains.std(ddof=1) + 1e-9) * np.sqrt(len(gains))
        return True if score > 5 else False if score < 0 and lead <= 0 else None


def _sharpening(keyframe: Keyframe, twist: np.ndarray) -> np.ndarray:
    """Compensation scatters each beam's elevations. For each of PHASES, how many times undoing it gathers them."""
    points, times = keyframe.as_measured(slice(None, None, len(np.asarray(keyframe.frame.points)) // SAMPLES | 1))
    undone = [_concentration(deskewed(points, times - keyframe.time_at(each), -twist)) for each in PHASES]
    return np.array(undone) / _concentration(points)


def _concentration(points: np.ndarray) -> float:
    """The number of pairs among N×3 points that have the same elevation."""
    with np.errstate(invalid="ignore"):
        sines = points[:, 2] / np.linalg.norm(points, axis=1)
    counts = np.bincount(((sines[np.abs(sines) <= 1] + 1) / BEAM_WIDTH).astype(np.intp))
    return max(float(counts @ (counts - 1)), float(len(points)))


def _agreement(
    points: np.ndarray, targets: np.ndarray, flat: np.ndarray, normals: np.ndarray, motion: np.ndarray
) -> tuple[float, np.ndarray]:
    """After ICP on the rows `flat`: (how well those fit, from 0 to 1; each point's metres to a target)."""
    neighbours = Neighbours(targets)
    for slack in 8, 4, 2, 1, 1:
        moved, turned = rigid.apply(motion, points[flat]), rigid.rotate(motion, normals)
        matches = neighbours.nearest(moved, SEARCH_RADIUS)
        errors = np.where(matches < 0, SEARCH_RADIUS, (turned * (moved - targets[matches])).sum(1))
        jacobian = np.hstack([turned, np.cross(moved, turned)]).astype(float)
        weighted = jacobian.T * (_weights(errors / slack) ** 2 * (matches >= 0))
        step = -np.linalg.solve(weighted @ jacobian + np.eye(6), weighted @ errors)
        motion = rigid.from_vectors(step[3:], step[:3]) @ motion
    fit, moved = _weights(errors + (jacobian @ step) * (matches >= 0)).mean(), rigid.apply(motion, points)
    matches = neighbours.nearest(moved, TORN)
    return float(fit), np.where(matches < 0, np.inf, np.linalg.norm(moved - targets[matches], axis=1))


def _weights(errors: np.ndarray) -> np.ndarray:
    return 1 / (1 + (errors / (3 * RANGE_NOISE)) ** 2)


def _rows(scan: sweep.Scan) -> np.ndarray:
    """V: one of the input's rows for each voxel."""
    rows = np.zeros(len(scan.points) + 2, np.intp)  # the last two take the ground and the ignored
    rows[scan.voxel] = np.arange(len(scan.voxel))
    return rows[:-2]

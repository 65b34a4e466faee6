"""One camera's running check against the sweeps: when to look, what to correct, and when to refuse."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sceneflow_perception.calibration import mistakes
from sceneflow_perception.calibration.estimate import CalibrationEstimate, Correction
from sceneflow_perception.calibration.samples import OFFSET, OFFSETS, PRIOR, ROTATION, USUAL_COST, Errors, Sample, solve
from sceneflow_perception.calibration.sighting import MIN_TRACKS, Sighting
from sceneflow_perception.calibration.trajectory import Trajectory
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.problems import OK, Problem

SAMPLES = 40
# Looks before it is one in each PAUSE_NS: if all is well, if little is known, and if something is being corrected.
FEWEST, MORE, MOST = 4, 12, 25
PAUSE_NS = 1_500_000_000
SAME_SCENE_NS = 300_000_000  # samples that are closer share their errors, so only a likely error is worth them
MIN_TRAVEL = 0.02  # metres between the images, or ten times the radians
MIN_SHARE, MIN_INLIERS = 0.35, 15  # of a sample that counts; traffic may have the rest
ODD_COST = 5 * USUAL_COST
SURPRISES = 3  # samples in a row that contradict the others, after which the camera has been knocked
# Below the least nothing is corrected, so that a good calibration stays as it is. Above the most, images are refused.
LEAST_ROTATION, MOST_ROTATION, ROTATION_STEP = np.radians([0.6, 4.0, 0.15])
LEAST_OFFSET, MOST_OFFSET, OFFSET_STEP = 0.015, 0.24, 0.005
TRANSLATION_STEP = 0.04  # metres
ROTATION_FLOOR, OFFSET_FLOOR = np.radians(0.1), 0.003  # 1σ of what averaging does not remove
EARLY_ROLL, EARLY_OFFSET = np.radians(0.45), 0.025  # the first samples rest on one stretch of ground, and few poses


class Calibrator:
    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        self.thorough = False
        """Whether to look at every frame."""
        self.reset()

    def reset(self) -> None:
        self.estimate = self._found = CalibrationEstimate()
        self._samples: deque[Sample] = deque(maxlen=SAMPLES)
        self._open: list[tuple[Sample, Trajectory, int]] = []  # those whose path may yet grow
        self._errors, self._suspicion = Errors.prior(), mistakes.Suspicion(self._camera)
        self._spread = self._errors.covariance[ROTATION, ROTATION]
        self._looks = self._surprises = self.looked_ns = 0
        self._joint_moves, self._misfit = False, 0.0

    @property
    def refusal(self) -> Problem | None:
        text = (
            "the images do not fit the sweeps, so the LiDAR goes on alone. The calibration looks wrong. Likeliest cause"
        )
        return Problem("wrong_calibration", f"{text}: {self.estimate.mistake}") if self.estimate.mistake else None

    @property
    def notice(self) -> Problem | None:
        """That something is corrected."""
        applied = self.estimate.applied
        text = f"the camera's calibration is corrected by about {applied}; `sceneflow doctor` measures it"
        return Problem("corrected_calibration", text, OK) if applied != Correction() else None

    def heed(self, extrinsics: np.ndarray, next_extrinsics: np.ndarray) -> bool:
        """Whether two images' extrinsics can be trusted. A jump after a rest is a new calibration, and ends the old."""
        moved, was_moving = bool(np.abs(next_extrinsics - extrinsics).max() > 1e-3), self._joint_moves
        if moved and not was_moving:
            self.reset()
        self._joint_moves = moved
        return was_moving or not moved

    def update(self, trajectory: Trajectory, stamp_ns: int, sight: Callable[[], Sighting]) -> None:
        """`sight` is only called if it is time for a look. It is relative to the sweep with that stamp."""
        if not self._is_due(stamp_ns) or (path := trajectory.around(stamp_ns)) is None:
            return
        step = np.abs(path.poses(np.array([0.1]))[0] - np.eye(4))
        if max(step[:3, 3].max(), 10 * step[:3, :3].max()) < MIN_TRAVEL:
            return
        weight = min(1.0, abs(stamp_ns - self.looked_ns) / SAME_SCENE_NS) if self._looks else 1.0
        self._looks, self.looked_ns = self._looks + 1, stamp_ns
        if len((sighting := sight()).tracks) < MIN_TRACKS:
            return
        sample = Sample(sighting, path, self._guess())
        fit = sample.alignment
        if fit.share >= MIN_SHARE and fit.inliers >= MIN_INLIERS and fit.evidence > 0:
            sample.weight = weight
            sample.add_edges(sighting)
            self._open.append((sample, trajectory, stamp_ns))
            self._add(sample)
        too_large, applied = self._out_of_range(sigmas=1 if len(self._samples) < MORE // 2 else 0), self._correction()
        odd = applied != Correction() or self._misfit > ODD_COST
        mistake = self._suspicion.weigh(sighting, path, fit, too_large, odd, self._found)
        unbounded = abs(self._found.measured.time_offset) > OFFSETS[-3]  # it ends where the search does
        if (
            self._suspicion.pending
            or mistake != too_large
            or (mistake and (unbounded or mistakes.off_centre(self._camera)))
        ):
            # The small errors are only symptoms.
            self.estimate = CalibrationEstimate(mistake=mistake, suspicion=None if mistake else self._suspicion.pending)
        else:
            applied = Correction() if self._out_of_range(sigmas=0) else applied
            self.estimate = replace(self._found, applied=applied, mistake=mistake)

    def _guess(self) -> Errors:
        """An alignment tends to confirm its start, so the time offset starts free unless it is out of reach."""
        mean, covariance = self._errors.mean.copy(), self._errors.covariance + np.diag((PRIOR / 4) ** 2)
        if abs(mean[OFFSET]) < mistakes.FAR_OFFSET:
            mean[OFFSET] = covariance[OFFSET] = covariance[:, OFFSET] = 0
            covariance[OFFSET, OFFSET] = PRIOR[OFFSET] ** 2
        return Errors(mean, covariance)

    def _is_due(self, stamp_ns: int) -> bool:
        return abs(stamp_ns - self.looked_ns) >= 0.9 * self._pause_ns()

    def _pause_ns(self) -> int:
        """Between the last look and the next."""
        if self.thorough or self._surprises or self._suspicion.is_fresh or not self._looks:
            return 0
        known = self.estimate.mistake or (self.estimate.tells_rotation and self.estimate.tells_time_offset)
        if self._looks >= (MOST if self.notice else FEWEST if known else MORE):
            return PAUSE_NS
        measured = self._found.measured
        likely = np.linalg.norm(measured.rotation) > LEAST_ROTATION or abs(measured.time_offset) > 2 * LEAST_OFFSET
        return 0 if likely or self.notice or not self._found.samples else SAME_SCENE_NS

    def _add(self, sample: Sample) -> None:
        for each, trajectory, stamp_ns in self._open:
            if path := trajectory.around(stamp_ns):
                each.tabulate(path)
        self._open = [each for each in self._open if 0 <= self.looked_ns - each[2] < MOST_OFFSET * 1e9]
        self._samples.append(sample)
        self._errors, misfits = solve(self._samples)
        usual = max(float(np.median(misfits)), USUAL_COST)
        self._misfit = float(misfits[-1])
        self._surprises = self._surprises + 1 if self._misfit > 8 * usual else 0
        if self._surprises == SURPRISES:
            self._samples = deque(list(self._samples)[-SURPRISES:], SAMPLES)
            self._errors, self._surprises, self._looks = solve(self._samples)[0], 0, 0
        mean, covariance = self._errors.mean, self._errors.covariance * usual / USUAL_COST
        self._spread = covariance[ROTATION, ROTATION] + np.diag([0, 0, EARLY_ROLL**2 / len(self._samples)])
        translation = self._errors.misplacement(4)
        self._found = CalibrationEstimate(
            measured=Correction(tuple(mean[ROTATION].tolist()), float(mean[OFFSET]), tuple(translation.tolist())),
            rotation_sigma=float(np.sqrt(np.linalg.eigvalsh(self._spread)[-1] + ROTATION_FLOOR**2)),
            time_offset_sigma=float(
                np.linalg.norm([covariance[OFFSET, OFFSET] ** 0.5, OFFSET_FLOOR, EARLY_OFFSET / len(self._samples)])
            ),
            samples=len(self._samples),
        )

    def _out_of_range(self, sigmas: float) -> str | None:
        if not (found := self._found).samples:
            return None
        if np.radians(found.degrees) - sigmas * found.rotation_sigma > MOST_ROTATION:
            return mistakes.off_centre(self._camera) or mistakes.ROTATED.format(found.degrees)
        beyond = abs(found.measured.time_offset) - sigmas * found.time_offset_sigma > MOST_OFFSET
        return mistakes.CLOCK if beyond else None

    def _correction(self) -> Correction:
        """Once begun, it follows the estimate in steps, as each change costs the cameras' work on one frame."""
        found, applied = self._found, self.estimate.applied
        rotation, offset = np.array(found.measured.rotation), found.measured.time_offset
        angle = np.linalg.norm(rotation) + 1e-12
        sigma = np.sqrt(rotation @ self._spread @ rotation) / angle
        sigmas = 5 if found.samples < MORE // 2 else 3  # traffic can mislead a few samples alike
        clear = angle > max(LEAST_ROTATION, sigmas * sigma + 3 * ROTATION_FLOOR)
        if (clear or any(applied.rotation)) and np.linalg.norm(rotation - applied.rotation) > ROTATION_STEP:
            needed = angle > LEAST_ROTATION / 2
            applied = replace(applied, rotation=found.measured.rotation if needed else Correction.rotation)
        if np.abs(np.subtract(found.measured.translation, applied.translation)).max() > TRANSLATION_STEP:
            applied = replace(applied, translation=found.measured.translation)
        # At a steady speed only depths tell the offset, and their errors have long tails.
        clear = abs(offset) > max(LEAST_OFFSET, 4 * found.time_offset_sigma)
        if (clear or applied.time_offset) and abs(offset - applied.time_offset) > OFFSET_STEP:
            applied = replace(applied, time_offset=offset if abs(offset) > LEAST_OFFSET / 2 else 0.0)
        return applied

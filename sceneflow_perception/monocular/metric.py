"""A motion in metres and its covariance, from odometry, the ground and the landmarks."""

from collections import deque
from dataclasses import replace

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.monocular import scale
from sceneflow_perception.monocular.down import expected_down
from sceneflow_perception.monocular.epipolar import RelativePose
from sceneflow_perception.monocular.image_pair import Guess, Pair
from sceneflow_perception.monocular.road import Road, level
from sceneflow_perception.monocular.scale_filter import MAX_TRUST, ODOMETRY_ERROR, Distance
from sceneflow_perception.monocular.travel import (
    DIRECTION_ERROR,
    NEEDS_SCALE,
    NO_PARALLAX,
    NO_ROAD,
    ROTATION_ERROR,
    Travel,
)
from sceneflow_perception.problems import Problem

USUAL_GROUND = 100  # frames, over which crests and dips even out
CRAWL = 0.3  # m/s, below which the images may not tell travel from standing
UNCONTESTED = 0.65  # share of the tracks that a motion must explain, for two weak grounds to confirm each other
JOLT_ERROR = 0.35  # share of a change in the rotation: a rolling shutter sees each row at its own time
BLUR_ERROR = 0.07  # standard deviation of the height, if an image is blurred


class MetricScale:
    def __init__(self, camera_height: float | None) -> None:
        self._camera_height = camera_height
        self._normals: deque[np.ndarray] = deque(maxlen=USUAL_GROUND)

    def scaled(
        self, pair: Pair, pose: RelativePose, road: Road | None, guess: Guess | None
    ) -> tuple[Travel, Distance | None]:
        blurred = any(view.softened for view in pair.views)
        if road:
            road = replace(road, error=np.hypot(road.error, BLUR_ERROR * blurred))
            road = road.curved(pose.motion[:3, 3], np.median(self._normals, 0) if self._normals else None)
            self._normals.append(road.normal)
        by_height = self._camera_height / road.height if road and self._camera_height else None
        found, path = scale.choose_scale(pose.motion, pair.odometry, by_height), pose.motion[:3, 3]
        distance = measured = Distance.measured(found, road) if found else None
        # Passing traffic imitates travel, over a faint ground of its own, for several frames in a row.
        if pair.memory and not pair.memory.distance.trust and pose.inliers.sum() < UNCONTESTED * len(pair.tracks):
            guess = None
        if guess and pair.memory and scale.agrees(pose.motion, guess.motion):
            metres, last = scale.travel(guess.motion), pair.memory.distance
            noise = path @ guess.covariance[:3, :3] @ path / metres**2 + (BLUR_ERROR * blurred / 2) ** 2
            distance = last.by_landmarks(metres, noise) if guess.located else last.by_inertia(metres, noise)
            distance = distance.corrected(measured)
        if distance is None:
            return unscaled(pair, pose, road, self._why_no_scale(pair)), None
        if road and (measured is None or distance.admits(measured)):
            plane: np.ndarray | None = road.plane / distance.metres
        else:
            plane = self._unseen_ground(pair, expected_down(pair.frame, path))
            plane = None if plane is None else level(plane, path) / (self._camera_height or 1 / np.linalg.norm(plane))
        motion, units = rigid.compose(pose.motion[:3, :3], path * distance.metres), np.repeat([distance.metres, 1], 3)
        covariance = _widened(pose.covariance * np.outer(units, units) * (1 + 3 * blurred), motion, distance, pair)
        return Travel(motion, covariance, plane, distance.source, found.problems if found else ()), distance

    def without_parallax(self, pair: Pair, guess: Guess | None) -> tuple[Travel, Distance | None]:
        """At a crawl the landmarks still give the motion. Standing needs them, odometry or a crawl just before."""
        flow_only = unscaled(pair, None, None, self._why_no_scale(pair))
        stands, plane = flow_only.motion, self._unseen_ground(pair, None if pair.frame.up is None else -pair.frame.up)
        if stands is not None and pair.odometry is not None:
            motion, covariance = stands, np.diag(np.repeat([scale.MIN_TRAVEL**2, 0], 3))
            distance = Distance(0, ODOMETRY_ERROR**2, scale.ODOMETRY, MAX_TRUST)
        elif guess and pair.memory and guess.located:
            motion, covariance, distance = guess.motion, guess.covariance, replace(pair.memory.distance, noise=0.0)
            if motion[:3, 3] @ np.linalg.solve(covariance[:3, :3], motion[:3, 3]) < 9 and stands is not None:
                motion = stands
            else:
                distance = distance.by_landmarks(scale.travel(motion), 0)
        elif guess and pair.memory and stands is not None and scale.travel(guess.motion) < CRAWL * pair.dt:
            motion, distance = stands, pair.memory.distance
            covariance = np.diag(np.repeat([(CRAWL * pair.dt / 2) ** 2, 0], 3))
        else:
            return flow_only, None
        problems = (NO_PARALLAX,) if pair.rotation.explains_most else ()
        return Travel(motion, _widened(covariance, motion, distance, pair), plane, distance.source, problems), distance

    def _why_no_scale(self, pair: Pair) -> Problem:
        if pair.odometry is not None:
            return scale.CONTRADICTS_ODOMETRY
        return NO_ROAD if self._camera_height else NEEDS_SCALE

    def _unseen_ground(self, pair: Pair, down: np.ndarray | None) -> np.ndarray | None:
        if pair.memory and pair.memory.plane is not None:
            return pair.memory.plane
        return None if down is None or not self._camera_height else down / (np.linalg.norm(down) * self._camera_height)


def unscaled(pair: Pair, pose: RelativePose | None, road: Road | None, reason: Problem) -> Travel:
    if pose:
        return Travel(pose.motion, None, road.plane if road else None, problems=(reason,))
    if not pair.rotation.explains_most:
        return Travel(problems=(reason,))
    # A vehicle that moves along and fills the view looks the same as standing still.
    odometry = pair.odometry
    stands = pair.rotation.explains_all_parts if odometry is None else scale.travel(odometry) < scale.MIN_TRAVEL
    return Travel(pair.rotation.motion if stands else None, problems=(NO_PARALLAX,))


def _widened(covariance: np.ndarray, motion: np.ndarray, distance: Distance, pair: Pair) -> np.ndarray:
    """With the errors that tracks do not show."""
    covariance = covariance + np.diag(np.repeat([DIRECTION_ERROR * scale.travel(motion), ROTATION_ERROR], 3) ** 2)
    if pair.memory:
        jolt = rigid.rotation_vector(motion) - pair.memory.twist[3:] * pair.dt
        covariance[3:, 3:] += np.diag((JOLT_ERROR * jolt) ** 2)
    covariance[:3, :3] += distance.total_variance * np.outer(motion[:3, 3], motion[:3, 3])
    return covariance

"""The tracker: predict, match, correct, and keep the books."""

from typing import NamedTuple

import numpy as np

from sceneflow_perception.frames import STATIC, MovingObject
from sceneflow_perception.geometry import rigid
from sceneflow_perception.sweep.clusters import Grouping
from sceneflow_perception.tracking import association, boxes
from sceneflow_perception.tracking.collision import times_to_collision
from sceneflow_perception.tracking.detections import Detections
from sceneflow_perception.tracking.surroundings import Surroundings, near_boxes
from sceneflow_perception.tracking.tracks import (
    BLINK,
    BRISK,
    BROAD,
    ESTABLISHED,
    LARGE,
    LEAST_SHARE,
    TRACK,
    adopt,
    correct,
    impossible,
    known_vehicles,
    overgrown,
    predict,
    published_covariances,
    speeds,
    strays,
    variances,
    vehicle_like,
)

MAX_UNSEEN = 2.0  # seconds: one behind something, and the time that it takes to go in and come out
MAX_STILL = 180.0  # seconds, after which what has stopped is parked
PROBATION = 0.19  # seconds that a mover must last, unless it is plain to see
PERIOD = 0.1  # seconds; a faster sensor has more chances of a false hit, and needs more hits
PLAIN_POINTS, PLAIN_HEIGHT, PLAIN_SIGMAS = 25, 0.7, 6.0
JOURNEY = 0.7  # metres that a track must have come, to be followed when it stops
LEAST_POINTS = 4  # to count as seen again
BRAKING = 1.5  # m/s²; what was faster than this allows is not yet at rest, whatever one result says
SAMPLES = 1000  # of a mover, for matching it
NEARBY = 20.0  # metres


class Tracked(NamedTuple):
    """In the sensor's axes."""

    ids: np.ndarray
    """N uint32, 0 for none."""
    objects: list[MovingObject]
    corrections: np.ndarray
    """D×3 m/s that the filter adds to each mover's velocity."""
    doubted: np.ndarray
    """The rows that were called static, but belong to something that cannot have stopped."""


class Tracker:
    """Its tracks are in the level frame of the last result, oldest first."""

    def __init__(self, robot_radius: float, moving_speed: float) -> None:
        self._robot_radius, self._moving_speed = robot_radius, moving_speed
        self._tracks, self._last_id = np.zeros(0, TRACK), 0
        self._stamp_ns, self.level = 0, np.eye(4)
        self._twist = np.zeros(6)
        """The sensor's velocity, when it was last known."""

    def update(self, found: Detections) -> Tracked:
        dt, ids = self._predict(found), np.zeros(len(found.points), np.uint32)
        rows = (found.labels >= 0).nonzero()[0]
        if not len(rows) and not len(self._tracks):
            return Tracked(ids, [], np.zeros_like(found.velocities), rows)
        owners, corrections = self._associate(found, rows)
        owners = self._merge().take(owners)
        around = Surroundings.of(self._tracks, found)
        rows, owners = self._share_out(around, rows, owners, len(ids))
        self._fit(found, rows, owners, dt)
        self._confirm(around.clear, dt)
        ids.put(rows, self._tracks["id"].take(owners))
        doubted = rows[(found.verdicts.take(rows) == STATIC) & (speeds(self._tracks) > self._moving_speed).take(owners)]
        self._forget_the_lost()
        return Tracked(ids, self._objects(), corrections, doubted)

    def _predict(self, found: Detections) -> float:
        """Over dropped frames, the sensor keeps its velocity. Returns the seconds since the last result."""
        dt = (found.stamp_ns - self._stamp_ns) / 1e9
        if not 0 < dt < MAX_UNSEEN:
            self._tracks, self._twist, dt = self._tracks[:0], np.zeros(6), 0.0
        elif len(self._tracks):
            predict(self._tracks, found.level @ rigid.invert(self.level @ rigid.from_twist(self._twist, dt)), dt)
        if np.isfinite(found.ego_motion).all():
            self._twist = rigid.to_twist(rigid.invert(found.ego_motion), found.dt)
        self._stamp_ns, self.level = found.stamp_ns, found.level
        return dt

    def _associate(self, found: Detections, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Correct the tracks that a mover continues, and start one for each other. (Each row's track, corrections)."""
        labels, level = found.labels.take(rows), found.level[:3, :3]
        members = Grouping.by(labels, rows, len(found.velocities))
        present = members.sizes.nonzero()[0]
        movers = np.zeros(len(present), TRACK)
        movers["velocity"] = found.velocities[present] @ level.T
        movers["covariance"], movers["hits"] = level @ found.covariances[present] @ level.T, 1
        samples = Grouping(members.rows, members.sizes[present]).thinned(SAMPLES)
        points = rigid.rotate(found.level, found.points.take(samples.rows, 0))
        boxes.fit(movers, np.arange(len(movers)), points, samples.in_order, 0, found.range_error)
        movers["extent"], movers["count"] = 0, members.sizes[present]  # it is fitted again with the others
        tracks = self._tracks
        continued, matched = association.match(tracks, movers, found.range_error)
        track, mover = tracks[continued], movers[matched]
        tracks["abeam"][continued] = abeam = boxes.abeam(track) & (not found.range_error)
        if abeam.any():
            mover["covariance"] += boxes.flank_errors(track, mover, level @ self._twist[:3]) * abeam[:, None, None]
        stray = strays(track, mover)
        tracks["doubted"][continued] = refused = impossible(track, mover["velocity"]) & ~stray
        taken = ~(refused | stray)
        update = adopt if found.filtered else correct
        update(tracks, continued[taken], mover["velocity"][taken], mover["covariance"][taken])
        tracks["hits"][continued[~stray]] += 1
        tracks["still"][continued[~stray]] = 0
        corrections = np.zeros_like(found.velocities)
        corrections[present[matched]] = (tracks["velocity"][continued] - mover["velocity"]) @ level
        new, track_of = np.delete(np.arange(len(movers)), matched), np.empty(len(found.velocities), np.intp)
        track_of[present[matched]], track_of[present[new]] = continued, len(tracks) + np.arange(len(new))
        self._tracks = np.concatenate([tracks, movers[new]])
        return track_of.take(labels), corrections

    def _merge(self) -> np.ndarray:
        """Join the tracks that are one thing. Returns each one's new position."""
        kept, heirs = np.unique(association.heirs(self._tracks), return_inverse=True)
        moving = heirs[self._tracks["still"] == 0]
        self._tracks = self._tracks[kept]
        self._tracks["still"][moving] = 0
        return heirs

    def _share_out(
        self, around: Surroundings, rows: np.ndarray, owners: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows of `count` points that have a track, and those tracks.

        One mover may span the cars of a queue, or be only the end of a car whose plain flank looks static.
        """
        tracks, owner_of = self._tracks, np.full(count, -1, np.int32)
        vehicles = known_vehicles(tracks) & (tracks["unseen"] < BLINK)
        found = np.bincount(owners, minlength=len(tracks))
        in_part = vehicles & (tracks["still"] == 0) & (found < LEAST_SHARE * np.minimum(tracks["count"], around.held))
        in_part &= speeds(tracks) > BRISK  # what is slower may be a walker who has picked up pieces of wall
        owner_of[rows] = owners
        around.claim(owner_of, self._find_again(around) | in_part, vehicles & ~overgrown(tracks))
        rows = (owner_of >= 0).nonzero()[0]
        return rows, owner_of.take(rows).astype(np.intp)

    def _find_again(self, around: Surroundings) -> np.ndarray:
        """Which tracks no mover continues, but have points in their boxes: they stopped, or the fit to them failed."""
        tracks, pace = self._tracks, speeds(self._tracks)
        at_rest = around.resting & (pace < self._moving_speed + BRAKING * np.minimum(tracks["still"], BLINK))
        seen = (tracks["still"] > 0) & (tracks["id"] > 0) & (tracks["path"] > JOURNEY) & around.clear
        seen &= around.held >= np.maximum(LEAST_SHARE * tracks["count"], LEAST_POINTS)
        seen &= (pace < self._moving_speed) | ((tracks["unseen"] < BLINK) & (at_rest | (tracks["still"] < MAX_UNSEEN)))
        correct(tracks, (seen & at_rest).nonzero()[0], np.zeros(3), (self._moving_speed / 4) ** 2 * np.eye(3))
        return seen

    def _fit(self, found: Detections, rows: np.ndarray, owners: np.ndarray, dt: float) -> None:
        """Fit the boxes. Where no velocity was measured, or only a flank's, how far the points have come tells it."""
        tracks, members = self._tracks, Grouping.by(owners, np.arange(len(rows)), len(self._tracks))
        seen, points = members.sizes.nonzero()[0], rigid.rotate(found.level, found.points.take(rows, 0))
        before = tracks[seen]
        boxes.fit(tracks, seen, points, Grouping(members.rows, members.sizes[seen]), dt, found.range_error)
        tracks["path"][seen] += speeds(tracks)[seen] * dt
        after, by_ends = tracks[seen], before["abeam"] & boxes.seen_whole(before)
        if (used := (before["still"] > 0) | (by_ends & boxes.seen_whole(after))).any():
            before, after = before[used], after[used]
            leads, covariances = boxes.leads(before, after)
            velocities = after["velocity"] + leads
            # Ends that stand still are those of a gap through which it is seen.
            valid = (before["still"] > 0) | (np.linalg.norm(velocities, axis=1) > speeds(after) / 2)
            correct(tracks, seen[used][valid], velocities[valid], covariances[valid])

    def _confirm(self, clear: np.ndarray, dt: float) -> None:
        """Only the first result of a run, whose `dt` is 0, lists what it has seen once.

        Ghosts are pieces of wall between moving shadows, and beams' lines on one, so what is like those waits longest.
        """
        tracks, (_, width, height), first = self._tracks, self._tracks["size"].T, not dt
        trusted = clear & (first | (height < LARGE) | (width > BROAD))
        trusted &= (width > boxes.BOX_NOISE) | (tracks["count"] >= PLAIN_POINTS)  # a strip slides along itself
        plain = trusted & (tracks["count"] * tracks["hits"] >= PLAIN_POINTS) & (height > PLAIN_HEIGHT)
        plain &= (speeds(tracks) ** 2 > PLAIN_SIGMAS**2 * variances(tracks)) & (first | (tracks["hits"] > 1))
        hits = np.where(trusted, ESTABLISHED - 1, ESTABLISHED + vehicle_like(tracks))
        lasting = (tracks["age"] > PROBATION) & (tracks["hits"] >= hits * np.round(PERIOD / max(dt, 0.01)).clip(1))
        new = ((tracks["id"] == 0) & (tracks["still"] == 0) & (plain | lasting)).nonzero()[0]
        tracks["id"][new] = self._last_id + 1 + np.arange(len(new))
        self._last_id += len(new)

    def _forget_the_lost(self) -> None:
        """The longer a track was seen, the longer it is waited for."""
        tracks = self._tracks
        patience = np.clip(3 * (tracks["age"] - tracks["unseen"]), BLINK, MAX_UNSEEN)
        self._tracks = tracks[(tracks["unseen"] < patience) & (tracks["still"] < MAX_STILL)]

    def _objects(self) -> list[MovingObject]:
        """A hidden one is listed where it should be: briefly, or if it may matter, for as long as it was in sight."""
        tracks, to_sensor = self._tracks, self.level[:3, :3].T
        times = times_to_collision(tracks, self._twist[:3] @ to_sensor, self._robot_radius)
        matters = np.isfinite(times) | (np.hypot(*tracks["centre"].T[:2]) < NEARBY)
        patience = np.minimum(tracks["age"] - tracks["unseen"], np.where(matters, MAX_UNSEEN, BLINK))
        listed = (tracks["id"] > 0) & (tracks["unseen"] <= patience)
        tracks, times = tracks[listed], times[listed]
        rotations = boxes.local(np.tile(np.eye(3), (len(tracks), 1, 1)), tracks["yaw"][:, None])
        columns = (
            tracks["id"].tolist(),
            tracks["centre"] @ to_sensor.T,
            tracks["velocity"] @ to_sensor.T,
            to_sensor @ published_covariances(tracks) @ to_sensor.T,
            tracks["size"],
            to_sensor @ rotations,
            tracks["age"].tolist(),
            times.tolist(),
        )
        return [MovingObject(*each) for each in zip(*columns, strict=True)]


def warm_up_tracking() -> None:
    """Compile the kernels, which would otherwise wait for the first mover."""
    tracks, points = np.zeros(1, TRACK), np.zeros((1, 3), np.float32)
    boxes.fit(tracks, np.arange(1), points, Grouping(np.arange(1), np.ones(1, np.intp)).thinned(SAMPLES), 0, 0)
    near_boxes(tracks, points, np.zeros(1, np.int32), np.eye(4))

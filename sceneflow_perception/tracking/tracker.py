"""The tracker: predict, match, correct, and keep the books."""

import numpy as np

from sceneflow_perception.frames import STATIC, MovingObject
from sceneflow_perception.geometry import rigid
from sceneflow_perception.sweep.clusters import Grouping
from sceneflow_perception.tracking import association, boxes
from sceneflow_perception.tracking.collision import times_to_collision
from sceneflow_perception.tracking.detections import Detections
from sceneflow_perception.tracking.tracks import (
    BRISK,
    TRACK,
    correct,
    predict,
    published_covariances,
    speeds,
    variances,
)

MAX_UNSEEN = 1.5  # seconds that a track lasts behind something
MAX_STILL = 180.0  # seconds, after which what has stopped is parked
BLINK = 0.35  # seconds that even a new track may be missed
CONFIRMING_HITS = 3
PLAIN_POINTS, PLAIN_HEIGHT, PLAIN_SIGMAS = 25, 0.7, 8.0  # a mover with this much to show is listed at once
JOURNEY = 0.7  # metres that a track must have come, to be followed when it stops
SKIN, SURROUNDINGS = 0.15, 0.5  # metres around a box
LEAST_SHARE, LEAST_POINTS = 0.25, 4  # of a track's last points, to count as seen again
NEARBY = 20.0  # metres


class Tracker:
    """Its tracks are in the level frame of the last result, oldest first."""

    def __init__(self, robot_radius: float, moving_speed: float) -> None:
        self._robot_radius, self._moving_speed = robot_radius, moving_speed
        self._tracks, self._last_id = np.zeros(0, TRACK), 0
        self._stamp_ns, self.level = 0, np.eye(4)
        self._twist = np.zeros(6)
        """The sensor's velocity, when it was last known."""

    def update(self, found: Detections) -> tuple[np.ndarray, list[MovingObject]]:
        """(each point's id as N uint32, the confirmed objects in the sensor's axes)."""
        dt, ids = self._predict(found), np.zeros(len(found.points), np.uint32)
        rows = (found.labels >= 0).nonzero()[0]
        if not len(rows) and not len(self._tracks):
            return ids, []
        owners = self._associate(found, rows)
        rows, owners = self._find_again(found, rows, owners)
        owners = self._fit(found, rows, owners, dt)
        self._confirm()
        ids[rows] = self._tracks["id"].take(owners)
        self._forget_the_lost()
        return ids, self._objects()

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

    def _associate(self, found: Detections, rows: np.ndarray) -> np.ndarray:
        """Correct the tracks that a mover continues, and start one for each other. Returns the track of each row."""
        labels, level = found.labels.take(rows), found.level[:3, :3]
        members = Grouping.by(labels, np.arange(len(rows)), len(found.velocities))
        present = members.sizes.nonzero()[0]
        movers = np.zeros(len(present), TRACK)
        movers["velocity"] = found.velocities[present] @ level.T
        movers["covariance"], movers["hits"] = level @ found.covariances[present] @ level.T, 1
        points = rigid.rotate(found.level, found.points.take(rows, 0))
        boxes.fit(movers, np.arange(len(movers)), points, Grouping(members.rows, members.sizes[present]), 0)
        movers["extent"] = 0  # it is fitted again with the others
        continued, matched = association.match(self._tracks, movers, found.range_error)
        correct(self._tracks, continued, movers["velocity"][matched], movers["covariance"][matched])
        self._tracks["hits"][continued] += 1
        self._tracks["still"][continued] = 0
        new, track_of = np.delete(np.arange(len(movers)), matched), np.empty(len(found.velocities), np.intp)
        track_of[present[matched]], track_of[present[new]] = continued, len(self._tracks) + np.arange(len(new))
        self._tracks = np.concatenate([self._tracks, movers[new]])
        return track_of.take(labels)

    def _find_again(self, found: Detections, rows: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A track that no mover continues takes the points in its box: it has stopped, or is close to another."""
        tracks = self._tracks
        missed = (tracks["still"] > 0) & (tracks["id"] > 0) & (tracks["path"] > JOURNEY)
        missed &= (tracks["unseen"] < BLINK) | (speeds(tracks) < self._moving_speed)
        if not missed.any():
            return rows, owners
        near, holders, gaps = boxes.near_boxes(tracks, found.points, found.level, SURROUNDINGS)
        inside, free = (gaps < SKIN) & missed.take(holders), found.labels.take(near) < 0

        def count(chosen: np.ndarray) -> np.ndarray:
            return np.bincount(holders[chosen], minlength=len(tracks))

        held, resting = count(inside), count(inside & (found.verdicts.take(near) == STATIC))
        # What goes on outside the box is a wall or a parked car, behind which the mover has gone.
        seen = (held >= np.maximum(LEAST_SHARE * tracks["count"], LEAST_POINTS)) & (count(~inside & free) < held / 2)
        stopped = seen & (resting > held / 2)
        seen &= ~stopped | (speeds(tracks) < BRISK)
        stopped = (stopped & seen).nonzero()[0]
        correct(tracks, stopped, np.zeros(3), (self._moving_speed / 4) ** 2 * np.eye(3))
        taken = inside & seen.take(holders)
        kept = ~np.isin(rows, near[taken], kind="table")
        return np.append(rows[kept], near[taken]), np.append(owners[kept], holders[taken])

    def _fit(self, found: Detections, rows: np.ndarray, owners: np.ndarray, dt: float) -> np.ndarray:
        """Fit the boxes, and join the tracks that turn out to be one thing. Returns the rows' tracks after that."""
        points, before = rigid.rotate(found.level, found.points.take(rows, 0)), self._tracks.copy()

        def fit_boxes(tracks: np.ndarray) -> None:
            members = Grouping.by(owners, np.arange(len(rows)), len(tracks))
            seen = members.sizes.nonzero()[0]
            boxes.fit(tracks, seen, points, Grouping(members.rows, members.sizes[seen]), dt)
            tracks["path"][seen] += speeds(tracks)[seen] * dt

        fit_boxes(self._tracks)
        if pairs := association.duplicates(self._tracks):
            heirs = np.arange(len(before))
            for older, younger in pairs:
                older, younger = sorted(heirs[[older, younger]], key=lambda each: (before["id"][each] == 0, each))
                heirs[heirs == younger] = older
                if self._tracks["still"][younger] == 0 < before["still"][older]:
                    before[["velocity", "covariance", "still"]][older] = before[["velocity", "covariance", "still"]][
                        younger
                    ]
            kept, heirs = np.unique(heirs, return_inverse=True)
            self._tracks, owners = before[kept], heirs.take(owners)
            fit_boxes(self._tracks)
        return owners

    def _confirm(self) -> None:
        tracks = self._tracks
        plain = (tracks["count"] * tracks["hits"] >= PLAIN_POINTS) & (tracks["size"][:, 2] > PLAIN_HEIGHT)
        plain &= speeds(tracks) ** 2 > PLAIN_SIGMAS**2 * variances(tracks)
        new = ((tracks["id"] == 0) & (plain | (tracks["hits"] >= CONFIRMING_HITS))).nonzero()[0]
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
    boxes.fit(tracks, np.arange(1), points, Grouping(np.arange(1), np.ones(1, np.intp)), 0)
    boxes.near_boxes(tracks, points, np.eye(4), SURROUNDINGS)

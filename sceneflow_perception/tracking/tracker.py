"""The tracker: predict, match, correct, and keep the books."""

from cmath import exp
from math import atan2, inf
from typing import NamedTuple

import numpy as np

from sceneflow_perception.frames import STATIC, MovingObject
from sceneflow_perception.geometry import rigid
from sceneflow_perception.tracking import association, flanks
from sceneflow_perception.tracking.boxes import Box, enclose
from sceneflow_perception.tracking.collision import time_to_collision
from sceneflow_perception.tracking.detections import Detections
from sceneflow_perception.tracking.surroundings import Census, Surroundings
from sceneflow_perception.tracking.tracks import (
    BLINK,
    BRISK,
    BROAD,
    ESTABLISHED,
    LARGE,
    LEAST_SHARE,
    FrameChange,
    Track,
)
from sceneflow_perception.tracking.velocity import Velocity, covariances

MAX_UNSEEN = 2.0  # seconds: one behind something, and the time that it takes to go in and come out
MAX_STILL = 180.0  # seconds, after which what has stopped is parked
PROBATION = 0.19  # seconds that a mover must last, unless it is plain to see
PERIOD = 0.1  # seconds; a faster sensor has more chances of a false hit, and needs more hits
PLAIN_POINTS, PLAIN_HEIGHT, PLAIN_SIGMAS = 25, 0.7, 6.0
JOURNEY = 0.7  # metres that a track must have come, to be followed when it stops
SOLID = 0.12  # metres; a piece of wall is thinner
LEAST_POINTS = 4  # to count as seen again
BRAKING = 1.5  # m/s²; what was faster than this allows is not yet at rest, whatever one result says
NEARBY = 20.0  # metres
CLEARING_SIGMAS = 1.5  # by which a box that was on a collision course must miss, to be off it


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
    """Its tracks are in the level frame of the last result, oldest first.

    Kernels do all that is per point. What is per track is plain Python, which beats NumPy up to about 150 tracks.
    """

    def __init__(self, robot_radius: float, moving_speed: float) -> None:
        self._robot_radius, self._moving_speed = robot_radius, moving_speed
        self._tracks: list[Track] = []
        self._last_id, self._stamp_ns, self.level = 0, 0, np.eye(4)
        self._ego_motion, self._ego_dt = np.eye(4), PERIOD
        """The last that was known, and its seconds."""

    def update(self, found: Detections) -> Tracked:
        dt, ids = self._predict(found), np.zeros(len(found.points), np.uint32)
        if not len(found.rows) and not self._tracks:
            return Tracked(ids, [], np.zeros_like(found.velocities), found.rows)
        own_velocity = self._own_velocity()
        track_of, corrections = self._associate(found, own_velocity)
        track_of = self._merge(track_of)
        around = Surroundings([each.box for each in self._tracks], found)
        rows, owners = around.rows, self._share_out(around, track_of)
        self._fit(found, rows, owners, dt)
        for track in self._tracks:
            if not track.id and not track.still and _convincing(track, dt):
                track.id = self._last_id = self._last_id + 1
        ids[rows] = np.array([each.id for each in self._tracks] + [0], np.uint32).take(owners)
        fast = np.array([abs(each.velocity.mean) > self._moving_speed for each in self._tracks] + [False])
        doubted = rows[(found.verdicts.take(rows) == STATIC) & fast.take(owners)]
        self._tracks = [each for each in self._tracks if not _lost(each)]
        return Tracked(ids, self._objects(own_velocity), corrections, doubted)

    def _predict(self, found: Detections) -> float:
        """Over dropped frames, the sensor keeps its velocity. Returns the seconds since the last result."""
        dt = (found.stamp_ns - self._stamp_ns) / 1e9
        if not 0 < dt < MAX_UNSEEN:
            self._tracks, self._ego_motion, dt = [], np.eye(4), 0.0
        elif self._tracks:
            motion = self._ego_motion
            if abs(dt - self._ego_dt) > 1e-4:
                motion = rigid.from_twist(rigid.to_twist(motion, self._ego_dt), dt)
            x, y, z, _ = found.level.dot(motion).dot(self.level.T).tolist()
            change = FrameChange(exp(1j * atan2(y[0], x[0])), complex(x[3], y[3]), complex(z[0], -z[1]), z[3])
            for track in self._tracks:
                track.predict(change, dt)
        if np.isfinite(found.ego_motion).all():
            self._ego_motion, self._ego_dt = found.ego_motion, found.dt
        self._stamp_ns, self.level = found.stamp_ns, found.level
        return dt

    def _own_velocity(self) -> complex:
        """The sensor's. The chord of its arc is turned by half of the arc's angle."""
        x, y, _, _ = self.level.dot(self._ego_motion).dot(self.level.T).tolist()
        return -complex(x[3], y[3]) * exp(-0.5j * atan2(y[0], x[0])) / self._ego_dt

    def _associate(self, found: Detections, own_velocity: complex) -> tuple[list[int], np.ndarray]:
        """Correct the tracks that a mover continues, and start one for each other. (Each one's track, corrections)."""
        velocities = Velocity.each_of(found.velocities, found.covariances, found.level[:3, :3])
        headings = [each.mean / abs(each.mean) if each.mean else 1 + 0j for each in velocities]
        seen = enclose(found, found.rows, found.labels.take(found.rows), headings)
        movers = {label: Track(box, count, velocities[label]) for label, (box, count) in enumerate(seen) if count}
        matches = association.match(self._tracks, list(movers.values()), found.range_error)
        track_of, corrections = [-1] * len(seen), [(0.0, 0.0, 0.0)] * len(seen)
        for n, (label, mover) in enumerate(movers.items()):
            track_of[label] = matches.get(n, len(self._tracks))
            if n in matches:
                _continue(track := self._tracks[matches[n]], mover, found, own_velocity)
                change = track.velocity.mean - mover.velocity.mean
                corrections[label] = change.real, change.imag, track.velocity.climb - mover.velocity.climb
            else:
                self._tracks.append(mover)
        return track_of, np.array(corrections).reshape(-1, 3).dot(found.level[:3, :3])

    def _merge(self, track_of: list[int]) -> list[int]:
        """Join the tracks that are one thing. Returns the movers' tracks after that."""
        tracks, heirs = self._tracks, association.heirs(self._tracks)
        positions = {heir: n for n, heir in enumerate(sorted(set(heirs)))}
        for track, heir in zip(tracks, heirs, strict=True):
            if track is not tracks[heir]:
                tracks[heir].found += track.found
                tracks[heir].still *= bool(track.still)
        self._tracks = [tracks[heir] for heir in positions]
        return [positions[heirs[each]] if each >= 0 else -1 for each in track_of]

    def _share_out(self, around: Surroundings, track_of: list[int]) -> np.ndarray:
        """One mover may span the cars of a queue, or be only the end of a car whose plain flank looks static."""
        claimants, traders = [], []
        for track, census in zip(self._tracks, around.censuses, strict=True):
            vehicle, track.crowded = track.unseen < BLINK and track.known_vehicle, _crowded(track, census)
            if track.still:
                claimants.append(self._find_again(track, census))
            else:  # what is slower may be a walker who has picked up pieces of wall
                in_part = track.found < LEAST_SHARE * min(track.count, census.inside + census.static_inside)
                claimants.append(in_part and vehicle and abs(track.velocity.mean) > BRISK)
            traders.append(vehicle and not track.overgrown)
        return around.owners(track_of, claimants, traders)

    def _find_again(self, track: Track, census: Census) -> bool:
        """Whether a track that no mover continues has points in its box: it stopped, or the fit to it failed."""
        held, speed = census.inside + census.static_inside, abs(track.velocity.mean)
        if not track.id or track.path < JOURNEY or held < max(LEAST_SHARE * track.count, LEAST_POINTS):
            return False
        if track.crowded and (speed > BRISK or not _upright(track.box)):
            return False
        at_rest = census.static_inside > held / 2 and speed < self._moving_speed + BRAKING * min(track.still, BLINK)
        seen = speed < self._moving_speed or (track.unseen < BLINK and (at_rest or track.still < MAX_UNSEEN))
        if seen and at_rest:
            variance = (self._moving_speed / 4) ** 2
            track.velocity.correct(Velocity(0j, variance, climb_variance=variance))
        return seen

    def _fit(self, found: Detections, rows: np.ndarray, owners: np.ndarray, dt: float) -> None:
        sightings = enclose(found, rows, owners, [each.heading() for each in self._tracks])
        for track, (seen, count) in zip(self._tracks, sightings, strict=True):
            if count and track.touches(seen):
                track.halt()
            elif count:
                measured = flanks.box_velocity(track, seen) if track.still or track.abeam else None
                track.fit(seen, count, dt, flat=found.range_error > 0)
                if measured:
                    track.velocity.correct(measured)

    def _objects(self, own_velocity: complex) -> list[MovingObject]:
        """A hidden one is listed where it should be: briefly, or if it may matter, for as long as it was in sight."""
        listed, times = [], []
        numbers: list[float] = []
        for track in (each for each in self._tracks if each.id):
            (centre, heading, z, length, width, height), velocity = track.box, track.velocity
            doubt = CLEARING_SIGMAS * velocity.published()[0] ** 0.5 if track.colliding else 0.0
            time = time_to_collision(track.box, velocity.mean - own_velocity, self._robot_radius, doubt)
            track.colliding = time < inf
            patience = MAX_UNSEEN if track.colliding or abs(centre) < NEARBY else BLINK
            if track.unseen <= patience and 2 * track.unseen <= track.age:
                listed.append(track)
                times.append(time)
                numbers += length, width, height, centre.real, centre.imag, z
                numbers += velocity.mean.real, velocity.mean.imag, velocity.climb
                numbers += heading.real, heading.imag, 0.0, -heading.imag, heading.real, 0.0, 0.0, 0.0, 1.0
        level, table = self.level[:3, :3], np.array(numbers).reshape(-1, 6, 3)
        vectors = table[:, 1:] @ level
        spreads = level.T @ covariances([each.velocity for each in listed]) @ level
        columns = vectors[:, 0], vectors[:, 1], spreads, table[:, 0], vectors[:, 2:].swapaxes(1, 2)
        return list(map(MovingObject, [each.id for each in listed], *columns, [each.age for each in listed], times))


def _continue(track: Track, mover: Track, found: Detections, own_velocity: complex) -> None:
    track.found, track.abeam = mover.count, track.vehicle and not found.range_error and flanks.abeam(track)
    if track.end_speeds and not found.range_error:
        flanks.keep_up_with_front(track, mover.velocity)
    if track.abeam:
        mover.velocity.widen(flanks.flank_error(track, mover.velocity.mean, own_velocity))
    if track.is_stray(mover):
        track.doubted = False
        return
    track.doubted = track.refuses(mover.velocity)
    if found.filtered and not track.doubted:
        track.velocity = mover.velocity
    elif not track.doubted:
        track.velocity.correct(mover.velocity)
    track.hits, track.still = track.hits + 1, 0.0


def _crowded(track: Track, census: Census) -> bool:
    """Whether much goes on outside the box, as a wall or a parked car does."""
    foreign = census.static_around + (0 if track.still else census.static_inside)
    return foreign > (census.inside + census.static_inside + census.static_around) / 4


def _upright(box: Box) -> bool:
    """Whether it has the shape of a person, and not of a piece of wall or kerb."""
    return SOLID < box.length < LARGE and SOLID < box.width < BROAD and box.height > PLAIN_HEIGHT


def _convincing(track: Track, dt: float) -> bool:
    """Only the first result of a run, whose `dt` is 0, lists what it has seen once.

    Ghosts are pieces of wall between moving shadows, and beams' lines on one, so what is like those waits longest.
    """
    box, velocity, first = track.box, track.velocity, not dt
    trusted = not track.crowded and (first or box.height < LARGE or box.width > BROAD)
    trusted &= box.width > flanks.BOX_NOISE or track.count >= PLAIN_POINTS  # a strip slides along itself
    plain = trusted and track.count * track.hits >= PLAIN_POINTS and box.height > PLAIN_HEIGHT
    if plain and abs(velocity.mean) > PLAIN_SIGMAS * velocity.variance**0.5 and (first or track.hits > 1):
        return True
    hits = ESTABLISHED - 1 if trusted else ESTABLISHED + track.vehicle
    return track.age > PROBATION and track.hits >= hits * max(round(PERIOD / max(dt, 0.01)), 1)


def _lost(track: Track) -> bool:
    """The longer a track was seen, the longer it is waited for."""
    overdue = track.unseen >= BLINK and track.unseen >= min(3 * (track.age - track.unseen), MAX_UNSEEN)
    return overdue or track.still >= MAX_STILL


def warm_up_tracking() -> None:
    """Compile the kernels, which would otherwise wait for the first mover."""
    by_point = np.zeros((1, 3), np.float32), np.zeros(1, np.uint8), np.zeros(1, np.int32)
    Tracker(1.0, 1.0).update(Detections(0, *by_point, np.ones((1, 3)), np.eye(3)[None], np.eye(4), np.eye(4), PERIOD))

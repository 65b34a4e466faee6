"""Which mover continues which track, and which tracks are one thing."""

from collections.abc import Iterator, Sequence
from math import hypot, log, sqrt

import numpy as np
from scipy.optimize import linear_sum_assignment

from sceneflow_perception.sweep.things import CAR_LENGTH, VEHICLE_BREADTH
from sceneflow_perception.tracking.tracks import BLINK, Track

SLACK = 0.25  # metres (1σ) between a mover and its predicted box
JOLT = 0.5, 0.1  # m/s, and a share of the speed (1σ), by which the fit to a poorly seen mover may be off
GATE = 16.0  # χ² with four degrees of freedom, at 99.7 %
UNCONFIRMED = 2.0  # the χ² that an unconfirmed track gives away
ALIKE = 0.4, 0.12  # m/s, and a share of the speed, by which two parts of one thing may differ
SEAM = 0.5  # metres between two parts of a long vehicle
TORSO = 0.25  # metres: two people are never closer


def match(tracks: Sequence[Track], movers: Sequence[Track], range_error: float) -> dict[int, int]:
    """For the position of each mover that continues a predicted track, that track's."""
    drifts = [
        SLACK**2 + each.velocity.variance * each.unseen**2 + (range_error * abs(each.box.centre)) ** 2
        for each in tracks
    ]
    reaches = [sqrt(GATE * drift) + _unseen_length(each) for each, drift in zip(tracks, drifts, strict=True)]
    gains = np.zeros((len(movers), len(tracks)))
    for track, mover in _close_pairs(tracks, movers, reaches):
        gains[mover, track] = _gain(tracks[track], movers[mover], drifts[track])
    pairs = zip(*(each.tolist() for each in linear_sum_assignment(gains, maximize=True)), strict=True)
    return {mover: track for mover, track in pairs if gains[mover, track]}


def heirs(tracks: Sequence[Track]) -> list[int]:
    """For each track, the position of the one that it is a part of: its own, or a confirmed or older one's."""
    result = list(range(len(tracks)))
    reaches = [max(CAR_LENGTH - each.box.length / 2, 2 * SEAM) + SEAM if each.vehicle else TORSO for each in tracks]
    for first, second in _close_pairs(tracks, tracks, reaches):
        if first != second and _same_thing(tracks[first], tracks[second]):
            heir, part = sorted((result[first], result[second]), key=lambda n: (not tracks[n].id, n))
            directly = tracks[first].known_vehicle and tracks[second].known_vehicle
            # A fragment between two cars does not join them.
            if heir != part and (directly or not (tracks[heir].known_vehicle and tracks[part].known_vehicle)):
                result = [heir if each == part else each for each in result]
    return result


def _unseen_length(track: Track) -> float:
    return CAR_LENGTH - track.box.length if track.vehicle and track.box.length < CAR_LENGTH else 0.0


def _gain(track: Track, mover: Track, drift: float) -> float:
    """0 outside the gate. `drift` is the variance of the track's place."""
    (centre, heading, _, length, width, _), box, velocity = track.box, mover.box, track.velocity
    offset = (box.centre - centre) / heading
    along, across = abs(offset.real), abs(offset.imag)
    cost = 0.0
    if (gap := across - max(width, box.width) / 2) > 0 and (cost := gap * gap / drift) > GATE:
        return 0.0
    if (gap := along - max(length, box.length) / 2) > 0:
        cost += max(gap - _unseen_length(track), gap / 4) ** 2 / drift
    spread = velocity.variance + 2 * mover.velocity.variance + (JOLT[0] + JOLT[1] * abs(velocity.mean)) ** 2
    cost += abs(mover.velocity.mean - velocity.mean) ** 2 / spread
    # What fills a track's place is that thing, whatever motion was fitted to it, unless a likelier track has it.
    unlikeness = abs(log(mover.count / track.count))
    if cost > 0.9 * GATE and along < length / 2 and across < width / 2 and unlikeness < log(2) and track.unseen < BLINK:
        cost = 0.9 * GATE
    if mover.vehicle and not track.vehicle and track.age > 1:  # a car beside a walker
        cost += GATE / 2
    if not cost < GATE:
        return 0.0
    # Within the gate, the nearer centre and the more alike size decide: a fragment must not take the whole's track.
    tie = abs(offset) / (max(length, width) + 2 * SLACK) + UNCONFIRMED * (not track.id) + unlikeness / 2
    return 2 * GATE - cost - min(tie, GATE / 2)


def _same_thing(first: Track, second: Track) -> bool:
    """Whether two tracks move alike and fit into one vehicle or person, or the second lies within a vehicle."""
    (centre, heading, _, length, width, _), box = first.box, second.box
    offset = (box.centre - centre) / heading
    along, across = abs(offset.real), abs(offset.imag)
    if abs(offset) < TORSO and _move_alike(first, second):
        return True
    if not first.vehicle or across > (width + box.width) / 2 + 2 * SEAM:
        return False
    long = max(along + (length + box.length) / 2, length, box.length)
    wide = max(across + (width + box.width) / 2, width, box.width)
    if first.unseen < BLINK:  # no two solids share a place
        if not second.id and long <= length + TORSO and wide <= width + TORSO:
            return True
        overlapping = along < length / 2 and across < width / 2 and second.vehicle and second.unseen < BLINK
        if overlapping and (first.velocity.mean * second.velocity.mean.conjugate()).real > 0:
            return True
    return (
        long < max(CAR_LENGTH, length + box.length) + SEAM
        and wide < max(VEHICLE_BREADTH, width + TORSO, box.width + TORSO)
        and _move_alike(first, second)
        and not (first.known_vehicle and second.known_vehicle and (first.overgrown or second.overgrown))
    )


def _move_alike(first: Track, second: Track) -> bool:
    speed, gap = abs(second.velocity.mean), abs(first.velocity.mean - second.velocity.mean)
    noise = min(sqrt(2 * (first.velocity.variance + second.velocity.variance)), speed / 3)
    return speed > ALIKE[0] and gap < ALIKE[0] + ALIKE[1] * speed + noise


def _close_pairs(first: Sequence[Track], second: Sequence[Track], reaches: list[float]) -> Iterator[tuple[int, int]]:
    """The positions of the boxes whose gap may be within the first one's reach."""
    (centres, radii), (other_centres, other_radii) = _circles(first), _circles(second)
    rows, columns = (abs(centres[:, None] - other_centres) - other_radii < (radii + reaches)[:, None]).nonzero()
    return zip(rows.tolist(), columns.tolist(), strict=True)


def _circles(tracks: Sequence[Track]) -> tuple[np.ndarray, np.ndarray]:
    radii = [hypot(each.box.length, each.box.width) / 2 for each in tracks]
    return np.array([each.box.centre for each in tracks], complex), np.array(radii)

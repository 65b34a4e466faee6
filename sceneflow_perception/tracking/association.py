"""Which mover continues which track, and which tracks are one thing."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from sceneflow_perception.sweep.things import CAR_LENGTH, VEHICLE_BREADTH
from sceneflow_perception.tracking.boxes import local
from sceneflow_perception.tracking.tracks import (
    BLINK,
    known_vehicles,
    overgrown,
    speeds,
    variances,
    vehicle_like,
    velocity_gaps,
)

SLACK = 0.25  # metres (1σ) between a mover and its predicted box
JOLT = 0.5, 0.1  # m/s, and a share of the speed (1σ), by which the fit to a poorly seen mover may be off
GATE = 16.0  # χ² with four degrees of freedom, at 99.7 %
UNCONFIRMED = 2.0  # the χ² that an unconfirmed track gives away
ALIKE = 0.4, 0.12  # m/s, and a share of the speed, by which two parts of one thing may differ
SEAM = 0.5  # metres between two parts of a long vehicle
TORSO = 0.25  # metres: two people are never closer


def match(tracks: np.ndarray, movers: np.ndarray, range_error: float) -> tuple[np.ndarray, np.ndarray]:
    """The best pairs of predicted tracks and this result's movers, as positions in each."""
    drift = (
        SLACK**2 + variances(tracks) * tracks["unseen"] ** 2 + (range_error * np.hypot(*tracks["centre"].T[:2])) ** 2
    )
    unseen_part = np.maximum(CAR_LENGTH - tracks["size"][:, 0], 0) * vehicle_like(tracks)
    rows, columns, offsets = _close_pairs(tracks, movers, np.sqrt(GATE * drift) + unseen_part)
    track, mover = tracks[rows], movers[columns]
    halves = track["size"][:, :2] / 2
    gaps = np.maximum(offsets - np.maximum(halves, mover["size"][:, :2] / 2), 0)
    gaps[:, 0] = np.maximum(gaps[:, 0] - unseen_part[rows], gaps[:, 0] / 4)
    spread = variances(track) + 2 * variances(mover) + (JOLT[0] + JOLT[1] * speeds(track)) ** 2
    costs = (gaps**2).sum(1) / drift[rows] + velocity_gaps(track, mover) ** 2 / spread
    # What fills a track's place is that thing, whatever motion was fitted to it, unless a likelier track has it.
    unlikeness = np.abs(np.log(mover["count"] / track["count"]))
    in_place = (offsets < halves).all(1) & (unlikeness < np.log(2)) & (track["unseen"] < BLINK)
    costs[in_place] = np.minimum(costs[in_place], 0.9 * GATE)
    costs += GATE / 2 * (vehicle_like(mover) & ~vehicle_like(track) & (track["age"] > 1))  # a car beside a walker
    # Within the gate, the nearer centre and the more alike size decide: a fragment must not take the whole's track.
    ties = np.hypot(*offsets.T) / (halves.max(1) + SLACK) / 2 + UNCONFIRMED * (track["id"] == 0) + unlikeness / 2
    gains = np.zeros((len(tracks), len(movers)))
    gains[rows, columns] = np.where(costs < GATE, 2 * GATE - costs - np.minimum(ties, GATE / 2), 0)
    rows, columns = linear_sum_assignment(gains, maximize=True)
    return rows[gains[rows, columns] > 0], columns[gains[rows, columns] > 0]


def heirs(tracks: np.ndarray) -> np.ndarray:
    """For each track, the position of the one that it is a part of: its own, or a confirmed or older one's."""
    ranks, result = np.arange(len(tracks)) + len(tracks) * (tracks["id"] == 0), np.arange(len(tracks))
    rows, columns, offsets = _close_pairs(tracks, tracks, CAR_LENGTH * vehicle_like(tracks))
    same = (rows != columns) & _same_thing(tracks[rows], tracks[columns], offsets)
    known = known_vehicles(tracks)
    for pair in np.stack([rows, columns], 1)[same]:
        heir, part = sorted(result[pair], key=ranks.take)
        if known[pair].all() or not (known[heir] and known[part]):  # a fragment between two cars does not join them
            result[result == part] = heir
    return result


def _same_thing(first: np.ndarray, second: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Whether two tracks move alike and fit into one vehicle or person, or the second lies within a vehicle."""
    pace, vehicle, sizes = speeds(second), vehicle_like(first), (first["size"][:, :2], second["size"][:, :2])
    noise = np.minimum(np.sqrt(2 * (variances(first) + variances(second))), pace / 3)
    alike = (velocity_gaps(first, second) < ALIKE[0] + ALIKE[1] * pace + noise) & (pace > ALIKE[0])
    reach, larger = np.add(*sizes) / 2, np.maximum(*sizes)
    span, gaps = np.maximum(offsets + reach, larger), offsets - reach
    in_line = (span[:, 1] < np.maximum(VEHICLE_BREADTH, larger[:, 1] + TORSO)) & (gaps[:, 1] < 2 * SEAM)
    one_vehicle = vehicle & in_line & ((span[:, 0] < CAR_LENGTH + SEAM) | (gaps[:, 0] < SEAM))
    one_vehicle &= ~(known_vehicles(first) & known_vehicles(second) & (overgrown(first) | overgrown(second)))
    # No two solids share a place.
    enclosed = (span <= sizes[0] + TORSO).all(1) & (second["id"] == 0)
    overlapping = (offsets < sizes[0] / 2).all(1) & vehicle_like(second) & (second["unseen"] < BLINK)
    overlapping &= (first["velocity"] * second["velocity"]).sum(1) > 0
    within = vehicle & (first["unseen"] < BLINK) & (enclosed | overlapping)
    return (alike & (one_vehicle | (np.hypot(*offsets.T) < TORSO))) | within


def _close_pairs(first: np.ndarray, second: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Boxes that may be within each first one's `reach`: (positions in each, metres apart along the first's axes)."""
    radii = [np.hypot(*each["size"].T[:2]) / 2 + TORSO for each in (first, second)]
    distances = cdist(first["centre"][:, :2], second["centre"][:, :2])
    rows, columns = (distances - radii[1] < (radii[0] + reach)[:, None]).nonzero()
    return rows, columns, np.abs(local(second["centre"][columns, :2] - first["centre"][rows, :2], first["yaw"][rows]))

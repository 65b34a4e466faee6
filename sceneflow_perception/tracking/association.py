"""Which mover continues which track, and which tracks are one thing."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from sceneflow_perception.sweep.things import CAR_LENGTH, VEHICLE_BREADTH
from sceneflow_perception.tracking.boxes import local
from sceneflow_perception.tracking.tracks import BLINK, speeds, variances, vehicle_like

SLACK = 0.25  # metres (1σ) between a mover and its predicted box
JOLT = 0.5, 0.1  # m/s, and a share of the speed (1σ), by which the fit to a poorly seen mover may be off
GATE = 16.0  # χ² with four degrees of freedom, at 99.7 %
UNCONFIRMED = 2.0  # the χ² that an unconfirmed track gives away
ALIKE = 0.4, 0.12  # m/s, and a share of the speed, by which two parts of one thing may differ
SEAM = 0.5  # metres between two parts of a long vehicle
TORSO = 0.25  # metres: two people are never closer


def match(tracks: np.ndarray, movers: np.ndarray, range_error: float) -> tuple[np.ndarray, np.ndarray]:
    """The best pairs of predicted tracks and this result's movers, as positions in each."""
    offsets = np.abs(local(movers["centre"][:, :2] - tracks["centre"][:, None, :2], tracks["yaw"][:, None]))
    halves, own = tracks["size"][:, None, :2] / 2, movers["size"][:, :2] / 2
    gaps = np.maximum(offsets - np.maximum(halves, own), 0)
    unseen_part = np.maximum(CAR_LENGTH - tracks["size"][:, 0], 0) * vehicle_like(tracks)
    gaps[..., 0] = np.maximum(gaps[..., 0] - unseen_part[:, None], gaps[..., 0] / 4)
    noise = variances(tracks)
    drift = SLACK**2 + noise * tracks["unseen"] ** 2 + (range_error * np.hypot(*tracks["centre"].T[:2])) ** 2
    spread = (noise + (JOLT[0] + JOLT[1] * speeds(tracks)) ** 2)[:, None] + 2 * variances(movers)
    changes = ((movers["velocity"] - tracks["velocity"][:, None]) ** 2)[..., :2].sum(2)
    costs = (gaps**2).sum(2) / drift[:, None] + changes / spread
    # What fills a track's place is that thing, whatever motion was fitted to it, unless a likelier track has it.
    likeness = np.abs(np.log(movers["count"] / tracks["count"][:, None]))
    in_place = (offsets < halves).all(2) & (likeness < np.log(2)) & (tracks["unseen"] < BLINK)[:, None]
    costs[in_place] = np.minimum(costs[in_place], 0.9 * GATE)
    # Within the gate, the nearer centre and the more alike size decide: a fragment must not take the whole's track.
    ties = np.hypot(*offsets.T).T / (halves.max(2) + SLACK) / 2 + UNCONFIRMED * (tracks["id"] == 0)[:, None]
    ties = np.minimum(ties + likeness / 2, GATE / 2)
    rows, columns = linear_sum_assignment(np.where(costs < GATE, costs + ties, 2 * GATE))
    return rows[costs[rows, columns] < GATE], columns[costs[rows, columns] < GATE]


def heirs(tracks: np.ndarray) -> np.ndarray:
    """For each track, the position of the one that it is a part of: its own, or a confirmed or older one's."""
    ranks, result = np.arange(len(tracks)) + len(tracks) * (tracks["id"] == 0), np.arange(len(tracks))
    for pair in np.argwhere(_same_thing(tracks)):
        heir, part = sorted(result[pair], key=ranks.take)
        result[result == part] = heir
    return result


def _same_thing(tracks: np.ndarray) -> np.ndarray:
    """T×T: whether two tracks move alike and fit into one vehicle or person, or one lies within a vehicle."""
    pace, vehicles, noise, sizes = speeds(tracks), vehicle_like(tracks), 2 * variances(tracks), tracks["size"][:, :2]
    changes = np.hypot(*(tracks["velocity"] - tracks["velocity"][:, None]).T[:2])
    alike = changes < ALIKE[0] + ALIKE[1] * pace + np.minimum(np.sqrt(noise + noise[:, None]), pace / 3)
    offsets = np.abs(local(tracks["centre"][:, :2] - tracks["centre"][:, None, :2], tracks["yaw"][:, None]))
    reach, larger = (sizes + sizes[:, None]) / 2, np.maximum(sizes, sizes[:, None])
    span, gaps = np.maximum(offsets + reach, larger), offsets - reach
    in_line = (span[..., 1] < np.maximum(VEHICLE_BREADTH, larger[..., 1] + TORSO)) & (gaps[..., 1] < 2 * SEAM)
    one_vehicle = vehicles[:, None] & in_line & ((span[..., 0] < CAR_LENGTH + SEAM) | (gaps[..., 0] < SEAM))
    one_person = np.hypot(offsets[..., 0], offsets[..., 1]) < TORSO
    # No two solids share a place.
    seen, along = vehicles & (tracks["unseen"] < BLINK), tracks["velocity"] @ tracks["velocity"].T > 0
    within = (span <= sizes[:, None] + TORSO).all(2) & (tracks["id"] == 0)
    within = seen[:, None] & (within | ((offsets < sizes[:, None] / 2).all(2) & seen & along))
    return ((alike & (pace > ALIKE[0]) & (one_vehicle | one_person)) | within) & ~np.eye(len(tracks), dtype=bool)

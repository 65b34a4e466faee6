"""Which mover continues which track, and which tracks are one thing."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from sceneflow_perception.sweep.things import CAR_LENGTH, VEHICLE_BREADTH
from sceneflow_perception.tracking.boxes import local
from sceneflow_perception.tracking.tracks import speeds, variances, vehicle_like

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
    # Within the gate, the nearer centre and the more alike size decide: a fragment must not take the whole's track.
    ties = np.hypot(*offsets.T).T / (halves.max(2) + SLACK) / 2 + UNCONFIRMED * (tracks["id"] == 0)[:, None]
    ties = np.minimum(ties + np.abs(np.log(movers["count"] / tracks["count"][:, None])) / 2, GATE / 2)
    rows, columns = linear_sum_assignment(np.where(costs < GATE, costs + ties, 2 * GATE))
    return rows[costs[rows, columns] < GATE], columns[costs[rows, columns] < GATE]


def duplicates(tracks: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of positions, the older first, of tracks that move alike and fit into one vehicle or one person."""
    pace, vehicles = speeds(tracks), vehicle_like(tracks)
    changes = np.hypot(*(tracks["velocity"] - tracks["velocity"][:, None]).T[:2])
    noise = 2 * variances(tracks)
    alike = changes < ALIKE[0] + ALIKE[1] * pace + np.minimum(np.sqrt(noise + noise[:, None]), pace / 3)
    a, b = np.triu(alike & (pace > ALIKE[0]), 1).nonzero()
    offsets = np.abs(local(tracks["centre"][b, :2] - tracks["centre"][a, :2], tracks["yaw"][a]))
    first, second = tracks["size"][a, :2], tracks["size"][b, :2]
    larger = np.maximum(first, second)
    (length, width), gaps = np.maximum(offsets + (first + second) / 2, larger).T, offsets - (first + second) / 2
    in_line = (width < np.maximum(VEHICLE_BREADTH, larger[:, 1] + TORSO)) & (gaps[:, 1] < 2 * SEAM)
    one_vehicle = (vehicles[a] | vehicles[b]) & in_line & ((length < CAR_LENGTH + SEAM) | (gaps[:, 0] < SEAM))
    same = one_vehicle | (np.hypot(*offsets.T) < TORSO)
    return list(zip(a[same].tolist(), b[same].tolist(), strict=True))

"""Candidate velocities for a cluster, from a histogram of displacements, as in ICP-Flow."""

import numpy as np

from sceneflow_perception.compiling import kernel
from sceneflow_perception.sweep.clusters import Grouping

MAX_SPEED = 60.0  # m/s over the ground
BIN = 0.2  # metres
CLIMB = 0.2, 0.04  # metres, and metres per metre travelled, that a point's height may change
PEAKS = 2
MIN_VOTERS = 3
MAX_DT = 0.6  # seconds; the search goes no further


def vote(points: np.ndarray, voters: Grouping, targets: np.ndarray, dt: float) -> np.ndarray:
    """len(voters)×PEAKS×2 m/s that carry most of each group's points onto `targets`; NaN where there are fewer."""
    side = 2 * int(MAX_SPEED * min(dt, MAX_DT) / BIN) + 5
    targets = targets.take(np.argsort(targets[:, 0]), 0)
    sources = points.take(voters.rows, 0)
    spans = np.searchsorted(targets[:, 0], sources[:, :1] + np.array([-1, 1], np.float32) * (side * BIN / 2))
    peaks, scratch = np.full((len(voters), PEAKS, 2), np.nan), np.zeros((3, side * side), np.int32)
    _vote(sources, voters.starts, voters.sizes, targets, spans, side, scratch[0], scratch[1], scratch[2], peaks)
    return peaks / dt


@kernel
def _vote(
    sources: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    targets: np.ndarray,
    spans: np.ndarray,
    side: int,
    votes: np.ndarray,
    last_voter: np.ndarray,
    used: np.ndarray,
    peaks: np.ndarray,
) -> None:
    """Each vote goes to four bins, so that no peak is split."""
    half = side // 2
    for group in range(len(starts)):
        if sizes[group] < MIN_VOTERS:
            continue
        count = 0
        for i in range(starts[group], starts[group] + sizes[group]):
            for j in range(spans[i, 0], spans[i, 1]):
                x, y = targets[j, 0] - sources[i, 0], targets[j, 1] - sources[i, 1]
                distance = np.sqrt(x * x + y * y)
                rise = abs(targets[j, 2] - sources[i, 2])
                if (distance < (half - 2) * BIN) & (rise < CLIMB[0] + CLIMB[1] * distance):
                    corner = int(x / BIN + half) * side + int(y / BIN + half)
                    for cell in (corner, corner + 1, corner + side, corner + side + 1):
                        if last_voter[cell] != i + 1:  # one vote a bin, or dense targets would always win
                            if votes[cell] == 0:
                                used[count] = cell
                                count += 1
                            votes[cell], last_voter[cell] = votes[cell] + 1, i + 1
        for peak in range(PEAKS):
            best = sizes[group] / 6
            for n in range(count):
                x, y = (used[n] // side - half) * BIN, (used[n] % side - half) * BIN
                score = votes[used[n]] * (1 - np.sqrt(x * x + y * y) / (2 * half * BIN))  # cars in a row look alike
                taken = abs(x - peaks[group, 0, 0]) + abs(y - peaks[group, 0, 1]) < 3.5 * BIN
                if score > best and not (peak and taken):
                    best, peaks[group, peak, 0], peaks[group, peak, 1] = score, x, y
        for n in range(count):
            votes[used[n]] = 0

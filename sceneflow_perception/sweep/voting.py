"""Candidate velocities for a cluster, from a histogram of displacements, as in ICP-Flow."""

import numpy as np

from sceneflow_perception.compiling import kernel
from sceneflow_perception.sweep.clusters import Grouping
from sceneflow_perception.sweep.points import pick

MAX_SPEED = 60.0  # m/s over the ground
BIN = 0.2  # metres
CLIMB = 0.2, 0.04  # metres, and metres per metre travelled, that a point's height may change
PEAKS = 2
MIN_VOTERS = 3
MAX_DT = 0.6  # seconds; the search goes no further


def vote(points: np.ndarray, voters: Grouping, targets: np.ndarray, dt: float) -> np.ndarray:
    """len(voters)×PEAKS×2 m/s that carry most of each group's points onto `targets`; NaN where there are fewer."""
    side = 2 * int(MAX_SPEED * min(dt, MAX_DT) / BIN) + 5
    peaks, bins = np.full((len(voters), PEAKS, 2), np.nan), np.zeros((3, side * side), np.int32)
    scratch = np.empty((3, len(targets)), np.float32), np.empty(len(targets), np.int32)
    _vote(pick(points, voters.rows), voters.starts, voters.sizes, targets, side, bins, *scratch, peaks)
    return peaks / dt


@kernel
def _vote(
    sources: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    targets: np.ndarray,
    side: int,
    bins: np.ndarray,
    nearby: np.ndarray,
    corners: np.ndarray,
    peaks: np.ndarray,
) -> None:
    """Each vote goes to four bins, so that no peak is split."""
    f, half, votes, last_voter, used = np.float32, side // 2, bins[0], bins[1], bins[2]
    for group in range(len(starts)):
        if sizes[group] < MIN_VOTERS:
            continue
        first, end, reach, total, count = starts[group], starts[group] + sizes[group], f(0), 0, 0
        u, v = sources[(first + end) // 2, 0], sources[(first + end) // 2, 1]
        for i in range(first, end):
            reach = max(reach, np.sqrt((sources[i, 0] - u) ** 2 + (sources[i, 1] - v) ** 2) + f(half * BIN))
        for j in range(len(targets)):
            nearby[0, total], nearby[1, total], nearby[2, total] = targets[j, 0], targets[j, 1], targets[j, 2]
            total += (targets[j, 0] - u) ** 2 + (targets[j, 1] - v) ** 2 < reach * reach
        for i in range(first, end):
            u, v, w = sources[i, 0], sources[i, 1], sources[i, 2]
            for j in range(total):  # without a branch, so that it is vectorised
                x, y = nearby[0, j] - u, nearby[1, j] - v
                distance, rise = np.sqrt(x * x + y * y), abs(nearby[2, j] - w)
                possible = (distance < f((half - 2) * BIN)) & (rise < f(CLIMB[0]) + f(CLIMB[1]) * distance)
                corners[j] = possible * (np.int32(x / f(BIN) + f(half)) * side + np.int32(y / f(BIN) + f(half)))
            found = 0
            for j in range(total):
                corners[found], found = corners[j], found + (corners[j] > 0)
            for corner in corners[:found]:
                for cell in (corner + 0, corner + 1, corner + side, corner + side + 1):
                    used[count], count = cell, count + (votes[cell] == 0)
                    votes[cell] += last_voter[cell] != i + 1  # one vote a bin, or dense targets would always win
                    last_voter[cell] = i + 1
        for peak in range(PEAKS):
            best = sizes[group] / 6
            for n in range(count):
                if votes[used[n]] <= best:
                    continue
                x, y = (used[n] // side - half) * BIN, (used[n] % side - half) * BIN
                score = votes[used[n]] * (1 - np.sqrt(x * x + y * y) / (2 * half * BIN))  # cars in a row look alike
                taken = abs(x - peaks[group, 0, 0]) + abs(y - peaks[group, 0, 1]) < 3.5 * BIN
                if score > best and not (peak and taken):
                    best, peaks[group, peak, 0], peaks[group, peak, 1] = score, x, y
        for n in range(count):
            votes[used[n]] = 0

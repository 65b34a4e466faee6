"""An affine motion for each superpixel that the static world does not explain.

As in `planes`, good motions spread to the neighbours: over plain paintwork, and out of the image. A motion is the 2×3
matrix that gives the flow from a pixel's (column, row, 1). Fields are as in `lines`.
"""

import cv2
import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.monocular.stereo.block_search import search_blocks
from sceneflow_perception.monocular.stereo.planes import region_mismatch
from sceneflow_perception.monocular.stereo.superpixels import SIDE, Superpixels, area
from sceneflow_perception.monocular.stereo.views import DOUBLING, HIDDEN, PosedImage

# In differences of texture, for each pixel.
EXPLAINED = 0.25  # by the static world, so that nothing else is tried
LOST = 0.4  # by the static world and by the free flow, so that it is searched for
MOVING = 0.04  # what a motion must gain over rest
PROMISING = 0.15  # a motion that loses by less is refined
BORDER = 0.8  # between motions that differ
SAME_MOTION = 1.5  # pixels
MIN_BORDER = 0.3  # share of BORDER between a mover and the world, however alike their flow

PASSES = 4
PERTURBATIONS = 6
PERTURBATION = 0.5  # pixels
SEARCHES = 96
FIT_STRIDE = 3


def fit_free_motions(
    regions: Superpixels,
    reference: PosedImage,
    following: PosedImage,
    flows: tuple[np.ndarray, np.ndarray],
    differences: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """H×W bool, true in the superpixels that move, and their 2×H×W flow.

    `flows` are the static world's and a free one, and `differences` are how well these match.
    """
    count, weights, tolerance = len(regions.centres), (1 - differences[1]) ** 2, np.ones_like(differences[1])
    candidates = np.full((2, count, 2, 3), np.nan, np.float32)
    unexplained = regions.around(np.minimum(*(cv2.blur(each, (5, 5)) for each in differences)), 2 * SIDE)
    lost = np.argsort(-unexplained)[: min(SEARCHES, np.count_nonzero(unexplained > LOST))]
    candidates[1, lost] = 0
    candidates[1, lost, :, 2] = search_blocks(reference.grey, following.grey, regions.centres[lost])
    candidates[0] = np.stack([regions.fit_planes(axis, weights, tolerance, FIT_STRIDE) for axis in flows[1]], 1)

    at_rest = np.minimum(regions.means(differences[0]), HIDDEN).astype(np.float32)
    state = np.zeros(count, bool), np.zeros((count, 2, 3), np.float32), np.zeros(count, np.float32)
    scratch, noise = (np.empty((2, 3), np.float32), np.eye(3, 4, dtype=np.float32)), np.random.default_rng(0)
    for index in range(PASSES):
        steps = noise.standard_normal((count, PERTURBATIONS, 2, 3), np.float32) * np.float32(PERTURBATION)
        steps[:, ::2, :, :2] = steps[:, 1::2, :, 2] = 0  # in turn the translation and the deformation
        steps[..., :2] /= 3 * SIDE
        steps[..., 2] -= np.einsum("nkij,nj->nki", steps[..., :2], regions.centres)
        order = np.arange(count)[:: 1 if index % 2 else -1].copy()
        border = BORDER * min(1, (index + 1) / (PASSES - 1))  # low at first, as a mover starts from a single region
        _improve(regions, order, candidates, steps, following.view.doubled, flows[0], at_rest, border, state, scratch)
    moves, motions, _ = state
    return moves.take(regions.labels), np.array([regions.paint(motions[:, axis]) for axis in (0, 1)])


@kernel
def _improve(
    regions: Superpixels,
    order: np.ndarray,
    candidates: np.ndarray,
    steps: np.ndarray,
    texture: np.ndarray,
    static_flow: np.ndarray,
    at_rest: np.ndarray,
    border: float,
    state: tuple[np.ndarray, np.ndarray, np.ndarray],
    scratch: tuple[np.ndarray, np.ndarray],
) -> None:
    """One pass. The `state` of each region is whether it moves, its best motion, and that one's cost."""
    (moves, motions, costs), (motion, projection), zero = state, scratch, np.float32(0)
    for region in order:
        neighbours = regions.neighbours[regions.first_neighbour[region] : regions.first_neighbour[region + 1]]
        pixels = area(regions, region)
        suspected = moves[region] or at_rest[region] > EXPLAINED
        for neighbour in neighbours:
            suspected |= moves[neighbour]
        if not (pixels and suspected):
            continue
        rest = pixels * at_rest[region] + border * _borders(regions, region, False, motion, static_flow, moves, motions)
        least = np.inf
        for trial in range(-1 if moves[region] else 0, len(candidates) + len(neighbours) + PERTURBATIONS):
            step, start = trial - len(candidates) - len(neighbours), motions[region]
            if 0 <= trial < len(candidates):
                start = candidates[trial, region]
            elif trial >= 0 > step:
                if not moves[neighbours[step]]:
                    continue
                start = motions[neighbours[step]]
            if np.isnan(start[0, 0]) or (step >= 0 and least > rest + PROMISING * pixels):
                continue
            for i, j in np.ndindex(2, 3):
                motion[i, j] = start[i, j] + (steps[region, step, i, j] if step >= 0 else 0)
                projection[i, j] = 2 * motion[i, j] + DOUBLING[i, j]
            total = MOVING * pixels + border * _borders(regions, region, True, motion, static_flow, moves, motions)
            if total >= least:
                continue
            level = zero, zero, zero
            cost = costs[region] if trial < 0 else region_mismatch(regions, region, level, texture, projection)
            if total + cost < least:
                least, costs[region] = total + cost, cost
                for i, j in np.ndindex(2, 3):
                    motions[region, i, j] = motion[i, j]
        moves[region] = least < rest


@helper
def _borders(
    regions: Superpixels,
    region: int,
    moving: bool,
    motion: np.ndarray,
    static_flow: np.ndarray,
    moves: np.ndarray,
    motions: np.ndarray,
) -> float:
    """The length of the region's border at which the flow would break."""
    total, centres = 0.0, regions.centres
    for link in range(regions.first_neighbour[region], regions.first_neighbour[region + 1]):
        other = regions.neighbours[link]
        if moving or moves[other]:
            x, y, gap = (centres[region, 0] + centres[other, 0]) / 2, (centres[region, 1] + centres[other, 1]) / 2, 0.0
            for axis in range(2):
                static, own, beside = static_flow[axis, int(y), int(x)], motion[axis], motions[other, axis]
                here = own[0] * x + own[1] * y + own[2] if moving else static
                there = beside[0] * x + beside[1] * y + beside[2] if moves[other] else static
                gap += abs(here - there)
            total += regions.bonds[link] * max(gap / (gap + SAME_MOTION), MIN_BORDER * (moving != moves[other]))
    return total

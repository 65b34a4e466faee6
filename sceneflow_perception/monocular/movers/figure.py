"""A suspected mover's motion and outline in a close-up: the pixels that it explains better than a static world does."""

from dataclasses import dataclass

import cv2
import numpy as np

from sceneflow_perception.monocular.lines import length
from sceneflow_perception.monocular.masks import closed, dilated, opened
from sceneflow_perception.monocular.movers.closeup import Closeup
from sceneflow_perception.monocular.movers.evidence import Evidence
from sceneflow_perception.monocular.movers.seeds import Seed

MIN_GAIN = 0.08  # of the cost, for a pixel of the figure
KNOWN = 0.07  # that a pixel is credited with for having moved before
SAME_FLOW = 0.5  # pixels
CLEAR, NO_MATCH = 0.7, 0.55  # the mean size of a texture; a cost
CHEST = 1.2  # metres
LIMBS = 0.05  # the cost of following the free flow, as legs and wheels do
MIN_AREA = 40  # pixels
RESIDUAL = 0.5  # of textures: the scale of the robust loss
CONVERGED = 0.1  # pixels
CORRELATED = 20  # pixels that share an error
MAX_APPROACH = 0.4  # share of the distance in one frame


@dataclass(frozen=True)
class Figure:
    closeup: Closeup
    motion: np.ndarray
    """As in `closeup`."""
    covariance: np.ndarray
    body: np.ndarray
    """H×W bool: the pixels that speak for it."""
    gain: np.ndarray
    """H×W: by how much it explains each pixel better than the static world."""
    matches: np.ndarray
    """H×W bool: where it matches some texture, whatever else does."""
    unexplained: np.ndarray
    """H×W bool: clear texture that nothing static matches."""
    surplus: float
    """By how much it explains its body better than the stereo's surfaces do, wherever those may stand."""
    off_ground: np.ndarray
    """H×W: by how much something else that is static explains each pixel better than the ground."""


def find_figure(evidence: Evidence, seed: Seed, taken: np.ndarray) -> Figure | None:
    """`taken` are the small image's pixels that belong to other movers."""
    view = Closeup(evidence, seed.pixels, seed.foot)
    starts = view.tangents(seed.pixels)
    motion = _fit_flow(starts, view.tangents(seed.ends, 1), view.focal)
    seeded = np.zeros(view.texture.shape, np.uint8)
    columns, rows = ((starts - (view.x[0], view.y[0, 0])) * view.focal).astype(int).T
    seeded[rows.clip(0, len(view.y) - 1), columns.clip(0, len(view.x) - 1)] = 1
    credit = np.zeros(view.texture.shape, np.float32)
    if seed.known:
        cv2.fillConvexPoly(credit, cv2.convexHull(np.c_[columns, rows]), (KNOWN,))
        credit[:] = cv2.dilate(credit, np.ones((5, 5), np.uint8))
    high = view.y < view.foot * (1 - CHEST / view.height)  # where it may as well be the distance behind
    credit *= ~high
    body, free = dilated(seeded, 5), view.sample(taken.view(np.uint8)) == 0
    free &= view.seen

    # The static world's ends, with what seems to be under the ground lifted onto it.
    ground_ends = view.moved(view.travel, np.maximum(view.y, 0) / np.float32(view.height))
    stereo_ends = view.ends_of(evidence.stereo.static_ends)
    free_ends = view.ends_of(evidence.stereo.rough_ends if seed.known else evidence.stereo.free_ends)
    ground_cost, stereo_cost, free_cost = view.cost(ground_ends), view.cost(stereo_ends), view.cost(free_ends)
    above = view.sample(evidence.stereo.inverse_depth - evidence.ground) > 0
    for _ in range(2):
        motion, covariance = _aligned(view, motion, body & free)
        if not abs(motion[2]) < MAX_APPROACH:
            return None
        ends = view.moved(motion)
        # Where the static world has the figure's own flow, it is the figure at a seeming depth.
        other = above & (length(stereo_ends - ends) > 0.25 * length(ground_ends - ends) + SAME_FLOW / view.focal)
        other |= high
        static_ends, static_cost = np.where(other, stereo_ends, ground_ends), np.where(other, stereo_cost, ground_cost)
        cost = view.cost(ends)
        follows = length(free_ends - ends) < 0.7 * length(free_ends - static_ends)
        smooth_cost = _smooth(cost)
        least = np.where(follows & (_smooth(free_cost) + LIMBS < np.minimum(smooth_cost, 0.5)), free_cost + LIMBS, cost)
        gain = _smooth(static_cost - least) + credit
        body = _connected((gain > MIN_GAIN) & free, seeded)
        if np.count_nonzero(body) < MIN_AREA:
            return None
    contrast = _smooth(np.abs(view.texture))
    matches = free & (smooth_cost < contrast / 2)
    unexplained = free & (contrast > CLEAR) & (_smooth(static_cost) > NO_MATCH)
    surplus = float((stereo_cost - cost)[body].mean())
    off_ground = _smooth(ground_cost - stereo_cost) + (view.seen & ~free)
    return Figure(view, motion, covariance, body, gain, matches, unexplained, surplus, off_ground)


def _fit_flow(starts: np.ndarray, ends: np.ndarray, focal: float) -> np.ndarray:
    """The motion from N×2 tangents to others, by reweighted least squares."""
    design = np.c_[np.tile(np.eye(2), (len(ends), 1)), -ends.ravel()]
    moved = (ends - starts).ravel()
    motion = np.append(np.median(ends - starts, 0), 0)
    for width in 4, 2, 1:
        weights = (1 + ((design @ motion - moved) * focal / width) ** 2) ** -2
        motion = np.linalg.solve(
            design.T * weights @ design + np.diag([1e-9, 1e-9, 1e-3]), design.T @ (weights * moved)
        )
    return motion


def _aligned(view: Closeup, motion: np.ndarray, region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The motion that matches a region's texture best and its covariance, by Gauss-Newton (Lucas and Kanade, 1981)."""
    rows, columns = at = np.nonzero(region)
    slopes = [cv2.Sobel(view.texture, -1, 1 - axis, axis, ksize=1, scale=view.focal / 2)[at] for axis in (0, 1)]
    x, y = view.x[columns] + motion[0], view.y[rows, 0] + motion[1]
    jacobian = np.array([*slopes, -(slopes[0] * x + slopes[1] * y) / (1 + motion[2])])
    for _ in range(3):
        warped, in_view = view.warped(view.moved(motion))
        errors = view.texture[at] - warped[at]
        weights = in_view[at] * (1 + (errors / RESIDUAL) ** 2) ** -1
        information = jacobian * weights @ jacobian.T + 100 * np.eye(3)
        step = 1.3 * np.linalg.solve(information, jacobian @ (weights * errors))
        motion = motion + step
        if (
            not len(x)
            or max(np.abs(step[0] - step[2] * x).max(), np.abs(step[1] - step[2] * y).max()) * view.focal < CONVERGED
        ):
            break
    variance = (weights @ errors**2 + 1) / (weights.sum() + 1)
    return motion, CORRELATED * variance * np.linalg.inv(information)


def _connected(region: np.ndarray, seeded: np.ndarray) -> np.ndarray:
    """The parts of a region that hang together with the seed."""
    region = opened(region, 3)
    count, labels = cv2.connectedComponents(closed(region, 7).view(np.uint8))
    votes = np.bincount(labels[seeded > 0], minlength=count)
    votes[0] = 0
    return region & (votes > 0.15 * votes.max()).take(labels)


def _smooth(field: np.ndarray) -> np.ndarray:
    return cv2.blur(field, (5, 5))

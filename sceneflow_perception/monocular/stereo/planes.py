"""A slanted plane for each superpixel (Yamaguchi et al., 2013), found as in PatchMatch stereo (Bleyer et al., 2011).

Planes spread from where the images match to where they are plain, hidden or out of view. Units are those of `views`.
Costs are in differences of texture, summed over pixels.
"""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.monocular.stereo.superpixels import SIDE, Superpixels, area
from sceneflow_perception.monocular.stereo.views import (
    DOUBLING,
    HIDDEN,
    HIDDEN_WEIGHT,
    MAX_DIFFERENCE,
    OUT_OF_VIEW,
    PosedImage,
)
from sceneflow_perception.threads import together

Plane = tuple[np.float32, np.float32, np.float32]

PASSES = 3
PERTURBATIONS = 4
PERTURBATION = 0.05  # of the inverse depth
GAP, KINK = 1.0, 0.45  # for each pixel of a border at which two planes do not meet; are not the same
SAME_DEPTH = 0.1  # share of the inverse depth
UNDERGROUND, UNDERGROUND_DEPTH = 0.1, 0.1  # for each pixel; the share of the camera's height that costs it in full
SLANT, STEEP = 0.02, 5.0  # for each pixel; the tangent of the slant that costs half of it
INHERITED = 0.8  # share of a neighbour's confidence


def refine_planes(
    camera: Camera,
    regions: Superpixels,
    others: Sequence[PosedImage],
    fitted: np.ndarray,
    confidence: np.ndarray,
    ground: np.ndarray,
    far: float,
) -> np.ndarray:
    """N×3 planes, from K×N×3 `fitted` ones that are borne out with an H×W `confidence` of 0 to 1.

    `ground` is a plane. Inverse depths below `far` differ little.
    """
    textures = others[0].view.doubled, others[-1].view.doubled
    projections = np.array([DOUBLING @ view.projection(camera) for view in others], np.float32)
    order = np.argsort(-regions.around(confidence, 4 * SIDE), kind="stable")
    trust = np.minimum(2 * regions.around(confidence, SIDE) + 0.02, 1).astype(np.float32)
    candidates = np.array([*fitted, np.broadcast_to(ground, fitted[0].shape)], np.float32)
    planes, costs, noise = fitted[0].copy(), np.full(len(order), np.nan, np.float32), np.random.default_rng(0)
    on_left = regions.centres[order, 0] < camera.width / 2
    left, right, state = order[on_left], order[~on_left], (trust, planes, costs)
    for _ in range(PASSES):
        steps = noise.standard_normal((len(order), PERTURBATIONS, 3), np.float32)
        steps[:, ::2, :2] = steps[:, 1::2, 2] = 0  # in turn the depth and the slant
        steps *= PERTURBATION * np.outer(0.5 ** (np.arange(PERTURBATIONS) // 2), [1 / SIDE, 1 / SIDE, 1])
        # A core for each half. Each sees the other as the last pass left it, so the result is repeatable.
        problem, copies = (regions, candidates, steps, textures, projections, camera.fx, far), deepcopy(state)
        together(partial(_improve, left, *problem, *state), partial(_improve, right, *problem, *copies))
        for whole, half in zip(state, copies, strict=True):
            whole[right] = half[right]
    return planes


@kernel
def _improve(
    order: np.ndarray,
    regions: Superpixels,
    candidates: np.ndarray,
    steps: np.ndarray,
    textures: tuple[np.ndarray, np.ndarray],
    projections: np.ndarray,
    focal: float,
    far: float,
    trust: np.ndarray,
    planes: np.ndarray,
    costs: np.ndarray,
) -> None:
    """One pass, in which each region tries its candidates, its neighbours' planes, and small changes to the best."""
    ground = _plane(candidates[-1, 0])
    for region in order:
        x, y = regions.centres[region]
        neighbours = regions.neighbours[regions.first_neighbour[region] : regions.first_neighbour[region + 1]]
        best, least = _plane(planes[region]), np.inf
        for trial in range(-1, len(candidates) + len(neighbours) + PERTURBATIONS):
            if trial < 0:
                plane = best
            elif trial < len(candidates):
                plane = _plane(candidates[trial, region])
            elif trial < len(candidates) + len(neighbours):
                plane = _plane(planes[neighbours[trial - len(candidates)]])
            else:
                across, down, level = steps[region, trial - len(candidates) - len(neighbours)]
                size = np.float32(_at(best, x, y) + far)
                level -= across * x + down * y
                plane = best[0] + size * across, best[1] + size * down, best[2] + size * level
            if trial >= 0 and plane == best:
                continue
            prior = _prior(regions, region, plane, planes, trust, ground, focal, far)
            if prior >= least:
                continue
            known = trial < 0 and not np.isnan(costs[region])
            cost = costs[region] if known else _mismatch(regions, region, plane, textures, projections)
            if prior + cost < least:
                best, least, costs[region] = plane, prior + cost, cost
        planes[region, 0], planes[region, 1], planes[region, 2] = best
        for neighbour in neighbours:
            trust[region] = max(trust[region], INHERITED * trust[neighbour])


@helper
def _plane(values: np.ndarray) -> Plane:
    return values[0], values[1], values[2]


@helper
def _at(plane: Plane, x: np.float32, y: np.float32) -> np.float32:
    return plane[0] * x + plane[1] * y + plane[2]


@helper
def _prior(
    regions: Superpixels,
    region: int,
    plane: Plane,
    planes: np.ndarray,
    trust: np.ndarray,
    ground: Plane,
    focal: float,
    far: float,
) -> float:
    """Surfaces mostly continue, lie above the ground, and are not seen edge on."""
    x, y = regions.centres[region]
    own, floor = _at(plane, x, y), _at(ground, x, y)
    if own < 0:
        return np.inf
    cost = UNDERGROUND * min((1 - own / floor) / UNDERGROUND_DEPTH, 1) if floor > own else 0.0
    if plane != ground:
        slant = np.sqrt(plane[0] ** 2 + plane[1] ** 2) * focal / (own + far)
        cost += SLANT * slant / (slant + STEEP)
    cost *= area(regions, region)
    for link in range(regions.first_neighbour[region], regions.first_neighbour[region + 1]):
        neighbour = regions.neighbours[link]
        other, (u, v) = _plane(planes[neighbour]), regions.centres[neighbour]
        here, there = own - _at(other, x, y), _at(plane, u, v) - _at(other, u, v)
        same = SAME_DEPTH * ((own + max(_at(other, u, v), 0)) / 2 + far)
        gap = abs(here + there) / 2
        kink = gap + abs(here - there)
        cost += regions.bonds[link] * trust[neighbour] * (GAP * gap / (gap + same) + KINK * kink / (kink + same))
    return cost


@helper
def _mismatch(
    regions: Superpixels, region: int, plane: Plane, textures: tuple[np.ndarray, np.ndarray], projections: np.ndarray
) -> float:
    best, worst = np.inf, 0.0
    for view in range(len(projections)):
        cost = region_mismatch(regions, region, plane, textures[view], projections[view])
        best, worst = min(best, cost), max(worst, cost)
    return min((1 - HIDDEN_WEIGHT) * best + HIDDEN_WEIGHT * worst, HIDDEN * area(regions, region))


@helper
def region_mismatch(regions: Superpixels, region: int, plane: Plane, texture: np.ndarray, p: np.ndarray) -> float:
    """With a doubled `texture`, into which `p` is the 3×4 projection."""
    first, last = regions.first_sample[region], regions.first_sample[region + 1]
    columns, rows, values = regions.columns[first:last], regions.rows[first:last], regions.textures[first:last]
    across, down, ahead = _folded(p[0], plane), _folded(p[1], plane), _folded(p[2], plane)
    height, width, total = np.float32(texture.shape[0]), np.float32(texture.shape[1]), np.float32(0)
    for index in range(len(values)):  # without branches, so that it is vectorised
        x, y = columns[index], rows[index]
        scale = np.float32(1) / max(_at(ahead, x, y), np.float32(0.05))
        u, v = _at(across, x, y) * scale, _at(down, x, y) * scale
        inside = (u >= 0) & (v >= 0) & (u < width) & (v < height)
        found = texture[np.uint32(v if inside else np.float32(0)), np.uint32(u if inside else np.float32(0))]
        total += min(abs(found - values[index]), np.float32(MAX_DIFFERENCE)) if inside else np.float32(OUT_OF_VIEW)
    return 2 * float(total)  # every other pixel is a sample


@helper
def _folded(row: np.ndarray, plane: Plane) -> Plane:
    """A row of the plane's homography, from that of a projection."""
    return row[0] + row[3] * plane[0], row[1] + row[3] * plane[1], row[2] + row[3] * plane[2]

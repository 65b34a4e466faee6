"""How well a rigid motion carries points of one view onto the next, and the nearby motion that does it best.

Each point has two residuals. A small image patch must look the same where it lands, which fixes motion across the
line of sight. The point must land on the next sweep's surface, which fixes motion along it.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from sceneflow_perception.estimators.piecewise.compiled import kernel
from sceneflow_perception.estimators.piecewise.descent import descend
from sceneflow_perception.estimators.piecewise.surface import Surface, owner_at
from sceneflow_perception.estimators.piecewise.view import View
from sceneflow_perception.geometry.camera import MIN_DEPTH

TEXTURE_NOISE = 0.6  # in units of local contrast
RANGE_NOISE = 0.04  # metres
RANGE_NOISE_PER_METRE = 0.002
UNSEEN = 0.45  # a residual's cost where it cannot be measured: between a match (near 0) and a mismatch (near 1)
INDEPENDENT_POINTS = 60  # neighbours share their errors, so more points than this add no certainty against a prior
RADIUS = 2  # pixels
PATCH = ((0, 0), (-RADIUS, -1), (1, -RADIUS), (-1, RADIUS), (RADIUS, 1))

UNMEASURED, HIDDEN, OUT_OF_VIEW = -1, -2, -3


class Groups(NamedTuple):
    """Sets of surface points, each to be moved as one body: group g is `members[starts[g]:starts[g + 1]]`."""

    members: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, sets: Sequence[np.ndarray], times: int = 1) -> "Groups":
        """Each set of indices as `times` groups in a row, to try as many motions on it."""
        members = np.concatenate([indices for indices in sets for _ in range(times)], dtype=np.int64)
        return cls(members, np.array([0, *accumulate(len(indices) for indices in sets for _ in range(times))]))

    @property
    def sizes(self) -> np.ndarray:
        return self.starts[1:] - self.starts[:-1]

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Per group, from values per member."""
        return (np.add.reduceat(values, self.starts[:-1]).T / self.sizes).T


class Match(NamedTuple):
    """Per member of some groups."""

    cost: np.ndarray
    """0 where both sensors agree with the motion, 2 where both contradict it."""
    landing: np.ndarray
    """The next surface's point that it lands on, or UNMEASURED, HIDDEN or OUT_OF_VIEW."""
    cover: np.ndarray
    """Metres to what stands in front of it, or nearly so, in the next frame; infinite if neither sensor looks there."""


class Prior(NamedTuple):
    """The motion expected without evidence, and how firmly."""

    motion: np.ndarray
    information: np.ndarray
    """6×6, over the shift of a group's centre and the rotation about it."""


def thin(members: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the members, evenly spread."""
    return members if len(members) <= count else members[np.arange(count) * len(members) // count]


def match(view: View, next_view: View, groups: Groups, motions: np.ndarray, level: int = 0) -> Match:
    """Move each group by its one of G×4×4 motions. Higher levels are more forgiving."""
    return _measure(view, next_view, groups, motions, np.zeros((0, 3)), level)[0]


def mean_costs(view: View, next_view: View, groups: Groups, motions: np.ndarray, level: int = 0) -> np.ndarray:
    return groups.mean(match(view, next_view, groups, motions, level).cost)


def match_one(view: View, next_view: View, members: np.ndarray, motion: np.ndarray) -> Match:
    return match(view, next_view, Groups.of([members]), motion[None])


def align(
    view: View, next_view: View, groups: Groups, motions: np.ndarray, levels: Sequence[int], prior: Prior
) -> tuple[np.ndarray, np.ndarray]:
    """Improve G×4×4 motions by a Gauss-Newton step on each of `levels`. Also gives their G×6×6 information."""
    centres = groups.mean(view.surface.points[groups.members].astype(np.float64))
    weights = np.minimum(1, INDEPENDENT_POINTS / groups.sizes)[:, None, None]
    motions, expected = motions.copy(), np.broadcast_to(prior.motion, motions.shape).copy()
    pivots = move(motions, centres)
    for level in levels:
        systems = weights * _measure(view, next_view, groups, motions, pivots, level)[1]
        information = systems[:, :, :6].copy()
        descend(systems, prior.information, expected, centres, motions, pivots)
    return motions, information


def move(motions: np.ndarray, points: np.ndarray) -> np.ndarray:
    """N×3 points, each by its own one of N×4×4 motions."""
    return np.einsum("...ij,...j->...i", motions[..., :3, :3], points) + motions[..., :3, 3]


def _measure(
    view: View, next_view: View, groups: Groups, motions: np.ndarray, pivots: np.ndarray, level: int
) -> tuple[Match, np.ndarray]:
    """The match and, if G×3 pivots are given, the G×6×7 normal equations for a shift and a turn about them."""
    result = Match(*(np.empty(len(groups.members), dtype) for dtype in (np.float32, np.int32, np.float32)))
    system = np.zeros((len(pivots), 6, 7))
    surfaces = (view.surface, next_view.surface, next_view.surroundings)
    textures = (view.textures[level], next_view.textures[level])
    _accumulate(*surfaces, *textures, 0.5**level, groups, np.ascontiguousarray(motions), pivots, result, system)
    return result, system


@kernel
def _accumulate(
    surface: Surface,
    next_surface: Surface,
    next_surroundings: Surface,
    texture: np.ndarray,
    next_texture: np.ndarray,
    scale: float,
    groups: Groups,
    motions: np.ndarray,
    pivots: np.ndarray,
    result: Match,
    system: np.ndarray,
) -> None:
    fx, fy, cx, cy = surface.lens
    points, pixels = surface.points, surface.pixels
    members, starts = groups
    costs, landings, covers = result
    height, width = next_texture.shape
    for group in range(len(motions)):
        for member in range(starts[group], starts[group + 1]):
            point = members[member]
            x, y, z = _moved(motions, group, points[point, 0], points[point, 1], points[point, 2])
            costs[member], landings[member], covers[member] = 2 * UNSEEN, OUT_OF_VIEW, np.inf
            if not z > MIN_DEPTH:
                continue
            column, row = fx * x / z + cx, fy * y / z + cy
            in_view = -0.5 <= column * scale <= width - 0.5 and -0.5 <= row * scale <= height - 0.5
            arm = (0.0, 0.0, 0.0)
            if len(pivots):
                arm = (x - pivots[group, 0], y - pivots[group, 1], z - pivots[group, 2])

            noise = (RANGE_NOISE + RANGE_NOISE_PER_METRE * z) / scale
            if in_view:
                target, cover, behind, a, b, c = _land(next_surface, x, y, z, noise)
                landings[member] = target
            else:
                target, cover, behind, a, b, c = _land(next_surroundings, x, y, z, noise)
            if in_view or target != UNMEASURED:
                covers[member] = cover
            if target >= 0:
                mismatch = (behind / noise) ** 2
                costs[member] += mismatch / (1 + mismatch) - UNSEEN
                if len(pivots):
                    _add_residual(system, group, a, b, c, arm, behind, 1 / (noise * (1 + mismatch / 4)) ** 2)
            if not in_view or target == HIDDEN:
                continue

            error, uu, uv, vv, ue, ve = _compare_patch(
                texture, pixels[point, 0] * scale, pixels[point, 1] * scale,
                next_texture, column * scale, row * scale, points[point, 2] / z,
            )  # fmt: skip
            mismatch = error / TEXTURE_NOISE**2
            costs[member] += mismatch / (1 + mismatch) - UNSEEN
            if len(pivots):
                # The patch's 2×2 system, split by Cholesky into two residuals along directions in the image.
                weight = 1 / (TEXTURE_NOISE**2 * (1 + mismatch) ** 2)
                first = np.sqrt(uu + 1e-6)
                skew = uv / first
                second = np.sqrt(max(vv - skew * skew, 0.0) + 1e-6)
                for along_u, along_v, residual in (
                    (first, skew, ue / first),
                    (0.0, second, (ve - skew * ue / first) / second),
                ):
                    per_x, per_y = along_u * scale * fx / z, along_v * scale * fy / z
                    _add_residual(system, group, per_x, per_y, -(per_x * x + per_y * y) / z, arm, residual, weight)


@kernel
def _moved(motions: np.ndarray, group: int, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        motions[group, 0, 0] * x + motions[group, 0, 1] * y + motions[group, 0, 2] * z + motions[group, 0, 3],
        motions[group, 1, 0] * x + motions[group, 1, 1] * y + motions[group, 1, 2] * z + motions[group, 1, 3],
        motions[group, 2, 0] * x + motions[group, 2, 1] * y + motions[group, 2, 2] * z + motions[group, 2, 3],
    )


@kernel
def _land(
    surface: Surface, x: float, y: float, z: float, noise: float
) -> tuple[int, float, float, float, float, float]:
    """The surface's point that (x, y, z) lands on, its cover, its metres behind that one's plane, and the normal."""
    fx, fy, cx, cy = surface.lens
    points, pixels, planes, owner, reach = surface.points, surface.pixels, surface.planes, surface.owner, surface.reach
    column, row = fx * x / z + cx, fy * y / z + cy
    target = owner_at(owner, column, row)
    if target < 0:
        return UNMEASURED, 0.0, 0.0, 0.0, 0.0, 0.0
    cover = z - surface.front[target]
    if (pixels[target, 0] - column) ** 2 + (pixels[target, 1] - row) ** 2 > reach * reach:
        return UNMEASURED, cover, 0.0, 0.0, 0.0, 0.0
    if abs(points[target, 2] - z) > 0.01 * z:  # at a silhouette, the nearest in space is on the right side of it
        least = np.inf
        for across, down in PATCH:
            other = owner_at(owner, column + across * reach / 5, row + down * reach / 5)
            distance = (points[other, 0] - x) ** 2 + (points[other, 1] - y) ** 2 + (points[other, 2] - z) ** 2
            if distance < least:
                target, least = other, distance
    a, b, c = np.float64(planes[target, 0]), np.float64(planes[target, 1]), np.float64(planes[target, 2])
    length = np.sqrt(a * a + b * b + c * c)
    behind = (a * x + b * y + c * z - 1) / length
    if min(behind, z - points[target, 2]) > 0.2 + 3 * noise:
        return HIDDEN, cover, 0.0, 0.0, 0.0, 0.0
    return target, cover, behind, a / length, b / length, c / length


@kernel
def _compare_patch(
    texture: np.ndarray,
    column: float,
    row: float,
    next_texture: np.ndarray,
    next_column: float,
    next_row: float,
    zoom: float,
) -> tuple[float, float, float, float, float, float]:
    """Means over the patch of e², u², uv, v², ue and ve, for the difference e and the next gradient (u, v)."""
    height, width = texture.shape
    # On whole pixels the first patch needs no interpolation. Unsigned indices spare Numba's check for negative ones.
    left, top = (
        min(max(int(column + 0.5), RADIUS), width - 1 - RADIUS),
        min(max(int(row + 0.5), RADIUS), height - 1 - RADIUS),
    )
    ee = uu = uv = vv = ue = ve = 0.0
    for across, down in PATCH:
        x = min(max(next_column + (left + across - column) * zoom, 0.0), width - 1.001)
        y = min(max(next_row + (top + down - row) * zoom, 0.0), height - 1.001)
        j, i, one = np.uint32(x), np.uint32(y), np.uint32(1)
        upper_slope, lower_slope = (
            next_texture[i, j + one] - next_texture[i, j],
            next_texture[i + one, j + one] - next_texture[i + one, j],
        )
        upper = next_texture[i, j] + (x - j) * upper_slope
        u, v = (
            upper_slope + (y - i) * (lower_slope - upper_slope),
            next_texture[i + one, j] + (x - j) * lower_slope - upper,
        )
        e = upper + (y - i) * v - texture[np.uint32(top + down), np.uint32(left + across)]
        ee, uu, uv, vv, ue, ve = ee + e * e, uu + u * u, uv + u * v, vv + v * v, ue + u * e, ve + v * e
    size = len(PATCH)
    return ee / size, uu / size, uv / size, vv / size, ue / size, ve / size


@kernel
def _add_residual(
    system: np.ndarray,
    group: int,
    per_x: float,
    per_y: float,
    per_z: float,
    arm: tuple[float, float, float],
    residual: float,
    weight: float,
) -> None:
    """Add a residual that changes by (per_x, per_y, per_z) per metre that a point at `arm` from the pivot moves."""
    x, y, z = arm
    row = (per_x, per_y, per_z, y * per_z - z * per_y, z * per_x - x * per_z, x * per_y - y * per_x, residual)
    for i in range(6):
        for j in range(7):
            system[group, i, j] += weight * row[i] * row[j]

"""How well a rigid motion carries points of one view onto the next, and the nearby motion that does it best.

Each point has two residuals. A small image patch must look the same where it lands, which fixes motion across the
line of sight. The point must land on the next sweep's surface, which fixes motion along it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sceneflow_perception.estimators.piecewise.compiled import kernel
from sceneflow_perception.estimators.piecewise.surface import Surface, owner_at
from sceneflow_perception.estimators.piecewise.view import View
from sceneflow_perception.geometry.camera import MIN_DEPTH

TEXTURE_NOISE = 0.6  # in units of local contrast
RANGE_NOISE = 0.04  # metres
RANGE_NOISE_PER_METRE = 0.002
UNSEEN = 0.45  # a residual's cost where it cannot be measured: between a match (near 0) and a mismatch (near 1)
INDEPENDENT_POINTS = 60  # neighbours share their errors, so more points than this add no certainty against a prior
PATCH = ((0.0, 0.0), (-1.5, -1.5), (1.5, -1.5), (-1.5, 1.5), (1.5, 1.5))  # pixels

_IDENTITY = np.eye(3)
_CROSS = np.cross(_IDENTITY, _IDENTITY[:, None]).reshape(3, 9)  # vector @ _CROSS is its cross-product matrix, flat


class Groups(NamedTuple):
    """Sets of surface points, each to be moved as one body: group g is `members[starts[g]:starts[g + 1]]`."""

    members: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, sets: Sequence[np.ndarray], times: int = 1) -> "Groups":
        """Each set of indices as `times` groups in a row, to try as many motions on it."""
        members = np.concatenate([np.repeat(indices[None], times, 0).ravel() for indices in sets], dtype=np.int64)
        return cls(members, np.append(0, np.repeat([len(indices) for indices in sets], times).cumsum()))

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Per group, from values per member."""
        return (np.add.reduceat(values, self.starts[:-1]).T / self.sizes).T


class Match(NamedTuple):
    """Per member of some groups."""

    cost: np.ndarray
    """0 where both sensors agree with the motion, 2 where both contradict it."""
    landing: np.ndarray
    """The next surface's point that it lands on; −1 if it is hidden there, out of view or unmeasured."""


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


def match_one(view: View, next_view: View, members: np.ndarray, motion: np.ndarray) -> Match:
    return match(view, next_view, Groups.of([members]), motion[None])


def align(
    view: View, next_view: View, groups: Groups, motions: np.ndarray, levels: Sequence[int], prior: Prior
) -> tuple[np.ndarray, np.ndarray]:
    """Improve G×4×4 motions by a Gauss-Newton step on each of `levels`. Also gives their G×6×6 information."""
    centres = groups.mean(view.surface.points[groups.members].astype(np.float64))
    weight = np.minimum(1, INDEPENDENT_POINTS / groups.sizes)[:, None, None]
    expected = move(prior.motion, centres)
    motions = motions.copy()
    for level in levels:
        pivots = move(motions, centres)
        system = weight * _measure(view, next_view, groups, motions, pivots, level)[1]
        information, gradient = system[:, :, :6], system[:, :, 6:]
        turned = motions[:, :3, :3] @ prior.motion[..., :3, :3].swapaxes(-1, -2)
        offset = np.hstack([pivots - expected, 0.5 * (turned.reshape(-1, 9) @ _CROSS.T)])[..., None]
        step = -np.linalg.solve(information + prior.information, gradient + prior.information @ offset)[..., 0]
        half_turn = (0.5 * step[:, 3:] @ _CROSS).reshape(-1, 3, 3)  # Cayley's map turns it into an exact rotation
        motions[:, :3, :3] = np.linalg.solve(_IDENTITY - half_turn, _IDENTITY + half_turn) @ motions[:, :3, :3]
        motions[:, :3, 3] += pivots + step[:, :3] - move(motions, centres)
    return motions, information


def move(motions: np.ndarray, points: np.ndarray) -> np.ndarray:
    """N×3 points, each by its own one of N×4×4 motions."""
    return np.einsum("...ij,...j->...i", motions[..., :3, :3], points) + motions[..., :3, 3]


def _measure(
    view: View, next_view: View, groups: Groups, motions: np.ndarray, pivots: np.ndarray, level: int
) -> tuple[Match, np.ndarray]:
    """The match and, if G×3 pivots are given, the G×6×7 normal equations for a shift and a turn about them."""
    camera = view.camera
    lens = (float(camera.fx), float(camera.fy), float(camera.cx), float(camera.cy))
    result = Match(np.empty(len(groups.members), np.float32), np.empty(len(groups.members), np.int32))
    system = np.zeros((len(pivots), 6, 7))
    _accumulate(
        view.surface, view.textures[level], next_view.surface, next_view.textures[level], 0.5**level, lens,
        groups, np.ascontiguousarray(motions, np.float64), np.ascontiguousarray(pivots), result, system,
    )  # fmt: skip
    return result, system


@kernel
def _accumulate(
    surface: Surface,
    texture: np.ndarray,
    next_surface: Surface,
    next_texture: np.ndarray,
    scale: float,
    lens: tuple[float, float, float, float],
    groups: Groups,
    motions: np.ndarray,
    pivots: np.ndarray,
    result: Match,
    system: np.ndarray,
) -> None:
    fx, fy, cx, cy = lens
    points, pixels, members, starts = surface.points, surface.pixels, groups.members, groups.starts
    targets, target_pixels, planes, owner = (
        next_surface.points, next_surface.pixels, next_surface.planes, next_surface.owner,
    )  # fmt: skip
    costs, landings = result
    height, width = next_texture.shape
    for group in range(len(motions)):
        for member in range(starts[group], starts[group + 1]):
            point = members[member]
            x, y, z = _moved(motions, group, points[point, 0], points[point, 1], points[point, 2])
            column, row = fx * x / z + cx, fy * y / z + cy
            costs[member], landings[member] = 2 * UNSEEN, -1
            if not (z > MIN_DEPTH and 0 <= column * scale <= width - 1 and 0 <= row * scale <= height - 1):
                continue
            arm = (0.0, 0.0, 0.0)
            if len(pivots):
                arm = (x - pivots[group, 0], y - pivots[group, 1], z - pivots[group, 2])

            range_cost = UNSEEN
            target = _nearest_target(targets, target_pixels, owner, next_surface.reach, column, row, x, y, z)
            if target >= 0:
                a, b, c = np.float64(planes[target, 0]), np.float64(planes[target, 1]), np.float64(planes[target, 2])
                length = np.sqrt(a * a + b * b + c * c)
                behind = (a * x + b * y + c * z - 1) / length  # metres
                noise = (RANGE_NOISE + RANGE_NOISE_PER_METRE * z) / scale
                if min(behind, z - targets[target, 2]) > 0.2 + 3 * noise:
                    continue  # hidden in the next frame
                landings[member] = target
                mismatch = (behind / noise) ** 2
                range_cost = mismatch / (1 + mismatch)
                if len(pivots):
                    weight = 1 / (noise * noise * (1 + mismatch))
                    _add_residual(system, group, a / length, b / length, c / length, arm, behind, weight)

            error, uu, uv, vv, ue, ve = _compare_patch(
                texture, pixels[point, 0] * scale, pixels[point, 1] * scale,
                next_texture, column * scale, row * scale, points[point, 2] / z,
            )  # fmt: skip
            mismatch = error / TEXTURE_NOISE**2
            costs[member] = range_cost + mismatch / (1 + mismatch)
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
def _nearest_target(
    points: np.ndarray,
    pixels: np.ndarray,
    owner: np.ndarray,
    reach: float,
    column: float,
    row: float,
    x: float,
    y: float,
    z: float,
) -> int:
    """Of the points seen around a pixel, the one nearest to (x, y, z): at a silhouette that is the right side's."""
    best = owner_at(owner, column, row)
    if best < 0 or (pixels[best, 0] - column) ** 2 + (pixels[best, 1] - row) ** 2 > reach * reach:
        return -1
    if abs(points[best, 2] - z) < 0.01 * z:
        return best
    least = np.inf
    for across, down in PATCH:
        other = owner_at(owner, column + across * reach / 4, row + down * reach / 4)
        distance = (points[other, 0] - x) ** 2 + (points[other, 1] - y) ** 2 + (points[other, 2] - z) ** 2
        if distance < least:
            best, least = other, distance
    return best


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
    """Means over the patch of e², u², uv, v², ue and ve, for the difference e and the gradient (u, v)."""
    ee = uu = uv = vv = ue = ve = 0.0
    for across, down in PATCH:
        before, u_before, v_before = _bilinear(texture, column + across, row + down)
        after, u_after, v_after = _bilinear(next_texture, next_column + across * zoom, next_row + down * zoom)
        e, u, v = after - before, (u_before + u_after) / 2, (v_before + v_after) / 2
        ee, uu, uv, vv, ue, ve = ee + e * e, uu + u * u, uv + u * v, vv + v * v, ue + u * e, ve + v * e
    size = len(PATCH)
    return ee / size, uu / size, uv / size, vv / size, ue / size, ve / size


@kernel
def _bilinear(image: np.ndarray, column: float, row: float) -> tuple[float, float, float]:
    """The value and its two derivatives."""
    left, top = min(max(int(column), 0), image.shape[1] - 2), min(max(int(row), 0), image.shape[0] - 2)
    right_share, lower_share = column - left, row - top
    upper_slope, lower_slope = image[top, left + 1] - image[top, left], image[top + 1, left + 1] - image[top + 1, left]
    upper, lower = image[top, left] + right_share * upper_slope, image[top + 1, left] + right_share * lower_slope
    return upper + lower_share * (lower - upper), upper_slope + lower_share * (lower_slope - upper_slope), lower - upper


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

"""The two residuals of a moved point.

A small image patch must look the same where the point lands, which fixes motion across the line of sight. The point
must land on the next sweep's surface, which fixes motion along it.
"""

from typing import NamedTuple

import numpy as np

from sceneflow_perception.compiling import helper
from sceneflow_perception.geometry.camera import MIN_DEPTH
from sceneflow_perception.rigid_scene.piecewise.surface import Surface, owner_at

TEXTURE_NOISE = 0.6  # in units of local contrast
RANGE_NOISE = 0.04  # metres
RANGE_NOISE_PER_METRE = 0.002
UNSEEN = 0.45  # a residual's cost where it cannot be measured: between a match (near 0) and a mismatch (near 1)
RADIUS = 2  # pixels
PATCH = ((0, 0), (-RADIUS, -1), (1, -RADIUS), (-1, RADIUS), (RADIUS, 1))

UNMEASURED, HIDDEN, OUT_OF_VIEW = -1, -2, -3


class Match(NamedTuple):
    """Per moved point."""

    cost: np.ndarray
    """0 where both sensors agree with the motion, 2 where both contradict it."""
    landing: np.ndarray
    """The next surface's point that it lands on, or UNMEASURED, HIDDEN or OUT_OF_VIEW."""
    cover: np.ndarray
    """Metres to what stands in front of it, or nearly so, in the next frame; infinite out of view."""


@helper
def accumulate(
    surface: Surface,
    next_surface: Surface,
    texture: np.ndarray,
    next_texture: np.ndarray,
    scale: float,
    members: np.ndarray,
    span: range,
    motion: np.ndarray,
    pivot: np.ndarray,
    result: Match,
    system: np.ndarray,
    fits: bool,
) -> None:
    """Fill in `result` for a span of the members under a motion. If it `fits`, add to the upper half of the 6×7."""
    fx, fy, cx, cy = surface.lens
    points, pixels = surface.points, surface.pixels
    costs, landings, covers = result
    height, width = next_texture.shape
    for member in span:
        point = np.uint32(members[member])
        x, y, z = moved(motion, points[point, 0], points[point, 1], points[point, 2])
        costs[member], landings[member], covers[member] = 2 * UNSEEN, OUT_OF_VIEW, np.inf
        if not z > MIN_DEPTH:
            continue
        column, row = fx * x / z + cx, fy * y / z + cy
        if not (-0.5 <= column * scale <= width - 0.5 and -0.5 <= row * scale <= height - 0.5):
            continue
        arm = (x - pivot[0], y - pivot[1], z - pivot[2])

        noise = (RANGE_NOISE + RANGE_NOISE_PER_METRE * z) / scale
        target, cover, behind, a, b, c = _land(next_surface, x, y, z, noise)
        landings[member], covers[member] = target, cover
        if target >= 0:
            mismatch = (behind / noise) ** 2
            costs[member] += mismatch / (1 + mismatch) - UNSEEN
            if fits:
                _add_residual(system, a, b, c, arm, behind, 1 / (noise * (1 + mismatch / 4)) ** 2)
        if target == HIDDEN:
            continue

        error, uu, uv, vv, ue, ve = _compare_patch(
            texture, pixels[point, 0] * scale, pixels[point, 1] * scale,
            next_texture, column * scale, row * scale, points[point, 2] / z,
        )  # fmt: skip
        mismatch = error / TEXTURE_NOISE**2
        costs[member] += mismatch / (1 + mismatch) - UNSEEN
        if fits:
            # The patch's 2×2 system, split by Cholesky into two residuals along directions in the image.
            weight = 1 / (TEXTURE_NOISE**2 * (1 + mismatch) ** 2)
            first = np.sqrt(uu + 1e-6)
            coupling = uv / first
            second = np.sqrt(max(vv - coupling * coupling, 0.0) + 1e-6)
            for along_u, along_v, residual in (
                (first, coupling, ue / first),
                (0.0, second, (ve - coupling * ue / first) / second),
            ):
                per_x, per_y = along_u * scale * fx / z, along_v * scale * fy / z
                _add_residual(system, per_x, per_y, -(per_x * x + per_y * y) / z, arm, residual, weight)


@helper
def moved(motion: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        motion[0, 0] * x + motion[0, 1] * y + motion[0, 2] * z + motion[0, 3],
        motion[1, 0] * x + motion[1, 1] * y + motion[1, 2] * z + motion[1, 3],
        motion[2, 0] * x + motion[2, 1] * y + motion[2, 2] * z + motion[2, 3],
    )


@helper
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


@helper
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
    left = min(max(int(column + 0.5), RADIUS), width - 1 - RADIUS)
    top = min(max(int(row + 0.5), RADIUS), height - 1 - RADIUS)
    # The next patch grows by whole pixels, so that all of it shares one set of bilinear weights.
    growth = min(zoom, (min(width, height) - 2) // 2 / (RADIUS + 1))
    step, rim = int(growth + 0.5), int(RADIUS * growth + 0.5)
    x = min(max(next_column + (left - column) * zoom, rim), width - rim - 1.001)
    y = min(max(next_row + (top - row) * zoom, rim), height - rim - 1.001)
    next_left, next_top, one = int(x), int(y), np.uint32(1)
    rightwards, downwards = np.float32(x - next_left), np.float32(y - next_top)
    ee = uu = uv = vv = ue = ve = np.float32(0)
    lengths = (-rim, -step, 0, step, rim)  # for offsets from −RADIUS to RADIUS
    for across, down in PATCH:
        j, i = np.uint32(next_left + lengths[across + RADIUS]), np.uint32(next_top + lengths[down + RADIUS])
        upper_slope = next_texture[i, j + one] - next_texture[i, j]
        lower_slope = next_texture[i + one, j + one] - next_texture[i + one, j]
        upper, lower = (
            next_texture[i, j] + rightwards * upper_slope,
            next_texture[i + one, j] + rightwards * lower_slope,
        )
        u, v = upper_slope + downwards * (lower_slope - upper_slope), lower - upper
        e = upper + downwards * v - texture[np.uint32(top + down), np.uint32(left + across)]
        ee, uu, uv, vv, ue, ve = ee + e * e, uu + u * u, uv + u * v, vv + v * v, ue + u * e, ve + v * e
    size = len(PATCH)
    return ee / size, uu / size, uv / size, vv / size, ue / size, ve / size  # type: ignore[return-value]


@helper
def _add_residual(
    system: np.ndarray,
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
            if j >= i:
                system[i, j] += weight * row[i] * row[j]

"""A sparse cloud as a surface that the camera sees: a small plane per point, and the point that owns each pixel.

It assumes no scan pattern, so 16 beams, 128 beams and randomly drawn points are handled alike.
"""

from typing import NamedTuple

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.geometry.visibility import point_spacing, unhidden
from sceneflow_perception.rigid_scene.piecewise.nearest import nearest_seed

CELL = 2  # pixels along the side of a cell of the owner map
MIN_BASELINE = 3.5  # pixels to a neighbour; nearer ones would turn range noise into slope
MAX_BASELINE = 60  # pixels


class Surface(NamedTuple):
    points: np.ndarray
    """N×3 float32: the visible points, at most one per cell, in raster order."""
    source: np.ndarray
    """N indices of those in the cloud."""
    pixels: np.ndarray
    """N×2 float32."""
    planes: np.ndarray
    """N×3 float32: plane · X = 1 around each point, so plane · ray is the inverse depth along a ray with z = 1."""
    neighbours: np.ndarray
    """N×4 int32: left, right, up and down in the image; −1 where there is none."""
    front: np.ndarray
    """N float32: the least depth just left and right of each point. The image may show that in its place."""
    owner: np.ndarray
    """H/CELL × W/CELL int32: the point nearest to each cell."""
    reach: float
    """Pixels from a point within which its plane counts as measured."""
    lens: tuple[float, float, float, float]
    """The camera's fx, fy, cx and cy."""


def build_surface(camera: Camera, points: np.ndarray) -> Surface:
    """The surface through N×3 points in view. An empty one has the owner −1 throughout."""
    shape, lens = (-(-camera.height // CELL), -(-camera.width // CELL)), (camera.fx, camera.fy, camera.cx, camera.cy)
    points = np.asarray(points, np.float32)
    pixels = camera.project(points)
    visible = np.flatnonzero(unhidden(pixels, points[:, 2]))
    seeds = seed_map(shape, pixels.take(visible, 0))
    source = visible[: _in_raster_order(seeds.ravel(), visible.copy(), visible)] if len(visible) else visible
    points, pixels, count = points.take(source, 0), pixels.take(source, 0), len(source)
    planes, neighbours = np.zeros((count, 3), np.float32), np.full((count, 4), -1, np.int32)
    if count == 0:
        return Surface(points, source, pixels, planes, neighbours, np.zeros(0, np.float32), seeds, 0.0, lens)
    front, owner = np.empty(count, np.float32), nearest_seed(seeds)
    surface = Surface(points, source, pixels, planes, neighbours, front, owner, 2.5 * point_spacing(pixels), lens)
    _find_neighbours(pixels, owner, neighbours)
    _fit_planes(surface, 1 / points[:, 2])
    return surface


def seed_map(shape: tuple[int, ...], pixels: np.ndarray) -> np.ndarray:
    """For each cell, the index of the last of N×2 pixels in it, or −1."""
    seeds = np.full(shape, -1, np.int32)
    _scatter(pixels, seeds)
    return seeds


@kernel
def _scatter(pixels: np.ndarray, seeds: np.ndarray) -> None:
    for point in range(len(pixels)):
        seeds[_cell(seeds, pixels[point, 0], pixels[point, 1])] = point


@kernel
def _in_raster_order(seeds: np.ndarray, rows: np.ndarray, source: np.ndarray) -> int:
    """Number the seeds anew, list their `rows` in `source`, and count them."""
    count = 0
    for cell in range(len(seeds)):
        if seeds[cell] >= 0:
            source[count], seeds[cell] = rows[seeds[cell]], count
            count += 1
    return count


@helper
def _cell(grid: np.ndarray, column: float, row: float) -> tuple[np.uint32, np.uint32]:
    return (
        np.uint32(min(max(int((row + 0.5) / CELL), 0), grid.shape[0] - 1)),
        np.uint32(min(max(int((column + 0.5) / CELL), 0), grid.shape[1] - 1)),
    )


@helper
def owner_at(owner: np.ndarray, column: float, row: float) -> int:
    """The point nearest to a pixel position, which is clamped to the image."""
    return owner[_cell(owner, column, row)]


@kernel
def _find_neighbours(pixels: np.ndarray, owner: np.ndarray, neighbours: np.ndarray) -> None:
    height, width = owner.shape
    for point in range(len(pixels)):
        row, column = _cell(owner, pixels[point, 0], pixels[point, 1])
        for side in range(4):
            axis, sign = side // 2, 2 * (side % 2) - 1
            for step in range(2, MAX_BASELINE // 2 // CELL):
                i, j = (
                    min(max(row + axis * sign * step, 0), height - 1),
                    min(max(column + (1 - axis) * sign * step, 0), width - 1),
                )
                other = np.uint32(owner[np.uint32(i), np.uint32(j)])
                along = sign * (pixels[other, axis] - pixels[point, axis])
                if along >= MIN_BASELINE and along >= abs(pixels[other, 1 - axis] - pixels[point, 1 - axis]):
                    neighbours[point, side] = other
                    break


@kernel
def _fit_planes(surface: Surface, inverse_depth: np.ndarray) -> None:
    """Fill in `planes`, from the change of inverse depth per pixel, which is constant on a plane. Also `front`.

    The harmonic mean of the two one-sided slopes (van Leer's limiter) keeps a depth edge from tilting the plane.
    """
    pixels, neighbours, slopes = surface.pixels, surface.neighbours, surface.planes
    fx, fy, cx, cy = surface.lens
    for point in range(len(pixels)):
        nearest = inverse_depth[point]
        for side in range(2):
            other = neighbours[point, side]
            if other >= 0:
                nearest = max(nearest, inverse_depth[other])
                if neighbours[other, side] >= 0:
                    nearest = max(nearest, inverse_depth[neighbours[other, side]])
        surface.front[point] = 1 / nearest
        for sweep in range(1, 4):  # the axes in turn, because neighbours lie off them
            axis, found, first, last = sweep % 2, 0, 0.0, 0.0
            for side in range(2 * axis, 2 * axis + 2):
                other = neighbours[point, side]
                if other >= 0:
                    aside = slopes[point, 1 - axis] * (pixels[other, 1 - axis] - pixels[point, 1 - axis])
                    change = inverse_depth[other] - inverse_depth[point] - aside
                    first, last = last, change / (pixels[other, axis] - pixels[point, axis])
                    found += 1
            slope = 0.0
            if found == 2 and first * last > 0:
                slope = 2 * first * last / (first + last)
            elif found == 1 and abs(last) < 0.01 * inverse_depth[point]:  # a steeper one is an edge
                slope = last
            slopes[point, axis] = slope
        across, down = slopes[point, 0], slopes[point, 1]
        slopes[point, 2] = inverse_depth[point] - across * (pixels[point, 0] - cx) - down * (pixels[point, 1] - cy)
        slopes[point, 0], slopes[point, 1] = across * fx, down * fy

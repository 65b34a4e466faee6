"""A sparse cloud as a surface that the camera sees: a small plane per point, and the point that owns each pixel.

It assumes no scan pattern, so 16 beams, 128 beams and randomly drawn points are handled alike.
"""

from typing import NamedTuple

import cv2
import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.geometry.visibility import unhidden
from sceneflow_perception.imaging import at_pixels
from sceneflow_perception.rigid_scene.piecewise.nearest import nearest_seed

CELL = 4  # pixels along the side of a cell of the owner map
SAME_DEPTH = 0.05  # share of the depth, within which the points of a cell are on one surface
SPACING = 0.12  # metres; where a cell is wider, it keeps all its points, as small things need them
MIN_BASELINE = 3.5  # pixels to a neighbour; nearer ones would turn range noise into slope
MAX_BASELINE = 60  # pixels


class Surface(NamedTuple):
    points: np.ndarray
    """N×3 float32: the visible points. One for each cell in raster order, and then the other far ones."""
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
    seeds: np.ndarray
    """Likewise the point in each cell, or −1."""
    reach: float
    """Pixels from a point within which its plane counts as measured."""
    lens: tuple[float, float, float, float]
    """The camera's fx, fy, cx and cy."""


def build_surface(camera: Camera, points: np.ndarray) -> Surface:
    """The surface through N×3 points in view. An empty one has the owner −1 throughout."""
    shape, lens = (-(-camera.height // CELL), -(-camera.width // CELL)), (camera.fx, camera.fy, camera.cx, camera.cy)
    cloud = np.ascontiguousarray(points, np.float32)
    seeds, source, points, pixels = _thinned(shape, lens, cloud, np.arange(len(cloud)))
    if len(source) == 0:
        return Surface(
            points, source, pixels, points, np.zeros((0, 4), np.int32), np.zeros(0, np.float32), seeds, seeds, 0.0, lens
        )
    if not (visible := unhidden(pixels, points[:, 2])).all():
        seeds, source, points, pixels = _thinned(shape, lens, cloud, source[visible])
    count, (_, _, width, height) = len(source), cv2.boundingRect(pixels)
    planes, neighbours = np.zeros((count, 3), np.float32), np.empty((count, 4), np.int32)
    front, reach = np.empty(count, np.float32), 2.0 * max(CELL, (width * height / count) ** 0.5)
    surface = Surface(points, source, pixels, planes, neighbours, front, nearest_seed(seeds), seeds, reach, lens)
    _fit_planes(surface, 1 / points[:, 2])
    return surface


def _thinned(
    shape: tuple[int, int], lens: tuple[float, ...], cloud: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Of these rows of a cloud, those that a surface keeps: (their seed map, rows, points and pixels)."""
    seeds, source = np.full(shape, -1, np.int32), np.empty(len(rows), np.intp)
    points, pixels = np.empty((len(rows), 3), np.float32), np.empty((len(rows), 2), np.float32)
    count = _thin(cloud, rows, lens, seeds, source, points, pixels)
    return seeds, source[:count], points[:count], pixels[:count]


def represented(surface: Surface, camera: Camera, cloud: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For rows of the surface's cloud, the surface point that stands for each, or −1 if none is that close."""
    own, points = np.full(len(cloud), -1, np.intp), cloud.take(rows, 0)
    own[surface.source] = np.arange(len(surface.source))
    nearest = at_pixels(surface.owner, (camera.project(points) + 0.5) * (1 / CELL) - 0.5)
    close = np.abs(surface.points[:, 2].take(nearest) - points[:, 2]) < 2 * SPACING
    return np.where((own := own.take(rows)) < 0, np.where(close, nearest, -1), own)


@kernel
def _thin(
    cloud: np.ndarray,
    rows: np.ndarray,
    lens: tuple[float, ...],
    seeds: np.ndarray,
    source: np.ndarray,
    points: np.ndarray,
    pixels: np.ndarray,
) -> int:
    count, others, far = 0, 0, SPACING * lens[0] / CELL
    for row in rows:
        across, down = _pixel(lens, cloud, row)
        held = owner_at(seeds, across, down)
        if held < 0 or cloud[row, 2] < (1 - SAME_DEPTH) * cloud[held, 2]:
            seeds[_cell(seeds, across, down)] = row
        elif far < cloud[row, 2] < (1 + SAME_DEPTH) * cloud[held, 2]:
            others += 1
            source[len(source) - others] = row
    for i in range(len(seeds)):
        for j in range(seeds.shape[1]):
            kept = seeds[i, j]
            if kept >= 0:
                source[count], seeds[i, j] = kept, count
                count += 1
    for point in range(count + others):
        source[point] = row = source[point if point < count else point + len(source) - others - count]
        points[point, 0], points[point, 1], points[point, 2] = cloud[row, 0], cloud[row, 1], cloud[row, 2]
        across, down = _pixel(lens, points, point)
        pixels[point, 0], pixels[point, 1] = across, down
    return count + others


@helper
def _pixel(lens: tuple[float, ...], cloud: np.ndarray, row: int) -> tuple[float, float]:
    inverse = np.float32(1) / cloud[row, 2]
    return lens[0] * cloud[row, 0] * inverse + lens[2], lens[1] * cloud[row, 1] * inverse + lens[3]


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


@helper
def _neighbour(pixels: np.ndarray, owner: np.ndarray, point: int, axis: int, sign: int) -> int:
    """The first owner along an axis of the image that lies far enough that way, or −1."""
    row, column = _cell(owner, pixels[point, 0], pixels[point, 1])
    room = (owner.shape[1 - axis] - 1 - (row if axis else column)) if sign > 0 else (row if axis else column)
    for step in range(1, min(MAX_BASELINE // 2 // CELL, room) + 1):
        other = np.uint32(owner[np.uint32(row + axis * sign * step), np.uint32(column + (1 - axis) * sign * step)])
        along = sign * (pixels[other, axis] - pixels[point, axis])
        if along >= max(np.float32(MIN_BASELINE), abs(pixels[other, 1 - axis] - pixels[point, 1 - axis])):
            return int(other)
    return -1


@kernel
def _fit_planes(surface: Surface, inverse_depth: np.ndarray) -> None:
    """Fill in `neighbours`, `front`, and `planes` from the change of inverse depth per pixel, constant on a plane.

    The harmonic mean of the two one-sided slopes (van Leer's limiter) keeps a depth edge from tilting the plane.
    """
    pixels, neighbours, slopes = surface.pixels, surface.neighbours, surface.planes
    fx, fy, cx, cy = surface.lens
    for side in range(4):
        for point in range(len(pixels)):
            neighbours[point, side] = _neighbour(pixels, surface.owner, point, side // 2, 2 * (side % 2) - 1)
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

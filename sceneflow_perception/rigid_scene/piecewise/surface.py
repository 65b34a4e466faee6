"""A sparse cloud as a surface that the camera sees: a small plane per point, and the point that owns each pixel.

It assumes no scan pattern, so 16 beams, 128 beams and randomly drawn points are handled alike.
"""

from typing import NamedTuple

import cv2
import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.geometry.visibility import point_spacing, unhidden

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
    pixels = camera.project(points)
    visible = np.flatnonzero(unhidden(pixels, points[:, 2]))
    shape = (-(-camera.height // CELL), -(-camera.width // CELL))
    seeds = np.full(shape, -1, np.int32)
    seeds[_cells(shape, np.take(pixels, visible, axis=0))] = visible
    source = seeds[seeds >= 0]
    points, pixels = np.take(points, source, axis=0), np.take(pixels, source, axis=0)
    lens = (camera.fx, camera.fy, camera.cx, camera.cy)
    if len(points) == 0:
        return Surface(
            points, source, pixels, points, np.zeros((0, 4), np.int32), np.zeros(0, np.float32), seeds, 0.0, lens
        )
    owner = nearest_point_map(shape, pixels)
    neighbours, slopes = np.full((len(points), 4), -1, np.int32), np.zeros((len(points), 2), np.float32)
    _find_neighbours(pixels, owner, neighbours)
    inverse_depth = 1 / points[:, 2]
    _fit_slopes(pixels, inverse_depth, neighbours, slopes)
    across, down = slopes.T
    centre = inverse_depth - across * (pixels[:, 0] - camera.cx) - down * (pixels[:, 1] - camera.cy)
    planes = np.stack([across * camera.fx, down * camera.fy, centre], 1).astype(np.float32)
    front = np.append(points[:, 2], np.float32(np.inf))  # the last entry answers for a missing neighbour
    for _ in range(2):
        front[:-1] = np.minimum(front[:-1], np.minimum(front[neighbours[:, 0]], front[neighbours[:, 1]]))
    return Surface(points, source, pixels, planes, neighbours, front[:-1], owner, 2.5 * point_spacing(pixels), lens)


def nearest_point_map(shape: tuple[int, ...], pixels: np.ndarray) -> np.ndarray:
    """For each cell, the index of the nearest of N×2 pixels, which must lie in distinct cells in raster order."""
    empty = np.ones(shape, np.uint8)
    empty[_cells(shape, pixels)] = 0
    return cv2.distanceTransformWithLabels(empty, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)[1] - 1


def _cells(shape: tuple[int, ...], pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    columns, rows = ((pixels.T + 0.5) / CELL).astype(np.intp)
    return rows.clip(max=shape[0] - 1), columns.clip(max=shape[1] - 1)


@helper
def owner_at(owner: np.ndarray, column: float, row: float) -> int:
    """The point nearest to a pixel position, which is clamped to the image."""
    cell_row = min(max(int((row + 0.5) / CELL), 0), owner.shape[0] - 1)
    cell_column = min(max(int((column + 0.5) / CELL), 0), owner.shape[1] - 1)
    return owner[cell_row, cell_column]


@kernel
def _find_neighbours(pixels: np.ndarray, owner: np.ndarray, neighbours: np.ndarray) -> None:
    for point in range(len(pixels)):
        for side in range(4):
            axis, sign = side // 2, 2 * (side % 2) - 1
            for step in range(2 * CELL, MAX_BASELINE // 2, CELL):
                column = pixels[point, 0] + (1 - axis) * sign * step
                other = owner_at(owner, column, pixels[point, 1] + axis * sign * step)
                along = sign * (pixels[other, axis] - pixels[point, axis])
                if along >= MIN_BASELINE and along >= abs(pixels[other, 1 - axis] - pixels[point, 1 - axis]):
                    neighbours[point, side] = other
                    break


@kernel
def _fit_slopes(pixels: np.ndarray, inverse_depth: np.ndarray, neighbours: np.ndarray, slopes: np.ndarray) -> None:
    """Fill in the N×2 change of inverse depth per pixel, which is constant on a plane.

    The harmonic mean of the two one-sided slopes (van Leer's limiter) keeps a depth edge from tilting the plane.
    """
    for point in range(len(pixels)):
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

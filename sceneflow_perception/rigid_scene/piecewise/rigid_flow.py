"""The optical flow of a surface whose points belong to rigid bodies."""

from collections.abc import Sequence

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.geometry.visibility import points_in_view
from sceneflow_perception.rigid_scene.piecewise.layout import Layout, find_layout
from sceneflow_perception.rigid_scene.piecewise.surface import CELL, Surface, build_surface


def static_surface_flow(camera: Camera, points: np.ndarray, ego_motion: np.ndarray) -> np.ndarray:
    """The H×W×2 pixels by which the surface through N×3 points shifts if only the sensor moves; zero without any."""
    surface = build_surface(camera, points_in_view(camera, points))
    if len(surface.points) == 0:
        return np.zeros((camera.height, camera.width, 2), np.float32)
    flow, labels = np.empty((camera.height, camera.width, 2), np.float32), np.zeros(len(surface.points), np.intp)
    fill_rigid_flow(flow, camera, surface, find_layout(surface), [ego_motion], labels, surface.owner)
    return flow


def fill_rigid_flow(
    flow: np.ndarray,
    camera: Camera,
    surface: Surface,
    layout: Layout,
    motions: Sequence[np.ndarray],
    labels: np.ndarray,
    owner: np.ndarray,
) -> np.ndarray:
    """Write the flow on each owner's plane and body, and return each cell's distance to its owner in reaches.

    `flow` has an entry for each pixel or for each cell. `labels` gives each surface point's index into `motions`.
    Cells whose owner is −1 are left out.
    """
    # Row i gives the next pixel's i-th homogeneous coordinate from (column, row, 1, inverse depth).
    projections = camera.matrix @ np.array(motions)[:, :3]
    projections[..., :3] = projections[..., :3] @ np.linalg.inv(camera.matrix)
    gap, side = np.empty(owner.shape, np.float32), 1 if flow.shape[:2] == owner.shape else CELL
    _fill(surface, owner, labels, layout.on_ground, layout.ground_plane, projections, side, flow, gap)
    return gap


@kernel
def _fill(
    surface: Surface,
    owner: np.ndarray,
    labels: np.ndarray,
    on_ground: np.ndarray,
    ground_plane: np.ndarray,
    projections: np.ndarray,
    side: int,
    flow: np.ndarray,
    gap: np.ndarray,
) -> None:
    """`side` is the number of the flow's entries along a cell."""
    pixels, points, planes = surface.pixels, surface.points, surface.planes
    fx, fy, _, _ = surface.lens
    for cell_row in range(owner.shape[0]):
        for cell_column in range(owner.shape[1]):
            if owner[cell_row, cell_column] < 0:
                continue
            point, column, row = np.uint32(owner[cell_row, cell_column]), cell_column * CELL, cell_row * CELL
            right, below = column - pixels[point, 0], row - pixels[point, 1]
            gap[cell_row, cell_column] = reaches = np.sqrt(right**2 + below**2) / surface.reach
            trust = 1 / max(reaches, 1.0)  # a small plane's tilt is too noisy to carry far
            # The ground goes on below the lowest beam, where its own tilt takes over.
            trust, rest = (trust**2, 1 - trust**2) if on_ground[point] else (trust, 0.0)
            across = (planes[point, 0] * trust + ground_plane[0] * rest) / fx
            down = (planes[point, 1] * trust + ground_plane[1] * rest) / fy
            inverse_depth = 1 / points[point, 2] + across * right + down * below
            if inverse_depth < 0:
                inverse_depth = across = down = 0.0
            body, plane = np.uint32(labels[point]), (inverse_depth, across, down)
            x = _projected(projections, body, 0, column, row, plane)
            y = _projected(projections, body, 1, column, row, plane)
            w = _projected(projections, body, 2, column, row, plane)
            for i in range(CELL):
                for j in range(CELL):
                    at_row, at_column = np.uint32(cell_row * side + i), np.uint32(cell_column * side + j)
                    if max(i, j) < side and at_row < flow.shape[0] and at_column < flow.shape[1]:
                        scale = 1 / max(w[0] + w[1] * j + w[2] * i, 0.05)
                        flow[at_row, at_column, 0] = (x[0] + x[1] * j + x[2] * i) * scale - (column + j)
                        flow[at_row, at_column, 1] = (y[0] + y[1] * j + y[2] * i) * scale - (row + i)


@helper
def _projected(
    projections: np.ndarray, body: int, axis: int, column: int, row: int, plane: tuple[float, float, float]
) -> tuple[float, float, float]:
    """A homogeneous coordinate of a pixel's end, and its steps across and down, from the same of its inverse depth."""
    per_column, per_row, parallax = projections[body, axis, 0], projections[body, axis, 1], projections[body, axis, 3]
    here = per_column * column + per_row * row + projections[body, axis, 2] + parallax * plane[0]
    return here, per_column + parallax * plane[1], per_row + parallax * plane[2]

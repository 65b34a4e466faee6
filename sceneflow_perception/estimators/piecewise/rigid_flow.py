"""The optical flow of a surface whose points belong to rigid bodies."""

from collections.abc import Sequence

import numpy as np

from sceneflow_perception.estimators.lidar import points_in_view
from sceneflow_perception.estimators.piecewise.compiled import helper, kernel
from sceneflow_perception.estimators.piecewise.layout import Layout, find_layout
from sceneflow_perception.estimators.piecewise.surface import CELL, Surface, build_surface
from sceneflow_perception.geometry.camera import Camera


def static_flow(camera: Camera, points: np.ndarray, ego_motion: np.ndarray) -> np.ndarray:
    """The H×W×2 pixels by which the surface through N×3 points shifts if only the sensor moves; zero without any."""
    surface = build_surface(camera, points_in_view(camera, points))
    if len(surface.points) == 0:
        return np.zeros((camera.height, camera.width, 2), np.float32)
    labels = np.zeros(len(surface.points), np.intp)
    return rigid_flow(camera, surface, find_layout(surface), [ego_motion], labels, surface.owner, 1)[0]


def rigid_flow(
    camera: Camera,
    surface: Surface,
    layout: Layout,
    motions: Sequence[np.ndarray],
    labels: np.ndarray,
    owner: np.ndarray,
    step: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The flow of every `step`-th pixel on its owner's plane and body, and each cell's gap to that owner in reaches.

    `labels` gives each surface point's index into `motions`.
    """
    # Row i gives the next pixel's i-th homogeneous coordinate from (column, row, 1, inverse depth).
    projections = camera.matrix @ np.array(motions)[:, :3]
    projections[..., :3] = projections[..., :3] @ np.linalg.inv(camera.matrix)
    flow = np.empty((-(-camera.height // step), -(-camera.width // step), 2), np.float32)
    gap = np.empty(owner.shape, np.float32)
    _fill_rigid_flow(surface, owner, labels, layout.on_ground, layout.ground_plane, projections, step, flow, gap)
    return flow, gap


@kernel
def _fill_rigid_flow(
    surface: Surface,
    owner: np.ndarray,
    labels: np.ndarray,
    on_ground: np.ndarray,
    ground_plane: np.ndarray,
    projections: np.ndarray,
    step: int,
    flow: np.ndarray,
    gap: np.ndarray,
) -> None:
    pixels, points, planes = surface.pixels, surface.points, surface.planes
    fx, fy, _, _ = surface.lens
    side = CELL // step
    for cell_row in range(owner.shape[0]):
        for cell_column in range(owner.shape[1]):
            point = owner[cell_row, cell_column]
            u, v, body = pixels[point, 0], pixels[point, 1], labels[point]
            reaches = np.sqrt((cell_column * CELL - u) ** 2 + (cell_row * CELL - v) ** 2) / surface.reach
            gap[cell_row, cell_column] = reaches
            trust = 1 / max(reaches, 1.0)  # a small plane's tilt is too noisy to carry far
            # The ground goes on below the lowest beam, where its own tilt takes over.
            trust, rest = (trust**2, 1 - trust**2) if on_ground[point] else (trust, 0.0)
            across = (planes[point, 0] * trust + ground_plane[0] * rest) / fx
            down = (planes[point, 1] * trust + ground_plane[1] * rest) / fy
            at_point = 1 / points[point, 2]
            for i in range(cell_row * side, min((cell_row + 1) * side, flow.shape[0])):
                for j in range(cell_column * side, min((cell_column + 1) * side, flow.shape[1])):
                    column, row = j * step, i * step
                    inverse_depth = max(at_point + across * (column - u) + down * (row - v), 0.0)
                    scale = 1 / max(_project(projections, body, 2, column, row, inverse_depth), 0.05)
                    flow[i, j, 0] = _project(projections, body, 0, column, row, inverse_depth) * scale - column
                    flow[i, j, 1] = _project(projections, body, 1, column, row, inverse_depth) * scale - row


@helper
def _project(projections: np.ndarray, body: int, axis: int, column: int, row: int, inverse_depth: float) -> float:
    in_plane = projections[body, axis, 0] * column + projections[body, axis, 1] * row + projections[body, axis, 2]
    return in_plane + projections[body, axis, 3] * inverse_depth

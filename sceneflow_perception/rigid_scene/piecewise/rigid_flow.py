"""The optical flow of a surface that moves rigidly. It is worked out for cells, and enlarged to pixels last."""

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.geometry.visibility import points_in_view
from sceneflow_perception.rigid_scene.piecewise.layout import Layout, find_layout
from sceneflow_perception.rigid_scene.piecewise.surface import CELL, Surface, build_surface

MIN_APPROACH = 0.05  # of its depth, that a point which the camera passes is taken to keep
STEPS = 64  # per pixel, as in KITTI's files
MAX_SLOPE = 1.0  # pixels of flow for each pixel, on one surface
FLOW_CELL = 2  # pixels along the side of the finer cells, on which movers are outlined


def static_surface_flow(camera: Camera, points: np.ndarray, ego_motion: np.ndarray) -> np.ndarray:
    """The H×W×2 pixels by which the surface through N×3 points shifts if only the sensor moves; zero without any."""
    fine = Camera(2 * camera.width, 2 * camera.height, 2 * camera.fx, 2 * camera.fy, 2 * camera.cx, 2 * camera.cy)
    surface = build_surface(fine, points_in_view(camera, points))  # for a network's small image, cells of half the side
    if len(surface.points) == 0:
        return np.zeros((camera.height, camera.width, 2), np.float32)
    inverse_depth, _ = complete_depth(surface, find_layout(surface), surface.owner)
    return enlarged(rigid_flow(reprojection(camera, ego_motion), inverse_depth, cell=FLOW_CELL), camera)


def reprojection(camera: Camera, motion: np.ndarray) -> np.ndarray:
    """The 3×4 that gives the next pixel's homogeneous coordinates from (column, row, 1, inverse depth)."""
    matrix = camera.matrix
    projection = matrix @ motion[:3]
    projection[:, :3] = projection[:, :3] @ np.linalg.inv(matrix)
    return projection.astype(np.float32)


def complete_depth(
    surface: Surface, layout: Layout, owner: np.ndarray, corner: tuple[int, int] = (0, 0)
) -> tuple[np.ndarray, np.ndarray]:
    """Per cell, the inverse depth on its owner's plane and its distance to that point in reaches.

    `owner` may be a part of the image, whose first cell has the row and column `corner`.
    """
    inverse_depth, gap = np.empty((2, *owner.shape), np.float32)
    _complete(surface, layout.on_ground, layout.ground_plane.astype(np.float32), owner, *corner, inverse_depth, gap)
    return inverse_depth, gap


def rigid_flow(
    projection: np.ndarray, inverse_depth: np.ndarray, corner: tuple[int, int] = (0, 0), cell: int = CELL
) -> np.ndarray:
    """h×w×2 pixels, at each cell's first pixel."""
    flow = np.empty((*inverse_depth.shape, 2), np.float32)
    _reproject(projection, inverse_depth, *corner, cell, flow.reshape(len(flow), -1))
    return flow


def enlarged(flow: np.ndarray, camera: Camera, cell: int = 1) -> np.ndarray:
    """For cells of half the side, which is then `cell`. It is interpolated within a surface, never across an edge.

    It is rounded, as its low bits are noise, and would be most of a compressed bag.
    """
    result = np.empty((-(-camera.height // cell), -(-camera.width // cell), 2), np.float32)
    _enlarge(flow.reshape(len(flow), -1), np.float32(2 * cell * MAX_SLOPE), result.reshape(len(result), -1))
    return result


@helper
def rounded(flow: np.ndarray) -> np.ndarray:
    return np.rint(flow * np.float32(STEPS)) * np.float32(1 / STEPS)


@helper
def flow_at(p: tuple, column: np.float32, row: np.float32, inverse_depth: np.float32) -> tuple[np.float32, np.float32]:
    """`p` is a reprojection, from `unpacked`."""
    scale = np.float32(1) / max(p[8] * column + p[9] * row + p[10] + p[11] * inverse_depth, np.float32(MIN_APPROACH))
    return (
        (p[0] * column + p[1] * row + p[2] + p[3] * inverse_depth) * scale - column,
        (p[4] * column + p[5] * row + p[6] + p[7] * inverse_depth) * scale - row,
    )


@helper
def unpacked(p: np.ndarray) -> tuple:
    """A 3×4 as a tuple, which stays in registers."""
    return p[0, 0], p[0, 1], p[0, 2], p[0, 3], p[1, 0], p[1, 1], p[1, 2], p[1, 3], p[2, 0], p[2, 1], p[2, 2], p[2, 3]


@kernel
def _complete(
    surface: Surface,
    on_ground: np.ndarray,
    ground_plane: np.ndarray,
    owner: np.ndarray,
    top: int,
    left: int,
    inverse_depth: np.ndarray,
    gap: np.ndarray,
) -> None:
    pixels, points, planes, one = surface.pixels, surface.points, surface.planes, np.float32(1)
    per_fx, per_fy, per_reach = np.float32(1 / surface.lens[0]), np.float32(1 / surface.lens[1]), 1 / surface.reach
    for i in range(owner.shape[0]):
        for j in range(owner.shape[1]):
            point = np.uint32(owner[i, j])
            right, below = (
                np.float32((left + j) * CELL) - pixels[point, 0],
                np.float32((top + i) * CELL) - pixels[point, 1],
            )
            gap[i, j] = reaches = np.sqrt(right * right + below * below) * np.float32(per_reach)
            right, below = right * per_fx, below * per_fy
            change = planes[point, 0] * right + planes[point, 1] * below
            if reaches > one:  # a small plane's tilt is too noisy to carry far
                if on_ground[point]:  # it goes on below the lowest beam, where its own tilt takes over
                    level = ground_plane[0] * right + ground_plane[1] * below
                    change = level + (change - level) / (reaches * reaches)
                else:
                    change /= reaches
            inverse_depth[i, j] = max(one / points[point, 2] + change, np.float32(0))


@kernel
def _reproject(
    projection: np.ndarray, inverse_depth: np.ndarray, top: int, left: int, cell: int, flow: np.ndarray
) -> None:
    p = unpacked(projection)
    for i in range(len(inverse_depth)):
        row, given, out = np.float32((top + i) * cell), inverse_depth[i], flow[i]
        for j in range(len(given)):
            out[2 * j], out[2 * j + 1] = flow_at(p, np.float32(np.int32((left + j) * cell)), row, given[j])


@kernel
def _enlarge(cells: np.ndarray, max_step: np.float32, flow: np.ndarray) -> None:
    """Rows hold both components in turn."""
    height, width = flow.shape
    for i in range(len(cells)):
        given, out = cells[i], flow[2 * i]
        for j in range(len(given) // 2 - 1):
            out[4 * j], out[4 * j + 1] = rounded(given[2 * j]), rounded(given[2 * j + 1])
            out[4 * j + 2] = _halfway(given[2 * j], given[2 * j + 2], max_step)
            out[4 * j + 3] = _halfway(given[2 * j + 1], given[2 * j + 3], max_step)
        for j in range(2 * len(given) - 4, width):
            out[j] = rounded(given[len(given) - 2 + j % 2])
        if i > 0:
            above, between = flow[2 * i - 2], flow[2 * i - 1]
            for j in range(width):
                between[j] = _halfway(above[j], out[j], max_step)
    for j in range(width * (1 - height % 2)):
        flow[height - 1, j] = flow[height - 2, j]


@helper
def _halfway(value: np.float32, following: np.float32, max_step: np.float32) -> np.float32:
    step = following - value
    return rounded(value + step * np.float32(0.5) if abs(step) < max_step else value)

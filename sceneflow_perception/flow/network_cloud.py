"""Making a real sweep look like the clouds that CamLiFlow was trained on.

Those were a fixed number of distinct points, drawn evenly over the pixels of a depth map.
"""

import math

import numpy as np
from scipy.spatial import Delaunay

from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.geometry.visibility import visible_to_camera

MIN_POINTS = 100  # fewer outline no surfaces to fill in
MAX_DEPTH = 90.0  # metres
MAX_HEIGHT, HORIZON_TILT = 1.0, math.radians(1.6)  # metres above a plane through the camera, and that plane's pitch
MARGIN = 0.05  # share of the image by which the points of a prepared cloud may lie outside it

_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
_SAME_SURFACE = 1.3  # greatest over least depth of a triangle
_LONGEST_EDGE = 0.12  # radians: a few gaps between the beams of a sparse LiDAR


def is_prepared(camera: Camera, cloud: np.ndarray, count: int) -> bool:
    """Whether a cloud already has `count` points on the image. Data sets let a few stray just past its border."""
    if len(cloud) != count or not np.isfinite(cloud).all():
        return False
    shares = (camera.project(cloud) + 0.5) / (camera.width, camera.height)
    return bool((np.abs(shares - 0.5) <= 0.5 + MARGIN).all())


def network_cloud(camera: Camera, in_view: np.ndarray, count: int) -> np.ndarray | None:
    """`count`×3 points that stand for the N×3 in view, whatever their order; None if there are too few."""
    points = _distinct(in_view)  # dual returns repeat points, which would collapse neighbourhoods
    points = _in_training_range(points[visible_to_camera(camera, points)])
    if len(points) < MIN_POINTS:
        return None
    random = np.random.default_rng(0)  # seeded afresh, so that a result depends on its own frames alone
    if len(points) < count:
        points = np.concatenate([points, _fill_in(camera, points, count - len(points), random)])
    return points[random.choice(len(points), count, replace=False)]


def thinned(points: np.ndarray, count: int) -> np.ndarray:
    """About `count` or more of N×3, whatever their order."""
    return points[_hashes(points) * _SCRAMBLE <= np.uint64((2**64 - 1) // max(1, len(points) // count))]


def _hashes(points: np.ndarray) -> np.ndarray:
    x, y, z = np.ascontiguousarray(points, np.float32).view(np.uint32).T.astype(np.uint64)
    return (x << np.uint64(32) | y) + z * _SCRAMBLE


def _distinct(points: np.ndarray) -> np.ndarray:
    """Sorted by a 64-bit hash, which is many times faster than by rows. About one sweep in 10¹⁰ loses a point to it."""
    _, firsts = np.unique(_hashes(points), return_index=True)
    return np.take(np.asarray(points, np.float32), firsts, axis=0)


def _in_training_range(points: np.ndarray) -> np.ndarray:
    """The authors' limits for a car. One that would remove most of the scene is for another rig, and is waived."""
    height = -points[:, 1] * math.cos(HORIZON_TILT) - points[:, 2] * math.sin(HORIZON_TILT)
    keep = np.ones(len(points), bool)
    for within in (points[:, 2] < MAX_DEPTH, height < MAX_HEIGHT):
        if 2 * np.count_nonzero(keep & within) > len(points):
            keep &= within
    return points[keep]


def _fill_in(camera: Camera, points: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """New points, spread evenly over the image of the surfaces between the given ones."""
    # In (x/z, y/z, 1/z) a plane stays a plane, so blends of a triangle's corners lie on its surface.
    rays = np.column_stack([points[:, :2], np.ones(len(points))]) / points[:, 2:]
    corners = rays[Delaunay(rays[:, :2], qhull_options="QJ").simplices]  # joggled, as one scan line can be collinear
    edges = corners[..., :2] - np.roll(corners[..., :2], 1, axis=1)
    on_surface = corners[..., 2].max(1) < _SAME_SURFACE * corners[..., 2].min(1)
    short = np.linalg.norm(edges, axis=-1).max(1) < _LONGEST_EDGE
    areas = np.abs(np.linalg.det(edges[:, :2])) / 2 * (on_surface & short)
    if areas.sum() * camera.fx * camera.fy >= count:  # a pixel for each new point
        chosen = corners[random.choice(len(corners), count, p=areas / areas.sum())]
        new = np.einsum("nc,ncd->nd", random.dirichlet(np.ones(3), count), chosen)
    else:
        new = rays[random.integers(len(rays), size=count)]
        new[:, :2] += random.uniform(-1, 1, (count, 2)) / (camera.fx, camera.fy)
    return (np.column_stack([new[:, :2], np.ones(count)]) / new[:, 2:]).astype(np.float32)

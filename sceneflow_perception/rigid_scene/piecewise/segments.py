"""Splitting a surface into the ground and the separate things that stand on it."""

from itertools import pairwise

import numpy as np

from sceneflow_perception.compiling import kernel
from sceneflow_perception.geometry.union_find import join, join_touching, root
from sceneflow_perception.rigid_scene.piecewise.surface import Surface

NEAR_GAP = 0.2  # metres: the voxel size at the sensor; points in touching voxels belong together
GAP_PER_METRE = 0.01  # its growth with range, as the beams spread
MAX_OBLIQUITY = 2.5  # a link between image neighbours may be this many times as long as it looks


def split(surface: Surface, chosen: np.ndarray) -> list[np.ndarray]:
    """The connected parts of the points where N bool `chosen` holds, as indices, largest first."""
    members = np.flatnonzero(chosen)
    if len(members) == 0:
        return []
    points = surface.points[members]
    distance = np.linalg.norm(points, axis=1)
    voxels_out = np.log1p(distance * (GAP_PER_METRE / NEAR_GAP)) / GAP_PER_METRE
    voxels = np.floor(points * (voxels_out / distance)[:, None]).astype(np.int64)
    keys = voxels @ np.array([1 << 40, 1 << 20, 1])
    order = np.argsort(keys)
    parent = np.arange(len(chosen))
    _connect(surface, chosen, members[order], keys[order], parent)
    roots = parent[members]
    order = np.argsort(roots, kind="stable")
    members, starts = members[order], np.flatnonzero(np.diff(roots[order], prepend=-1, append=-1)).tolist()
    return sorted((members[start:end] for start, end in pairwise(starts)), key=len, reverse=True)


@kernel
def _connect(surface: Surface, chosen: np.ndarray, members: np.ndarray, keys: np.ndarray, parent: np.ndarray) -> None:
    """Union-find over members sorted by their voxel's key. It leaves each one's root in `parent`."""
    points, neighbours = surface.points, surface.neighbours
    join_touching(parent, members, keys)
    for point in members:  # scan lines can lie further apart than voxels
        for other in neighbours[point]:
            if other >= 0 and chosen[other]:
                z, other_z = points[point, 2], points[other, 2]
                across = points[other, 0] / other_z - points[point, 0] / z
                down = points[other, 1] / other_z - points[point, 1] / z
                if abs(other_z - z) < min(MAX_OBLIQUITY * z * np.sqrt(across**2 + down**2), 0.5 + 0.01 * z):
                    join(parent, point, np.int64(other))
    for point in members:
        parent[point] = root(parent, point)

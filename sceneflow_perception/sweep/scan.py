"""A sweep, made ready for the stages that follow."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sceneflow_perception.compiling import kernel
from sceneflow_perception.errors import SceneFlowError, check_point_count
from sceneflow_perception.sweep import ground, voxels
from sceneflow_perception.sweep.clusters import Grouping
from sceneflow_perception.sweep.ground import PIT
from sceneflow_perception.sweep.neighbours import Neighbours
from sceneflow_perception.sweep.occupancy import Occupancy
from sceneflow_perception.sweep.outlines import Outlines
from sceneflow_perception.sweep.points import FROM_ABOVE, pick
from sceneflow_perception.sweep.range_image import render
from sceneflow_perception.sweep.surfels import Surfels, fit_surfels
from sceneflow_perception.sweep.things import Things, find_figures, find_things
from sceneflow_perception.threads import together

VOXEL = 0.1  # metres
MIN_RANGE, MAX_RANGE = 0.1, 1000.0  # metres; drivers put missing returns outside these
GROUND_HEIGHT = 0.2  # metres; kerbs and grass are ground
SOLE = 0.05  # metres above the ground
MIN_SENSOR_HEIGHT = 0.25  # metres
GROUND_SAMPLES = 10_000
GROUND, IGNORED = -1, -2


@dataclass(frozen=True, eq=False)
class Scan(Occupancy):
    """All but `input` is in the level frame: the LiDAR's, turned so that z is up."""

    stamp_ns: int
    input: np.ndarray
    """N×3 float32 in the LiDAR's frame, as given."""
    returns: np.ndarray
    """The input's rows that are real returns."""
    level: np.ndarray
    """4×4 rotation from the LiDAR's frame to the level frame."""
    voxel: np.ndarray
    """N: each input row's row of `points`, or GROUND, or IGNORED."""
    return_heights: np.ndarray
    """Metres above the ground, for each of `returns`."""
    soles: np.ndarray
    """The input's rows that count as ground, but may be wheels and feet."""
    sole_places: np.ndarray
    """Those points, with z = 0."""
    heights: np.ndarray
    ranges: np.ndarray
    ground: Surfels

    @cached_property
    def things(self) -> Things:
        """Only needed once this is the reference sweep, so that it can be made on the side."""
        return find_things(self.points, self.heights)

    @cached_property
    def figures(self) -> Grouping:
        return find_figures(self.points, self.heights, self.things)

    @property
    def up(self) -> np.ndarray:
        """The ground's normal in the LiDAR's frame, or the hint where no ground was seen."""
        return self.level[2, :3]

    def outlines(self, groups: Grouping) -> Outlines:
        return Outlines.of(groups, self.points, self.heights)

    def per_input(self, values: np.ndarray, ground: int, ignored: int) -> np.ndarray:
        """V values as N."""
        return np.append(values, np.array([ignored, ground], values.dtype)).take(self.voxel)


def prepare(
    stamp_ns: int, points: np.ndarray, up: np.ndarray | None = None, body_box: np.ndarray | None = None
) -> Scan:
    """`points` is N×3, and is kept. `up` is a rough direction, and `body_box` 2×3 corners to ignore, in its frame."""
    check_point_count(len(points))
    hinted, up = up is not None, np.asarray((0, 0, 1) if up is None else up, float)
    if not 0 < np.linalg.norm(up) < np.inf:
        raise SceneFlowError(f"{up} is not a direction; check the transform to the LiDAR's frame")
    up = up / np.linalg.norm(up)
    if np.ndim(points) != 2 or np.shape(points)[1] != 3:
        raise SceneFlowError(f"expected N×3 points, got an array of shape {np.shape(points)}")
    points, real = np.ascontiguousarray(points, np.float32), np.empty(len(points), bool)
    _find_returns(points.ravel(), np.zeros((2, 3), np.float32) if body_box is None else np.float32(body_box), real)
    rows = real.nonzero()[0]
    normal = ground.ground_normal(points, rows, up if hinted else None)
    level = ground.levelling(up if normal is None else normal)
    ceiling = -MIN_SENSOR_HEIGHT if normal is None else MAX_RANGE  # without a plane, only what is below can be ground
    returns = pick(points, rows, level)
    heights, rendered = together(lambda: ground.heights(returns, ceiling), lambda: render(returns))
    image, speckle = rendered
    heights[speckle], voxel = -np.inf, np.empty(len(points), np.intp)
    above = (heights > GROUND_HEIGHT).nonzero()[0]

    def standing() -> tuple[np.ndarray, Neighbours, np.ndarray, np.ndarray]:
        labels, centroids = voxels.voxelize(pick(returns, above), (VOXEL, VOXEL, 0, 0))
        tops, ranges = np.empty((2, len(centroids)), np.float32)
        _assign(rows, heights, above, labels, centroids, voxel, tops, ranges)
        return centroids, Neighbours(centroids), tops, ranges

    def lying() -> tuple[np.ndarray, np.ndarray, Surfels]:
        floor = (np.abs(heights) < GROUND_HEIGHT / 2).nonzero()[0]
        soles = ((heights > SOLE) & (heights <= GROUND_HEIGHT)).nonzero()[0]
        floor = pick(returns, floor[:: len(floor) // GROUND_SAMPLES + 1].copy())
        return rows.take(soles), pick(returns, soles, FROM_ABOVE), fit_surfels(floor, ground=True)

    (centroids, neighbours, tops, ranges), (soles, places, floor) = together(standing, lying)
    by_row = stamp_ns, points, rows, level, voxel, heights, soles, places
    return Scan(centroids, neighbours, image, *by_row, tops, ranges, floor)


def landmarks(scan: Scan) -> np.ndarray:
    """N bool: the input's rows that are no part of what could be a person."""
    return scan.per_input(~scan.things.person_sized.take(scan.things.cluster_of), True, False)


@kernel
def _find_returns(flat: np.ndarray, box: np.ndarray, real: np.ndarray) -> None:
    """Those that are real, and from outside the box."""
    for i in range(len(real)):
        x, y, z = flat[3 * i], flat[3 * i + 1], flat[3 * i + 2]
        outside = (
            (x < box[0, 0]) | (y < box[0, 1]) | (z < box[0, 2]) | (x > box[1, 0]) | (y > box[1, 1]) | (z > box[1, 2])
        )
        squared = x * x + y * y + z * z
        real[i] = outside & (squared > np.float32(MIN_RANGE**2)) & (squared < np.float32(MAX_RANGE**2))


@kernel
def _assign(
    rows: np.ndarray,
    heights: np.ndarray,
    above: np.ndarray,
    labels: np.ndarray,
    centroids: np.ndarray,
    voxel: np.ndarray,
    tops: np.ndarray,
    ranges: np.ndarray,
) -> None:
    """Each input row's `voxel`, and each voxel's height and range."""
    u = np.uint64
    for i in range(len(voxel)):
        voxel[i] = IGNORED
    for i in range(len(rows)):
        voxel[u(rows[i])] = IGNORED if heights[i] < -PIT else GROUND
    for i in range(len(above)):
        voxel[u(rows[u(above[i])])], tops[u(labels[i])] = labels[i], heights[u(above[i])]
    for n in range(len(ranges)):
        ranges[n] = np.sqrt(centroids[n, 0] ** 2 + centroids[n, 1] ** 2 + centroids[n, 2] ** 2)

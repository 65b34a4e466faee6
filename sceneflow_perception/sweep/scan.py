"""A sweep, made ready for the stages that follow."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.errors import SceneFlowError, check_point_count
from sceneflow_perception.geometry import rigid
from sceneflow_perception.sweep import ground, voxels
from sceneflow_perception.sweep.clusters import Grouping, cluster
from sceneflow_perception.sweep.neighbours import Neighbours
from sceneflow_perception.sweep.range_image import RangeImage
from sceneflow_perception.sweep.surfels import Surfels, fit_surfels
from sceneflow_perception.threads import together

VOXEL = 0.1  # metres
MIN_RANGE, MAX_RANGE = 0.1, 1000.0  # metres; drivers put missing returns outside these
GROUND_HEIGHT = 0.2  # metres; kerbs and grass are ground
MIN_SENSOR_HEIGHT = 0.25  # metres
GROUND_SAMPLES = 10_000
PERSON_WIDTH, PERSON_HEIGHT = 1.5, 2.2  # metres, at most
GROUND, IGNORED = -1, -2


@dataclass(frozen=True, eq=False)
class Scan:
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
    input_heights: np.ndarray
    """N metres above the ground."""
    points: np.ndarray
    """V×3 float32: the centroids of the voxels above the ground."""
    heights: np.ndarray
    ranges: np.ndarray
    clusters: Grouping
    cluster_of: np.ndarray
    """V: each point's position in `clusters`."""
    centres: np.ndarray
    """Of each cluster."""
    widths: np.ndarray
    """Of each cluster, seen from above."""
    person_sized: np.ndarray
    """For each cluster."""
    neighbours: Neighbours
    image: RangeImage
    surfels: Surfels
    ground: Surfels

    @property
    def up(self) -> np.ndarray:
        """The ground's normal in the LiDAR's frame, or the hint where no ground was seen."""
        return self.level[2, :3]

    def per_input(self, values: np.ndarray, ground: int, ignored: int) -> np.ndarray:
        """V values as N."""
        return np.append(values, np.array([ignored, ground], values.dtype)).take(self.voxel)


def prepare(
    stamp_ns: int, points: np.ndarray, up: np.ndarray | None = None, body_box: np.ndarray | None = None
) -> Scan:
    """`points` is N×3, `up` a rough direction and `body_box` 2×3 corners to ignore, all in the LiDAR's frame."""
    check_point_count(len(points))
    up = np.asarray((0, 0, 1) if up is None else up, float)
    if not 0 < np.linalg.norm(up) < np.inf:
        raise SceneFlowError(f"{up} is not a direction; check the transform to the LiDAR's frame")
    up = up / np.linalg.norm(up)
    if np.ndim(points) != 2 or np.shape(points)[1] != 3:
        raise SceneFlowError(f"expected N×3 points, got an array of shape {np.shape(points)}")
    points = np.array(points, np.float32, order="C")  # a copy, as the caller may fill its buffer again
    rows = _returns(points, body_box)
    returns = points.take(rows, 0)
    normal = ground.ground_normal(returns, up)
    level = ground.levelling(up if normal is None else normal)
    ceiling = -MIN_SENSOR_HEIGHT if normal is None else MAX_RANGE  # without a plane, only what is below can be ground
    returns = rigid.rotate(level, returns)
    image, heights = together(lambda: RangeImage(returns), lambda: ground.heights(returns, ceiling))
    heights[image.speckle] = -np.inf
    above, floor = np.flatnonzero(heights > GROUND_HEIGHT), np.flatnonzero(np.abs(heights) < GROUND_HEIGHT / 2)

    standing, floor = returns.take(above, 0), returns.take(floor[:: len(floor) // GROUND_SAMPLES + 1], 0)
    labels, count = voxels.voxelize(standing / np.float32(VOXEL))
    voxel, input_heights = np.full(len(points), IGNORED, np.int32), np.zeros(len(points), np.float32)
    voxel[rows[heights > -ground.PIT]], input_heights[rows] = GROUND, heights
    voxel[rows[above]] = labels
    centroids, heights = voxels.means(standing, labels, count), voxels.means(heights[above, None], labels, count)[:, 0]

    clusters, surfaces = together(
        lambda: cluster(centroids, np.arange(count)),
        lambda: (Neighbours(centroids), fit_surfels(centroids, ground=False), fit_surfels(floor, ground=True)),
    )
    neighbours, surfels, ground_surfels = surfaces
    cluster_of = np.empty(count, np.int32)
    cluster_of[clusters.rows] = clusters.owners
    widths = np.hypot(clusters.extent(centroids[:, 0]), clusters.extent(centroids[:, 1]))
    return Scan(
        stamp_ns=stamp_ns,
        input=points,
        returns=rows,
        level=level,
        voxel=voxel,
        input_heights=input_heights,
        points=centroids,
        heights=heights,
        ranges=np.sqrt(_squared_norms(centroids)),
        clusters=clusters,
        cluster_of=cluster_of,
        centres=voxels.means(centroids, cluster_of, len(clusters)),
        widths=widths,
        person_sized=(widths < PERSON_WIDTH) & (clusters.reduce(np.maximum, heights) < PERSON_HEIGHT),
        neighbours=neighbours,
        image=image,
        surfels=surfels,
        ground=ground_surfels,
    )


def landmarks(scan: Scan) -> np.ndarray:
    """N bool: the input's rows that are no part of what could be a person."""
    return scan.per_input(~scan.person_sized.take(scan.cluster_of), True, False)


def _returns(points: np.ndarray, body_box: np.ndarray | None) -> np.ndarray:
    """The rows that are real returns from something other than the robot."""
    squared = _squared_norms(points)
    real = (squared > MIN_RANGE**2) & (squared < MAX_RANGE**2)
    if body_box is not None:
        real &= np.any([(x < low) | (x > high) for x, low, high in zip(points.T, *body_box, strict=True)], axis=0)
    return np.flatnonzero(real)


def _squared_norms(points: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        x, y, z = np.square(points).T
        return x + y + z

"""A sweep, made ready for the stages that follow."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sceneflow_perception.compiling import kernel
from sceneflow_perception.errors import SceneFlowError, check_point_count
from sceneflow_perception.geometry import rigid
from sceneflow_perception.sweep import ground, voxels
from sceneflow_perception.sweep.clusters import Grouping
from sceneflow_perception.sweep.neighbours import Neighbours
from sceneflow_perception.sweep.range_image import RangeImage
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
    return_heights: np.ndarray
    """Metres above the ground, for each of `returns`."""
    soles: np.ndarray
    """The input's rows that count as ground, but may be wheels and feet."""
    sole_places: np.ndarray
    """Those points, with z = 0."""
    points: np.ndarray
    """V×3 float32: the centroids of the voxels above the ground."""
    heights: np.ndarray
    ranges: np.ndarray
    neighbours: Neighbours
    image: RangeImage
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

    def per_input(self, values: np.ndarray, ground: int, ignored: int) -> np.ndarray:
        """V values as N."""
        return np.append(values, np.array([ignored, ground], values.dtype)).take(self.voxel)


def prepare(
    stamp_ns: int, points: np.ndarray, up: np.ndarray | None = None, body_box: np.ndarray | None = None
) -> Scan:
    """`points` is N×3, `up` a rough direction and `body_box` 2×3 corners to ignore, all in the LiDAR's frame."""
    check_point_count(len(points))
    hinted, up = up is not None, np.asarray((0, 0, 1) if up is None else up, float)
    if not 0 < np.linalg.norm(up) < np.inf:
        raise SceneFlowError(f"{up} is not a direction; check the transform to the LiDAR's frame")
    up = up / np.linalg.norm(up)
    if np.ndim(points) != 2 or np.shape(points)[1] != 3:
        raise SceneFlowError(f"expected N×3 points, got an array of shape {np.shape(points)}")
    points = np.array(points, np.float32, order="C")  # a copy, as the caller may fill its buffer again
    rows, returns = np.empty(len(points), np.intp), np.empty_like(points)
    count = _keep_returns(points, np.zeros((2, 3)) if body_box is None else np.array(body_box, float), rows, returns)
    rows, returns = rows[:count], returns[:count]
    normal = ground.ground_normal(returns, up if hinted else None)
    level = ground.levelling(up if normal is None else normal)
    ceiling = -MIN_SENSOR_HEIGHT if normal is None else MAX_RANGE  # without a plane, only what is below can be ground
    returns = rigid.rotate(level, returns)
    image, heights = together(lambda: RangeImage(returns), lambda: ground.heights(returns, ceiling))
    heights[image.speckle] = -np.inf
    above, voxel = (heights > GROUND_HEIGHT).nonzero()[0], np.full(len(points), IGNORED, np.intp)

    def standing() -> tuple[np.ndarray, np.ndarray, np.ndarray, Neighbours]:
        chosen = returns.take(above, 0)
        labels, count = voxels.voxelize(chosen, (VOXEL, VOXEL, 0, 0))
        centroids, voxel_heights = voxels.means(chosen, labels, count), np.empty(count, np.float32)
        voxel_heights[labels] = heights.take(above)
        return labels, centroids, voxel_heights, Neighbours(centroids)

    def lying() -> tuple[np.ndarray, np.ndarray, Surfels]:
        voxel[rows] = GROUND
        voxel[rows[heights < -ground.PIT]] = IGNORED
        floor = (np.abs(heights) < GROUND_HEIGHT / 2).nonzero()[0]
        soles = ((heights > SOLE) & (heights <= GROUND_HEIGHT)).nonzero()[0]
        places = returns.take(soles, 0)
        places[:, 2] = 0
        floor = returns.take(floor[:: len(floor) // GROUND_SAMPLES + 1], 0)
        return rows.take(soles), places, fit_surfels(floor, ground=True)

    upright, low = together(standing, lying)
    (labels, centroids, tops, neighbours), (soles, places, floor) = upright, low
    voxel[rows.take(above)], ranges = labels, np.sqrt(sum(np.square(centroids).T))
    by_row = stamp_ns, points, rows, level, voxel, heights, soles, places
    return Scan(*by_row, centroids, tops, ranges, neighbours, image, floor)


def landmarks(scan: Scan) -> np.ndarray:
    """N bool: the input's rows that are no part of what could be a person."""
    return scan.per_input(~scan.things.person_sized.take(scan.things.cluster_of), True, False)


@kernel
def _keep_returns(points: np.ndarray, box: np.ndarray, rows: np.ndarray, returns: np.ndarray) -> int:
    """Those that are real, and from outside the box."""
    count = 0
    for i in range(len(points)):
        x, y, z = returns[count, 0], returns[count, 1], returns[count, 2] = points[i, 0], points[i, 1], points[i, 2]
        inside = box[0, 0] <= x <= box[1, 0] and box[0, 1] <= y <= box[1, 1] and box[0, 2] <= z <= box[1, 2]
        rows[count], squared = i, x * x + y * y + z * z
        count += (squared > MIN_RANGE**2) & (squared < MAX_RANGE**2) & (not inside)
    return count

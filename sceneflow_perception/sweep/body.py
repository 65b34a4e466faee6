"""The robot's own body: what stays in place around the sensor while the world goes by."""

import numpy as np

from sceneflow_perception.sweep.clusters import Grouping
from sceneflow_perception.sweep.points import pick
from sceneflow_perception.sweep.scan import VOXEL, Scan

REACH = 3.0  # metres from the sensor
ARMS_LENGTH = 0.8  # metres; something further away that is upright, or on the ground, is only keeping pace
BONNET = 0.5  # metres from top to bottom
CLEARANCE = 0.35  # metres above the ground
RATTLE = 0.06  # metres
TRAVEL = 0.3  # metres that a place must ride along to be learned, and twice that the most it is remembered for
FORGETTING = 0.02  # of the distance travelled without it
SIDE = round(2 * REACH / VOXEL)


class Body:
    def __init__(self) -> None:
        self._odometer, self._learned = 0.0, False
        self._expiry = np.zeros(SIDE**3)  # for each voxel of the LiDAR's frame, the reading at which it is forgotten

    def held(self, scan: Scan) -> np.ndarray:
        """The rows of its points that lie in what has been learned."""
        if not self._learned:
            return np.empty(0, np.intp)
        rows = (scan.ranges < REACH).nonzero()[0]
        return rows[self._credit(_cells(scan, rows)) >= TRAVEL]

    def recognise(self, scan: Scan, following: Scan, motion: np.ndarray) -> np.ndarray:
        """V bool: what is learned, and what this 4×4 ego-motion carried too far to be at rest."""
        (rows, carried), result = _carried(scan, following, motion), np.zeros(len(scan.points), bool)
        result[self.held(scan)] = result[rows[carried > 2 * RATTLE]] = True
        return result

    def learn(self, scan: Scan, following: Scan, motion: np.ndarray) -> None:
        rows, carried = _carried(scan, following, motion)
        self._odometer += float(np.linalg.norm(motion[:3, 3]))
        if (moved := carried > RATTLE / 3).any():
            cells, self._learned = _cells(scan, rows[moved]), True
            self._expiry[cells] = (
                self._odometer + np.minimum(self._credit(cells) + carried[moved], 2 * TRAVEL) / FORGETTING
            )

    def _credit(self, cells: np.ndarray) -> np.ndarray:
        """The metres that these voxels rode along, less what has been forgotten since."""
        return np.maximum(self._expiry[cells] - self._odometer, 0) * FORGETTING


def within_reach(scan: Scan) -> Grouping:
    """The clusters that could be parts of the robot."""
    things, shape = scan.things, scan.things.outlines
    near = things.count(scan.ranges < REACH) == things.clusters.sizes
    flat = (shape.bottoms > CLEARANCE) & (shape.spans[:, 2] < BONNET)
    return things.clusters.where(near & (flat | (things.count(scan.ranges < ARMS_LENGTH) > 0)))


def _carried(scan: Scan, following: Scan, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(the rows of the clusters that stayed in place around the sensor, the metres that each of those moved)."""
    if not len(near := within_reach(scan)):
        return near.rows, np.empty(0)
    stayed = following.neighbours.covers(pick(scan.points, near.rows, following.level @ scan.level.T), RATTLE)
    rows = near.where(near.in_order.mean(stayed) > 0.5).rows
    return rows, np.linalg.norm(pick(scan.points, rows, (motion - np.eye(4)) @ scan.level.T), axis=1)


def _cells(scan: Scan, rows: np.ndarray) -> np.ndarray:
    cells = ((pick(scan.points, rows, scan.level.T) + REACH) / VOXEL).astype(np.intp)
    return np.ravel_multi_index(tuple(cells.T), (SIDE,) * 3, mode="clip")

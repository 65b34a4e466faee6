"""The robot's own body: what stays in place around the sensor while the world goes by."""

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.sweep.scan import VOXEL, Scan

REACH = 3.0  # metres from the sensor
ARMS_LENGTH = 0.8  # metres; something further away that is upright, or on the ground, is only keeping pace
BONNET = 0.5  # metres from top to bottom
CLEARANCE = 0.35  # metres above the ground
RATTLE = 0.06  # metres
TRAVEL = 0.3  # metres that a place must ride along to be learned, and twice that the most it is remembered for
FORGETTING = 0.02  # of the distance travelled without it
SIDE = round(2 * REACH / VOXEL)


def within_reach(scan: Scan) -> np.ndarray:
    """For each cluster, whether it could be a part of the robot."""
    result = np.einsum("ij,ij->i", scan.things.centres, scan.things.centres) < REACH**2
    near = scan.things.clusters.select(np.flatnonzero(result))
    flat = (near.reduce(np.minimum, scan.heights) > CLEARANCE) & (near.extent(scan.points[:, 2]) < BONNET)
    attached = flat | (near.reduce(np.minimum, scan.ranges) < ARMS_LENGTH)
    result[result] = attached & (near.reduce(np.maximum, scan.ranges) < REACH)
    return result


class Body:
    def __init__(self) -> None:
        self._odometer, self._learned = 0.0, False
        self._expiry = np.zeros(SIDE**3)  # for each voxel of the LiDAR's frame, the reading at which it is forgotten

    def holds(self, scan: Scan) -> np.ndarray:
        """V bool."""
        held = scan.ranges < REACH * self._learned
        if self._learned:
            held[held] = self._credit(_cells(scan, held)) >= TRAVEL
        return held

    def recognise(self, scan: Scan, following: Scan, motion: np.ndarray) -> np.ndarray:
        """V bool: what is learned, and what this 4×4 ego-motion carried too far to be at rest."""
        return self.holds(scan) | (_carried(scan, following, motion) > 2 * RATTLE)

    def learn(self, scan: Scan, following: Scan, motion: np.ndarray) -> None:
        carried = _carried(scan, following, motion)
        rows = carried > RATTLE / 3
        self._odometer += float(np.linalg.norm(motion[:3, 3]))
        cells = _cells(scan, rows)
        self._expiry[cells] = self._odometer + np.minimum(self._credit(cells) + carried[rows], 2 * TRAVEL) / FORGETTING
        self._learned |= bool(len(cells))

    def _credit(self, cells: np.ndarray) -> np.ndarray:
        """The metres that these voxels rode along, less what has been forgotten since."""
        return np.maximum(self._expiry[cells] - self._odometer, 0) * FORGETTING


def _carried(scan: Scan, following: Scan, motion: np.ndarray) -> np.ndarray:
    """V metres that the points of clusters which stayed in place around the sensor moved; 0 for the others."""
    carried = np.zeros(len(scan.points), np.float32)
    near = scan.things.clusters.select(np.flatnonzero(within_reach(scan)))
    if len(near):
        points = rigid.rotate(scan.level.T, scan.points[near.rows])
        stayed = following.neighbours.covers(rigid.rotate(following.level, points), RATTLE)
        riding = np.add.reduceat(stayed, near.starts, dtype=int) > near.sizes / 2
        carried[near.rows] = np.linalg.norm(rigid.apply(motion, points) - points, axis=1) * riding[near.owners]
    return carried


def _cells(scan: Scan, rows: np.ndarray) -> np.ndarray:
    cells = ((rigid.rotate(scan.level.T, scan.points.compress(rows, 0)) + REACH) / VOXEL).astype(np.intp)
    return np.ravel_multi_index(tuple(cells.T), (SIDE,) * 3, mode="clip")

"""Where the rigid scene leaves a network something to add: on movers, and on what has no verdict and could move."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception import sweep
from sceneflow_perception.estimators.cameras import ImagePair
from sceneflow_perception.estimators.keyframe import Keyframe
from sceneflow_perception.frames import MOVING, STATIC
from sceneflow_perception.geometry import rigid

MAX_HEIGHT = 2.0  # metres; what is undecided above is foliage, or has a lower part too
GRID, MIN_VOXELS = 1.5, 5  # metres, and the undecided voxels over such a square that are more than stray ones


@dataclass(frozen=True, eq=False)
class Doubts:
    points: np.ndarray
    """N×3 in one sweep's frame."""
    velocities: np.ndarray
    """N×3 m/s over the ground; zero where unknown."""

    @classmethod
    def of(cls, reference: Keyframe, scene: sweep.RigidScene) -> "Doubts":
        scan = reference.scan
        assert scan is not None
        rows = np.flatnonzero(scene.verdicts != STATIC)
        rows = rows[(scan.voxel[rows] >= 0) & ~scene.body[rows]]
        voxels, firsts = np.unique(scan.voxel[rows], return_index=True)
        rows = rows[firsts]
        kept = scene.verdicts[rows] == MOVING
        undecided = np.flatnonzero(~kept & (scan.heights[voxels] < MAX_HEIGHT))
        columns = np.floor(scan.points[voxels[undecided]] / GRID)
        _, column, counts = np.unique(columns[:, 0] + 1j * columns[:, 1], return_inverse=True, return_counts=True)
        kept[undecided] = counts[column] >= MIN_VOXELS
        return cls(scan.input[rows[kept]], np.nan_to_num(scene.velocities[rows[kept]]))

    def advanced(self, ego_motion: np.ndarray, dt: float) -> "Doubts":
        """In the next sweep's frame."""
        points = rigid.apply(ego_motion, self.points + self.velocities * dt)
        return Doubts(points, rigid.rotate(ego_motion, self.velocities))

    def seen_by(self, pair: ImagePair, reference: Keyframe) -> np.ndarray | None:
        """N×3 in the camera's axes: where they are in either image. None if the camera's motion does not count."""
        if pair.motion.motion is None or pair.motion.problem:
            return None
        starts = rigid.apply(pair.extrinsics, self.points)
        steps = (
            rigid.apply(pair.motion.motion, starts + rigid.rotate(pair.extrinsics, self.velocities) * pair.dt) - starts
        )
        times = (reference.since_sweep(each.frame.stamp_ns, pair.stages.name) for each in pair.exposures)
        points = np.concatenate([starts + steps * (time / pair.dt) for time in times])
        return points[pair.stages.camera.sees(points)]

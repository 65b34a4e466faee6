"""The LiDAR's poses over the last seconds, at any time between and near its sweeps."""

from collections import deque

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from sceneflow_perception.geometry import rigid

REACH_NS = 950_000_000  # to either side of a sweep: the longest interval of images, and the largest offset
_POSES = 100


class Trajectory:
    """One unbroken run of registered sweeps. Stamps are on the LiDAR's clock."""

    def __init__(self, stamp_ns: int) -> None:
        self._poses = deque([(stamp_ns, np.eye(4))], maxlen=_POSES)

    @property
    def end_ns(self) -> int:
        return self._poses[-1][0]

    def extend(self, stamp_ns: int, ego_motion: np.ndarray) -> None:
        self._poses.append((stamp_ns, self._poses[-1][1] @ rigid.invert(ego_motion)))

    def around(self, stamp_ns: int) -> "Path | None":
        """Relative to the sweep with that stamp, if it is one of these."""
        near = {at: pose for at, pose in self._poses if abs(at - stamp_ns) <= REACH_NS}
        if stamp_ns not in near or len(near) < 2:
            return None
        poses = rigid.invert(near[stamp_ns]) @ np.array(list(near.values()))
        return Path(np.array([(at - stamp_ns) / 1e9 for at in near]), poses)


class Path:
    """A spline through K×4×4 poses. Beyond its ends, the nearest interval's velocity goes on."""

    def __init__(self, seconds: np.ndarray, poses: np.ndarray) -> None:
        self._ends, knots = seconds[[0, -1]], to_vectors(poses)
        self._spline = CubicSpline(seconds, knots, bc_type="natural")
        self._velocities = (np.diff(knots, axis=0) / np.diff(seconds)[:, None])[[0, -1]]

    def beyond(self, seconds: np.ndarray) -> np.ndarray:
        """For how long each pose is extrapolated; negative before the start."""
        return seconds - seconds.clip(*self._ends)

    def poses(self, seconds: np.ndarray) -> np.ndarray:
        """T×4×4, from the LiDAR's axes at each time to those at zero."""
        beyond = self.beyond(seconds)
        vectors = self._spline(seconds - beyond) + beyond[:, None] * self._velocities[(beyond > 0).astype(int)]
        poses = np.tile(np.eye(4), (len(seconds), 1, 1))
        poses[:, :3, 3], poses[:, :3, :3] = vectors[:, :3], Rotation.from_rotvec(vectors[:, 3:]).as_matrix()
        return poses


def to_vectors(motions: np.ndarray) -> np.ndarray:
    """T×4×4 as T×6: the translation and the rotation vector."""
    return np.hstack([motions[:, :3, 3], Rotation.from_matrix(motions[:, :3, :3]).as_rotvec()])

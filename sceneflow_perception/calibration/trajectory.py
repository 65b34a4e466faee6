"""The LiDAR's poses over the last seconds, at any time between and near its sweeps."""

from collections import deque

import numpy as np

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
    """A natural cubic spline through K×4×4 poses. Beyond its ends, the nearest interval's velocity goes on.

    SciPy's would slow every start by its import.
    """

    def __init__(self, seconds: np.ndarray, poses: np.ndarray) -> None:
        self._seconds, self._knots, self._steps = seconds, to_vectors(poses), np.diff(seconds)
        steps, self._velocities = self._steps, np.diff(self._knots, axis=0) / self._steps[:, None]
        self._bends = np.zeros_like(self._knots)  # a sixth of the second derivatives
        if len(steps) > 1:
            system = np.diag(2 * (steps[:-1] + steps[1:])) + np.diag(steps[1:-1], 1) + np.diag(steps[1:-1], -1)
            self._bends[1:-1] = np.linalg.solve(system, np.diff(self._velocities, axis=0))

    def beyond(self, seconds: np.ndarray) -> np.ndarray:
        """For how long each pose is extrapolated; negative before the start."""
        return seconds - seconds.clip(self._seconds[0], self._seconds[-1])

    def poses(self, seconds: np.ndarray) -> np.ndarray:
        """T×4×4, from the LiDAR's axes at each time to those at zero."""
        at = np.searchsorted(self._seconds[1:-1], seconds)
        since, step = (seconds - self._seconds[at])[:, None], self._steps[at, None]
        share = (since / step).clip(0, 1)
        bend = (2 - share) * self._bends[at] + (1 + share) * self._bends[at + 1]
        return from_vectors(self._knots[at] + since * self._velocities[at] - share * (1 - share) * step**2 * bend)


def to_vectors(motions: np.ndarray) -> np.ndarray:
    """T×4×4 as T×6: the translation and the rotation vector, for rotations short of a half turn."""
    sines = (motions[:, [2, 0, 1], [1, 2, 0]] - motions[:, [1, 2, 0], [2, 0, 1]]) / 2
    angles = np.arctan2(np.linalg.norm(sines, axis=1), (np.trace(motions, axis1=1, axis2=2) - 2) / 2)
    return np.hstack([motions[:, :3, 3], sines / np.sinc(angles / np.pi)[:, None]])


def from_vectors(vectors: np.ndarray) -> np.ndarray:
    turns = np.linalg.norm(vectors[:, 3:], axis=1)[:, None, None] / np.pi
    cross, motions = np.cross(np.eye(3), vectors[:, None, 3:]), np.tile(np.eye(4), (len(vectors), 1, 1))
    motions[:, :3, :3] += np.sinc(turns) * cross + np.sinc(turns / 2) ** 2 / 2 * cross @ cross
    motions[:, :3, 3] = vectors[:, :3]
    return motions

"""A recording's sweeps around an instant, and the LiDAR's motion between them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.deskewing import deskewed
from sceneflow_perception.evaluation.registration import Surfaces, register_sweeps
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io.recording import Recording
from sceneflow_perception.io.seeking import LEAD_IN_NS, messages_since, seek_time
from sceneflow_perception.stream.clouds import DecodedCloud, decode_cloud
from sceneflow_perception.stream.messages import Message, frame_name, stamp_ns
from sceneflow_perception.stream.transforms import PoseHistory, TransformTree

WINDOW_NS = 1_100_000_000  # either side


@dataclass
class _Sweep:
    cloud: DecodedCloud
    pose: np.ndarray | None = None
    """4×4 to the odometry's frame."""
    step: np.ndarray | None = None
    """The ego-motion to the next sweep, by registration."""

    @cached_property
    def surfaces(self) -> Surfaces:
        return Surfaces(self.cloud.points)


class Sweeps:
    """Reads ahead of the instants that it is asked for, which must rise. It owes nothing to any estimator."""

    def __init__(self, recording: Recording, topics: Mapping[str, str], use_odometry: bool = True) -> None:
        self.topic, self._use_odometry = topics["points"], use_odometry
        self._roles = {topics[role]: role for role in ("points", "odom", "tf", "tf_static") if role in topics}
        self._recording, self._records = recording, recording.messages(set(self._roles))
        self._window: dict[int, _Sweep] = {}
        self._odometry, self._body = PoseHistory(), ""
        self._guess: np.ndarray | None = None
        self._tree = TransformTree()
        first = recording.first(self.topic)
        assert first is not None
        self.frame = frame_name(first.header.frame_id)
        self.has_odometry = any(self._pose(stamp) is not None for stamp in self.around(stamp_ns(first)))

    def around(self, stamp: int) -> list[int]:
        """The stamps of the sweeps that the other methods then know."""
        if stamp > max(self._window, default=stamp) + 2 * LEAD_IN_NS and (
            since_ns := seek_time(self._recording, (), self.topic, stamp)
        ):
            self._records = messages_since(self._recording, self._roles, self.topic, since_ns)
        while max(self._window, default=stamp) <= stamp + WINDOW_NS and (record := next(self._records, None)):
            self._add(self._roles[record.topic], record.message, stamp - WINDOW_NS)
        self._window = {each: self._window[each] for each in sorted(self._window) if each >= stamp - WINDOW_NS}
        return list(self._window)

    def points(self, stamp: int) -> np.ndarray:
        """N×3, deskewed if they carry times."""
        cloud, others = self._window[stamp].cloud, self._window.keys() - {stamp}
        if cloud.times is None or not others:
            return cloud.points
        other = min(others, key=lambda each: abs(each - stamp - 1))
        motion = self.motion(other, stamp)
        if np.isnan(motion).any():
            return cloud.points
        return deskewed(cloud.points, cloud.times, rigid.to_twist(motion, (other - stamp) / 1e9))

    def motion(self, first: int, last: int) -> np.ndarray:
        """4×4 that takes a static point from one sweep's frame to another's; NaN if that is unknown."""
        if last < first:
            return rigid.invert(self.motion(last, first))
        motion = np.eye(4)
        for pair in pairwise(stamp for stamp in self._window if first <= stamp <= last):
            motion = self._step(*pair) @ motion
        return motion

    def lookup(self, frame: str, stamp: int) -> np.ndarray:
        """4×4 from the sweeps' frame to another."""
        if (transform := self._tree.lookup(frame_name(frame), self.frame, stamp)) is None:
            known = ", ".join(self._tree.frames) or "no frames"
            raise SceneFlowError(f"TF does not lead from the sweeps' {self.frame!r} to {frame!r}; it has {known}")
        return transform

    def _add(self, role: str, message: Message, oldest: int) -> None:
        if role == "points" and stamp_ns(message) >= oldest:
            self._window[stamp_ns(message)] = _Sweep(decode_cloud(message))
        elif role == "odom":
            self._odometry.add(stamp_ns(message), message.pose.pose.position, message.pose.pose.orientation)
            self._body = frame_name(message.child_frame_id)
        for transform in getattr(message, "transforms", ()):
            self._tree.add(transform, static=role == "tf_static")

    def _pose(self, stamp: int) -> np.ndarray | None:
        sweep = self._window[stamp]
        if sweep.pose is None and self._body:
            body, mount = self._odometry.measured_at(stamp), self._tree.lookup(self._body, self.frame, stamp)
            sweep.pose = None if body is None or mount is None else body @ mount
        elif sweep.pose is None and self._use_odometry:
            sweep.pose = self._tree.odometry(self.frame, stamp)
        return sweep.pose

    def _step(self, stamp: int, next_stamp: int) -> np.ndarray:
        pose, next_pose, sweep = self._pose(stamp), self._pose(next_stamp), self._window[stamp]
        if pose is not None and next_pose is not None:
            return rigid.invert(next_pose) @ pose
        if sweep.step is None:
            sweep.step = register_sweeps(sweep.surfaces, self._window[next_stamp].surfaces, self._guess)
            self._guess = sweep.step if np.isfinite(sweep.step).all() else None
        return sweep.step

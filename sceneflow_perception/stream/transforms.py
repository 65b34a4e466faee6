"""The transform tree and odometry: poses over time, without tf2."""

import bisect
import math
import posixpath
import re
from itertools import pairwise

import numpy as np
from scipy.spatial.transform import Rotation

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.stream.messages import Message, frame_name, stamp_ns
from sceneflow_perception.timeline import is_rewind

_HISTORY = 2000  # poses per frame: two seconds at 1 kHz
_MAX_ODOMETRY_GAP_NS = 1_000_000_000
_MAX_EXTRAPOLATION_NS = 150_000_000
_FIXED_FRAME = re.compile(r"(?<![a-z])(odom|map|world|earth|utm|enu|global|camera_init)(?![a-z])", re.IGNORECASE)


def names_fixed_frame(frame: str) -> bool:
    return _FIXED_FRAME.search(posixpath.basename(frame)) is not None


class PoseHistory:
    """The recent poses of one frame. They stay plain numbers until they are asked for, which few of them are."""

    def __init__(self) -> None:
        self._stamps: list[int] = []
        self._poses: list[tuple[float, ...]] = []

    def add(self, stamp: int, position: Message, rotation: Message) -> None:
        pose = (position.x, position.y, position.z, rotation.x, rotation.y, rotation.z, rotation.w)
        if not (math.isfinite(sum(pose)) and abs(math.hypot(*pose[3:]) - 1) < 0.1):
            raise SceneFlowError("a pose is not finite, or its quaternion's length is not 1; check its publisher")
        if self._stamps and is_rewind(self._stamps[-1], stamp):
            self._stamps, self._poses = [], []
        place = slice(bisect.bisect_left(self._stamps, stamp), bisect.bisect_right(self._stamps, stamp))
        self._stamps[place], self._poses[place] = [stamp], [pose]
        del self._stamps[:-_HISTORY], self._poses[:-_HISTORY]

    def __len__(self) -> int:
        return len(self._stamps)

    def held_at(self, stamp: int) -> np.ndarray:
        """The interpolated pose; outside the history, the nearest."""
        if len(self._stamps) == 1:
            return self._matrix(0)
        stamp = min(max(stamp, self._stamps[0]), self._stamps[-1])
        return self._between(self._later_index(stamp), stamp)

    def measured_at(self, stamp: int) -> np.ndarray | None:
        """The interpolated or briefly extrapolated pose; None where the history does not tell."""
        stamps = self._stamps
        if len(stamps) < 2 or not stamps[0] - _MAX_EXTRAPOLATION_NS <= stamp <= stamps[-1] + _MAX_EXTRAPOLATION_NS:
            return None
        later = self._later_index(stamp)
        return self._between(later, stamp) if stamps[later] - stamps[later - 1] <= _MAX_ODOMETRY_GAP_NS else None

    def known_at(self, stamp: int) -> np.ndarray | None:
        """As `measured_at`, but a frame that has never moved stays where it is."""
        pose = self.measured_at(stamp)
        return self._matrix(0) if pose is None and len(set(self._poses)) == 1 else pose

    def _later_index(self, stamp: int) -> int:
        return min(max(bisect.bisect_left(self._stamps, stamp), 1), len(self._stamps) - 1)

    def _between(self, later: int, stamp: int) -> np.ndarray:
        start, begin, end = self._matrix(later - 1), self._stamps[later - 1], self._stamps[later]
        step = rigid.to_twist(rigid.invert(start) @ self._matrix(later), 1.0)
        return start @ rigid.from_twist(step, (stamp - begin) / (end - begin))

    def _matrix(self, index: int) -> np.ndarray:
        pose = self._poses[index]
        return rigid.compose(Rotation.from_quat(pose[3:]).as_matrix(), np.array(pose[:3]))


class TransformTree:
    """What /tf and /tf_static have said. A transform stays valid until a newer one replaces it."""

    def __init__(self) -> None:
        self._links: dict[str, tuple[str, PoseHistory]] = {}
        self._static: set[str] = set()

    @property
    def frames(self) -> list[str]:
        return sorted({*self._links, *(parent for parent, _ in self._links.values())})

    def add(self, transform: Message, *, static: bool) -> None:
        """Take one TransformStamped."""
        parent, child = frame_name(transform.header.frame_id), frame_name(transform.child_frame_id)
        known_parent, history = self._links.get(child, (None, PoseHistory()))
        if known_parent != parent or static:
            history = PoseHistory()
        history.add(stamp_ns(transform), transform.transform.translation, transform.transform.rotation)
        self._links[child] = parent, history
        (self._static.add if static else self._static.discard)(child)

    def lookup(self, target: str, source: str, stamp: int, *, current: bool = False) -> np.ndarray | None:
        """The 4×4 that takes points from `source` to `target`, or None if no chain joins them.

        If it must be `current`, a link that moves has to cover the stamp. Those between fixed frames need not.
        """
        from_source, from_target = self.ancestors(source), self.ancestors(target)
        common = next((frame for frame in from_source if frame in from_target), None)
        if common is None:
            return None

        def to_common(chain: list[str]) -> np.ndarray | None:
            pose = np.eye(4)
            for frame in chain[: chain.index(common)]:
                parent, history = self._links[frame]
                lasts = not current or (names_fixed_frame(frame) and names_fixed_frame(parent))
                link = history.held_at(stamp) if lasts else history.known_at(stamp)
                if link is None:
                    return None
                pose = link @ pose
            return pose

        of_target, of_source = to_common(from_target), to_common(from_source)
        return None if of_target is None or of_source is None else rigid.invert(of_target) @ of_source

    def odometry(self, frame: str, stamp: int) -> np.ndarray | None:
        """The 4×4 from a frame to `odom`, if the link below that is measured at the stamp. A held one would stand."""
        for child, parent in pairwise(self.ancestors(frame)):
            if posixpath.basename(parent) == "odom" and (pose := self._links[child][1].measured_at(stamp)) is not None:
                return pose @ self.lookup(child, frame, stamp)
        return None

    def descendants(self, frame: str) -> dict[str, bool]:
        """The frames below one, nearest first, and whether each may move against it."""
        chains = sorted((self.ancestors(child) for child in self._links if child != frame), key=len)
        return {
            chain[0]: any(link not in self._static for link in chain[: chain.index(frame)])
            for chain in chains
            if frame in chain
        }

    def ancestors(self, frame: str) -> list[str]:
        """The frame, its parent, and so on up to the root."""
        chain = [frame]
        while chain[-1] in self._links and (parent := self._links[chain[-1]][0]) not in chain:
            chain.append(parent)
        return chain

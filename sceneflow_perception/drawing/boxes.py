"""How a tracked object looks, whatever draws it: its colour, box, arrow, label and trail."""

from collections.abc import Iterable, Mapping
from itertools import combinations, product

import numpy as np

from sceneflow_perception.frames import MovingObject, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.timeline import follows

ARROW_SECONDS = 0.5  # an arrow ends where its object will be after this long
TRAIL_SECONDS = 3.0
ALARM_SECONDS = 3.0  # a sooner collision is shown
ALARM_COLOR = (255, 70, 70)

# None is near the alarm's red, or the blue of static points.
_COLORS = (
    (255, 214, 10),
    (60, 230, 110),
    (255, 120, 220),
    (40, 230, 230),
    (255, 160, 60),
    (190, 150, 255),
    (190, 245, 70),
)
_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
_EDGES = np.array([pair for pair in combinations(_CORNERS, 2) if np.count_nonzero(pair[0] != pair[1]) == 1])

Paths = Mapping[int, np.ndarray]
"""By id, K×3: where the middle of a box's bottom has been, oldest first."""


def object_color(mover: MovingObject) -> tuple[int, int, int]:
    return ALARM_COLOR if mover.time_to_collision < ALARM_SECONDS else _COLORS[mover.id % len(_COLORS)]


def object_label(mover: MovingObject, unit: str = " m/s") -> str:
    alarm = f", collision in {mover.time_to_collision:.1f} s" * (mover.time_to_collision < ALARM_SECONDS)
    return f"#{mover.id}: {np.linalg.norm(mover.velocity):.1f}{unit}{alarm}"


def by_urgency(objects: Iterable[MovingObject]) -> list[MovingObject]:
    """Those that will soon collide, and then the nearest."""
    return sorted(objects, key=lambda each: (min(each.time_to_collision, ALARM_SECONDS), np.linalg.norm(each.centre)))


def trail_lines(mover: MovingObject, trails: Paths) -> np.ndarray:
    """K×2×3."""
    path = trails.get(mover.id, np.empty((0, 3)))
    return np.stack([path[:-1], path[1:]], 1)


def box_edges(mover: MovingObject) -> np.ndarray:
    """12×2×3."""
    return mover.centre + (_EDGES * mover.size) @ mover.rotation.T


def above(mover: MovingObject, metres: float = 0.0) -> np.ndarray:
    """The point that far over the middle of the box's top."""
    return mover.centre + mover.rotation[:, 2] * (mover.size[2] / 2 + metres)


def arrow(mover: MovingObject) -> np.ndarray:
    """2×3: its start and tip."""
    return np.stack([mover.centre, mover.centre + ARROW_SECONDS * mover.velocity])


class Trails:
    """The objects' recent paths over the ground. It needs no odometry, and bridges results that it is not shown."""

    def __init__(self) -> None:
        self._paths: dict[int, np.ndarray] = {}  # K×4: a position in the cloud's frame at the last stamp, and its age
        self._stamp_ns, self._twist = 0, np.zeros(6)

    def follow(self, flow: SceneFlow, to_cloud: np.ndarray) -> Paths:
        """Take the next result, with the 4×4 from its axes to the cloud's frame. The paths are in its axes."""
        earlier = self._paths if follows(self._stamp_ns, flow.stamp_ns) else {}
        seconds, to_flow = (flow.stamp_ns - self._stamp_ns) / 1e9, rigid.invert(to_cloud)
        motion = rigid.from_twist(self._twist, seconds) if earlier else np.eye(4)
        paths = {}
        for mover in flow.objects:
            path = earlier.get(mover.id, np.empty((0, 4)))
            path = np.column_stack([rigid.apply(motion, path[:, :3]), path[:, 3] + seconds])
            foot = rigid.apply(to_cloud, above(mover, -mover.size[2]))
            paths[mover.id] = np.vstack([path[path[:, 3] <= TRAIL_SECONDS], [*foot, 0]])
        self._paths, self._stamp_ns = {}, flow.stamp_ns
        if np.isfinite(flow.ego_motion).all():
            self._paths, self._twist = paths, rigid.to_twist(to_cloud @ flow.ego_motion @ to_flow, flow.dt)
        return {name: rigid.apply(to_flow, path[:, :3]) for name, path in paths.items()}

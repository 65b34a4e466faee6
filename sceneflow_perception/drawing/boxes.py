"""How a tracked object looks, whatever draws it: its colour, box, arrow, label and trail."""

import math
from collections.abc import Iterable, Mapping, Sequence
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
_NO_STEPS = np.empty((0, 5))  # a position in the cloud's frame at the last stamp, its age, and the object's id

Paths = Mapping[int, np.ndarray]
"""By id, K×3: where the middle of a box's bottom has been, oldest first."""


def object_color(mover: MovingObject) -> tuple[int, int, int]:
    return ALARM_COLOR if mover.time_to_collision < ALARM_SECONDS else _COLORS[mover.id % len(_COLORS)]


def object_label(mover: MovingObject, unit: str = " m/s") -> str:
    alarm = f", collision in {mover.time_to_collision:.1f} s" * (mover.time_to_collision < ALARM_SECONDS)
    return f"#{mover.id}: {math.hypot(*mover.velocity):.1f}{unit}{alarm}"


def by_urgency(objects: Iterable[MovingObject]) -> list[MovingObject]:
    """Those that will soon collide, and then the nearest."""
    return sorted(objects, key=lambda each: (min(each.time_to_collision, ALARM_SECONDS), math.hypot(*each.centre)))


def trail_lines(mover: MovingObject, trails: Paths) -> np.ndarray:
    """K×2×3."""
    path = trails.get(mover.id, np.empty((0, 3)))
    return np.stack([path[:-1], path[1:]], 1)


def stacked(objects: Sequence[MovingObject]) -> MovingObject:
    """Their boxes and velocities with a leading axis of N. The three functions below keep that axis."""
    centre, velocity, size = (
        np.reshape([getattr(each, name) for each in objects], (-1, 3)) for name in ("centre", "velocity", "size")
    )
    return MovingObject(
        0, centre, velocity, np.eye(3), size, np.reshape([each.rotation for each in objects], (-1, 3, 3))
    )


def box_edges(mover: MovingObject) -> np.ndarray:
    """12×2×3."""
    axes = mover.rotation.swapaxes(-1, -2) * mover.size[..., None]
    return (mover.centre[..., None, :] + _EDGES.reshape(-1, 3) @ axes).reshape(*axes.shape[:-2], *_EDGES.shape)


def above(mover: MovingObject, metres: float | np.ndarray = 0.0) -> np.ndarray:
    """The point that far over the middle of the box's top."""
    return mover.centre + mover.rotation[..., 2] * (mover.size[..., 2] / 2 + metres)[..., None]


def arrow(mover: MovingObject) -> np.ndarray:
    """2×3: its start and tip."""
    return np.stack([mover.centre, mover.centre + ARROW_SECONDS * mover.velocity], -2)


class Trails:
    """The objects' recent paths over the ground. It needs no odometry, and bridges results that it is not shown."""

    def __init__(self) -> None:
        self._steps = _NO_STEPS
        self._stamp_ns, self._twist = 0, np.zeros(6)

    def follow(self, flow: SceneFlow, to_cloud: np.ndarray) -> Paths:
        """Take the next result, with the 4×4 from its axes to the cloud's frame. The paths are in its axes."""
        steps = self._steps if follows(self._stamp_ns, flow.stamp_ns) else _NO_STEPS
        seconds, to_flow = (flow.stamp_ns - self._stamp_ns) / 1e9, rigid.invert(to_cloud)
        ids, crowd = [each.id for each in flow.objects], stacked(flow.objects)
        steps = steps[np.isin(steps[:, 4], ids) & (steps[:, 3] + seconds <= TRAIL_SECONDS)] + (0, 0, 0, seconds, 0)
        steps[:, :3] = rigid.apply(rigid.from_twist(self._twist, seconds), steps[:, :3])
        feet = rigid.apply(to_cloud, above(crowd, -crowd.size[:, 2]))
        steps = np.vstack([steps, np.column_stack([feet, np.zeros(len(ids)), ids])])
        steps = steps[np.argsort(steps[:, 4], kind="stable")]
        self._steps, self._stamp_ns = _NO_STEPS, flow.stamp_ns
        if np.isfinite(flow.ego_motion).all():
            self._steps, self._twist = steps, rigid.to_twist(to_cloud @ flow.ego_motion @ to_flow, flow.dt)
        paths = np.split(rigid.apply(to_flow, steps[:, :3]), np.flatnonzero(np.diff(steps[:, 4])) + 1)
        return dict(zip(sorted(set(ids)), paths, strict=False))

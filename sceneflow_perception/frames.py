"""What goes into an estimator, and what comes out."""

from dataclasses import dataclass, replace

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.problems import Problem

STATIC, MOVING, UNKNOWN = 0, 1, 255
MOVING_SPEED = 0.5  # m/s over the ground; anything slower counts as static


@dataclass(frozen=True, eq=False)
class Frame:
    """The sensors' view of one instant."""

    stamp_ns: int
    image: np.ndarray
    """H×W×3 uint8, rectified RGB."""
    points: np.ndarray | None = None
    """N×3 metres in the camera's optical frame: a whole sweep or part of one."""
    pose: np.ndarray | None = None
    """4×4 from the camera's optical frame to a fixed odometry frame. It gives monocular estimators their scale."""
    point_times: np.ndarray | float | None = None
    """Seconds after the stamp at which each point, or the whole sweep, was measured. It is deskewed to the stamp."""

    def without_points(self) -> "Frame":
        return replace(self, points=np.empty((0, 3), np.float32), point_times=None)


def odometry_motion(reference: Frame, following: Frame) -> np.ndarray | None:
    """The ego-motion according to two frames' poses, if both have one."""
    if reference.pose is None or following.pose is None:
        return None
    motion = rigid.invert(following.pose) @ reference.pose
    return motion if np.isfinite(motion).all() else None


@dataclass(frozen=True, eq=False)
class MovingObject:
    """Points that move as one rigid body, in the axes of their `SceneFlow`."""

    id: int
    """What its points have in `SceneFlow.object_id`. It holds within one result."""
    centre: np.ndarray
    """Metres."""
    velocity: np.ndarray
    """Of the centre, in m/s with ego-motion removed."""
    velocity_covariance: np.ndarray
    """3×3."""


@dataclass(frozen=True, eq=False)
class SceneFlow:
    """The motion from a reference frame to the next, in the reference camera's optical frame. Unknowns are NaN."""

    stamp_ns: int
    """The reference frame's stamp."""
    dt: float
    """Seconds to the next frame."""
    optical_flow: np.ndarray
    """H×W×2 float32 pixels over `dt`, horizontal first."""
    points: np.ndarray
    """N×3 float32 metres: every LiDAR point in view, in input order, or a decimated pixel grid."""
    displacement: np.ndarray
    """N×3 float32 metres, ego-motion included: `points + displacement` is in the next camera's frame."""
    moving: np.ndarray
    """N bool, meaningful only where `velocity` is finite."""
    moving_mask: np.ndarray
    """H×W uint8 of STATIC, MOVING or UNKNOWN. It also shows movers whose depth is unknown."""
    ego_motion: np.ndarray
    """4×4 float64 that takes a static point from this frame's camera coordinates to the next's."""
    ego_covariance: np.ndarray | None = None
    """6×6 covariance of `ego_motion` as (translation in m, rotation vector in rad), where it was estimated."""
    depth: np.ndarray | None = None
    """H×W float32 metres; monocular estimators only."""
    scale_source: str = "LiDAR"
    """Where the metric scale came from."""
    object_id: np.ndarray | None = None
    """N uint32, 0 for none, where the scene was split into objects."""
    objects: tuple[MovingObject, ...] = ()
    problems: tuple[Problem, ...] = ()
    """Why parts of this result are unknown."""

    @classmethod
    def unrefined(
        cls, reference: Frame, following: Frame, optical_flow: np.ndarray, points: np.ndarray, displacement: np.ndarray
    ) -> "SceneFlow":
        """A result that does not know the ego-motion, and so cannot tell what moves."""
        return cls(
            stamp_ns=reference.stamp_ns,
            dt=(following.stamp_ns - reference.stamp_ns) / 1e9,
            optical_flow=optical_flow,
            points=points,
            displacement=displacement,
            moving=np.zeros(len(points), bool),
            moving_mask=np.full(reference.image.shape[:2], UNKNOWN, np.uint8),
            ego_motion=np.full((4, 4), np.nan),
        )

    def with_problems(self, *problems: Problem) -> "SceneFlow":
        return replace(self, problems=(*self.problems, *problems))

    @property
    def warnings(self) -> tuple[str, ...]:
        """The problems as sentences."""
        return tuple(problem.text for problem in self.problems)

    @property
    def next_stamp_ns(self) -> int:
        return self.stamp_ns + round(self.dt * 1e9)

    @property
    def velocity(self) -> np.ndarray:
        """N×3 float32 m/s with ego-motion removed, so zero for a parked car."""
        moved = rigid.apply(rigid.invert(self.ego_motion), self.points + self.displacement)
        return (moved - self.points) / np.float32(self.dt)

"""What goes into an estimator, and what comes out."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.geometry import rigid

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
    warnings: tuple[str, ...] = ()
    """Why parts of this result are unknown. Fixed sentences, so that logs and reports can count them."""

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
            moving_mask=np.full(optical_flow.shape[:2], UNKNOWN, np.uint8),
            ego_motion=np.full((4, 4), np.nan),
        )

    @property
    def next_stamp_ns(self) -> int:
        return self.stamp_ns + round(self.dt * 1e9)

    @property
    def velocity(self) -> np.ndarray:
        """N×3 float32 m/s with ego-motion removed, so zero for a parked car."""
        moved = rigid.apply(rigid.invert(self.ego_motion), self.points + self.displacement)
        return (moved - self.points) / np.float32(self.dt)

"""What goes into an estimator, and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.problems import Problem

STATIC, MOVING, UNKNOWN = 0, 1, 255


@dataclass(frozen=True, eq=False)
class CameraImage:
    """A further camera's image, taken near a frame's stamp."""

    stamp_ns: int
    image: np.ndarray
    lidar_to_camera: np.ndarray
    """4×4 from the LiDAR's frame to this camera's optical frame."""


@dataclass(frozen=True, eq=False)
class Frame:
    """The sensors' view of one instant."""

    stamp_ns: int
    image: np.ndarray | None = None
    """H×W×3 uint8, rectified RGB."""
    points: np.ndarray | None = None
    """N×3 metres in the camera's optical frame, or the LiDAR's if there is no camera: a sweep or part of one."""
    pose: np.ndarray | None = None
    """4×4 from the points' frame to a fixed odometry frame. It is a prior, and gives monocular estimators a scale."""
    point_times: np.ndarray | float | None = None
    """Seconds after the stamp at which each point, or the whole sweep, was measured. It is deskewed to the stamp."""
    lidar_to_camera: np.ndarray | None = None
    """4×4, in place of the estimator's option, for sensors that move against each other."""
    up: np.ndarray | None = None
    """A rough direction in the LiDAR's frame, whose z is the default, or for one camera alone in its optical frame."""
    other_images: Mapping[str, CameraImage] = field(default_factory=dict)
    """By the names that `Estimator.set_camera` was given."""

    @property
    def rgb(self) -> np.ndarray:
        """The image, where there must be one."""
        assert self.image is not None
        return self.image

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
    """A thing that moves, or lately did, as a box in the axes of its `SceneFlow`."""

    id: int
    """What its points have in `SceneFlow.object_id`. It lasts as long as the track."""
    centre: np.ndarray
    """Of the box, in metres."""
    velocity: np.ndarray
    """In m/s with ego-motion removed."""
    velocity_covariance: np.ndarray
    """3×3."""
    size: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """The length, width and height in metres of what has been seen of it."""
    rotation: np.ndarray = field(default_factory=lambda: np.eye(3))
    """3×3 whose columns are the box's axes: ahead, left and up."""
    age: float = 0.0
    """Seconds since it was first seen to move."""
    time_to_collision: float = np.inf
    """Seconds until the box comes within `robot_radius` of the sensor, if both keep their velocities."""

    @property
    def yaw(self) -> float:
        """Radians from the frame's x axis towards its y axis or, in an optical frame, from its z axis to the left."""
        (x, y, z), optical = self.rotation[:, 0], np.argmax(np.abs(self.rotation[:, 2])) == 1
        return float(np.arctan2(-x, z) if optical else np.arctan2(y, x))

    def transformed(self, transform: np.ndarray) -> "MovingObject":
        """In another frame, given the 4×4 to it."""
        rotation = transform[:3, :3]
        return replace(
            self,
            centre=rotation @ self.centre + transform[:3, 3],
            velocity=rotation @ self.velocity,
            velocity_covariance=rotation @ self.velocity_covariance @ rotation.T,
            rotation=rotation @ self.rotation,
        )


@dataclass(frozen=True, eq=False)
class ImageFlow:
    """The motion between two images of one camera. The fields are those of `SceneFlow`."""

    name: str
    """Of the camera; empty for the first."""
    camera: Camera
    stamp_ns: int
    dt: float
    optical_flow: np.ndarray
    moving_mask: np.ndarray
    image: np.ndarray
    next_image: np.ndarray


@dataclass(frozen=True, eq=False)
class SceneFlow:
    """The motion from a reference frame to the next, in the axes of the reference frame's points. Unknowns are NaN."""

    stamp_ns: int
    """The reference frame's stamp."""
    dt: float
    """Seconds to the next frame."""
    optical_flow: np.ndarray | None
    """H×W×2 float32 pixels over `dt`, horizontal first. Like `moving_mask`, it needs an image in both frames."""
    points: np.ndarray
    """N×3 float32 metres: the LiDAR's points of the `coverage`, in input order, or a decimated pixel grid."""
    displacement: np.ndarray
    """N×3 float32 metres, ego-motion included: `points + displacement` is in the next camera's frame."""
    moving: np.ndarray
    """N bool, meaningful only where `velocity` is finite."""
    moving_mask: np.ndarray | None
    """H×W uint8 of STATIC, MOVING or UNKNOWN. It also shows movers whose depth is unknown."""
    ego_motion: np.ndarray
    """4×4 float64 that takes a static point from this frame's camera coordinates to the next's."""
    ego_covariance: np.ndarray | None = None
    """6×6 covariance of `ego_motion` as (translation in m, rotation vector in rad), where it was estimated."""
    depth: np.ndarray | None = None
    """H×W float32 metres; monocular estimators only."""
    scale_source: str = "LiDAR"
    """Where the metric scale came from."""
    indices: np.ndarray | None = None
    """N: each point's row in the reference sweep."""
    object_id: np.ndarray | None = None
    """N uint32, 0 for none, where the scene was split into objects."""
    objects: tuple[MovingObject, ...] = ()
    image_flows: tuple[ImageFlow, ...] = ()
    """What the next frame's images complete: the further cameras' flow, and a slow first camera's."""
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
            moving_mask=np.full(reference.rgb.shape[:2], UNKNOWN, np.uint8),
            ego_motion=np.full((4, 4), np.nan),
        )

    def with_problems(self, *problems: Problem) -> "SceneFlow":
        return replace(self, problems=tuple(dict.fromkeys((*self.problems, *problems))))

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

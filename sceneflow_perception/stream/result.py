"""A scene flow together with what it takes to place it among a robot's frames."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sceneflow_perception.frames import ImageFlow, MovingObject, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.problems import Problem
from sceneflow_perception.stream.messages import Message


@dataclass(frozen=True, eq=False)
class Result:
    flow: SceneFlow
    """In the rectified camera's optical frame or, without a `camera`, in `cloud_frame`."""
    image: np.ndarray | None
    """The reference image, if the sweep has one: H×W×3 uint8, rectified RGB. Its flow may come in a later result."""
    camera: Camera | None
    camera_frame: str | None
    """The TF frame that CameraInfo names."""
    cloud_frame: str | None
    """The TF frame of the published cloud and twist: the LiDAR's, or the camera's for mono. None without a sweep."""
    camera_to_cloud: np.ndarray = field(default_factory=lambda: np.eye(4))
    """4×4 from the axes of `flow` to `cloud_frame`."""
    rectification: np.ndarray = field(default_factory=lambda: np.eye(4))
    """4×4 from `camera_frame` to the rectified camera: CameraInfo's R, then P's translation."""
    next_image: np.ndarray | None = None
    """The image that the flow leads to. Like `next_points`, it is not published."""
    next_points: np.ndarray | None = None
    """The next sweep, in the next camera's optical frame."""
    up: np.ndarray | None = None
    """A rough direction in `cloud_frame`, where TF tells it."""
    share_in_view: float | None = None
    """Of the sweep's points."""
    cloud: Message = None
    """The input PointCloud2, whose rows `flow.indices` count."""
    objects_frame: str | None = None
    """The TF frame that the objects are published in. None if TF does not lead there."""
    cloud_to_objects: np.ndarray = field(default_factory=lambda: np.eye(4))
    """4×4 from `cloud_frame` to `objects_frame`."""
    camera_name: str = ""
    """What a further camera's topics are published under; empty for the first camera."""
    companions: tuple["Result", ...] = ()
    """Results without a cloud, each under its image's stamp: the further cameras', and a slow first camera's."""
    problems: tuple[Problem, ...] = ()
    """Those of the messages, and then those of `flow`."""

    @property
    def forward(self) -> np.ndarray | None:
        """Where the camera looks, in `cloud_frame`."""
        return self.camera_to_cloud[:3, 2] if self.camera and self.cloud_frame else None

    @cached_property
    def objects(self) -> list[MovingObject]:
        """In `objects_frame`."""
        to_objects = self.cloud_to_objects @ self.camera_to_cloud
        return [each.transformed(to_objects) for each in self.flow.objects]

    @property
    def twist(self) -> np.ndarray:
        """The velocity of `cloud_frame` in its own axes: m/s, then rad/s."""
        # `ego_motion` moves the world past the camera; the camera itself moves by its inverse.
        return rigid.adjoint(self.camera_to_cloud) @ rigid.to_twist(rigid.invert(self.flow.ego_motion), self.flow.dt)


def image_result(flow: ImageFlow) -> Result:
    """A companion, still without its camera's frame."""
    none, unknown = np.empty((0, 3), np.float32), np.full((4, 4), np.nan)
    fields = SceneFlow(
        flow.stamp_ns, flow.dt, flow.optical_flow, none, none, np.empty(0, bool), flow.moving_mask, unknown
    )
    return Result(fields, flow.image, flow.camera, None, None, next_image=flow.next_image, camera_name=flow.name)

"""What every kind of ground truth gives for a result."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from sceneflow_perception.frames import SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.io.boxes import Box
from sceneflow_perception.io.late_flow import retimed
from sceneflow_perception.problems import Problem
from sceneflow_perception.stream.result import Result

SAME_TIME_NS = 1_000_000
_RETIMED = Problem("retimed", "the truth is for another interval, and was extended at constant velocity")


class View(NamedTuple):
    """What a camera sees, but for some regions of its image."""

    camera: Camera
    to_camera: np.ndarray
    ignored: tuple[np.ndarray, ...] = ()
    """Each is left, top, right and bottom."""

    def holds(self, points: np.ndarray) -> np.ndarray:
        pixels = self.camera.project(rigid.apply(self.to_camera, points))
        inside = self.camera.contains(pixels)
        for region in self.ignored:
            inside &= ~((pixels >= region[:2]) & (pixels <= region[2:])).all(1)
        return inside


@dataclass(frozen=True, eq=False)
class LabelledSweep:
    points: np.ndarray
    boxes: list[Box]
    view: View | None = None
    """Where the boxes are complete, if not all around."""
    origin: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """Where the sensor was."""

    def transformed(self, transform: np.ndarray) -> "LabelledSweep":
        view = self.view and self.view._replace(to_camera=self.view.to_camera @ rigid.invert(transform))
        boxes = [box.transformed(transform) for box in self.boxes]
        return LabelledSweep(rigid.apply(transform, self.points), boxes, view, rigid.apply(transform, self.origin))


class Labels(NamedTuple):
    flow: SceneFlow
    """NaN where unlabelled."""
    sweep: LabelledSweep | None = None
    """In the same axes, if the truth tells objects apart."""

    def transformed(self, transform: np.ndarray) -> "Labels":
        return Labels(transformed(self.flow, transform), self.sweep and self.sweep.transformed(transform))

    def retimed(self, stamp_ns: int, dt: float) -> "Labels":
        flow = self.flow
        if max(abs(flow.stamp_ns - stamp_ns), abs(flow.dt - dt) * 1e9) < SAME_TIME_NS:
            return self
        # A result's points are its sweep's, moved with the sensor alone. So are the boxes.
        lead = rigid.from_twist(rigid.to_twist(flow.ego_motion, flow.dt), (stamp_ns - flow.stamp_ns) / 1e9)
        sweep = self.sweep and self.sweep.transformed(lead)
        return Labels(retimed(flow, stamp_ns, dt).with_problems(_RETIMED), sweep)


class Truth(ABC):
    """Ask it in the order of time."""

    description: str

    def of(self, result: Result) -> Labels | None:
        """Over a result's interval, and in its axes."""
        labels = self.at(result.flow.stamp_ns, result.flow.dt)
        return labels and labels.transformed(self._to_axes_of(result))

    def at(self, stamp_ns: int, dt: float) -> Labels | None:
        """From the nearest sweep: a result may carry its image's stamp, and a stream may skip frames."""
        labels = self._nearest(stamp_ns, dt)
        return labels and labels.retimed(stamp_ns, dt)

    @abstractmethod
    def _nearest(self, stamp_ns: int, dt: float) -> Labels | None: ...

    @abstractmethod
    def _to_axes_of(self, result: Result) -> np.ndarray:
        """4×4 from the axes of the last answer of `_nearest`."""


def transformed(flow: SceneFlow, transform: np.ndarray) -> SceneFlow:
    """The points', the objects' and the sensor's motion in other axes on the same body."""
    if np.allclose(transform, np.eye(4), atol=1e-6):
        return flow
    return replace(
        flow,
        points=rigid.apply(transform, flow.points),
        displacement=rigid.rotate(transform, flow.displacement),
        ego_motion=transform @ flow.ego_motion @ rigid.invert(transform),
        ego_covariance=None,
        objects=tuple(each.transformed(transform) for each in flow.objects),
    )

"""The two exchangeable parts of an estimator, and what passes between its stages.

A `FlowSource` proposes motion. A `Scene` finds the ego-motion, and decides from the sensors what moves.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sceneflow_perception.frames import Frame, SceneFlow
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.problems import Problem
from sceneflow_perception.settings.options import Options


@dataclass(eq=False)
class Keyframe:
    """A frame with the work that depends on it alone, which all the windows that hold it share."""

    measured: Frame
    frame: Frame
    """As measured, or deskewed."""
    view: Any = None
    """From `Scene.observe`."""
    features: Any = None
    """From `FlowSource.encode`."""


Window = Sequence[Keyframe]
"""Oldest first. The motion from the last but one, the reference, to the last is wanted."""


@dataclass(frozen=True, eq=False)
class Prediction:
    """What is known of the sensor's motion before the images and sweeps are compared."""

    odometry: np.ndarray | None = None
    """The 4×4 ego-motion by the frames' poses."""
    twist: np.ndarray | None = None
    """The sensor's latest velocity."""


@dataclass(frozen=True, eq=False)
class EgoMotion:
    motion: np.ndarray | None = None
    """4×4 that takes a static point from the reference camera's coordinates to the next's."""
    seed_flow: np.ndarray | None = None
    """The optical flow, at the working resolution, from which it was sought."""
    problem: Problem | None = None
    """Why no velocities can be given."""


@dataclass(frozen=True, eq=False)
class Proposal:
    """The motion that a flow source suggests. The fields are those of `SceneFlow`."""

    optical_flow: np.ndarray
    """On the camera's pixels. Classical flow may be at the working resolution."""
    points: np.ndarray | None = None
    displacement: np.ndarray | None = None
    depth: np.ndarray | None = None
    scale_source: str = SceneFlow.scale_source
    rough: bool = False
    """Whether rigid fits are more accurate than `displacement`, which then only guides them."""
    problems: tuple[Problem, ...] = ()

    def unrefined(self, window: Window) -> SceneFlow:
        """A network's proposal as a result."""
        assert self.points is not None
        displacement = np.full_like(self.points, np.nan) if self.displacement is None else self.displacement
        flow = SceneFlow.unrefined(window[-2].frame, window[-1].frame, self.optical_flow, self.points, displacement)
        return replace(flow, depth=self.depth, scale_source=self.scale_source, problems=self.problems)


class FlowSource(ABC):
    """It keeps nothing from one window to the next."""

    gpu_path = "plain"
    """The path that runs, which is the plain one if the one asked for failed its check."""
    seeds_ego_motion = False
    """Whether the ego-motion is to be sought from its proposal, and so not before it."""

    def __init__(self, camera: Camera, options: Options, runner: Any) -> None:
        """`runner` is the loaded network's `Runner`, if there is a network."""
        self.camera, self.options = camera, options

    def encode(self, keyframe: Keyframe) -> Any:
        """The work on one frame."""
        return None

    @abstractmethod
    def propose(self, window: Window, ego_motion: EgoMotion) -> Proposal: ...


class Scene(ABC):
    """It keeps nothing from one window to the next."""

    def __init__(self, camera: Camera, options: Options) -> None:
        self.camera, self.options = camera, options

    def observe(self, frame: Frame) -> Any:
        """The work on one frame."""
        return None

    def ego_motion(self, window: Window, prediction: Prediction) -> EgoMotion:
        """What can be known of it without a proposal. For one camera that is the odometry's."""
        return EgoMotion(prediction.odometry)

    @abstractmethod
    def fit(self, window: Window, ego_motion: EgoMotion, proposal: Proposal) -> SceneFlow:
        """The scene as a static world and its movers."""

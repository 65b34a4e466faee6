"""The two exchangeable parts of an estimator, and what passes between its stages.

A `FlowSource` proposes motion. A `Scene` finds the ego-motion, and decides from the sensors what moves.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sceneflow_perception.frames import Frame, SceneFlow
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.problems import Problem
from sceneflow_perception.settings.options import Options


@dataclass(eq=False)
class Exposure:
    """One camera's image, with the sweep and `up` in its axes, and the work that all the windows that hold it share."""

    frame: Frame
    view: Any = None
    """From `Scene.observe`."""
    features: Any = None
    """From `FlowSource.encode`."""
    moved: bool = False
    """Whether the points were moved from the sweep's time to the image's."""
    doubts: np.ndarray | None = None
    """N×3 points in view, away from which the scene is known to be static. None if all of it is in doubt."""


Window = Sequence[Exposure]
"""Oldest first. The motion from the last but one, the reference, to the last is wanted."""


@dataclass(frozen=True, eq=False)
class Prediction:
    """What is known of the sensor's motion before the images are compared."""

    odometry: np.ndarray | None = None
    """The 4×4 ego-motion by the frames' poses."""
    by_sweeps: np.ndarray | None = None
    certain: bool = False
    """Whether the sweeps fix theirs in every direction."""
    in_step: bool = True
    """Whether the images span the same time as the sweeps."""
    repeated: bool = False
    """Whether the second sweep is a copy of the first."""
    landmarks: Callable[[], np.ndarray] | None = None
    """Tells for each point of the reference sweep, whether it may be taken for the world."""


@dataclass(frozen=True, eq=False)
class CameraMotion:
    motion: np.ndarray | None = None
    """4×4 that takes a static point from the reference camera's coordinates to the next's."""
    problem: Problem | None = None
    """Why this camera does not count."""
    covariance: np.ndarray | None = None
    """6×6, if the camera found the motion itself."""
    decisive: bool = False
    """Whether the camera sees most of the sweep, and this explains both sensors better than the sweeps' motion."""


@dataclass(frozen=True, eq=False)
class Expectation:
    """What the sweeps found, if anything, for each point in a camera's view."""

    velocities: np.ndarray | None = None
    labels: np.ndarray | None = None
    """These two are as in `RigidScene`."""
    heights: np.ndarray | None = None
    """Metres above the ground, of the points that a camera may yet find to move. NaN for the others."""
    settled: bool = False
    """Whether they had a memory to go by."""
    in_step: bool = True


@dataclass(frozen=True, eq=False)
class Proposal:
    """The motion that a flow source suggests. The fields are those of `SceneFlow`."""

    optical_flow: np.ndarray
    """On the camera's pixels. Where it is refined, it may be at the working resolution, and NaN in places."""
    points: np.ndarray | None = None
    displacement: np.ndarray | None = None
    depth: np.ndarray | None = None
    scale_source: str = SceneFlow.scale_source
    rough: bool = False
    """Whether rigid fits give movers sharper outlines than `optical_flow` does."""
    problems: tuple[Problem, ...] = ()

    def unrefined(self, window: Window) -> SceneFlow:
        """A network's proposal as a result."""
        assert self.points is not None
        displacement = np.full_like(self.points, np.nan) if self.displacement is None else self.displacement
        flow = SceneFlow.unrefined(window[-2].frame, window[-1].frame, self.optical_flow, self.points, displacement)
        return replace(flow, depth=self.depth, scale_source=self.scale_source, problems=self.problems)


class FlowSource:
    """It keeps nothing from one window to the next. This one proposes nothing, and leaves all to the scene."""

    gpu_path = "plain"
    """The path that runs, which is the plain one if the one asked for failed its check."""
    needs_ego_motion = False
    """Whether even its bare proposal starts from the ego-motion."""
    follows_doubts = False
    """Whether it saves work by the reference's `doubts`."""

    def __init__(self, camera: Camera, options: Options, runner: Any) -> None:
        """`runner` is the loaded network's `Runner`, if there is a network."""
        self.camera, self.options = camera, options

    def encode(self, exposure: Exposure) -> Any:
        """The work on one frame."""
        return None

    def propose(self, window: Window, ego_motion: CameraMotion) -> Proposal:
        return Proposal(np.zeros((0, 0, 2), np.float32))


class Scene(ABC):
    def __init__(self, camera: Camera, options: Options) -> None:
        self.camera, self.options = camera, options

    def forget(self) -> None:  # noqa: B027
        """Drop what is remembered of earlier windows, if anything."""

    def observe(self, frame: Frame, hidden: np.ndarray | None = None) -> Any:
        """The work on one frame. `hidden` is H×W bool: the pixels that do not show the world."""
        return None

    def ego_motion(self, window: Window, prediction: Prediction) -> CameraMotion:
        """What can be known of it without a proposal. For one camera that is the odometry's."""
        return CameraMotion(prediction.odometry)

    @abstractmethod
    def fit(self, window: Window, ego_motion: CameraMotion, proposal: Proposal, expected: Expectation) -> SceneFlow:
        """The scene as a static world and its movers."""

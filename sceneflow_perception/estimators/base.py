"""What every estimator does alike: check frames, keep a window of them, and prepare each one once."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Generic, TypeVar

import numpy as np

from sceneflow_perception.errors import SceneFlowError, check_point_count
from sceneflow_perception.estimators.window import FrameWindow
from sceneflow_perception.frames import Frame, SceneFlow
from sceneflow_perception.geometry.camera import Camera

MIN_GAP_NS = 250_000  # closer stamps are in micro- or milliseconds
MAX_COORDINATE = 1e5  # metres; more is a driver's filler for "no return", and its square may overflow

Prepared = TypeVar("Prepared")


class Estimator(ABC, Generic[Prepared]):
    """Turns a stream of frames into scene flow.

    A result depends on the frames of its window alone, so a live node that skips frames agrees with a replay.
    """

    name: ClassVar[str]
    uses_points: ClassVar[bool]
    window_size: ClassVar[int]
    """Frames per result. The reference frame is the last but one."""
    device = "cpu"
    gpu_path = "plain"
    """The path that runs, which is the plain one if the one asked for failed its check."""

    def __init__(self, camera: Camera) -> None:
        # Freeing one large block makes glibc keep freed memory, instead of faulting in every frame's arrays afresh.
        np.empty(30 << 20, np.uint8)
        self.camera = camera
        self._window = FrameWindow[Frame](self.window_size, thin=not self.uses_points)
        self._prepared: dict[Frame, Prepared] = {}

    def step(self, frame: Frame) -> SceneFlow | None:
        """Take the next frame. Returns None until there are enough frames, and again after a gap in the stamps."""
        frame = self._checked(frame)
        gap = None if self._window.last_stamp_ns is None else frame.stamp_ns - self._window.last_stamp_ns
        if gap == 0:
            raise SceneFlowError(f"two frames carry the stamp {frame.stamp_ns} ns; velocities need the time between")
        if gap is not None and 0 < gap < MIN_GAP_NS:
            raise SceneFlowError(f"two frames are only {gap} ns apart; give stamp_ns in nanoseconds")
        window = self._window.push(frame.stamp_ns, frame)
        return None if window is None else self.estimate(window)

    def estimate(self, frames: Sequence[Frame]) -> SceneFlow:
        """The result for `window_size` frames, oldest first. Work on frames of the previous call is reused."""
        known = self._prepared
        prepared = [known[frame] if frame in known else self._prepare(self._checked(frame)) for frame in frames]
        self._prepared = dict(zip(frames[1:], prepared[1:], strict=True))
        return self._estimate(prepared)

    def reset(self) -> None:
        """Forget the frames seen so far."""
        self._window.clear()
        self._prepared = {}

    @abstractmethod
    def _prepare(self, frame: Frame) -> Prepared:
        """The work that depends on one frame alone."""

    @abstractmethod
    def _estimate(self, window: Sequence[Prepared]) -> SceneFlow: ...

    def _checked(self, frame: Frame) -> Frame:
        """A valid copy of the frame, so that callers may reuse their buffers."""
        image = np.asarray(frame.image)
        expected = (self.camera.height, self.camera.width, 3)
        if image.shape != expected or image.dtype != np.uint8:
            raise SceneFlowError(f"expected a uint8 RGB image of shape {expected}, got {image.dtype} {image.shape}")
        points = None
        if self.uses_points:
            if frame.points is None:
                raise SceneFlowError(f"{self.name} needs points; pass an empty 0x3 array when the LiDAR gave none")
            if np.ndim(frame.points) != 2 or np.shape(frame.points)[1] != 3:
                raise SceneFlowError(f"expected points of shape (N, 3), got {np.shape(frame.points)}")
            check_point_count(len(frame.points))
            with np.errstate(over="ignore"):
                points = np.array(frame.points, np.float32, order="C")
            points[np.abs(points) > MAX_COORDINATE] = np.nan
        pose = None if frame.pose is None else np.array(frame.pose, np.float64)
        if pose is not None and pose.shape != (4, 4):
            raise SceneFlowError(f"expected a pose of shape (4, 4), got {pose.shape}")
        return replace(frame, stamp_ns=int(frame.stamp_ns), image=image.copy(), points=points, pose=pose)

"""A slow camera's flow comes with a later result than its image. This puts the two together again."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sceneflow_perception.frames import SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.stream.result import Result
from sceneflow_perception.timeline import follows


class LateFlows:
    """Hands results on in their order, each with the first camera's companion of its own stamp."""

    def __init__(self) -> None:
        self._waiting: deque[Result] = deque()

    def add(self, result: Result) -> list[Result]:
        """The results that have nothing more to wait for."""
        late = {each.flow.stamp_ns: each for each in result.companions if not each.camera_name}
        self._waiting.append(replace(result, companions=tuple(each for each in result.companions if each.camera_name)))
        for place, held in enumerate(list(self._waiting)):
            if companion := late.get(held.flow.stamp_ns):
                companion = replace(companion, next_points=result.next_points)
                self._waiting[place] = replace(held, companions=(companion, *held.companions))
        ready = []
        while self._waiting and not _awaits(self._waiting[0], result.flow.next_stamp_ns):
            ready.append(self._waiting.popleft())
        return ready

    def rest(self) -> list[Result]:
        rest, self._waiting = list(self._waiting), deque()
        return rest


def _awaits(result: Result, now_ns: int) -> bool:
    return result.image is not None and _with_flow(result) is None and follows(result.flow.stamp_ns, now_ns)


def _with_flow(result: Result) -> Result | None:
    own = (result, *result.companions)
    return next((each for each in own if not each.camera_name and each.flow.optical_flow is not None), None)


class ImageResult(NamedTuple):
    """A result as its first camera has it: over the interval of the images, which may span several sweeps."""

    camera: Camera
    image: np.ndarray
    optical_flow: np.ndarray
    flow: SceneFlow
    next_image: np.ndarray | None = None
    next_points: np.ndarray | None = None

    @classmethod
    def of(cls, result: Result) -> "ImageResult | None":
        """Of a result from `LateFlows`. None if it has no optical flow."""
        seen = _with_flow(result)
        if seen is None or seen.camera is None or seen.image is None or seen.flow.optical_flow is None:
            return None
        flow = result.flow if seen is result else retimed(result.flow, result.flow.stamp_ns, seen.flow.dt)
        flow = replace(flow, optical_flow=seen.flow.optical_flow, moving_mask=seen.flow.moving_mask)
        return cls(seen.camera, seen.image, seen.flow.optical_flow, flow, seen.next_image, seen.next_points)


def retimed(flow: SceneFlow, stamp_ns: int, dt: float) -> SceneFlow:
    """The points' motion over another interval, at constant velocities."""
    delay, velocity = (stamp_ns - flow.stamp_ns) / 1e9, flow.velocity
    lead, ego_motion = np.eye(4), flow.ego_motion
    if np.isfinite(ego_motion).all():
        lead, ego_motion = (rigid.from_twist(rigid.to_twist(ego_motion, flow.dt), each) for each in (delay, dt))
    points = rigid.apply(lead, flow.points + np.nan_to_num(velocity) * np.float32(delay))
    ends = rigid.apply(ego_motion, points + rigid.rotate(lead * dt, velocity))
    moved = replace(flow, stamp_ns=stamp_ns, dt=dt, points=points, displacement=ends - points, ego_motion=ego_motion)
    return replace(moved, optical_flow=None, moving_mask=None)

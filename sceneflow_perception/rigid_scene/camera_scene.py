"""The scene in the view of a camera with a LiDAR. A proposal only suggests motions; images and sweeps decide."""

from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import cv2
import numpy as np

from sceneflow_perception import timers
from sceneflow_perception.frames import Frame, SceneFlow
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.imaging import dense_flow, resize_flow
from sceneflow_perception.problems import NOT_FINITE, Problem
from sceneflow_perception.rigid_scene import repeats
from sceneflow_perception.rigid_scene.pending import PendingFit, values_of
from sceneflow_perception.rigid_scene.piecewise.bodies import Bodies
from sceneflow_perception.rigid_scene.piecewise.dense import (
    Dense,
    better_cells,
    offer_flow,
    per_cell,
    per_pixel,
    world_flow,
)
from sceneflow_perception.rigid_scene.piecewise.ego import borne_out, find_ego_motion, fits_better, polish_ego_motion
from sceneflow_perception.rigid_scene.piecewise.hints import adopt_outlines, follow_hints
from sceneflow_perception.rigid_scene.piecewise.lag import Lag
from sceneflow_perception.rigid_scene.piecewise.motion_fit import MotionFit
from sceneflow_perception.rigid_scene.piecewise.outlines import draw_movers
from sceneflow_perception.rigid_scene.piecewise.patches import match_patches
from sceneflow_perception.rigid_scene.piecewise.points import at_points
from sceneflow_perception.rigid_scene.piecewise.rigid_flow import FLOW_CELL, enlarged, rounded
from sceneflow_perception.rigid_scene.piecewise.scene import find_bodies, follow_bodies, not_at_rest, polish_bodies
from sceneflow_perception.rigid_scene.piecewise.view import View, build_view
from sceneflow_perception.rigid_scene.pnp import MIN_POINTS
from sceneflow_perception.rigid_scene.sky import find_sky
from sceneflow_perception.settings.options import Options
from sceneflow_perception.stages import CameraMotion, Expectation, Prediction, Proposal, Scene, Window
from sceneflow_perception.threads import start

MOST = 0.7  # of the sweep

BLANK_IMAGE = Problem(
    "blank_image", "the image shows no texture (dark, covered or a bare wall), so its optical flow is unknown"
)
FROZEN_IMAGE = Problem("frozen_camera", "the camera repeats one image, so its optical flow is unknown")
NO_POINTS = Problem(
    "no_points", "the LiDAR has too few points in the camera's view, so its optical flow is not refined"
)
CONTRADICTS_SWEEPS = Problem(
    "camera_contradicts",
    "the images contradict the sweeps' motion and do not count; check the extrinsics and the clocks",
)


class _World(NamedTuple):
    """By the sweeps' ego-motion."""

    motion: np.ndarray
    polished: tuple[np.ndarray, np.ndarray]
    """With its covariance."""
    dense: Dense


@dataclass(eq=False)
class _Pair:
    """Two views, and the work on them that the ego-motion and the fit share."""

    view: View
    next_view: View
    ahead: Future[_World | None] | None = None
    """It is computed while the sweeps look for movers. None if the images contradict their ego-motion."""

    @cached_property
    def free_flow(self) -> np.ndarray:
        """It needs no ego-motion and finds any mover, but costs more than all the rest."""
        with timers.stage("optical flow"):
            return dense_flow(self.view.grey, self.next_view.grey, rough=True)

    def guesses(self) -> np.ndarray:
        """The same for each cell, in a quarter of the time. It is only good for a start."""
        with timers.stage("optical flow"):
            return FLOW_CELL * dense_flow(self.view.greys[1], self.next_view.greys[1], rough=True)


class CameraScene(Scene):
    def __init__(self, camera: Camera, options: Options) -> None:
        super().__init__(camera, options)
        self.forget()

    def forget(self) -> None:
        self._pair: _Pair | None = None
        self._lag, self._trusted = Lag(), False  # whether the last images bore the sweeps' motion out

    @timers.stage("observing")
    def observe(self, frame: Frame, hidden: np.ndarray | None = None) -> View:
        return build_view(self.camera, frame, self.options.preset.working_pixels, hidden)

    @timers.stage("ego-motion")
    def ego_motion(self, window: Window, prediction: Prediction) -> CameraMotion:
        """The sweeps' motion if it is certain and rests on more than is in view. Else the camera's own."""
        view, next_view = _views(window, prediction.in_step)
        pair = self._pair = _Pair(view, next_view)
        if view.blank or next_view.blank:
            return CameraMotion(problem=BLANK_IMAGE)
        both_repeat = prediction.repeated and repeats.same_image(view.frame, next_view.frame)
        has_points = len(view.surface.points) >= MIN_POINTS
        if has_points and (both_repeat or repeats.camera_is_frozen(view, window[-1].view)):
            return CameraMotion(problem=FROZEN_IMAGE)
        if not has_points:
            return CameraMotion(problem=NO_POINTS)
        by_sweeps, sees_most = prediction.by_sweeps, _share_in_view(view) > MOST
        if by_sweeps is not None and prediction.certain and not sees_most:
            pair.ahead = start(partial(_look_ahead, view, next_view, by_sweeps, self._trusted))
            return CameraMotion(by_sweeps)
        usable = np.ones(len(view.surface.points), bool)
        if prediction.landmarks:
            usable = prediction.landmarks()[view.indices[view.surface.source]]
        motion = find_ego_motion(view, next_view, pair.free_flow, usable)
        if prediction.repeated and repeats.lidar_is_frozen(view, next_view, motion):
            return CameraMotion(problem=repeats.FROZEN_LIDAR)
        if motion is None:
            return CameraMotion()
        decisive = sees_most and by_sweeps is not None and fits_better(view, next_view, motion, by_sweeps)
        return CameraMotion(
            motion, covariance=polish_ego_motion(view, next_view, motion, np.flatnonzero(usable))[1], decisive=decisive
        )

    @timers.stage("refinement")
    def fit(self, window: Window, ego_motion: CameraMotion, proposal: Proposal, expected: Expectation) -> SceneFlow:
        """Its `objects` include those too slow to count as moving. Points that it has no finding for are unknown.

        Once the sweeps have a memory, it holds only the movers' points. Its images are ready when it is `finished`.
        """
        view, next_view = _views(window, expected.in_step)
        pair, self._pair, motion = self._pair, None, ego_motion.motion
        if pair is None or (pair.view, pair.next_view) != (view, next_view):
            pair = _Pair(view, next_view)
        problem, world = ego_motion.problem, None
        if pair.ahead and motion is not None and not problem:
            with timers.stage("optical flow"):
                world = pair.ahead.result()
            self._trusted = world is not None
            motion, problem = (world.motion, None) if world else (motion, CONTRADICTS_SWEEPS)
        problems = (*proposal.problems, *filter(None, [problem]))
        usable = proposal.displacement is not None and NOT_FINITE not in proposal.problems
        proposed = resize_flow(proposal.optical_flow, view.camera) if usable else None
        if motion is None or problem:
            flow = resize_flow(_unrefined_flow(pair, proposed, problem), self.camera)
            result = Proposal(flow, view.points, problems=problems).unrefined(window)
            return replace(result, indices=view.indices, object_id=np.zeros(len(view.points), np.uint32))

        searches = not expected.settled or expected.heights is None
        free = pair.guesses() if searches else None
        with timers.stage("optical flow"):
            dense = world.dense if world else world_flow(view, next_view, motion)
        guesses = dense.flow if free is None else free
        if proposed is not None:
            cells = per_cell(proposed)
            better = better_cells(view, next_view, cells, guesses)
            proposed, guesses = (None, guesses) if better is None else (proposed, _merged(cells, guesses, better))
        fit = MotionFit(view, next_view, guesses, motion)
        bodies = (find_bodies if searches else follow_bodies)(view, next_view, fit, motion, expected)
        polish_bodies(bodies, view, fit, expected, self.options.moving_speed)
        if proposed is not None and proposal.displacement is not None:
            follow_hints(bodies, view, proposed, proposal.displacement)
        rows = None if searches else not_at_rest(expected)
        result = at_points(view, next_view, bodies, world.polished if world else None, rows)
        if lagged := self._lag.undone(view, next_view, bodies, expected):
            view, bodies = lagged
            dense = world_flow(view, next_view, result.ego_motion)
        limbs = draw_movers(dense, view, next_view, bodies)  # on another thread, it would only fight for the GIL
        images = start(lambda: self._draw((view, next_view), bodies, dense, limbs, proposed, proposal.rough))
        return PendingFit(**values_of(result.with_problems(*problems)), images=images)

    def _draw(
        self,
        views: tuple[View, View],
        bodies: Bodies,
        dense: Dense,
        limbs: np.ndarray | None,
        proposed: np.ndarray | None,
        rough: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The optical flow and the mask. A network's flow counts where it fits and, unless `rough`, around movers."""
        (view, next_view), camera = views, self.camera
        if limbs is not None:
            match_patches(view, next_view, dense.flow, limbs, None)
        if proposed is not None:
            offer_flow(dense, view, next_view, proposed)
        cells, mask = dense.flow, dense.mask
        if view.camera != camera:  # the cells become those of the full image
            size, scale = (-(-camera.width // 2), -(-camera.height // 2)), camera.width / view.camera.width
            cells, mask = cv2.resize(cells * scale, size), cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)
        mask = per_pixel(mask, (camera.height, camera.width))
        if proposed is None or rough:
            return enlarged(cells, camera), mask
        flow = enlarged(dense.flow, view.camera)
        adopt_outlines(bodies, view, proposed, dense, flow)
        return rounded(resize_flow(flow, camera)), mask


def _look_ahead(view: View, next_view: View, by_sweeps: np.ndarray, trusted: bool) -> _World | None:
    if (motion := borne_out(view, next_view, by_sweeps, trusted)) is None:
        return None
    polished = polish_ego_motion(view, next_view, motion, view.samples)  # small errors of calibration would show
    return _World(motion, polished, world_flow(view, next_view, polished[0]))


def _unrefined_flow(pair: _Pair, proposed: np.ndarray | None, problem: Problem | None) -> np.ndarray:
    """Without an ego-motion. A saturated sky is NaN."""
    view, next_view = pair.view, pair.next_view
    if view.blank or next_view.blank or problem == FROZEN_IMAGE:
        return np.full((*view.grey.shape, 2), np.nan, np.float32)
    flow = pair.free_flow
    if proposed is not None:
        better = better_cells(view, next_view, per_cell(proposed), per_cell(flow))
        flow = flow if better is None else _merged(proposed, flow, per_pixel(better, flow.shape))
    flow[per_pixel(per_pixel(find_sky(view), view.greys[1].shape), flow.shape) > 1] = np.nan
    return flow


def _merged(flow: np.ndarray, other: np.ndarray, where: np.ndarray) -> np.ndarray:
    return cv2.copyTo(flow, where, np.array(other, order="C"))


def _share_in_view(view: View) -> float:
    sample = np.asarray(view.frame.points)[::50]
    return len(view.points) / 50 / (int(np.count_nonzero(np.abs(sample[:, 2]) > 0)) or 1)


def _views(window: Window, in_step: bool) -> tuple[View, View]:
    """A mover cannot fit both images and sweeps that span different times, so then the next sweep is left out."""
    view, next_view = (exposure.view for exposure in window)
    return view, next_view if in_step else next_view.image_alone

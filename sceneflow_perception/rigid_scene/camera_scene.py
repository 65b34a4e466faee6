"""The scene in the view of a camera with a LiDAR. A proposal only suggests motions; images and sweeps decide."""

from dataclasses import replace

import cv2
import numpy as np

from sceneflow_perception import timers
from sceneflow_perception.frames import Frame, MovingObject, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.imaging import dense_flow, resize_flow
from sceneflow_perception.problems import NOT_FINITE, Problem
from sceneflow_perception.rigid_scene import repeats
from sceneflow_perception.rigid_scene.piecewise.alignment import move
from sceneflow_perception.rigid_scene.piecewise.bodies import Bodies
from sceneflow_perception.rigid_scene.piecewise.dense import better_flow, dense_motion
from sceneflow_perception.rigid_scene.piecewise.ego import borne_out, find_ego_motion, fits_better, polish_ego_motion
from sceneflow_perception.rigid_scene.piecewise.hints import adopt_outlines, follow_hints
from sceneflow_perception.rigid_scene.piecewise.scene import find_bodies
from sceneflow_perception.rigid_scene.piecewise.view import View, build_view
from sceneflow_perception.rigid_scene.pnp import MIN_POINTS
from sceneflow_perception.rigid_scene.sky import fill_sky
from sceneflow_perception.stages import CameraMotion, Expectation, Prediction, Proposal, Scene, Window
from sceneflow_perception.threads import start, together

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


class CameraScene(Scene):
    @timers.stage("observing")
    def observe(self, frame: Frame, hidden: np.ndarray | None = None) -> View:
        return build_view(self.camera, frame, self.options.preset.working_pixels, hidden)

    @timers.stage("ego-motion")
    def ego_motion(self, window: Window, prediction: Prediction) -> CameraMotion:
        """The sweeps' motion if it is certain and rests on more than is in view. Else the camera's own."""
        view, next_view = _views(window, prediction.in_step)
        if view.blank or next_view.blank:
            return CameraMotion(problem=BLANK_IMAGE)
        both_repeat = prediction.repeated and repeats.same_image(view.frame, next_view.frame)
        has_points = len(view.surface.points) >= MIN_POINTS
        if has_points and (both_repeat or repeats.camera_is_frozen(view, window[-1].view)):
            return CameraMotion(problem=FROZEN_IMAGE)
        flow = start(lambda: _prepare_fit(view, next_view))
        if not has_points:
            return CameraMotion(None, flow, NO_POINTS)
        by_sweeps, sees_most = prediction.by_sweeps, _share_in_view(view) > MOST
        if by_sweeps is not None and prediction.certain and not sees_most:
            motion = borne_out(view, next_view, by_sweeps)
            return CameraMotion(by_sweeps, flow, CONTRADICTS_SWEEPS) if motion is None else CameraMotion(motion, flow)
        usable = np.ones(len(view.surface.points), bool)
        if prediction.landmarks:
            usable = prediction.landmarks()[view.indices[view.surface.source]]
        motion = find_ego_motion(view, next_view, flow.result(), usable)
        if prediction.repeated and repeats.lidar_is_frozen(view, next_view, motion):
            return CameraMotion(None, flow, repeats.FROZEN_LIDAR)
        if motion is None:
            return CameraMotion(None, flow)
        decisive = sees_most and by_sweeps is not None and fits_better(view, next_view, motion, by_sweeps)
        return CameraMotion(motion, flow, None, polish_ego_motion(view, next_view, motion, usable)[1], decisive)

    @timers.stage("refinement")
    def fit(self, window: Window, ego_motion: CameraMotion, proposal: Proposal, expected: Expectation) -> SceneFlow:
        """Its `objects` include those too slow to count as moving. Points that it has no finding for are unknown."""
        view, next_view = _views(window, expected.in_step)
        with timers.stage("optical flow"):
            seed = ego_motion.seed_flow
            flow = seed.result() if seed else np.full((*view.grey.shape, 2), np.nan, np.float32)
        better = None
        if seed and proposal.displacement is not None and NOT_FINITE not in proposal.problems:
            proposed = resize_flow(proposal.optical_flow, view.camera)
            better = better_flow(view, next_view, proposed, flow)
        flow = flow if better is None else better
        problems = (*proposal.problems, *filter(None, [ego_motion.problem]))
        result = Proposal(flow, view.points, problems=problems).unrefined(window)
        result = replace(result, indices=view.indices, object_id=np.zeros(len(view.points), np.uint32))
        if ego_motion.motion is None or ego_motion.problem:
            fill_sky(view, None, flow)
            return replace(result, optical_flow=resize_flow(flow, self.camera))
        bodies, covariance = find_bodies(view, next_view, flow, ego_motion.motion, expected, self.options.moving_speed)
        if better is not None and proposal.displacement is not None:
            follow_hints(bodies, view, proposal.optical_flow, proposal.displacement)
        in_image, result = together(
            lambda: dense_motion(view, next_view, bodies, flow),
            lambda: _at_points(result, view, bodies, measured=len(next_view.surface.points) >= MIN_POINTS),
        )
        dense, mask = in_image
        if better is not None and not proposal.rough:
            adopt_outlines(bodies, view, proposed, dense)
        fill_sky(view, bodies.motions[0], dense, mask)
        if view.camera != self.camera:
            mask = cv2.resize(mask, (self.camera.width, self.camera.height), interpolation=cv2.INTER_NEAREST_EXACT)
        return replace(
            result, optical_flow=resize_flow(dense, self.camera), moving_mask=mask, ego_covariance=covariance
        )


def _prepare_fit(view: View, next_view: View) -> np.ndarray:
    _ = view.layout
    return dense_flow(view.grey, next_view.grey, rough=True)


def _share_in_view(view: View) -> float:
    sample = np.asarray(view.frame.points)[::50]
    return len(view.points) / 50 / (int(np.count_nonzero(np.abs(sample).sum(1) > 0)) or 1)


def _views(window: Window, in_step: bool) -> tuple[View, View]:
    """A mover cannot fit both images and sweeps that span different times, so then the next sweep is left out."""
    view, next_view = (exposure.view for exposure in window)
    return view, next_view if in_step else next_view.image_alone


def _at_points(unknown: SceneFlow, view: View, bodies: Bodies, *, measured: bool) -> SceneFlow:
    """Each point moves with its body. Without the next sweep's range, a mover that is new here stays unknown."""
    points, ego_motion, labels = view.points, bodies.motions[0], bodies.labels_of(view.points)
    displacement = rigid.apply(ego_motion, points) - points
    displacement[(labels == 0) & ~bodies.at_rest(len(points))] = np.nan
    back, objects = rigid.invert(ego_motion), []
    for body in bodies.covariances:
        if len(members := np.flatnonzero(labels == body)) == 0:
            continue
        if not (measured or body in bodies.expected):
            displacement[members], labels[members] = np.nan, 0
            continue
        displacement[members] = move(bodies.motions[body], points[members]) - points[members]
        centre = points[members].mean(0, np.float64)
        velocity = (rigid.apply(back @ bodies.motions[body], centre) - centre) / unknown.dt
        covariance = back[:3, :3] @ bodies.covariances[body] @ back[:3, :3].T / unknown.dt**2
        objects.append(MovingObject(int(body), centre, velocity, covariance))
    return replace(
        unknown,
        displacement=displacement,
        moving=np.isin(labels, [0, *bodies.creeping], invert=True),
        ego_motion=ego_motion,
        object_id=labels.astype(np.uint32),
        objects=tuple(objects),
    )

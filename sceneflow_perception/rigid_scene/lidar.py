"""The scene of a camera with a LiDAR. A proposal only suggests motions; the images and the sweeps decide."""

from dataclasses import replace

import cv2
import numpy as np

from sceneflow_perception import timers
from sceneflow_perception.frames import STATIC, Frame, MovingObject, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.imaging import dense_flow, resize_flow
from sceneflow_perception.problems import NO_EGO_MOTION, NOT_FINITE, Problem
from sceneflow_perception.rigid_scene import repeats
from sceneflow_perception.rigid_scene.piecewise.alignment import move
from sceneflow_perception.rigid_scene.piecewise.bodies import Bodies
from sceneflow_perception.rigid_scene.piecewise.dense import better_flow, dense_motion
from sceneflow_perception.rigid_scene.piecewise.ego import find_ego_motion
from sceneflow_perception.rigid_scene.piecewise.hints import follow_hints
from sceneflow_perception.rigid_scene.piecewise.scene import find_bodies
from sceneflow_perception.rigid_scene.piecewise.view import View, build_view
from sceneflow_perception.rigid_scene.pnp import MIN_POINTS
from sceneflow_perception.stages import EgoMotion, Prediction, Proposal, Scene, Window
from sceneflow_perception.threads import together

BLANK_IMAGE = Problem(
    "blank_image", "the image shows no texture (dark, covered or a bare wall), so all motion is unknown"
)
FROZEN_IMAGE = Problem(
    "frozen_camera", "the camera repeats one image while the LiDAR sees change, so all motion is unknown"
)
FROZEN_LIDAR = Problem(
    "frozen_lidar", "the LiDAR repeats one sweep while the camera sees change, so only optical flow is known"
)
BOTH_REPEAT = Problem(
    "both_repeat", "both sensors repeat themselves exactly, which is taken for standing still; check their drivers"
)
NO_POINTS = Problem("no_points", "the LiDAR has too few points in the camera's view, so only optical flow is known")
NO_NEXT_POINTS = Problem(
    "no_next_points", "the next sweep has too few points in the camera's view, so the 3D motion of movers is unknown"
)


class LidarScene(Scene):
    @timers.stage("observing")
    def observe(self, frame: Frame) -> View:
        return build_view(self.camera, frame, self.options.preset.working_pixels)

    @timers.stage("ego-motion")
    def ego_motion(self, window: Window, prediction: Prediction) -> EgoMotion:
        view, next_view = (keyframe.view for keyframe in window)
        flow, _ = together(lambda: dense_flow(view.grey, next_view.grey, rough=True), lambda: view.layout)
        return _ego_motion_from(view, next_view, flow)

    @timers.stage("refinement")
    def fit(self, window: Window, ego_motion: EgoMotion, proposal: Proposal) -> SceneFlow:
        """Movers keep the proposal's displacement if it has an accurate one, and else get a rigid fit."""
        view, next_view = (keyframe.view for keyframe in window)
        if NOT_FINITE in proposal.problems:  # refining would pass off a broken network as a working one
            return proposal.unrefined(window)
        flow = resize_flow(proposal.optical_flow, view.camera)
        if proposal.rough and ego_motion.seed_flow is not None:
            flow = better_flow(view, next_view, flow, ego_motion.seed_flow)
        if ego_motion.motion is None and flow is not ego_motion.seed_flow:
            ego_motion = _ego_motion_from(view, next_view, flow)
        learned = proposal.displacement is not None and not proposal.rough
        if not learned:
            unrefined = Proposal(flow, view.points, problems=proposal.problems).unrefined(window)
        else:
            unrefined = proposal.unrefined(window)
        if ego_motion.motion is None or ego_motion.problem:
            return self._without_velocities(unrefined, ego_motion.problem or NO_EGO_MOTION)

        bodies, covariance = find_bodies(view, next_view, flow, ego_motion.motion, learned=learned)
        if proposal.rough and proposal.displacement is not None:
            follow_hints(bodies, view, proposal.optical_flow, proposal.displacement)
        result = self._rigid(replace(unrefined, ego_covariance=covariance), view, next_view, bodies, flow)
        if learned:
            result.displacement[result.moving] = unrefined.displacement[result.moving]
            cv2.copyTo(unrefined.optical_flow, (result.moving_mask != STATIC).view(np.uint8), result.optical_flow)
        elif len(next_view.surface.points) < MIN_POINTS:
            result.displacement[result.moving] = np.nan
            return replace(result, objects=()).with_problems(NO_NEXT_POINTS)
        both_repeat = repeats.same_sweep(view.frame, next_view.frame) and repeats.same_image(
            view.frame, next_view.frame
        )
        return result.with_problems(BOTH_REPEAT) if both_repeat else result

    def _rigid(self, unrefined: SceneFlow, view: View, next_view: View, bodies: Bodies, flow: np.ndarray) -> SceneFlow:
        """The result in which every point, and every pixel near one, moves with its body."""
        points, ego_motion = view.points, bodies.motions[0]
        (flow, mask), (labels, displacement) = together(
            lambda: dense_motion(view, next_view, bodies, flow),
            lambda: (bodies.labels_of(points), rigid.apply(ego_motion, points) - points),
        )
        if view.camera != self.camera:
            mask = cv2.resize(mask, (self.camera.width, self.camera.height), interpolation=cv2.INTER_NEAREST_EXACT)
        moving = labels > 0
        displacement[moving] = move(np.array(bodies.motions)[labels[moving]], points[moving]) - points[moving]
        return replace(
            unrefined,
            optical_flow=resize_flow(flow, self.camera),
            displacement=displacement,
            moving=moving,
            moving_mask=mask,
            ego_motion=ego_motion,
            object_id=labels.astype(np.uint32),
            objects=_objects(bodies, points[moving], labels[moving], unrefined.dt),
        )

    def _without_velocities(self, unrefined: SceneFlow, problem: Problem) -> SceneFlow:
        """What is left of a proposal: nothing that rests on a dead sensor."""
        flow, displacement = resize_flow(unrefined.optical_flow, self.camera), unrefined.displacement
        if problem in (BLANK_IMAGE, FROZEN_IMAGE):
            flow = np.full_like(flow, np.nan)
        if problem in (BLANK_IMAGE, FROZEN_IMAGE, FROZEN_LIDAR):
            displacement = np.full_like(displacement, np.nan)
        return replace(unrefined, optical_flow=flow, displacement=displacement).with_problems(problem)


def _ego_motion_from(view: View, next_view: View, flow: np.ndarray) -> EgoMotion:
    if view.blank or next_view.blank:
        return EgoMotion(None, flow, BLANK_IMAGE)
    if len(view.surface.points) < MIN_POINTS:
        return EgoMotion(None, flow, NO_POINTS)

    def meanwhile() -> bool:
        _ = view.layout
        return repeats.camera_is_frozen(view, next_view)

    motion, frozen = together(lambda: find_ego_motion(view, next_view, flow), meanwhile)
    if frozen:
        return EgoMotion(motion, flow, FROZEN_IMAGE)
    return EgoMotion(motion, flow, FROZEN_LIDAR if repeats.lidar_is_frozen(view, next_view, motion) else None)


def _objects(bodies: Bodies, points: np.ndarray, labels: np.ndarray, dt: float) -> tuple[MovingObject, ...]:
    """From the movers' N×3 points, and each one's body."""
    back, objects = rigid.invert(bodies.motions[0]), []
    for body in np.unique(labels).tolist():
        centre = points[labels == body].mean(0, np.float64)
        velocity = (rigid.apply(back @ bodies.motions[body], centre) - centre) / dt
        covariance = back[:3, :3] @ bodies.covariances[body] @ back[:3, :3].T / dt**2
        objects.append(MovingObject(body, centre, velocity, covariance))
    return tuple(objects)

"""Ego-motion, the moving/static decision and rigid flow for the static part, for every estimator that has depth."""

from dataclasses import replace

import cv2
import numpy as np

from sceneflow_perception.estimators.classical_flow import at_pixels, resize_flow
from sceneflow_perception.estimators.ego_motion import MIN_POINTS, rigid_motions, spread_in_space
from sceneflow_perception.estimators.piecewise.dense import dense_motion
from sceneflow_perception.estimators.piecewise.ego import find_ego_motion
from sceneflow_perception.estimators.piecewise.scene import bodies_of, fit_scene, move_points
from sceneflow_perception.estimators.piecewise.view import View
from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera


def refine_with_lidar(view: View, next_view: View, raw: SceneFlow) -> SceneFlow:
    if len(view.surface.points) < MIN_POINTS:
        return raw
    flow = resize_flow(raw.optical_flow, view.camera)
    ego = find_ego_motion(view, next_view, flow)
    scene = fit_scene(view, next_view, flow, ego)
    flow, mask = dense_motion(view, next_view, scene, flow)
    bodies = bodies_of(raw.points, view.surface, scene)
    return replace(
        raw,
        optical_flow=flow,
        displacement=move_points(raw.points, bodies, scene.motions) - raw.points,
        moving=bodies > 0,
        moving_mask=mask,
        ego_motion=scene.motions[0],
        ego_covariance=scene.ego_covariance,
    )


def refine_with_depth(camera: Camera, raw: SceneFlow) -> SceneFlow:
    """Refine a monocular network's result, whose depth is too rough to align images with: its flow decides."""
    assert raw.depth is not None
    known = np.flatnonzero(np.isfinite(raw.points + raw.displacement).all(1))
    motions = []
    if len(known) >= MIN_POINTS:
        voters = known[spread_in_space(raw.points[known])]
        ends = camera.project(raw.points[voters] + raw.displacement[voters])
        motions = rigid_motions(camera, raw.points[voters], ends, 1, tolerance=camera.fx * FLOW_TOLERANCE)
    if not motions:
        return replace(raw, warnings=(*raw.warnings, NO_EGO_MOTION))
    ego_motion = motions[0]

    grid = camera.pixel_grid()
    points = camera.lift(grid, raw.depth)
    rigid_flow = camera.project(rigid.apply(ego_motion, points)) - grid
    # An error in depth scales the part of the flow that the translation causes, and must not pass for motion.
    parallax = cv2.magnitude(*cv2.split(rigid_flow + grid - camera.project(rigid.rotate(ego_motion, points))))
    mismatch = cv2.magnitude(*cv2.split(raw.optical_flow - rigid_flow))
    unknown = np.isnan(mismatch)
    moves = (mismatch > camera.fx * FLOW_TOLERANCE + DEPTH_TOLERANCE * parallax).view(np.uint8)
    mask = cv2.medianBlur(moves, 5)
    mask[unknown] = UNKNOWN

    moving = np.zeros(len(raw.points), bool)
    # Motion along the line of sight leaves no trace in the flow, but shows in the network's displacement.
    static_displacement = rigid.apply(ego_motion, raw.points) - raw.points
    moving[known] = at_pixels(mask, camera.project(raw.points[known])) == MOVING
    static = np.isfinite(raw.displacement).all(1) & ~moving
    return replace(
        raw,
        optical_flow=np.where((mask == STATIC)[..., None], rigid_flow, raw.optical_flow),
        displacement=np.where(static[:, None], static_displacement, raw.displacement),
        moving=moving,
        moving_mask=mask,
        ego_motion=ego_motion,
    )


FLOW_TOLERANCE = 0.004  # radians: 3 pixels on KITTI
DEPTH_TOLERANCE = 0.25
NO_EGO_MOTION = "no single motion explains the scene, so ego-motion and velocities are unknown"

"""Ego-motion, the moving/static decision and rigid flow for the static part, for every estimator that has depth."""

from dataclasses import replace

import cv2
import numpy as np

from sceneflow_perception.estimators.classical_flow import at_pixels, resize_flow
from sceneflow_perception.estimators.ego_motion import MIN_POINTS, rigid_motions, spread_in_space
from sceneflow_perception.estimators.lidar import point_spacing
from sceneflow_perception.estimators.piecewise.alignment import move
from sceneflow_perception.estimators.piecewise.dense import better_flow, dense_motion
from sceneflow_perception.estimators.piecewise.ego import find_ego_motion
from sceneflow_perception.estimators.piecewise.hints import follow_hints
from sceneflow_perception.estimators.piecewise.scene import find_bodies
from sceneflow_perception.estimators.piecewise.stale import camera_is_frozen, lidar_is_stuck
from sceneflow_perception.estimators.piecewise.view import View
from sceneflow_perception.estimators.threads import together
from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera

BLANK_IMAGE = "the image shows no texture (dark, covered or a bare wall), so all motion is unknown"
FROZEN_IMAGE = "the camera repeats one image while the LiDAR sees change, so all motion is unknown"
STUCK_LIDAR = "the LiDAR repeats one sweep while the camera sees change, so only optical flow is known"
BOTH_REPEAT = "both sensors repeat themselves exactly, which is taken for standing still; check their drivers"
NO_POINTS = "the LiDAR has too few points in the camera's view, so only optical flow is known"
NO_NEXT_POINTS = "the next sweep has too few points in the camera's view, so the 3D motion of movers is unknown"
NO_EGO_MOTION = "the scene does not determine the sensor's own motion, so velocities are unknown"

# What a monocular network may be off by on a static scene.
FLOW_TOLERANCE = 0.004  # radians: 3 pixels on KITTI
DEPTH_TOLERANCE = 0.25  # share of the depth
SHIFT_TOLERANCE = 0.015  # metres of displacement per metre of depth


def refine_with_lidar(
    view: View, next_view: View, raw: SceneFlow, ego_motion: np.ndarray | None = None, hints: SceneFlow | None = None
) -> SceneFlow:
    """Refine a camera + LiDAR result. Movers keep its displacement where it has one, and get a rigid fit where not.

    `ego_motion` is that of `find_ego_motion`, if the caller has it already. `hints` tells which points go with a mover.
    """
    if view.blank or next_view.blank:
        return _without_motion(raw, BLANK_IMAGE)
    if len(view.surface.points) < MIN_POINTS:
        return _warned(raw, NO_POINTS)
    free_flow = resize_flow(raw.optical_flow, view.camera)

    def meanwhile() -> bool:
        _ = view.layout
        return camera_is_frozen(view, next_view)

    ego_motion, frozen = together(
        lambda: find_ego_motion(view, next_view, free_flow) if ego_motion is None else ego_motion, meanwhile
    )
    if frozen:
        return _without_motion(raw, FROZEN_IMAGE)
    if np.array_equal(view.points, next_view.points) and np.array_equal(view.grey, next_view.grey):
        raw = _warned(raw, BOTH_REPEAT)
    if lidar_is_stuck(view, next_view, ego_motion):
        return _warned(replace(raw, displacement=np.full_like(raw.displacement, np.nan)), STUCK_LIDAR)
    if ego_motion is None:
        return _warned(raw, NO_EGO_MOTION)
    learned = bool(np.isfinite(raw.displacement).any())
    bodies, covariance = find_bodies(view, next_view, free_flow, ego_motion, learned=learned)
    if hints is not None:
        follow_hints(bodies, view, hints)
    ego_motion = bodies.motions[0]
    (flow, mask), (labels, displacement) = together(
        lambda: dense_motion(view, next_view, bodies, free_flow),
        lambda: (bodies.labels_of(raw.points), rigid.apply(ego_motion, raw.points) - raw.points),
    )
    if view.camera != view.full_camera:
        flow = resize_flow(flow, view.full_camera)
        mask = cv2.resize(mask, flow.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    moving = labels > 0
    if learned:
        displacement[moving] = raw.displacement[moving]
        cv2.copyTo(raw.optical_flow, (mask != STATIC).view(np.uint8), flow)
    elif len(next_view.surface.points) < MIN_POINTS:
        displacement[moving] = np.nan
        raw = _warned(raw, NO_NEXT_POINTS)
    else:
        displacement[moving] = move(np.array(bodies.motions)[labels[moving]], raw.points[moving]) - raw.points[moving]
    return replace(
        raw,
        optical_flow=flow,
        displacement=displacement,
        moving=moving,
        moving_mask=mask,
        ego_motion=ego_motion,
        ego_covariance=covariance,
    )


def refine_rough(
    view: View, next_view: View, raw: SceneFlow, ego_motion: np.ndarray | None, classical_flow: np.ndarray
) -> SceneFlow:
    """Refine a small network's result. Rigid fits are more accurate than its motions, which only guide them."""
    flow = better_flow(view, next_view, resize_flow(raw.optical_flow, view.camera), classical_flow)
    unknown = np.full_like(raw.displacement, np.nan)
    start = replace(raw, optical_flow=resize_flow(flow, view.full_camera), displacement=unknown)
    return refine_with_lidar(view, next_view, start, ego_motion, hints=raw)


def refine_with_depth(camera: Camera, raw: SceneFlow) -> SceneFlow:
    """Refine a monocular network's result. Its depth is too rough to align images with, so its own flow decides."""
    assert raw.depth is not None
    known = np.flatnonzero(np.isfinite(raw.points + raw.displacement).all(1) & camera.sees(raw.points))
    if len(known) < MIN_POINTS:
        return _warned(raw, NO_EGO_MOTION)
    points, moved = raw.points[known], raw.points[known] + raw.displacement[known]
    voters = spread_in_space(points)
    motions = rigid_motions(camera, points[voters], camera.project(moved[voters]), 1, camera.fx * FLOW_TOLERANCE)
    if not motions:
        return _warned(raw, NO_EGO_MOTION)
    ego_motion = motions[0]

    grid = camera.pixel_grid()
    rigid_ends, ends_at_infinity = _static_ends(camera, ego_motion, grid, raw.depth)
    # An error in depth scales the part of the flow that the translation causes, and must not pass for motion.
    tolerance = camera.fx * FLOW_TOLERANCE + DEPTH_TOLERANCE * _length(rigid_ends - ends_at_infinity)
    rigid_flow = rigid_ends - grid
    mismatch = _length(raw.optical_flow - rigid_flow)
    # Motion along the line of sight leaves little trace in the flow, but shows in the displacement.
    static = rigid.apply(ego_motion, points)
    allowed = SHIFT_TOLERANCE * points[:, 2] + DEPTH_TOLERANCE * np.linalg.norm(ego_motion[:3, 3])
    pixels = camera.project(points)
    shifted = _paint(pixels, np.linalg.norm(moved - static, axis=1) > allowed, mismatch.shape)
    mask = cv2.medianBlur((mismatch > tolerance).view(np.uint8) | shifted, 5)
    mask[np.isnan(mismatch)] = UNKNOWN

    moving, displacement = np.zeros(len(raw.points), bool), raw.displacement.copy()
    moving[known] = at_pixels(mask, pixels) == MOVING
    displacement[known] = np.where(moving[known, None], moved, static) - points
    cv2.copyTo(raw.optical_flow, (mask != STATIC).view(np.uint8), rigid_flow)
    return replace(
        raw, optical_flow=rigid_flow, displacement=displacement, moving=moving, moving_mask=mask, ego_motion=ego_motion
    )


def _static_ends(
    camera: Camera, motion: np.ndarray, grid: np.ndarray, depth: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where a static world takes H×W×2 pixels: at their depth, and if they were infinitely far."""
    turn = camera.matrix @ motion[:3, :3] @ np.linalg.inv(camera.matrix)
    with_depth = np.column_stack([turn[:, :2], camera.matrix @ motion[:3, 3], turn[:, 2]])
    ends = cv2.perspectiveTransform(cv2.merge([grid, 1 / depth]), with_depth)
    ends[~(depth + motion[2, 3] > 0)] = np.nan  # unknown, or passed by the camera
    return ends, cv2.perspectiveTransform(grid, turn)


def _paint(pixels: np.ndarray, chosen: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """H×W uint8 with ones in the squares of a regular grid that hold a chosen one of its N×2 pixels."""
    image = np.zeros(shape, np.uint8)
    columns, rows = (pixels[chosen].T + 0.5).astype(np.intp)
    image[rows, columns] = 1
    side = round(point_spacing(pixels))
    return cv2.dilate(image, np.ones((side, side), np.uint8))


def _length(field: np.ndarray) -> np.ndarray:
    return cv2.magnitude(*cv2.split(field))


def _warned(result: SceneFlow, warning: str) -> SceneFlow:
    return replace(result, warnings=(*result.warnings, warning))


def _without_motion(result: SceneFlow, warning: str) -> SceneFlow:
    flow, displacement = np.full_like(result.optical_flow, np.nan), np.full_like(result.displacement, np.nan)
    return _warned(replace(result, optical_flow=flow, displacement=displacement), warning)

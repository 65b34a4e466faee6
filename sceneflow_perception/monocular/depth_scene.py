"""The scene of a monocular network. Its depth is too rough to align images with, so its own flow decides."""

from dataclasses import replace

import cv2
import numpy as np

from sceneflow_perception import timers
from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.geometry.static_flow import static_flow
from sceneflow_perception.geometry.visibility import point_spacing
from sceneflow_perception.imaging import at_pixels
from sceneflow_perception.monocular import results
from sceneflow_perception.monocular.anchoring import anchor
from sceneflow_perception.monocular.grid import PointGrid
from sceneflow_perception.problems import NO_EGO_MOTION
from sceneflow_perception.rigid_scene.pnp import MIN_POINTS, rigid_motions, spread_in_space
from sceneflow_perception.rigid_scene.repeats import camera_alone_is_frozen
from sceneflow_perception.settings.options import Options
from sceneflow_perception.stages import CameraMotion, Expectation, Proposal, Scene, Window

# What a monocular network may be off by on a static scene.
FLOW_TOLERANCE = 0.004  # radians: 3 pixels on KITTI
DEPTH_TOLERANCE = 0.25  # share of the depth
DISPLACEMENT_TOLERANCE = 0.015  # metres per metre of depth


class DepthScene(Scene):
    """The odometry, or else the camera's height, replaces the network's scale."""

    def __init__(self, camera: Camera, options: Options) -> None:
        super().__init__(camera, options)
        self._grid = PointGrid(camera, options.stride)

    @timers.stage("refinement")
    def fit(self, window: Window, ego_motion: CameraMotion, proposal: Proposal, expected: Expectation) -> SceneFlow:
        *earlier, reference, following = (exposure.frame for exposure in window)
        # A network answers frozen images too, with what it has learned to expect.
        if proposal.depth is None:
            return results.flow_only(self._grid, reference, following, None, *proposal.problems)
        if camera_alone_is_frozen(reference, following):
            return results.frozen(self._grid, reference, following)
        if any(camera_alone_is_frozen(frame, reference) for frame in earlier):
            return results.flow_only(self._grid, reference, following, None, results.FROZEN)
        refined = make_rigid(self.camera, proposal.unrefined(window))
        return anchor(refined, ego_motion.motion, self.options.camera_height or None)


def make_rigid(camera: Camera, raw: SceneFlow) -> SceneFlow:
    """Find the ego-motion in a result that has depth, and give what it explains the flow of a static world."""
    assert raw.depth is not None
    known = np.flatnonzero(np.isfinite(raw.points + raw.displacement).all(1) & camera.sees(raw.points))
    if len(known) < MIN_POINTS:
        return raw.with_problems(NO_EGO_MOTION)
    points, moved = raw.points[known], raw.points[known] + raw.displacement[known]
    samples = spread_in_space(points)
    motions = rigid_motions(camera, points[samples], camera.project(moved[samples]), 1, camera.fx * FLOW_TOLERANCE)
    if not motions:
        return raw.with_problems(NO_EGO_MOTION)
    ego_motion = motions[0]

    rigid_flow, _ = static_flow(camera, raw.depth, ego_motion)
    rotation_flow, _ = static_flow(camera, np.ones_like(raw.depth), rigid.compose(ego_motion[:3, :3], np.zeros(3)))
    # An error in depth scales the part of the flow that the translation causes, and must not pass for motion.
    tolerance = camera.fx * FLOW_TOLERANCE + DEPTH_TOLERANCE * _length(rigid_flow - rotation_flow)
    mismatch = _length(raw.optical_flow - rigid_flow)
    # Motion along the line of sight leaves little trace in the flow, but shows in the displacement.
    static = rigid.apply(ego_motion, points)
    allowed = DISPLACEMENT_TOLERANCE * points[:, 2] + DEPTH_TOLERANCE * np.linalg.norm(ego_motion[:3, 3])
    pixels = camera.project(points)
    displaced = _paint(pixels, np.linalg.norm(moved - static, axis=1) > allowed, mismatch.shape)
    mask = cv2.medianBlur((mismatch > tolerance).view(np.uint8) | displaced, 5)
    mask[np.isnan(mismatch)] = UNKNOWN

    moving, displacement = np.zeros(len(raw.points), bool), raw.displacement.copy()
    moving[known] = at_pixels(mask, pixels) == MOVING
    displacement[known] = np.where(moving[known, None], moved, static) - points
    assert raw.optical_flow is not None
    cv2.copyTo(raw.optical_flow, (mask != STATIC).view(np.uint8), rigid_flow)
    return replace(
        raw, optical_flow=rigid_flow, displacement=displacement, moving=moving, moving_mask=mask, ego_motion=ego_motion
    )


def _paint(pixels: np.ndarray, chosen: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """H×W uint8 with ones in the squares of a regular grid that hold a chosen one of its N×2 pixels."""
    image = np.zeros(shape, np.uint8)
    columns, rows = (pixels[chosen].T + 0.5).astype(np.intp)
    image[rows, columns] = 1
    side = round(point_spacing(pixels))
    return cv2.dilate(image, np.ones((side, side), np.uint8))


def _length(field: np.ndarray) -> np.ndarray:
    return cv2.magnitude(*cv2.split(field))

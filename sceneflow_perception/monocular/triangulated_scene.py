"""The scene of one camera, from an optical flow alone."""

from dataclasses import replace

import cv2
import numpy as np

from sceneflow_perception import timers
from sceneflow_perception.frames import MOVING, Frame, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.imaging import resize_flow
from sceneflow_perception.monocular import results, scale, structure
from sceneflow_perception.monocular.grid import PointGrid
from sceneflow_perception.monocular.lines import EpipolarLines
from sceneflow_perception.monocular.odometry import Travel, VisualOdometry
from sceneflow_perception.monocular.photometry import Comparison
from sceneflow_perception.monocular.recovery import recover_lost
from sceneflow_perception.monocular.view import View
from sceneflow_perception.rigid_scene.repeats import camera_alone_is_frozen
from sceneflow_perception.settings.options import Options
from sceneflow_perception.stages import CameraMotion, Expectation, Proposal, Scene, Window
from sceneflow_perception.threads import together


class TriangulatedScene(Scene):
    """Ego-motion by visual odometry, the static world by triangulation, and movers by where they touch the ground."""

    def __init__(self, camera: Camera, options: Options) -> None:
        super().__init__(camera, options)
        self._grid, self._odometry = PointGrid(camera, options.stride), VisualOdometry(camera, options)
        self._small = self._odometry.sizes.small
        self._small_pixels = self._small.pixel_grid().transpose(2, 0, 1).copy()

    def forget(self) -> None:
        self._odometry.forget()

    @timers.stage("observing")
    def observe(self, frame: Frame, hidden: np.ndarray | None = None) -> View:
        return self._odometry.observe(frame, hidden)

    def fit(self, window: Window, ego_motion: CameraMotion, proposal: Proposal, expected: Expectation) -> SceneFlow:
        view, next_view = window[-2].view, window[-1].view
        frames = window[-2].frame, window[-1].frame
        if view.blank or next_view.blank:
            return results.flow_only(self._grid, *frames, None, results.BLANK)
        if camera_alone_is_frozen(*frames):
            self.forget()  # a driver that wakes up has all the hang's travel in one interval
            return results.frozen(self._grid, *frames)
        images = Comparison(view.detail, next_view.detail)
        proposed = self._small_pixels + resize_flow(proposal.optical_flow, self._small).transpose(2, 0, 1)
        travel, ends = together(
            lambda: self._odometry.track(window, proposal.optical_flow, ego_motion.motion),
            lambda: recover_lost(images, proposed),
        )
        return self._reconstruct(window, travel, images, ends)

    @timers.stage("refinement")
    def _reconstruct(self, window: Window, travel: Travel, images: Comparison, ends: np.ndarray) -> SceneFlow:
        frames = window[-2].frame, window[-1].frame
        if travel.motion is None:
            return self._flow_only(frames, travel, ends)
        distance = scale.travel(travel.motion)
        if distance < scale.MIN_TRAVEL:
            mask = structure.mask_without_parallax(EpipolarLines(self._small, travel.motion), images, ends)
            return replace(self._flow_only(frames, travel, ends), moving_mask=self._enlarged(mask))
        lines = EpipolarLines(self._small, rigid.compose(travel.motion[:3, :3], travel.motion[:3, 3] / distance))
        scene = structure.triangulate(lines, images, ends, None if travel.plane is None else travel.plane * distance)
        result = self._flow_only(frames, travel, scene.ends)
        if not travel.is_metric:
            return result
        depth, mask = self._enlarged(np.float32(distance) / scene.inverse_depth), self._enlarged(scene.mask)
        points = self._grid.points(depth)
        return replace(
            result,
            points=points,
            displacement=rigid.apply(travel.motion, points) - points,
            moving=self._grid.sample(mask) == MOVING,
            moving_mask=mask,
            depth=depth,
        )

    def _flow_only(self, frames: tuple[Frame, Frame], travel: Travel, ends: np.ndarray) -> SceneFlow:
        flow = resize_flow(cv2.merge(list(ends - self._small_pixels)), self.camera)
        result = results.flow_only(self._grid, *frames, flow, *travel.problems)
        if travel.is_metric:
            assert travel.motion is not None
            return replace(
                result, ego_motion=travel.motion, ego_covariance=travel.covariance, scale_source=travel.source
            )
        if scale.CONTRADICTS_ODOMETRY in travel.problems:
            return replace(result, ego_motion=np.full((4, 4), np.nan), scale_source=scale.NO_SCALE)
        return result

    def _enlarged(self, field: np.ndarray) -> np.ndarray:
        return cv2.resize(field, (self.camera.width, self.camera.height), interpolation=cv2.INTER_NEAREST_EXACT)

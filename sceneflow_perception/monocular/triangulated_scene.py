"""The scene of one camera, from an optical flow alone."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from sceneflow_perception import timers
from sceneflow_perception.frames import MOVING, Frame, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.imaging import grey, is_blank, resize_flow, working_camera
from sceneflow_perception.monocular import epipolar, results, scale, structure
from sceneflow_perception.monocular.epipolar import PureRotation, RelativePose
from sceneflow_perception.monocular.grid import PointGrid
from sceneflow_perception.monocular.lines import EpipolarLines
from sceneflow_perception.monocular.photometry import Comparison, detail
from sceneflow_perception.monocular.recovery import recover_lost
from sceneflow_perception.monocular.road import SLOW_TRAVEL, Road, assumed_down, find_road
from sceneflow_perception.monocular.tracks import Tracks, find_corners, track
from sceneflow_perception.problems import Problem
from sceneflow_perception.rigid_scene.repeats import camera_alone_is_frozen
from sceneflow_perception.settings.options import Options
from sceneflow_perception.stages import CameraMotion, Expectation, Proposal, Scene, Window
from sceneflow_perception.threads import together

HALVE_ABOVE = 0.25  # of the working area; larger images are analysed at half size, which is all the flow's detail
# Ground that has not moved belongs to a bonnet or a vehicle ahead, or else shows that the camera stands still.
MIN_SUPPORT, MIN_SUPPORT_IF_STILL = 0.15, 0.6
ODOMETRY_ERROR = 0.02  # of the distance; poses come without one

NEEDS_SCALE = Problem(
    "needs_scale", "there is neither camera_height nor odometry to give a scale, so there is optical flow only"
)
FEW_TRACKS = Problem(
    "few_tracks", "too few features could be followed to find the camera's motion, so there is optical flow only"
)
NO_PARALLAX = Problem(
    "no_parallax", "there is too little parallax (standing, creeping or turning on the spot), so depth is unknown"
)
NO_ROAD = Problem(
    "no_ground", "the ground is hidden or shows too little motion to give the scale, so there is optical flow only"
)


@dataclass(frozen=True)
class _View:
    grey: np.ndarray
    """At the working size."""
    small: np.ndarray
    """At the size of the dense analysis."""
    detail: np.ndarray
    """Of `small`."""
    blank: bool


@dataclass(frozen=True)
class _Travel:
    pose: RelativePose
    road: Road | None
    scale: scale.Scale


class TriangulatedScene(Scene):
    """Ego-motion from the essential matrix, and depth by triangulation, scaled by odometry or the camera's height."""

    def __init__(self, camera: Camera, options: Options) -> None:
        super().__init__(camera, options)
        self._camera_height, pixels = options.camera_height, options.preset.working_pixels
        self._grid = PointGrid(camera, options.stride)
        self._working = working_camera(camera, pixels)
        self._shrink = 2 if self._working.width * self._working.height > HALVE_ABOVE * pixels else 1
        self._small = camera.resized(self._working.width // self._shrink, self._working.height // self._shrink)
        self._small_pixels = self._small.pixel_grid().transpose(2, 0, 1).copy()

    @timers.stage("observing")
    def observe(self, frame: Frame, hidden: np.ndarray | None = None) -> _View:
        image = grey(frame.rgb, self._working)
        small = cv2.resize(image, (self._small.width, self._small.height), interpolation=cv2.INTER_AREA)
        return _View(image, small, detail(small), is_blank(image))

    @timers.stage("refinement")
    def fit(self, window: Window, ego_motion: CameraMotion, proposal: Proposal, expected: Expectation) -> SceneFlow:
        view, next_view = window[-2].view, window[-1].view
        frames, odometry = (window[-2].frame, window[-1].frame), ego_motion.motion
        if view.blank or next_view.blank:
            return results.flow_only(self._grid, *frames, None, results.BLANK)
        if camera_alone_is_frozen(*frames):
            return results.frozen(self._grid, *frames)
        flow = resize_flow(proposal.optical_flow, self._working)

        def flow_only(reason: Problem) -> SceneFlow:
            return results.flow_only(self._grid, *frames, resize_flow(flow, self.camera), reason)

        if odometry is None and not self._camera_height:
            return flow_only(NEEDS_SCALE)
        tracks = track(self._working, view.grey, next_view.grey, self._shrink * find_corners(view.small), flow)
        if len(tracks) < epipolar.MIN_TRACKS:
            return flow_only(FEW_TRACKS)

        images = Comparison(view.detail, next_view.detail)
        rotation = epipolar.fit_rotation(tracks)
        travel, ends = together(
            lambda: self._find_travel(view, next_view, tracks, rotation, odometry),
            lambda: recover_lost(images, self._small_pixels + resize_flow(flow, self._small).transpose(2, 0, 1)),
        )
        if travel:
            return self._triangulated(frames, travel, images, ends)
        flow = cv2.merge(list(ends - self._small_pixels))
        if rotation.explains_most:
            # A vehicle that moves along and fills the view looks the same as standing still.
            stands = rotation.explains_all_parts if odometry is None else scale.travel(odometry) < scale.MIN_TRAVEL
            if not stands:
                return flow_only(NO_PARALLAX)
            mask = structure.mask_without_parallax(EpipolarLines(self._small, rotation.motion), images, ends)
            return replace(flow_only(NO_PARALLAX), moving_mask=self._enlarged(mask))
        if odometry is None:
            return flow_only(NO_ROAD)
        disputed = flow_only(scale.CONTRADICTS_ODOMETRY)
        return replace(disputed, ego_motion=np.full((4, 4), np.nan), scale_source=scale.NO_SCALE)

    def _find_travel(
        self, view: _View, next_view: _View, tracks: Tracks, rotation: PureRotation, odometry: np.ndarray | None
    ) -> _Travel | None:
        """The first motion that the ground or the odometry confirms as the camera's own."""
        # Passing traffic can imitate travel, so a camera that seems to stand needs stronger evidence.
        count, support = (1, MIN_SUPPORT_IF_STILL) if rotation.explains_most else (2, MIN_SUPPORT)
        for pose in epipolar.relative_poses(tracks, odometry, count):
            road = self._find_road(view, next_view, pose.motion)
            road = road if road and road.support >= support else None
            by_height = self._camera_height / road.height if road and self._camera_height else None
            found = scale.choose_scale(pose.motion, odometry, by_height)
            if found and (road or not rotation.explains_all_parts):
                return _Travel(pose, road, found)
        return None

    def _find_road(self, view: _View, next_view: _View, motion: np.ndarray) -> Road | None:
        """A slow camera needs the full resolution, and can afford it because the search is short."""
        road = find_road(self._small, view.detail, next_view.detail, motion)
        if self._shrink == 1 or (road and 1 / road.height > SLOW_TRAVEL):
            return road
        return find_road(self._working, detail(view.grey), detail(next_view.grey), motion, 1.3 * SLOW_TRAVEL) or road

    def _triangulated(
        self, frames: tuple[Frame, Frame], travel: _Travel, images: Comparison, ends: np.ndarray
    ) -> SceneFlow:
        motion, distance = travel.pose.motion, travel.scale.factor
        plane = travel.road.plane if travel.road else None
        if plane is None and self._camera_height:  # the ground is hidden, but what seems to be under it still moves
            plane = assumed_down(motion[:3, 3]) * distance / self._camera_height
        scene = structure.triangulate(EpipolarLines(self._small, motion), images, ends, plane)

        ego_motion = rigid.compose(motion[:3, :3], motion[:3, 3] * distance)
        depth, mask = self._enlarged(np.float32(distance) / scene.inverse_depth), self._enlarged(scene.mask)
        points = self._grid.points(depth)
        flow = resize_flow(cv2.merge(list(scene.ends - self._small_pixels)), self.camera)
        return replace(
            SceneFlow.unrefined(*frames, flow, points, rigid.apply(ego_motion, points) - points),
            moving=self._grid.sample(mask) == MOVING,
            moving_mask=mask,
            ego_motion=ego_motion,
            ego_covariance=_covariance(travel),
            depth=depth,
            scale_source=travel.scale.source,
            problems=travel.scale.problems,
        )

    def _enlarged(self, field: np.ndarray) -> np.ndarray:
        return cv2.resize(field, (self.camera.width, self.camera.height), interpolation=cv2.INTER_NEAREST_EXACT)


def _covariance(travel: _Travel) -> np.ndarray:
    distance, direction = travel.scale.factor, travel.pose.motion[:3, 3]
    error = travel.road.error if travel.road and travel.scale.source == scale.CAMERA_HEIGHT else ODOMETRY_ERROR
    units = np.repeat([distance, 1], 3)
    covariance = travel.pose.covariance * np.outer(units, units)
    covariance[:3, :3] += (error * distance) ** 2 * np.outer(direction, direction)
    return covariance

"""Visual odometry: one camera's motion in metres, with a memory of landmarks, the ground and the scale."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from sceneflow_perception import timers
from sceneflow_perception.frames import Frame
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.imaging import at_pixels
from sceneflow_perception.monocular import epipolar, scale
from sceneflow_perception.monocular.bonnet import Bonnet
from sceneflow_perception.monocular.down import carries, expected_down, find_ground
from sceneflow_perception.monocular.epipolar import RelativePose
from sceneflow_perception.monocular.image_pair import Guess, Memory, Pair
from sceneflow_perception.monocular.landmarks import Landmarks
from sceneflow_perception.monocular.metric import MetricScale, unscaled
from sceneflow_perception.monocular.road import MAX_TRAVEL, SLOW_TRAVEL, Road, find_road, level
from sceneflow_perception.monocular.scale_filter import MAX_TRUST
from sceneflow_perception.monocular.tracks import Tracks, cell_side, track
from sceneflow_perception.monocular.travel import (
    FEW_TRACKS,
    NO_ROAD,
    Travel,
)
from sceneflow_perception.monocular.view import Sizes, View, equally_sharp
from sceneflow_perception.settings.options import Options
from sceneflow_perception.stages import Window

MEMORY = 1.0  # seconds for which the velocity and the ground outlast the last result
# Ground that has not moved belongs to a bonnet or a vehicle ahead, or else shows that the camera stands still.
MIN_SUPPORT, MIN_SUPPORT_IF_STILL = 0.15, 0.6
MIN_PARALLAX = 1.5  # pixels, for a point that tells where the ground can be
HEADROOM = 1.6  # times the landmarks' distance, up to which a ground that is trusted is sought
SAME_GROUND = 0.98  # cosine between normals


ACCELERATION = 3.0  # m/s² and rad/s² (1σ), with the jolts of the suspension


class VisualOdometry:
    """Landmarks hand the scale from frame to frame, and odometry or the camera's height corrects it."""

    def __init__(self, camera: Camera, options: Options) -> None:
        self.sizes, self._camera_height = Sizes.of(camera, options.preset.working_pixels), options.camera_height
        self.forget()

    def forget(self) -> None:
        self._memory: Memory | None = None
        self._scale = MetricScale(self._camera_height)
        self._bonnet = Bonnet(self.sizes.small)

    def hidden(self, view: View) -> np.ndarray:
        """The pixels of the small image that are known or have been found not to show the world."""
        masks = [mask for mask in (view.hidden, self._bonnet.mask) if mask is not None]
        return np.logical_or.reduce(masks) if masks else np.zeros(view.small.shape, bool)

    def observe(self, frame: Frame, hidden: np.ndarray | None = None) -> View:
        return View.of(self.sizes, frame.rgb, hidden)

    @timers.stage("ego-motion")
    def track(self, window: Window, flow: np.ndarray, odometry: np.ndarray | None) -> Travel:
        """The motion between the last two of a window of `observe`d images. A dense `flow` starts the tracker."""
        frame, stamp_ns = window[-2].frame, window[-1].frame.stamp_ns
        if self._memory and not 0 <= frame.stamp_ns - self._memory.stamp_ns <= MEMORY * 1e9:
            self._memory = None
        views = equally_sharp(window[-2].view, window[-1].view)
        landmarks, tracks = self._follow(frame.stamp_ns, views, flow)
        if len(tracks) < epipolar.MIN_TRACKS:
            return Travel(problems=(FEW_TRACKS,))
        dt = (stamp_ns - frame.stamp_ns) / 1e9
        pair = Pair(frame, dt, views, tracks, epipolar.fit_rotation(tracks), odometry, self._memory)
        guess = self._guess(pair, landmarks, stamp_ns)
        pose, road, apparent = self._relative_pose(pair, guess)
        travel, distance = (
            self._scale.scaled(pair, pose, road, guess) if pose else self._scale.without_parallax(pair, guess)
        )
        if pose and travel.motion is not None and travel.plane is not None:
            self._bonnet.learn((views[0].small, views[1].small), travel.motion, travel.plane)
        if distance and travel.motion is not None:
            if not (guess and guess.located):
                landmarks = Landmarks.new(tracks.rays)
            elif pose:
                landmarks = landmarks.scaled(distance.metres / scale.travel(guess.motion))
            twist, plane = rigid.to_twist(travel.motion, pair.dt), _moved_plane(travel.plane, travel.motion)
            self._memory = Memory(stamp_ns, twist, plane, landmarks.advanced(tracks, travel.motion), distance)
            if not distance.is_known:
                return replace(unscaled(pair, pose, road, NO_ROAD), apparent=apparent)
        return replace(travel, landmarks=landmarks.points(), apparent=apparent)

    def _follow(self, stamp_ns: int, views: tuple[View, View], flow: np.ndarray) -> tuple[Landmarks, Tracks]:
        """The landmarks, and new corners in the cells that have none, with their tracks."""
        camera, small, view = self.sizes.working, self.sizes.small, views[0]
        landmarks = Landmarks.new(camera.lift(view.corners.astype(float), np.ones(len(view.corners))))
        if self._memory and self._memory.stamp_ns == stamp_ns:
            landmarks = self._memory.landmarks + landmarks
        pixels = small.project(landmarks.rays)
        _, first = np.unique(pixels // cell_side(view.small) @ (1, small.width), return_index=True)
        landmarks = landmarks[first[~at_pixels(self.hidden(view), pixels[first])]]
        corners = camera.project(landmarks.rays).astype(np.float32)
        tracks = track(camera, view.grey, views[1].grey, corners, flow)
        return landmarks[tracks.corners], tracks

    def _guess(self, pair: Pair, landmarks: Landmarks, stamp_ns: int) -> Guess | None:
        if (memory := self._memory) is None:
            return None
        deviation = ACCELERATION * (stamp_ns - memory.stamp_ns) / 1e9 * pair.dt
        predicted = rigid.from_twist(memory.twist, pair.dt), deviation**2 * np.eye(6)
        located = landmarks.locate(pair.tracks, *predicted)
        motion, covariance = located or predicted
        return Guess(motion, covariance, located is not None)

    def _relative_pose(self, pair: Pair, guess: Guess | None) -> tuple[RelativePose | None, Road | None, np.ndarray]:
        """The first motion that the landmarks, the ground or the odometry confirm as the camera's own; `apparent`."""
        # Passing traffic can imitate travel, so a camera that seems to stand needs stronger evidence.
        count, support = (1, MIN_SUPPORT_IF_STILL) if pair.rotation.explains_most else (2, MIN_SUPPORT)
        located = guess.motion if guess and guess.located else None
        expected = pair.odometry if located is None else located
        motions = []
        for pose in epipolar.relative_poses(pair.tracks, expected, count):
            motions.append(pose.motion)
            road = self._find_road(pair, pose, located)
            road = road if road and road.support >= support else None
            agrees = expected is not None and scale.agrees(pose.motion, expected)
            if (road and (agrees or located is None)) or (agrees and not pair.rotation.explains_all_parts):
                return pose, road, motions[0]
        return None, None, motions[0] if motions and not pair.rotation.explains_most else pair.rotation.motion

    def _find_road(self, pair: Pair, pose: RelativePose, located: np.ndarray | None) -> Road | None:
        inverse_depth, gain, missed = epipolar.triangulate(pair.tracks, pose.motion)
        measured = (missed < epipolar.TOLERANCE) & (inverse_depth * gain > MIN_PARALLAX)
        points, path = pair.tracks.rays[measured] / inverse_depth[measured, None], pose.motion[:3, 3]
        expected, memory = expected_down(pair.frame, path), self._memory
        if memory and memory.plane is not None:
            down = level(memory.plane, path)
            expected = expected if expected @ down > SAME_GROUND else down
            if located is not None and memory.distance.trust == MAX_TRUST:
                most = HEADROOM * scale.travel(located) * float(np.linalg.norm(memory.plane))
                road = self._search(pair.views, pose.motion, most, expected)
                return road if road and carries(road, points) else None
        search = partial(self._search, pair.views, pose.motion, MAX_TRAVEL)
        # Without a scale to give, the ground only helps the flow, and a wall will do.
        given = (
            pair.frame.up is not None or memory is not None or not (self._camera_height or pair.odometry is not None)
        )
        return find_ground(search, points, path, expected, given)

    def _search(self, views: tuple[View, View], motion: np.ndarray, most: float, down: np.ndarray) -> Road | None:
        """Over a travel of at `most` so many camera heights. A short search can afford the resolution that it needs."""
        road, slow = None, 1.3 * SLOW_TRAVEL
        if most > slow or self.sizes.shrink == 1:
            images = self._without_body(views[0], [view.medium_detail for view in views])
            road = find_road(self.sizes.medium, images, motion, down, most)
            if self.sizes.shrink == 1 or (road and 1 / road.height > SLOW_TRAVEL) or most < MAX_TRAVEL:
                return road
        images = self._without_body(views[0], [view.fine_detail for view in views])
        return find_road(self.sizes.working, images, motion, down, min(most, slow)) or road

    def _without_body(self, view: View, details: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The reflections in a bonnet can pass for a road."""
        if (hidden := self.hidden(view)).any():
            world = cv2.resize((~hidden).view(np.uint8), details[0].shape[::-1], interpolation=cv2.INTER_NEAREST)
            details = [each * world for each in details]
        return details[0], details[1]


def _moved_plane(plane: np.ndarray | None, motion: np.ndarray) -> np.ndarray | None:
    if plane is None:
        return None
    rotated = motion[:3, :3] @ plane
    return rotated / (1 + rotated @ motion[:3, 3])

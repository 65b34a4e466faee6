"""Visual odometry: one camera's motion in metres, with a memory of landmarks, the ground and the scale."""

from collections import deque
from dataclasses import dataclass, field, replace
from functools import partial

import cv2
import numpy as np

from sceneflow_perception import timers
from sceneflow_perception.frames import Frame
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.imaging import at_pixels, resize_flow
from sceneflow_perception.monocular import epipolar, scale
from sceneflow_perception.monocular.bonnet import Bonnet
from sceneflow_perception.monocular.down import carries, expected_down, find_ground
from sceneflow_perception.monocular.epipolar import PureRotation, RelativePose
from sceneflow_perception.monocular.landmarks import Landmarks
from sceneflow_perception.monocular.road import MAX_TRAVEL, SLOW_TRAVEL, Road, find_road, level
from sceneflow_perception.monocular.scale_filter import MAX_TRUST, ODOMETRY_ERROR, Distance
from sceneflow_perception.monocular.tracks import Tracks, cell_side, track
from sceneflow_perception.monocular.view import Sizes, View, equally_sharp
from sceneflow_perception.problems import Problem
from sceneflow_perception.settings.options import Options
from sceneflow_perception.stages import Window

MEMORY = 1.0  # seconds for which the velocity and the ground outlast the last result
# Ground that has not moved belongs to a bonnet or a vehicle ahead, or else shows that the camera stands still.
MIN_SUPPORT, MIN_SUPPORT_IF_STILL = 0.15, 0.6
MIN_PARALLAX = 1.5  # pixels, for a point that tells where the ground can be
HEADROOM = 1.6  # times the landmarks' distance, up to which a ground that is trusted is sought
USUAL_GROUND = 100  # frames, over which crests and dips even out
SAME_GROUND = 0.98  # cosine between normals

CRAWL = 0.3  # m/s, below which the images may not tell travel from standing

# Standard deviations.
ACCELERATION = 3.0  # m/s² and rad/s², with the jolts of the suspension
BLUR_ERROR = 0.07  # of the height, if an image is blurred
DIRECTION_ERROR, ROTATION_ERROR = 0.012, 4.5e-4  # radians that tracks do not show: calibration, rolling shutter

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
class Travel:
    """The camera's motion between two images."""

    motion: np.ndarray | None = None
    """4×4 in metres. Without a scale, its translation has length 1, or is zero for a camera that stands."""
    covariance: np.ndarray | None = None
    plane: np.ndarray | None = None
    """The vector a with a·X = 1 for points X of the ground in the reference camera, in the units of `motion`."""
    source: str = scale.NO_SCALE
    """Of the scale."""
    problems: tuple[Problem, ...] = ()
    landmarks: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    """N×3 metres: static points whose depth earlier frames gave."""
    apparent: np.ndarray = field(default_factory=lambda: np.eye(4))
    """Without a `motion`: the one that explains most of the image, whether or not that is the world."""

    @property
    def distance(self) -> float:
        return 0.0 if self.motion is None else scale.travel(self.motion)

    @property
    def is_metric(self) -> bool:
        return self.source != scale.NO_SCALE


@dataclass(frozen=True)
class _Memory:
    """All in the axes of the camera at the stamp."""

    stamp_ns: int
    twist: np.ndarray
    plane: np.ndarray | None
    landmarks: Landmarks
    distance: Distance


@dataclass(frozen=True)
class _Guess:
    """The motion in metres by memory."""

    motion: np.ndarray
    covariance: np.ndarray
    located: bool
    """Whether the landmarks gave it, and not just the last velocity."""


@dataclass(frozen=True)
class _Pair:
    frame: Frame
    dt: float
    views: tuple[View, View]
    tracks: Tracks
    rotation: PureRotation
    odometry: np.ndarray | None


class VisualOdometry:
    """Landmarks hand the scale from frame to frame, and odometry or the camera's height corrects it."""

    def __init__(self, camera: Camera, options: Options) -> None:
        self.sizes, self._camera_height = Sizes.of(camera, options.preset.working_pixels), options.camera_height
        self.forget()

    def forget(self) -> None:
        self._memory: _Memory | None = None
        self._normals: deque[np.ndarray] = deque(maxlen=USUAL_GROUND)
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
        pair = _Pair(frame, (stamp_ns - frame.stamp_ns) / 1e9, views, tracks, epipolar.fit_rotation(tracks), odometry)
        guess = self._guess(pair, landmarks, stamp_ns)
        pose, road, apparent = self._relative_pose(pair, guess)
        travel, distance = self._scaled(pair, pose, road, guess) if pose else self._without_parallax(pair, guess)
        if pose and travel.motion is not None and travel.plane is not None:
            self._bonnet.learn((views[0].small, views[1].small), travel.motion, travel.plane)
        if distance and travel.motion is not None:
            if not (guess and guess.located):
                landmarks = Landmarks.new(tracks.rays)
            elif pose:
                landmarks = landmarks.scaled(distance.metres / scale.travel(guess.motion))
            twist, plane = rigid.to_twist(travel.motion, pair.dt), _moved_plane(travel.plane, travel.motion)
            self._memory = _Memory(stamp_ns, twist, plane, landmarks.advanced(tracks, travel.motion), distance)
            if not distance.is_known:
                return replace(_unscaled(pair, pose, road, NO_ROAD), apparent=apparent)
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
        tracks = track(camera, view.grey, views[1].grey, corners, resize_flow(flow, camera))
        return landmarks[tracks.corners], tracks

    def _guess(self, pair: _Pair, landmarks: Landmarks, stamp_ns: int) -> _Guess | None:
        if (memory := self._memory) is None:
            return None
        deviation = ACCELERATION * (stamp_ns - memory.stamp_ns) / 1e9 * pair.dt
        predicted = rigid.from_twist(memory.twist, pair.dt), deviation**2 * np.eye(6)
        located = landmarks.locate(pair.tracks, *predicted)
        motion, covariance = located or predicted
        return _Guess(motion, covariance, located is not None)

    def _relative_pose(self, pair: _Pair, guess: _Guess | None) -> tuple[RelativePose | None, Road | None, np.ndarray]:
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

    def _find_road(self, pair: _Pair, pose: RelativePose, located: np.ndarray | None) -> Road | None:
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
            road = find_road(
                self.sizes.small, self._without_body(views[0], [view.detail for view in views]), motion, down, most
            )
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

    def _scaled(
        self, pair: _Pair, pose: RelativePose, road: Road | None, guess: _Guess | None
    ) -> tuple[Travel, Distance | None]:
        blurred = any(view.softened for view in pair.views)
        if road:
            road = replace(road, error=np.hypot(road.error, BLUR_ERROR * blurred))
            road = road.curved(pose.motion[:3, 3], np.median(self._normals, 0) if self._normals else None)
            self._normals.append(road.normal)
        by_height = self._camera_height / road.height if road and self._camera_height else None
        found, path = scale.choose_scale(pose.motion, pair.odometry, by_height), pose.motion[:3, 3]
        distance = measured = Distance.measured(found, road) if found else None
        if guess and self._memory and scale.agrees(pose.motion, guess.motion):
            metres, last = scale.travel(guess.motion), self._memory.distance
            noise = path @ guess.covariance[:3, :3] @ path / metres**2 + (BLUR_ERROR * blurred / 2) ** 2
            distance = last.by_landmarks(metres, noise) if guess.located else last.by_inertia(metres, noise)
            distance = distance.corrected(measured)
        if distance is None:
            return _unscaled(pair, pose, road, self._why_no_scale(pair)), None
        if road and (measured is None or distance.admits(measured)):
            plane: np.ndarray | None = road.plane / distance.metres
        else:
            plane = self._unseen_ground(expected_down(pair.frame, path))
            plane = None if plane is None else level(plane, path) / (self._camera_height or 1 / np.linalg.norm(plane))
        motion, units = rigid.compose(pose.motion[:3, :3], path * distance.metres), np.repeat([distance.metres, 1], 3)
        covariance = _widened(pose.covariance * np.outer(units, units) * (1 + 3 * blurred), motion, distance)
        return Travel(motion, covariance, plane, distance.source, found.problems if found else ()), distance

    def _without_parallax(self, pair: _Pair, guess: _Guess | None) -> tuple[Travel, Distance | None]:
        """At a crawl the landmarks still give the motion. Standing needs them, odometry or a crawl just before."""
        unscaled = _unscaled(pair, None, None, self._why_no_scale(pair))
        stands, plane = unscaled.motion, self._unseen_ground(None if pair.frame.up is None else -pair.frame.up)
        if stands is not None and pair.odometry is not None:
            motion, covariance = stands, np.diag(np.repeat([scale.MIN_TRAVEL**2, 0], 3))
            distance = Distance(0, ODOMETRY_ERROR**2, scale.ODOMETRY, MAX_TRUST)
        elif guess and self._memory and guess.located:
            motion, covariance, distance = guess.motion, guess.covariance, replace(self._memory.distance, noise=0.0)
            if motion[:3, 3] @ np.linalg.solve(covariance[:3, :3], motion[:3, 3]) < 9 and stands is not None:
                motion = stands
            else:
                distance = distance.by_landmarks(scale.travel(motion), 0)
        elif guess and self._memory and stands is not None and scale.travel(guess.motion) < CRAWL * pair.dt:
            motion, distance = stands, self._memory.distance
            covariance = np.diag(np.repeat([(CRAWL * pair.dt / 2) ** 2, 0], 3))
        else:
            return unscaled, None
        problems = (NO_PARALLAX,) if pair.rotation.explains_most else ()
        return Travel(motion, _widened(covariance, motion, distance), plane, distance.source, problems), distance

    def _why_no_scale(self, pair: _Pair) -> Problem:
        if pair.odometry is not None:
            return scale.CONTRADICTS_ODOMETRY
        return NO_ROAD if self._camera_height else NEEDS_SCALE

    def _unseen_ground(self, down: np.ndarray | None) -> np.ndarray | None:
        if self._memory and self._memory.plane is not None:
            return self._memory.plane
        return None if down is None or not self._camera_height else down / (np.linalg.norm(down) * self._camera_height)


def _unscaled(pair: _Pair, pose: RelativePose | None, road: Road | None, reason: Problem) -> Travel:
    if pose:
        return Travel(pose.motion, None, road.plane if road else None, problems=(reason,))
    if not pair.rotation.explains_most:
        return Travel(problems=(reason,))
    # A vehicle that moves along and fills the view looks the same as standing still.
    odometry = pair.odometry
    stands = pair.rotation.explains_all_parts if odometry is None else scale.travel(odometry) < scale.MIN_TRAVEL
    return Travel(pair.rotation.motion if stands else None, problems=(NO_PARALLAX,))


def _widened(covariance: np.ndarray, motion: np.ndarray, distance: Distance) -> np.ndarray:
    """With the errors that tracks do not show."""
    covariance = covariance + np.diag(np.repeat([DIRECTION_ERROR * scale.travel(motion), ROTATION_ERROR], 3) ** 2)
    covariance[:3, :3] += distance.total_variance * np.outer(motion[:3, 3], motion[:3, 3])
    return covariance


def _moved_plane(plane: np.ndarray | None, motion: np.ndarray) -> np.ndarray | None:
    if plane is None:
        return None
    rotated = motion[:3, :3] @ plane
    return rotated / (1 + rotated @ motion[:3, 3])

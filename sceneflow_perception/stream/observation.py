"""Decoding a capture, and placing its sweep and its rectified images in one frame."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.keyframe import Keyframe
from sceneflow_perception.frames import CameraImage, Frame, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import BODY_TO_OPTICAL, Camera
from sceneflow_perception.problems import ERROR, Problem
from sceneflow_perception.settings.specs import FIRST_CAMERA
from sceneflow_perception.stream.brightness import Levels, levels_of, to_eight_bits
from sceneflow_perception.stream.calibration import Rectifier
from sceneflow_perception.stream.clouds import DecodedCloud, decode_cloud, read_fields
from sceneflow_perception.stream.images import decode_colors
from sceneflow_perception.stream.messages import Message, frame_name
from sceneflow_perception.stream.pairing import Capture
from sceneflow_perception.stream.sensor_geometry import SensorGeometry
from sceneflow_perception.stream.settings import Settings, role_of
from sceneflow_perception.stream.straightness import RectificationCheck
from sceneflow_perception.stream.transforms import names_fixed_frame
from sceneflow_perception.threads import start

MAX_MEDIAN_RANGE = 300.0  # metres; no LiDAR sees most of its points further away
NO_SWEEP = Problem("no_sweep", "images have no LiDAR sweep, so there is optical flow only")
_SAMPLE = 4000  # points that the checks look at
_MAX_ROUNDING = 0.05  # metres
_MIN_SHARE_IN_VIEW = 0.002
_DEPTH_CAMERA_COSINE = 0.4  # all of its view is within 66° of its z axis


@dataclass
class CameraView:
    """One camera's rectified image."""

    stamp_ns: int
    colors: np.ndarray
    """uint8 or uint16."""
    bits: Levels
    rectifier: Rectifier
    camera_frame: str
    cloud_to_camera: np.ndarray = field(default_factory=lambda: np.eye(4))
    share_in_view: float | None = None
    """Of the sweep's points."""
    shown_bits: Levels | None = None
    """What the estimator has in place of `bits`."""

    def image(self, bits: Levels | None = None) -> np.ndarray:
        return to_eight_bits(self.colors, bits or self.bits)


@dataclass
class Observation:
    stamp_ns: int
    views: dict[str, CameraView] = field(default_factory=dict)
    """By camera: the images that are of use."""
    sweep: DecodedCloud | None = None
    """If there is one of use."""
    cloud: Message = None
    """The PointCloud2 that it came in."""
    cloud_frame: str | None = None
    """The LiDAR's, even if its cloud came in a fixed frame, or for one camera alone the camera's."""
    point_times: np.ndarray | float | None = None
    pose: np.ndarray | None = None
    """4×4 from `cloud_frame` to the odometry's fixed frame."""
    up: np.ndarray | None = None
    problems: list[Problem] = field(default_factory=list)
    keyframe: Keyframe | None = None
    """What the estimator made of it. The windows that hold it share that."""

    @property
    def first(self) -> CameraView | None:
        return self.views.get(FIRST_CAMERA)

    @property
    def cloud_to_camera(self) -> np.ndarray:
        """4×4 to the axes of `frame`, which without the first camera's image are the LiDAR's."""
        return self.first.cloud_to_camera if self.first else np.eye(4)

    def frame(self) -> Frame:
        first, extrinsics = self.first, self.cloud_to_camera
        others = {
            name: CameraImage(view.stamp_ns, view.image(), view.cloud_to_camera)
            for name, view in self.views.items()
            if view is not first
        }
        pose = None if self.pose is None else self.pose @ rigid.invert(extrinsics)
        frame = Frame(self.stamp_ns, first.image() if first else None, pose=pose, up=self.up, other_images=others)
        if self.sweep is None:
            up = None if self.up is None or self.cloud_frame is None else extrinsics[:3, :3] @ self.up
            return replace(frame.without_points(), up=up)
        points = rigid.apply(extrinsics, self.sweep.points) if first else self.sweep.points
        return replace(frame, points=points, point_times=self.point_times, lidar_to_camera=extrinsics)

    def separate(self, problem: Problem, keep_image: bool) -> None:
        """The images and the sweep do not go together, so one or the other goes on alone."""
        self.problems.append(problem)
        if keep_image:
            self.sweep = self.cloud = self.cloud_frame = self.pose = None
        self.views = {name: view for name, view in self.views.items() if keep_image and name == FIRST_CAMERA}


def brighten_alike(seen: Sequence[Observation], keyframes: Sequence[Keyframe]) -> None:
    """Show a camera's 16-bit images of one window at the same levels."""
    for each, keyframe in zip(seen, keyframes, strict=True):
        for name, view in each.views.items():
            whites, blacks = zip(*(other.views[name].bits for other in seen if name in other.views), strict=True)
            levels = Levels(max(whites), min(blacks))
            if view.colors.dtype == np.uint8 or levels == (view.shown_bits or view.bits):
                continue
            frame, image, view.shown_bits = keyframe.frame, view.image(levels), levels
            if name == FIRST_CAMERA:
                keyframe.frame = replace(frame, image=image)
            else:
                others = {**frame.other_images, name: replace(frame.other_images[name], image=image)}
                keyframe.frame = replace(frame, other_images=others)
            keyframe.exposures.pop(name, None)


class Decoder:
    def __init__(self, settings: Settings, geometry: SensorGeometry) -> None:
        self._settings, self._geometry = settings, geometry
        self._rectifiers: dict[str, Rectifier] = {}
        self._checks: dict[str, RectificationCheck] = {}
        self._sent: deque[tuple[int, int]] = deque(maxlen=32)
        self._levels: dict[str, Levels] = {}

    def decode(self, capture: Capture) -> Observation:
        """What is of no use is left out, and it says why. Raises SceneFlowError if that is an image that is needed."""
        if capture.observation is None:
            seen = Observation(capture.stamp_ns - capture.image_jitter_ns)
            self._sent.append((seen.stamp_ns, capture.stamp_ns))
            images = {FIRST_CAMERA: (seen.stamp_ns, capture.image)} if capture.image is not None else {}
            images |= {name: (stamp, image) for name, (stamp, image, _) in capture.other_images.items()}
            pending = {name: start(partial(self._view_or_fault, name, *each)) for name, each in images.items()}
            if "points" in self._settings.inputs:
                seen.problems += filter(None, [self._add_sweep(seen, capture)])
            views = {name: each.result() for name, each in pending.items()}
            if FIRST_CAMERA in views:
                self._add_first_image(seen, views.pop(FIRST_CAMERA))
            for name, view in views.items() if seen.sweep else ():
                try:
                    if isinstance(view, SceneFlowError):
                        raise view
                    self._place(name, view, seen)
                    seen.views[name] = view
                except SceneFlowError as error:
                    seen.problems.append(Problem(f"unusable_image/{name}", f"{name}: {error}"))
            if seen.views and seen.cloud_frame and self._geometry.is_housed(seen.cloud_frame):
                seen.problems.append(_housed(seen.cloud_frame))
            seen.problems += filter(None, (_misnamed(name, self._checks[name]) for name in seen.views))
            capture.observation = seen
        return capture.observation

    def with_sent_stamps(self, flow: SceneFlow) -> SceneFlow:
        """Under the stamps that the first camera's images came with, in place of the smoothed ones."""
        sent = dict(self._sent)
        image_flows = tuple(
            replace(each, stamp_ns=sent.get(each.stamp_ns, each.stamp_ns)) if each.name == FIRST_CAMERA else each
            for each in flow.image_flows
        )
        return replace(flow, stamp_ns=sent.get(flow.stamp_ns, flow.stamp_ns), image_flows=image_flows)

    def _add_sweep(self, seen: Observation, capture: Capture) -> Problem | None:
        if capture.cloud is None:
            return NO_SWEEP
        sent_in = frame_name(capture.cloud.header.frame_id)
        frame, to_sensor = self._geometry.sensor_of(capture.cloud)
        if frame != sent_in and to_sensor is None:
            return Problem("no_pose", f"the odometry does not cover the stamps of the clouds in {sent_in!r}; check it")
        if to_sensor is not None and (coarse := _too_coarse(capture.cloud, to_sensor)):
            return coarse
        sweep = decode_cloud(capture.cloud, pose=to_sensor)
        sample = _sample(sweep.points)
        if len(sample) and (typical := np.median(np.abs(sample).max(1))) > MAX_MEDIAN_RANGE:
            return _too_far(typical, frame)
        if to_sensor is not None:  # registering it has deskewed it
            sweep = replace(sweep, times=None)
        seen.sweep, seen.cloud, seen.cloud_frame = sweep, capture.cloud, frame
        if self._settings.deskew:
            gap = (capture.gap_ns + capture.image_jitter_ns - capture.jitter_ns * (not sweep.own_clock)) / 1e9
            seen.point_times = gap if sweep.times is None else sweep.times + np.float32(gap)
        seen.pose, seen.up = self._geometry.lidar_pose(frame, seen.stamp_ns), self._geometry.up(frame, seen.stamp_ns)
        if seen.up is None and _is_optical(sample):
            seen.up = BODY_TO_OPTICAL[:3, 2]
        if len(sweep.points) == 0:
            return Problem("empty_sweep", "the LiDAR's sweeps are empty; check that it is not covered")
        return None

    def _add_first_image(self, seen: Observation, view: CameraView | SceneFlowError) -> None:
        if isinstance(view, SceneFlowError):
            if self._settings.needs_images or seen.sweep is None:
                raise view
            seen.problems.append(Problem("unusable_image", str(view), ERROR))
            return
        seen.views[FIRST_CAMERA] = view
        if "points" not in self._settings.inputs:
            seen.cloud_frame, view.cloud_to_camera = view.camera_frame, view.rectifier.calibration.rectification
            seen.pose, warning = self._geometry.camera_pose(view.camera_frame, seen.stamp_ns)
            seen.up = self._geometry.up(view.camera_frame, seen.stamp_ns)
            seen.problems += [Problem("odometry", warning)] if warning else []
        elif seen.sweep is not None:
            try:
                points = self._place(FIRST_CAMERA, view, seen)
            except SceneFlowError as error:
                seen.separate(Problem("no_extrinsics", str(error), ERROR), self._settings.needs_images)
                return
            if len(points) and (view.share_in_view or 0) < _MIN_SHARE_IN_VIEW:
                seen.problems.append(Problem("out_of_view", _explain_out_of_view(view, points), ERROR))

    def _view_or_fault(self, name: str, stamp: int, image: Message) -> CameraView | SceneFlowError:
        """The cameras' run side by side."""
        try:
            return self._view(name, stamp, image)
        except SceneFlowError as error:
            return error

    def _view(self, name: str, stamp: int, image: Message) -> CameraView:
        if (calibration := self._geometry.calibration(stamp, name)) is None:
            remedy = ", or set `calibration` to a file" * (name == FIRST_CAMERA)
            raise SceneFlowError(f"no usable CameraInfo has come; publish it{remedy}")
        colors, known = decode_colors(image), self._rectifiers.get(name)
        if name not in self._checks or self._checks[name].named is not calibration:
            self._checks[name] = RectificationCheck(calibration)
        self._checks[name].look(colors)
        calibration, (height, width) = self._checks[name].calibration, colors.shape[:2]
        if not (
            known and known.calibration is calibration and (known.camera.width, known.camera.height) == (width, height)
        ):
            known = self._rectifiers[name] = Rectifier(calibration, width, height)
        camera_frame = calibration.frame or frame_name(image.header.frame_id)
        if not self._levels.setdefault(name, levels := levels_of(colors)).suit(levels):
            self._levels[name] = levels
        return CameraView(stamp, known(colors), self._levels[name], known, camera_frame)

    def _place(self, name: str, view: CameraView, seen: Observation) -> np.ndarray:
        """Give a view its extrinsics. Returns a sample of the sweep in its frame."""
        assert seen.sweep is not None and seen.cloud_frame is not None
        extrinsics = self._geometry.lidar_to_camera(view.camera_frame, seen.cloud_frame, view.stamp_ns, name)
        view.cloud_to_camera = view.rectifier.calibration.rectification @ extrinsics
        points = rigid.apply(view.cloud_to_camera, _sample(seen.sweep.points))
        view.share_in_view = _share_in_view(view.rectifier.camera, points)
        return points


def _sample(points: np.ndarray) -> np.ndarray:
    return points[:: len(points) // _SAMPLE | 1]  # an odd stride visits every beam


def _is_optical(points: np.ndarray) -> bool:
    """Whether a cloud is a depth camera's, with z forward and y down."""
    return len(points) > 0 and bool(np.all(points[:, 2] > _DEPTH_CAMERA_COSINE * np.linalg.norm(points, axis=1)))


def _misnamed(camera: str, check: RectificationCheck) -> Problem | None:
    if check.calibration is check.named:
        return None
    state, value = ("rectified", "never") if check.calibration.raw_matrix is None else ("raw", "always")
    text = (
        f"{camera and camera + ': '}straight edges show that the images are {state}, whatever their topic's name says"
    )
    return Problem(role_of("misnamed_images", camera), f"{text}; set `rectify` to {value} to have that from the start")


def _housed(frame: str) -> Problem:
    cause = f"the calibration ends at {frame}_base_link, and the LiDAR's URDF may put {frame!r} centimetres from there"
    return Problem("housing", f"{cause}, or turn it; record /tf_static, or add that link to the file")


def _too_coarse(cloud: Message, to_sensor: np.ndarray) -> Problem | None:
    """A cloud in UTM needs float64."""
    x, offset = read_fields(cloud).get("x"), np.abs(rigid.invert(to_sensor)[:3, 3]).max()
    if x is None or x.itemsize > 4 or (step := np.spacing(np.float32(offset))) < _MAX_ROUNDING:
        return None
    cause = f"the clouds are float32 in {cloud.header.frame_id!r}, which rounds their points to {step:.2f} m"
    return Problem("coarse_cloud", f"{cause}; publish them in the LiDAR's own frame, or as float64", ERROR)


def _too_far(distance: float, frame: str) -> Problem:
    cause = f"half of the cloud's points are over {distance:.0f} m away"
    if names_fixed_frame(frame):
        remedy = f", and nothing says where the LiDAR is in {frame!r}; publish its TF or odometry"
    else:
        remedy = ": millimetres in place of metres? Publish metres, in the LiDAR's own frame"
    return Problem("cloud_units", cause + remedy, ERROR)


def _share_in_view(camera: Camera, points: np.ndarray) -> float:
    return float(camera.sees(points).mean()) if len(points) else 0.0


def _explain_out_of_view(view: CameraView, points: np.ndarray) -> str:
    remedy = "check the transform and its direction (`sceneflow doctor` draws it)"
    if _share_in_view(view.rectifier.camera, rigid.apply(BODY_TO_OPTICAL, points)) >= _MIN_SHARE_IN_VIEW:
        remedy = (
            f"is {view.camera_frame!r} a body frame (x forward) in place of the optical one (z forward)? Name the"
            f" optical frame in CameraInfo, or {remedy}"
        )
    return f"no LiDAR points are in view of the camera: {remedy}"

"""CamLiFlow (Liu et al., CVPR 2022) as a flow source, on real images and sweeps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import cv2
import numpy as np

from sceneflow_perception import timers
from sceneflow_perception.flow.camliflow_crops import Canvas, propose_around
from sceneflow_perception.flow.network_cloud import is_prepared, network_cloud
from sceneflow_perception.flow.self_check import Probed, checked_runner
from sceneflow_perception.frames import Frame
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.geometry.kitti_padding import pad, padded_camera
from sceneflow_perception.geometry.visibility import points_in_view
from sceneflow_perception.imaging import dense_flow, grey, resize_flow, working_camera
from sceneflow_perception.networks.camliflow import CamLiFlow, CamLiFlowConfig, EncodedFrame, RigidPrior
from sceneflow_perception.networks.camliflow.point_layers import interpolate
from sceneflow_perception.networks.runners import Runner
from sceneflow_perception.problems import NOT_FINITE, Problem
from sceneflow_perception.rigid_scene.piecewise.rigid_flow import static_surface_flow
from sceneflow_perception.settings.options import MAX_NETWORK_PIXELS, Options
from sceneflow_perception.stages import CameraMotion, Exposure, FlowSource, Proposal, Window

TOO_FEW_POINTS = Problem(
    "few_points", "a sweep has too few points in the camera's view for the network, so the optical flow is classical"
)
NO_PRIOR = Problem("no_prior", "no ego-motion was found for the network to start from, so its flow may be far off")


@dataclass(frozen=True, eq=False)
class _Encoded:
    in_view: np.ndarray
    points: np.ndarray | None = None
    """What the network was given in their place; None if they were too few."""
    features: EncodedFrame | None = None


class CamLiFlowSource(FlowSource):
    """Optical flow for every pixel, and a displacement for every point in view.

    Without `refine`, a cloud that is already what the network takes goes in as it comes. Weights whose config has
    `rigid_prior` start from the ego-motion and the first sweep. On a CPU these see only the crops that are in doubt.
    """

    def __init__(self, camera: Camera, options: Options, runner: Runner[CamLiFlow]) -> None:
        super().__init__(camera, options, runner)
        config, share = runner.network.config, options.preset.camliflow_share
        runner.network.thin_points(share)
        self._count, self.needs_ego_motion = runner.network.point_counts[0], config.rigid_prior
        as_the_authors = not options.refine and share == 1 and not self.needs_ego_motion
        pixels = options.max_pixels or (MAX_NETWORK_PIXELS if as_the_authors else round(config.max_pixels * share))
        self._classical_camera = working_camera(camera, options.preset.working_pixels)
        self._network_camera = seen = network_camera(camera, config, pixels)
        self._intrinsics = runner.upload(np.array([[seen.fx, seen.fy, seen.cx, seen.cy]], np.float32))
        self._canvas = Canvas.of(seen, config, pixels, share)
        self.follows_doubts = options.refine and self.needs_ego_motion and runner.device == "cpu"
        self._runner = checked_runner(runner, options.gpu_path, self._probe, camera, 2)
        self.gpu_path = self._runner.path

    def encode(self, exposure: Exposure) -> Callable[[], _Encoded]:
        """Put off until a window needs the whole image."""
        return cache(partial(self._encode_frame, exposure.frame, exposure.view and exposure.view.points))

    def _encode_frame(self, frame: Frame, in_view: np.ndarray | None) -> _Encoded:
        assert frame.points is not None
        in_view = points_in_view(self.camera, frame.points) if in_view is None else in_view
        as_it_comes = not self.options.refine and is_prepared(self.camera, frame.points, self._count)
        points = frame.points if as_it_comes else network_cloud(self.camera, in_view, self._count)
        return _Encoded(in_view) if points is None else self._encode(self._runner, frame.rgb, in_view, points)

    @timers.stage("network")
    def propose(self, window: Window, ego_motion: CameraMotion) -> Proposal:
        if self.follows_doubts and (doubts := window[0].doubts) is not None and ego_motion.motion is not None:
            views = [exposure.view for exposure in window]
            proposal = propose_around(doubts, views, ego_motion.motion, self._runner, self._canvas)
            return proposal or super().propose(window, ego_motion)
        first, second = (exposure.features() for exposure in window)
        if first.points is None or second.points is None:
            flow = dense_flow(*(grey(exposure.frame.rgb, self._classical_camera) for exposure in window))
            return Proposal(resize_flow(flow, self.camera), first.in_view, problems=(TOO_FEW_POINTS,))
        flow, displacement = self._decode(self._runner, first, second, ego_motion.motion)
        problems = (NO_PRIOR,) if self.needs_ego_motion and ego_motion.motion is None else ()
        if not (np.isfinite(flow).all() and np.isfinite(displacement).all()):
            flow, displacement = _finite_or_nan(flow), _finite_or_nan(displacement)
            return Proposal(flow, first.in_view, displacement, problems=(NOT_FINITE, *problems))
        return Proposal(flow, first.in_view, displacement, rough=self.needs_ego_motion, problems=problems)

    def _encode(
        self, runner: Runner[CamLiFlow], image: np.ndarray, in_view: np.ndarray, points: np.ndarray
    ) -> _Encoded:
        picture, cloud = runner.upload(self._network_image(image)[None]), runner.upload(points[None])
        return _Encoded(in_view, points, runner.stage(CamLiFlow.encode, picture, cloud, self._intrinsics))

    def _decode(
        self, runner: Runner[CamLiFlow], first: _Encoded, second: _Encoded, ego_motion: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The optical flow, and the displacement of the points in view."""
        assert first.points is not None and first.features is not None
        prior, in_view, cloud = None, first.in_view, first.features.cloud
        ego_motion = np.eye(4) if ego_motion is None else ego_motion  # then the network has all the motion to find
        if self.needs_ego_motion:
            with timers.stage("rigid prior"):
                static = (
                    static_surface_flow(self._network_camera, in_view, ego_motion),
                    rigid.apply(ego_motion, first.points),
                )
            prior = RigidPrior(*(runner.upload(field[None]) for field in static))
        prediction = runner.stage(CamLiFlow.decode, first.features, second.features, prior)
        vectors = cloud + prediction.scene_flow - prior.ends if prior else prediction.scene_flow
        # In metres, where a point that the camera cannot see is next to its own surface, not to what hides it.
        on_points = runner.call(interpolate, cloud, vectors, runner.upload(in_view[None]))
        on_pixels = prediction.optical_flow[0, : self._network_camera.height, : self._network_camera.width]
        flow, displacement = runner.download([on_pixels, on_points[0]])
        if prior:  # only what the network adds is interpolated, as the rest is known for every point
            displacement = displacement + rigid.apply(ego_motion, in_view) - in_view
        return resize_flow(flow, self.camera), displacement

    def _probe(self, runner: Runner[CamLiFlow], frames: Sequence[Frame]) -> Probed:
        clouds = [_scattered(frame, self._count) for frame in frames]
        first, second = (self._encode(runner, f.rgb, cloud, cloud) for f, cloud in zip(frames, clouds, strict=True))
        flow, displacement = self._decode(runner, first, second, None)
        return Probed(flow * (self._network_camera.width / self.camera.width), displacement)  # the network's pixels

    def _network_image(self, image: np.ndarray) -> np.ndarray:
        seen = self._network_camera
        if seen != self.camera:
            return cv2.resize(image, (seen.width, seen.height), interpolation=cv2.INTER_AREA)
        return pad(image, padded_camera(seen)) if self.options.refine else image


def network_camera(camera: Camera, config: CamLiFlowConfig, pixels: int) -> Camera:
    """The camera whose images the network gets: this one, scaled down to about `pixels` if it has more.

    With a rigid prior each side goes to the nearest number of whole cells, as in training.
    """
    scale = min(1, (pixels / (camera.width * camera.height)) ** 0.5)
    step = config.cell if config.rigid_prior else 1
    width, height = (step * max(1, round(side * scale / step)) for side in (camera.width, camera.height))
    return camera if (width, height) == (camera.width, camera.height) else camera.resized(width, height)


def _scattered(frame: Frame, count: int) -> np.ndarray:
    """Points of a generated frame, moved off their grid: between equally near neighbours the choice is arbitrary."""
    assert frame.points is not None
    random = np.random.default_rng(frame.stamp_ns)
    return (random.choice(frame.points, count) + random.uniform(-0.02, 0.02, (count, 3))).astype(np.float32)


def _finite_or_nan(vectors: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(vectors).all(-1, keepdims=True), vectors, np.float32(np.nan))

"""CamLiFlow on a stream of real images and sweeps. Each frame is encoded once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.base import Estimator
from sceneflow_perception.estimators.classical_flow import dense_flow, grey, resize_flow, working_camera
from sceneflow_perception.estimators.lidar import points_in_view
from sceneflow_perception.estimators.network_cloud import is_prepared, network_cloud
from sceneflow_perception.estimators.piecewise.ego import ego_motion_between
from sceneflow_perception.estimators.piecewise.rigid_flow import static_flow
from sceneflow_perception.estimators.piecewise.view import View, observe
from sceneflow_perception.estimators.quality import preset
from sceneflow_perception.estimators.refinement import refine_rough, refine_with_lidar
from sceneflow_perception.estimators.self_check import NOT_FINITE, Probed, checked_runner
from sceneflow_perception.frames import Frame, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.networks.camliflow import CamLiFlow, CamLiFlowConfig, EncodedFrame, RigidPrior
from sceneflow_perception.networks.camliflow.point_layers import interpolate
from sceneflow_perception.networks.device import GpuPath, resolve_device
from sceneflow_perception.networks.inference import optimise
from sceneflow_perception.networks.runners import Runner
from sceneflow_perception.networks.weights import store
from sceneflow_perception.networks.weights.files import load_network

TOO_FEW_POINTS = "a sweep has too few points in the camera's view for the network, so the optical flow is classical"
NO_PRIOR = "no ego-motion was found for the network to start from, so its flow may be far off"

BARE_PIXELS = 1920 * 1200
LEAST_PIXELS = 128 * 128
KITTI_WIDTHS, KITTI_HEIGHTS = range(1224, 1243), range(370, 377)  # training padded all these to the largest


@dataclass(frozen=True, eq=False)
class _Encoded:
    points: np.ndarray
    """N×3 metres: what the network was given."""
    features: EncodedFrame


@dataclass(frozen=True, eq=False)
class _StaticWorld:
    ego_motion: np.ndarray
    flow: np.ndarray
    """On the network's image."""

    @classmethod
    def of(cls, camera: Camera, in_view: np.ndarray, ego_motion: np.ndarray | None) -> "_StaticWorld":
        """Without an ego-motion, the network has all the motion to find."""
        ego_motion = np.eye(4) if ego_motion is None else ego_motion
        return cls(ego_motion, static_flow(camera, in_view, ego_motion))


@dataclass(frozen=True, eq=False)
class _Prepared:
    frame: Frame
    in_view: np.ndarray
    view: View | None
    """For the refinement and the rigid prior, if there is either."""
    encoded: _Encoded | None = None
    """None if the sweep had too few points."""


class CamLiFlowEstimator(Estimator[_Prepared]):
    """Optical flow for every pixel, and scene flow for every point in view.

    Images of over `max_pixels` are scaled down for the network. Without `refine` the result is the bare network's,
    and a cloud that is already what the network takes goes in as it comes. `quality` gives the default of
    `max_pixels`, and the number of points. Weights whose config has `rigid_prior` get one from the ego-motion and the
    first sweep.
    """

    name = "camliflow"
    uses_points = True
    window_size = 2
    default_weights: Path | None = None
    """None stands for the installed default."""

    def __init__(
        self,
        camera: Camera,
        *,
        weights: str | Path | None = None,
        device: str = "auto",
        refine: bool = True,
        max_pixels: int | None = None,
        quality: str = "high",
        gpu_path: GpuPath = "plain",
    ) -> None:
        super().__init__(camera)
        self._preset = preset(quality)
        if max_pixels is not None and not (
            isinstance(max_pixels, int | np.integer) and LEAST_PIXELS <= max_pixels <= BARE_PIXELS
        ):
            raise SceneFlowError(f"expected max_pixels from {LEAST_PIXELS} to {BARE_PIXELS}, got {max_pixels!r}")
        self._refine = refine
        self._classical_camera = working_camera(camera, self._preset.working_pixels)
        self.device = resolve_device(device)
        self._network: CamLiFlow = optimise(load_network("camliflow", weights or self.default_weights), self.device)
        self._network.thin_points(share := self._preset.camliflow_share)
        self._takes_prior = (config := self._network.config).rigid_prior
        as_the_authors = not refine and share == 1 and not self._takes_prior
        pixels = max_pixels or (BARE_PIXELS if as_the_authors else round(config.max_pixels * share))
        self._network_camera = seen = network_camera(camera, config, pixels)
        plain = Runner(self._network, self.device)
        self._intrinsics = plain.upload(np.array([[seen.fx, seen.fy, seen.cx, seen.cy]], np.float32))
        self._runner = checked_runner(plain, gpu_path, self._probe, camera, self.window_size)
        self.gpu_path = self._runner.path

    def _prepare(self, frame: Frame) -> _Prepared:
        assert frame.points is not None
        view = observe(self.camera, frame, self._preset.working_pixels) if self._refine or self._takes_prior else None
        in_view = view.points if view else points_in_view(self.camera, frame.points)
        count = self._network.point_counts[0]
        as_it_comes = not self._refine and is_prepared(self.camera, frame.points, count)
        points = frame.points if as_it_comes else network_cloud(self.camera, in_view, count)
        if points is None:
            return _Prepared(frame, in_view, view)
        return _Prepared(frame, in_view, view, self._encode(self._runner, frame.image, points))

    def _estimate(self, window: Sequence[_Prepared]) -> SceneFlow:
        first, second = window
        ego_motion = classical_flow = None
        warnings: tuple[str, ...]
        if first.encoded and second.encoded:
            prior = None
            if self._takes_prior and first.view and second.view:
                ego_motion, classical_flow = ego_motion_between(first.view, second.view)
                prior = _StaticWorld.of(self._network_camera, first.in_view, ego_motion)
            flow, displacement = self._predict(self._runner, first.encoded, second.encoded, first.in_view, prior)
            warnings = () if np.isfinite(flow).all() and np.isfinite(displacement).all() else (NOT_FINITE,)
            warnings += (NO_PRIOR,) * (self._takes_prior and ego_motion is None)
        else:
            flow = dense_flow(*(grey(prepared.frame.image, self._classical_camera) for prepared in window))
            flow, displacement = resize_flow(flow, self.camera), np.full_like(first.in_view, np.nan)
            warnings = (TOO_FEW_POINTS,)
        raw = SceneFlow.unrefined(first.frame, second.frame, flow, first.in_view, displacement)
        raw = replace(raw, warnings=warnings)
        if NOT_FINITE in warnings:  # not refined: that would pass off a broken network as a working one
            return replace(raw, optical_flow=_finite_or_nan(flow), displacement=_finite_or_nan(displacement))
        if not (self._refine and first.view and second.view):
            return raw
        if classical_flow is not None:
            return refine_rough(first.view, second.view, raw, ego_motion, classical_flow)
        return refine_with_lidar(first.view, second.view, raw)

    def _encode(self, runner: Runner[CamLiFlow], image: np.ndarray, points: np.ndarray) -> _Encoded:
        picture, cloud = runner.upload(self._network_image(image)[None]), runner.upload(points[None])
        return _Encoded(points, runner.stage(CamLiFlow.encode, picture, cloud, self._intrinsics))

    def _predict(
        self,
        runner: Runner[CamLiFlow],
        first: _Encoded,
        second: _Encoded,
        in_view: np.ndarray,
        prior: _StaticWorld | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The optical flow, and the displacement of the points in view."""
        rigid_prior = None
        if prior:
            ends = runner.upload(rigid.apply(prior.ego_motion, first.points)[None])
            rigid_prior = RigidPrior(runner.upload(prior.flow[None]), ends)
        prediction = runner.stage(CamLiFlow.decode, first.features, second.features, rigid_prior)
        cloud = first.features.cloud
        vectors = cloud + prediction.scene_flow - rigid_prior.ends if rigid_prior else prediction.scene_flow
        # In metres, where a point that the camera cannot see is next to its own surface, not to what hides it.
        on_points = runner.call(interpolate, cloud, vectors, runner.upload(in_view[None]))
        on_pixels = prediction.optical_flow[0, : self._network_camera.height, : self._network_camera.width]
        flow, displacement = runner.download([on_pixels, on_points[0]])
        if prior:  # only what the network adds is interpolated, as the rest is known for every point
            displacement = displacement + rigid.apply(prior.ego_motion, in_view) - in_view
        return resize_flow(flow, self.camera), displacement

    def _probe(self, runner: Runner[CamLiFlow], frames: Sequence[Frame]) -> Probed:
        clouds = [_scattered(frame, self._network.point_counts[0]) for frame in frames]
        first, second = (self._encode(runner, frame.image, cloud) for frame, cloud in zip(frames, clouds, strict=True))
        prior = _StaticWorld.of(self._network_camera, clouds[0], None) if self._takes_prior else None
        flow, displacement = self._predict(runner, first, second, clouds[0], prior)
        return Probed(flow * (self._network_camera.width / self.camera.width), displacement)  # the network's pixels

    def _network_image(self, image: np.ndarray) -> np.ndarray:
        width, height = self._network_camera.width, self._network_camera.height
        if self._network_camera != self.camera:
            return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
        if self._refine and width in KITTI_WIDTHS and height in KITTI_HEIGHTS:
            return np.pad(image, ((0, KITTI_HEIGHTS[-1] - height), (0, KITTI_WIDTHS[-1] - width), (0, 0)))
        return image


class SmallCamLiFlowEstimator(CamLiFlowEstimator):
    """The same on the weights that ship in the package, unless it is given others."""

    name = "camliflow-s"
    default_weights = store.SHIPPED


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

"""CamLiFlow on a stream of real images and sweeps. Each frame is encoded once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from torch import Tensor

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.base import Estimator
from sceneflow_perception.estimators.classical_flow import dense_flow, grey, resize_flow, working_camera
from sceneflow_perception.estimators.lidar import points_in_view
from sceneflow_perception.estimators.network_cloud import is_prepared, network_cloud
from sceneflow_perception.estimators.piecewise.view import View, observe
from sceneflow_perception.estimators.quality import preset
from sceneflow_perception.estimators.refinement import refine_with_lidar
from sceneflow_perception.estimators.self_check import NOT_FINITE, Probed, checked_runner
from sceneflow_perception.frames import Frame, SceneFlow
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.networks.camliflow import CamLiFlow, EncodedFrame
from sceneflow_perception.networks.camliflow.point_layers import interpolate
from sceneflow_perception.networks.device import GpuPath, resolve_device
from sceneflow_perception.networks.inference import optimise
from sceneflow_perception.networks.runners import Runner
from sceneflow_perception.networks.weights.files import load_network

TOO_FEW_POINTS = "a sweep has too few points in the camera's view for the network, so the optical flow is classical"

TRAINING_PIXELS = 960 * 540  # the largest images that the published weights saw
BARE_PIXELS = 1920 * 1200
LEAST_PIXELS = 128 * 128
KITTI_WIDTHS, KITTI_HEIGHTS = range(1224, 1243), range(370, 377)  # training padded all these to the largest


@dataclass(frozen=True, eq=False)
class _Encoded:
    cloud: Tensor
    """1×N×3 metres: what the network was given."""
    features: EncodedFrame


@dataclass(frozen=True, eq=False)
class _Prepared:
    frame: Frame
    in_view: np.ndarray
    view: View | None
    """For the refinement, if it is on."""
    encoded: _Encoded | None = None
    """None if the sweep had too few points."""


class CamLiFlowEstimator(Estimator[_Prepared]):
    """Optical flow for every pixel, and scene flow for every point in view.

    Images of over `max_pixels` are scaled down for the network. Without `refine` the result is the bare network's,
    and a cloud that is already what the network takes goes in as it comes. `quality` gives the default of
    `max_pixels`, and the number of points.
    """

    name = "camliflow"
    uses_points = True
    window_size = 2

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
        if max_pixels is None:
            bare = not refine and self._preset.camliflow_share == 1
            max_pixels = BARE_PIXELS if bare else round(TRAINING_PIXELS * self._preset.camliflow_share)
        if not isinstance(max_pixels, int | np.integer) or not LEAST_PIXELS <= max_pixels <= BARE_PIXELS:
            raise SceneFlowError(f"expected max_pixels from {LEAST_PIXELS} to {BARE_PIXELS}, got {max_pixels!r}")
        self._refine = refine
        self._classical_camera = working_camera(camera, self._preset.working_pixels)
        scale = (max_pixels / (camera.width * camera.height)) ** 0.5
        seen = camera if scale >= 1 else camera.resized(round(camera.width * scale), round(camera.height * scale))
        self._network_camera = seen
        self.device = resolve_device(device)
        self._network: CamLiFlow = optimise(load_network(self.name, weights), self.device)
        self._network.thin_points(self._preset.camliflow_share)
        plain = Runner(self._network, self.device)
        self._intrinsics = plain.upload(np.array([[seen.fx, seen.fy, seen.cx, seen.cy]], np.float32))
        self._runner = checked_runner(plain, gpu_path, self._probe, camera, self.window_size)
        self.gpu_path = self._runner.path

    def _prepare(self, frame: Frame) -> _Prepared:
        assert frame.points is not None
        view = observe(self.camera, frame, self._preset.working_pixels) if self._refine else None
        in_view = view.points if view else points_in_view(self.camera, frame.points)
        count = self._network.config.points[0]
        as_it_comes = not self._refine and is_prepared(self.camera, frame.points, count)
        points = frame.points if as_it_comes else network_cloud(self.camera, in_view, count)
        if points is None:
            return _Prepared(frame, in_view, view)
        return _Prepared(frame, in_view, view, self._encode(self._runner, frame.image, points))

    def _estimate(self, window: Sequence[_Prepared]) -> SceneFlow:
        first, second = window
        if first.encoded and second.encoded:
            flow, displacement = self._predict(self._runner, first.encoded, second.encoded, first.in_view)
            warnings = () if np.isfinite(flow).all() and np.isfinite(displacement).all() else (NOT_FINITE,)
        else:
            flow = dense_flow(*(grey(prepared.frame.image, self._classical_camera) for prepared in window))
            flow, displacement = resize_flow(flow, self.camera), np.full_like(first.in_view, np.nan)
            warnings = (TOO_FEW_POINTS,)
        raw = SceneFlow.unrefined(first.frame, second.frame, flow, first.in_view, displacement)
        raw = replace(raw, warnings=warnings)
        if NOT_FINITE in warnings:  # not refined: that would pass off a broken network as a working one
            return replace(raw, optical_flow=_finite_or_nan(flow), displacement=_finite_or_nan(displacement))
        return refine_with_lidar(first.view, second.view, raw) if first.view and second.view else raw

    def _encode(self, runner: Runner[CamLiFlow], image: np.ndarray, points: np.ndarray) -> _Encoded:
        picture, cloud = runner.upload(self._network_image(image)[None]), runner.upload(points[None])
        return _Encoded(cloud, runner.stage(CamLiFlow.encode, picture, cloud, self._intrinsics))

    def _predict(
        self, runner: Runner[CamLiFlow], first: _Encoded, second: _Encoded, in_view: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The optical flow, and the displacement of the points in view."""
        prediction = runner.stage(CamLiFlow.decode, first.features, second.features)
        # In metres, where a point that the camera cannot see is next to its own surface, not to what hides it.
        on_points = runner.call(interpolate, first.cloud, prediction.scene_flow, runner.upload(in_view[None]))
        on_pixels = prediction.optical_flow[0, : self._network_camera.height, : self._network_camera.width]
        flow, displacement = runner.download([on_pixels, on_points[0]])
        return resize_flow(flow, self.camera), displacement

    def _probe(self, runner: Runner[CamLiFlow], frames: Sequence[Frame]) -> Probed:
        clouds = [_scattered(frame, self._network.config.points[0]) for frame in frames]
        first, second = (self._encode(runner, frame.image, cloud) for frame, cloud in zip(frames, clouds, strict=True))
        flow, displacement = self._predict(runner, first, second, clouds[0])
        return Probed(flow * (self._network_camera.width / self.camera.width), displacement)  # the network's pixels

    def _network_image(self, image: np.ndarray) -> np.ndarray:
        width, height = self._network_camera.width, self._network_camera.height
        if self._network_camera != self.camera:
            return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
        if self._refine and width in KITTI_WIDTHS and height in KITTI_HEIGHTS:
            return np.pad(image, ((0, KITTI_HEIGHTS[-1] - height), (0, KITTI_WIDTHS[-1] - width), (0, 0)))
        return image


def _scattered(frame: Frame, count: int) -> np.ndarray:
    """Points of a generated frame, moved off their grid: between equally near neighbours the choice is arbitrary."""
    assert frame.points is not None
    random = np.random.default_rng(frame.stamp_ns)
    return (random.choice(frame.points, count) + random.uniform(-0.02, 0.02, (count, 3))).astype(np.float32)


def _finite_or_nan(vectors: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(vectors).all(-1, keepdims=True), vectors, np.float32(np.nan))

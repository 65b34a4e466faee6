"""CamLiFlow on a stream of real images and sweeps. Each frame is encoded once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.base import Estimator
from sceneflow_perception.estimators.classical_flow import dense_flow, grey, resize_flow, working_camera
from sceneflow_perception.estimators.lidar import points_in_view
from sceneflow_perception.estimators.network_cloud import is_prepared, network_cloud
from sceneflow_perception.estimators.piecewise.view import View, observe
from sceneflow_perception.estimators.refinement import refine_with_lidar
from sceneflow_perception.frames import Frame, SceneFlow
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.networks.camliflow import CamLiFlow, EncodedFrame
from sceneflow_perception.networks.camliflow.point_layers import interpolate
from sceneflow_perception.networks.device import resolve_device
from sceneflow_perception.networks.inference import inferring, optimise
from sceneflow_perception.networks.weights.files import load_network

TOO_FEW_POINTS = "a sweep has too few points in the camera's view for the network, so the optical flow is classical"
NOT_FINITE = "the network's output is not finite in places, which are left unknown; check the weights"

TRAINING_PIXELS = 960 * 540  # the largest images that the published weights saw
BARE_PIXELS = 1920 * 1200
LEAST_PIXELS = 128 * 128
KITTI_WIDTHS, KITTI_HEIGHTS = range(1224, 1243), range(370, 377)  # training padded all these to the largest


@dataclass(frozen=True, eq=False)
class _Prepared:
    frame: Frame
    in_view: np.ndarray
    view: View | None
    """For the refinement, if it is on."""
    cloud: Tensor | None = None
    """1×N×3 metres: what the network was given, unless the sweep had too few points."""
    encoded: EncodedFrame | None = None


class CamLiFlowEstimator(Estimator[_Prepared]):
    """Optical flow for every pixel, and scene flow for every point in view.

    Images of over `max_pixels` are scaled down for the network. Without `refine` the result is the bare network's,
    and a cloud that is already what the network takes goes in as it comes.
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
    ) -> None:
        super().__init__(camera)
        if max_pixels is None:
            max_pixels = TRAINING_PIXELS if refine else BARE_PIXELS
        if not isinstance(max_pixels, int | np.integer) or not LEAST_PIXELS <= max_pixels <= BARE_PIXELS:
            raise SceneFlowError(f"expected max_pixels from {LEAST_PIXELS} to {BARE_PIXELS}, got {max_pixels!r}")
        self._refine = refine
        self._classical_camera = working_camera(camera)
        scale = (max_pixels / (camera.width * camera.height)) ** 0.5
        seen = camera if scale >= 1 else camera.resized(round(camera.width * scale), round(camera.height * scale))
        self._network_camera = seen
        self.device = resolve_device(device)
        self._network: CamLiFlow = optimise(load_network(self.name, weights), self.device)
        self._intrinsics = self._batch(np.array([seen.fx, seen.fy, seen.cx, seen.cy], np.float32))

    def _prepare(self, frame: Frame) -> _Prepared:
        assert frame.points is not None
        view = observe(self.camera, frame) if self._refine else None
        in_view = view.points if view else points_in_view(self.camera, frame.points)
        count = self._network.config.points[0]
        as_it_comes = not self._refine and is_prepared(self.camera, frame.points, count)
        points = frame.points if as_it_comes else network_cloud(self.camera, in_view, count)
        if points is None:
            return _Prepared(frame, in_view, view)
        with inferring():
            cloud = self._batch(points)
            encoded = self._network.encode(self._batch(self._network_image(frame.image)), cloud, self._intrinsics)
        return _Prepared(frame, in_view, view, cloud, encoded)

    def _estimate(self, window: Sequence[_Prepared]) -> SceneFlow:
        first, second = window
        if first.encoded and second.encoded:
            flow, displacement = self._predict(first, first.encoded, second.encoded)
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

    def _predict(
        self, first: _Prepared, encoded: EncodedFrame, following: EncodedFrame
    ) -> tuple[np.ndarray, np.ndarray]:
        """The optical flow, and the displacement of the points in view."""
        assert first.cloud is not None
        with inferring():
            prediction = self._network.decode(encoded, following)
            # In metres, where a point that the camera cannot see is next to its own surface, not to what hides it.
            displacement = interpolate(first.cloud, prediction.scene_flow, self._batch(first.in_view))
        flow = prediction.optical_flow[0, : self._network_camera.height, : self._network_camera.width]
        return resize_flow(flow.contiguous().cpu().numpy(), self.camera), displacement[0].cpu().numpy()

    def _network_image(self, image: np.ndarray) -> np.ndarray:
        width, height = self._network_camera.width, self._network_camera.height
        if self._network_camera != self.camera:
            return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
        if self._refine and width in KITTI_WIDTHS and height in KITTI_HEIGHTS:
            return np.pad(image, ((0, KITTI_HEIGHTS[-1] - height), (0, KITTI_WIDTHS[-1] - width), (0, 0)))
        return image

    def _batch(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array)[None].to(self.device)


def _finite_or_nan(vectors: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(vectors).all(-1, keepdims=True), vectors, np.float32(np.nan))

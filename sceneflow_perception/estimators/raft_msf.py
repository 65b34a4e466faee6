"""RAFT-MSF++ on a stream: each frame is encoded once, and each pair of frames correlated once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sceneflow_perception.estimators.base import Estimator
from sceneflow_perception.estimators.classical_flow import grey, is_blank
from sceneflow_perception.estimators.monocular import anchoring, results, scale
from sceneflow_perception.estimators.monocular.grid import PointGrid, check_count
from sceneflow_perception.estimators.monocular.virtual_camera import VirtualCamera
from sceneflow_perception.estimators.refinement import refine_with_depth
from sceneflow_perception.frames import Frame, SceneFlow
from sceneflow_perception.geometry.camera import MIN_DEPTH, Camera
from sceneflow_perception.networks.device import resolve_device
from sceneflow_perception.networks.inference import inferring, optimise
from sceneflow_perception.networks.raft_msf import mirror as mirroring
from sceneflow_perception.networks.raft_msf import projection
from sceneflow_perception.networks.raft_msf.correlation import correlate
from sceneflow_perception.networks.raft_msf.network import Prediction, RaftMsf, check_size
from sceneflow_perception.networks.weights.files import load_network

NOT_FINITE = "the network's output is not finite in places, which are left unknown; check the weights"


@dataclass(eq=False)
class _Encoded:
    frame: Frame
    blank: bool
    image: Tensor
    features: Tensor
    last_volume: tuple[Tensor, Tensor] | None = None
    """An earlier frame's features, and their correlation with this frame's."""

    def volume_from(self, earlier: "_Encoded") -> Tensor:
        if self.last_volume is None or self.last_volume[0] is not earlier.features:
            self.last_volume = earlier.features, correlate(earlier.features, self.features)
        return self.last_volume[1]


class RaftMsfEstimator(Estimator[_Encoded]):
    """Depth and scene flow for the middle one of three frames.

    `mirror` adds the published evaluation's second pass. `size` is the network's (height, width), and `points` takes
    every `stride`-th pixel. With `refine`, the frames' poses or else `camera_height` (metres) set the scale; without
    it the result is the bare network's.
    """

    name = "raft-msf"
    uses_points = False
    window_size = 3

    def __init__(
        self,
        camera: Camera,
        *,
        weights: str | Path | None = None,
        device: str = "auto",
        refine: bool = True,
        iterations: int = 10,
        mirror: bool = False,
        camera_height: float | None = None,
        stride: int | None = None,
        size: tuple[int, int] = (256, 832),
    ) -> None:
        super().__init__(camera)
        check_size(size)
        self._refine, self._mirror, self._iterations = refine, mirror, check_count("iterations", iterations)
        self._camera_height = scale.check_camera_height(camera_height)
        self._grid = PointGrid(camera, stride)
        self._virtual = VirtualCamera(camera, size)
        self.device = resolve_device(device)
        self._network: RaftMsf = optimise(load_network(self.name, weights), self.device)

        crop = self._virtual.crop
        self._crop_intrinsics = self._intrinsics_tensor(crop.fx, crop.fy, crop.cx, crop.cy)
        self._intrinsics = self._intrinsics_tensor(*self._virtual.intrinsics)
        if mirror:
            self._intrinsics = mirroring.with_mirrored_intrinsics(self._intrinsics, size[1])

    def _intrinsics_tensor(self, *values: float) -> Tensor:
        return torch.tensor([values], dtype=torch.float32, device=self.device)

    def _prepare(self, frame: Frame) -> _Encoded:
        with inferring():
            image = self._virtual.to_network(frame.image, self.device)
            image = mirroring.with_mirrored_images(image) if self._mirror else image
            return _Encoded(frame, is_blank(grey(self._virtual.cut(frame.image))), image, self._network.encode(image))

    def _estimate(self, window: Sequence[_Encoded]) -> SceneFlow:
        reference, following = window[1].frame, window[2].frame
        # The network would answer these too, with what it has learned to expect.
        if self._refine and any(encoded.blank for encoded in window):
            return results.flow_only(self._grid, reference, following, None, results.BLANK)
        if self._refine and np.array_equal(reference.image, following.image):
            return results.frozen(self._grid, reference, following)
        if self._refine and np.array_equal(window[0].frame.image, reference.image):
            return results.flow_only(self._grid, reference, following, None, results.FROZEN)

        with inferring():
            raw = self._on_real_camera(self._predict(*window), reference, following)
        if not self._refine:
            return raw
        odometry = scale.odometry_motion(reference, following)
        return anchoring.anchor(refine_with_depth(self.camera, raw), odometry, self._camera_height)

    def _predict(self, previous: _Encoded, middle: _Encoded, following: _Encoded) -> Prediction:
        volumes = middle.volume_from(previous), following.volume_from(middle)
        middle.last_volume = None  # no later window needs it
        (prediction,) = self._network.decode(
            middle.image, middle.features, volumes, self._intrinsics, iterations=self._iterations
        )
        return mirroring.merge_mirrored(prediction) if self._mirror else prediction

    def _on_real_camera(self, prediction: Prediction, reference: Frame, following: Frame) -> SceneFlow:
        disparity, scene_flow = (self._virtual.to_crop(field.contiguous()) for field in prediction[:2])
        depth = projection.depth_from_disparity(disparity, self._crop_intrinsics)
        moved = projection.lift(depth, self._crop_intrinsics) + scene_flow
        flow = projection.project(moved, self._crop_intrinsics) - projection.pixel_grid(depth)

        finite = (depth + scene_flow.sum(1, keepdim=True)).isfinite()
        visible = finite & (moved[:, 2:] >= MIN_DEPTH)  # a point that passes the camera has no flow
        # The clamp, which the sky gets too, says only that a point is far.
        ranged = finite & (depth < projection.MAX_DEPTH) if self._refine else finite

        def as_image(field: Tensor, known: Tensor) -> np.ndarray:
            return self._virtual.to_image(field.where(known, torch.nan)[0].permute(1, 2, 0).cpu().numpy())

        depth_image = as_image(depth, ranged)[..., 0]
        points, displacement = self._grid.points(depth_image), self._grid.sample(as_image(scene_flow, ranged))
        result = SceneFlow.unrefined(reference, following, as_image(flow, visible), points, displacement)
        warnings = () if finite.all() else (NOT_FINITE,)
        return replace(result, depth=depth_image, scale_source=scale.LEARNED, warnings=warnings)

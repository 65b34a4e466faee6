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
from sceneflow_perception.estimators.quality import preset
from sceneflow_perception.estimators.refinement import refine_with_depth
from sceneflow_perception.estimators.self_check import NOT_FINITE, Probed, checked_runner
from sceneflow_perception.frames import Frame, SceneFlow
from sceneflow_perception.geometry.camera import MIN_DEPTH, Camera
from sceneflow_perception.networks.device import GpuPath, resolve_device
from sceneflow_perception.networks.inference import optimise
from sceneflow_perception.networks.raft_msf import mirror as mirroring
from sceneflow_perception.networks.raft_msf import projection
from sceneflow_perception.networks.raft_msf.correlation import correlate
from sceneflow_perception.networks.raft_msf.network import Prediction, RaftMsf, check_size
from sceneflow_perception.networks.runners import Runner
from sceneflow_perception.networks.weights.files import load_network


@dataclass(eq=False)
class _Encoded:
    frame: Frame
    blank: bool
    image: Tensor
    features: Tensor
    last_volume: tuple[Tensor, Tensor] | None = None
    """An earlier frame's features, and their correlation with this frame's."""

    def volume_from(self, earlier: "_Encoded", runner: Runner[RaftMsf]) -> Tensor:
        if self.last_volume is None or self.last_volume[0] is not earlier.features:
            self.last_volume = earlier.features, runner.call(correlate, earlier.features, self.features)
        return self.last_volume[1]


class RaftMsfEstimator(Estimator[_Encoded]):
    """Depth and scene flow for the middle one of three frames.

    `mirror` adds the published evaluation's second pass. `size` is the network's (height, width), and `points` takes
    every `stride`-th pixel. With `refine`, the frames' poses or else `camera_height` (metres) set the scale; without
    it the result is the bare network's. `quality` gives the defaults of `size` and `iterations`.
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
        iterations: int | None = None,
        mirror: bool = False,
        camera_height: float | None = None,
        stride: int | None = None,
        size: tuple[int, int] | None = None,
        quality: str = "high",
        gpu_path: GpuPath = "plain",
    ) -> None:
        super().__init__(camera)
        chosen = preset(quality)
        size = chosen.raft_size if size is None else size
        iterations = chosen.raft_iterations if iterations is None else iterations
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
        plain = Runner(self._network, self.device)
        self._runner = checked_runner(plain, gpu_path, self._probe, camera, self.window_size)
        self.gpu_path = self._runner.path

    def _intrinsics_tensor(self, *values: float) -> Tensor:
        return torch.tensor([values], dtype=torch.float32, device=self.device)

    def _prepare(self, frame: Frame) -> _Encoded:
        return self._encode(self._runner, frame)

    def _estimate(self, window: Sequence[_Encoded]) -> SceneFlow:
        reference, following = window[1].frame, window[2].frame
        # The network would answer these too, with what it has learned to expect.
        if self._refine and any(encoded.blank for encoded in window):
            return results.flow_only(self._grid, reference, following, None, results.BLANK)
        if self._refine and results.is_frozen(reference, following):
            return results.frozen(self._grid, reference, following)
        if self._refine and results.is_frozen(window[0].frame, reference):
            return results.flow_only(self._grid, reference, following, None, results.FROZEN)

        *fields, finite = self._predict(self._runner, *window)
        depth, scene_flow, flow = map(self._virtual.to_image, fields)
        points = self._grid.points(np.minimum(depth[..., 0], projection.MAX_DEPTH))
        displacement = self._grid.sample(scene_flow)
        raw = SceneFlow.unrefined(reference, following, flow, points, displacement)
        raw = replace(raw, depth=depth[..., 0], scale_source=scale.LEARNED, warnings=() if finite else (NOT_FINITE,))
        if not self._refine:
            return raw
        odometry = scale.odometry_motion(reference, following)
        return anchoring.anchor(refine_with_depth(self.camera, raw), odometry, self._camera_height)

    def _encode(self, runner: Runner[RaftMsf], frame: Frame) -> _Encoded:
        crop = self._virtual.cut(frame.image)
        image, features = runner.stage(self._features, runner.upload(crop))
        return _Encoded(frame, is_blank(grey(crop)), image, features)

    def _predict(
        self, runner: Runner[RaftMsf], previous: _Encoded, middle: _Encoded, following: _Encoded
    ) -> list[np.ndarray]:
        volumes = middle.volume_from(previous, runner), following.volume_from(middle, runner)
        middle.last_volume = None  # no later window needs it
        return runner.download(runner.stage(self._fields, middle.image, middle.features, volumes))

    def _probe(self, runner: Runner[RaftMsf], frames: Sequence[Frame]) -> Probed:
        _, scene_flow, flow, _ = self._predict(runner, *(self._encode(runner, frame) for frame in frames))
        return Probed(flow * (self._virtual.intrinsics[0] / self.camera.fx), scene_flow)  # the network's pixels

    def _features(self, network: RaftMsf, crop: Tensor) -> tuple[Tensor, Tensor]:
        image = self._virtual.from_crop(crop)
        image = mirroring.with_mirrored_images(image) if self._mirror else image
        return image, network.encode(image)

    def _fields(
        self, network: RaftMsf, image: Tensor, features: Tensor, volumes: tuple[Tensor, Tensor]
    ) -> list[Tensor]:
        (prediction,) = network.decode(image, features, volumes, self._intrinsics, iterations=self._iterations)
        return self._on_crop(mirroring.merge_mirrored(prediction) if self._mirror else prediction)

    def _on_crop(self, prediction: Prediction) -> list[Tensor]:
        """H×W×C depth, scene flow and optical flow, NaN where unknown, and whether the prediction was all finite."""
        disparity, scene_flow = (self._virtual.to_crop(field.contiguous()) for field in prediction[:2])
        depth = projection.depth_from_disparity(disparity, self._crop_intrinsics, limit=None)
        moved = projection.lift(depth.clamp(max=projection.MAX_DEPTH), self._crop_intrinsics) + scene_flow
        flow = projection.project(moved, self._crop_intrinsics) - projection.pixel_grid(depth)

        finite = moved.sum(1, keepdim=True).isfinite()
        visible = finite & (moved[:, 2:] >= MIN_DEPTH)  # a point that passes the camera has no flow
        # Past the limit, as in the sky, the network says only that a point is far.
        ranged = finite & (depth < projection.MAX_DEPTH) if self._refine else finite
        fields = (depth, ranged), (scene_flow, ranged), (flow, visible)
        return [*(field.where(known, torch.nan)[0].permute(1, 2, 0) for field, known in fields), finite.all()]

"""RAFT-MSF++ as a flow source. Each frame is encoded once, and each pair of frames correlated once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sceneflow_perception import timers
from sceneflow_perception.flow.self_check import Probed, checked_runner
from sceneflow_perception.flow.virtual_camera import VirtualCamera
from sceneflow_perception.frames import Frame
from sceneflow_perception.geometry.camera import MIN_DEPTH, Camera
from sceneflow_perception.monocular.grid import PointGrid
from sceneflow_perception.monocular.scale import LEARNED
from sceneflow_perception.networks.raft_msf import mirror as mirroring
from sceneflow_perception.networks.raft_msf import projection
from sceneflow_perception.networks.raft_msf.correlation import correlate
from sceneflow_perception.networks.raft_msf.network import RaftMsf, RaftMsfPrediction, check_size
from sceneflow_perception.networks.runners import Runner
from sceneflow_perception.problems import NOT_FINITE
from sceneflow_perception.settings.options import Options
from sceneflow_perception.stages import CameraMotion, Exposure, FlowSource, Proposal, Window


@dataclass(eq=False)
class _Encoded:
    image: Tensor
    features: Tensor
    last_volume: tuple[Tensor, Tensor] | None = None
    """An earlier frame's features, and their correlation with this frame's."""

    def volume_from(self, earlier: "_Encoded", runner: Runner[RaftMsf]) -> Tensor:
        if self.last_volume is None or self.last_volume[0] is not earlier.features:
            self.last_volume = earlier.features, runner.call(correlate, earlier.features, self.features)
        return self.last_volume[1]


class RaftMsfSource(FlowSource):
    """Depth and scene flow for the middle one of three frames. `mirror` adds the published evaluation's second pass."""

    def __init__(self, camera: Camera, options: Options, runner: Runner[RaftMsf]) -> None:
        super().__init__(camera, options, runner)
        size = options.preset.raft_size if options.size is None else options.size
        check_size(size)
        self._iterations = options.iterations or options.preset.raft_iterations
        self._grid, self._virtual = PointGrid(camera, options.stride), VirtualCamera(camera, size)
        crop = self._virtual.crop
        self._crop_intrinsics = runner.upload(np.array([[crop.fx, crop.fy, crop.cx, crop.cy]], np.float32))
        self._intrinsics = runner.upload(np.array([self._virtual.intrinsics], np.float32))
        if options.mirror:
            self._intrinsics = mirroring.with_mirrored_intrinsics(self._intrinsics, size[1])
        self._runner = checked_runner(runner, options.gpu_path, self._probe, camera, 3)
        self.gpu_path = self._runner.path

    @timers.stage("network")
    def encode(self, exposure: Exposure) -> _Encoded:
        return self._encode(self._runner, exposure.frame)

    @timers.stage("network")
    def propose(self, window: Window, ego_motion: CameraMotion) -> Proposal:
        *fields, finite = self._predict(self._runner, *(exposure.features for exposure in window))
        depth, scene_flow, flow = map(self._virtual.to_image, fields)
        points = self._grid.points(np.minimum(depth[..., 0], projection.MAX_DEPTH))
        problems = () if finite else (NOT_FINITE,)
        return Proposal(flow, points, self._grid.sample(scene_flow), depth[..., 0], LEARNED, problems=problems)

    def _encode(self, runner: Runner[RaftMsf], frame: Frame) -> _Encoded:
        return _Encoded(*runner.stage(self._features, runner.upload(self._virtual.cut(frame.rgb))))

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
        image = mirroring.with_mirrored_images(image) if self.options.mirror else image
        return image, network.encode(image)

    def _fields(
        self, network: RaftMsf, image: Tensor, features: Tensor, volumes: tuple[Tensor, Tensor]
    ) -> list[Tensor]:
        (prediction,) = network.decode(image, features, volumes, self._intrinsics, iterations=self._iterations)
        return self._on_crop(mirroring.merge_mirrored(prediction) if self.options.mirror else prediction)

    def _on_crop(self, prediction: RaftMsfPrediction) -> list[Tensor]:
        """H×W×C depth, scene flow and optical flow, NaN where unknown, and whether the prediction was all finite."""
        disparity, scene_flow = (self._virtual.to_crop(field.contiguous()) for field in prediction[:2])
        depth = projection.depth_from_disparity(disparity, self._crop_intrinsics, limit=None)
        moved = projection.lift(depth.clamp(max=projection.MAX_DEPTH), self._crop_intrinsics) + scene_flow
        flow = projection.project(moved, self._crop_intrinsics) - projection.pixel_grid(depth)

        finite = moved.sum(1, keepdim=True).isfinite()
        visible = finite & (moved[:, 2:] >= MIN_DEPTH)  # a point that passes the camera has no flow
        # Past the limit, as in the sky, the network says only that a point is far.
        ranged = finite & (depth < projection.MAX_DEPTH) if self.options.refine else finite
        fields = (depth, ranged), (scene_flow, ranged), (flow, visible)
        return [*(field.where(known, torch.nan)[0].permute(1, 2, 0) for field, known in fields), finite.all()]

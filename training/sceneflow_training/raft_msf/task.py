"""Training RAFT-MSF++ on stereo clips, with or without labels."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sceneflow_perception.evaluation.kitti_protocol import MAX_FLOW
from sceneflow_perception.evaluation.kitti_rules import kitti_metrics
from sceneflow_perception.evaluation.metrics import Tally
from sceneflow_perception.flow.virtual_camera import VirtualCamera
from sceneflow_perception.io.kitti_scenes import Maps
from sceneflow_perception.networks.raft_msf.correlation import correlate
from sceneflow_perception.networks.raft_msf.mirror import merge_mirrored, with_mirrored_images, with_mirrored_intrinsics
from sceneflow_perception.networks.raft_msf.network import RaftMsf, RaftMsfPrediction
from sceneflow_training.pictures import disparity_panels, flow_panels
from sceneflow_training.raft_msf.clip import ClipBatch, Triplet
from sceneflow_training.raft_msf.initialisation import favour_matching
from sceneflow_training.raft_msf.loss import (
    Estimate,
    StereoView,
    benchmark_maps,
    self_supervised_terms,
    supervised_terms,
    total_loss,
)
from sceneflow_training.raft_msf.settings import RaftMsfSettings
from sceneflow_training.task import OVERFLOWED, Task


class RaftMsfOutputs(NamedTuple):
    estimates: list[tuple[Estimate, Estimate]]
    """For each iteration, at times 1 and 2."""
    merged: list[RaftMsfPrediction]
    """For each iteration, at time 1 with the mirrored pass: what labels are compared with, if there are any."""


class RaftMsfTask(Task):
    network_name = "raft-msf"
    ranking = "sf_all"
    headline = ("sf_all", "d1_all", "fl_all", "disparity_error", "epe2d", "epe2d_no_motion")
    network: RaftMsf
    settings: RaftMsfSettings

    def initialise(self) -> None:
        if self.settings.initialisation == "matching":
            favour_matching(self.network, self.settings.iterations)

    def predict(self, batch: ClipBatch) -> RaftMsfOutputs:
        (left, right), count = batch.images.unbind(1), len(batch.images)
        mirrored_intrinsics = with_mirrored_intrinsics(batch.intrinsics, left.shape[-1])[count:]
        predictions = self._both_triplets(left, batch.intrinsics, backward=True)
        with torch.no_grad():  # mirrored, a right camera is a left one
            right_predictions = self._both_triplets(right.flip(-1), mirrored_intrinsics, backward=False)
        estimates = []
        for (disparity, forward, backward), of_right in zip(predictions, right_predictions, strict=True):
            assert backward is not None
            disparities, right_disparities = disparity.chunk(2), of_right.disparity.flip(-1).chunk(2)
            first, second = map(Estimate, disparities, (forward[:count], backward[count:]), right_disparities)
            estimates.append((first, second))
        if not batch.labels.numel():
            return RaftMsfOutputs(estimates, [])
        iterations = self.settings.iterations
        mirrored = self.network(left[:, :3].flip(-1), mirrored_intrinsics, iterations=iterations, every_iteration=True)
        both = (
            RaftMsfPrediction(
                torch.cat([plain.disparity, other.disparity]), torch.cat([plain.scene_flow, other.scene_flow])
            )
            for (plain, _), other in zip(estimates, mirrored, strict=True)
        )
        return RaftMsfOutputs(estimates, [merge_mirrored(each) for each in both])

    def _both_triplets(self, frames: Tensor, intrinsics: Tensor, backward: bool) -> list[RaftMsfPrediction]:
        """Every iteration's prediction for times 1 and 2, stacked. The triplets share two frames and a volume."""
        count, images = len(frames), frames.transpose(0, 1).flatten(0, 1)
        features = self.network.encode(images)
        volumes = correlate(features[:-count], features[count:])
        return self.network.decode(
            images[count:-count],
            features[count:-count],
            (volumes[:-count], volumes[count:]),
            intrinsics.repeat(2, 1),
            iterations=self.settings.iterations,
            every_iteration=True,
            backward=backward,
        )

    def losses(self, batch: ClipBatch, outputs: RaftMsfOutputs, epoch: int) -> dict[str, Tensor]:
        loss, (left, right) = self.settings.loss, batch.images.unbind(1)
        views = [StereoView(left[:, time], right[:, time], batch.segments[:, time - 1, None]) for time in (1, 2)]
        regularise = loss.occlusion_regularisation and epoch >= loss.regularise_after
        terms = self_supervised_terms(views, outputs.estimates, batch.intrinsics, batch.baseline, loss, regularise)
        if outputs.merged:
            maps = [
                benchmark_maps(*each[:2], batch.label_intrinsics, batch.labels.shape[2:]) for each in outputs.merged
            ]
            terms |= supervised_terms(maps, batch.labels, loss)
        return {"total": total_loss(terms), **terms}

    def validate(self, example: Triplet) -> tuple[Tally, Callable[[], np.ndarray]]:
        """The published evaluation, on the part of the image that a node would show the network."""
        virtual = VirtualCamera(example.camera, self.settings.size)
        estimate = self._estimate(virtual, example.images)

        def cut(maps: Maps) -> Maps:
            return Maps(*(None if each is None else virtual.cut(each) for each in maps))

        truth, foreground = cut(example.truth), None if example.foreground is None else virtual.cut(example.foreground)
        tally = kitti_metrics(Maps(*estimate), truth, cut(example.visible) if example.visible else None, foreground)
        assert truth.disparity is not None and truth.flow is not None
        disparities, flows = (estimate[0], truth.disparity), (estimate[2], truth.flow)
        tally.add("disparity_error", np.abs(np.subtract(*disparities)))
        tally.add(OVERFLOWED, np.isnan(estimate[2]).any())
        tally.add("epe2d_no_motion", np.linalg.norm(truth.flow, axis=-1))
        image = virtual.cut(example.images[1])
        return tally, lambda: np.concatenate([image, *disparity_panels(*disparities), *flow_panels(*flows)])

    def _estimate(self, virtual: VirtualCamera, images: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        frames, crop = torch.stack([virtual.to_network(image, str(self.device)) for image in images], 1), virtual.crop
        intrinsics = with_mirrored_intrinsics(frames.new_tensor([virtual.intrinsics]), frames.shape[-1])
        (both,) = self.network(with_mirrored_images(frames), intrinsics, iterations=self.settings.iterations)
        crop_intrinsics = frames.new_tensor([[crop.fx, crop.fy, crop.cx, crop.cy]])
        maps = benchmark_maps(*merge_mirrored(both)[:2], crop_intrinsics, (crop.height, crop.width))[0].cpu().numpy()
        return maps[0], maps[1], np.moveaxis(maps[2:], 0, -1).clip(-MAX_FLOW, MAX_FLOW)

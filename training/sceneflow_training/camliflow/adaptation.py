"""Adapting CamLiFlow to a user's sensors: its own confident labels, and two terms that need none."""

import numpy as np
import torch
from torch import Tensor

from sceneflow_perception import ops
from sceneflow_perception.evaluation.baselines import StaticScene
from sceneflow_perception.evaluation.consistency import (
    CLOUD_DISTANCE,
    MAX_CLOUD_DISTANCE,
    PHOTOMETRIC_DENSE,
    consistency_metrics,
)
from sceneflow_perception.evaluation.metrics import Tally
from sceneflow_perception.evaluation.scorecard import ESTIMATE
from sceneflow_perception.frames import Frame, SceneFlow
from sceneflow_perception.networks.camliflow.network import CamLiFlowPrediction
from sceneflow_perception.networks.raft_msf.projection import pixel_grid, project
from sceneflow_perception.stream.result import Result
from sceneflow_training.camliflow.pair import Pair, PairBatch
from sceneflow_training.camliflow.task import CamLiFlowTask
from sceneflow_training.distributed import pooled_mean
from sceneflow_training.photometric import inside, photometric_error, sample
from sceneflow_training.task import Metrics, error

_COMPARED = {
    PHOTOMETRIC_DENSE.key: "photometric error",
    CLOUD_DISTANCE.key: "distance to the next sweep",
    "epe2d": "2D distance from the refined flow",
    "epe3d": "3D distance from the refined flow",
}


class AdaptationTask(CamLiFlowTask):
    ranking = PHOTOMETRIC_DENSE.key
    headline = tuple(_COMPARED)

    def losses(self, batch: PairBatch, outputs: CamLiFlowPrediction, epoch: int) -> dict[str, Tensor]:
        terms, adapt = super().losses(batch, outputs, epoch), self.settings.adapt
        assert adapt is not None
        photometric, cloud = photometric_loss(batch, outputs.optical_flow), cloud_loss(batch, outputs.scene_flow)
        total = terms["total"] + adapt.photometric_weight * photometric + adapt.cloud_weight * cloud
        return terms | {"total": total, "photometric": photometric, "cloud_distance": cloud}

    def score(self, pair: Pair, flow: np.ndarray, displacement: np.ndarray) -> Tally:
        frames = Frame(0, pair.image), Frame(1, pair.next_image)
        estimate = SceneFlow.unrefined(*frames, flow, pair.points, displacement)
        result = Result(
            estimate, pair.image, pair.camera, "", "", next_image=pair.next_image, next_points=pair.next_points
        )
        tally = super().score(pair, flow, displacement)
        tally.merge(consistency_metrics(result, StaticScene(np.eye(4), np.zeros_like(flow)))[ESTIMATE])
        return tally

    def verdict(self, before: Metrics, after: Metrics) -> str:
        if worse := [words for key, words in _COMPARED.items() if error(after, key) > error(before, key)]:
            return (
                f"it got WORSE on the held-out frames, in {', '.join(worse)}: keep the original weights, "
                "or try a longer recording or a lower learning_rate"
            )
        return "it got better on the held-out frames, by every measure"


def photometric_loss(batch: PairBatch, flow: Tensor) -> Tensor:
    """Over the pixels that B×H×W×2 `flow` keeps in the image."""
    image, next_image = (each.movedim(-1, 1) / 255 for each in (batch.image, batch.next_image))
    landings = pixel_grid(image) + flow.movedim(-1, 1)
    return pooled_mean(photometric_error(image, sample(next_image, landings)), inside(landings))


def cloud_loss(batch: PairBatch, displacement: Tensor) -> Tensor:
    """Metres to the next cloud, over the points that stay in view. The cap silences what that cloud does not show."""
    ends = batch.points + displacement
    partners = ops.gather(batch.next_points, ops.nearest_neighbours(batch.next_points, ends, 1)[..., 0])
    pixels = project(ends.detach().mT[..., None], batch.intrinsics)[..., 0].mT
    size = pixels.new_tensor([batch.image.shape[2], batch.image.shape[1]])
    in_view = ((pixels >= -0.5) & (pixels < size - 0.5)).all(-1) & (ends[..., 2] > 0)
    return pooled_mean(torch.linalg.vector_norm(ends - partners, dim=-1).clamp(max=MAX_CLOUD_DISTANCE), in_view)

"""CamLiFlow's supervised loss."""

import torch
from torch import Tensor

from sceneflow_perception import ops
from sceneflow_perception.networks.camliflow.network import Prediction
from sceneflow_training.camliflow.settings import Loss, Penalty
from sceneflow_training.distributed import pooled_mean


def supervised_losses(prediction: Prediction, flow: Tensor, displacement: Tensor, loss: Loss) -> tuple[Tensor, Tensor]:
    """The 2D and the 3D loss over all levels, against B×H×W×2 and B×N×3 labels that are NaN where unknown."""
    levels = prediction, *prediction.side_outputs
    weights = flow.new_tensor(loss.level_weights[: len(levels)])
    labelled, flow = flow.isfinite().all(-1), flow.nan_to_num(0, 0, 0)
    in_image, on_points = [], []
    for level in levels:
        in_image.append(pooled_mean(_penalty(level.optical_flow - flow, loss.penalty), labelled))
        target = displacement if level.indices is None else ops.gather(displacement, level.indices)
        error = level.scene_flow - target.nan_to_num(0, 0, 0)
        on_points.append(pooled_mean(_penalty(error, loss.penalty), target.isfinite().all(-1)))
    return weights @ torch.stack(in_image), weights @ torch.stack(on_points)


def _penalty(error: Tensor, kind: Penalty) -> Tensor:
    return torch.linalg.vector_norm(error, dim=-1) if kind == "l2" else (error.abs().sum(-1) + 0.01) ** 0.4

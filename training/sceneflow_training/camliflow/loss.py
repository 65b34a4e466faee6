"""CamLiFlow's supervised loss."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sceneflow_perception import ops
from sceneflow_perception.networks.camliflow.network import CamLiFlowPrediction
from sceneflow_training.camliflow.settings import CamLiFlowLoss, Penalty
from sceneflow_training.distributed import pooled_mean

SLOW_STEPS = 0.05, 0.3  # metres a frame, between which a mover is slow, as people are
_SLOW_FLOWS = 0.7, 6.0  # likewise in pixels
_LEAST_SHARE = 0.02


def supervised_losses(
    prediction: CamLiFlowPrediction,
    flow: Tensor,
    displacement: Tensor,
    loss: CamLiFlowLoss,
    static: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """The 2D and the 3D loss over all levels, against B×H×W×2 and B×N×3 labels that are NaN where unknown.

    `static` is the same two for a static world.
    """
    still = static or (flow, displacement)
    flow, displacement = (
        _weighted(*each, loss.balance)
        for each in zip((flow, displacement), still, (_SLOW_FLOWS, SLOW_STEPS), strict=True)
    )
    levels = prediction, *prediction.side_outputs
    weights = flow.new_tensor(loss.level_weights[: len(levels)])
    in_image, on_points = [], []
    for level in levels:
        in_image.append(_mean_penalty(level.optical_flow, _on_grid(flow, level.optical_flow.shape[1:3]), loss.penalty))
        target = displacement if level.indices is None else ops.gather(displacement, level.indices)
        on_points.append(_mean_penalty(level.scene_flow, target, loss.penalty))
    return weights @ torch.stack(in_image), loss.points_weight * weights @ torch.stack(on_points)


def _weighted(labels: Tensor, static: Tensor, limits: tuple[float, float], balance: float) -> Tensor:
    """With a last channel of weights. Without them, a network learns to take the few points of a walker for static."""
    own = torch.linalg.vector_norm(labels - static, dim=-1).flatten(1)
    classes = (own > limits[0]).long() + (own > limits[1])
    shares = own.new_zeros(len(own), 3).scatter_add_(1, classes, torch.ones_like(own)) / own.shape[1]
    weights = shares.clamp(min=_LEAST_SHARE).gather(1, classes) ** -balance
    return torch.cat([labels, (weights / weights.mean(1, keepdim=True)).view(*labels.shape[:-1], 1)], -1)


def _on_grid(flow: Tensor, size: Sequence[int]) -> Tensor:
    """The labels nearest to the cells of a grid whose corners are the image's."""
    for axis, cells in enumerate(size, 1):
        if cells != flow.shape[axis]:
            centres = torch.linspace(0, flow.shape[axis] - 1, cells, device=flow.device)
            flow = flow.index_select(axis, centres.round().long())
    return flow


def _mean_penalty(estimate: Tensor, target: Tensor, kind: Penalty) -> Tensor:
    error = estimate - target[..., :-1].nan_to_num(0, 0, 0)
    penalty = torch.linalg.vector_norm(error, dim=-1) if kind == "l2" else (error.abs().sum(-1) + 0.01) ** 0.4
    return pooled_mean(
        penalty * target[..., -1], sum(target.unbind(-1), target.new_zeros(())).isfinite()
    )  # `all` is slow on this axis

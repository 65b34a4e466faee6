"""What makes several processes act, and compute the gradient, as one would."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list
from torch import Tensor, distributed, nn
from torch.nn.modules.batchnorm import _BatchNorm

from sceneflow_perception.errors import SceneFlowError

Value = TypeVar("Value")


def process_count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def on_main(action: Callable[[], Value]) -> Value:
    """Give every process the main one's result or error, so that machines need not share a disk."""
    outcome: list[Any] = [None]
    if PartialState().is_main_process:
        try:
            outcome[0] = action()
        except (SceneFlowError, OSError) as error:
            outcome[0] = error
    if isinstance(result := broadcast_object_list(outcome)[0], Exception):
        raise result
    return result


def average(values: Tensor) -> Tensor:
    """The mean over processes, without a gradient."""
    values = values.detach()
    if process_count() > 1:
        values = values / process_count()
        distributed.all_reduce(values)
    return values


def pooled_mean(values: Tensor, mask: Tensor) -> Tensor:
    """This process's share of the mean over every process's selected values, or 0 if there are none.

    Gradients are averaged over processes, so each divides by the average count and not by its own.
    """
    return values.where(mask, 0).sum() / average(mask.sum().to(values.dtype)).clamp(min=1e-6)


def synchronise_norms(network: nn.Module, device: torch.device) -> None:
    """Make the batch norms take their statistics from the batches of all processes."""
    for name, child in network.named_children():
        if not isinstance(child, _BatchNorm):
            synchronise_norms(child, device)
        elif device.type == "cuda":
            setattr(network, name, nn.SyncBatchNorm.convert_sync_batchnorm(child))
        else:
            norm = _SharedBatchNorm(child.num_features, child.eps, child.momentum)
            norm.load_state_dict(child.state_dict())
            setattr(network, name, norm)


class _Average(torch.autograd.Function):
    @staticmethod
    def forward(context: object, values: Tensor) -> Tensor:
        return average(values)

    @staticmethod
    def backward(context: object, gradient: Tensor) -> Tensor:
        return average(gradient.contiguous())


class _SharedBatchNorm(_BatchNorm):
    """`nn.SyncBatchNorm` for the CPU, which torch's refuses. Every process has a batch of the same size."""

    def _check_input_dim(self, values: Tensor) -> None:
        pass

    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            return super().forward(values)
        assert self.running_mean is not None and self.running_var is not None and self.momentum is not None
        last = values.movedim(1, -1).float()
        axes, count = tuple(range(last.ndim - 1)), last[..., 0].numel() * process_count()
        mean = _Average.apply(last.mean(axes))
        variance = _Average.apply((last - mean).square().mean(axes))
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(variance.detach() * count / (count - 1), self.momentum)
        normalised = (last - mean) * (self.weight * (variance + self.eps).rsqrt()) + self.bias
        return normalised.to(values.dtype).movedim(-1, 1)

"""Muon (Jordan et al., 2024): momentum whose every direction takes an equally long step.

Under Adam a few strong directions of a layer's gradient drown the rest, and the first signal from a cost volume is
among the weak ones. `torch.optim.Muon` takes no convolutions, and needs bfloat16, at which most CPUs are very slow.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_LEAST_SIDE = 8  # a thinner matrix, such as a head's, is left to AdamW
_STEP = 0.8  # root mean square, in learning rates: four times Adam's usual step, so that one rate suits both
_POLYNOMIAL, _ROUNDS = (3.4445, -4.7750, 2.0315), 5


class Muon(torch.optim.AdamW):
    """Muon for the layers' matrices and kernels, computed in `dtype`, and AdamW for all else."""

    def __init__(self, parameters: Iterable[Tensor], *, dtype: torch.dtype = torch.float32, **options: Any) -> None:
        super().__init__(parameters, **options)
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and min(len(weight), weight[0].numel()) >= _LEAST_SIDE:
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(self._direction(weight.grad, self.state[weight]), alpha=group["lr"])
                    weight.grad = None  # so that AdamW passes over it
        super().step()

    def _direction(self, gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
        if not state:  # AdamW loads no state that lacks a step
            state.update(momentum=torch.zeros_like(gradient), step=torch.zeros(()))
        ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM).movedim(1, -1)
        matrix = orthogonalise(ahead.flatten(1).to(self._dtype))
        return (_STEP * max(matrix.shape) ** 0.5 * matrix).reshape(ahead.shape).movedim(-1, 1)


def orthogonalise(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    linear, cubic, quintic = _POLYNOMIAL
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix

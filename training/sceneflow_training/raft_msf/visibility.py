"""Which pixels another view shows, found by splatting that view's pixels forward."""

import torch
from torch import Tensor

from sceneflow_training.distributed import average


@torch.no_grad()
def visibility(landings: Tensor) -> Tensor:
    """B×1×H×W bool: the pixels on which over half a pixel lands, given where B×2×H×W of the other view's go.

    If that is under half of them, the estimate is not yet to be trusted, and all count.
    """
    batch, _, height, width = landings.shape
    x, y = landings.flatten(2).unbind(1)
    left, top = x.floor(), y.floor()
    inside = (left >= 0) & (left <= width - 2) & (top >= 0) & (top <= height - 2)
    corner = top.where(inside, 0).long() * width + left.where(inside, 0).long()
    collected = x.new_zeros(batch, height * width)
    for down, row_share in enumerate((1 - (y - top), y - top)):
        for across, column_share in enumerate((1 - (x - left), x - left)):
            collected.scatter_add_(1, corner + down * width + across, (row_share * column_share).where(inside, 0))
    visible = collected.view(batch, 1, height, width) > 0.5
    return visible | (average(visible.float().mean()) < 0.5)

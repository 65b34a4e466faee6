"""From the flow of level 1 to the flow of every pixel, by RAFT's convex upsampling (Teed and Deng, 2020)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sceneflow_perception.networks.layers import LINEAR, RELU, Convolution, Pointwise

FACTOR = 4  # the image stride of level 1
_TAPS = 9


class FlowUpsampler(nn.Module):
    """Each fine pixel's flow is a learned convex combination of the 3×3 coarse flows around it."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.hidden = Convolution(inputs, hidden, slope=RELU)
        self.logits = Pointwise(hidden, _TAPS * FACTOR**2, slope=LINEAR)

    def forward(self, flow: Tensor, state: Tensor) -> Tensor:
        """B×H×W×C to B×4H×4W×C, multiplied by 4."""
        batch, height, width, _ = flow.shape
        weights = self.logits(self.hidden(state)).unflatten(-1, (_TAPS, FACTOR**2)).softmax(-2, dtype=flow.dtype)
        # The published weights were trained with zeros beyond the border, and have learned around them.
        padded = functional.pad(FACTOR * flow, (0, 0, 1, 1, 1, 1))
        taps = padded.unfold(1, 3, 1).unfold(2, 3, 1).flatten(-2)  # B×H×W×C×9
        with torch.autocast(flow.device.type, enabled=False):  # half precision would round the flow itself
            fine = (taps @ weights).unflatten(-1, (FACTOR, FACTOR))
        return fine.permute(0, 1, 4, 2, 5, 3).reshape(batch, FACTOR * height, FACTOR * width, -1)

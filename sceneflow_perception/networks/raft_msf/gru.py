"""RAFT's recurrent unit (Teed and Deng, 2020): one gated update along the rows and one along the columns."""

import torch
from torch import Tensor, nn

from sceneflow_perception.networks.raft_msf.layers import add_shared_, conv_share

HIDDEN_CHANNELS = 128


class GatedUpdate(nn.Module):
    """A convolutional GRU step, split by input so that the context's share is computed once for all iterations.

    The shares of context and motion hold the update gate, the reset gate and the candidate, in that order.
    """

    def __init__(self, motion_channels: int, kernel: tuple[int, int]) -> None:
        super().__init__()
        width, total = HIDDEN_CHANNELS, 2 * HIDDEN_CHANNELS + motion_channels
        self.from_context = conv_share(width, 3 * width, kernel, of=total, bias=True)
        self.from_motion = conv_share(motion_channels, 3 * width, kernel, of=total)
        self.gates_from_hidden = conv_share(width, 2 * width, kernel, of=total)
        self.candidate_from_hidden = conv_share(width, width, kernel, of=total)

    def forward(self, hidden: Tensor, motion: Tensor, context_share: Tensor) -> Tensor:
        drive = add_shared_(self.from_motion(motion), context_share)
        gate_drive, candidate_drive = drive.split(2 * HIDDEN_CHANNELS, 1)
        update, reset = self.gates_from_hidden(hidden).add_(gate_drive).sigmoid_().chunk(2, 1)
        candidate = self.candidate_from_hidden(reset * hidden).add_(candidate_drive).tanh_()
        return torch.lerp(hidden, candidate, update)

"""Relative positional attention, which lets a cell borrow the motion of others."""

import torch
from torch import Tensor, nn

from sceneflow_perception.networks.raft_msf.layers import conv, mix_channels

MAX_CELLS = 160  # along one side of the grid
_NEGLIGIBLE = 1e-15  # products of smaller weights are denormal, which slows some processors a hundredfold


class PositionalAttention(nn.Module):
    def __init__(self, channels: int = 128) -> None:
        super().__init__()
        self.query = conv(channels, channels, 1, bias=False)
        self.value = conv(channels, channels, 1, bias=False)
        self.row_offsets = nn.Parameter(torch.randn(2 * MAX_CELLS - 1, channels))
        self.column_offsets = nn.Parameter(torch.randn(2 * MAX_CELLS - 1, channels))
        self.gain = nn.Parameter(torch.zeros(1))

    def factors(self, context: Tensor) -> tuple[Tensor, Tensor]:
        """The weight that each cell gives to each row (B×h×w×h) and to each column (B×h×w×w)."""
        query = self.query(context) * context.shape[1] ** -0.5
        rows = torch.einsum("bcyx,yvc->byxv", query, _between(self.row_offsets.to(query.dtype), query.shape[2]))
        columns = torch.einsum("bcyx,xuc->byxu", query, _between(self.column_offsets.to(query.dtype), query.shape[3]))
        return rows.softmax(-1), columns.softmax(-1)

    def weights(self, context: Tensor) -> Tensor:
        """B×(h·w)×h×w: along the channels, the weight that each cell gives to every cell."""
        rows, columns = (nn.functional.threshold(f, _NEGLIGIBLE, 0).contiguous() for f in self.factors(context))
        return (rows[..., :, None] * columns[..., None, :]).flatten(-2).permute(0, 3, 1, 2)

    def forward(self, motion: Tensor, weights: Tensor) -> Tensor:
        """2B×C×h×w motion features, each with the weighted mean of all added."""
        # Side by side in the channels, both directions take one pass over the weights.
        values = torch.cat(self.value(motion).flatten(2).chunk(2), 1)
        borrowed = torch.cat(mix_channels(weights, values).chunk(2, 1))
        return torch.addcmul(motion, self.gain.to(motion.dtype), borrowed)


def _between(table: Tensor, size: int) -> Tensor:
    """size×size×C: the table's entry for going from each index to each other."""
    index = torch.arange(size, device=table.device)
    return table[MAX_CELLS - 1 + index[None] - index[:, None]]

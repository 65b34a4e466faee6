"""Learned upsampling from cells to pixels, as in RAFT (Teed and Deng, 2020)."""

from torch import Tensor, nn
from torch.nn import functional

from sceneflow_perception.networks.raft_msf.layers import conv

CELL = 8  # pixels


class ConvexUpsampler(nn.Module):
    """Each pixel is a weighted mean of the 3×3 cells around it; cells outside the grid count as zero."""

    def __init__(self, hidden_channels: int) -> None:
        super().__init__()
        self.logits = nn.Sequential(conv(hidden_channels, 256, 3), nn.ReLU(inplace=True), conv(256, 9 * CELL**2, 1))

    def forward(self, field: Tensor, hidden: Tensor) -> Tensor:
        """B×C×h×w to B×C×8h×8w."""
        batch, channels, height, width = field.shape
        weights = self.logits(hidden).to(field.dtype).reshape(batch, 1, 9, CELL**2, height, width).contiguous()
        neighbours = functional.unfold(field, 3, padding=1).view(batch, channels, 9, 1, height, width)
        return functional.pixel_shuffle((weights.softmax(2) * neighbours).sum(2).flatten(1, 2), CELL)

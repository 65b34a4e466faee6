"""Comparing B×3×H×W images in [0, 1] after a warp."""

from torch import Tensor
from torch.nn import functional

from sceneflow_perception.ops import plain


def sample(maps: Tensor, positions: Tensor) -> Tensor:
    """B×C×H×W maps at B×2×H×W positions, fading to zero over the pixel beyond the border."""
    return plain.sample(maps.movedim(1, -1), positions.movedim(1, -1)).movedim(-1, 1).contiguous()


def inside(positions: Tensor) -> Tensor:
    """B×1×H×W: whether each of B×2×H×W positions has four pixels around it."""
    (height, width), (x, y) = positions.shape[2:], positions.split(1, 1)
    return (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1)


def photometric_error(image: Tensor, other: Tensor) -> Tensor:
    """B×1×H×W: a blend of the absolute difference and of SSIM's, which is zero on the border."""
    mean, other_mean = _blur(image), _blur(other)
    product, squares = mean * other_mean, mean.square() + other_mean.square()
    covariance, variances = _blur(image * other) - product, _blur(image.square() + other.square()) - squares
    similarity = (2 * product + 1e-4) * (2 * covariance + 9e-4) / ((squares + 1e-4) * (variances + 9e-4))
    structural = functional.pad(((1 - similarity) / 2).clamp(0, 1).mean(1, keepdim=True), (1, 1, 1, 1))
    return 0.15 * (image - other).abs().sum(1, keepdim=True) + 0.85 * structural


def _blur(maps: Tensor) -> Tensor:
    return functional.avg_pool2d(maps, 3, 1)

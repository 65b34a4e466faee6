"""From disparity and scene flow to depth, points and image positions.

Intrinsics are B×4 (fx, fy, cx, cy), in pixels of the grid that they come with. Disparity is a fraction of its width.
"""

import torch
from torch import Tensor

BASELINE = 0.54  # metres; a constant of the weights, whatever the camera
MAX_DISPARITY = 0.3
MAX_DEPTH = 80.0  # metres


def disparity_from_logit(logit: Tensor) -> Tensor:
    return MAX_DISPARITY * logit.sigmoid()


def pixel_grid(like: Tensor) -> Tensor:
    """1×2×H×W positions of the pixels of a B×C×H×W tensor, column first."""
    rows, columns = (torch.arange(size, dtype=like.dtype, device=like.device) for size in like.shape[-2:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"))[None]


def depth_from_disparity(disparity: Tensor, intrinsics: Tensor, limit: float | None = MAX_DEPTH) -> Tensor:
    """B×1×H×W metres. Scene flow belongs to the points at the depth with the default limit."""
    fx = intrinsics[:, :1, None, None]
    return (BASELINE * fx / (disparity * disparity.shape[-1] + 1e-6)).clamp(1e-3, limit)


def lift(depth: Tensor, intrinsics: Tensor) -> Tensor:
    """B×1×H×W depth to B×3×H×W points."""
    focal, centre = intrinsics[..., None, None].chunk(2, 1)
    return torch.cat([(pixel_grid(depth) - centre) / focal * depth, depth], 1)


def project(points: Tensor, intrinsics: Tensor) -> Tensor:
    """B×3×H×W points to B×2×H×W positions. The weights were trained with the 10⁻⁶ dividing the centre too."""
    focal, centre = intrinsics[..., None, None].chunk(2, 1)
    depth = points[:, 2:]
    return (focal * points[:, :2] + centre * depth) / (depth + 1e-6)


def target_positions(disparity: Tensor, scene_flow: Tensor, intrinsics: Tensor) -> Tensor:
    """B×2×H×W positions at which the other frame sees each pixel."""
    return project(lift(depth_from_disparity(disparity, intrinsics), intrinsics) + scene_flow, intrinsics)

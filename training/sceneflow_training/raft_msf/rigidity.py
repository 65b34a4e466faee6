"""The occlusion regularisation: a region's hidden pixels should move as its reliable ones do."""

import torch
from torch import Tensor

_REGIONS = 6  # of each image: those with most hidden pixels
_MAX_ERROR, _MAX_DEPTH = 0.025, 75.0  # of a reliable pixel: relative 3D error, and metres
_MIN_PIXELS, _MIN_SHARE, _MAX_MEAN_DEPTH = 4, 0.2, 25.0  # of a region's reliable pixels


def rigidity_loss(points: Tensor, moved: Tensor, segments: Tensor, visible: Tensor, point_error: Tensor) -> Tensor:
    """The mean L1 distance of B×3×H×W moved points from their region's rigid motion. The rest are B×1×H×W."""
    points, moved, visible = points.flatten(2), moved.flatten(2), visible.flatten(2)
    with torch.no_grad():
        regions = _most_hidden(segments.flatten(2).long(), visible)  # B×R×N
        reliable = regions & visible & (point_error.flatten(2) < _MAX_ERROR) & (points[:, 2:] < _MAX_DEPTH)
        count = reliable.sum(2)
        shares = reliable.to(points.dtype) / count[..., None].clamp(min=1)
        near = (shares * points[:, 2:]).sum(2) <= _MAX_MEAN_DEPTH
        regions &= ((count >= _MIN_PIXELS) & (count >= _MIN_SHARE * regions.sum(2)) & near)[..., None]
        # The regions are disjoint, so this gives each pixel the motion of its own.
        motions = (_fit_rigid(points, moved, shares).flatten(2).mT @ regions.to(points.dtype)).unflatten(1, (3, 4))
    rigid = (motions[:, :, :3] * points[:, None]).sum(2) + motions[:, :, 3]
    return (rigid - moved).abs().sum(1).where(regions.any(1), 0).mean()


def _most_hidden(labels: Tensor, visible: Tensor) -> Tensor:
    """B×R×N masks from B×1×N labels. Where an image has too few regions, the rest are empty."""
    tally = labels.new_zeros(len(labels), 1, 256)
    hidden = tally.scatter_add(2, labels, (~visible).long())
    size = tally.scatter_add(2, labels, torch.ones_like(labels))
    chosen = hidden.where(size > 0, -1)[..., 1:].topk(_REGIONS).indices + 1
    return labels == chosen.mT


def _fit_rigid(points: Tensor, moved: Tensor, shares: Tensor) -> Tensor:
    """B×R×3×4 least-squares motions, by Kabsch's method, for B×R×N weights that sum to one."""
    # In double precision: the moments are taken about the camera, far from a small region. SVD refuses NaN.
    points, moved, shares = (each.double().nan_to_num(0, 0, 0) for each in (points, moved, shares))
    centre, moved_centre = (shares @ points.mT)[..., None], (shares @ moved.mT)[..., None]
    moments = (shares @ (moved[:, :, None] * points[:, None]).flatten(1, 2).mT).unflatten(2, (3, 3))
    left, _, right = torch.linalg.svd(moments - moved_centre @ centre.mT)
    left[..., 2] *= torch.linalg.det(left @ right).sign()[..., None]
    rotation = left @ right
    return torch.cat([rotation, moved_centre - rotation @ centre], -1).float()

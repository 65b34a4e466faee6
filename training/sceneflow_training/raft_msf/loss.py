"""RAFT-MSF++'s losses. Tensors are B×C×H×W, and pairs are for time 1 (moving forward) and time 2 (backward)."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sceneflow_perception.networks.raft_msf import projection
from sceneflow_training.distributed import average, pooled_mean
from sceneflow_training.photometric import inside, photometric_error, sample
from sceneflow_training.raft_msf.rigidity import rigidity_loss
from sceneflow_training.raft_msf.settings import RaftMsfLoss
from sceneflow_training.raft_msf.visibility import visibility


class Estimate(NamedTuple):
    """One iteration's result at one time."""

    disparity: Tensor
    scene_flow: Tensor
    """Towards the other time."""
    right_disparity: Tensor


class StereoView:
    """What is known at one time."""

    def __init__(self, image: Tensor, right_image: Tensor, segments: Tensor) -> None:
        self.image, self.right_image, self.segments = image, right_image, segments
        padded = functional.pad(image, (0, 1, 0, 1), "replicate")
        steps = padded[..., :-1, 1:] - image, padded[..., 1:, :-1] - image
        self._flatness = [(-10 * step.abs().mean(1, keepdim=True)).exp() for step in steps]

    def roughness(self, field: Tensor) -> Tensor:
        """Second differences, which count less at the image's edges."""
        padded = functional.pad(field, (1, 1, 1, 1), "replicate")
        across, down = padded[..., 1:-1, :].diff(2, 3), padded[..., 1:-1].diff(2, 2)
        return across.abs() * self._flatness[0] + down.abs() * self._flatness[1]


@dataclass(frozen=True)
class Correspondence:
    """Where an estimate takes one time's pixels, and whether the other views show them."""

    points: Tensor
    moved: Tensor
    landings: Tensor
    stereo_positions: Tensor
    stereo_visible: Tensor

    @classmethod
    def of(cls, estimate: Estimate, intrinsics: Tensor, baseline: Tensor) -> "Correspondence":
        points = projection.lift(projection.depth_from_disparity(estimate.disparity, intrinsics), intrinsics)
        moved, grid, width = points + estimate.scene_flow, projection.pixel_grid(points), points.shape[3]
        # The network's disparity is for its own baseline, whatever the rig's.
        along_rows = baseline[:, None, None, None] / projection.BASELINE * points.new_tensor([1, 0])[:, None, None]
        stereo_visible = visibility(grid + estimate.right_disparity * width * along_rows)
        stereo_positions = grid - estimate.disparity * (width - 1) * along_rows
        return cls(points, moved, projection.project(moved, intrinsics), stereo_positions, stereo_visible)

    def visible(self, other: "Correspondence") -> Tensor:
        return self.stereo_visible & visibility(other.landings)

    def fetch(self, maps: Tensor) -> Tensor:
        """The other time's maps where these pixels land."""
        return sample(maps, self.landings) * inside(self.landings)

    def relative(self, lengths: Tensor) -> Tensor:
        return lengths / (_length(self.points) + 1e-6)

    def point_error(self, other: "Correspondence") -> Tensor:
        return self.relative(_length(self.moved - self.fetch(other.points)))


def self_supervised_terms(
    views: Sequence[StereoView],
    iterations: Sequence[Sequence[Estimate]],
    intrinsics: Tensor,
    baseline: Tensor,
    loss: RaftMsfLoss,
    regularise: bool,
) -> dict[str, Tensor]:
    """`disparity` and `scene_flow` with their parts, summed over iterations and times; and `rigidity` if asked for."""
    terms: dict[str, Tensor] = defaultdict(lambda: intrinsics.new_zeros(()))
    for age, estimates in enumerate(reversed(iterations)):
        weight, smoothing = loss.iteration_decay**age, (loss.iteration_decay / 2) ** age
        matches = [Correspondence.of(estimate, intrinsics, baseline) for estimate in estimates]
        for time, (view, estimate, own) in enumerate(zip(views, estimates, matches, strict=True)):
            other = matches[1 - time]
            visible, point_error = own.visible(other), own.point_error(other)
            stereo_error = photometric_error(view.image, sample(view.right_image, own.stereo_positions))
            temporal_error = photometric_error(view.image, own.fetch(views[1 - time].image))
            terms["stereo"] += weight * pooled_mean(stereo_error, own.stereo_visible)
            terms["photometric"] += weight * pooled_mean(temporal_error, visible)
            terms["point_distance"] += weight * pooled_mean(point_error, visible)
            terms["disparity_smoothness"] += smoothing * view.roughness(estimate.disparity).mean()
            terms["motion_smoothness"] += smoothing * own.relative(view.roughness(estimate.scene_flow)).mean()
            if regularise and age == 0:
                terms["rigidity"] += rigidity_loss(own.points, own.moved, view.segments, visible, point_error)
    terms["disparity"] = terms["stereo"] + loss.disparity_smoothness * terms["disparity_smoothness"]
    terms["scene_flow"] = (
        terms["photometric"]
        + loss.point_distance * terms["point_distance"]
        + loss.motion_smoothness * terms["motion_smoothness"]
    )
    return dict(terms)


def benchmark_maps(disparity: Tensor, scene_flow: Tensor, intrinsics: Tensor, size: Sequence[int]) -> Tensor:
    """B×4×h×w pixels at another size, whose intrinsics are given: disparity, next disparity and flow."""
    fields = functional.interpolate(torch.cat([disparity, scene_flow], 1), size, mode="bilinear", align_corners=True)
    disparity = fields[:, :1]
    moved = projection.lift(projection.depth_from_disparity(disparity, intrinsics), intrinsics) + fields[:, 1:]
    next_disparity = projection.BASELINE * intrinsics[:, :1, None, None] / moved[:, 2:]
    flow = projection.project(moved, intrinsics) - projection.pixel_grid(moved)
    return torch.cat([disparity * size[1], next_disparity, flow], 1)


def supervised_terms(iterations: Sequence[Tensor], labels: Tensor, loss: RaftMsfLoss) -> dict[str, Tensor]:
    """The errors of each iteration's `benchmark_maps` against labels that are NaN where unknown."""
    known, labels = labels.isfinite(), labels.nan_to_num(0, 0, 0)
    disparity = flow = labels.new_zeros(())
    for age, maps in enumerate(reversed(iterations)):
        error, weight = (maps - labels).where(known, 0), loss.iteration_decay**age
        for channel in (0, 1):
            disparity = disparity + weight * pooled_mean(error[:, channel].abs(), known[:, channel])
        flow = flow + weight * pooled_mean((_length(error[:, 2:]) + 0.01) ** 0.4, known[:, 2:3])
    return {"labelled_disparity": disparity, "labelled_flow": flow}


def total_loss(terms: dict[str, Tensor]) -> Tensor:
    total = _balanced(terms["disparity"], terms["scene_flow"])
    if "labelled_flow" in terms:
        total = _balanced(total, terms["labelled_disparity"], terms["labelled_flow"])
    return total + terms.get("rigidity", 0)


def _balanced(*terms: Tensor) -> Tensor:
    """The sum, with each term scaled by a constant that raises it to the largest."""
    sizes = average(stacked := torch.stack(terms))
    return (stacked * (sizes.max() / sizes).where(sizes > 0, 0)).sum()


def _length(vectors: Tensor) -> Tensor:
    """Along the channels. `vector_norm` is many times slower on this axis, and a bare root has no gradient at 0."""
    return (vectors.square().sum(1, keepdim=True) + 1e-20).sqrt()

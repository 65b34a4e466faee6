"""The published evaluation's second pass, on frames mirrored left to right. It runs as a second half of the batch."""

import torch
from torch import Tensor

from sceneflow_perception.networks.raft_msf.network import RaftMsfPrediction


def with_mirrored_images(images: Tensor) -> Tensor:
    return torch.cat([images, images.flip(-1)])


def with_mirrored_intrinsics(intrinsics: Tensor, width: int) -> Tensor:
    fx, fy, cx, cy = intrinsics.unbind(1)
    return torch.cat([intrinsics, torch.stack([fx, fy, width - cx, cy], 1)])  # not width − 1 − cx, as in training


def merge_mirrored(prediction: RaftMsfPrediction) -> RaftMsfPrediction:
    """Average the two halves of the batch, except at the sides, where one pass had no stereo supervision."""
    plain, mirrored = prediction.scene_flow.chunk(2)
    mirrored = torch.cat([-mirrored[:, :1], mirrored[:, 1:]], 1)
    return RaftMsfPrediction(_blend(*prediction.disparity.chunk(2)), _blend(plain, mirrored))


def _blend(plain: Tensor, mirrored: Tensor) -> Tensor:
    across = torch.linspace(0, 1, plain.shape[-1], dtype=plain.dtype, device=plain.device)
    left_edge = 1 - (20 * (across - 0.05)).clamp(0, 1)
    return torch.lerp(plain, mirrored.flip(-1), (1 + left_edge - left_edge.flip(0)) / 2)

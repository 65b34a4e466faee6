"""One example for RAFT-MSF++."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.io.kitti_scenes import Maps
from sceneflow_perception.networks.raft_msf.projection import BASELINE


@dataclass(frozen=True, eq=False)
class StereoClip:
    """Four stereo frames, at times 0 to 3."""

    camera: Camera
    images: np.ndarray
    """2×4×H×W×3 uint8 RGB: left, then right."""
    segments: np.ndarray
    """2×2×H×W uint8 regions of the left and right images at times 1 and 2; 0 is none."""
    baseline: float = BASELINE
    labels: np.ndarray | None = None
    """H×W×4 for the left image at time 1: disparity, next disparity and flow, in pixels with NaN where unknown."""


class ClipBatch(NamedTuple):
    """Arrays of one example or, once collated, tensors with a leading batch axis."""

    images: Any
    """2×4×3×H×W in [0, 1]."""
    segments: Any
    """2×H×W: the left images' at times 1 and 2."""
    intrinsics: Any
    baseline: Any
    labels: Any
    """4×h×w at the size of the crop, before it was resized; 4×0×0 in a recipe without labels."""
    label_intrinsics: Any


@dataclass(frozen=True, eq=False)
class Triplet:
    """An example for validation."""

    camera: Camera
    images: list[np.ndarray]
    truth: Maps
    visible: Maps | None = None
    foreground: np.ndarray | None = None

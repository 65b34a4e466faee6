"""A network's proposal at the small size, and its flow against another. Fields are as in `lines`."""

from dataclasses import dataclass

import cv2
import numpy as np

from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.imaging import resize_flow
from sceneflow_perception.monocular.lines import length
from sceneflow_perception.monocular.photometry import GOOD_MATCH, Comparison
from sceneflow_perception.monocular.stereo.views import PosedImage, advantage
from sceneflow_perception.monocular.view import View
from sceneflow_perception.stages import Proposal

SAME_FLOW = 1.0  # pixels
REGION = 0.15  # of the image's diagonal: a network's record counts within this
# Shares of the well-matched pixels at which the network has the other flow.
USELESS, DOUBTFUL, RELIABLE = 0.5, 0.7, 0.9
MIN_CREDIBLE = 0.4  # share of its window
CLEARLY_BETTER = 0.15  # by this much less difference of texture


@dataclass(frozen=True)
class Prediction:
    """NaN where the network did not look. Lengths are at its own scale."""

    ends: np.ndarray
    points: np.ndarray
    displacement: np.ndarray
    """These two are H×W×3."""

    @classmethod
    def of(cls, proposal: Proposal, camera: Camera, grid_shape: tuple[int, ...]) -> "Prediction":
        """`grid_shape` is the rows and columns of the proposal's points."""
        assert proposal.depth is not None and proposal.displacement is not None
        pixels, size = camera.pixel_grid(), (camera.width, camera.height)
        depth, displacement = (
            cv2.resize(field, size, interpolation=cv2.INTER_NEAREST_EXACT)
            for field in (proposal.depth, proposal.displacement.reshape(*grid_shape, 3))
        )
        ends = pixels + resize_flow(proposal.optical_flow, camera)
        return cls(ends.transpose(2, 0, 1).copy(), camera.lift(pixels, depth), displacement)

    @property
    def depth(self) -> np.ndarray:
        return self.points[..., 2]


@dataclass(frozen=True)
class FlowFusion:
    """The network's flow and another, each where it matches the images better."""

    ends: np.ndarray
    """The better one's. Where the images cannot tell, that is the network if its record around the pixel is good."""
    credible: np.ndarray
    """Where the images do not contradict the network, and mostly bear it out around the pixel."""
    checked: np.ndarray
    """Where the network looks, and the other flow matches well."""
    is_passed: bool
    """Whether the network is credible in enough of its window to be used at all."""

    @classmethod
    def of(cls, views: tuple[View, View], images: Comparison, network: Prediction, other: np.ndarray) -> "FlowFusion":
        seen = np.isfinite(network.ends[0] + network.ends[1])
        proposed = np.where(seen, network.ends, other)
        checked = seen & (images.mismatch(other) < GOOD_MATCH / 2)
        record = _share(checked & (length(proposed - other) < SAME_FLOW), checked)
        texture, following = views[0].texture, PosedImage(views[1], np.eye(4))
        gain = advantage(views[0].small, *(following.difference(texture, each) for each in (proposed, other)))
        needed = CLEARLY_BETTER * np.clip(1 - 2 * (record - DOUBTFUL) / (RELIABLE - DOUBTFUL), -1, 1)
        credible = seen & (record > USELESS) & (gain > -CLEARLY_BETTER)
        is_passed = bool(np.count_nonzero(credible) > MIN_CREDIBLE * np.count_nonzero(seen))
        return cls(np.where(gain > needed, proposed, other), credible, checked, is_passed)


def _share(some: np.ndarray, of: np.ndarray) -> np.ndarray:
    """Around each pixel. Where there are few of either, it is the whole image's."""
    window = (round(REGION * np.hypot(*some.shape)),) * 2
    part, whole = (cv2.blur(mask.astype(np.float32), window) for mask in (some, of))
    weight = 0.1
    return (part + weight * np.count_nonzero(some) / (np.count_nonzero(of) + 100)) / (whole + weight)

"""Presets that trade accuracy for time, for small computers."""

from dataclasses import dataclass

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.classical_flow import WORKING_PIXELS


@dataclass(frozen=True)
class Preset:
    working_pixels: int
    """The classical estimators and the refinement scale larger images down to this area."""
    camliflow_share: float
    """Of its pixels and of its points. With both, points lie as many pixels apart as they did in training."""
    raft_size: tuple[int, int]
    """Height and width."""
    raft_iterations: int


PRESETS = {
    "high": Preset(WORKING_PIXELS, 1, (256, 832), 10),
    "medium": Preset(240_000, 1 / 2, (256, 832), 6),
    "low": Preset(120_000, 1 / 4, (192, 624), 4),
}


def preset(quality: str) -> Preset:
    if not isinstance(quality, str) or quality not in PRESETS:
        raise SceneFlowError(f"quality must be one of {', '.join(PRESETS)}, got {quality!r}")
    return PRESETS[quality]

"""Presets that trade accuracy for time, for small computers."""

from dataclasses import dataclass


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
    "high": Preset(600_000, 1, (256, 832), 10),  # more pixels cost time and buy little
    "medium": Preset(240_000, 1 / 2, (256, 832), 6),
    "low": Preset(120_000, 1 / 4, (192, 624), 4),
}

"""16-bit images as 8-bit ones. Sensors fill 10 to 14 bits, or a narrow band above an offset, and glints overshoot."""

from typing import NamedTuple

import cv2
import numpy as np

_SAMPLE_SIDE = 128  # pixels
_CORE = 5, 90  # percentiles; what lies beyond may be dead pixels or glints
_FENCE = 3  # spans of that core


class Levels(NamedTuple):
    """The values that are shown from black up to white."""

    white: int = 256
    black: int = 0

    def suit(self, needed: "Levels") -> bool:
        """Whether they are close enough to keep, so that a drifting sensor's images stay comparable."""
        slack = (needed.white - needed.black) / 8
        return abs(self.white - needed.white) <= slack and abs(self.black - needed.black) <= slack


def levels_of(colors: np.ndarray) -> Levels:
    if colors.dtype == np.uint8:
        return Levels()
    sample = colors[:: len(colors) // _SAMPLE_SIDE | 1, :: colors.shape[1] // _SAMPLE_SIDE | 1].astype(np.float32)
    low, high = np.percentile(sample, _CORE)
    reach = _FENCE * (high - low) or np.inf  # a blank image has no glints
    scene = sample[(sample >= low - reach) & (sample <= high + reach)]
    darkest, brightest = int(scene.min()), int(scene.max())
    # A dark frame is dark at any depth. Brightened, its noise would pass for texture.
    if _is_noise(colors[..., 1].clip(darkest, brightest).astype(np.float32)):
        return Levels(1 << 16)
    if darkest < brightest / 3 or darkest == brightest:
        return Levels(1 << max(8, brightest.bit_length()))
    margin = max((brightest - darkest) // 8, (256 - brightest + darkest) // 2)
    return Levels(brightest + margin, darkest - margin)


def to_eight_bits(colors: np.ndarray, levels: Levels) -> np.ndarray:
    if colors.dtype == np.uint8:
        return colors
    table = (np.arange(1 << 16) - levels.black) * 256 // (levels.white - levels.black)
    return table.clip(0, 255).astype(np.uint8).take(colors)


def _is_noise(grey: np.ndarray) -> bool:
    """Whether next to nothing is left of an image's variance after averaging it over 16×16 pixels."""
    height, width = grey.shape
    coarse = cv2.resize(grey, (max(width // 16, 1), max(height // 16, 1)), interpolation=cv2.INTER_AREA)
    return bool(coarse.size > 1 and coarse.var(dtype=float) < 0.025 * grey.var(dtype=float))

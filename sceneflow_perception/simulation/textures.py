"""Patterns that are averaged over a pixel's footprint, so that they neither shimmer nor alias at any distance."""

from functools import lru_cache

import cv2
import numpy as np
import torch
from torch import Tensor

SIZE = 512  # texels a side
_LAST_LEVEL = 9


def band(x: Tensor, low: Tensor | float, high: Tensor | float, footprint: Tensor) -> Tensor:
    """The share of a footprint around x that lies between `low` and `high`."""
    return ((high - x) / footprint).clamp_(-0.5, 0.5).sub_(((low - x) / footprint).clamp_(-0.5, 0.5)).clamp_(min=0)


def stripes(x: Tensor, period: Tensor | float, duty: Tensor | float, footprint: Tensor) -> Tensor:
    """Like `band`, for stripes centred on the multiples of `period` that fill the share `duty` of it."""
    phase, reach = x / period + duty / 2, footprint / period / 2

    def integral(end: Tensor) -> Tensor:
        whole = end.floor()
        return whole * duty + (end - whole).clamp_(max=duty)  # type: ignore[arg-type]

    phase = phase - phase.floor()
    return (integral(phase + reach) - integral(phase - reach)) / (2 * reach)


def scatter(cell: Tensor) -> Tensor:
    """A repeatable value in [0, 1) for each whole number."""
    mixed = (cell.int() & 1023) * 419 + 71
    return ((mixed & 2047) * (mixed >> 3) % 251) / 251


class Noise:
    """Three tiling fields of zero mean and unit variance: cloudy, blotchy, and cloudy again.

    Every combination of reductions across and down is kept (a ripmap), so a road stays sharp from side to side.
    """

    def __init__(self, seed: int, device: torch.device) -> None:
        rng = np.random.default_rng(seed)
        fields = np.dstack([_clouds(rng, rng.uniform(0.9, 1.15)), _dead_leaves(rng), _clouds(rng, 1.3)])
        fields = ((fields - fields.mean((0, 1))) / fields.std((0, 1))).astype(np.float32)
        atlas = _reductions(_reductions(fields).swapaxes(0, 1)).transpose(2, 1, 0)
        self._atlas = torch.as_tensor(atlas.copy(), device=device)[None]

    def sample(self, position: Tensor, footprint: Tensor) -> Tensor:
        """3×N values at 2×N positions with 2×N footprints, both in texels."""
        level = footprint.clamp(1, 2**_LAST_LEVEL - 1).log2_()
        lower = level.floor()
        share = level - lower
        most, least = torch.maximum(*share), torch.minimum(*share)
        levels = torch.stack([lower, lower + (share >= most), lower + 1])  # the corners of a triangle around `level`
        size = SIZE * torch.exp2(-levels)
        turns = position / SIZE
        texel = (2 * SIZE + 1) + 2 * (levels - size) + (turns - turns.floor()) * size
        grid = (texel * (2 / self._atlas.shape[-1]) - 1).transpose(1, 2)[:, None]
        taps = torch.nn.functional.grid_sample(self._atlas.expand(3, -1, -1, -1), grid, align_corners=False)[:, :, 0]
        return taps[0] * (1 - most) + taps[1] * (most - least) + taps[2] * least


@lru_cache(maxsize=16)
def noise(seed: int, device: torch.device) -> Noise:
    return Noise(seed, device)


def _reductions(image: np.ndarray) -> np.ndarray:
    """The image above ever shorter copies of itself, each with a row of wrap-around on both sides."""
    copies = [image]
    for _ in range(_LAST_LEVEL):
        last = copies[-1]
        smooth = 0.75 * last + 0.125 * (np.roll(last, 1, 0) + np.roll(last, -1, 0))
        copies.append((smooth[::2] + smooth[1::2]) / 2)
    return np.concatenate([rows for copy in copies for rows in (copy[-1:], copy, copy[:1])])


def _clouds(rng: np.random.Generator, slope: float) -> np.ndarray:
    frequency = np.hypot(np.fft.fftfreq(SIZE)[:, None], np.fft.rfftfreq(SIZE)).clip(4 / SIZE)
    return np.fft.irfft2(np.fft.rfft2(rng.standard_normal((SIZE, SIZE))) / frequency**slope)


def _dead_leaves(rng: np.random.Generator, count: int = 5000) -> np.ndarray:
    """Overlapping ellipses of all sizes, which have the edges and the spectrum of photographs."""
    canvas = np.full((SIZE, SIZE), 128, np.uint8)
    radii = np.sort((2.5 / np.sqrt(rng.uniform(0.003, 1, count))).astype(int))[::-1]
    for radius, (x, y, angle, grey) in zip(radii.tolist(), rng.integers(0, SIZE, (count, 4)).tolist(), strict=True):
        for centre in {(x + dx, y + dy) for dx in _wraps(x, 2 * radius) for dy in _wraps(y, 2 * radius)}:
            cv2.ellipse(canvas, centre, (2 * radius, radius), angle, 0, 360, (grey // 2,), -1)
    return canvas


def _wraps(position: int, reach: int) -> tuple[int, int]:
    return SIZE * (position < reach), -SIZE * (position >= SIZE - reach)

"""The transforms of Winograd's F(4×4, 3×3), which takes a quarter of a direct convolution's multiplications.

Each 6×6 tile of the input becomes 36 values a channel. A matrix product for each of the 36 mixes the channels, and
the 4×4 tile of the output is read back from the results (Lavin and Gray, 2016).
"""

import math
from functools import lru_cache

import numba
import numpy as np
import torch
from torch import Tensor

from sceneflow_perception.ops.threads import allocating, compiled, parallel_kernel

TILE, SPAN = 4, 6  # pixels across an output tile and an input tile
TERMS = SPAN * SPAN

# The polynomials are evaluated at 0, ±A, ±B and infinity. These points lose far less to rounding than ±1 and ±2.
_A, _B = np.float32(0.625), np.float32(1.5)
_A2, _B2 = _A * _A, _B * _B
_LANES = 128  # channels transformed together, in a scratch tile that stays in the first-level cache


def transform_kernel(kernel: Tensor) -> Tensor:
    """O×C×3×3 to 36×O×C."""
    points = [0.0, float(_A), -float(_A), float(_B), -float(_B)]
    rows = [[p**power / math.prod(p - q for q in points if q != p) for power in range(3)] for p in points]
    matrix = torch.tensor([*rows, [0, 0, 1]], dtype=torch.float64)
    return torch.einsum("tk,ock->toc", torch.kron(matrix, matrix), kernel.double().flatten(2)).float().contiguous()


@lru_cache(maxsize=64)
def tile_origins(batch: int, height: int, width: int, dilation: int) -> np.ndarray:
    """T×3 (item, row, column) of each output tile's first pixel. A tile's pixels are `dilation` apart."""
    rows, columns = (np.flatnonzero(np.arange(length) // dilation % TILE == 0) for length in (height, width))
    return np.stack(np.meshgrid(np.arange(batch), rows, columns, indexing="ij"), -1).reshape(-1, 3)


@parallel_kernel
def transform_tiles(image: np.ndarray, origins: np.ndarray, dilation: int, terms: np.ndarray, offset: int) -> None:
    """Write a zero-padded B×H×W×C image's tiles into T×36×C' terms, from channel `offset` on."""
    for tile in numba.prange(len(origins)):
        _transform_tile(image[origins[tile, 0]], origins[tile, 1], origins[tile, 2], dilation, terms[tile], offset)


@allocating
def _transform_tile(image: np.ndarray, top: int, left: int, dilation: int, terms: np.ndarray, offset: int) -> None:
    height, width, channels = image.shape
    scratch = np.empty((TERMS, _LANES), np.float32)
    for first in range(0, channels, _LANES):
        # Unsigned, or Numba's test for negative indices would keep the loops from vectorising.
        source, target, count = np.uint64(first), np.uint64(offset + first), np.uint64(min(_LANES, channels - first))
        for term in range(TERMS):
            row, column = top + (term // SPAN - 1) * dilation, left + (term % SPAN - 1) * dilation
            for c in range(_LANES):
                scratch[term, c] = 0
            if 0 <= row < height and 0 <= column < width:
                for c in range(count):
                    scratch[term, c] = image[row, column, source + c]
        _forward(scratch)
        for term in range(TERMS):
            for c in range(count):
                terms[term, target + c] = scratch[term, c]


@parallel_kernel
def restore_tiles(
    terms: np.ndarray, origins: np.ndarray, dilation: int, bias: np.ndarray, slope: float, image: np.ndarray
) -> None:
    """Write T×36×O terms into a B×H×W×O image, adding the bias and applying a leaky ReLU."""
    for tile in numba.prange(len(origins)):
        _restore_tile(terms[tile], origins[tile, 1], origins[tile, 2], dilation, bias, slope, image[origins[tile, 0]])


@allocating
def _restore_tile(
    terms: np.ndarray, top: int, left: int, dilation: int, bias: np.ndarray, slope: float, image: np.ndarray
) -> None:
    height, width, channels = image.shape
    scratch = np.empty((TERMS, _LANES), np.float32)
    for first in range(0, channels, _LANES):
        start, count = np.uint64(first), np.uint64(min(_LANES, channels - first))
        for term in range(TERMS):
            for c in range(_LANES):
                scratch[term, c] = 0
            for c in range(count):
                scratch[term, c] = terms[term, start + c]
        _backward(scratch)
        for pixel in range(TILE * TILE):
            y, x = pixel // TILE, pixel % TILE
            row, column = top + y * dilation, left + x * dilation
            if row < height and column < width:
                for c in range(count):
                    value = scratch[y * SPAN + x, c] + bias[start + c]
                    image[row, column, start + c] = value if value > 0 else value * np.float32(slope)


@compiled
def _forward(scratch: np.ndarray) -> None:
    """Transform the 6×6 tile in place: along its columns, then along its rows."""
    for line in range(2 * SPAN):
        r0, r1, r2, r3, r4, r5 = _line(line)
        for c in range(_LANES):
            d0, d1, d2 = scratch[r0, c], scratch[r1, c], scratch[r2, c]
            d3, d4, d5 = scratch[r3, c], scratch[r4, c], scratch[r5, c]
            even_a, odd_a = d4 - _B2 * d2, _A * (d3 - _B2 * d1)
            even_b, odd_b = d4 - _A2 * d2, _B * (d3 - _A2 * d1)
            scratch[r0, c] = _A2 * _B2 * d0 - (_A2 + _B2) * d2 + d4
            scratch[r1, c], scratch[r2, c] = even_a + odd_a, even_a - odd_a
            scratch[r3, c], scratch[r4, c] = even_b + odd_b, even_b - odd_b
            scratch[r5, c] = _A2 * _B2 * d1 - (_A2 + _B2) * d3 + d5


@compiled
def _backward(scratch: np.ndarray) -> None:
    """The way back, which leaves the 4×4 result in the tile's top left corner."""
    for line in range(SPAN + TILE):
        r0, r1, r2, r3, r4, r5 = _line(line)
        for c in range(_LANES):
            even_a, odd_a = scratch[r1, c] + scratch[r2, c], scratch[r1, c] - scratch[r2, c]
            even_b, odd_b = scratch[r3, c] + scratch[r4, c], scratch[r3, c] - scratch[r4, c]
            scratch[r0, c] += even_a + even_b
            scratch[r1, c] = _A * odd_a + _B * odd_b
            scratch[r2, c] = _A2 * even_a + _B2 * even_b
            scratch[r3, c] = _A2 * _A * odd_a + _B2 * _B * odd_b + scratch[r5, c]


@compiled
def _line(index: int) -> tuple[int, int, int, int, int, int]:
    """The terms of one of the tile's six columns or, from index 6 on, of one of its rows."""
    start, step = (index, SPAN) if index < SPAN else ((index - SPAN) * SPAN, 1)
    return start, start + step, start + 2 * step, start + 3 * step, start + 4 * step, start + 5 * step

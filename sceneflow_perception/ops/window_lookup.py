"""Sampling a correlation pyramid in a window around each cell's position in the other image."""

from collections.abc import Sequence

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sceneflow_perception.ops import backend
from sceneflow_perception.ops.threads import allocating, compiled, empty, parallel_kernel

_CHUNK = 64  # cells that share one scratch patch


def window_lookup(levels: Sequence[Tensor], centres: Tensor, radius: int) -> Tensor:
    """Bilinear samples, zero outside the maps, as B×(levels·side²)×h×w with side = 2·radius + 1.

    Each level is B×(h·w)×rows×columns, half the size of the one before. `centres` is B×2×h×w, column first, in cells
    of the first level. Channels run over levels, then over columns, then over rows.
    """
    if backend.chosen() == "triton" and not backend.needs_gradient(centres):
        return backend.triton_kernel("window_lookup")(levels, centres, radius)
    suits_cpu = all(t.is_cpu and t.dtype == torch.float32 and not t.requires_grad for t in (centres, *levels))
    if backend.chosen() == "default" and suits_cpu:
        return _compiled_lookup(levels, centres, radius)
    return plain_window_lookup(levels, centres, radius)


def plain_window_lookup(levels: Sequence[Tensor], centres: Tensor, radius: int) -> Tensor:
    """The definition: differentiable, on any device."""
    batch, _, height, width = centres.shape
    steps = torch.arange(-radius, radius + 1, dtype=centres.dtype, device=centres.device)
    offsets = torch.stack(torch.meshgrid(steps, steps, indexing="ij"), -1)
    flat_centres = centres.permute(0, 2, 3, 1).reshape(-1, 1, 1, 2)
    windows = []
    for index, level in enumerate(levels):
        column, row = (2 * (flat_centres / 2**index + offsets) + 1).unbind(-1)
        grid = torch.stack([column / level.shape[3], row / level.shape[2]], -1) - 1
        samples = functional.grid_sample(level.flatten(0, 1)[:, None], grid, align_corners=False)
        windows.append(samples.view(batch, height, width, -1))
    return torch.cat(windows, -1).permute(0, 3, 1, 2)


def _compiled_lookup(levels: Sequence[Tensor], centres: Tensor, radius: int) -> Tensor:
    batch, _, height, width = centres.shape
    flat_centres = centres.permute(0, 2, 3, 1).reshape(-1, 2).contiguous()
    side = 2 * radius + 1
    windows = empty(len(flat_centres), len(levels), side, side)
    for index, level in enumerate(levels):
        _sample_level(level.flatten(0, 1), flat_centres, index, windows)
    return windows.view(batch, height, width, -1).permute(0, 3, 1, 2)


@parallel_kernel
def _sample_level(maps: np.ndarray, centres: np.ndarray, level: int, windows: np.ndarray) -> None:
    for chunk in numba.prange(-(-len(maps) // _CHUNK)):
        _sample_chunk(maps, centres, level, np.int64(chunk) * _CHUNK, windows)


@allocating
def _sample_chunk(maps: np.ndarray, centres: np.ndarray, level: int, first: int, windows: np.ndarray) -> None:
    side, scale = windows.shape[2], np.float32(0.5**level)
    patch = np.empty((side + 1, side + 1), np.float32)
    for cell in range(first, min(len(maps), first + _CHUNK)):
        _sample(maps[cell], centres[cell, 0] * scale, centres[cell, 1] * scale, patch, windows[cell, level])


@compiled
def _sample(scores: np.ndarray, x: float, y: float, patch: np.ndarray, window: np.ndarray) -> None:
    """A window's samples share their fractions, so it needs one patch, blended down and across. Both are x first."""
    (rows, columns), side = scores.shape, len(window)
    if not (-side < x < columns + side and -side < y < rows + side):
        window[:] = 0 * (x + y)  # zero, unless the position is not finite
        return
    across, down = x - np.floor(x), y - np.floor(y)
    left, top = int(np.floor(x)) - side // 2, int(np.floor(y)) - side // 2
    patch[:] = 0
    for j in range(max(0, -top), min(side + 1, rows - top)):
        for i in range(max(0, -left), min(side + 1, columns - left)):
            patch[i, j] = scores[np.uintp(top + j), np.uintp(left + i)]
    for i in range(side + 1):
        for j in range(side):
            patch[i, j] += down * (patch[i, j + 1] - patch[i, j])
    for i in range(side):
        for j in range(side):
            window[i, j] = patch[i, j] + across * (patch[i + 1, j] - patch[i, j])

"""CamLiFlow's local cost volume and RAFT's correlation lookup, with their backward passes."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from sceneflow_perception.ops.gpu.tiles import bilinear_corner, launch_on_rows, own_rows, result_for


def local_correlation(first: Tensor, second: Tensor, radius: int) -> Tensor:
    return _LocalCorrelation.apply(first, second, radius)


class _LocalCorrelation(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, first: Tensor, second: Tensor, radius: int) -> Tensor:
        context.save_for_backward(first, second)
        context.radius = radius
        costs = result_for(first, second, *first.shape[:3], (2 * radius + 1) ** 2)
        _on_pixels(_correlate, radius, first, second, costs)
        return costs

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        first, second = context.saved_tensors
        for_first, for_second = first.new_empty(first.shape), second.new_empty(second.shape)
        _on_pixels(_correlate_backward, context.radius, first, second, gradients[0], for_first, for_second)
        return for_first, for_second, None


def _on_pixels(kernel: Any, radius: int, *maps: Tensor) -> None:
    batch, height, width, channels = maps[0].shape
    launch_on_rows(kernel, batch * height * width, channels, *maps, channels, height, width, depth=2, RADIUS=radius)


@triton.jit
def _shifted(
    pixel: tl.tensor, x: tl.tensor, y: tl.tensor, shift: tl.tensor, height: tl.tensor, width: tl.tensor, R: tl.constexpr
) -> Any:
    """Each pixel's partner for one of the row-major shifts of radius R, and whether that is inside the image."""
    dx, dy = shift % (2 * R + 1) - R, shift // (2 * R + 1) - R
    return pixel + dy * width + dx, (x + dx >= 0) & (x + dx < width) & (y + dy >= 0) & (y + dy < height)


@triton.jit(do_not_specialize=["height", "width", "pixels"])
def _correlate(
    first: tl.tensor,
    second: tl.tensor,
    costs: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    pixels: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    RADIUS: tl.constexpr,
) -> None:
    shifts: tl.constexpr = (2 * RADIUS + 1) * (2 * RADIUS + 1)
    pixel, channel = own_rows(ROWS), tl.arange(0, COLUMNS)[None, :]
    x, y, live = pixel % width, pixel // width % height, (pixel < pixels) & (channel < channels)
    own = tl.load(first + pixel * channels + channel, live, 0.0).to(tl.float32) / channels
    for shift in range(shifts):
        partner, inside = _shifted(pixel, x, y, shift, height, width, RADIUS)
        other = tl.load(second + partner * channels + channel, live & inside, 0.0).to(tl.float32)
        tl.store(costs + pixel * shifts + shift, tl.sum(own * other, 1)[:, None], pixel < pixels)


@triton.jit(do_not_specialize=["height", "width", "pixels"])
def _correlate_backward(
    first: tl.tensor,
    second: tl.tensor,
    gradient: tl.tensor,
    for_first: tl.tensor,
    for_second: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    pixels: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    RADIUS: tl.constexpr,
) -> None:
    """Each pixel collects from its partners, which needs no atomics."""
    shifts: tl.constexpr = (2 * RADIUS + 1) * (2 * RADIUS + 1)
    pixel, channel = own_rows(ROWS), tl.arange(0, COLUMNS)[None, :]
    x, y, live = pixel % width, pixel // width % height, (pixel < pixels) & (channel < channels)
    first_total, second_total = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    for shift in range(shifts):
        partner, inside = _shifted(pixel, x, y, shift, height, width, RADIUS)
        paired, there = inside & (pixel < pixels), partner * channels + channel
        outward = tl.load(gradient + pixel * shifts + shift, paired, 0.0).to(tl.float32)
        inward = tl.load(gradient + partner * shifts + (shifts - 1 - shift), paired, 0.0).to(tl.float32)
        first_total += outward * tl.load(second + there, live & inside, 0.0).to(tl.float32)
        second_total += inward * tl.load(first + there, live & inside, 0.0).to(tl.float32)
    tl.store(for_first + pixel * channels + channel, first_total / channels, live)
    tl.store(for_second + pixel * channels + channel, second_total / channels, live)


def window_lookup(levels: Sequence[Tensor], centres: Tensor, radius: int) -> Tensor:
    """Gradients reach the levels, but not the centres."""
    return _WindowLookup.apply(centres.permute(0, 2, 3, 1).contiguous(), radius, *levels).permute(0, 3, 1, 2)


class _WindowLookup(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, centres: Tensor, radius: int, *levels: Tensor) -> Tensor:
        context.save_for_backward(centres)
        context.radius, context.shapes = radius, [level.shape for level in levels]
        windows = result_for(centres, levels[0], *centres.shape[:3], len(levels) * (2 * radius + 1) ** 2)
        _on_levels(levels, centres, windows, radius, backward=False)
        return windows

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        totals = [gradients[0].new_zeros(shape, dtype=torch.float32) for shape in context.shapes]
        _on_levels(totals, context.saved_tensors[0], gradients[0].contiguous(), context.radius, backward=True)
        return None, None, *totals


def _on_levels(levels: Sequence[Tensor], centres: Tensor, windows: Tensor, radius: int, *, backward: bool) -> None:
    cells, taps = centres.numel() // 2, (2 * radius + 1) ** 2
    for index, level in enumerate(levels):
        arguments = level, centres, windows, 0.5**index, index * taps, windows.shape[-1], *level.shape[2:]
        launch_on_rows(_look_up, cells, taps, *arguments, depth=4, RADIUS=radius, BACKWARD=backward)


@triton.jit(do_not_specialize=["first_channel", "height", "width", "cells"])
def _look_up(
    scores: tl.tensor,
    centres: tl.tensor,
    windows: tl.tensor,
    scale: tl.tensor,
    first_channel: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    cells: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    RADIUS: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    cell, tap, side = own_rows(ROWS), tl.arange(0, COLUMNS)[None, :], 2 * RADIUS + 1
    live = (cell < cells) & (tap < side * side)
    x = tl.load(centres + 2 * cell, cell < cells, 0.0).to(tl.float32) * scale + (tap // side - RADIUS)
    y = tl.load(centres + 2 * cell + 1, cell < cells, 0.0).to(tl.float32) * scale + (tap % side - RADIUS)
    own_scores, window = scores + cell * height * width, windows + cell * channels + first_channel + tap
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for corner in tl.static_range(4):
        pixel, weight, inside = bilinear_corner(x, y, height, width, corner)
        if BACKWARD:
            tl.atomic_add(own_scores + pixel, weight * tl.load(window, live, 0.0), live & inside, sem="relaxed")
        else:
            total += weight * tl.load(own_scores + pixel, live & inside, 0.0).to(tl.float32)
    if not BACKWARD:
        tl.store(window, total, live)

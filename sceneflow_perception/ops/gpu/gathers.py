"""Reading rows by index or by position, fused with what is done to them. Only `gather` has a backward pass.

A kernel's rows run over the whole batch, `each` of them to a sample.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from sceneflow_perception.ops.gpu.tiles import bilinear_corner, launch_on_rows, own_rows, result_for


def gather(values: Tensor, indices: Tensor) -> Tensor:
    return _Gather.apply(values, indices)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, indices: Tensor) -> Tensor:
        context.save_for_backward(indices)
        context.shape = values.shape
        gathered = values.new_empty(*indices.shape, values.shape[2])
        _move_rows(values, indices, gathered, backward=False)
        return gathered

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        total = gradients[0].new_zeros(context.shape, dtype=torch.float32)
        _move_rows(total, context.saved_tensors[0], gradients[0], backward=True)
        return total, None


def _move_rows(values: Tensor, indices: Tensor, gathered: Tensor, *, backward: bool) -> None:
    (batch, size, channels), rows = values.shape, indices.numel()
    launch_on_rows(_gather, rows, channels, values, indices, gathered, channels, size, rows // batch, BACKWARD=backward)


@triton.jit(do_not_specialize=["size", "each", "rows"])
def _gather(
    values: tl.tensor,
    indices: tl.tensor,
    gathered: tl.tensor,
    channels: tl.tensor,
    size: tl.tensor,
    each: tl.tensor,
    rows: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    row, channel = own_rows(ROWS), tl.arange(0, COLUMNS)[None, :]
    live = (row < rows) & (channel < channels)
    source = values + (row // each * size + tl.load(indices + row, row < rows, 0)) * channels + channel
    target = gathered + row * channels + channel
    if BACKWARD:
        tl.atomic_add(source, tl.load(target, live, 0.0).to(tl.float32), live, sem="relaxed")
    else:
        tl.store(target, tl.load(source, live), live)


def sample(image: Tensor, positions: Tensor) -> Tensor:
    (batch, height, width, channels), rows = image.shape, positions.numel() // 2
    values = result_for(image, positions, *positions.shape[:-1], channels)
    launch_on_rows(_sample, rows, channels, image, positions, values, channels, height, width, rows // batch, depth=2)
    return values


@triton.jit(do_not_specialize=["height", "width", "each", "rows"])
def _sample(
    image: tl.tensor,
    positions: tl.tensor,
    values: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    each: tl.tensor,
    rows: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, channel = own_rows(ROWS), tl.arange(0, COLUMNS)[None, :]
    live = (row < rows) & (channel < channels)
    x = tl.load(positions + 2 * row, row < rows, 0.0).to(tl.float32)
    y = tl.load(positions + 2 * row + 1, row < rows, 0.0).to(tl.float32)
    own_image = image + row // each * height * width * channels
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for corner in tl.static_range(4):
        pixel, weight, inside = bilinear_corner(x, y, height, width, corner)
        total += weight * tl.load(own_image + pixel * channels + channel, live & inside, 0.0).to(tl.float32)
    tl.store(values + row * channels + channel, total, live)


def indexed_dot(image: Tensor, values: Tensor, indices: Tensor) -> Tensor:
    (batch, size, channels), rows = values.shape, indices.numel()
    products = result_for(image, values, *indices.shape)
    launch_on_rows(_indexed_dot, rows, channels, image, values, indices, products, channels, size, rows // batch)
    return products


@triton.jit(do_not_specialize=["size", "each", "rows"])
def _indexed_dot(
    image: tl.tensor,
    values: tl.tensor,
    indices: tl.tensor,
    products: tl.tensor,
    channels: tl.tensor,
    size: tl.tensor,
    each: tl.tensor,
    rows: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, channel = own_rows(ROWS), tl.arange(0, COLUMNS)[None, :]
    live = (row < rows) & (channel < channels)
    partner = row // each * size + tl.load(indices + row, row < rows, 0)
    own = tl.load(image + row * channels + channel, live, 0.0).to(tl.float32)
    other = tl.load(values + partner * channels + channel, live, 0.0).to(tl.float32)
    tl.store(products + row, tl.sum(own * other, 1)[:, None], row < rows)


def neighbour_sums(weights: Tensor, values: Tensor, neighbours: Tensor) -> Tensor:
    (batch, asked, count, bases), (_, size, channels) = weights.shape, values.shape
    sums, depth = result_for(weights, values, batch, asked, bases, channels), triton.next_power_of_2(bases)
    arguments = weights, values, neighbours, sums, channels, bases, size, asked
    launch_on_rows(_neighbour_sums, batch * asked, channels, *arguments, depth=depth, BASES=depth, COUNT=count)
    return sums


@triton.jit(do_not_specialize=["size", "each", "rows"])
def _neighbour_sums(
    weights: tl.tensor,
    values: tl.tensor,
    neighbours: tl.tensor,
    sums: tl.tensor,
    channels: tl.tensor,
    bases: tl.tensor,
    size: tl.tensor,
    each: tl.tensor,
    rows: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BASES: tl.constexpr,
    COUNT: tl.constexpr,
) -> None:
    row = own_rows(ROWS)[:, :, None]
    basis, channel = tl.arange(0, BASES)[None, :, None], tl.arange(0, COLUMNS)[None, None, :]
    has_weight, has_value = (row < rows) & (basis < bases), (row < rows) & (channel < channels)
    own_values = values + row // each * size * channels + channel
    total = tl.zeros((ROWS, BASES, COLUMNS), tl.float32)
    for place in range(COUNT):
        pair = row * COUNT + place
        weight = tl.load(weights + pair * bases + basis, has_weight, 0.0).to(tl.float32)
        neighbour = tl.load(neighbours + pair, row < rows, 0)
        total += weight * tl.load(own_values + neighbour * channels, has_value, 0.0).to(tl.float32)
    tl.store(sums + (row * bases + basis) * channels + channel, total, has_weight & has_value)

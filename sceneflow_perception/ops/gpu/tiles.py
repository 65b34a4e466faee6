"""What the kernels share: launching, cutting rows into tiles, and bilinear weights."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = 2048  # values that a program of four warps works on, which is 16 a thread


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """Run a kernel on the current stream of its first argument's device. Outputs must be contiguous."""
    dense = [value.contiguous() if isinstance(value, Tensor) else value for value in arguments]
    if all(grid):
        with torch.cuda.device_of(dense[0]):
            kernel[grid](*dense, **constants)


def launch_on_rows(kernel: Any, rows: int, columns: int, *arguments: Any, depth: int = 1, **constants: Any) -> None:
    """Give each program a ROWS×COLUMNS tile of whole rows, with `depth` values in each place.

    The kernel takes the number of rows after `arguments`.
    """
    width = triton.next_power_of_2(columns)
    height = max(1, TILE // (width * depth))
    launch(kernel, (triton.cdiv(rows, height),), *arguments, rows, ROWS=height, COLUMNS=width, **constants)


def result_for(first: Tensor, second: Tensor, *shape: int) -> Tensor:
    return first.new_empty(shape, dtype=torch.promote_types(first.dtype, second.dtype))


@triton.jit
def own_rows(ROWS: tl.constexpr) -> tl.tensor:
    """This program's rows, as a column. Offsets are 64-bit: a batch of correlation volumes outgrows 32."""
    return (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]


@triton.jit
def bilinear_corner(x: tl.tensor, y: tl.tensor, height: tl.tensor, width: tl.tensor, CORNER: tl.constexpr) -> Any:
    """One of the four pixels around each position: its row-major index, its weight, and whether it exists."""
    column, row = tl.floor(x) + CORNER % 2, tl.floor(y) + CORNER // 2
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    pixel = tl.where(inside, row, 0.0).to(tl.int32) * width + tl.where(inside, column, 0.0).to(tl.int32)
    return pixel, (1 - tl.abs(x - column)) * (1 - tl.abs(y - row)), inside

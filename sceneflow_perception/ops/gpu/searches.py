"""Furthest point sampling and exact neighbour search, each with a whole cloud in one program's registers.

Distances are compared by their bits, as integers. Non-negative floats order alike, a warp reduces integers in one
instruction, and a NaN cannot lead to an index outside the cloud.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from sceneflow_perception.ops import plain
from sceneflow_perception.ops.gpu import tiles
from sceneflow_perception.ops.gpu.tiles import own_rows

MAX_POINTS = 16384  # a larger cloud does not fit into the registers, and gets the definition
_VALUES_PER_WARP = 512
_NEVER = tl.constexpr(0x7FFFFFFF)  # a rank that no distance exceeds


def _options(values: int) -> dict[str, Any]:
    # Fused multiply-adds would order near ties differently from the definition.
    return {"num_warps": min(16, max(1, values // _VALUES_PER_WARP)), "enable_fp_fusion": False}


@triton.jit
def _rank(distance: tl.tensor) -> tl.tensor:
    return distance.to(tl.int32, bitcast=True) & _NEVER  # a NaN may have either sign


def furthest_points(points: Tensor, count: int) -> Tensor:
    batch, size, _ = points.shape
    if size > MAX_POINTS:
        return plain.furthest_points(points, count)
    picks, block = points.new_empty(batch, count, dtype=torch.int64), triton.next_power_of_2(size)
    tiles.launch(_furthest_points, (batch,), points.float(), picks, size, COUNT=count, BLOCK=block, **_options(block))
    return picks


@triton.jit(do_not_specialize=["size"])
def _furthest_points(
    points: tl.tensor, picks: tl.tensor, size: tl.tensor, COUNT: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    cloud, own_picks = points + tl.program_id(0) * size * 3, picks + tl.program_id(0) * COUNT
    index = tl.arange(0, BLOCK)
    x = tl.load(cloud + 3 * index, index < size, 0.0)
    y = tl.load(cloud + 3 * index + 1, index < size, 0.0)
    z = tl.load(cloud + 3 * index + 2, index < size, 0.0)
    clearance = tl.where(index < size, _NEVER, -1)
    for step in range(COUNT):
        pick = tl.min(tl.where(clearance == tl.max(clearance, 0), index, BLOCK), 0)
        tl.store(own_picks + step, pick)
        dx, dy, dz = x - tl.load(cloud + 3 * pick), y - tl.load(cloud + 3 * pick + 1), z - tl.load(cloud + 3 * pick + 2)
        clearance = tl.minimum(clearance, _rank(dx * dx + dy * dy + dz * dz))


def nearest_neighbours(points: Tensor, queries: Tensor, count: int) -> Tensor:
    (batch, size, axes), asked = points.shape, queries.shape[1]
    if size > MAX_POINTS or count > size:
        return plain.nearest_neighbours(points, queries, count)
    found, block = points.new_empty(batch, asked, count, dtype=torch.int64), triton.next_power_of_2(size)
    rows = max(1, 4 * tiles.TILE // block)
    arguments = points.float(), queries.float(), found, size, asked
    constants = {"COUNT": count, "AXES": axes, "ROWS": rows, "BLOCK": block, **_options(rows * block)}
    tiles.launch(_nearest_neighbours, (triton.cdiv(asked, rows), batch), *arguments, **constants)
    return found


@triton.jit(do_not_specialize=["size", "asked"])
def _nearest_neighbours(
    points: tl.tensor,
    queries: tl.tensor,
    found: tl.tensor,
    size: tl.tensor,
    asked: tl.tensor,
    COUNT: tl.constexpr,
    AXES: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, index = own_rows(ROWS), tl.arange(0, BLOCK)[None, :]
    cloud, query = points + tl.program_id(1) * size * AXES, tl.program_id(1) * asked + row
    distance = tl.zeros((ROWS, BLOCK), tl.float32)
    for axis in tl.static_range(AXES):
        origin = tl.load(queries + query * AXES + axis, row < asked, 0.0)
        difference = origin - tl.load(cloud + index * AXES + axis, index < size, 0.0)
        distance += difference * difference
    rank = tl.where(index < size, _rank(distance), _NEVER)
    for place in range(COUNT):
        nearest = tl.min(tl.where(rank == tl.min(rank, 1)[:, None], index, BLOCK), 1)[:, None]
        tl.store(found + query * COUNT + place, nearest, row < asked)
        rank = tl.where(index == nearest, _NEVER, rank)

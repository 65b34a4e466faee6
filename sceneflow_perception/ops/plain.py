"""The definition of each operation, in plain torch."""

import torch
from torch import Tensor
from torch.nn import functional


def furthest_points(points: Tensor, count: int) -> Tensor:
    """B×count indices into B×N×3 points: index 0, then each time the point furthest from all picks so far.

    The lowest index wins a tie.
    """
    picks = points.new_zeros(len(points), count, dtype=torch.int64)
    clearance = torch.full_like(points[..., 0], torch.inf)
    for step in range(1, count):
        last = gather(points, picks[:, step - 1 : step])
        clearance = clearance.minimum(_squared_distances(last, points)[:, 0])
        picks[:, step] = clearance.argmax(1)
    return picks


def nearest_neighbours(points: Tensor, queries: Tensor, count: int) -> Tensor:
    """B×M×count indices of the B×N×D points nearest to each of B×M×D queries, nearest first."""
    distances_at_once = 1 << (18 if points.is_cpu else 25)  # what fits a cache, or keeps a GPU busy
    chunks = queries.split(max(1, distances_at_once // points[..., 0].numel()), 1)
    return torch.cat([_squared_distances(chunk, points).topk(count, largest=False).indices for chunk in chunks], 1)


def _squared_distances(queries: Tensor, points: Tensor) -> Tensor:
    # From differences: expanding the square cancels badly, as coordinates reach 100 and neighbours are 0.1 apart.
    squares = ((queries[:, :, None, axis] - points[:, None, :, axis]).square() for axis in range(points.shape[2]))
    return sum(squares, points.new_zeros(()))


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """The rows of B×N×C values at B×... indices, as B×...×C."""
    batch, rows, channels = values.shape
    starts = torch.arange(0, batch * rows, rows, device=values.device)
    flat = (indices.flatten(1) + starts[:, None]).flatten()
    return values.reshape(-1, channels).index_select(0, flat).view(*indices.shape, channels)


def sample(image: Tensor, positions: Tensor) -> Tensor:
    """Bilinear values of a B×H×W×C image at B×...×2 pixel positions, column first, with zeros outside. H, W > 1."""
    batch, height, width, channels = image.shape
    columns, rows = positions.reshape(batch, 1, -1, 2).unbind(-1)
    grid = torch.stack([2 * columns / (width - 1) - 1, 2 * rows / (height - 1) - 1], -1)
    values = functional.grid_sample(image.movedim(-1, 1).to(grid.dtype), grid, align_corners=True)
    return values.movedim(1, -1).reshape(*positions.shape[:-1], channels)


def local_correlation(first: Tensor, second: Tensor, radius: int) -> Tensor:
    """B×H×W×(2·radius + 1)²: the mean over channels of first(p)·second(p + shift), shifts in row-major order.

    `second` is zero outside the image.
    """
    height, width = first.shape[1:3]
    padded = functional.pad(second, (0, 0, radius, radius, radius, radius))
    shifts = range(2 * radius + 1)
    costs = [(first * padded[:, dy : dy + height, dx : dx + width]).mean(-1) for dy in shifts for dx in shifts]
    return torch.stack(costs, -1)


def indexed_dot(image: Tensor, values: Tensor, indices: Tensor) -> Tensor:
    """B×H×W dot products of each pixel of a B×H×W×C image with the row of B×N×C values that B×H×W indices name."""
    return (image * gather(values, indices)).sum(-1)


def neighbour_sums(weights: Tensor, values: Tensor, neighbours: Tensor) -> Tensor:
    """B×M×S×C: S weighted sums of each query's neighbours, from B×M×K×S weights, B×N×C values and B×M×K indices."""
    return weights.transpose(-1, -2) @ gather(values, neighbours)

"""Where groups of points stand, and how large they are."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sceneflow_perception.compiling import kernel
from sceneflow_perception.sweep.clusters import Grouping


@dataclass(frozen=True, eq=False)
class Outlines:
    """A row for each group, in metres."""

    centres: np.ndarray
    spans: np.ndarray
    """Along x, y and z."""
    bottoms: np.ndarray
    tops: np.ndarray
    """These two are above the ground."""
    axes: np.ndarray
    """Seen from above: the long axis as x + iy, as long as its σ exceeds that across."""
    breadths: np.ndarray
    """The σ across."""

    @classmethod
    def of(cls, groups: Grouping, points: np.ndarray, heights: np.ndarray) -> "Outlines":
        """For groups of the rows of V×3 levelled points. None may be empty."""
        table = np.empty((len(groups), 11), np.float32)
        _measure(groups.rows, groups.sizes, points, heights, table)
        return cls(table[:, :3], table[:, 3:6], table[:, 6], table[:, 7], table[:, 8] + 1j * table[:, 9], table[:, 10])

    @cached_property
    def widths(self) -> np.ndarray:
        """Seen from above."""
        return np.hypot(self.spans[:, 0], self.spans[:, 1])


@kernel
def _measure(rows: np.ndarray, sizes: np.ndarray, points: np.ndarray, heights: np.ndarray, table: np.ndarray) -> None:
    end = 0
    for n in range(len(sizes)):
        first, end = rows[end], end + sizes[n]
        origin = points[first, 0], points[first, 1], points[first, 2]  # moments about it keep their precision
        sx = sy = sz = xx = xy = yy = np.float32(0)
        low = high = sx, sy, sz, heights[first]
        for i in range(end - sizes[n], end):
            row = np.uint64(rows[i])
            x, y, z = points[row, 0] - origin[0], points[row, 1] - origin[1], points[row, 2] - origin[2]
            h = heights[row]
            sx, sy, sz, xx, xy, yy = sx + x, sy + y, sz + z, xx + x * x, xy + x * y, yy + y * y
            low = min(x, low[0]), min(y, low[1]), min(z, low[2]), min(h, low[3])
            high = max(x, high[0]), max(y, high[1]), max(z, high[2]), max(h, high[3])
        mean = sx / sizes[n], sy / sizes[n], sz / sizes[n]
        a, b, c = xx / sizes[n] - mean[0] ** 2, xy / sizes[n] - mean[0] * mean[1], yy / sizes[n] - mean[1] ** 2
        excess, out = np.sqrt((a - c) ** 2 + 4 * b * b), table[n]  # of the larger eigenvalue over the smaller
        for k in range(3):
            out[k], out[3 + k] = origin[k] + mean[k], high[k] - low[k]
        out[6], out[7], out[10] = low[3], high[3], np.sqrt(abs(a + c - excess) / 2)
        out[8], out[9] = np.sqrt(abs(excess + a - c) / 2), np.sqrt(abs(excess - a + c) / 2) * (1 if b > 0 else -1)

"""The separate things that stand on the ground."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sceneflow_perception.compiling import kernel
from sceneflow_perception.sweep import voxels

GAP = 0.2  # metres: points in touching voxels of this size belong together
GAP_GROWTH = 0.01, 0.02  # per metre of range, horizontally and vertically


@dataclass(frozen=True, eq=False)
class Grouping:
    """Rows of some array, in groups. Only `thinned` takes empty ones."""

    rows: np.ndarray
    """Group after group."""
    sizes: np.ndarray

    @classmethod
    def by(cls, labels: np.ndarray, rows: np.ndarray, count: int) -> "Grouping":
        """The rows under each of `count` labels."""
        order = labels.astype(np.min_scalar_type(count)).argsort(kind="stable")  # a radix sort, for 16 bits
        return cls(rows.take(order), np.bincount(labels, minlength=count))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, group: int | np.integer) -> np.ndarray:
        return self.rows[self.starts[group] : self.starts[group] + self.sizes[group]]

    @cached_property
    def starts(self) -> np.ndarray:
        return self.sizes.cumsum() - self.sizes

    @cached_property
    def owners(self) -> np.ndarray:
        """The group of each of `rows`."""
        return np.arange(len(self)).repeat(self.sizes)

    @cached_property
    def in_order(self) -> "Grouping":
        """The same groups, for arrays that have a value for each of `rows`."""
        return Grouping(np.arange(len(self.rows)), self.sizes)

    def reduce(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """For each group, the sum, maximum or the like of its rows of `values`."""
        return operation.reduceat(values.take(self.rows, 0), self.starts)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values.take(self.rows, 0), self.starts, dtype=np.float32) / self.sizes

    def extent(self, values: np.ndarray) -> np.ndarray:
        values = values.take(self.rows, 0)
        return np.maximum.reduceat(values, self.starts) - np.minimum.reduceat(values, self.starts)

    def select(self, groups: np.ndarray) -> "Grouping":
        """The groups with these numbers."""
        return self._spread(groups, self.sizes[groups])

    def keep(self, kept: np.ndarray) -> "Grouping":
        """With a bool for each of `rows`. Groups may be left empty."""
        return Grouping(self.rows[kept], np.bincount(self.owners[kept], minlength=len(self)))

    def sample(self, limit: int | np.ndarray, preferred: np.ndarray) -> "Grouping":
        """About `limit` rows of each group, of which a third are preferred ones, however rare those are."""
        rare = (self.mean(preferred) < 1 / 3) & (self.sizes > 2 * limit)
        extra = self.keep(preferred.take(self.rows)).thinned(limit // 3 * rare)
        even = self.thinned(limit - extra.sizes)
        order = np.argsort(np.append(extra.owners, even.owners), kind="stable")
        return Grouping(np.append(extra.rows, even.rows)[order], extra.sizes + even.sizes)

    def thinned(self, limit: int | np.ndarray) -> "Grouping":
        """At most `limit` rows of each group, evenly spread."""
        return self._spread(np.arange(len(self)), np.minimum(self.sizes, limit))

    def _spread(self, groups: np.ndarray, sizes: np.ndarray) -> "Grouping":
        rows = np.empty(sizes.sum(), np.intp)
        _pick(self.rows, self.starts[groups], self.sizes[groups], sizes, rows)
        return Grouping(rows, sizes)


@kernel
def _pick(rows: np.ndarray, starts: np.ndarray, sizes: np.ndarray, counts: np.ndarray, picked: np.ndarray) -> None:
    at = 0
    for n in range(len(starts)):
        for k in range(counts[n]):
            picked[at], at = rows[starts[n] + int(k * (sizes[n] / counts[n]) + 1e-6)], at + 1


def cluster(points: np.ndarray, rows: np.ndarray, fineness: float = 1.0, apart: np.ndarray | int = 0) -> Grouping:
    """The connected parts of these rows of N×3 levelled points.

    `fineness` divides the horizontal gaps. Rows with different labels in `apart` are never joined.
    """
    grid = GAP / fineness, GAP, GAP_GROWTH[0] / fineness, GAP_GROWTH[1]
    labels, count = voxels.connected_components(points.take(rows, 0), grid, apart)
    return Grouping.by(labels, rows, count)

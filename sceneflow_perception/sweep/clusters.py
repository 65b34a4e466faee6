"""The separate things that stand on the ground."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.sweep import voxels
from sceneflow_perception.sweep.points import pick

GAP = 0.2  # metres: points in touching voxels of this size belong together
GAP_GROWTH = 0.01, 0.02  # per metre of range, horizontally and vertically


@dataclass(frozen=True, eq=False)
class Grouping:
    """Rows of some array, in groups. Reductions and `sample` need a row in every group."""

    rows: np.ndarray
    """Group after group."""
    sizes: np.ndarray

    @classmethod
    def by(cls, labels: np.ndarray, rows: np.ndarray, count: int) -> "Grouping":
        """The rows under each of `count` labels."""
        result = cls(np.empty(len(rows), np.intp), np.zeros(count, np.intp))
        _sort(labels.astype(np.intp, copy=False), rows, np.empty(count, np.intp), result.rows, result.sizes)
        return result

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

    def count(self, marked: np.ndarray) -> np.ndarray:
        return np.add.reduceat(marked.take(self.rows), self.starts, dtype=np.intp)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values.take(self.rows, 0), self.starts, dtype=np.float32) / self.sizes

    def extent(self, values: np.ndarray) -> np.ndarray:
        values = values.take(self.rows, 0)
        return np.maximum.reduceat(values, self.starts) - np.minimum.reduceat(values, self.starts)

    def select(self, groups: np.ndarray) -> "Grouping":
        """The groups with these numbers."""
        return self._spread(groups, self.sizes[groups])

    def where(self, chosen: np.ndarray) -> "Grouping":
        """With a bool for each group."""
        return self.select(chosen.nonzero()[0])

    def keep(self, kept: np.ndarray) -> "Grouping":
        """With a bool for each of `rows`. Groups may be left empty."""
        return Grouping(self.rows[kept], np.bincount(self.owners[kept], minlength=len(self)))

    def sample(self, limit: int | np.ndarray, preferred: np.ndarray) -> "Grouping":
        """About `limit` rows of each group, of which a third are preferred ones, however rare those are."""
        sizes = np.minimum(self.sizes, limit)
        rows = np.empty(sizes.sum(), np.intp)
        _sample(self.rows, self.sizes, sizes, preferred, np.empty_like(self.rows), rows)
        return Grouping(rows, sizes)

    def thinned(self, limit: int | np.ndarray) -> "Grouping":
        """At most `limit` rows of each group, evenly spread."""
        return self._spread(np.arange(len(self)), np.minimum(self.sizes, limit))

    def _spread(self, groups: np.ndarray, sizes: np.ndarray) -> "Grouping":
        rows = np.empty(sizes.sum(), np.intp)
        _pick(self.rows, self.starts[groups], self.sizes[groups], sizes, rows)
        return Grouping(rows, sizes)


@kernel
def _sort(labels: np.ndarray, rows: np.ndarray, ends: np.ndarray, result: np.ndarray, sizes: np.ndarray) -> None:
    for label in labels:
        sizes[np.uint64(label)] += 1
    total = 0
    for label in range(len(sizes)):
        ends[label], total = total, total + sizes[label]
    for i in range(len(rows)):
        label = np.uint64(labels[i])
        result[np.uint64(ends[label])] = rows[i]
        ends[label] += 1


@helper
def _spread(rows: np.ndarray, start: int, size: int, count: int, picked: np.ndarray, at: int) -> None:
    step = size / count
    for k in range(count):
        picked[at + k] = rows[start + int(k * step + 1e-6)]


@kernel
def _pick(rows: np.ndarray, starts: np.ndarray, sizes: np.ndarray, counts: np.ndarray, picked: np.ndarray) -> None:
    at = 0
    for n in range(len(starts)):
        _spread(rows, starts[n], sizes[n], counts[n], picked, at)
        at += counts[n]


@kernel
def _sample(
    rows: np.ndarray, sizes: np.ndarray, counts: np.ndarray, preferred: np.ndarray, best: np.ndarray, picked: np.ndarray
) -> None:
    start = at = 0
    for n in range(len(sizes)):
        found = 0
        for i in range(start, start + sizes[n]):
            best[found], found = rows[i], found + preferred[rows[i]]
        extra = min(found, counts[n] // 3) if 3 * found < sizes[n] > 2 * counts[n] else 0
        _spread(best, 0, found, extra, picked, at)
        _spread(rows, start, sizes[n], counts[n] - extra, picked, at + extra)
        start, at = start + sizes[n], at + counts[n]


def components(points: np.ndarray, fineness: float = 1.0, apart: np.ndarray | None = None) -> tuple[np.ndarray, int]:
    """(N labels from 0, their number) for the connected parts of N×3 levelled points.

    `fineness` divides the horizontal gaps. Points with different int32 labels in `apart` are never joined.
    """
    return voxels.connected_components(points, (GAP / fineness, GAP, GAP_GROWTH[0] / fineness, GAP_GROWTH[1]), apart)


def cluster(points: np.ndarray, rows: np.ndarray, fineness: float, apart: np.ndarray | None = None) -> Grouping:
    """The `components` of some rows."""
    labels, count = components(pick(points, rows), fineness, apart)
    return Grouping.by(labels, rows, count)

"""Error measures, and their pooling over the pixels or points of many frames."""

import math
from collections import defaultdict
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from pykdtree.kdtree import KDTree

OUTLIER_PIXELS, OUTLIER_SHARE = 3.0, 0.05  # KITTI's outliers exceed both
_LEAF_POINTS = 64  # a tree serves few queries, so building it counts


class Tally:
    """Named means, in which every pixel or point counts once whichever frame it came from."""

    def __init__(self) -> None:
        self._totals: dict[str, np.ndarray] = defaultdict(partial(np.zeros, 2))  # sum and count

    def add(self, key: str, values: ArrayLike) -> None:
        """Count the values that are not NaN. Booleans count as 0 or 100 per cent."""
        values = np.asarray(values)
        if values.dtype == bool:
            self._totals[key] += 100 * np.count_nonzero(values), values.size
        else:
            known = values[~unknown] if (unknown := np.isnan(values)).any() else values
            self._totals[key] += known.sum(dtype=np.float64), known.size

    def merge(self, other: "Tally", suffix: str = "") -> None:
        for key, total in other._totals.items():
            self._totals[key + suffix] += total

    def means(self) -> dict[str, float]:
        """NaN where nothing was counted."""
        return {key: float(total / count) if count else np.nan for key, (total, count) in self._totals.items()}


def nulled(means: dict[str, float]) -> dict[str, float | None]:
    """As JSON can hold them."""
    return {key: value if math.isfinite(value) else None for key, value in means.items()}


def end_point_error(estimate: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The length of the difference of ...×2 or ...×3 vectors."""
    return length(estimate - truth)


def outlier_ratio(estimate: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """H×W error of a disparity or flow over the most that KITTI tolerates: above 1 is an outlier."""
    return end_point_error(np.atleast_3d(estimate), np.atleast_3d(truth)) / _tolerance(np.atleast_3d(truth))


def _tolerance(truth: np.ndarray) -> np.ndarray:
    return np.maximum(OUTLIER_PIXELS, OUTLIER_SHARE * length(truth))


def length(vectors: np.ndarray) -> np.ndarray:
    # Several times faster than a reduction over so short an axis.
    return np.sqrt(sum(np.square(vectors[..., axis]) for axis in range(vectors.shape[-1])))


def finite(vectors: np.ndarray) -> np.ndarray:
    """Whether each of ...×3 vectors is known."""
    return np.isfinite(vectors[..., 0]) & np.isfinite(vectors[..., 1]) & np.isfinite(vectors[..., 2])


def flow_metrics(flow: np.ndarray, truth: np.ndarray) -> Tally:
    """EPE2D, ACC1px and Fl of H×W×2 flow, on the pixels that both know."""
    tally, error = Tally(), end_point_error(flow, truth)
    known = ~np.isnan(error)
    tally.add("epe2d", error)
    tally.add("acc1px", error[known] < 1)
    tally.add("fl", (error > _tolerance(truth))[known])
    return tally


def displacement_metrics(displacement: np.ndarray, truth: np.ndarray, suffix: str = "") -> Tally:
    """EPE3D, ACC.05 and ACC.10 of N×3 metres, on the points that both know. There is no relative threshold."""
    return error_metrics(end_point_error(displacement, truth), suffix)


def error_metrics(error: np.ndarray, suffix: str = "") -> Tally:
    tally, error = Tally(), error[~np.isnan(error)]
    tally.add(f"epe3d{suffix}", error)
    tally.add(f"acc05{suffix}", error < 0.05)
    tally.add(f"acc10{suffix}", error < 0.1)
    return tally


def nearest(
    points: np.ndarray, queries: np.ndarray, count: int = 1, reach: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """M×count distances and indices among N finite points, for M finite queries. There must be `count` points.

    Beyond a `reach`, distances are infinite and indices mean nothing.
    """
    tree = KDTree(np.ascontiguousarray(points, np.float32), _LEAF_POINTS)
    distances, indices = tree.query(np.ascontiguousarray(queries, np.float32), count, distance_upper_bound=reach)
    return distances.reshape(-1, count), indices.reshape(-1, count).astype(np.intp)


def interpolate(points: np.ndarray, vectors: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """N×3 points' vectors at ...×3 queries, by inverse distance over three neighbours. NaN queries give NaN."""
    known, asked = finite(points + vectors), finite(queries)
    result = np.full(queries.shape, np.nan, np.float32)
    if known.any() and asked.any():
        distances, indices = nearest(points[known], queries[asked], min(3, int(known.sum())))
        weights = 1 / np.maximum(distances, 1e-8)
        result[asked] = np.einsum("ij,ijk->ik", weights / weights.sum(1, keepdims=True), vectors[known][indices])
    return result

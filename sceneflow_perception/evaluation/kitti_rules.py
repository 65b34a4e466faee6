"""Scoring by the rules of KITTI 2015's evaluator, evaluate_scene_flow.cpp of its development kit."""

import numpy as np

from sceneflow_perception.evaluation.metrics import Tally, end_point_error, outlier_ratio
from sceneflow_perception.io.kitti_scenes import Maps

COMPONENTS = ("d1", "d2", "fl")  # in the order of Maps


def fill_holes(values: np.ndarray) -> np.ndarray:
    """An H×W disparity or H×W×2 flow made dense as the evaluator does it.

    A gap in a row takes the smaller of its two ends, or the only one. Empty rows at the top and bottom copy the
    nearest other. Empty rows in between keep the value that the evaluator reads for a hole.
    """
    known = np.isfinite(np.atleast_3d(values)).all(-1)
    if known.all():
        return values
    height, width = known.shape
    columns, rows = np.arange(width), np.arange(height)[:, None]
    before = np.maximum.accumulate(np.where(known, columns, -1), axis=1)
    after = np.minimum.accumulate(np.where(known, columns, width)[:, ::-1], axis=1)[:, ::-1]
    padded = np.concatenate([values, np.full_like(values[:, :1], np.nan)], axis=1)  # columns -1 and `width`
    filled = np.fmin(padded[rows, before], padded[rows, after])
    if len(used := np.flatnonzero(known.any(1))):
        filled = filled[np.arange(height).clip(used[0], used[-1])]
    return np.nan_to_num(filled, nan=-1.0 if values.ndim == 2 else 0.0)


def error_ratios(estimate: Maps, truth: Maps) -> dict[str, np.ndarray]:
    """H×W `outlier_ratio` of each component that both have, and of `sf` if that is all three. NaN where unlabelled."""
    pairs = zip(COMPONENTS, estimate, truth, strict=True)
    ratios = {name: outlier_ratio(fill_holes(a), b) for name, a, b in pairs if a is not None and b is not None}
    if len(ratios) == len(COMPONENTS):
        ratios["sf"] = np.maximum.reduce(list(ratios.values()))
    return ratios


def kitti_metrics(
    estimate: Maps, truth: Maps, visible: Maps | None = None, foreground: np.ndarray | None = None
) -> Tally:
    """Per cent of outliers as `d1_all`, `sf_fg` and so on. `truth` has the occ labels and `visible` the noc ones."""
    tally = Tally()
    ratios = error_ratios(estimate, truth)
    visible_ratios = error_ratios(estimate, visible) if visible else {}
    for name, ratio in ratios.items():
        labelled = ~np.isnan(ratio)
        tally.add(f"{name}_all", ratio[labelled] > 1)
        if foreground is not None:
            tally.add(f"{name}_bg", ratio[labelled & ~foreground] > 1)
            tally.add(f"{name}_fg", ratio[labelled & foreground] > 1)
    for name, ratio in visible_ratios.items():
        tally.add(f"{name}_noc", ratio[~np.isnan(ratio)] > 1)
    _add_occluded(tally, ratios, visible_ratios)
    for name, estimated in zip(COMPONENTS, estimate, strict=True):
        if estimated is not None and name in ratios:
            tally.add(f"{name}_density", np.isfinite(np.atleast_3d(estimated)[~np.isnan(ratios[name])]).all(-1))
    if estimate.flow is not None and truth.flow is not None:
        tally.add("epe2d", end_point_error(fill_holes(estimate.flow), truth.flow))
    return tally


def _add_occluded(tally: Tally, ratios: dict[str, np.ndarray], visible_ratios: dict[str, np.ndarray]) -> None:
    """As RAFT-MSF++ defines it: for `sf_occ`, a component's outliers count only where that component is occluded."""
    names = [name for name in COMPONENTS if name in ratios and name in visible_ratios]
    occluded = [~np.isnan(ratios[name]) & np.isnan(visible_ratios[name]) for name in names]
    outliers = [(ratios[name] > 1) & region for name, region in zip(names, occluded, strict=True)]
    for name, wrong, region in zip(names, outliers, occluded, strict=True):
        tally.add(f"{name}_occ", wrong[region])
    if len(names) == len(COMPONENTS):
        tally.add("sf_occ", np.any(outliers, 0)[np.any(occluded, 0)])

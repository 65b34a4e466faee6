"""What the other sweeps say about each point being at rest."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.sweep.memory import OtherSweep
from sceneflow_perception.sweep.scan import Scan
from sceneflow_perception.threads import together

MARGIN = 0.1, 0.002  # metres, and metres per metre of range, that noise and registration can account for
SPACING = 0.12, 0.005  # likewise, between a point and the nearest return from the same place in another sweep
WAKE = 0.4  # metres from a point within which a change counts against it


@dataclass(frozen=True, eq=False)
class Evidence:
    persists: np.ndarray
    """V bool: the next sweep has a return from the same place."""
    supported: np.ndarray
    """Any other sweep has."""
    contradicted: np.ndarray
    """Another sweep saw through the place."""
    changed: np.ndarray
    """That, or this sweep sees through what another had close by, which is all that shows of a slow retreat."""
    arrivals: np.ndarray
    """M×3 in the present level frame: the next sweep's points in places where this one has none."""


def weigh_rest(scan: Scan, views: list[OtherSweep]) -> Evidence:
    """`views` begin with the next sweep."""
    views = [views[0], *views[1:][-2:]]
    (persists, supported, contradicted), (disturbed, arrivals) = together(
        lambda: _look_there(scan, views), lambda: _look_here(scan, views)
    )
    return Evidence(persists, supported, contradicted, contradicted | disturbed, arrivals)


def _look_there(scan: Scan, views: list[OtherSweep]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """This sweep's points in the others."""
    persists, contradicted = look(views[0].scan, rigid.apply(views[0].transform, scan.points))
    supported = persists
    for view in views[1:]:
        found, empty = look(view.scan, rigid.apply(view.transform, scan.points), ~supported)
        supported, contradicted = supported | found, contradicted | empty
    return persists, supported, contradicted


def _look_here(scan: Scan, views: list[OtherSweep]) -> tuple[np.ndarray, np.ndarray]:
    """The other sweeps' points in this one."""
    disturbed = np.zeros(len(scan.points), bool)
    for view in views:
        others = rigid.apply(rigid.invert(view.transform), view.scan.points)
        found, empty = look(scan, others, view is views[0])
        nearest = scan.neighbours.nearest(others.compress(empty, 0), WAKE)
        disturbed[nearest[nearest >= 0]] = True
        if view is views[0]:
            arrivals = others.compress(~found, 0)
    return disturbed, arrivals


def look(scan: Scan, points: np.ndarray, search: np.ndarray | bool = True) -> tuple[np.ndarray, np.ndarray]:
    """For N×3 points in the level frame of `scan`: (it has a return from there, it saw the place empty).

    A place that is neither was hidden or out of view. Only where `search` holds are returns at edges sure to be found.
    """
    clearance, gaps, ranges = scan.image.clearance(points)
    margins = MARGIN[0] + MARGIN[1] * ranges
    on_surface, beyond = (np.abs(clearance) <= margins) | (np.abs(gaps) <= margins), clearance > margins
    # Rays need not start at the origin, so a return from the place itself overrules them.
    radii = margins * beyond + (SPACING[0] + SPACING[1] * ranges) * (search & ~(on_surface | beyond))
    found = on_surface | scan.neighbours.covers(points, radii)
    return found, beyond & ~found

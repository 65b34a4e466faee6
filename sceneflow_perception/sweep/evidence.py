"""What the other sweeps say about each point being at rest."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.compiling import kernel
from sceneflow_perception.geometry import rigid
from sceneflow_perception.sweep.memory import OtherSweep
from sceneflow_perception.sweep.neighbours import search
from sceneflow_perception.sweep.range_image import BEYOND, ON_SURFACE, transformed
from sceneflow_perception.sweep.scan import Scan
from sceneflow_perception.sweep.things import VEHICLE_HEIGHT
from sceneflow_perception.threads import together

MARGIN = 0.1, 0.002  # metres, and metres per metre of range, that noise and registration can account for
SPACING = 0.12, 0.005  # likewise, between a point and the nearest return from the same place in another sweep
WAKE = 0.4  # metres from a point within which a change counts against it
IN_PLACE = np.eye(4)


@dataclass(frozen=True, eq=False)
class Evidence:
    persists: np.ndarray
    """V bool: the next sweep's rays end there, which leaves out some edges."""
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
    found, empty = zip(*(look(view.scan, scan.points, view.transform, edges=False) for view in views), strict=True)
    supported = np.any(found, 0)
    for view in views:
        rows = (~supported).nonzero()[0]
        supported[rows] = look(view.scan, scan.points.take(rows, 0), view.transform)[0]
    return found[0], supported, np.any(empty, 0)


def _look_here(scan: Scan, views: list[OtherSweep]) -> tuple[np.ndarray, np.ndarray]:
    """The other sweeps' points in this one."""
    disturbed = np.zeros(len(scan.points), bool)
    for view in views:
        back = rigid.invert(view.transform)
        found, empty = look(scan, view.scan.points, back, edges=False)
        nearest = scan.neighbours.nearest(rigid.apply(back, view.scan.points.compress(empty, 0)), WAKE)
        disturbed[nearest[nearest >= 0]] = True
        if view is views[0]:
            arrivals = rigid.apply(back, view.scan.points.compress(~found & (view.scan.heights < VEHICLE_HEIGHT), 0))
    return disturbed, arrivals


def look(
    scan: Scan, points: np.ndarray, motion: np.ndarray = IN_PLACE, edges: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """For N×3 points, moved into the level frame of `scan`: (it has a return from there, it saw the place empty).

    A place that is neither was hidden or out of view. Returns at `edges` take a search to find.
    """
    found, empty = np.empty((2, len(points)), bool)
    _look(*scan.image.compare(points, motion, MARGIN), points, motion, scan.neighbours.index, edges, found, empty)
    return found, empty


@kernel
def _look(
    sights: np.ndarray,
    ranges: np.ndarray,
    points: np.ndarray,
    motion: np.ndarray,
    index: tuple,
    edges: bool,
    found: np.ndarray,
    empty: np.ndarray,
) -> None:
    """Rays need not start at the origin, so a return from the place itself overrules them."""
    for i in range(len(points)):
        found[i], empty[i] = sights[i] == ON_SURFACE, sights[i] == BEYOND
    for i in range(len(points)):
        if empty[i] | (edges & ~found[i]):
            least, growth = MARGIN if empty[i] else SPACING
            place = transformed(motion, points[i, 0], points[i, 1], points[i, 2])
            found[i] = search(index, place, least + growth * ranges[i], np.bool_(True)) >= 0  # type: ignore[arg-type]
            empty[i] &= not found[i]

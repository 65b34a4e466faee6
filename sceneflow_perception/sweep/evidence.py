"""What the other sweeps say about each point being at rest."""

from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.sweep.occupancy import Occupancy, OtherSweep
from sceneflow_perception.sweep.points import pick
from sceneflow_perception.sweep.scan import Scan
from sceneflow_perception.sweep.things import VEHICLE_HEIGHT
from sceneflow_perception.threads import start, together

WEIGHED = slice(-2, None)  # of the past sweeps: the oldest two

Hindsight = Future[tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]]
"""(each past sweep's `look` at the present points, the V bool that lie next to what has gone since)."""


@dataclass(frozen=True, eq=False)
class Evidence:
    persists: np.ndarray
    """V bool: the next sweep's rays end there, which leaves out some edges."""
    stood: np.ndarray
    """The oldest sweep's rays do, or the next one's if there is no past."""
    supported: np.ndarray
    """Any other sweep has a return from there. Edges are only searched where the rays miss half of a cluster."""
    contradicted: np.ndarray
    """Another sweep saw through the place."""
    changed: np.ndarray
    """That, or this sweep sees through what another had close by, which is all that shows of a slow retreat."""
    arrivals: np.ndarray
    """M×3 in the present level frame: the next sweep's points in places where this one has none."""


def look_back(present: Occupancy, past: list[OtherSweep]) -> Hindsight:
    """It needs no ego-motion, and so runs beside the registration."""
    past = past[WEIGHED]
    wake, backs = np.zeros(len(present.points), bool), [rigid.invert(view.transform) for view in past]

    def both_ways() -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]:
        for view, back in zip(past, backs, strict=True):
            present.look(view.occupancy.points, back, wake=wake)
        return [view.look(present.points) for view in past], wake

    return start(both_ways)


def weigh_rest(scan: Scan, following: Scan, views: list[OtherSweep], hindsight: Hindsight) -> Evidence:
    """`views` begin with the `following` sweep."""
    back, wake = rigid.invert(views[0].transform), np.zeros(len(scan.points), bool)
    known, ahead = together(lambda: scan.look(following.points, back, wake=wake)[0], lambda: views[0].look(scan.points))
    arrivals = pick(following.points, (~known & (following.heights < VEHICLE_HEIGHT)).nonzero()[0], back)
    past, old_wake = hindsight.result()
    found, empty = np.array([ahead, *past]).swapaxes(0, 1)
    supported, contradicted, things = found.any(0), empty.any(0), scan.things
    find_edges(scan, views, things.rows_of(things.share(~supported) >= 0.5), supported)
    return Evidence(found[0], found[-1], supported, contradicted, contradicted | wake | old_wake, arrivals)


def find_edges(scan: Scan, views: list[OtherSweep], rows: np.ndarray, supported: np.ndarray) -> None:
    """Complete V bool `supported` for these rows."""
    for view in (views[0], *views[1:][WEIGHED]):
        rows = rows[~supported.take(rows)]
        supported[rows] = view.look(pick(scan.points, rows), edges=True)[0]

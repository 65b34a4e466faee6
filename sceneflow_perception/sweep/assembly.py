"""Making whole objects of movers: gathering their fragments, wheels and feet."""

import numpy as np

from sceneflow_perception.sweep.clusters import Grouping
from sceneflow_perception.sweep.context import Context
from sceneflow_perception.sweep.movers import Movers
from sceneflow_perception.sweep.neighbours import near_few
from sceneflow_perception.sweep.points import FROM_ABOVE, pick
from sceneflow_perception.sweep.scan import Scan
from sceneflow_perception.sweep.things import CAR_LENGTH, PERSON_HEIGHT, PERSON_WIDTH

OVERHANG = 2.5  # metres that a vehicle may reach before or behind its largest cluster
BULGE = 0.3  # metres, likewise to the side, and all round a person
HEADROOM = 1.0  # metres, likewise above
TIE = 0.15  # in `_support`. A vehicle's side looks the same at rest
ANKLE = 0.5, 0.03  # metres above the ground, and metres per metre of range: the next beam up
RESTS, DOUBTFUL = -1, -2  # labels, beside those of the movers
FOOT = 0.15  # metres around a mover's lowest points


def gather(context: Context, movers: Movers, members: Grouping, free: np.ndarray) -> np.ndarray:
    """V labels or -1. Each mover in turn gets the pieces in its path that its motion explains as well as theirs."""
    scan, labels = context.scan, np.full(len(free), -1, np.int32)
    labels[members.rows] = members.owners
    hosts, at_home, pieces = _pieces_in_path(scan, movers, members)
    owners = labels.take(pieces.rows)
    pieces = pieces.keep(free.take(pieces.rows) & ((owners < 0) | (owners > hosts.take(pieces.owners))))
    offers = pieces.sizes.nonzero()[0]
    hosts, at_home, pieces = hosts[offers], at_home[offers], Grouping(pieces.rows, pieces.sizes[offers])
    if len(offers):
        points, owners = scan.points.take(pieces.rows, 0), labels.take(pieces.rows)
        with_host = _support(context, pieces, movers.flow(points, hosts.take(pieces.owners)))
        alone = _support(context, pieces, movers.flow(points, owners) * (owners >= 0)[:, None])
        taken = np.zeros(len(free), bool)
        # A separate cluster wins a tie. The rest of the mover's own loses it, as it is the wall that it passes.
        for offer in (with_host > np.maximum(alone, 0) + np.where(at_home, TIE, -TIE)).nonzero()[0]:
            rows, host = pieces[offer], hosts[offer]
            if not taken[rows[0]] and not taken[members[host][0]]:
                labels[rows], taken[rows] = host, True
    labels[~free] = -1
    return labels


def _pieces_in_path(scan: Scan, movers: Movers, members: Grouping) -> tuple[np.ndarray, np.ndarray, Grouping]:
    """The clusters wholly in a mover's box, drawn out along its heading, and its own cluster's part in the box.

    For each: (that mover, whether it is of its own cluster, its rows, which may be none).
    """
    things, (x, y, _) = scan.things, movers.velocities.T / np.linalg.norm(movers.velocities, axis=1)

    def local(points: np.ndarray, mover: np.ndarray) -> np.ndarray:
        (a, b, c), forward, left = points.T, x.take(mover), y.take(mover)
        return np.array(np.broadcast_arrays(a * forward + b * left, b * forward - a * left, c))

    footprints = local(scan.points.take(members.rows, 0), members.owners)
    low, high = (each.reduceat(footprints, members.starts, 1) for each in (np.minimum, np.maximum))
    middles, halves = (high + low) / 2, (high - low) / 2
    reach = halves + np.array([[BULGE], [BULGE], [HEADROOM]])
    vehicles = 2 * halves[:2].max(0) > PERSON_WIDTH
    reach[0, vehicles] = np.maximum(halves[0] + OVERHANG, CAR_LENGTH - halves[0])[vehicles]  # only an end may show
    everyone, homes = np.arange(len(members)), things.cluster_of[members.rows[members.starts]]
    near = (np.abs(local(things.outlines.centres, everyone[:, None]) - middles[..., None]) < reach[..., None]).all(0)
    near[everyone, homes] = things.clusters.sizes[homes] > members.sizes
    hosts, clusters = near.nonzero()
    pieces, at_home = things.clusters.select(clusters), clusters == homes[hosts]
    reach = np.where(at_home, halves[:, hosts] + np.array([[FOOT], [FOOT], [HEADROOM]]), reach[:, hosts])
    owners = hosts.take(pieces.owners)
    offsets = local(scan.points.take(pieces.rows, 0), owners) - middles.take(owners, 1)
    inside = (np.abs(offsets) < reach.take(pieces.owners, 1)).all(0)
    inside &= vehicles.take(owners) | (scan.heights.take(pieces.rows) < PERSON_HEIGHT)
    whole = np.logical_and.reduceat(inside, pieces.starts)
    return hosts, at_home, pieces.keep(inside & (at_home | whole).take(pieces.owners))


def _support(context: Context, pieces: Grouping, velocities: np.ndarray) -> np.ndarray:
    """For each piece, the share of points that the nearest sweeps find at these velocities, less that seen through."""
    points, views = context.scan.points.take(pieces.rows, 0), context.views[:3]
    total = np.zeros(len(points))
    for view in views:
        found, empty = view.look(points + velocities * np.float32(view.time), edges=True)
        total = total + found - empty
    return np.add.reduceat(total, pieces.starts) / (pieces.sizes * len(views))


def input_labels(scan: Scan, labels: np.ndarray) -> np.ndarray:
    """V labels as N. The wheels and feet that were taken for ground get that of what moves or is doubtful over them."""
    result = scan.per_input(labels, RESTS, DOUBTFUL)
    lowest = np.flatnonzero((labels != RESTS) & (scan.heights < ANKLE[0] + ANKLE[1] * scan.ranges))
    under, above = near_few(pick(scan.points, lowest, FROM_ABOVE), scan.sole_places, FOOT, first=False)
    result[scan.soles[under]] = labels[lowest[above]]
    return result

"""Making whole objects of movers: gathering their fragments, wheels and feet."""

from dataclasses import replace

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.sweep.clusters import Grouping
from sceneflow_perception.sweep.context import Context
from sceneflow_perception.sweep.evidence import look
from sceneflow_perception.sweep.movers import Mover
from sceneflow_perception.sweep.neighbours import Neighbours
from sceneflow_perception.sweep.scan import GROUND, PERSON_WIDTH, Scan

OVERHANG = 2.5  # metres that a vehicle may reach before or behind its largest cluster
BULGE = 0.3  # metres, likewise to the side, and all round a person
HEADROOM = 1.0  # metres, likewise above
TIE = 0.15  # in `_support`. A vehicle's side looks the same at rest
SOLE, ANKLE = 0.05, 0.5  # metres above the ground
FOOT = 0.15  # metres around a mover's lowest points


def gather(context: Context, movers: list[Mover], free: np.ndarray) -> list[Mover]:
    """Give each mover, from the largest down, the pieces in its path that its motion explains as well as their own."""
    scan, points = context.scan, context.scan.points
    movers = [replace(mover, rows=mover.rows[free[mover.rows]]) for mover in movers]
    movers = sorted(movers, key=lambda mover: -len(mover.rows))
    owners, own = np.full(len(points), -1), np.zeros_like(points)
    for number, mover in enumerate(movers):
        owners[mover.rows], own[mover.rows] = number, mover.velocities(points.take(mover.rows, 0))
    offers = [
        (host, rows)
        for host, mover in enumerate(movers)
        for piece in _pieces_in_path(context.scan, mover)
        if len(rows := piece[free[piece] & ((owners[piece] < 0) | (owners[piece] > host))])
    ]
    if not offers:
        return movers
    pieces = Grouping.of([rows for _, rows in offers])
    offered = np.concatenate([movers[host].velocities(points[rows]) for host, rows in offers])
    with_host, alone = (_support(context, pieces, velocities) for velocities in (offered, own[pieces.rows]))
    # Only a separate cluster may win a tie. The rest of the mover's own cluster is the wall that it passes.
    ties = [TIE * (scan.cluster_of[rows[0]] != scan.cluster_of[movers[host].rows[0]]) for host, rows in offers]
    taken = np.zeros(len(points), bool)
    for (host, rows), better in zip(offers, with_host > np.maximum(alone, 0) - ties, strict=True):
        if better and not taken[rows[0]] and not taken[movers[host].rows[0]]:
            owners[rows], taken[rows] = host, True
    rows = np.flatnonzero(owners >= 0)
    return [replace(movers[number], rows=rows[owners[rows] == number]) for number in np.unique(owners[rows])]


def _pieces_in_path(scan: Scan, mover: Mover) -> list[np.ndarray]:
    """The clusters wholly in the mover's box, drawn out along its heading, and its own cluster's part in the box."""
    x, y = mover.velocity / mover.speed
    axes = np.array([[x, y, 0], [-y, x, 0], [0, 0, 1]], np.float32)
    footprint = axes @ scan.points.take(mover.rows, 0).T
    low, high = footprint.min(1, keepdims=True), footprint.max(1, keepdims=True)
    margin = np.array([[OVERHANG if (high - low)[:2].max() > PERSON_WIDTH else BULGE], [BULGE], [HEADROOM]], np.float32)

    def inside(points: np.ndarray, margin: np.ndarray | float) -> np.ndarray:
        local = axes @ points.T
        return ((local > low - margin) & (local < high + margin)).all(0)

    clusters, home = scan.clusters, scan.cluster_of[mover.rows[0]]
    near = [clusters[n] for n in np.flatnonzero(inside(scan.centres, margin)) if n != home]
    pieces = [rows for rows in near if inside(scan.points.take(rows, 0), margin).all()]
    if clusters.sizes[home] > len(mover.rows):
        rows = clusters[home]
        pieces.append(rows[inside(scan.points.take(rows, 0), np.array([[FOOT], [FOOT], [HEADROOM]], np.float32))])
    return pieces


def _support(context: Context, pieces: Grouping, velocities: np.ndarray) -> np.ndarray:
    """For each piece, the share of points that the nearest sweeps find at these velocities, less that seen through."""
    points, views = context.scan.points.take(pieces.rows, 0), context.views[:3]
    total = np.zeros(len(points))
    for view in views:
        found, empty = look(view.scan, rigid.apply(view.transform, points + velocities * np.float32(view.time)))
        total = total + found - empty
    return np.add.reduceat(total, pieces.starts) / (pieces.sizes * len(views))


def input_labels(scan: Scan, movers: list[Mover]) -> np.ndarray:
    """N: the mover of each input row, or -1, with the wheels and feet that were taken for ground."""
    labels = np.full(len(scan.points), -1, np.int32)
    for number, mover in enumerate(movers):
        labels[mover.rows] = number
    result = scan.per_input(labels, -1, -1)
    lowest = np.flatnonzero((labels >= 0) & (scan.heights < ANKLE))
    rows = np.flatnonzero((scan.voxel == GROUND) & (scan.input_heights > SOLE))
    flatten = scan.level * [[1], [1], [0], [1]]
    from_above = Neighbours(scan.points[lowest] * np.array([1, 1, 0], np.float32), 2 * ANKLE)
    above = from_above.nearest(rigid.rotate(flatten, scan.input.take(rows, 0)), FOOT, first=True)
    result[rows[above >= 0]] = labels[lowest[above[above >= 0]]]
    return result

"""Which groups of points are worth testing for motion."""

import numpy as np

from sceneflow_perception.sweep.clusters import Grouping, cluster
from sceneflow_perception.sweep.context import Context
from sceneflow_perception.sweep.evidence import look
from sceneflow_perception.sweep.neighbours import Neighbours, near_few
from sceneflow_perception.sweep.things import PERSON_HEIGHT, TORSO

MIN_POINTS = 5
CHANGED_SHARE, CHANGED_POINTS = 0.03, (2, 10)  # the share that must have changed, but within these counts
MAX_LENGTH = 30.0  # metres: a tram or a road train
MIN_HEIGHT = 0.15  # metres from top to bottom. One beam's line slides along any surface as the sensor moves
MAX_CLEARANCE = 2.0  # metres above the ground; what is higher is foliage, wires and eaves
STRIDE_TIME = 0.25  # seconds in which a walker leaves most of the place where they stood
LIMB = 0.2  # metres
MOST = 0.9  # of a cluster
FINENESS = 1.5  # parts are split at gaps this many times narrower than clusters are


def find_suspects(context: Context, free: np.ndarray) -> Grouping:
    """Whole clusters, and parts of them in case the whole does not move as one. V bool `free` leaves out the body."""
    things, labels = context.scan.things, context.tracks.labels
    highest = things.clusters.reduce(np.maximum, labels).take(things.cluster_of)
    one_mover = things.clusters.mean((labels == highest) & (labels >= 0)) > MOST
    loose = free & ~one_mover.take(things.cluster_of)
    groups = [_whole_clusters(context, free), _loose_parts(context, loose)]
    if context.history < STRIDE_TIME:
        figures = context.scan.figures
        groups.append(figures.select(np.flatnonzero(_suspect(context, figures, True) & (figures.mean(loose) > 0.5))))
    return Grouping(np.concatenate([each.rows for each in groups]), np.concatenate([each.sizes for each in groups]))


def _whole_clusters(context: Context, free: np.ndarray) -> Grouping:
    """The clusters that have changed, or have just moved."""
    things = context.scan.things
    unproven = (things.person_sized | things.car_sized) & (context.history < STRIDE_TIME)
    possible = (things.widths < MAX_LENGTH) & (things.clusters.mean(free) > 0.5)
    return things.clusters.select(np.flatnonzero(possible & _suspect(context, things.clusters, unproven)))


def _loose_parts(context: Context, free: np.ndarray) -> Grouping:
    """What has changed among the `free` points of larger clusters: a walker by a wall, or by another walker."""
    scan, evidence, tracks = context.scan, context.evidence, context.tracks
    seeds = scan.points.compress(free & (evidence.changed | (tracks.labels >= 0) | context.nominated), 0)
    rows, _ = near_few(seeds, scan.points, TORSO, first=True)
    rows = rows[free.take(rows)]
    vacant = Neighbours(scan.points[rows[evidence.contradicted[rows]]])
    for view in [view for view in context.views if -view.time > STRIDE_TIME]:
        points = scan.points.take(rows, 0)
        stayed, _ = look(view.scan, points, view.transform)
        # A slow walker overlaps the place where they were in all but the oldest sweep.
        passing = evidence.contradicted[rows] if view is context.views[-1] else vacant.covers(points, LIMB)
        rows = rows[passing | ~stayed]
    parts = cluster(scan.points, rows, FINENESS, apart=tracks.labels[rows])
    untried = parts.sizes < MOST * scan.things.clusters.sizes[scan.things.cluster_of[parts.rows[parts.starts]]]
    # What hangs high on something else, with nothing of its own near the ground, is a reflection in a window.
    low, high = (parts.reduce(each, scan.heights) for each in (np.minimum, np.maximum))
    untried &= (low < 2 * TORSO) | (high < PERSON_HEIGHT)
    return parts.select(np.flatnonzero(untried & _suspect(context, parts, False)))


def _suspect(context: Context, groups: Grouping, unproven: np.ndarray | bool) -> np.ndarray:
    scan, evidence = context.scan, context.evidence
    changed = groups.reduce(np.add, evidence.changed) >= np.clip(CHANGED_SHARE * groups.sizes, *CHANGED_POINTS)
    unsettled = groups.mean(~evidence.supported | (context.tracks.labels >= 0) | context.nominated) > 0.5
    solid = (groups.extent(scan.points[:, 2]) > MIN_HEIGHT) | (groups.mean(context.tracks.labels >= 0) > 0.5)
    solid &= groups.reduce(np.minimum, scan.heights) < MAX_CLEARANCE
    return (groups.sizes >= MIN_POINTS) & solid & (changed | unsettled | unproven)

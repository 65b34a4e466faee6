"""Which groups of points are worth testing for motion."""

from collections.abc import Callable

import numpy as np

from sceneflow_perception.sweep.clusters import Grouping, cluster
from sceneflow_perception.sweep.context import Context
from sceneflow_perception.sweep.evidence import find_edges
from sceneflow_perception.sweep.neighbours import Neighbours, near_few
from sceneflow_perception.sweep.outlines import Outlines
from sceneflow_perception.sweep.points import pick
from sceneflow_perception.sweep.things import FIGURE_FINENESS, PERSON_HEIGHT, TORSO

MIN_POINTS = 5
CHANGED_SHARE, CHANGED_POINTS = 0.03, (2, 10)  # the share that must have changed, but within these counts
MAX_LENGTH = 30.0  # metres: a tram or a road train
MIN_HEIGHT = 0.15  # metres from top to bottom. One beam's line slides along any surface as the sensor moves
MIN_WIDTH = 0.1  # metres; so does one firing's column, on a surface that is seen edge on
MAX_CLEARANCE = 2.0  # metres above the ground; what is higher is foliage, wires and eaves
LIMB = 0.2  # metres
MOST = 0.9  # of a cluster
FINENESS = 1.5  # parts are split at gaps this many times narrower than clusters are

Counter = Callable[[np.ndarray], np.ndarray]
"""From V bool to how many of them are set in each group."""


def find_suspects(context: Context, body: np.ndarray) -> Grouping:
    """Whole clusters, and parts of them in case the whole does not move as one. V bool `body` is left out."""
    scan, loose = context.scan, ~body
    loose[scan.things.rows_of(_one_mover(context))] = False
    groups = [_whole_clusters(context, body), _loose_parts(context, loose)]
    if not context.old_views:
        figures = scan.figures
        solid = _solid(context, figures.sizes, figures.count, scan.outlines(figures))
        groups.append(figures.where(solid & (figures.mean(loose) > 0.5)))
    return Grouping(np.concatenate([each.rows for each in groups]), np.concatenate([each.sizes for each in groups]))


def _one_mover(context: Context) -> np.ndarray:
    """For each cluster, whether nearly all of it was expected from the same mover."""
    things, rows = context.scan.things, context.tracks.followed.nonzero()[0]
    homes, labels = things.cluster_of.take(rows), context.tracks.labels.take(rows)
    highest = np.zeros(len(things.clusters), labels.dtype)
    np.maximum.at(highest, homes, labels)
    return np.bincount(homes[labels == highest[homes]], minlength=len(highest)) > MOST * things.clusters.sizes


def _whole_clusters(context: Context, body: np.ndarray) -> Grouping:
    """The clusters that have changed, or have just moved."""
    things = context.scan.things
    unproven = (things.person_sized | things.car_sized) & (not context.old_views)
    possible = (things.outlines.widths < MAX_LENGTH) & (things.share(body) < 0.5)
    sizes, count, outlines = things.clusters.sizes, things.count, things.outlines
    return things.clusters.where(
        possible & _solid(context, sizes, count, outlines) & (unproven | _suspect(context, sizes, count))
    )


def _loose_parts(context: Context, free: np.ndarray) -> Grouping:
    """What has changed among the `free` points of larger clusters: a walker by a wall, or by another walker."""
    scan, evidence, old = context.scan, context.evidence, context.old_views
    seeds = pick(scan.points, (free & (evidence.changed | context.expected)).nonzero()[0])
    rows = (free & (evidence.contradicted | ~evidence.stood) if old else free).nonzero()[0]
    rows = rows.take(near_few(seeds, pick(scan.points, rows), TORSO, first=True)[0])
    vacated = evidence.contradicted.take(rows)
    vacant, rows = rows[vacated], rows[~vacated]
    for view in reversed(old):
        points = pick(scan.points, rows)
        stayed = view.look(points, edges=True)[0]
        if view is not old[-1]:  # a slow walker overlaps the place where they were in all but the oldest sweep
            stayed &= ~Neighbours(pick(scan.points, vacant)).covers(points, LIMB)
        rows = rows[~stayed]
    rows = np.sort(np.append(vacant, rows))
    parts = cluster(scan.points, rows, FINENESS if old else FIGURE_FINENESS, apart=context.tracks.labels.take(rows))
    sizes, outlines = parts.sizes, scan.outlines(parts)
    untried = sizes < MOST * scan.things.clusters.sizes[scan.things.cluster_of[parts.rows[parts.starts]]]
    # What hangs high on something else, with nothing of its own near the ground, is a reflection in a window.
    untried &= (outlines.bottoms < 2 * TORSO) | (outlines.tops < PERSON_HEIGHT)
    parts = parts.where(untried & _solid(context, sizes, parts.count, outlines))
    find_edges(scan, context.views, parts.rows, evidence.supported)
    return parts.where(_suspect(context, parts.sizes, parts.count))


def _solid(context: Context, sizes: np.ndarray, count: Counter, outlines: Outlines) -> np.ndarray:
    spread = (outlines.spans[:, 2] > MIN_HEIGHT) & (outlines.widths > MIN_WIDTH)
    spread |= count(context.tracks.followed) > sizes / 2
    return (sizes >= MIN_POINTS) & spread & (outlines.bottoms < MAX_CLEARANCE)


def _suspect(context: Context, sizes: np.ndarray, count: Counter) -> np.ndarray:
    least, most = CHANGED_POINTS
    changed = count(context.evidence.changed) >= np.minimum(np.maximum(CHANGED_SHARE * sizes, least), most)
    return changed | (count(~context.evidence.supported | context.expected) > sizes / 2)

"""Whether a motion shows in free space, as that of a solid must.

A wall fits any motion along itself, and may fit best at the speed of the beams' pattern on it, or of a walker by it.
"""

import numpy as np

from sceneflow_perception.sweep.clusters import Grouping, cluster
from sceneflow_perception.sweep.context import Context
from sceneflow_perception.sweep.points import pick
from sceneflow_perception.sweep.things import CAR_LENGTH, FIGURE_FINENESS, PERSON_HEIGHT, PERSON_WIDTH, SHOULDERS, TORSO

END = 1.0  # metres
CAR_BREADTH = 1.2, 3.0  # metres
PROTRUSION = 0.15  # metres
SHORT_STEP = 0.3  # metres
FEW = 0.2  # of a group's points
WALKER_WIDTH = 1.0  # metres, in mid-stride


def displaces(context: Context, groups: Grouping, tops: np.ndarray, velocities: np.ndarray) -> np.ndarray:
    """For each group and its (x, y) velocity: it has changed at an end, or is going where this sweep sees nothing."""
    scan, members = context.scan, groups.in_order
    points, changed = pick(scan.points, groups.rows), context.evidence.changed[groups.rows]
    headings = np.arctan2(velocities[:, 1], velocities[:, 0])
    forward, left = np.cos(headings)[groups.owners], np.sin(headings)[groups.owners]
    along, across = points[:, 0] * forward + points[:, 1] * left, points[:, 1] * forward - points[:, 0] * left
    length, breadth = members.extent(along), members.extent(across)
    along -= members.reduce(np.minimum, along)[groups.owners]
    at_an_end = members.reduce(np.maximum, changed & ((along < END) | (along > length[groups.owners] - END)))

    # A truck's end lies behind its side. A walker stands in front of the wall, and so hides the rest of it.
    share, aside = members.mean(changed), np.abs(across)
    in_front = members.mean(aside * changed) < share * (members.mean(aside) - PROTRUSION)
    at_an_end &= ~(in_front & (share < FEW) & (length > CAR_LENGTH))

    points += context.steps(groups, velocities)
    advancing = members.mean(scan.look(points)[1]) > FEW
    # A walker's step is too short to show in one pair.
    person = (np.hypot(length, breadth) < PERSON_WIDTH) & (tops < PERSON_HEIGHT)
    # Nor need a slow car's, but its end is a face across the motion, which a wall lacks.
    home = scan.things.cluster_of[groups.rows[groups.starts]]
    car = scan.things.car_sized[home] & (breadth > CAR_BREADTH[0]) & (breadth < CAR_BREADTH[1])
    # A beam's line across a corridor's ceiling is as broad, but hollow below, and it keeps pace with the sensor.
    middle = np.abs(across - members.mean(across)[groups.owners]) < breadth[groups.owners] / 4
    car &= members.mean(middle & (scan.heights.take(groups.rows) < PERSON_HEIGHT)) > FEW
    car &= np.hypot(*(velocities + context.views[0].transform[:2, 3] / context.dt).T) > np.hypot(*velocities.T) / 2
    short = np.hypot(*velocities.T) * context.dt < SHORT_STEP
    car &= short | (length > PERSON_WIDTH) | (len(context.views) > 2)  # or it may be a wall between two shadows
    return at_an_end | advancing | car | (person & short & (breadth > SHOULDERS))


def beside_a_walker(context: Context, clusters: np.ndarray) -> np.ndarray:
    """For each of these, whether nearly all of its change is someone who passes it closely, as by a parked car."""
    scan, things, changed = context.scan, context.scan.things, context.evidence.contradicted
    parts = cluster(scan.points, things.clusters.select(clusters).rows, FIGURE_FINENESS)
    outlines, (walkers, broad) = scan.outlines(parts), np.zeros((2, len(scan.points)), bool)
    shaped = (outlines.widths > SHOULDERS) & (outlines.widths < WALKER_WIDTH) & (outlines.spans[:, 2] > 2 * TORSO)
    walkers[parts.where(shaped).rows] = broad[parts.where(~shaped & (outlines.widths > TORSO)).rows] = True
    alone = things.count(changed & ~walkers) < FEW * things.count(changed)
    solid = things.count(broad) > (1 - FEW) * things.count(~walkers)  # unlike a car's own flank, seen edge on
    return (alone & solid & (things.share(walkers) < 1 - FEW))[clusters]

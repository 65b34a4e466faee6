"""What stands on the ground, and what each cluster could be by its shape."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.sweep.clusters import GAP, Grouping, cluster, components
from sceneflow_perception.sweep.neighbours import near_few
from sceneflow_perception.sweep.outlines import Outlines
from sceneflow_perception.sweep.points import FROM_ABOVE, pick
from sceneflow_perception.sweep.surfels import Surfels, fit_surfels

PERSON_WIDTH, PERSON_HEIGHT = 1.5, 2.2  # metres, at most
VEHICLE_LENGTH, VEHICLE_BREADTH, VEHICLE_HEIGHT = 20.0, 2.6, 4.5  # likewise
CAR_LENGTH = 5.0  # metres
SHOULDERS, TORSO = 0.25, 0.5  # metres across and high, at least
FIGURE_FINENESS = 3.0  # figures are split at gaps this many times narrower than clusters are


@dataclass(frozen=True, eq=False)
class Things:
    clusters: Grouping
    cluster_of: np.ndarray
    """V: each point's position in `clusters`."""
    surfels: Surfels
    outlines: Outlines
    """This and the rest are for each cluster."""
    person_sized: np.ndarray
    vehicle_sized: np.ndarray

    @property
    def car_sized(self) -> np.ndarray:
        """Or a van's."""
        return self.vehicle_sized & (self.outlines.widths < 1.5 * CAR_LENGTH)

    def count(self, marked: np.ndarray) -> np.ndarray:
        """For each cluster, how many of V bool are set. It is quick where few are."""
        return np.bincount(self.cluster_of.compress(marked), minlength=len(self.clusters))

    def share(self, marked: np.ndarray) -> np.ndarray:
        return self.count(marked) / self.clusters.sizes

    def rows_of(self, chosen: np.ndarray) -> np.ndarray:
        """The points of the clusters for which a bool is set."""
        return self.clusters.where(chosen).rows


def find_things(points: np.ndarray, heights: np.ndarray) -> Things:
    """Among V×3 levelled points."""
    cluster_of, count = components(points)
    clusters = Grouping.by(cluster_of, np.arange(len(points)), count)
    outlines, surfels = Outlines.of(clusters, points, heights), fit_surfels(points, False)
    widths, tops, breadths = outlines.widths, outlines.tops, outlines.breadths
    person = (widths < PERSON_WIDTH) & (tops < PERSON_HEIGHT)
    around = (np.abs(outlines.centres[:, :2]) < outlines.spans[:, :2] / 4).all(1)  # the sensor, as a room's walls are
    vehicle = (
        (widths < VEHICLE_LENGTH) & (breadths < VEHICLE_BREADTH / 2) & (tops < VEHICLE_HEIGHT) & ~(person | around)
    )
    return Things(clusters, cluster_of, surfels, outlines, person, vehicle)


def find_figures(points: np.ndarray, heights: np.ndarray, things: Things) -> Grouping:
    """The parts of larger clusters that are shaped like a person by a wall."""
    rows = (~things.person_sized.take(things.cluster_of) & (heights < PERSON_HEIGHT + TORSO)).nonzero()[0]
    plan, free = pick(points, rows, FROM_ABOVE), np.ones(len(rows), bool)
    free[near_few(plan.compress(heights.take(rows) > PERSON_HEIGHT, 0), plan, GAP, first=True)[0]] = False  # the walls
    parts = cluster(points, rows[free], FIGURE_FINENESS)
    outlines = Outlines.of(parts, points, heights)
    wide = (outlines.widths > SHOULDERS) & (outlines.widths < PERSON_WIDTH)
    return parts.where(wide & (outlines.spans[:, 2] > TORSO) & (outlines.tops > 2 * TORSO))

"""What stands on the ground, and what each cluster could be by its shape."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.sweep.clusters import GAP, Grouping, cluster
from sceneflow_perception.sweep.neighbours import near_few
from sceneflow_perception.sweep.surfels import Surfels, fit_surfels
from sceneflow_perception.sweep.voxels import means

PERSON_WIDTH, PERSON_HEIGHT = 1.5, 2.2  # metres, at most
VEHICLE_LENGTH, VEHICLE_BREADTH, VEHICLE_HEIGHT = 20.0, 2.6, 4.5  # likewise
CAR_LENGTH = 5.0  # metres
SHOULDERS, TORSO = 0.25, 0.5  # metres across and high, at least
FINENESS = 3.0  # figures are split at gaps this many times narrower than clusters are
SAMPLES = 40


@dataclass(frozen=True, eq=False)
class Things:
    clusters: Grouping
    cluster_of: np.ndarray
    """V: each point's position in `clusters`."""
    surfels: Surfels
    centres: np.ndarray
    """This and the rest are for each cluster."""
    widths: np.ndarray
    """Seen from above."""
    axes: np.ndarray
    """As from `principal_axes`."""
    breadths: np.ndarray
    tops: np.ndarray
    """Metres above the ground."""
    person_sized: np.ndarray
    vehicle_sized: np.ndarray

    @property
    def car_sized(self) -> np.ndarray:
        """Or a van's."""
        return self.vehicle_sized & (self.widths < 1.5 * CAR_LENGTH)


def find_things(points: np.ndarray, heights: np.ndarray) -> Things:
    """Among V×3 levelled points."""
    clusters, cluster_of = cluster(points, np.arange(len(points))), np.empty(len(points), np.intp)
    cluster_of[clusters.rows] = clusters.owners
    centres, spans = (
        means(points, cluster_of.astype(np.int32), len(clusters)),
        [clusters.extent(x) for x in points.T[:2]],
    )
    widths, tops = np.hypot(*spans), clusters.reduce(np.maximum, heights)
    axes, breadths = principal_axes(points, clusters.thinned(SAMPLES))
    person = (widths < PERSON_WIDTH) & (tops < PERSON_HEIGHT)
    around = (np.abs(centres[:, :2].T) < np.divide(spans, 4)).all(0)  # the sensor, as a room's walls are
    vehicle = (
        (widths < VEHICLE_LENGTH) & (breadths < VEHICLE_BREADTH / 2) & (tops < VEHICLE_HEIGHT) & ~(person | around)
    )
    return Things(
        clusters, cluster_of, fit_surfels(points, False), centres, widths, axes, breadths, tops, person, vehicle
    )


def find_figures(points: np.ndarray, heights: np.ndarray, things: Things) -> Grouping:
    """The parts of larger clusters that are shaped like a person by a wall."""
    rows = (~things.person_sized.take(things.cluster_of) & (heights < PERSON_HEIGHT + TORSO)).nonzero()[0]
    plan, free = points.take(rows, 0) * np.array([1, 1, 0], np.float32), np.ones(len(rows), bool)
    free[near_few(plan.compress(heights.take(rows) > PERSON_HEIGHT, 0), plan, GAP, first=True)[0]] = False  # the walls
    parts = cluster(points, rows[free], FINENESS)
    spans, tops = parts.extent(points), parts.reduce(np.maximum, heights)
    widths = np.hypot(spans[:, 0], spans[:, 1])
    shaped = (widths > SHOULDERS) & (widths < PERSON_WIDTH) & (spans[:, 2] > TORSO) & (tops > 2 * TORSO)
    return parts.select(shaped.nonzero()[0])


def principal_axes(points: np.ndarray, groups: Grouping) -> tuple[np.ndarray, np.ndarray]:
    """Seen from above: (each group's long axis as x + iy, as long as its σ exceeds that across; that σ)."""
    places, members = points.take(groups.rows, 0)[:, :2].copy().view(np.complex64)[:, 0], groups.in_order
    offsets = places - (members.reduce(np.add, places) / groups.sizes).astype(np.complex64).take(groups.owners)
    squares = members.reduce(np.add, offsets**2) / groups.sizes
    return np.sqrt(squares), np.sqrt(np.abs(members.mean(np.abs(offsets) ** 2) - np.abs(squares)) / 2)

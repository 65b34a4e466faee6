"""What a sweep says of a place: that it has a return from there, that it saw it empty, or nothing."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.compiling import kernel
from sceneflow_perception.sweep.neighbours import Neighbours, search
from sceneflow_perception.sweep.points import IN_PLACE, transformed
from sceneflow_perception.sweep.range_image import UNIT, RangeImage, project, sight

MARGIN = 0.1, 0.002  # metres, and metres per metre of range, that noise and registration can account for
SPACING = 0.12, 0.005  # likewise, between a point and the nearest return from the same place in another sweep
WAKE = 0.4  # metres from a point within which a change counts against it
_RAYS, _EMPTY, _EDGES = range(3)  # the places near which a return is searched: none, the empty ones, all that miss
_NO_MARKS = np.empty(0, bool)


@dataclass(frozen=True, eq=False)
class Occupancy:
    """What is remembered of a sweep, in its level frame. Places are N×3 float32, which a 4×4 motion takes there."""

    points: np.ndarray
    """V×3 float32: the centroids of the voxels above the ground."""
    neighbours: Neighbours
    image: RangeImage

    def look(
        self, places: np.ndarray, motion: np.ndarray = IN_PLACE, edges: bool = False, wake: np.ndarray = _NO_MARKS
    ) -> tuple[np.ndarray, np.ndarray]:
        """(it has a return from there, it saw the place empty). A place that is neither was hidden or out of view.

        Returns at `edges` take a search to find. V bool `wake` is set for the points next to the empty places.
        """
        return self._look(places, motion, MARGIN, _EDGES if edges else _EMPTY, wake)

    def sees_through(self, places: np.ndarray, motion: np.ndarray, margin: float) -> np.ndarray:
        """By the rays alone, which must go on for so many metres."""
        return self._look(places, motion, (margin, 0.0), _RAYS, _NO_MARKS)[1]

    def _look(
        self, places: np.ndarray, motion: np.ndarray, margin: tuple, effort: int, wake: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        results, scratch = np.empty((2, len(places)), bool), np.empty((2, len(places)), np.int32)
        motion = motion.astype(np.float32, order="C", copy=False)
        _look(places.ravel(), motion, self.image, self.neighbours.index, margin, effort, scratch, results, wake)
        return results[0], results[1]


@dataclass(frozen=True, eq=False)
class OtherSweep:
    """Another sweep, as it stands to the present one."""

    occupancy: Occupancy
    transform: np.ndarray
    """4×4 that takes a static point from the present level frame to that sweep's."""
    time: float
    """Seconds after the present."""

    def look(self, places: np.ndarray, edges: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """From the present level frame."""
        return self.occupancy.look(places, self.transform, edges)


@kernel
def _look(
    flat: np.ndarray,
    motion: np.ndarray,
    image: RangeImage,
    index: tuple,
    margin: tuple,
    effort: int,
    scratch: np.ndarray,
    results: np.ndarray,
    wake: np.ndarray,
) -> None:
    """Rays need not start at the origin, so a return from the place itself overrules them."""
    pixels, ranges, found, empty, count = scratch[0], scratch[1], results[0], results[1], 0
    least, growth, edges = np.int32(margin[0] / UNIT * 1024 + 512), np.int32(margin[1] * 1024), effort == _EDGES
    project(flat, motion, pixels, ranges)
    for i in range(len(ranges)):  # in fixed point; the places to search take over the front of `pixels`
        on, beyond = sight(image, pixels[i], ranges[i], (least + growth * ranges[i]) >> 10)
        found[i], empty[i], pixels[count] = on, beyond, i
        count += beyond | (edges & ~on)
    for i in pixels[: count * (effort != _RAYS)]:
        place = transformed(motion, flat[3 * i], flat[3 * i + 1], flat[3 * i + 2])
        near, more = margin if empty[i] else SPACING
        found[i] = search(index, place, near + more * UNIT * ranges[i], np.bool_(True)) >= 0  # type: ignore[arg-type]
        empty[i] &= not found[i]
        if empty[i] and len(wake):
            row = search(index, place, WAKE, np.bool_(False))  # type: ignore[arg-type]
            wake[row] |= row >= 0

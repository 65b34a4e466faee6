"""The search for movers in a pair of images, which starts from those of the last pair."""

from dataclasses import dataclass

import cv2
import numpy as np

from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN
from sceneflow_perception.imaging import at_pixels
from sceneflow_perception.monocular.masks import dilated
from sceneflow_perception.monocular.movers.evidence import Evidence
from sceneflow_perception.monocular.movers.figure import find_figure
from sceneflow_perception.monocular.movers.mover import MAX_HIDDEN, Mover, judge
from sceneflow_perception.monocular.movers.seeds import Seed, Suspects
from sceneflow_perception.monocular.movers.stance import Stance
from sceneflow_perception.monocular.photometry import GOOD_MATCH, WINDOW
from sceneflow_perception.threads import together

MAX_KNOWN, MAX_NEW = 6, 2  # figures that are looked at in one frame
MIN_PIXELS = 5  # of a seed
BEHIND = 1.4  # times as far


@dataclass(frozen=True)
class Verdicts:
    """Fields are at the small size."""

    mask: np.ndarray
    """Of STATIC, MOVING and UNKNOWN."""
    placed: np.ndarray
    """Where the static world's depth holds, if only roughly for a walker."""
    labels: np.ndarray
    """1 for the first of `movers` and so on, or 0."""
    movers: list[Mover]
    expected: list[Mover]
    """In the next frame: these, and those that are in doubt."""
    refuted: list[np.ndarray]
    """N×2 pixels of the next frame, for each seed that was no mover. They wait a frame, so that others get a turn."""


def find_movers(evidence: Evidence, last: Verdicts | None, moving_speed: float) -> Verdicts:
    """`last` are those of the pair before."""
    search, can_place = _Search(evidence, moving_speed), evidence.travel.is_metric and evidence.travel.plane is not None
    known = sorted(last.expected if last else [], key=lambda each: each.distance)[: MAX_KNOWN * can_place]
    _, suspects = together(lambda: search.follow(known), lambda: Suspects(evidence))
    if can_place:
        search.discover(suspects, last.refuted if last else [], MAX_NEW + (not known))
    doubts = suspects.doubts
    moving = search.moving | suspects.off_lines(search.settled)
    doubtful = (
        suspects.stray | doubts.sunken | doubts.rooted | doubts.floating | search.doubtful | dilated(moving, WINDOW[0])
    )
    placed = (evidence.stereo.mismatch < GOOD_MATCH) & evidence.world & ~doubtful
    mask = np.full(moving.shape, UNKNOWN, np.uint8)
    mask[placed & ~doubts.hidden & ~doubts.ambiguous], mask[moving] = STATIC, MOVING
    expected = [mover.carried_on(evidence) for mover in search.movers + search.unconfirmed]
    expected = [each for each in expected if len(each.pixels)]
    return Verdicts(mask, placed, search.labels, search.movers, expected, search.refuted)


class _Search:
    def __init__(self, evidence: Evidence, moving_speed: float) -> None:
        self._evidence, self._moving_speed = evidence, moving_speed
        self.labels = np.zeros(evidence.ground.shape, np.uint8)
        self.moving, self.doubtful = np.zeros((2, *self.labels.shape), bool)
        self.settled = self.moving.copy()
        """What moves, with its fringe and its shadow."""
        self.movers: list[Mover] = []
        self.unconfirmed: list[Mover] = []
        self.refuted: list[np.ndarray] = []

    def follow(self, known: list[Mover]) -> None:
        """Nearest first."""
        for last in known:
            seed, further = last.seed(self._evidence), np.zeros_like(self.labels)
            free = ~at_pixels(self.settled, seed.pixels)
            if free.sum() < max(MIN_PIXELS, len(free) / 4):
                continue
            for other in known:  # it may pass in front of one that moves alike
                if other.distance > BEHIND * last.distance:
                    _fill(further, other.pixels, 1)
            _fill(further, last.pixels, 0)
            found = self._look(Seed(seed.pixels[free], seed.ends[free], known=True), last, further | self.moving)
            if not found and last.hidden < MAX_HIDDEN / 2:
                self.unconfirmed.append(last)
                _fill(self.doubtful.view(np.uint8), last.pixels, 1)

    def discover(self, suspects: Suspects, refuted: list[np.ndarray], looks: int) -> None:
        seeds, tried = suspects.seeds(self.settled), np.zeros_like(self.labels)
        for pixels in refuted:
            _fill(tried, pixels, 1)
        for _ in range(looks):
            seeds = [seed for seed in seeds if at_pixels(tried, seed.pixels).mean() < 0.5]
            if not seeds:
                return
            settled = np.count_nonzero(self.settled)
            if not self._look(seeds[0], None, self.moving):
                self.refuted.append(seeds[0].ends)
            if np.count_nonzero(self.settled) > settled:  # the rest of its seed may be another mover
                seeds = suspects.seeds(self.settled)
            else:
                _fill(tried, seeds[0].pixels, 1)

    def _look(self, seed: Seed, last: Mover | None, taken: np.ndarray) -> bool:
        figure = find_figure(self._evidence, seed, taken > 0)
        if figure is None or (stance := Stance.of(figure)) is None:
            return False
        verdict, mover = judge(self._evidence, stance, last, self._moving_speed)
        if verdict != STATIC:
            self.doubtful |= figure.closeup.paste(stance.surroundings())
        if mover and verdict == UNKNOWN:
            self.unconfirmed.append(mover)
        elif mover:
            self.movers.append(mover)
            self.labels[tuple(mover.pixels.T[::-1].astype(np.intp))] = len(self.movers)
        if verdict == MOVING:
            self.moving |= self.labels > 0 if mover else figure.closeup.paste(stance.outline(np.inf))
            fringe = figure.body & stance.surroundings() | stance.shadow()
            self.settled |= dilated(figure.closeup.paste(fringe) | self.moving, WINDOW[0])
        return verdict == MOVING or mover is not None


def _fill(mask: np.ndarray, pixels: np.ndarray, value: int) -> None:
    cv2.fillConvexPoly(mask, cv2.convexHull(pixels.astype(np.int32)), (value,))

"""Where to look for movers."""

from dataclasses import dataclass

import cv2
import numpy as np

from sceneflow_perception.monocular.lines import length
from sceneflow_perception.monocular.masks import closed, opened
from sceneflow_perception.monocular.movers.doubts import ANKLE, find_doubts
from sceneflow_perception.monocular.movers.evidence import Evidence
from sceneflow_perception.monocular.photometry import GOOD_MATCH

MIN_MOTION = 0.3  # pixels from a static point's flow
CLEARLY_BETTER = 0.12  # by this much less mismatch
MIN_AREA, PLAIN_AREA = 16, 120  # pixels: for a closer look, and to count as moving without one
MAX_PIXELS = 150  # of a seed
FLOATING_WEIGHT = 0.3  # most of what floats is a sign or a branch

# In camera heights.
MAX_RANGE = 30.0
MAX_FLOATING = 0.85
SHADOW = 0.5  # seems no higher than this


@dataclass(frozen=True)
class Seed:
    pixels: np.ndarray
    """N×2, of the small image."""
    ends: np.ndarray
    """N×2: where they go, roughly."""
    foot: float = 0.0
    """How far below the horizon it may stand, if that is beneath the pixels."""
    known: bool = False
    """Whether they moved in the last pair."""


class Suspects:
    """The pixels that a static world on the ground does not explain."""

    def __init__(self, evidence: Evidence) -> None:
        self.doubts = doubts = find_doubts(evidence)
        lines, stereo, ends = evidence.lines, evidence.stereo, evidence.stereo.free_ends
        mismatch = evidence.images.mismatch(ends)
        apart = length(ends - stereo.static_ends) > MIN_MOTION + 0.1 * length(ends - lines.far)
        better = (mismatch < GOOD_MATCH) & (stereo.mismatch > mismatch + CLEARLY_BETTER)
        self.stray = opened(apart & better & lines.in_view(stereo.static_ends, margin=3), 3) & evidence.world
        """Where the free flow is not that of the best static point, and matches the images clearly better."""
        near = (evidence.below_horizon > 0.5 / MAX_RANGE) & ~doubts.hidden & evidence.world
        ground_parallax = lines.parallax_of(evidence.ground)
        slower = ground_parallax - lines.parallax_of(stereo.inverse_depth) > MIN_MOTION / 2
        sunken = opened(
            (stereo.inverse_depth * (1 + ANKLE) < evidence.ground) & slower & (stereo.mismatch < GOOD_MATCH) & near, 3
        )
        low = evidence.ground > (1 - MAX_FLOATING) * stereo.inverse_depth
        floating = opened(doubts.floating & low & stereo.measured & near, 3)
        parallax = lines.parallax_to(ends)
        raised = (length(lines.ends(parallax) - ends) < MIN_MOTION + 0.1 * parallax) & (parallax > ground_parallax)
        stray, self._evidence = self.stray & near, evidence
        self._plain, self._floating = stray & ~raised | sunken, stray & raised | floating
        self._ends = np.where(self.stray, ends, stereo.static_ends)
        self._inverse_depth = np.where(self.stray, lines.inverse_depth_of(parallax), stereo.inverse_depth)

    def seeds(self, settled: np.ndarray) -> list[Seed]:
        """Those outside the `settled` pixels: the largest and the nearest the horizon first."""
        evidence, found = self._evidence, []
        for suspected, weight in (self._plain, 1), (self._floating, FLOATING_WEIGHT):
            for rows, columns in _regions(suspected & ~settled, MIN_AREA):
                at = rows[:: 1 + len(rows) // MAX_PIXELS], columns[:: 1 + len(rows) // MAX_PIXELS]
                foot = float(evidence.below_horizon[at].max())
                if suspected is self._floating:  # it may come as fast as the camera goes
                    seeming = foot * self._inverse_depth[at].mean() / max(evidence.ground[at].max(), 1e-6)
                    foot = np.clip(seeming / 2, foot, 3 * foot)
                if foot > 1 / MAX_RANGE:
                    seed = Seed(np.c_[at[::-1]].astype(float), self._ends[:, at[0], at[1]].T, foot)
                    found.append((weight * len(rows) / foot**0.5, seed))
        return [seed for _, seed in sorted(found, key=lambda each: -each[0])]

    def off_lines(self, settled: np.ndarray) -> np.ndarray:
        """The large, upright regions of stray flow that no depth at all explains: flow slips along edges."""
        evidence, moving = self._evidence, np.zeros(self.stray.shape, np.uint8)
        lines, ends = evidence.lines, evidence.stereo.free_ends
        parallax = np.maximum(lines.parallax_to(ends), lines.parallax_of(np.maximum(evidence.ground, 0) / 2))
        off = self.stray & (length(lines.ends(parallax) - ends) > 2 * MIN_MOTION + 0.1 * parallax)
        off &= evidence.stereo.mismatch > GOOD_MATCH
        for at in _regions(opened(off & ~settled, 5), PLAIN_AREA):
            below = evidence.below_horizon[at]
            moving[at] = below.min() <= (1 - SHADOW) * below.max() or below.max() < 0
        # Plain paintwork between a mover's edges gives no evidence of its own.
        return closed(moving, 11)


def _regions(pixels: np.ndarray, min_area: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows and columns of each."""
    regions = []
    for outline in cv2.findContours(pixels.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(outline)
        if width * height >= min_area:
            inside = cv2.fillPoly(np.zeros((height, width), np.uint8), [outline], (1,), offset=(-left, -top))
            rows, columns = np.nonzero(inside & pixels[top : top + height, left : left + width])
            regions += [(rows + top, columns + left)] * (len(rows) >= min_area)
    return regions

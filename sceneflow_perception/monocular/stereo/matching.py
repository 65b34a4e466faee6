"""The depth of a static world at every pixel, and the flow of that world and its movers. Fields are as in `lines`."""

from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from sceneflow_perception.monocular.lines import EpipolarLines
from sceneflow_perception.monocular.photometry import GOOD_MATCH, Comparison
from sceneflow_perception.monocular.stereo.free_motion import fit_free_motions
from sceneflow_perception.monocular.stereo.superpixels import Superpixels, find_superpixels
from sceneflow_perception.monocular.stereo.surfaces import static_parallax
from sceneflow_perception.monocular.stereo.views import OUT_OF_VIEW, PosedImage, advantage, filled
from sceneflow_perception.monocular.view import View
from sceneflow_perception.threads import start

MIN_PARALLAX = 0.75  # pixels
DEPTH_PROBE = 0.3  # a depth counts as measured if this much more parallax, and this much less, both match worse
TIE = 0.03  # mismatches that differ by less are alike
CLEARLY_BETTER = 0.18  # by this much less difference of texture


@dataclass(frozen=True)
class Stereo:
    inverse_depth: np.ndarray
    """Of the static world that explains the images best. Surfaces are continued where the images say nothing."""
    measured: np.ndarray
    """Where the next image bears that depth out, and no other."""
    static_ends: np.ndarray
    mismatch: np.ndarray
    """Of `static_ends`."""
    rough_ends: np.ndarray
    """The free flow as it was given."""
    pending: Future[tuple[np.ndarray, np.ndarray]]
    """The next two, which a second core finds while known movers are followed."""

    @property
    def ends(self) -> np.ndarray:
        """The flow: `static_ends`, but for where a free motion matches clearly better."""
        return self.pending.result()[0]

    @property
    def free_ends(self) -> np.ndarray:
        """The free flow, with the movers that it had lost."""
        return self.pending.result()[1]


def match(
    lines: EpipolarLines,
    views: tuple[View, View],
    images: Comparison,
    free_ends: np.ndarray,
    plane: np.ndarray | None = None,
    earlier: PosedImage | None = None,
) -> Stereo:
    """`views` and `images` are the reference and the next image. `free_ends` are those of any dense flow between them.

    `plane` is the ground, as in `Road`. `earlier` is the image before, with its motion in the units of `lines`.
    """
    reference, following = PosedImage(views[0], np.eye(4)), PosedImage(views[1], lines.motion)
    free_difference = following.difference(reference.texture, free_ends)
    if lines.motion[:3, 3].any():
        free = free_ends, filled(free_difference, OUT_OF_VIEW)
        parallax, regions = static_parallax(lines, reference, following, earlier, free, plane)
    else:
        parallax = np.zeros_like(free_difference)
        regions = find_superpixels(reference.grey, reference.texture, parallax)
    static_ends = lines.ends(parallax)
    pending = start(lambda: _with_free_motions(regions, reference, following, static_ends, free_ends, free_difference))
    measured, mismatch = _checked(lines, images, parallax, static_ends)
    return Stereo(lines.inverse_depth_of(parallax), measured, static_ends, mismatch, free_ends, pending)


def _with_free_motions(
    regions: Superpixels,
    reference: PosedImage,
    following: PosedImage,
    static_ends: np.ndarray,
    free_ends: np.ndarray,
    free_difference: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """A `Stereo`'s `ends` and `free_ends`."""
    pixels = np.indices(free_difference.shape, np.float32)[::-1]
    static_difference = following.difference(reference.texture, static_ends)
    differences = filled(static_difference, OUT_OF_VIEW), filled(free_difference, OUT_OF_VIEW)
    moves, flow = fit_free_motions(
        regions, reference, following, (static_ends - pixels, free_ends - pixels), differences
    )
    ends = np.where(moves, pixels + flow, static_ends)
    gain = advantage(reference.grey, free_difference, following.difference(reference.texture, ends))
    ends = np.where(gain > CLEARLY_BETTER, free_ends, ends)  # limbs and wheels are not affine
    return ends, np.where(moves & (gain < -CLEARLY_BETTER / 2), ends, free_ends)


def _checked(
    lines: EpipolarLines, images: Comparison, parallax: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where the parallax counts as measured, and its mismatch."""
    mismatch, probe = images.mismatch(ends), np.maximum(DEPTH_PROBE * parallax, np.float32(1))
    probed = np.minimum(images.mismatch(lines.ends(parallax - probe)), images.mismatch(lines.ends(parallax + probe)))
    measured = (mismatch < GOOD_MATCH) & (parallax > MIN_PARALLAX) & (probed > mismatch + TIE)
    return measured & lines.in_view(ends, 2), mismatch

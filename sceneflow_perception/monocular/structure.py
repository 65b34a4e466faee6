"""Dense depth from parallax, where it can be believed. Fields are as in `lines`."""

from dataclasses import dataclass

import cv2
import numpy as np

from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN
from sceneflow_perception.monocular import movers
from sceneflow_perception.monocular.lines import EpipolarLines, length
from sceneflow_perception.monocular.photometry import GOOD_MATCH, WINDOW, Comparison

MIN_PARALLAX = 0.75  # pixels
DEPTH_PROBE = 0.3  # a depth counts as measured if this much more parallax, and this much less, both match worse
TIE = 0.03  # mismatches that differ by less are alike


@dataclass(frozen=True)
class Structure:
    ends: np.ndarray
    """Each pixel's position in the next image."""
    inverse_depth: np.ndarray
    """NaN where it is not measured."""
    mask: np.ndarray


def triangulate(lines: EpipolarLines, images: Comparison, ends: np.ndarray, plane: np.ndarray | None) -> Structure:
    """The scene from the `ends` of a dense flow, and from the ground's `plane` (as in `Road`) if there is one."""
    ground = None if plane is None else movers.Ground(lines, images, plane)
    flow_parallax, flow_mismatch = lines.parallax_to(ends), images.mismatch(ends)
    parallax, mismatch = _static_explanation(lines, images, flow_parallax, ground)
    static_ends, inverse_depth = lines.ends(parallax), lines.inverse_depth_of(parallax)

    doubtful = movers.suspects(lines, ends, flow_mismatch, static_ends, mismatch)
    min_inverse_depth = ground.min_inverse_depth if ground else np.zeros_like(inverse_depth)
    moving = movers.confirmed(doubtful, lines, images, flow_mismatch, min_inverse_depth)
    if ground:
        flow_inverse_depth = lines.inverse_depth_of(flow_parallax)
        moving = moving | ground.slow_and_below(flow_inverse_depth, flow_mismatch)
        sure, possible = ground.upper_parts(moving, flow_inverse_depth)
        moving |= sure
        doubtful |= inverse_depth < 1.01 * min_inverse_depth  # held at the limit, not measured
        doubtful |= possible | _dilated(ground.floating(inverse_depth) & (mismatch < GOOD_MATCH), 3)
        doubtful |= _dilated(ground.partly_below(flow_inverse_depth, flow_mismatch), 2 * WINDOW[0] + 1)
    moving = movers.filled(moving)
    static = (mismatch < GOOD_MATCH) & ~doubtful & ~_dilated(moving, WINDOW[0])

    probe = np.maximum(DEPTH_PROBE * parallax, np.float32(1))
    probed = np.minimum(images.mismatch(lines.ends(parallax - probe)), images.mismatch(lines.ends(parallax + probe)))
    measured = static & (parallax > MIN_PARALLAX) & (probed > mismatch + TIE)
    flow_is_better = (cv2.blur(mismatch - flow_mismatch, WINDOW) > 3 * TIE) & lines.in_view(static_ends, margin=3)
    return Structure(
        ends=np.where(moving | flow_is_better, ends, static_ends),
        inverse_depth=np.where(measured, inverse_depth, np.float32(np.nan)),
        mask=_mask(moving, static),
    )


def mask_without_parallax(lines: EpipolarLines, images: Comparison, ends: np.ndarray) -> np.ndarray:
    """The moving mask of a camera that at most rotates: whatever does not follow the rotation moves."""
    mismatch = images.mismatch(lines.far)
    moving = movers.filled(movers.suspects(lines, ends, images.mismatch(ends), lines.far, mismatch))
    return _mask(moving, (mismatch < GOOD_MATCH) & (length(ends - lines.far) < movers.MIN_MOTION))


def _static_explanation(
    lines: EpipolarLines, images: Comparison, flow_parallax: np.ndarray, ground: movers.Ground | None
) -> tuple[np.ndarray, np.ndarray]:
    """The parallax and mismatch of the flow's nearest static point, or of the ground if that matches as well."""
    parallax = np.maximum(flow_parallax, lines.parallax_of(ground.min_inverse_depth) if ground else 0)
    mismatch = images.mismatch(lines.ends(parallax))
    if ground is None:
        return parallax, mismatch
    matches = (ground.inverse_depth > 0) & (cv2.blur(ground.mismatch - mismatch, WINDOW) < TIE)
    # Where even the ground leaves the view there is nothing to compare, but nothing static is farther than it.
    on_ground = np.where(ground.stays_in_view, matches, ground.parallax > parallax)
    return np.where(on_ground, ground.parallax, parallax), np.where(on_ground, ground.mismatch, mismatch)


def _dilated(region: np.ndarray, side: int) -> np.ndarray:
    return cv2.dilate(region.view(np.uint8), np.ones((side, side), np.uint8)) > 0


def _mask(moving: np.ndarray, static: np.ndarray) -> np.ndarray:
    mask = np.full(moving.shape, UNKNOWN, np.uint8)
    mask[static], mask[moving] = STATIC, MOVING
    return mask

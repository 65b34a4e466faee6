"""The depth of a static world at every pixel, and the flow that follows. Fields are as in `lines`."""

from dataclasses import dataclass

import cv2
import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.monocular.lines import EpipolarLines, length, linear_field
from sceneflow_perception.monocular.photometry import GOOD_MATCH, Comparison
from sceneflow_perception.monocular.stereo.planes import fit_surfaces
from sceneflow_perception.monocular.stereo.semi_global import coarse_inverse_depth
from sceneflow_perception.monocular.stereo.superpixels import find_superpixels
from sceneflow_perception.monocular.stereo.views import MAX_DIFFERENCE, PosedImage, difference

MIN_INVERSE_DEPTH, MAX_INVERSE_DEPTH = 0.005, 0.55  # for the search's near end; nothing is met within two frames
HEADROOM = 1.6  # the free flow fails first on what is nearest
FAR = 0.1  # of the near scene's inverse depth
FIT_TOLERANCE = 0.04  # of the inverse depth
TRAVEL_ERRORS = np.geomspace(0.8, 1.25, 41)  # that the earlier motion's length may have

MIN_PARALLAX = 0.75  # pixels
DEPTH_PROBE = 0.3  # a depth counts as measured if this much more parallax, and this much less, both match worse
TIE = 0.03  # mismatches that differ by less are alike
CLEARLY_BETTER = 0.12  # by this much less difference of texture


@dataclass(frozen=True)
class Stereo:
    inverse_depth: np.ndarray
    """Of the static world that explains the images best. Surfaces are continued where the images say nothing."""
    measured: np.ndarray
    """Where the next image bears that depth out, and no other."""
    static_ends: np.ndarray
    mismatch: np.ndarray
    """Of `static_ends`."""
    ends: np.ndarray
    """The flow: `static_ends`, but for where a free motion matches clearly better."""


def match(
    lines: EpipolarLines,
    greys: tuple[np.ndarray, np.ndarray],
    images: Comparison,
    free_ends: np.ndarray,
    plane: np.ndarray | None = None,
    earlier: PosedImage | None = None,
) -> Stereo:
    """`greys` and `images` are the reference and the next image. `free_ends` are those of any dense flow between them.

    `plane` is the ground, as in `Road`. `earlier` is the image before, with its motion in the units of `lines`.
    """
    reference, following = PosedImage(greys[0], np.eye(4)), PosedImage(greys[1], lines.motion)
    parallax = np.zeros(greys[0].shape, np.float32)
    if lines.motion[:3, 3].any():
        inverse_depth = _surfaces(lines, reference, following, images, free_ends, plane, earlier)
        parallax = _polished(lines, reference, following, lines.parallax_of(inverse_depth))
    static_ends = lines.ends(parallax)
    mismatch, probe = images.mismatch(static_ends), np.maximum(DEPTH_PROBE * parallax, np.float32(1))
    probed = np.minimum(images.mismatch(lines.ends(parallax - probe)), images.mismatch(lines.ends(parallax + probe)))
    measured = (mismatch < GOOD_MATCH) & (parallax > MIN_PARALLAX) & (probed > mismatch + TIE)
    measured &= lines.in_view(static_ends, 2)

    gain = difference(reference, following, static_ends) - difference(reference, following, free_ends)
    gain *= lines.in_view(static_ends, 1) & lines.in_view(free_ends, 1)
    ends = np.where(_guided_filter(reference.grey, gain) > CLEARLY_BETTER, free_ends, static_ends)
    return Stereo(lines.inverse_depth_of(parallax), measured, static_ends, mismatch, ends)


def _surfaces(
    lines: EpipolarLines,
    reference: PosedImage,
    following: PosedImage,
    images: Comparison,
    free_ends: np.ndarray,
    plane: np.ndarray | None,
    earlier: PosedImage | None,
) -> np.ndarray:
    """H×W inverse depth, plane by plane."""
    camera, parallax = lines.camera, lines.parallax_to(free_ends)
    sure = (images.mismatch(free_ends) < 0.3) & (parallax > 1) & (length(lines.ends(parallax) - free_ends) < 1)
    rows, columns = (4 * index for index in np.nonzero(sure[::4, ::4]))
    seen = lines.inverse_depth_of(parallax)[rows, columns]
    nearest = np.quantile(np.append(seen, MIN_INVERSE_DEPTH), 0.99)
    ground = np.array([0, 0, -1.0]) if plane is None else plane @ np.linalg.inv(camera.matrix)
    nearest = max(nearest, MIN_INVERSE_DEPTH, 0 if plane is None else linear_field(camera, plane[None]).max())

    others = [following]
    if earlier and len(seen) and (aligned := _aligned(lines, reference, earlier, rows, columns, seen)):
        others.append(aligned)
    coarse = coarse_inverse_depth(camera, reference, others, min(HEADROOM * nearest, MAX_INVERSE_DEPTH))
    far = max(FAR * float(np.quantile(coarse[::4, ::4], 0.9)), 1e-4)

    confidence = np.max([_confidence(lines, reference, view, coarse) for view in others], 0)
    regions = find_superpixels(reference.grey, reference.texture, np.log(coarse + np.float32(far)))
    tolerance = np.float32(FIT_TOLERANCE) * (coarse + np.float32(far))
    candidates = np.array([regions.fit_planes(coarse, confidence, tolerance, stride) for stride in (2, 6)])
    planes = fit_surfaces(camera, regions, others, candidates, confidence, ground, far)
    return np.clip(regions.paint(planes), 0, MAX_INVERSE_DEPTH)


def _aligned(
    lines: EpipolarLines,
    reference: PosedImage,
    earlier: PosedImage,
    rows: np.ndarray,
    columns: np.ndarray,
    seen: np.ndarray,
) -> PosedImage | None:
    """The earlier view at the distance where pixels of a known inverse depth match best; None if they never do."""
    projection = earlier.projection(lines.camera).astype(np.float32)
    far = projection[:, :3] @ np.array([columns, rows, np.ones_like(rows)], np.float32)
    x, y, z = far[:, None] + projection[:, 3, None, None] * np.outer(TRAVEL_ERRORS.astype(np.float32), seen)
    z = np.maximum(z, np.float32(0.05))
    found = cv2.remap(earlier.texture, x / z, y / z, cv2.INTER_LINEAR)
    costs = np.minimum(np.abs(found - reference.texture[rows, columns]), MAX_DIFFERENCE).mean(1)
    if costs.min() > 0.55:
        return None
    translation = earlier.motion[:3, 3] * TRAVEL_ERRORS[costs.argmin()]
    return PosedImage(earlier.grey, rigid.compose(earlier.motion[:3, :3], translation))


def _confidence(
    lines: EpipolarLines, reference: PosedImage, other: PosedImage, inverse_depth: np.ndarray
) -> np.ndarray:
    if other.motion is not lines.motion:
        lines = EpipolarLines(lines.camera, other.motion)
    ends = lines.ends(lines.parallax_of(inverse_depth))
    mismatch = Comparison(10 * reference.texture, 10 * other.texture).mismatch(ends)
    return np.clip((GOOD_MATCH - mismatch) * 2.5 + 0.5, 0, 1) * lines.in_view(ends, 2)


def _polished(lines: EpipolarLines, reference: PosedImage, following: PosedImage, parallax: np.ndarray) -> np.ndarray:
    """Steps of Lucas and Kanade along the lines, for what is not flat."""
    direction = lines.ends(np.ones_like(parallax)) - lines.far
    for _ in range(2):
        ends = lines.ends(parallax)
        warped = cv2.remap(following.texture, ends[0], ends[1], cv2.INTER_LINEAR)
        both, error = warped + reference.texture, reference.texture - warped
        slope = sum(cv2.Sobel(both, -1, 1 - axis, axis, ksize=1, scale=0.25) * direction[axis] for axis in (0, 1))
        weighted = slope * lines.in_view(ends, 1) / (1 + 4 * error * error)
        step = cv2.blur(weighted * error, (7, 7)) / (cv2.blur(weighted * slope, (7, 7)) + np.float32(0.03))
        parallax = np.maximum(parallax + step, 0)
    return parallax


def _guided_filter(grey: np.ndarray, field: np.ndarray) -> np.ndarray:
    """Smoothing that keeps to the image's edges (He et al., 2010)."""
    guide, window = grey.astype(np.float32), (11, 11)
    mean, level = cv2.blur(guide, window), cv2.blur(field, window)
    variance = cv2.blur(guide * guide, window) - mean * mean
    slope = (cv2.blur(guide * field, window) - mean * level) / (variance + 200)
    return cv2.blur(slope, window) * guide + cv2.blur(level - slope * mean, window)

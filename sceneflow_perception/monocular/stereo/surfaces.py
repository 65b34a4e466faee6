"""The inverse depth of a static world at every pixel, from coarse to fine. Fields are as in `lines`."""

from functools import partial

import cv2
import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.monocular.lines import EpipolarLines, length, linear_field
from sceneflow_perception.monocular.photometry import WINDOW
from sceneflow_perception.monocular.stereo.planes import refine_planes
from sceneflow_perception.monocular.stereo.semi_global import coarse_inverse_depth
from sceneflow_perception.monocular.stereo.superpixels import Superpixels, find_superpixels
from sceneflow_perception.monocular.stereo.views import HIDDEN, MAX_DIFFERENCE, PosedImage, filled
from sceneflow_perception.threads import together

MIN_INVERSE_DEPTH, MAX_INVERSE_DEPTH = 0.005, 0.55  # of the search's near end; nothing is met within two frames
HEADROOM = 2.0  # the free flow fails first on what is nearest
FAR = 0.25  # of the near scene's inverse depth
FIT_TOLERANCE = 0.04  # of the inverse depth
OWN_STRIDE, WIDE_STRIDE = 2, 6  # pixels: for a superpixel's own plane, and for that of its surroundings
TRAVEL_ERRORS = np.geomspace(0.8, 1.25, 41, dtype=np.float32)  # factors by which the earlier motion's length may be off
SURE, DOUBTFUL = 0.35, 0.55  # differences of texture
SEED_STRIDE = 6  # pixels


def static_parallax(
    lines: EpipolarLines,
    reference: PosedImage,
    following: PosedImage,
    earlier: PosedImage | None,
    free: tuple[np.ndarray, np.ndarray],
    plane: np.ndarray | None,
) -> tuple[np.ndarray, Superpixels]:
    """H×W pixels, and the regions that it is planar in. `free` are the ends of a dense flow, and their difference."""
    camera, seeds = lines.camera, _seeds(lines, *free)
    nearest = np.quantile(np.append(seeds[3], 0), 0.99)
    nearest = max(nearest, MIN_INVERSE_DEPTH, 0 if plane is None else linear_field(camera, plane[None]).max())
    earlier = _aligned(lines, reference, earlier, seeds) if earlier and seeds.size else None
    others = [following, earlier] if earlier else [following]
    coarse = coarse_inverse_depth(camera, reference, others, min(HEADROOM * nearest, MAX_INVERSE_DEPTH))

    far = max(FAR * float(np.quantile(coarse[::4, ::4], 0.9)), 1e-4)
    regions, confidence = together(
        lambda: find_superpixels(reference.grey, reference.texture, np.log(coarse + np.float32(far))),
        lambda: np.max([_confidence(camera, reference, other, coarse) for other in others], 0),
    )
    tolerance = np.float32(FIT_TOLERANCE) * (coarse + np.float32(far))
    fit = partial(regions.fit_planes, coarse, confidence, tolerance)
    fitted = np.array(together(partial(fit, OWN_STRIDE), partial(fit, WIDE_STRIDE)))
    ground = np.array([0, 0, -1.0]) if plane is None else plane @ np.linalg.inv(camera.matrix)
    planes = refine_planes(camera, regions, others, fitted, confidence, ground, far)
    inverse_depth = np.clip(regions.paint(planes), 0, MAX_INVERSE_DEPTH)
    return _polished(lines, reference, following, lines.parallax_of(inverse_depth)), regions


def _seeds(lines: EpipolarLines, ends: np.ndarray, difference: np.ndarray) -> np.ndarray:
    """4×N (column, row, 1, inverse depth) of pixels whose flow matches, and is that of a static point."""
    parallax = lines.parallax_to(ends)
    sure = (cv2.blur(difference, WINDOW) < SURE) & (parallax > 1) & (length(lines.ends(parallax) - ends) < 1)
    rows, columns = (SEED_STRIDE * index for index in np.nonzero(sure[::SEED_STRIDE, ::SEED_STRIDE]))
    return np.array([columns, rows, np.ones_like(rows), lines.inverse_depth_of(parallax)[rows, columns]], np.float32)


def _aligned(lines: EpipolarLines, reference: PosedImage, earlier: PosedImage, seeds: np.ndarray) -> PosedImage | None:
    """The earlier image at the distance where the seeds match best; None if they never do."""
    projection = earlier.projection(lines.camera).astype(np.float32)
    x, y, z = (projection[:, :3] @ seeds[:3])[:, None] + projection[:, 3, None, None] * np.outer(
        TRAVEL_ERRORS, seeds[3]
    )
    columns, rows = seeds[:2].astype(np.intp)
    differences = earlier.difference(reference.texture[rows, columns], np.array([x, y]) / np.maximum(z, 0.05))
    costs = filled(differences, HIDDEN).mean(1)
    if costs.min() > DOUBTFUL:
        return None
    translation = earlier.motion[:3, 3] * TRAVEL_ERRORS[costs.argmin()]
    return PosedImage(earlier.view, rigid.compose(earlier.motion[:3, :3], translation))


def _confidence(camera: Camera, reference: PosedImage, other: PosedImage, inverse_depth: np.ndarray) -> np.ndarray:
    lines = EpipolarLines(camera, other.motion)
    difference = other.difference(reference.texture, lines.ends(lines.parallax_of(inverse_depth)))
    contrast = np.clip(1.5 * cv2.blur(np.abs(reference.texture), WINDOW), 1e-3, 1)  # what is plain matches anything
    relative = cv2.blur(filled(difference, MAX_DIFFERENCE), WINDOW) / contrast
    return np.clip((DOUBTFUL - relative) / (DOUBTFUL - SURE), 0, 1)


def _polished(lines: EpipolarLines, reference: PosedImage, following: PosedImage, parallax: np.ndarray) -> np.ndarray:
    """A step of Lucas and Kanade along the lines, for what is not flat."""
    ends, direction = lines.ends(parallax), lines.ends(np.ones_like(parallax)) - lines.far
    warped = cv2.remap(following.texture, ends[0], ends[1], cv2.INTER_LINEAR)
    both, error = warped + reference.texture, reference.texture - warped
    slope = sum(cv2.Sobel(both, -1, 1 - axis, axis, ksize=1, scale=0.25) * direction[axis] for axis in (0, 1))
    weighted = slope * lines.in_view(ends, 1) / (1 + 4 * error * error)
    damping = 0.03 + 1 / np.square(parallax + np.float32(0.01))  # with little parallax, the plane knows better
    return np.maximum(parallax + cv2.blur(weighted * error, WINDOW) / (cv2.blur(weighted * slope, WINDOW) + damping), 0)

"""Searching for small patches along their epipolar lines."""

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.threads import together

HALF_WIDTH, HALF_HEIGHT = 6, 3  # of a patch, in pixels
_ROWS = (-2, 1, 3, -3, -1, 0, 2)  # in the order of comparison
STEP = 0.75  # pixels
MARGIN = 2  # steps before the start and past the end, so that a peak there has neighbours
HOPELESS = 0.1  # a correlation over the first rows below which the rest is skipped
OUTSIDE = -1.0  # the score of a patch that leaves the image


class PatchSearch:
    """Two float32 images between which the camera made a motion of length 1."""

    def __init__(self, camera: Camera, image: np.ndarray, other: np.ndarray, motion: np.ndarray) -> None:
        self._images = image, other
        self._to_rays = np.linalg.inv(camera.matrix)
        self._homography = camera.matrix @ motion[:3, :3] @ self._to_rays
        self._epipole = camera.matrix @ motion[:3, 3]

    def best_matches(
        self, pixels: np.ndarray, normal: np.ndarray, highest: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Match the patches at N×2 pixels as pieces of the planes s·normal·X = 1, for s from 0 to `highest`.

        Returns N each: the best s, its parallax in pixels, its normalised correlation, and the second best.
        The first two are NaN where the scores have no peak.
        """
        slant = normal @ self._to_rays
        geometry, matches = (self._homography, self._epipole, slant, highest), np.empty((len(pixels), 4))

        def search(half: slice) -> None:
            scratch = np.empty(max(self._images[0].shape) // 3), np.empty((3, 3))
            _search(*self._images, pixels[half], *geometry, scratch, matches[half])

        middle = 3 * len(pixels) // 5  # the later ones are nearer, and have longer lines
        together(lambda: search(np.s_[:middle]), lambda: search(np.s_[middle:]))
        return matches[:, 0], matches[:, 1], matches[:, 2], matches[:, 3]


def inner_pixels(shape: tuple[int, ...]) -> np.ndarray:
    """H×W bool: the pixels that a whole patch fits around."""
    inner = np.zeros(shape, bool)
    inner[HALF_HEIGHT:-HALF_HEIGHT, HALF_WIDTH:-HALF_WIDTH] = True
    return inner


@kernel
def _search(
    image: np.ndarray,
    other: np.ndarray,
    pixels: np.ndarray,
    homography: np.ndarray,
    epipole: np.ndarray,
    slant: np.ndarray,
    highest: float,
    scratch: tuple[np.ndarray, np.ndarray],
    matches: np.ndarray,
) -> None:
    scores, warp = scratch
    for index in range(len(pixels)):
        x, y = int(pixels[index, 0]), int(pixels[index, 1])
        u = homography[0, 0] * x + homography[0, 1] * y + homography[0, 2]
        v = homography[1, 0] * x + homography[1, 1] * y + homography[1, 2]
        w = homography[2, 0] * x + homography[2, 1] * y + homography[2, 2]
        inverse_depth = (slant[0] * x + slant[1] * y + slant[2]) / w
        # The centre moves s·speed / (1 + s·closing) pixels.
        speed = inverse_depth * np.hypot(epipole[0] - u / w * epipole[2], epipole[1] - v / w * epipole[2]) + 1e-9
        closing = inverse_depth * epipole[2]
        start = -MARGIN * STEP
        end = highest * speed / max(1 + highest * closing, 0.05) + MARGIN * STEP
        count = max(1, min(len(scores), int((end - start) / STEP)))
        for k in range(count):
            parallax = start + k * STEP
            for i in range(3):
                for j in range(3):
                    warp[i, j] = homography[i, j] + parallax / (speed - parallax * closing) * epipole[i] * slant[j]
            scores[k] = _correlation(image, other, x, y, warp)
        peak, score, second_best = _peak(scores[:count])
        parallax = start + peak * STEP
        matches[index, 0], matches[index, 1] = parallax / (speed - parallax * closing), parallax
        matches[index, 2], matches[index, 3] = score, second_best


@helper
def _correlation(image: np.ndarray, other: np.ndarray, x: int, y: int, warp: np.ndarray) -> float:
    """The normalised correlation of a patch with where a homography takes it. Within a row it is taken as linear."""
    rows, columns = other.shape
    sum_a = sum_b = sum_aa = sum_bb = sum_ab = np.float32(0)
    score = 0.0
    for done in range(1, len(_ROWS) + 1):
        row = y + _ROWS[done - 1]
        scale = 1 / (warp[2, 0] * x + warp[2, 1] * row + warp[2, 2])
        u = np.float32((warp[0, 0] * x + warp[0, 1] * row + warp[0, 2]) * scale)
        v = np.float32((warp[1, 0] * x + warp[1, 1] * row + warp[1, 2]) * scale)
        du, dv = np.float32((warp[0, 0] - u * warp[2, 0]) * scale), np.float32((warp[1, 0] - v * warp[2, 0]) * scale)
        reach_u, reach_v = HALF_WIDTH * abs(du) + 0.01, HALF_WIDTH * abs(dv) + 0.01
        if not (reach_u <= u < columns - 1 - reach_u and reach_v <= v < rows - 1 - reach_v):
            return OUTSIDE
        for offset in range(-HALF_WIDTH, HALF_WIDTH + 1):
            a = image[row, np.uint32(x + offset)]
            b = _bilinear(other, u + np.float32(offset) * du, v + np.float32(offset) * dv)
            sum_a, sum_b = sum_a + a, sum_b + b
            sum_aa, sum_bb, sum_ab = sum_aa + a * a, sum_bb + b * b, sum_ab + a * b
        if done in (2, 4, len(_ROWS)):
            count = done * (2 * HALF_WIDTH + 1)
            spread = (sum_aa - sum_a * sum_a / count) * (sum_bb - sum_b * sum_b / count)
            score = (sum_ab - sum_a * sum_b / count) / np.sqrt(np.maximum(spread, 1e-6))
            if score < HOPELESS:
                break
    return score


@helper
def _bilinear(image: np.ndarray, u: np.float32, v: np.float32) -> np.float32:
    left, top, one = np.uint32(u), np.uint32(v), np.uint32(1)  # unsigned indices need no check for wrapping
    across, down = u - np.floor(u), v - np.floor(v)
    upper = image[top, left] + across * (image[top, left + one] - image[top, left])
    lower = image[top + one, left] + across * (image[top + one, left + one] - image[top + one, left])
    return upper + down * (lower - upper)


@helper
def _peak(scores: np.ndarray) -> tuple[float, float, float]:
    """The fractional index of the highest score, that score, and the highest one away from it."""
    best, second_best = int(scores.argmax()), OUTSIDE
    for k in range(len(scores)):
        if abs(k - best) > 2:
            second_best = max(second_best, scores[k])
    if not 0 < best < len(scores) - 1 or min(scores[best - 1], scores[best + 1]) == OUTSIDE:
        return np.nan, scores[best], second_best
    before, peak, after = scores[best - 1], scores[best], scores[best + 1]
    return best + 0.5 * (after - before) / (2 * peak - before - after + 1e-12), peak, second_best

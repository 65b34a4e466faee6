"""A coarse depth: a plane sweep with census costs (Zabih and Woodfill, 1994), and semi-global matching
(Hirschmüller, 2008). Units are those of `views`."""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.monocular.stereo.views import HIDDEN_WEIGHT, PosedImage
from sceneflow_perception.threads import start

SCALE, MAX_PIXELS = 0.625, 30_000  # of the size; railings are lost at half of it
LABELS = 48
RADIUS = 2  # pixels of the census window

# In census bits, summed over 3×3 pixels. Unrelated textures differ by about 100.
OUT_OF_VIEW = 63
STEP, JUMP = 40, 600  # to the next label; to any other, where the image has no edge
EDGE = 16  # grey levels that halve the cost of a jump
UNREACHABLE = 10_000


def coarse_inverse_depth(
    camera: Camera, reference: PosedImage, others: Sequence[PosedImage], nearest: float
) -> np.ndarray:
    """H×W from 0 to `nearest`, found at a smaller size. `others` are the next view and perhaps the earlier one."""
    scale = min(SCALE, (MAX_PIXELS / (camera.width * camera.height)) ** 0.5)
    coarse = camera.resized(int(camera.width * scale), int(camera.height * scale))
    image = _shrunk(reference, coarse)
    # Even steps in parallax, but finer far away, where a pixel is a larger share of the flow.
    closing, share = others[0].motion[2, 3], np.linspace(0, 1, LABELS)
    parallax = (share + share**2) / 2 * nearest / (1 + nearest * closing)
    inverse_depths = parallax / (1 - parallax * closing)

    earlier = [start(partial(_sweep, coarse, image, view, inverse_depths)) for view in others[1:]]
    costs = _sweep(coarse, image, others[0], inverse_depths)
    for more in (each.result() for each in earlier):
        costs = cv2.addWeighted(cv2.min(costs, more), 1 - HIDDEN_WEIGHT, cv2.max(costs, more), HIDDEN_WEIGHT, 0)
    costs = cv2.transpose(costs)

    jumps = np.maximum(JUMP / (1 + np.arange(256) / EDGE), 1.5 * STEP).astype(np.int16)
    total, labels = np.zeros(costs.shape, np.int16), np.empty(image.shape, np.float32)
    pixels = np.arange(image.size, dtype=np.uint32).reshape(image.shape)
    for order in pixels, pixels[::-1], pixels.T, pixels.T[::-1]:
        paths = np.full((2, order.shape[1], LABELS + 2), UNREACHABLE, np.int16)
        paths[..., 1:-1] = 0
        _aggregate(costs, image.ravel(), order.copy(), jumps, paths, total)
    _best_labels(total, labels.ravel())
    inverse_depth = np.interp(cv2.medianBlur(labels, 3), np.arange(LABELS), inverse_depths).astype(np.float32)
    return cv2.resize(inverse_depth, (camera.width, camera.height))


def _shrunk(view: PosedImage, camera: Camera) -> np.ndarray:
    return cv2.resize(view.grey, (camera.width, camera.height), interpolation=cv2.INTER_AREA)


def _sweep(camera: Camera, image: np.ndarray, other: PosedImage, inverse_depths: np.ndarray) -> np.ndarray:
    """LABELS×HW uint8 costs of planes that face the camera. Warping by each undoes the change of size and the roll."""
    padded = cv2.copyMakeBorder(image, RADIUS, RADIUS, RADIUS, RADIUS, cv2.BORDER_REPLICATE)
    other_image = np.maximum(_shrunk(other, camera), 1)  # 0 is left for what is out of view
    projection, unpad = other.projection(camera), np.array([[1, 0, -RADIUS], [0, 1, -RADIUS], [0, 0, 1]])
    costs, bits = np.empty((LABELS, *image.shape), np.uint8), np.empty_like(image)
    far, by_inverse_depth = projection[:, :3] @ unpad, np.outer(projection[:, 3], [0, 0, 1])
    for cost, homography in zip(costs, far + inverse_depths[:, None, None] * by_inverse_depth, strict=True):
        warped = cv2.warpPerspective(
            other_image, homography, padded.shape[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        )
        _census_distance(padded, warped, bits)
        cv2.boxFilter(bits, -1, (3, 3), cost, normalize=False)
    return costs.reshape(LABELS, -1)


@kernel
def _census_distance(image: np.ndarray, other: np.ndarray, bits: np.ndarray) -> None:
    """In how many comparisons with their neighbours the pixels of two padded images differ."""
    for row in range(bits.shape[0]):
        counts, centres, other_centres = bits[row], image[row + RADIUS, RADIUS:], other[row + RADIUS, RADIUS:]
        counts[:] = 0
        for down in range(2 * RADIUS + 1):
            line, other_line = image[row + down], other[row + down]
            for column in range(len(counts)):
                count, centre, other_centre = counts[column], centres[column], other_centres[column]
                for across in range(2 * RADIUS + 1):
                    count += (line[column + across] < centre) ^ (other_line[column + across] < other_centre)
                counts[column] = count if other_centre else OUT_OF_VIEW // 9


@kernel
def _aggregate(
    costs: np.ndarray, image: np.ndarray, order: np.ndarray, jumps: np.ndarray, paths: np.ndarray, total: np.ndarray
) -> None:
    """Adds the costs of the paths that run down the columns of `order`, a table of pixels."""
    for step in range(order.shape[0]):
        for path in range(order.shape[1]):
            pixel, last = order[step, path], order[max(step - 1, 0), path]
            jump = jumps[abs(np.int32(image[pixel]) - np.int32(image[last]))]
            _extend(paths[step & 1, path], costs[pixel], jump, paths[1 - (step & 1), path], total[pixel])


@helper
def _extend(before: np.ndarray, costs: np.ndarray, jump: int, after: np.ndarray, total: np.ndarray) -> None:
    least = np.int16(UNREACHABLE)
    for label in range(len(costs)):
        least = min(least, before[label + 1])
    limit = np.int16(least + jump)
    for label in range(len(costs)):
        best = min(min(before[label + 1], limit), np.int16(min(before[label], before[label + 2]) + STEP))
        after[label + 1] = value = np.int16(best - least + costs[label])
        total[label] += value


@kernel
def _best_labels(total: np.ndarray, labels: np.ndarray) -> None:
    """With the fraction that a parabola gives."""
    for pixel in range(len(labels)):
        costs, best = total[pixel], np.int32(2**30)
        for label in range(len(costs)):
            best = min(best, np.int32(costs[label] * 256 + label))
        labels[pixel] = at = best & 255
        if 0 < at < LABELS - 1:
            below, above = costs[at - 1] - costs[at], costs[at + 1] - costs[at]
            labels[pixel] += (below - above) / max(2 * (below + above), 1)

"""Finding what moves, so that it is given no depth. Fields are as in `lines`.

A vehicle that drives along the camera's path keeps to the epipolar lines, and only seems to be at another depth. The
ground gives it away: one that drives ahead seems to be under it, and an oncoming one seems to float.
"""

import cv2
import numpy as np

from sceneflow_perception.monocular.lines import EpipolarLines, length, linear_field
from sceneflow_perception.monocular.patches import PatchSearch, inner_pixels
from sceneflow_perception.monocular.photometry import GOOD_MATCH, Comparison
from sceneflow_perception.monocular.tracks import strongest_per_cell

MIN_MOTION = 0.6  # pixels from any static point's flow
PRECISE_FLOW = 4.0  # pixels, below which the flow does not slip
CLEARLY_BETTER = 0.2  # by this much less mismatch
MIN_AREA = 40  # pixels
SAMPLES = 100  # patches searched in all suspects together
MAX_INVERSE_DEPTH = 0.6  # nothing static is met within two frames

# In camera heights.
BELOW_GROUND = 0.3  # a static point seems no deeper under the ground than this
ANKLE = 0.06  # what seems to stand deeper in the ground than this is not believed
FLAT_AHEAD, FLAT_BESIDE = 30.0, 4.0  # within which the ground is taken to be flat
KNEE = 0.25  # what stands on the ground blocks the view at this height
CAR, TRUCK = 1.0, 2.5  # heights


class Ground:
    """A plane as in `Road`, seen from each pixel, and how well it explains the images."""

    def __init__(self, lines: EpipolarLines, images: Comparison, plane: np.ndarray) -> None:
        camera = lines.camera
        self._camera, self._plane = camera, plane
        self._height = float(1 / np.linalg.norm(plane))
        inverse_depth, across = linear_field(camera, np.array([plane, [1, 0, 0]]))
        self.inverse_depth, self._signed_inverse_depth = np.maximum(inverse_depth, 0), inverse_depth
        reach = inverse_depth * np.float32(self._height)
        flat = (reach * FLAT_AHEAD > 1) & (np.abs(across) < FLAT_BESIDE * reach)
        self.min_inverse_depth = self.inverse_depth * flat / np.float32(1 + BELOW_GROUND)
        """That a static point can have."""
        self.parallax = lines.parallax_of(self.inverse_depth)
        ends = lines.ends(self.parallax)
        self.mismatch, self.stays_in_view = images.mismatch(ends), lines.in_view(ends, margin=3)

    def slow_and_below(self, inverse_depth: np.ndarray, mismatch: np.ndarray) -> np.ndarray:
        """Where a small flow, of this inverse depth and mismatch, lies under the ground.

        In slow traffic a vehicle ahead is within a pixel of a static point, but so small a flow is also precise.
        """
        precise = (self.parallax < PRECISE_FLOW) & (self.parallax > MIN_MOTION) & self.stays_in_view
        better = (mismatch < GOOD_MATCH) & (self.mismatch > 1.5 * mismatch + 0.05)
        return _large_regions(precise & better & (inverse_depth < self.min_inverse_depth / (1 + BELOW_GROUND)))

    def partly_below(self, inverse_depth: np.ndarray, mismatch: np.ndarray) -> np.ndarray:
        """Upright things whose foot is a little under the ground, as a slow vehicle's seems to be.

        A dip in the road would explain that too, so they are only doubtful.
        """
        better = (mismatch < GOOD_MATCH) & (self.mismatch > 1.5 * mismatch + 0.05) & self.stays_in_view
        under = (self.min_inverse_depth > 0) & (inverse_depth * (1 + ANKLE) < self.inverse_depth)
        feet = _large_regions(better & under)
        level = np.maximum.accumulate((inverse_depth * feet)[::-1])[::-1]  # of the nearest foot below each pixel
        body = (np.abs(inverse_depth - level) < 0.15 * level) & (self._signed_inverse_depth > (1 - TRUCK) * level)
        pixels_per_height = self._camera.fy * self._height * level[0]
        return body & (body.sum(0) > CAR / 2 * pixels_per_height)

    def floating(self, inverse_depth: np.ndarray) -> np.ndarray:
        """Things no higher than a vehicle, with a clear view beneath them."""
        inverse_depth = np.maximum(inverse_depth, np.float32(1e-6))
        height = 1 - self.inverse_depth / inverse_depth
        down = (self._camera.matrix @ self._plane * self._height**2).astype(np.float32)  # homogeneous pixels
        drop = (height - KNEE) * inverse_depth
        knee = linear_field(self._camera, self._camera.matrix[:2]) + down[:2, None, None] * drop
        knee /= np.maximum(1 + down[2] * drop, np.float32(0.05))
        beneath = cv2.remap(inverse_depth, knee[0], knee[1], cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        return (height > KNEE) & (height < 1.5 * CAR) & (beneath < (1.05 - KNEE) * inverse_depth)

    def upper_parts(self, movers: np.ndarray, inverse_depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What surely belongs to the movers that seem to be under the ground, and what may.

        Only a vehicle's lower part seems to be there. The rest is above it at the same seeming depth.
        """
        sure, possible = np.zeros_like(movers), np.zeros_like(movers)
        below = (movers & (inverse_depth < self.min_inverse_depth)).view(np.uint8)
        count, labels, boxes, _ = cv2.connectedComponentsWithStats(below)
        for label in np.flatnonzero(boxes[1:count, cv2.CC_STAT_AREA] >= MIN_AREA) + 1:
            left, top, width, height = boxes[label, :4].tolist()
            box = np.s_[top : top + height, left : left + width]
            own = labels[box] == label
            level, foot = np.median(inverse_depth[box][own]), self.inverse_depth[box][own].max()
            pixels_per_height = self._camera.fy * foot * self._height
            for found, tall, share, spare in (sure, CAR, 0.2, 0), (possible, TRUCK, 0.5, width // 8):
                rows = slice(max(0, top + height - round(tall * pixels_per_height)), top + height)
                above = rows, slice(max(0, left - spare), left + width + spare)
                found[above] |= np.abs(inverse_depth[above] - level) < share * (foot - level)
        return sure, possible


def suspects(
    lines: EpipolarLines, ends: np.ndarray, mismatch: np.ndarray, static_ends: np.ndarray, static_mismatch: np.ndarray
) -> np.ndarray:
    """Where the flow is not that of the best static point so far, and matches the images clearly better."""
    strays = length(ends - static_ends) > MIN_MOTION + 0.1 * length(ends - lines.far)
    better = (mismatch < GOOD_MATCH) & (static_mismatch > mismatch + CLEARLY_BETTER)
    return _large_regions(strays & better & lines.in_view(static_ends, margin=3))


def confirmed(
    suspected: np.ndarray, lines: EpipolarLines, images: Comparison, mismatch: np.ndarray, min_inverse_depth: np.ndarray
) -> np.ndarray:
    """The suspected regions that no depth at all explains as static. Flow slips along edges and on railings."""
    if not suspected.any():
        return suspected
    count, labels = cv2.connectedComponents(suspected.view(np.uint8))
    side = max(5, round((suspected.sum() / SAMPLES) ** 0.5))
    pixels = strongest_per_cell((1 - mismatch) * (suspected & inner_pixels(suspected.shape)), side, 0)
    at = pixels[:, 1].astype(np.intp), pixels[:, 0].astype(np.intp)
    search = PatchSearch(lines.camera, images.image, images.next_image, lines.motion)
    _, _, score, _ = search.best_matches(
        pixels, np.array([0, 0, 1]), min_inverse_depth[at].astype(float), MAX_INVERSE_DEPTH
    )
    unexplained = 1 - score > 1.5 * mismatch[at] + 0.05
    outliers = np.bincount(labels[at], unexplained, count)
    return (outliers > 0.4 * np.bincount(labels[at], minlength=count)).take(np.asarray(labels, np.int32))


def filled(movers: np.ndarray) -> np.ndarray:
    """Plain paintwork between a mover's edges gives no evidence of its own."""
    return cv2.morphologyEx(movers.view(np.uint8), cv2.MORPH_CLOSE, np.ones((11, 11), np.uint8)) > 0


def _large_regions(pixels: np.ndarray) -> np.ndarray:
    solid = cv2.morphologyEx(pixels.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(solid)
    return (solid > 0) & (statistics[:, cv2.CC_STAT_AREA] >= MIN_AREA).take(np.asarray(labels, np.int32))

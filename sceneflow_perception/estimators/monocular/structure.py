"""Dense depth from parallax, and the movers that it must not be believed on.

Fields are H×W, or 2×H×W for positions. Nearness is the distance travelled over the depth, as in `epipolar`.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from sceneflow_perception.estimators.monocular.photometry import WINDOW, Comparison
from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN
from sceneflow_perception.geometry.camera import Camera

MIN_PARALLAX = 0.75  # pixels
GOOD_MATCH = 0.5  # photometric mismatch
CLEARLY_BETTER = 0.2  # by this much less mismatch
DEPTH_PROBE = 0.3  # a depth counts as measured if one this much nearer or farther matches worse
MIN_MOTION = 0.6  # pixels from any static point's flow
MIN_MOVER_AREA = 60  # pixels

# In camera heights.
BELOW_GROUND = 0.3  # a static point seems no deeper under the ground than this
GROUND_RANGE, GROUND_WIDTH = 30.0, 4.0  # ahead and to each side, within which the ground is taken to be flat
KNEE = 0.3  # what stands on the ground fills the view at this height


@dataclass(frozen=True)
class Structure:
    ends: np.ndarray
    """Each pixel's position in the next image."""
    nearness: np.ndarray
    """NaN where it is not measured."""
    mask: np.ndarray


class EpipolarLines:
    """Where a static point at each pixel can go under one ego-motion."""

    def __init__(self, camera: Camera, motion: np.ndarray) -> None:
        self.camera = camera
        turned = _linear_field(camera, camera.matrix @ motion[:3, :3])
        epipole = (camera.matrix @ motion[:3, 3]).astype(np.float32)[:, None, None]
        ahead = np.maximum(turned[2], np.float32(1e-3))
        self.far = turned[:2] / ahead
        """Where a point at infinity goes."""
        self._closing = epipole[2] / ahead
        velocity = (epipole[:2] - self.far * epipole[2]) / ahead
        self._speed = _length(velocity) + np.float32(1e-6)
        self._direction = velocity / self._speed

    def ends(self, parallax: np.ndarray) -> np.ndarray:
        return self.far + self._direction * parallax

    def parallax_to(self, ends: np.ndarray) -> np.ndarray:
        """Pixels along each line to its point nearest to `ends`."""
        moved = (ends - self.far) * self._direction
        return moved[0] + moved[1]

    def parallax_of(self, nearness: np.ndarray) -> np.ndarray:
        return nearness * self._speed / np.maximum(1 + nearness * self._closing, np.float32(0.05))

    def nearness_of(self, parallax: np.ndarray) -> np.ndarray:
        return parallax / np.maximum(self._speed - parallax * self._closing, np.float32(1e-6))


def triangulate(lines: EpipolarLines, images: Comparison, ends: np.ndarray, plane: np.ndarray | None) -> Structure:
    """The scene from the `ends` of a dense flow, and from the ground's `plane` (as in `Road`) if there is one."""
    flow_mismatch = images.mismatch(ends)
    parallax = np.maximum(lines.parallax_to(ends), 0)
    if plane is not None:
        ground = np.maximum(_linear_field(lines.camera, plane[None])[0], 0)
        flat = _where_flat(lines.camera, plane, ground)
        parallax = np.maximum(parallax, lines.parallax_of(ground * flat / (1 + BELOW_GROUND)))
    mismatch = images.mismatch(lines.ends(parallax))
    if plane is not None:
        ground_parallax = lines.parallax_of(ground)
        ground_mismatch = images.mismatch(lines.ends(ground_parallax))
        on_ground = (ground > 0) & (cv2.blur(ground_mismatch - mismatch, WINDOW) < 0.02)
        parallax = np.where(on_ground, ground_parallax, parallax)
        mismatch = np.where(on_ground, ground_mismatch, mismatch)

    static_ends, nearness = lines.ends(parallax), lines.nearness_of(parallax)
    moving = _movers(ends, static_ends, lines.far, flow_mismatch, mismatch)
    explained = mismatch < GOOD_MATCH
    doubtful = np.zeros_like(moving)
    if plane is not None:
        moving = _with_upper_parts(moving, lines.nearness_of(lines.parallax_to(ends)), ground, flat)
        doubtful = _floating(lines.camera, plane, nearness, ground) & flat_or_above(flat, ground)
    doubtful |= cv2.dilate(moving.view(np.uint8), np.ones(WINDOW, np.uint8)) > 0

    probe = np.maximum(DEPTH_PROBE * parallax, np.float32(1))
    rivals = np.minimum(images.mismatch(lines.ends(parallax - probe)), images.mismatch(lines.ends(parallax + probe)))
    measured = explained & ~doubtful & (parallax > MIN_PARALLAX) & (rivals > mismatch + 0.05)
    keeps_flow = moving | (cv2.blur(mismatch - flow_mismatch, WINDOW) > CLEARLY_BETTER / 2)
    return Structure(
        ends=np.where(keeps_flow, ends, static_ends),
        nearness=np.where(measured, nearness, np.float32(np.nan)),
        mask=_mask(moving, explained & ~doubtful),
    )


def flat_or_above(flat, ground):
    return np.ones_like(flat)


def mask_without_parallax(lines: EpipolarLines, images: Comparison, ends: np.ndarray) -> np.ndarray:
    """The moving mask of a camera that at most turns: whatever does not follow the turn moves."""
    mismatch = images.mismatch(lines.far)
    moving = _movers(ends, lines.far, lines.far, images.mismatch(ends), mismatch)
    return _mask(moving, (mismatch < GOOD_MATCH) & (_length(ends - lines.far) < MIN_MOTION))


def _movers(
    ends: np.ndarray, static_ends: np.ndarray, far: np.ndarray, mismatch: np.ndarray, static_mismatch: np.ndarray
) -> np.ndarray:
    """Regions whose flow no static point could have, and which that flow matches clearly better."""
    strays = _length(ends - static_ends) > MIN_MOTION + 0.1 * _length(ends - far)
    evident = strays & (mismatch < GOOD_MATCH) & (static_mismatch > mismatch + CLEARLY_BETTER)
    evident = cv2.morphologyEx(evident.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(evident)
    large = statistics[:, cv2.CC_STAT_AREA] >= MIN_MOVER_AREA
    large[0] = False
    # Plain paintwork between a mover's edges gives no evidence of its own.
    filled = cv2.morphologyEx(large[labels].view(np.uint8), cv2.MORPH_CLOSE, np.ones((11, 11), np.uint8))
    return filled > 0


def _with_upper_parts(moving: np.ndarray, nearness: np.ndarray, ground: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """A vehicle driving ahead seems far away, which gives away only its lower part, as being under the ground.

    The rest is what continues above that at the same seeming depth.
    """
    moving, seeds = moving.copy(), moving & flat & (nearness < ground)
    level = np.full(moving.shape[1], np.nan, np.float32)
    margin = np.zeros_like(level)
    for row in range(np.flatnonzero(seeds.any(1)).max(initial=-1), -1, -1):
        continues = np.abs(nearness[row] - level) < margin
        starts = seeds[row] & ~continues
        level = np.where(starts, nearness[row], np.where(continues, level, np.nan))
        margin = np.where(starts, 0.15 * (ground[row] - level), margin)
        moving[row] |= continues
    return moving


def _floating(camera: Camera, plane: np.ndarray, nearness: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """Low things with a clear view beneath them. An oncoming vehicle seems too near, and so seems to float."""
    nearness = np.maximum(nearness, np.float32(1e-6))
    height = 1 - ground / nearness
    down = camera.matrix @ plane / (plane @ plane)  # one camera height, as a step in homogeneous pixels
    drop = (height - KNEE) * nearness
    knee = (_linear_field(camera, camera.matrix[:2]) + down[:2, None, None].astype(np.float32) * drop) / np.maximum(
        1 + np.float32(down[2]) * drop, np.float32(0.05)
    )
    beneath = cv2.remap(nearness, knee[0], knee[1], cv2.INTER_NEAREST, borderMode=cv2.BORDER_CONSTANT, borderValue=1e6)
    return (height > KNEE) & (height < 1) & (beneath < 0.8 * nearness)


def _where_flat(camera: Camera, plane: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """The pixels whose rays meet the ground near enough for it to be taken as flat."""
    reach = ground / np.float32(np.linalg.norm(plane))  # camera heights over depth
    return (reach * GROUND_RANGE > 1) & (np.abs(_linear_field(camera, np.eye(3)[:1])[0]) < GROUND_WIDTH * reach)


def _mask(moving: np.ndarray, static: np.ndarray) -> np.ndarray:
    mask = np.full(moving.shape, UNKNOWN, np.uint8)
    mask[static], mask[moving] = STATIC, MOVING
    return mask


def _linear_field(camera: Camera, matrix: np.ndarray) -> np.ndarray:
    """K×H×W: a K×3 matrix times each pixel's ray."""
    x, y, one = (matrix @ np.linalg.inv(camera.matrix)).astype(np.float32).T[..., None, None]
    columns, rows = (np.arange(size, dtype=np.float32) for size in (camera.width, camera.height))
    return x * columns + (y * rows[:, None] + one)


def _length(vectors: np.ndarray) -> np.ndarray:
    return cv2.magnitude(vectors[0], vectors[1])

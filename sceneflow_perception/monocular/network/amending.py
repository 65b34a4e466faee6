"""A network's depth and motion, where triangulation leaves them open. Fields are as in `lines`.

A static point at a wrong depth seems to move along the camera's path, by that share of the camera's travel. So only
motion that no likely error explains is the network's to find. Slower motion is decided by the movers that the scene
follows on the ground, or stays unknown.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN, MovingObject
from sceneflow_perception.geometry import rigid
from sceneflow_perception.monocular.layout import Layout
from sceneflow_perception.monocular.masks import opened
from sceneflow_perception.monocular.movers.evidence import Evidence
from sceneflow_perception.monocular.network.anchoring import MAX_ERROR, MIN_PIXELS, Anchor
from sceneflow_perception.monocular.network.prediction import Prediction
from sceneflow_perception.monocular.photometry import GOOD_MATCH
from sceneflow_perception.rigid_scene.ground import level_axes

SIGNIFICANT = 3.0  # standard deviations
PARALLAX_ERROR = 0.15  # pixels
MIN_ERROR = 0.02  # of a depth
MIN_NOISE = 0.0007  # metres of displacement for each metre of depth
SWAY = 0.2  # m/s

DEPTH_EDGE = 1.15  # the ratio of neighbouring depths that parts two things
MIN_AREA = 30  # pixels
MAX_REGIONS = 32
MIN_MATCHED = 0.3  # share of a mover's pixels at which the images bear its flow out
MIN_FOUND = 0.2  # share of them that the scene has found to move, for its verdict to hold for all
ON_GROUND, MAX_CLEARANCE = 0.1, 1.0  # camera heights: of the road itself, and between it and a mover

Pixels = tuple[np.ndarray, ...]


@dataclass(frozen=True)
class _Motion:
    """The network's points and their steps over the ground, in metres. NaN where it is not credible."""

    points: np.ndarray
    steps: np.ndarray
    path: np.ndarray
    """The camera's own step."""
    error: float
    static: np.ndarray
    """What the scene has found to be."""

    @cached_property
    def unexplained(self) -> np.ndarray:
        return self.beyond(MAX_ERROR)

    @cached_property
    def noise(self) -> np.ndarray:
        """The standard deviation of each step, from those of the static world."""
        depth = self.points[..., 2]
        relative = self.unexplained / depth
        known = np.isfinite(relative)
        sample = relative[known & self.static if np.count_nonzero(known & self.static) > MIN_PIXELS else known]
        return depth * np.float32(max(np.median(np.append(sample, 0)), MIN_NOISE))

    def beyond(self, share: float) -> np.ndarray:
        """The metres of each step that an error of this share of the depth does not explain."""
        explained = np.clip(self.steps @ self.path / max(self.path @ self.path, 1e-12), -share, share)
        return np.linalg.norm(self.steps - explained[..., None] * self.path, axis=-1)


def amend(
    layout: Layout, evidence: Evidence, network: Prediction, credible: np.ndarray, anchor: Anchor, moving_speed: float
) -> Layout:
    factor = np.where(credible & evidence.world, np.float32(anchor.factor), np.float32(np.nan))[..., None]
    points, back = network.points * factor, rigid.invert(evidence.motion)
    steps = rigid.apply(back, points + network.displacement * factor) - points
    motion = _Motion(points, steps, back[:3, 3].astype(np.float32), max(anchor.error, MIN_ERROR), layout.mask == STATIC)

    lengths, slow = motion.beyond(0), moving_speed * evidence.dt
    likely = motion.beyond(min(SIGNIFICANT * motion.error, MAX_ERROR)) <= SIGNIFICANT * motion.noise
    static = lengths + motion.error * evidence.travel.distance < slow
    if (plane := evidence.travel.plane) is not None:
        static |= likely & (np.abs(points @ plane.astype(np.float32) - 1) < ON_GROUND)
    mask = np.where(static & (layout.mask == UNKNOWN), np.uint8(STATIC), layout.mask)
    amended = replace(layout, depth=_merged_depth(layout, evidence, motion), mask=mask, labels=layout.labels.copy())

    matched = evidence.images.mismatch(layout.ends) < GOOD_MATCH
    for at in _regions((lengths > slow) & ~likely, points[..., 2]):
        found = np.mean(layout.mask[at] == MOVING) > MIN_FOUND
        clear = np.mean(motion.unexplained[at] > SIGNIFICANT * motion.noise[at]) > 0.5 > motion.static[at].mean()
        mask[at] = np.where(mask[at] == MOVING, MOVING, UNKNOWN)
        if (found or clear) and matched[at].mean() > MIN_MATCHED and (mover := _mover(evidence, motion, at)):
            amended = _with_mover(amended, mover, at, points[..., 2])
    return amended


def _merged_depth(layout: Layout, evidence: Evidence, motion: _Motion) -> np.ndarray:
    """The weighted mean where triangulation and the network agree. Where they do not, triangulation wins."""
    variance = (PARALLAX_ERROR / (evidence.lines.parallax_of(evidence.stereo.inverse_depth) + np.float32(0.01))) ** 2
    depth, spread = motion.points[..., 2], variance + np.float32(motion.error**2)
    gap = depth - layout.depth
    agree = (np.abs(gap) < SIGNIFICANT * np.sqrt(spread) * depth) & (layout.labels == 0)
    return np.where(np.isnan(layout.depth), depth, layout.depth + np.where(agree, gap * variance / spread, 0))


def _regions(pixels: np.ndarray, depth: np.ndarray) -> list[Pixels]:
    """The largest connected ones."""
    edges = cv2.erode(np.where(pixels, depth, np.float32(np.inf)), np.ones((3, 3), np.uint8)) < depth / DEPTH_EDGE
    solid = opened(pixels & ~edges, 3).view(np.uint8)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(solid, connectivity=4)
    areas = statistics[1:, cv2.CC_STAT_AREA]
    return [np.nonzero(labels == index + 1) for index in np.argsort(-areas)[:MAX_REGIONS] if areas[index] >= MIN_AREA]


def _mover(evidence: Evidence, motion: _Motion, at: Pixels) -> MovingObject | None:
    """None for what is flat on the ground or far above it: a shadow, or a branch at a wrong depth."""
    points, plane, down = motion.points[at], evidence.travel.plane, np.array([0.0, 1, 0])
    if plane is not None:
        lowest, highest = np.quantile(1 - points @ plane, [0.05, 0.95])
        if lowest > MAX_CLEARANCE or highest < 2 * ON_GROUND:
            return None
        down = plane / np.linalg.norm(plane)
    velocity = np.median(motion.steps[at], 0).astype(float) / evidence.dt
    relative = velocity - motion.path / evidence.dt
    noise = SWAY**2 + (np.median(motion.noise[at]) / evidence.dt) ** 2
    covariance = motion.error**2 * np.outer(relative, relative) + noise * np.eye(3)
    if evidence.travel.covariance is not None:
        covariance += evidence.travel.covariance[:3, :3] / evidence.dt**2
    right, _, forward = level_axes(down)
    return MovingObject(0, points.mean(0), velocity, covariance, rotation=np.c_[forward, -right, -down])


def _with_mover(layout: Layout, mover: MovingObject, at: Pixels, depth: np.ndarray) -> Layout:
    """As a new one, or fused with the one that the scene has placed there, if they agree."""
    objects, counts = list(layout.objects), np.bincount(layout.labels[at], minlength=2)
    label = int(counts[1:].argmax()) + 1
    if counts[label] > MIN_FOUND * min(len(at[0]), int((layout.labels == label).sum())):
        known = objects[label - 1]
        gap, spread = mover.velocity - known.velocity, mover.velocity_covariance + known.velocity_covariance
        if abs(mover.centre[2] / known.centre[2] - 1) > MAX_ERROR or gap @ np.linalg.solve(spread, gap) > 4**2:
            return layout
        gain = known.velocity_covariance @ np.linalg.inv(spread)
        covariance = known.velocity_covariance - gain @ known.velocity_covariance
        objects[label - 1] = replace(known, velocity=known.velocity + gain @ gap, velocity_covariance=covariance)
        behind = (layout.labels == label) & (depth > (1 + 2 * MAX_ERROR) * mover.centre[2])  # its outline was too wide
        layout.mask[behind], layout.labels[behind], layout.depth[behind] = UNKNOWN, 0, depth[behind]
    else:
        label = len(objects) + 1
        objects.append(replace(mover, id=label))
    layout.mask[at], layout.labels[at], layout.depth[at] = MOVING, label, depth[at]
    return replace(layout, objects=tuple(objects))

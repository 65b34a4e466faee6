"""What matches a static world, and may move all the same.

A vehicle that drives along the camera's path keeps to the epipolar lines, and only seems to be at another depth. The
ground gives it away: one that drives ahead seems to be under it, and an oncoming one seems to float. Where the foot is
hidden nothing does, and a walker is too slow to seem either.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from sceneflow_perception.monocular.lines import linear_field
from sceneflow_perception.monocular.masks import dilated
from sceneflow_perception.monocular.movers.evidence import Evidence

BELOW_GROUND = 0.25  # camera heights; a static point seems no deeper under the ground than this
KNEE = 0.25  # camera heights; what stands on the ground blocks the view there
ANKLE, TRUCK = 0.15, 2.5  # camera heights
FLAT = 25.0  # camera heights ahead, within which the ground is taken to be
HEAD, OVERHEAD, SHOULDERS, ELBOW_ROOM = 2.0, 2.6, 0.5, 0.7  # metres
RESOLVED = 4.0  # pixels at half of the small size; the stereo merges what is narrower into its surroundings
WALK = 1.3  # m/s
APART = 1.15  # the ratio of depths at which two surfaces are not one


@dataclass(frozen=True)
class Doubts:
    """Masks of the small image."""

    sunken: np.ndarray
    rooted: np.ndarray
    """Upright, and going on a little way into the ground. A dip in the road would explain that too."""
    floating: np.ndarray
    hidden: np.ndarray
    """No higher than a person, behind something that hides its foot."""
    ambiguous: np.ndarray
    """No higher than a person, and maybe slow: of a person's size, before a wall, far, or cut off by the border."""


def find_doubts(evidence: Evidence) -> Doubts:
    travel, whole, shape = evidence.travel, evidence.stereo.inverse_depth, evidence.ground.shape
    sunken = whole * np.float32(1 + BELOW_GROUND) < evidence.ground
    if travel.plane is None or not travel.distance:
        return Doubts(sunken, *np.zeros((4, *shape), bool))
    camera = evidence.lines.camera.resized(shape[1] // 2, shape[0] // 2)
    inverse_depth = cv2.resize(whole, (camera.width, camera.height), interpolation=cv2.INTER_NEAREST) + np.float32(1e-6)
    plane, pixels = travel.plane * travel.distance, linear_field(camera, camera.matrix[:2])
    height = 1 - linear_field(camera, plane[None])[0] / inverse_depth
    down = plane / (plane @ plane)
    metre = float(np.linalg.norm(travel.plane)) if travel.is_metric else 0.0  # in camera heights

    def nearer(direction: np.ndarray, steps: np.ndarray | float) -> np.ndarray:
        """How many times nearer the scene is, where the view passes so many steps from each point."""
        step, steps = (camera.matrix @ direction).astype(np.float32), np.float32(steps) * inverse_depth
        x, y = (pixels + step[:2, None, None] * steps) / np.maximum(1 + step[2] * steps, np.float32(0.05))
        return cv2.remap(inverse_depth, x, y, cv2.INTER_NEAREST, borderValue=(np.nan,)) / inverse_depth

    beneath, overhead = nearer(down, height - KNEE), nearer(down, height - OVERHEAD * metre)
    left, right = (nearer(np.cross(down, (0, 0, side)), ELBOW_ROOM * metre) for side in (-1, 1))
    low = (height > KNEE) & (height < HEAD * metre)
    floating = (height > KNEE) & (height < 1.5) & (beneath < 1.05 - KNEE)
    slender = (np.maximum(left, right) * APART < 1) & (overhead * APART < 1)
    flat = inverse_depth > np.linalg.norm(plane) / FLAT
    beneath_foot = nearer(down, height + ANKLE)
    rooted = flat & (height < TRUCK) & (np.abs(beneath_foot - 1) < ANKLE / 3)
    # The stereo merges a walker into a wall. Beside a slow camera one seems to float or to sink all the same.
    merged = (overhead * APART >= 1) & (WALK * evidence.dt < BELOW_GROUND * travel.distance)
    cut_off = np.isnan(beneath_foot)
    unresolved = SHOULDERS * metre * camera.fx * inverse_depth * np.linalg.norm(down) < RESOLVED
    masks = rooted, floating, low & (beneath > APART**2), low & (slender | merged | cut_off | unresolved)
    enlarged = (cv2.resize(mask.view(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST) for mask in masks)
    return Doubts(sunken, *(dilated(mask, 3) for mask in enlarged))

"""A saturated or blank sky has nothing to follow and is infinitely far, so its optical flow is that of the rotation."""

import cv2
import numpy as np

from sceneflow_perception.rigid_scene.piecewise.surface import CELL
from sceneflow_perception.rigid_scene.piecewise.view import View

SATURATED = 250  # in any channel: a blue sky saturates in two
CLEARANCE = 1.5  # reaches from a LiDAR point; a white van is saturated too
FLAT = 12  # grey levels within 3×3 cells
BRIGHT, NEAR = 1.3, 0.85  # in blue: times the image's mean, and times its brightest
MIN_SHARE = 0.005  # of the image for a region, and of a region for the returns that make it a wall


def find_sky(view: View) -> np.ndarray:
    """uint8 per cell: 255 where it is saturated, 1 where it is blank, and 0 where there is none."""
    colours = cv2.resize(view.frame.rgb, view.surface.owner.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    side, block = 2 * int(CLEARANCE * view.surface.reach / CELL + 1) + 1, np.ones((3, 3), np.uint8)
    measured = cv2.inRange(view.surface.seeds, 0, 2**30)  # type: ignore[call-overload]
    sky = cv2.bitwise_not(cv2.inRange(colours, (0, 0, 0), (SATURATED - 1,) * 3))  # type: ignore[call-overload]
    sky = cv2.subtract(sky, cv2.dilate(measured, np.ones((side, side), np.uint8)))
    sky = cv2.morphologyEx(sky, cv2.MORPH_OPEN, block)  # glints are no sky
    if view.frame.up is None:
        return sky
    blue = colours[..., 2].copy()
    sample = np.sort(blue[::4, ::4], axis=None, kind="stable")
    brightest = sample[int(0.98 * len(sample))]
    bright = (blue > min(int(max(BRIGHT * cv2.mean(view.greys[3])[0], NEAR * brightest)), SATURATED)).view(np.uint8)
    flat = (cv2.morphologyEx(view.greys[2], cv2.MORPH_GRADIENT, block) <= FLAT).view(np.uint8)
    return cv2.max(sky, cv2.bitwise_and(cv2.dilate(_open_regions(bright & flat, measured, view), block), bright))


def _open_regions(blank: np.ndarray, measured: np.ndarray, view: View) -> np.ndarray:
    """Those that reach the image's border, lie above the horizon and give no returns, unlike a wall or a ceiling."""
    count, labels, stats, centres = cv2.connectedComponentsWithStats(blank, connectivity=4, ltype=cv2.CV_16U)
    left, top, width, height, area = stats.T
    at_border = (left == 0) | (top == 0) | (left + width == blank.shape[1]) | (top + height == blank.shape[0])
    chosen = at_border & (area > MIN_SHARE * blank.size) & (np.arange(count) > 0)
    if not chosen.any():
        return np.zeros_like(blank)
    chosen &= view.camera.lift(CELL * centres, np.ones(count)) @ view.frame.up > 0
    chosen &= np.bincount(labels.ravel().compress(measured.ravel() > 0), minlength=count) < MIN_SHARE * area
    return chosen.view(np.uint8).take(labels)

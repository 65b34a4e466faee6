"""A saturated or blank sky has nothing to follow and is infinitely far, so its optical flow is that of the rotation."""

import cv2
import numpy as np

from sceneflow_perception.rigid_scene.piecewise.surface import CELL
from sceneflow_perception.rigid_scene.piecewise.view import View

SATURATED = 250  # in any channel: a blue sky saturates in two
CLEARANCE = 1.5  # reaches from a LiDAR point; a white van is saturated too
FLAT = 12  # grey levels within 3×3 cells
BRIGHT = 1.3  # times the image's mean, in blue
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
    bright = (colours[..., 2] > min(int(BRIGHT * cv2.mean(view.greys[3])[0]), SATURATED)).view(np.uint8)
    flat = (cv2.morphologyEx(view.greys[2], cv2.MORPH_GRADIENT, block) <= FLAT).view(np.uint8)
    return cv2.max(sky, cv2.bitwise_and(cv2.dilate(_open_regions(bright & flat, measured, view), block), bright))


def _open_regions(blank: np.ndarray, measured: np.ndarray, view: View) -> np.ndarray:
    """Those that reach the image's border, lie above the horizon and give no returns, unlike a wall or a ceiling."""
    found, hit = np.zeros_like(blank), blank & measured
    for outline in cv2.findContours(blank, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(outline)
        at_border = min(left, top, blank.shape[1] - left - width, blank.shape[0] - top - height) == 0
        if not at_border or width * height < MIN_SHARE * blank.size:
            continue
        region = cv2.drawContours(np.zeros_like(blank), [outline], 0, (1,), cv2.FILLED) & blank
        ray = view.camera.lift(CELL * np.array([left + width / 2, top + height / 2]), np.ones(()))
        if ray @ view.frame.up > 0 and cv2.countNonZero(region & hit) < MIN_SHARE * cv2.countNonZero(region):
            found |= region
    return found

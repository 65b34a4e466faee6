"""A saturated sky has nothing to follow and is infinitely far, so its optical flow is that of the rotation."""

import cv2
import numpy as np

from sceneflow_perception.rigid_scene.piecewise.surface import CELL
from sceneflow_perception.rigid_scene.piecewise.view import View

SATURATED = 250  # in any channel: a blue sky saturates in two
CLEARANCE = 1.5  # reaches from a LiDAR point; a white van is saturated too


def find_sky(view: View) -> np.ndarray:
    """uint8 per cell, and 0 where there is none."""
    colours = cv2.resize(view.frame.rgb, view.surface.owner.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    sky = cv2.bitwise_not(cv2.inRange(colours, (0, 0, 0), (SATURATED - 1,) * 3))  # type: ignore[call-overload]
    side = 2 * int(CLEARANCE * view.surface.reach / CELL + 1) + 1
    measured = cv2.dilate(cv2.inRange(view.surface.seeds, 0, 2**30), np.ones((side, side), np.uint8))  # type: ignore[call-overload]
    return cv2.morphologyEx(cv2.subtract(sky, measured), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))  # glints are no sky

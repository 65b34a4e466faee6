"""A saturated sky has nothing to follow and is infinitely far, so its optical flow is that of the rotation."""

import cv2
import numpy as np

from sceneflow_perception.frames import STATIC
from sceneflow_perception.geometry import rigid
from sceneflow_perception.rigid_scene.piecewise.view import View

SATURATED = 250  # in any channel: a blue sky saturates in two
CELL = 4  # pixels
CLEARANCE = 1.5  # reaches from a LiDAR point; a white van is saturated too


def fill_sky(view: View, ego_motion: np.ndarray | None, flow: np.ndarray, mask: np.ndarray | None = None) -> None:
    """Into the H×W×2 `flow` and the H×W `mask`, at the working resolution. Without an ego-motion it is NaN."""
    size, camera = (view.camera.width, view.camera.height), view.camera
    cells = camera.resized(camera.width // CELL, camera.height // CELL)
    colours = cv2.resize(view.frame.rgb, (cells.width, cells.height), interpolation=cv2.INTER_NEAREST_EXACT)
    sky = cv2.bitwise_not(cv2.inRange(colours, (0, 0, 0), (SATURATED - 1,) * 3))  # type: ignore[call-overload]
    measured = np.zeros_like(sky)
    columns, rows = np.minimum(view.surface.pixels[::2] * (1 / CELL), (cells.width - 1, cells.height - 1)).astype(int).T
    measured[rows, columns] = 255
    side = 2 * int(CLEARANCE * view.surface.reach / CELL + 1) + 1
    sky = cv2.subtract(sky, cv2.dilate(measured, np.ones((side, side), np.uint8)))
    sky = cv2.dilate(cv2.erode(sky, np.ones((3, 3), np.uint8)), np.ones((3, 3), np.uint8))  # glints are no sky
    if not sky.any():
        return
    sky = cv2.resize(sky, size, interpolation=cv2.INTER_NEAREST_EXACT)
    coarse = camera.resized(camera.width // 16 + 2, camera.height // 16 + 2)
    rays = coarse.lift(coarse.pixel_grid(), np.ones((coarse.height, coarse.width), np.float32))
    rotated = rigid.rotate(np.full((4, 4), np.nan) if ego_motion is None else ego_motion, rays)
    cv2.copyTo(cv2.resize(camera.project(rotated) - camera.project(rays), size), sky, flow)
    if mask is not None:
        cv2.copyTo(np.full_like(mask, STATIC), sky, mask)

"""One camera's two images, as they stand to a sweep."""

from dataclasses import dataclass

import cv2
import numpy as np

from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.imaging import at_pixels, dense_flow, grey, resize_flow, working_camera
from sceneflow_perception.monocular.tracks import MIN_CORNER, Tracks, strongest_per_cell, track

PIXELS, CORNERS = 200_000, 500
MIN_FLOW = 1.0  # pixels; the vehicle's own body, and dirt on the lens, stand still
MIN_TRACKS = 30


@dataclass(frozen=True, eq=False)
class Sighting:
    camera: Camera
    image: np.ndarray
    """The first, grey. These two are at the working resolution."""
    tracks: Tracks
    points: np.ndarray
    """N×3 that are not known to move."""
    up: np.ndarray
    """These two are in the LiDAR's axes."""
    seconds: tuple[float, float]
    """From the sweep's stamp to the images'."""
    extrinsics: tuple[np.ndarray, np.ndarray]
    open_view: bool = False
    """Whether the sweeps have had time to find the movers, and those leave most of the view free."""
    distortion: tuple[float, ...] = ()
    """The plumb_bob coefficients with which the images were rectified, if known."""
    magnification: np.ndarray | float = 1.0
    """Of each track and its noise, where another lens is being tried."""


def follow_corners(
    camera: Camera, rgb: np.ndarray, next_rgb: np.ndarray, hidden: np.ndarray | None = None
) -> tuple[Camera, np.ndarray, Tracks]:
    """(the working camera, its first image, the tracks that move). No calibration guides them.

    `hidden` is H×W bool: the pixels that do not show the world.
    """
    working = working_camera(camera, PIXELS)
    images = grey(rgb, working), grey(next_rgb, working)
    scale = max(1 / 3, min(1, 64 / min(images[0].shape)))
    small = [cv2.resize(each, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for each in images]
    flow = resize_flow(dense_flow(small[0], small[1], rough=True), working)
    side = max(4, round((images[0].size / CORNERS) ** 0.5))
    corners = strongest_per_cell(cv2.cornerMinEigenVal(images[0], 5), side, MIN_CORNER)
    if hidden is not None:
        corners = corners[~at_pixels(hidden, corners * (camera.width / working.width))]
    tracks = track(working, *images, corners, flow)
    return working, images[0], tracks[tracks.focal * np.linalg.norm(tracks.next_rays - tracks.rays, axis=1) > MIN_FLOW]

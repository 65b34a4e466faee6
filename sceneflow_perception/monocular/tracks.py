"""Corners spread over the image, followed into the next one to a fraction of a pixel.

The corners are those of Shi and Tomasi (1994), and the tracker is that of Lucas and Kanade (1981).
"""

from dataclasses import dataclass

import cv2
import numpy as np

from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.imaging import at_pixels

CELLS = 900  # the image is cut into this many, and each gives at most one corner
MIN_CORNER = 2e-4  # smaller eigenvalue of the gradients, in OpenCV's units; sensor noise stays below it
MAX_ROUND_TRIP = 0.5  # pixels


@dataclass(frozen=True)
class Tracks:
    """N×3 rays with z = 1, in the reference camera and in the next."""

    rays: np.ndarray
    next_rays: np.ndarray
    focal: float
    """Pixels per unit of a ray's x or y."""
    corners: np.ndarray
    """N: the row of each among the corners that were to be followed."""

    def __len__(self) -> int:
        return len(self.rays)

    def __getitem__(self, chosen: np.ndarray) -> "Tracks":
        return Tracks(self.rays[chosen], self.next_rays[chosen], self.focal, self.corners[chosen])


def strongest_per_cell(strength: np.ndarray, side: int, minimum: float) -> np.ndarray:
    """N×2 float32 pixels: the peak of each square cell of an H×W map, where it exceeds `minimum`."""
    rows, columns = strength.shape[0] // side, strength.shape[1] // side
    blocks = strength[: rows * side, : columns * side].reshape(rows, side, columns, side).swapaxes(1, 2)
    cells = blocks.reshape(rows, columns, side * side)
    row, column = np.nonzero(cells.max(-1) > minimum)
    down, across = np.divmod(cells[row, column].argmax(-1), side)
    return np.stack([column * side + across, row * side + down], 1).astype(np.float32)


def cell_side(image: np.ndarray) -> int:
    return max(4, round((image.size / CELLS) ** 0.5))


def find_corners(image: np.ndarray) -> np.ndarray:
    """N×2 pixels of a grey image."""
    return strongest_per_cell(cv2.cornerMinEigenVal(image, 5), cell_side(image), MIN_CORNER)


def track(camera: Camera, image: np.ndarray, next_image: np.ndarray, corners: np.ndarray, flow: np.ndarray) -> Tracks:
    """The corners that Lucas-Kanade, started from a dense flow of any size, can follow there and back."""
    ends, good = corners, np.zeros(0, bool)
    if len(corners):
        scales = np.divide(flow.shape[1::-1], image.shape[::-1], dtype=np.float32)
        ends, found = _lucas_kanade(image, next_image, corners, corners + at_pixels(flow, corners * scales) / scales)
        returns, found_again = _lucas_kanade(next_image, image, ends, corners.copy())
        good = found & found_again & camera.contains(ends) & (np.hypot(*(returns - corners).T) < MAX_ROUND_TRIP)
    rays, next_rays = (camera.lift(pixels[good].astype(np.float64), np.ones(good.sum())) for pixels in (corners, ends))
    return Tracks(rays, next_rays, (camera.fx * camera.fy) ** 0.5, np.flatnonzero(good))


def _lucas_kanade(
    image: np.ndarray, other: np.ndarray, pixels: np.ndarray, guesses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.01)
    ends, found, _ = cv2.calcOpticalFlowPyrLK(
        image, other, pixels, guesses, winSize=(16, 16), maxLevel=1, criteria=stop, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
    )
    return ends, found.ravel() > 0

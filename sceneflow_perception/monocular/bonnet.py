"""The vehicle's own body: what stays in place at the bottom of the image while the ground goes by."""

import cv2
import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.monocular.lines import EpipolarLines, linear_field
from sceneflow_perception.monocular.photometry import Comparison, detail

MAX_RANGE = 7.0  # camera heights to the ground that it hides
MIN_PARALLAX = 1.5  # pixels
RENEWAL = 0.3  # of the memory, each frame
MATCH, NO_MATCH = 0.35, 0.6  # mismatches
MIN_SCORE = 2.0  # pixels in a column
GAP = 0.15  # of the image's side, over which a plain stretch of its outline is bridged
MARGIN = 3  # pixels


class Bonnet:
    def __init__(self, camera: Camera) -> None:
        self._size, self._camera = (camera.width, camera.height), camera.resized(camera.width // 2, camera.height // 2)
        self._pixels = self._camera.pixel_grid().transpose(2, 0, 1).copy()
        self._steady: np.ndarray | None = None
        self._score = np.zeros(self._pixels.shape[1:], np.float32)
        self.mask: np.ndarray | None = None
        """H×W bool, once there is any."""

    def learn(self, greys: tuple[np.ndarray, np.ndarray], motion: np.ndarray, plane: np.ndarray) -> None:
        """From two images, the motion between them, and the ground as in `Road`."""
        image, other = (
            detail(cv2.resize(each, self._score.shape[::-1], interpolation=cv2.INTER_AREA)) for each in greys
        )
        if motion[2, 3] < 0:  # the way in which the ground stays in view
            image, other, motion = other, image, rigid.invert(motion)
        lines, ground = EpipolarLines(self._camera, motion), linear_field(self._camera, plane[None])[0]
        parallax = lines.parallax_of(ground)
        telling = (ground * MAX_RANGE > np.linalg.norm(plane)) & (parallax > MIN_PARALLAX)
        if not telling.any():
            return
        # A vehicle ahead may keep its place for a frame, but not for long.
        self._steady = other if self._steady is None else self._steady + RENEWAL * (other - self._steady)
        in_place = Comparison(image, self._steady).mismatch(self._pixels)
        ends = lines.ends(parallax)
        with_ground = Comparison(image, other).mismatch(ends)
        rides = (in_place < MATCH) & (with_ground > NO_MATCH) & lines.in_view(ends)
        passes = (with_ground < MATCH) & (in_place > NO_MATCH)
        self._score += RENEWAL * telling * (rides.astype(np.float32) - passes - self._score)
        self._outline(plane)

    def _outline(self, down: np.ndarray) -> None:
        """Each column is the body's from the bottom up to where the score's sum is greatest."""
        turns = round(np.arctan2(down[0], down[1]) / (np.pi / 2))
        score = np.rot90(self._score, -turns)[::-1]
        sums = np.cumsum(np.where(score > 0.5, score, np.minimum(score, 0) - 0.02), 0)
        heights = np.where(sums.max(0) > MIN_SCORE, sums.argmax(0) + MARGIN, 0).astype(np.float32)[None]
        for operation, share in (cv2.MORPH_OPEN, GAP / 4), (cv2.MORPH_CLOSE, GAP), (cv2.MORPH_OPEN, GAP):
            heights[:] = cv2.morphologyEx(heights, operation, np.ones((1, round(share * heights.size) | 1), np.uint8))
        body = np.rot90((np.arange(len(score))[:, None] < heights)[::-1], turns).astype(np.uint8)
        self.mask = cv2.resize(body, self._size, interpolation=cv2.INTER_NEAREST) > 0 if body.any() else None

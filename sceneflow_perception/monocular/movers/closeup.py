"""A part of two images, as a level camera that faces it and does not rotate would see it.

Its axes are right, down and ahead, and x and y are the tangents of a ray's angles. So the ground at y is
`height / y` ahead. An upright thing at the distance z that moves by t against the camera has the motion t / z.
"""

import cv2
import numpy as np

from sceneflow_perception.monocular.movers.evidence import Evidence
from sceneflow_perception.monocular.photometry import texture

MAX_PIXELS = 9_000
MARGIN = 6  # pixels
BESIDE, ABOVE = 1.3, 2.8  # metres that it shows beside what was suspected, and above the ground
BELOW = 1.7  # times as far beneath the horizon


class Closeup:
    def __init__(self, evidence: Evidence, pixels: np.ndarray, foot: float) -> None:
        """Around N×2 pixels of the small image, and down to a `foot` that they may have beneath them."""
        plane, motion, small = evidence.travel.plane, evidence.travel.motion, evidence.lines.camera
        assert plane is not None and motion is not None
        self.height = float(1 / np.linalg.norm(plane))
        """Of the camera."""
        rays, down = small.lift(pixels, np.ones(len(pixels))), plane * self.height
        ahead = rays.mean(0) - (rays.mean(0) @ down) * down
        ahead /= np.linalg.norm(ahead)
        self.axes = np.array([np.cross(down, ahead), down, ahead])
        """Rows, in the reference camera's axes."""
        self.travel = self.axes @ motion[:3, :3].T @ motion[:3, 3]
        """By which the static world moves, in metres."""
        self._small, self._rotations = small, (self.axes.T, motion[:3, :3] @ self.axes.T)

        x, y = self.tangents(pixels).T
        self.foot = lowest = max(y.max(), foot, 0.02)
        """A first guess of its y."""
        metre = lowest / self.height
        low = np.array([x.min() - BESIDE * metre, min(y.min() - BESIDE / 2 * metre, lowest - ABOVE * metre)])
        high = np.array([x.max() + BESIDE * metre, BELOW * lowest])
        corners = self.tangents(np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * (small.width, small.height))
        low, high = np.maximum(low, corners.min(0)), np.minimum(high, corners.max(0))
        extent = np.maximum(high - low, MARGIN / small.fx)
        self.focal = min(evidence.views[0].sizes.working.fx, (MAX_PIXELS / extent.prod()) ** 0.5)
        self._size = tuple((extent * self.focal + 2 * MARGIN).astype(int).tolist())
        self._to_rays = np.eye(3) / self.focal
        self._to_rays[:, 2] = *(low - MARGIN / self.focal), 1
        columns, rows = (np.arange(size, dtype=np.float32) / np.float32(self.focal) for size in self._size)
        self.x, self.y = columns + np.float32(self._to_rays[0, 2]), rows[:, None] + np.float32(self._to_rays[1, 2])

        self._camera, image = evidence.views[0].at_focal(self.focal)
        self._next_image = evidence.views[1].at_focal(self.focal)[1]
        self.grey = self._warp(image, self._camera.matrix @ self._rotations[0])
        self.texture = texture(self.grey)
        self.seen = self.sample(evidence.world.view(np.uint8), cv2.BORDER_CONSTANT) > 0

    def tangents(self, pixels: np.ndarray, image: int = 0) -> np.ndarray:
        """N×2 (x, y) of N×2 pixels of the small reference image (0) or the next (1)."""
        rays = self._small.lift(pixels.astype(float), np.ones(len(pixels))) @ self._rotations[image]
        return rays[:, :2] / np.maximum(rays[:, 2:], 0.05)

    def pixels(self, tangents: np.ndarray, image: int = 0) -> np.ndarray:
        """The inverse of `tangents`."""
        return self._small.project(np.c_[tangents, np.ones(len(tangents))] @ self._rotations[image].T)

    def sample(self, field: np.ndarray, border: int = cv2.BORDER_REPLICATE) -> np.ndarray:
        """A field of the small reference image."""
        return self._warp(field, self._small.matrix @ self._rotations[0], border)

    def paste(self, region: np.ndarray) -> np.ndarray:
        """A region as one of the small reference image."""
        homography = self._small.matrix @ self._rotations[0] @ self._to_rays
        corners = cv2.perspectiveTransform(np.array([[[0, 0], [1, 0], [0, 1], [1, 1.0]]]) * self._size, homography)[0]
        whole = np.zeros((self._small.height, self._small.width), bool)
        left, top = np.clip(corners.min(0), 0, np.array(whole.shape[::-1]) - 1).astype(int)
        part = whole[top : max(top, int(corners[:, 1].max())) + 1, left : max(left, int(corners[:, 0].max())) + 1]
        homography = np.array([[1, 0, -left], [0, 1, -top], [0, 0, 1]]) @ homography
        part[:] = cv2.warpPerspective(region.view(np.uint8), homography, part.shape[::-1], flags=cv2.INTER_NEAREST)
        return whole

    def ends_of(self, ends: np.ndarray) -> np.ndarray:
        """2×H×W tangents from the small image's dense `ends`."""
        homography = (self._rotations[1].T @ np.linalg.inv(self._small.matrix)).astype(np.float32)
        return np.array(
            cv2.split(cv2.perspectiveTransform(cv2.merge([self.sample(each) for each in ends]), homography))
        )

    def moved(self, motion: np.ndarray, inverse_depth: np.ndarray | float = 1.0) -> np.ndarray:
        """2×H×W tangents after a translation of `motion` times the inverse depth."""
        right, down, ahead = (np.float32(each) * inverse_depth for each in motion)
        nearer = 1 / np.maximum(1 + ahead, np.float32(0.05))
        ends = np.empty((2, *self.texture.shape), np.float32)
        ends[0], ends[1] = (self.x + right) * nearer, (self.y + down) * nearer
        return ends

    def warped(self, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The next image's texture at 2×H×W tangents, and whether they are in view."""
        pixels = cv2.perspectiveTransform(cv2.merge(list(ends)), self._camera.matrix @ self._rotations[1])
        image = cv2.remap(self._next_image, pixels, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
        in_view = cv2.inRange(pixels, (0, 0), (self._camera.width - 1, self._camera.height - 1))  # type: ignore[call-overload]
        return texture(image), (in_view > 0) & self.seen

    def cost(self, ends: np.ndarray) -> np.ndarray:
        """H×W from 0 for a match to 1. Ends that leave the view cost what an unrelated texture would."""
        warped, in_view = self.warped(ends)
        return np.minimum(cv2.absdiff(warped * in_view, self.texture), np.float32(1)) * self.seen

    def _warp(self, image: np.ndarray, projection: np.ndarray, border: int = cv2.BORDER_REPLICATE) -> np.ndarray:
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(image, projection @ self._to_rays, self._size, flags=flags, borderMode=border)

"""The robot's own body in an image, such as a bonnet: what stays in place at the border while the world goes by."""

import cv2
import numpy as np

from sceneflow_perception.frames import UNKNOWN, SceneFlow
from sceneflow_perception.geometry.camera import Camera

PIXELS, CELL = 32_000, 2  # at which it is sought, and their number along a cell's side
MIN_SPEED = 0.5  # m/s; at less, the world stays in place too
UNCHANGED, CHANGED = 2.0, 6.0  # mean grey levels between a cell's two images
MIN_SHARE = 0.01  # of the image
LEARNED, MAX_SCORE = 3, 10  # looks
EAGER, PAUSE = 12, 5  # frames in motion that are all looked at, before it is one in so many


class ImageBody:
    """A cell counts for it where the images are the same, and differ under the flow of what the LiDAR sees there."""

    def __init__(self, camera: Camera, given: np.ndarray | None) -> None:
        """`given` is H×W bool."""
        scale = min(1, (PIXELS / (camera.width * camera.height)) ** 0.5)
        self._cells = tuple(max(1, round(side * scale / CELL)) for side in (camera.width, camera.height))
        self._small = camera.resized(self._cells[0] * CELL, self._cells[1] * CELL)
        self._size, self._given, self._pixels = (camera.width, camera.height), given, self._small.pixel_grid()
        self.forget()

    def forget(self) -> None:
        self._score = np.zeros(self._cells[::-1], np.int8)
        self._last: tuple[np.ndarray, np.ndarray] | None = None
        self._frames, self.mask = 0, self._given
        """H×W bool, or None while there is none."""

    def apply(self, flow: SceneFlow, grey: np.ndarray, next_grey: np.ndarray) -> SceneFlow:
        """Learn from a result and its two images, and leave the body out of its arrays."""
        assert flow.optical_flow is not None and flow.moving_mask is not None
        if np.linalg.norm(flow.ego_motion[:3, 3]) > MIN_SPEED * flow.dt:
            self._frames += 1
            if self._frames <= EAGER or self._frames % PAUSE == 0:
                self._count(flow.optical_flow, grey, next_grey)
                self._outline()
        if self.mask is None:
            return flow
        mask = np.ascontiguousarray(self.mask).view(np.uint8)
        left, top, width, height = cv2.boundingRect(mask)
        around = np.s_[top : top + height, left : left + width]
        # As one value a pixel, the flow is masked many times faster.
        pairs = flow.optical_flow.view(np.complex64)[..., 0]
        np.copyto(pairs[around], complex(np.nan, np.nan), where=self.mask[around])
        np.copyto(flow.moving_mask[around], UNKNOWN, where=self.mask[around])
        return flow

    def _count(self, optical_flow: np.ndarray, grey: np.ndarray, next_grey: np.ndarray) -> None:
        size = self._small.width, self._small.height
        image, next_image = self._reduced(grey), self._reduced(next_grey)
        flow = cv2.patchNaNs(cv2.resize(optical_flow, size, interpolation=cv2.INTER_NEAREST), 0)
        flow *= np.tile(np.divide(size, self._size, dtype="f4"), (size[0], 1))  # whole rows are many times faster
        moved = cv2.remap(next_image, self._pixels + flow, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
        in_place, with_world = (
            cv2.resize(cv2.absdiff(image, each), self._cells, interpolation=cv2.INTER_AREA)
            for each in (next_image, moved)
        )
        rides = (in_place <= UNCHANGED) & (with_world > CHANGED)
        self._score = (self._score + rides - 2 * (in_place > CHANGED)).clip(0, MAX_SCORE).astype(np.int8)

    def _reduced(self, grey: np.ndarray) -> np.ndarray:
        """One result's second image is the next one's first."""
        if self._last is None or self._last[0] is not grey:
            self._last = grey, cv2.resize(cv2.pyrDown(grey), (self._small.width, self._small.height))
        return self._last[1]

    def _outline(self) -> None:
        self.mask, body = self._given, np.zeros(self._score.shape, np.uint8)
        learned = cv2.morphologyEx((self._score >= LEARNED).view(np.uint8), cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8))
        for outline in cv2.findContours(learned, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            left, top, width, height = cv2.boundingRect(outline)
            at_border = min(left, top, self._cells[0] - left - width, self._cells[1] - top - height) == 0
            if at_border and cv2.contourArea(outline) > MIN_SHARE * body.size:
                cv2.drawContours(body, [outline], 0, (1,), cv2.FILLED)
        if body.any():
            grown = cv2.dilate(body, np.ones((3, 3), np.uint8))
            found = cv2.resize(grown, self._size, interpolation=cv2.INTER_NEAREST) > 0
            self.mask = found if self._given is None else found | self._given

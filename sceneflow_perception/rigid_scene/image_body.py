"""The robot's own body in an image, such as a bonnet: what stays in place at the border while the world goes by."""

from dataclasses import replace

import cv2
import numpy as np

from sceneflow_perception.frames import MOVING, UNKNOWN, SceneFlow
from sceneflow_perception.geometry.camera import Camera

CELLS = 8000  # of the grid on which it is sought
MIN_SPEED = 0.5  # m/s; at less, the world stays in place too
UNCHANGED, CHANGED = 2.5, 8.0  # mean grey levels between a cell's two images
MIN_CONTRAST = 6.0  # grey levels within and around a cell; flat ones show nothing
MIN_SHARE = 0.01  # of the image
LEARNED, MAX_SCORE = 3, 10  # frames


class ImageBody:
    """`given` is H×W bool. Only what lies below the horizon is learned: the distance stays in place too."""

    def __init__(self, camera: Camera, given: np.ndarray | None) -> None:
        scale = (CELLS / (camera.width * camera.height)) ** 0.5
        self._size, self._grid = (
            (camera.width, camera.height),
            (max(1, round(camera.width * scale)), max(1, round(camera.height * scale))),
        )
        self._given, self._camera = given, camera.resized(*self._grid)
        self.forget()

    def forget(self) -> None:
        self._score = np.zeros(self._grid[::-1], np.int8)
        self.mask = self._given
        """H×W bool, or None while there is none."""

    def apply(self, flow: SceneFlow, grey: np.ndarray, next_grey: np.ndarray) -> SceneFlow:
        """Learn from a result and its two images, and leave the body out of it."""
        assert flow.optical_flow is not None and flow.moving_mask is not None
        if np.linalg.norm(flow.ego_motion[:3, 3]) > MIN_SPEED * flow.dt:
            self._learn(flow, grey, next_grey)
        if self.mask is None:
            return flow
        optical_flow, moving_mask = flow.optical_flow.copy(), flow.moving_mask.copy()
        optical_flow[self.mask], moving_mask[self.mask] = np.nan, UNKNOWN
        return replace(flow, optical_flow=optical_flow, moving_mask=moving_mask)

    def _learn(self, flow: SceneFlow, grey: np.ndarray, next_grey: np.ndarray) -> None:
        assert flow.moving_mask is not None
        change = cv2.resize(cv2.absdiff(grey, next_grey)[::2, ::2], self._grid, interpolation=cv2.INTER_AREA)
        small = cv2.resize(grey[::2, ::2], self._grid, interpolation=cv2.INTER_AREA)
        textured = cv2.morphologyEx(small, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > MIN_CONTRAST
        keeps_pace = cv2.resize(flow.moving_mask, self._grid, interpolation=cv2.INTER_NEAREST) == MOVING
        rides = (change < UNCHANGED) & textured & ~keeps_pace & self._should_move(flow)
        self._score = (self._score + rides - 2 * ((change > CHANGED) | keeps_pace)).clip(0, MAX_SCORE).astype(np.int8)
        body = np.zeros(self._score.shape, np.uint8)
        learned = cv2.morphologyEx((self._score >= LEARNED).view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
        for outline in cv2.findContours(learned, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            left, top, width, height = cv2.boundingRect(outline)
            at_border = min(left, top, self._grid[0] - left - width, self._grid[1] - top - height) == 0
            if at_border and cv2.contourArea(outline) > MIN_SHARE * body.size:
                cv2.drawContours(body, [outline], 0, (1,), cv2.FILLED)
        self.mask = self._given
        if body.any():
            found = (
                cv2.resize(cv2.dilate(body, np.ones((3, 3), np.uint8)), self._size, interpolation=cv2.INTER_NEAREST) > 0
            )
            self.mask = found if self._given is None else found | self._given

    def _should_move(self, flow: SceneFlow) -> np.ndarray:
        """The cells near enough to a point that travels by a cell or more."""
        points = flow.points[::4]
        pixels, ends = self._camera.project(points), self._camera.project(points + flow.displacement[::4])
        columns, rows = (
            np.rint(pixels[self._camera.contains(pixels) & (np.abs(ends - pixels).max(1) > 0.5)]).astype(int).T
        )
        moves = np.zeros(self._score.shape, np.uint8)
        moves[rows, columns] = 1
        return cv2.dilate(moves, np.ones((5, 5), np.uint8)).view(bool) | (self._score > 0)

"""Scenes of textured rectangles, simple enough that a test can state their exact motion."""

from dataclasses import dataclass

import cv2
import numpy as np

from sceneflow_perception import Camera, Frame, create_estimator

CAMERA = Camera(620, 188, 360.0, 360.0, 305.0, 86.0)
_TEXTURE = cv2.resize(
    np.random.default_rng(0).integers(0, 256, (96, 96), np.uint8), (768, 768), None, 0, 0, cv2.INTER_CUBIC
)


@dataclass(frozen=True)
class Board:
    """The box from `low` to `high`, which is flat along one axis, in the first camera's frame."""

    low: tuple
    high: tuple
    velocity: tuple = (0, 0, 0)
    contrast: float = 1.0
    texels_per_metre: float = 24


def street(contrast=1.0, end=60):
    return [
        Board((-50, 1.6, -5), (50, 1.6, end), contrast=contrast),
        Board((-8, -9, -5), (-8, 1.6, end), contrast=contrast),
        Board((9, -9, -5), (9, 1.6, end), contrast=contrast),
        Board((-50, -20, end), (50, 1.6, end), contrast=contrast),
    ]


def render(boards, index, speed=8.0, camera=CAMERA, rows=3):
    """The frame at index × 0.1 s from a camera that drives forward, with a point on every `rows`-th row."""
    rays = camera.lift(camera.pixel_grid(), np.ones((camera.height, camera.width))) + 1e-9
    depth, image = np.full(rays.shape[:2], np.inf), np.full(rays.shape[:2], 128.0)
    for board in boards:
        origin = (np.array([0, 0, speed]) - board.velocity) * index / 10
        axis = np.flatnonzero(np.equal(board.low, board.high))[0]
        distance = (board.low[axis] - origin[axis]) / rays[..., axis]
        spot = origin + rays * distance[..., None]
        inside = ((spot > np.subtract(board.low, 1e-6)) & (spot < np.add(board.high, 1e-6))).all(-1)
        hit = inside & (distance > 0) & (distance < depth)
        texels = (np.delete(spot, axis, -1).clip(-500, 500) * board.texels_per_metre).astype(np.float32)
        shade = cv2.remap(_TEXTURE, texels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        depth[hit], image[hit] = distance[hit], 128 + board.contrast * (shade[hit] - 128.0)
    random = np.random.default_rng(round(index))
    image = (image + random.normal(0, 1, image.shape)).clip(0, 255).astype(np.uint8)
    points = (rays * (depth + random.normal(0, 0.01, depth.shape))[..., None])[1::rows, ::2].reshape(-1, 3)
    return Frame(index * 10**8, np.dstack([image] * 3), points[points[:, 2] < 80].astype(np.float32))


def geometric(first, second, camera=CAMERA):
    estimator = create_estimator("geometric", camera)
    assert estimator.step(first) is None
    return estimator.step(second)

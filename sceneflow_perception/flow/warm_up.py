"""A small scene that takes an estimator through its usual work, so that its kernels compile before the first frame."""

import cv2
import numpy as np

from sceneflow_perception.frames import Frame
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.timeline import INTERVAL_NS

WARM_UP_CAMERA = Camera(width=416, height=128, fx=240.0, fy=240.0, cx=207.5, cy=63.5)

_GROUND, _WALL, _BOARD = 1.6, 20.0, 7.0  # metres below, ahead and ahead
_ADVANCE, _CROSSING = 0.4, 0.3  # metres a frame


def warm_up_frames(count: int, camera: Camera = WARM_UP_CAMERA) -> list[Frame]:
    """Driving over flat ground towards a wall, while a board crosses in front."""
    texture = cv2.resize(np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8), (512, 512))
    return [_frame(index, texture, camera) for index in range(count)]


def _frame(index: int, texture: np.ndarray, camera: Camera) -> Frame:
    travelled = index * _ADVANCE
    rays = camera.lift(camera.pixel_grid(), np.ones((camera.height, camera.width), np.float32))
    board = rays * (_BOARD - travelled) - (index * _CROSSING, 0, 0)
    on_board = (np.abs(board[..., 0]) < 1.2) & (board[..., 1] > -0.2) & (board[..., 1] < _GROUND - 0.2)
    background = np.minimum(_GROUND / np.maximum(rays[..., 1], 1e-6), _WALL - travelled)
    points = (rays * np.where(on_board, _BOARD - travelled, background)[..., None]).astype(np.float32)
    x, y, z = np.moveaxis(np.where(on_board[..., None], board, points) + np.array([0, 0, travelled]), -1, 0)
    texels = (np.stack([x, y + 0.5 * z], -1) * 20).astype(np.float32)
    image = cv2.remap(texture, texels[..., 0], texels[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    pose = rigid.compose(np.eye(3), np.array([0, 0, travelled]))  # without a scale, monocular kernels would not run
    return Frame(index * INTERVAL_NS, image, points[::3, ::2].reshape(-1, 3), pose)

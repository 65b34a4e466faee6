"""The decimated pixel grid on which monocular results give their points."""

import math

import numpy as np

from sceneflow_perception.geometry.camera import Camera

DEFAULT_POINTS = 32_000  # at most: every fourth pixel of a KITTI image, and about 1.5 MB as a message


class PointGrid:
    def __init__(self, camera: Camera, stride: int = 0) -> None:
        """Every `stride`-th pixel of every `stride`-th row, starting with the first; by default chosen by size."""
        stride = stride or math.ceil(math.sqrt(camera.width * camera.height / DEFAULT_POINTS))
        self._camera, self._stride = camera, stride
        columns, rows = (np.arange(0, size, stride, dtype=np.float32) for size in (camera.width, camera.height))
        self.shape = len(rows), len(columns)
        self._pixels = np.stack(np.meshgrid(columns, rows), -1).reshape(-1, 2)

    def sample(self, field: np.ndarray) -> np.ndarray:
        """H×W×... to N×..., row by row."""
        return field[:: self._stride, :: self._stride].reshape(-1, *field.shape[2:]).copy()

    def points(self, depth: np.ndarray) -> np.ndarray:
        """N×3 from H×W depth."""
        return self._camera.lift(self._pixels, self.sample(depth))

    def unknown(self) -> np.ndarray:
        return np.full((len(self._pixels), 3), np.nan, np.float32)

"""Where a static point at each pixel can go, as dense fields: H×W, or 2×H×W for positions.

Inverse depth is in units of the distance travelled, as in `epipolar`. Parallax is in pixels.
"""

import numpy as np

from sceneflow_perception.geometry.camera import Camera


class EpipolarLines:
    def __init__(self, camera: Camera, motion: np.ndarray) -> None:
        """`motion` has a translation of length 1, or none."""
        self.camera, self.motion = camera, motion
        rotated = linear_field(camera, camera.matrix @ motion[:3, :3])
        epipole = (camera.matrix @ motion[:3, 3]).astype(np.float32)[:, None, None]
        ahead = np.maximum(rotated[2], np.float32(1e-3))
        self.far = rotated[:2] / ahead
        """Where a point at infinity goes."""
        self._closing = epipole[2] / ahead
        velocity = (epipole[:2] - self.far * epipole[2]) / ahead
        self._speed = length(velocity) + np.float32(1e-6)
        self._direction = velocity / self._speed

    def ends(self, parallax: np.ndarray) -> np.ndarray:
        return self.far + self._direction * parallax

    def parallax_to(self, ends: np.ndarray) -> np.ndarray:
        """Along each line to its point nearest to `ends`."""
        moved = (ends - self.far) * self._direction
        return moved[0] + moved[1]

    def parallax_of(self, inverse_depth: np.ndarray) -> np.ndarray:
        return inverse_depth * self._speed / np.maximum(1 + inverse_depth * self._closing, np.float32(0.05))

    def inverse_depth_of(self, parallax: np.ndarray) -> np.ndarray:
        return parallax / np.maximum(self._speed - parallax * self._closing, np.float32(1e-6))

    def in_view(self, ends: np.ndarray, margin: int = 0) -> np.ndarray:
        right, bottom = self.camera.width - 1 - margin, self.camera.height - 1 - margin
        return (np.minimum(ends[0], ends[1]) >= margin) & (ends[0] <= right) & (ends[1] <= bottom)


def linear_field(camera: Camera, matrix: np.ndarray) -> np.ndarray:
    """K×H×W: a K×3 matrix times each pixel's ray."""
    x, y, one = (matrix @ np.linalg.inv(camera.matrix)).astype(np.float32).T[..., None, None]
    columns, rows = (np.arange(size, dtype=np.float32) for size in (camera.width, camera.height))
    return x * columns + (y * rows[:, None] + one)


def length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(vectors[0] * vectors[0] + vectors[1] * vectors[1])  # cv2.magnitude rounds by memory address

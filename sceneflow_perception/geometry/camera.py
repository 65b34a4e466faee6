"""The pinhole model of a rectified camera."""

import math
from dataclasses import dataclass

import numpy as np

from sceneflow_perception.errors import SceneFlowError, check_image_size

BODY_TO_OPTICAL = np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]], np.float64)
MIN_DEPTH = 0.1  # metres; anything nearer is the sensor's housing, or a driver's filler for "no return"


@dataclass(frozen=True)
class Camera:
    """Intrinsics in pixels, with pixel centres at integers. Axes: x right, y down, z forward."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    def __post_init__(self) -> None:
        # NumPy's scalars would overflow, or pass their precision on to every array.
        for name in ("width", "height"):
            if not float(size := getattr(self, name)).is_integer():
                raise SceneFlowError(f"expected a {name} of whole pixels, got {size}")
            object.__setattr__(self, name, int(size))
        for name in ("fx", "fy", "cx", "cy"):
            object.__setattr__(self, name, float(getattr(self, name)))
        check_image_size(self.width, self.height)
        if not (self.fx > 0 and self.fy > 0 and math.isfinite(self.fx + self.fy + self.cx + self.cy)):
            raise SceneFlowError(f"expected positive focal lengths and a finite principal point, got {self}")

    @property
    def matrix(self) -> np.ndarray:
        """The 3×3 matrix K."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], np.float64)

    def project(self, points: np.ndarray) -> np.ndarray:
        """...×3 metres to ...×2 pixels; NaN for points that are not in front of the camera."""
        depth = np.where(points[..., 2] >= MIN_DEPTH, points[..., 2], np.nan)
        with np.errstate(invalid="ignore", over="ignore"):
            column = points[..., 0] / depth * self.fx + self.cx
            row = points[..., 1] / depth * self.fy + self.cy
        return np.stack([column, row], -1)

    def lift(self, pixels: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """...×2 pixels at a depth along z to ...×3 metres."""
        x = (pixels[..., 0] - self.cx) / self.fx * depth
        y = (pixels[..., 1] - self.cy) / self.fy * depth
        return np.stack([x, y, depth], -1)

    def contains(self, pixels: np.ndarray) -> np.ndarray:
        """Whether each of ...×2 positions falls on a pixel of the image."""
        column, row = pixels[..., 0], pixels[..., 1]
        return (column >= -0.5) & (column < self.width - 0.5) & (row >= -0.5) & (row < self.height - 0.5)

    def sees(self, points: np.ndarray) -> np.ndarray:
        """Whether each of ...×3 points is finite and inside the field of view."""
        return self.contains(self.project(points)) & np.isfinite(points[..., 2])

    def pixel_grid(self) -> np.ndarray:
        """H×W×2 float32 positions of the pixels, column first."""
        grid = np.empty((self.height, self.width, 2), np.float32)
        grid[..., 0], grid[..., 1] = np.arange(self.width, dtype=np.float32), np.arange(self.height)[:, None]
        return grid

    def resized(self, width: int, height: int) -> "Camera":
        """The camera of this one's image after `cv2.resize`."""
        across, down = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * across - 0.5, (self.cy + 0.5) * down - 0.5
        return Camera(width, height, self.fx * across, self.fy * down, cx, cy)

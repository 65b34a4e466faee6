"""The images around a reference image, and where its pixels fall in them.

Inverse depth is in units of the distance travelled to the next image, as in `epipolar`. A plane is the 3-vector that
gives it from a pixel's (column, row, 1).
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.monocular.photometry import NOISE

MAX_DIFFERENCE = 1.0  # of two textures; a larger one tells no more
HIDDEN_WEIGHT = 0.3  # of the worse of two views, in which something may hide the pixel


@dataclass(frozen=True, eq=False)
class PosedImage:
    grey: np.ndarray
    """H×W uint8."""
    motion: np.ndarray
    """4×4 from the reference camera to this one."""

    @cached_property
    def texture(self) -> np.ndarray:
        """H×W float32 less the local mean, over the local contrast, so that shade counts as much as sunlight."""
        detail = self.grey.astype(np.float32)
        detail -= cv2.GaussianBlur(detail, (9, 9), 1.5)
        return detail / (cv2.blur(np.abs(detail), (5, 5)) + np.float32(NOISE))

    def projection(self, camera: Camera) -> np.ndarray:
        """3×4 from a reference pixel's (column, row, 1, inverse depth) to its homogeneous position here."""
        projection = camera.matrix @ self.motion[:3]
        projection[:, :3] = projection[:, :3] @ np.linalg.inv(camera.matrix)
        return projection


def difference(reference: PosedImage, other: PosedImage, ends: np.ndarray) -> np.ndarray:
    """H×W between the textures, for each pixel's 2×H×W position in `other`."""
    warped = cv2.remap(other.texture, ends[0], ends[1], cv2.INTER_LINEAR)
    return np.minimum(cv2.absdiff(warped, reference.texture), np.float32(MAX_DIFFERENCE))

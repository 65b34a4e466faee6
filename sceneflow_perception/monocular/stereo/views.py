"""The images around a reference image, and how well they match it.

Inverse depth is in units of the distance travelled to the next image, as in `epipolar`. A plane is the 3-vector that
gives it from a pixel's (column, row, 1).
"""

from dataclasses import dataclass

import cv2
import numpy as np

from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.monocular.view import View

# Differences of texture. Unrelated ones differ by about 0.65.
MAX_DIFFERENCE = 1.0  # a larger one tells no more
HIDDEN = 0.62  # the most that a region costs, as what is hidden matches nothing
OUT_OF_VIEW = 0.54  # less still, or what leaves the view would find a false match in it

HIDDEN_WEIGHT = 0.3  # of the worse of two images, in which something may hide the pixel
DOUBLING = np.array([[2, 0, 1], [0, 2, 1], [0, 0, 1]])  # from a position to its index in `doubled`, once rounded down


@dataclass(frozen=True, eq=False)
class PosedImage:
    view: View
    motion: np.ndarray
    """4×4 from the reference camera to this one."""

    @property
    def grey(self) -> np.ndarray:
        return self.view.small

    @property
    def texture(self) -> np.ndarray:
        return self.view.texture

    def projection(self, camera: Camera) -> np.ndarray:
        """3×4 from a reference pixel's (column, row, 1, inverse depth) to its homogeneous position here."""
        projection = camera.matrix @ self.motion[:3]
        projection[:, :3] = projection[:, :3] @ np.linalg.inv(camera.matrix)
        return projection

    def difference(self, reference: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """H×W from the `reference` texture, for its pixels' 2×H×W positions here. NaN out of view."""
        warped = cv2.remap(self.texture, ends[0], ends[1], cv2.INTER_LINEAR, borderValue=(np.nan,))
        return np.minimum(np.abs(warped - reference), np.float32(MAX_DIFFERENCE))


def advantage(grey: np.ndarray, difference: np.ndarray, other: np.ndarray) -> np.ndarray:
    """By how much one H×W `difference` is less than the other around each pixel, where both are in view.

    A guided filter (He et al., 2010) keeps to the edges of the image.
    """
    gain, guide, window = filled(other - difference, 0), grey.astype(np.float32), (11, 11)
    mean, level = cv2.blur(guide, window), cv2.blur(gain, window)
    variance = cv2.blur(guide * guide, window) - mean * mean
    slope = (cv2.blur(guide * gain, window) - mean * level) / (variance + 200)
    return cv2.blur(slope, window) * guide + cv2.blur(level - slope * mean, window)


def filled(field: np.ndarray, value: float) -> np.ndarray:
    """A float32 field with `value` for NaN."""
    return cv2.patchNaNs(field.copy(), value)

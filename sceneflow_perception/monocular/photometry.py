"""How well a flow field explains two images."""

import cv2
import numpy as np

WINDOW = (7, 7)  # pixels
NOISE = 1.0  # grey levels; texture that is weaker cannot confirm a match
GOOD_MATCH = 0.5  # mismatch
MIN_NOISE = 0.7  # grey levels
PLAIN = 0.05  # share of an image that is taken to show nothing but noise


def detail(image: np.ndarray) -> np.ndarray:
    """A grey image as float32 less its local mean, so that a change of exposure matters little."""
    values = image.astype(np.float32)
    return values - cv2.GaussianBlur(values, (0, 0), 3)


def texture(image: np.ndarray, noise: float = NOISE) -> np.ndarray:
    """A grey image less its local mean, over its local contrast, so that shade counts as much as sunlight."""
    values = image.astype(np.float32)
    values -= cv2.GaussianBlur(values, (9, 9), 1.5)
    return values / (cv2.blur(np.abs(values), (5, 5)) + np.float32(noise))


def texture_of(grey: np.ndarray) -> np.ndarray:
    """With the noise that the image shows: a dim one has more."""
    grain = np.abs(cv2.Sobel(grey, cv2.CV_32F, 2, 2, scale=1 / 6))  # of noise, but hardly of edges (Immerkær, 1996)
    noise = max(MIN_NOISE, np.quantile(cv2.blur(grain, (9, 9))[::9, ::9], PLAIN))
    return texture(grey, float(noise))


class Comparison:
    """Two `detail` images."""

    def __init__(self, image: np.ndarray, next_image: np.ndarray) -> None:
        self.image, self.next_image = image, next_image
        self._energy = image * image + np.float32(NOISE**2)

    def mismatch(self, ends: np.ndarray) -> np.ndarray:
        """H×W, for each pixel's 2×H×W position in the next image.

        0 is a perfect match. 1 is what unrelated textures give, as do no texture and a position outside the image.
        """
        warped = cv2.remap(self.next_image, ends[0], ends[1], cv2.INTER_LINEAR)
        agreement = cv2.blur(self.image * warped, WINDOW)
        return 1 - 2 * agreement / cv2.blur(self._energy + warped * warped, WINDOW)

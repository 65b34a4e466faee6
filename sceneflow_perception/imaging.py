"""Operations on images and flow fields: scaling, sampling, tests of content, and classical optical flow."""

import cv2
import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry.camera import Camera

MIN_SIDE = 40  # pixels; an eighth of it must still hold a patch
EDGE = 8  # grey levels within 3×3 pixels, at a quarter of the size
MIN_CONTRAST = 0.002  # share of pixels on an edge, below which an image shows nothing to follow


def working_camera(camera: Camera, pixels: int) -> Camera:
    """The camera at the resolution where classical methods work: scaled down to `pixels` if it has more."""
    scale = min(1.0, (pixels / (camera.width * camera.height)) ** 0.5)
    working = camera if scale == 1 else camera.resized(round(camera.width * scale), round(camera.height * scale))
    if min(working.width, working.height) < MIN_SIDE:
        raise SceneFlowError(f"an image of {camera.width}x{camera.height} is too small: optical flow needs {MIN_SIDE}")
    return working


def grey(rgb: np.ndarray, camera: Camera | None = None) -> np.ndarray:
    """H×W uint8, at `camera`'s resolution if one is given."""
    image = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    if camera is None or image.shape == (camera.height, camera.width):
        return image
    while image.shape[1] >= 2 * camera.width and not (image.shape[0] % 2 or image.shape[1] % 2):
        image = _halved(image)
    method = cv2.INTER_LINEAR if image.shape[1] < 2 * camera.width else cv2.INTER_AREA  # the first skips no pixel yet
    return cv2.resize(image, (camera.width, camera.height), interpolation=method)


def is_blank(image: np.ndarray, *, reduced: bool = False) -> bool:
    """Whether a grey image holds nothing but sensor noise: a covered lens, a bare wall.

    A `reduced` one has been smoothed down to a quarter of its size already.
    """
    contrast = _contrast(image if reduced else _without_noise(image))
    return bool(np.count_nonzero(contrast > EDGE) < MIN_CONTRAST * contrast.size)


def is_repeat(image: np.ndarray, next_image: np.ndarray, *, reduced: bool = False) -> bool:
    """Whether two grey images differ by no more than noise, compression or a clock in a corner."""
    if not reduced:
        image, next_image = _without_noise(image), _without_noise(next_image)
    contrast = _contrast(image)
    changed = cv2.absdiff(image, next_image) > 5 + contrast // 10
    return bool(np.count_nonzero(changed) <= 0.01 * np.count_nonzero(contrast > EDGE))


def _without_noise(image: np.ndarray) -> np.ndarray:
    return _halved(_halved(image))


def _halved(image: np.ndarray) -> np.ndarray:
    """OpenCV averages areas many times faster for this one ratio."""
    height, width = (max(side // 2, 1) for side in image.shape)
    return cv2.resize(image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)


def _contrast(image: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))


def dense_flow(image: np.ndarray, next_image: np.ndarray, *, rough: bool = False) -> np.ndarray:
    """H×W×2 pixels between two grey images, by dense inverse search (Kroeger et al., 2016).

    A `rough` flow takes a third of the time, for callers that polish it.
    """
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    if rough:
        solver.setPatchStride(5)
        solver.setGradientDescentIterations(12)
        solver.setVariationalRefinementIterations(1)
    return solver.calc(image, next_image, None)  # type: ignore[call-overload]


def resize_flow(flow: np.ndarray, camera: Camera) -> np.ndarray:
    """The same motion on `camera`'s pixel grid."""
    height, width = flow.shape[:2]
    if (width, height) == (camera.width, camera.height):
        return flow
    scaled = cv2.multiply(flow, (camera.width / width, camera.height / height, 0, 0))  # type: ignore[call-overload]
    return cv2.resize(scaled, (camera.width, camera.height))


def at_pixels(field: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """An H×W×... field's values at the pixels nearest to N×2 finite positions."""
    columns = np.clip(np.rint(pixels[:, 0]), 0, field.shape[1] - 1).astype(np.intp)
    rows = np.clip(np.rint(pixels[:, 1]), 0, field.shape[0] - 1).astype(np.intp)
    return field[rows, columns]

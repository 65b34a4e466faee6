"""A camera's calibration, from CameraInfo, and the rectification that it describes."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import cv2
import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.imaging import at_pixels
from sceneflow_perception.stream.messages import Message, frame_name
from sceneflow_perception.stream.settings import without_transport

_FISHEYE_MODELS = ("equidistant", "fisheye", "kannala_brandt")
_PINHOLE_MODELS = ("plumb_bob", "rational_polynomial", "radtan", "")
_RECTIFIED = re.compile(r"(?<![a-z])(?<!not_)(?<!non_)(?<!un_)(rect(if(y|ied))?|undist(ort(ed|ion)?)?)(?![a-z])")
_KITTI_FRAME = re.compile(r"camera_(gray|color)_(left|right)")


@dataclass(frozen=True, eq=False)
class Calibration:
    """In pixels of the images as they are sent, that is after binning and cropping."""

    frame: str
    """The optical frame; empty to take the images'."""
    size: tuple[int, int] | None
    """Width and height; None to take the images'."""
    matrix: np.ndarray
    """3×3 K of the rectified camera."""
    rectification: np.ndarray
    """4×4 from `frame` to the rectified camera."""
    raw_matrix: np.ndarray | None = None
    """3×3 K of the images, if they are not rectified yet."""
    distortion: tuple[float, ...] = ()
    fisheye: bool = False
    projection: Callable[[np.ndarray], np.ndarray] | None = None
    """For a lens model that OpenCV lacks: from ...×3 unit rays to the ...×2 that `raw_matrix` takes to pixels."""
    alternative: "Calibration | None" = None
    """For images that are raw if this takes them for rectified, or the reverse, where only a name has told."""

    def resembles(self, other: "Calibration") -> bool:
        """Equal but for the breathing of a lens with autofocus, which is not worth starting afresh."""
        mine, theirs = self._numbers(), other._numbers()
        alike = (self.frame, self.size, self.fisheye, len(mine)) == (
            other.frame,
            other.size,
            other.fisheye,
            len(theirs),
        )
        return alike and bool(np.all(np.abs(mine - theirs) <= 1e-4 + 1e-3 * np.abs(theirs)))

    def _numbers(self) -> np.ndarray:
        raw = () if self.raw_matrix is None else self.raw_matrix.ravel()
        return np.concatenate([self.matrix.ravel(), self.rectification.ravel(), raw, self.distortion])


def names_rectified_images(topic: str) -> bool:
    """By whole words in the image's name or its folder's, since those above are a robot's or a place's."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", without_transport(topic)).lower()
    folder, name = ["", *words.split("/")][-2:]
    return bool(_RECTIFIED.search(name) or (_RECTIFIED.fullmatch if "raw" in name else _RECTIFIED.search)(folder))


def from_matrices(
    k: np.ndarray, d: np.ndarray, r: np.ndarray, p: np.ndarray, model: str, *, rectified: bool
) -> Calibration:
    """From CameraInfo's flat K, D, R and P. Those left at zero get their neutral values."""
    k, r, p, model = k.reshape(3, 3), r.reshape(3, 3), p.reshape(3, 4), model.strip().lower()
    if not (k.any() or p.any()):
        raise SceneFlowError("the calibration is empty (K and P are zero); calibrate the camera, or set `calibration`")
    if not p.any():
        p = np.column_stack([k, np.zeros(3)])
    matrix = np.array([[p[0, 0], 0, p[0, 2]], [0, p[1, 1], p[1, 2]], [0, 0, 1]])
    raw = k if k.any() and not rectified else matrix
    if not all(np.isfinite(part).all() for part in (k, d, r, p)) or min(p[0, 0], p[1, 1], raw[0, 0], raw[1, 1]) <= 1:
        raise SceneFlowError("the calibration needs finite values and focal lengths in pixels; calibrate the camera")
    rotation = as_rotation(r, "the calibration's R") if r.any() else np.eye(3)
    calibration = Calibration("", None, matrix, rigid.compose(rotation, np.linalg.solve(matrix, p[:, 3])))
    fisheye = model in _FISHEYE_MODELS and len(d) > 0  # even with zeros, its projection is not a pinhole's
    unchanged = not (d.any() or fisheye) and np.allclose(raw, matrix) and np.allclose(rotation, np.eye(3))
    if rectified or unchanged or not k.any():
        return calibration
    length = 4 if fisheye else 14
    if d[length:].any() or (d.any() and not fisheye and model not in _PINHOLE_MODELS):
        raise SceneFlowError(
            f"the distortion model {model!r} with {len(d)} coefficients is not supported; calibrate as plumb_bob,"
            " rational_polynomial or equidistant, or use rectified images"
        )
    distortion = (*d, *np.zeros(length))[:length]
    return replace(calibration, raw_matrix=raw, distortion=distortion, fisheye=fisheye)


def from_camera_info(info: Message, image_topic: str = "", rectify: str = "auto") -> Calibration:
    k, d, r, p = (np.array(values, np.float64) for values in (info.k, info.d, info.r, info.p))
    frame, roi = frame_name(info.header.frame_id), info.roi
    converted = bool(_KITTI_FRAME.fullmatch(frame)) and ("kitti" in image_topic or info.width > 3 * info.height)
    # Our own output keeps the frame's name, and has R and the baseline taken out already.
    converted &= bool(d.any()) or not np.array_equal(r, np.eye(3).ravel()) or abs(p[3]) > 0.01 * p[0]
    rectified = is_rectified(image_topic, rectify) or (converted and rectify == "auto")
    calibration = from_matrices(k, d, r, p, info.distortion_model, rectified=rectified)
    if converted and rectified:
        # kitti2bag and kitti2mcap send KITTI's R and P, although their TF already ends at the rectified camera,
        # short only of the millimetres that P holds beside the baseline.
        remainder = calibration.rectification[:3, 3] - [p[3] / calibration.matrix[0, 0], 0, 0]
        calibration = replace(calibration, rectification=rigid.compose(np.eye(3), remainder))
    across, down = max(1, int(info.binning_x)), max(1, int(info.binning_y))
    width, height = int(roi.width or info.width) // across, int(roi.height or info.height) // down
    # As image_geometry does it: K and P describe the whole sensor at full resolution.
    crop = np.array([[1 / across, 0, -int(roi.x_offset) / across], [0, 1 / down, -int(roi.y_offset) / down], [0, 0, 1]])
    return replace(
        calibration,
        frame=frame,
        size=(width, height) if width and height else None,
        matrix=crop @ calibration.matrix,
        raw_matrix=None if calibration.raw_matrix is None else crop @ calibration.raw_matrix,
    )


def with_alternative(calibration: Calibration, info: Message) -> Calibration:
    raw = calibration.raw_matrix is not None
    with suppress(SceneFlowError):  # a lens model that is not supported
        other = from_camera_info(info, rectify="never" if raw else "always")
        if raw or other.raw_matrix is not None:
            return replace(calibration, alternative=other)
    return calibration


def is_rectified(image_topic: str, rectify: str) -> bool:
    return rectify == "never" or (rectify == "auto" and names_rectified_images(image_topic))


def as_rotation(matrix: np.ndarray, what: str) -> np.ndarray:
    """The rotation nearest to a 3×3 that was typed with few digits."""
    if not np.isfinite(matrix).all() or np.abs(matrix @ matrix.T - np.eye(3)).max() > 0.02 or np.linalg.det(matrix) < 0:
        raise SceneFlowError(f"{what} is not a rotation: it scales, shears or mirrors; check its values")
    left, _, right = np.linalg.svd(matrix)
    nearest = left @ right
    return matrix if np.abs(nearest - matrix).max() < 1e-6 else nearest


class Rectifier:
    """Turns images of one size and calibration into those of a pinhole camera."""

    def __init__(self, calibration: Calibration, width: int, height: int) -> None:
        if calibration.size is not None and calibration.size != (width, height):
            raise SceneFlowError(
                f"the images are {width}x{height} but the calibration is for {'x'.join(map(str, calibration.size))};"
                " use the calibration of this resolution, or give its binning and ROI in CameraInfo"
            )
        (fx, _, cx), (_, fy, cy), _ = calibration.matrix.tolist()
        self.calibration = calibration
        self.camera = Camera(width, height, fx, fy, cx, cy)
        self.blind: np.ndarray | None = None
        """H×W bool: the pixels, if any, that lie outside the raw image."""
        self._maps: tuple[np.ndarray, np.ndarray] | None = None
        if calibration.raw_matrix is not None:
            build = cv2.fisheye.initUndistortRectifyMap if calibration.fisheye else cv2.initUndistortRectifyMap
            lens = calibration.raw_matrix, np.array(calibration.distortion), calibration.rectification[:3, :3].copy()
            if calibration.projection:
                rays = self.camera.lift(self.camera.pixel_grid(), np.ones((height, width), np.float32))
                plane = calibration.projection(rays / np.linalg.norm(rays, axis=-1, keepdims=True))
                columns, rows = cv2.split(cv2.transform(plane.astype(np.float32), calibration.raw_matrix[:2]))
            else:
                columns, rows = build(*lens, calibration.matrix, (width, height), cv2.CV_32FC1)
            self._maps = columns, rows
            blind = ~self.camera.contains(np.stack([columns, rows], -1))
            self.blind = blind if blind.any() else None

    def resembles(self, other: "Rectifier") -> bool:
        return self is other or (self.camera == other.camera and self.calibration.resembles(other.calibration))

    def sighted(self, points: np.ndarray) -> np.ndarray:
        """For N×3 points, False where one falls on a blind pixel."""
        sighted = np.ones(len(points), bool)
        if self.blind is not None:
            pixels = self.camera.project(points)
            inside = np.flatnonzero(self.camera.contains(pixels))
            sighted[inside] = ~at_pixels(self.blind, pixels.take(inside, 0))
        return sighted

    def __call__(self, image: np.ndarray) -> np.ndarray:
        if self._maps is None:
            return image
        # A black border would be a sharp edge that never moves.
        return cv2.remap(image, *self._maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

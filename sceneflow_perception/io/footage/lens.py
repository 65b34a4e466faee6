"""From stored frames to upright, rectified pictures of square pixels, and their camera."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.io.footage.source import MAX_SIZE, FootageOptions, FrameSource, Orientation, Size
from sceneflow_perception.stream.calibration import Calibration, Rectifier
from sceneflow_perception.stream.calibration_files import read_rig

_FIELDS_OF_VIEW = 5, 150  # degrees; wider lenses are far from a pinhole


class Lens:
    def __init__(self, path: Path, source: FrameSource, options: FootageOptions) -> None:
        self._orientation = upright = source.orientation
        square = round(source.size[0] * source.pixel_aspect), source.size[1]
        scale = min(1, (options.max_size or MAX_SIZE) / max(square))
        self.scaled_size: Size = max(1, round(square[0] * scale)), max(1, round(square[1] * scale))
        """What to scale the stored frames to."""
        self.shown_size, self.size = upright.size(square), upright.size(self.scaled_size)
        self.camera: Camera | None = None
        self._rectifier: Rectifier | None = None
        self._rectifies_first = False
        if options.calibration:
            calibration = _read(options.calibration, options.rectify)
            shown = self.shown_size, upright.size(source.size)
            calibrated = calibration.size or shown[1]
            # A phone that is held upright still stores, and may have been calibrated on, landscape frames.
            self._rectifies_first = calibrated not in shown
            if self._rectifies_first and calibrated not in (square, source.size):
                raise SceneFlowError(
                    f"{path} has frames of {shown[0][0]}x{shown[0][1]} but {options.calibration} is for"
                    f" {calibrated[0]}x{calibrated[1]}; use the calibration of this resolution"
                )
            size = self.scaled_size if self._rectifies_first else self.size
            self._rectifier = Rectifier(_resized(calibration, calibrated, size), *size)
            self.camera = _turned(self._rectifier.camera, upright if self._rectifies_first else Orientation())
        elif options.focal is not None or options.fov is not None:
            width, height = self.shown_size
            focal = _focal_length(options, width)
            self.camera = Camera(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2).resized(*self.size)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        if self._rectifier and self._rectifies_first:
            return self._orientation(self._rectifier(pixels))
        return self._rectifier(self._orientation(pixels)) if self._rectifier else self._orientation(pixels)


def _read(setting: str, rectify: str | None) -> Calibration:
    if (camera := read_rig(setting).camera("")) is None:
        raise SceneFlowError(f"{setting} holds only extrinsics; give the camera's intrinsics, --focal or --fov")
    return camera.rectified if rectify == "never" else camera.raw


def _focal_length(options: FootageOptions, width: int) -> float:
    least, most = _FIELDS_OF_VIEW
    fov = math.degrees(2 * math.atan2(width / 2, options.focal or 0)) if options.fov is None else options.fov
    if not least <= fov <= most:
        given = "--fov is" if options.focal is None else f"--focal {options.focal:g} gives a field of view of"
        unit = "degrees across the width" if options.focal is None else "pixels, not millimetres"
        raise SceneFlowError(
            f"{given} {fov:.3g} degrees, not {least} to {most}; give {unit}, or --calibration for a fisheye lens"
        )
    return options.focal or width / 2 / math.tan(math.radians(fov / 2))


def _resized(calibration: Calibration, size: Size, new_size: Size) -> Calibration:
    scaling = Camera(*size, 1, 1, 0, 0).resized(*new_size).matrix
    raw = None if calibration.raw_matrix is None else scaling @ calibration.raw_matrix
    return replace(calibration, size=new_size, matrix=scaling @ calibration.matrix, raw_matrix=raw)


def _turned(camera: Camera, orientation: Orientation) -> Camera:
    if orientation.transposed:
        camera = Camera(camera.height, camera.width, camera.fy, camera.fx, camera.cy, camera.cx)
    cx = camera.width - 1 - camera.cx if orientation.flips_x else camera.cx
    return replace(camera, cx=cx, cy=camera.height - 1 - camera.cy if orientation.flips_y else camera.cy)

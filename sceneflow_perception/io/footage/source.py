"""What videos and folders of images have in common."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from sceneflow_perception.errors import SceneFlowError

MAX_SIZE = 1920  # pixels; the estimators work at far fewer, so more would only make the outputs larger

Size = tuple[int, int]  # width and height
Note = Callable[[str], None]


@dataclass(frozen=True)
class FootageOptions:
    """What a video or a folder of images does not say itself. The command line's flags of these names explain them."""

    focal: float | None = None
    fov: float | None = None
    calibration: str | None = None
    fps: float | None = None
    max_size: int | None = None
    rectify: str | None = None
    thin: bool = False
    """Whether to give only the frames that one camera's estimator takes, about 0.1 s apart."""

    def __post_init__(self) -> None:
        if sum(value is not None for value in (self.focal, self.fov, self.calibration or None)) > 1:
            raise SceneFlowError("--focal, --fov and --calibration each describe the lens; keep one")
        if self.fps is not None and not 0.01 <= self.fps <= 4000:
            raise SceneFlowError(f"--fps must be between 0.01 and 4000, got {self.fps:g}")
        if self.max_size is not None and not 64 <= self.max_size < math.inf:
            raise SceneFlowError(f"--max-size must be at least 64, got {self.max_size}")

    @property
    def flags(self) -> list[str]:
        """Those given that make no sense for any other recording."""
        names = "focal", "fov", "fps", "max_size"
        return [f"--{name.replace('_', '-')}" for name in names if getattr(self, name) is not None]


class Orientation(NamedTuple):
    """From the stored pixels to the upright picture: a transposition, and then flips."""

    transposed: bool = False
    flips_x: bool = False
    flips_y: bool = False

    def size(self, size: Size) -> Size:
        """It is its own inverse."""
        return (size[1], size[0]) if self.transposed else size

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels.swapaxes(0, 1) if self.transposed else pixels
        return np.ascontiguousarray(pixels[:: -1 if self.flips_y else 1, :: -1 if self.flips_x else 1])


class FrameSource(Protocol):
    times_ns: list[int]
    """Of every frame, rising."""
    size: Size
    """As stored."""
    pixel_aspect: float
    """A stored pixel's width over its height."""
    orientation: Orientation

    def frames(self, indices: Sequence[int], size: Size) -> Iterator[tuple[int, np.ndarray]]:
        """Time and RGB or grey pixels, as stored but scaled to `size`. Those that cannot be read are noted."""

"""What a pair of images gives the search for movers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sceneflow_perception.monocular.lines import EpipolarLines, linear_field
from sceneflow_perception.monocular.photometry import Comparison
from sceneflow_perception.monocular.stereo.matching import Stereo
from sceneflow_perception.monocular.travel import Travel
from sceneflow_perception.monocular.view import View


@dataclass(frozen=True)
class Evidence:
    """Fields are at the views' small size, as in `lines`."""

    views: tuple[View, View]
    dt: float
    travel: Travel
    lines: EpipolarLines
    images: Comparison
    stereo: Stereo
    world: np.ndarray
    """The pixels that do not show the vehicle itself."""

    @cached_property
    def rough_mismatch(self) -> np.ndarray:
        return self.images.mismatch(self.stereo.rough_ends)

    @property
    def motion(self) -> np.ndarray:
        assert self.travel.motion is not None
        return self.travel.motion

    @cached_property
    def ground(self) -> np.ndarray:
        """Its inverse depth in the units of `lines`, negative above the horizon."""
        scale = 0 if self.travel.plane is None else np.linalg.norm(self.travel.plane) * self.travel.distance
        return self.below_horizon * np.float32(scale)

    @cached_property
    def below_horizon(self) -> np.ndarray:
        """The camera's height over the ground's depth; 0 without a ground."""
        plane = self.travel.plane
        down = np.zeros(3) if plane is None else plane / np.linalg.norm(plane)
        return linear_field(self.lines.camera, down[None])[0]

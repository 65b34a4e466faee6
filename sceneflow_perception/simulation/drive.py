"""A generated drive: its sensors' data and exact ground truth, for any frame in any order."""

import math
import weakref
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import torch
from tqdm import tqdm

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.frames import Frame, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.simulation.body import BODIES
from sceneflow_perception.simulation.indoor import Indoor
from sceneflow_perception.simulation.lidar import Sweep
from sceneflow_perception.simulation.lighting import Look
from sceneflow_perception.simulation.rig import LIDAR, Rig, indoor_rig
from sceneflow_perception.simulation.scenes import SCENES
from sceneflow_perception.simulation.threads import coarse_threads
from sceneflow_perception.simulation.view import Instant, PixelTruth, SensorView

START_NS = 1_700_000_000 * 10**9
MAX_SECONDS = 86_400


class Drive:
    """Frame `index` is at `index / rate` seconds. The same arguments always give the same drive.

    Sweeps are at whole indices, and an image can be at any. A `sensor` is one of `rig.camera_names`, or "lidar".
    """

    def __init__(
        self,
        seed: int = 0,
        rig: Rig | None = None,
        *,
        scene: str | Indoor = "street",
        look: Look | None = None,
        rate: float = 10.0,
        device: str = "cpu",
    ) -> None:
        if isinstance(scene, str) and scene not in SCENES:
            raise SceneFlowError(f"there is no scene called {scene!r}; choose from {', '.join(SCENES)}")
        if seed < 0:
            raise SceneFlowError(f"expected a seed of 0 or more, got {seed}")
        if not 1 <= rate <= 1000:
            raise SceneFlowError(f"expected a rate of 1 to 1000 frames a second, got {rate}")
        if rig and rig.sweep_time * rate > 1 + 1e-9:
            raise SceneFlowError(f"a sweep of {rig.sweep_time} s does not end before the next; lower it, or the rate")
        build = SCENES[scene] if isinstance(scene, str) else scene
        indoors = isinstance(build, Indoor)
        self.seed, self.rate, self.device = seed, rate, torch.device(device)
        self.rig = rig or (indoor_rig() if indoors else Rig())
        weather = Look.random(np.random.default_rng([seed, 0])) if seed else Look()
        self.look = look or (replace(weather, overcast=1.0) if indoors else weather)
        self.camera = self.rig.camera
        self.scene, self._scene_given = build(seed, self.rig), scene
        self.body = BODIES[self.rig.body](self.rig.camera_height) if self.rig.body else None
        # Without a reference cycle, a drive's frames are freed as soon as the drive is.
        self._instant = instant = lru_cache(maxsize=3)(partial(Instant, weakref.proxy(self)))
        self._views = lru_cache(3 * max(self.rig.cameras, 1))(lambda index, sensor: SensorView(instant(index), sensor))

    def __reduce__(self) -> tuple:
        """A drive travels to a data loader's workers as its arguments."""
        again = partial(Drive, scene=self._scene_given, look=self.look, rate=self.rate, device=str(self.device))
        return again, (self.seed, self.rig)

    def indices(self, frames: int) -> Iterable[int]:
        """The first frames' indices, with a progress bar on a terminal."""
        if not 2 <= frames <= MAX_SECONDS * self.rate:
            raise SceneFlowError(f"expected from 2 frames to 24 hours of them, got {frames}")
        return tqdm(range(frames), "Simulating", unit="frame", leave=False, disable=None)

    def image_indices(self, index: int) -> list[float]:
        """When the cameras fire, by the rig's rate and phase, from sweep `index` until just before the next."""
        if not self.rig.cameras:
            return []
        step, first = self.rate / (self.rig.camera_rate or self.rate), self.rig.camera_phase * self.rate
        numbers = range(max(math.floor((index - first) / step), 0), math.ceil((index + 1 - first) / step) + 1)
        return [at for number in numbers if index <= (at := round(first + number * step, 8)) < index + 1]

    def stamp_ns(self, index: float) -> int:
        return START_NS + round(index * 1e9 / self.rate)

    def vehicle_pose(self, index: float) -> np.ndarray:
        """4×4 from the vehicle, on the ground below the front camera, to the world, whose z is up."""
        if not 0 <= index <= MAX_SECONDS * self.rate:
            raise SceneFlowError(f"frame {index} is outside the drive, which runs from frame 0 for 24 hours")
        return self.scene.ego_pose(index / self.rate)

    def vehicle_twist(self, index: float) -> np.ndarray:
        """The vehicle's velocity in m/s and angular velocity in rad/s, in its own frame."""
        moment = 1e-4
        step = rigid.invert(self.vehicle_pose(index)) @ self.scene.ego_pose(index / self.rate + moment)
        return np.array([*step[:3, 3], step[2, 1], step[0, 2], step[1, 0]]) / moment

    def pose(self, index: float, sensor: str | None = None) -> np.ndarray:
        """4×4 from a camera's optical frame, or from the LiDAR's, to the world."""
        return self.vehicle_pose(index) @ self.rig.to_vehicle(sensor)

    @coarse_threads()
    def frame(self, index: float, sensor: str | None = None) -> Frame:
        """A camera's image, the whole sweep in its frame, and its pose. Between sweeps it has no points."""
        return self._view(index, sensor).frame

    @coarse_threads()
    def image(self, index: float, camera: str | None = None) -> np.ndarray:
        return self._camera_view(index, camera).image

    @coarse_threads()
    def right_image(self, index: float) -> np.ndarray:
        return self._camera_view(index).right_image()

    @coarse_threads()
    def sweep(self, index: int) -> Sweep:
        self.vehicle_pose(index)  # checks the index
        return self._instant(index).sweep

    @coarse_threads()
    def truth(self, index: int, coverage: str = "camera", sensor: str | None = None) -> SceneFlow:
        """What a perfect estimator gives for frames `index` and `index + 1`. The LiDAR's view is the whole sweep."""
        if coverage not in ("camera", "sweep"):
            raise SceneFlowError(f"expected a coverage of camera or sweep, got {coverage!r}")
        return self._view(index, sensor).truth(coverage == "sweep")

    @coarse_threads()
    def pixel_truth(self, index: float, camera: str | None = None) -> PixelTruth:
        return self._camera_view(index, camera).pixel_truth

    @coarse_threads()
    def occluded(self, index: float, camera: str | None = None) -> np.ndarray:
        """H×W bool: whether each pixel's point is hidden, or out of view, one frame later."""
        return self._camera_view(index, camera).hidden(in_next_frame=True, in_right_image=False)

    @coarse_threads()
    def stereo_occluded(self, index: float, in_next_frame: bool = False) -> np.ndarray:
        """Like `occluded`, for the right image of this frame or the next."""
        return self._camera_view(index).hidden(in_next_frame, in_right_image=True)

    def _view(self, index: float, sensor: str | None) -> SensorView:
        self.vehicle_pose(index)  # checks the index
        return self._views(index, self.rig.sensor(sensor))

    def _camera_view(self, index: float, camera: str | None = None) -> SensorView:
        if self.rig.sensor(camera) == LIDAR:
            raise SceneFlowError("the LiDAR has no image; use a rig with a camera")
        return self._view(index, camera)

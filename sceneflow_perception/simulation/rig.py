"""The simulated sensors and where they are mounted. The defaults are close to KITTI's."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from sceneflow_perception.errors import SceneFlowError, check_point_count
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.simulation.body import BODIES
from sceneflow_perception.simulation.parts import placement

KITTI_CAMERA = Camera(1242, 375, 721.5, 721.5, 609.6, 172.9)
LIDAR = "lidar"
CAMERA_YAWS = {"front": 0, "back": 180, "front_left": 60, "front_right": -60, "back_left": 120, "back_right": -120}
_OPTICAL_AXES = rigid.compose(np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]]), np.zeros(3))


def scaled_camera(width: int, height: int) -> Camera:
    """A camera of another size with square pixels, and KITTI's horizontal field of view."""
    resized = KITTI_CAMERA.resized(width, height)
    return Camera(width, height, resized.fx, resized.fx, resized.cx, resized.cy)


@dataclass(frozen=True)
class Rig:
    """Cameras and a spinning LiDAR. Lengths are metres, angles degrees, and angle triples roll, pitch, yaw."""

    camera: Camera = KITTI_CAMERA
    baseline: float = 0.54
    camera_height: float = 1.65
    camera_angles: tuple[float, float, float] = (0.0, 0.0, 0.0)
    image_noise: float = 1.0
    """Standard deviation in grey levels."""
    blur: float = 0.4
    """Standard deviation of the lens's blur in pixels."""
    beams: int = 64
    columns: int = 2048
    """Firings in one revolution."""
    lidar_view: float = 360.0
    """The azimuths, centred on its x axis, from which it reports returns."""
    elevations: tuple[float, float] = (-24.8, 2.0)
    lidar_position: tuple[float, float, float] = (-0.27, 0.0, 0.08)
    """Forward, left and up from the left camera."""
    lidar_angles: tuple[float, float, float] = (0.0, 0.0, 0.0)
    range_noise: float = 0.02
    max_range: float = 100.0
    sweep_time: float = 0.0
    """Seconds that a revolution takes; 0 takes it at one instant."""
    sweep_start: float = 0.0
    """Seconds from a sweep's stamp to its first firing: `-sweep_time` for a driver that stamps the end."""
    cameras: int = 1
    """The first so many of CAMERA_YAWS. Each is the front one, turned about the vertical through the LiDAR."""
    camera_rate: float | None = None
    """Images a second, if not one for each sweep."""
    camera_phase: float = 0.0
    """Seconds from the first sweep's stamp to the first image."""
    body: str | None = None
    """One of BODIES, for the sensors to see."""

    def __post_init__(self) -> None:
        if not 16 <= self.beams <= 128:
            raise SceneFlowError(f"expected a LiDAR of 16 to 128 beams, got {self.beams}")
        check_point_count(self.beams * self.columns)
        for name in ("baseline", "camera_height", "columns", "lidar_view", "max_range"):
            if not 0 < getattr(self, name) < math.inf:
                raise SceneFlowError(f"expected a positive {name}, got {getattr(self, name)}")
        for name in ("image_noise", "blur", "range_noise"):
            if not 0 <= getattr(self, name) <= 100:
                raise SceneFlowError(f"expected {name} to be from 0 to 100, got {getattr(self, name)}")
        if not np.isfinite([*self.camera_angles, *self.elevations, *self.lidar_position, *self.lidar_angles]).all():
            raise SceneFlowError("expected finite numbers for the sensors' positions and angles")
        for name, low, high in (("sweep_time", 0, 0.5), ("sweep_start", -0.5, 0.5), ("camera_phase", 0, 1)):
            if not low <= getattr(self, name) <= high:
                raise SceneFlowError(f"expected a {name} of {low} to {high} seconds, got {getattr(self, name)}")
        if self.camera_rate is not None and not 1 <= self.camera_rate <= 1000:
            raise SceneFlowError(f"expected a camera_rate of 1 to 1000 images a second, got {self.camera_rate}")
        if self.cameras not in range(len(CAMERA_YAWS) + 1):
            raise SceneFlowError(f"expected 0 to {len(CAMERA_YAWS)} cameras, got {self.cameras}")
        if self.body not in (None, *BODIES):
            raise SceneFlowError(f"there is no body called {self.body!r}; choose from {', '.join(BODIES)}")

    @classmethod
    def random(cls, seed: int, width: int = KITTI_CAMERA.width, height: int = KITTI_CAMERA.height) -> "Rig":
        """Sensors for training: any common focal length, extrinsics, LiDAR and image quality."""
        rng = np.random.default_rng([seed, 9])
        focal = width / 2 / math.tan(math.radians(rng.uniform(55, 100)) / 2)
        beams, layouts = int(rng.choice([16, 32, 64, 64, 128])), [(-24.8, 2.0), (-15.0, 15.0), (-22.5, 22.5), (-25, 15)]
        return cls(
            camera=Camera(
                width, height, focal, focal, width * rng.uniform(0.47, 0.53), height * rng.uniform(0.4, 0.52)
            ),
            baseline=rng.uniform(0.3, 0.6),
            camera_height=rng.uniform(1.2, 2.1),
            camera_angles=tuple(rng.normal(0, (0.7, 1.5, 2)).tolist()),
            image_noise=rng.uniform(0.3, 4),
            blur=rng.uniform(0.2, 1),
            beams=beams,
            columns=int(rng.choice([1024, 1800, 2048])),
            elevations=layouts[1 if beams == 16 else rng.integers(4)],
            lidar_position=tuple(rng.uniform((-0.9, -0.3, 0), (0.1, 0.3, 0.45)).tolist()),
            lidar_angles=tuple(rng.normal(0, (1, 1.5, 4)).tolist()),
            range_noise=rng.uniform(0.005, 0.04),
        )

    @property
    def camera_to_vehicle(self) -> np.ndarray:
        """4×4 from the left camera's optical frame."""
        return _mount(self.camera_angles, np.array([0, 0, self.camera_height])) @ _OPTICAL_AXES

    @property
    def right_to_camera(self) -> np.ndarray:
        return rigid.compose(np.eye(3), np.array([self.baseline, 0, 0]))

    @property
    def lidar_to_vehicle(self) -> np.ndarray:
        return _mount(self.lidar_angles, np.add(self.lidar_position, (0, 0, self.camera_height)))

    @property
    def lidar_to_camera(self) -> np.ndarray:
        return rigid.invert(self.camera_to_vehicle) @ self.lidar_to_vehicle

    @property
    def camera_names(self) -> list[str]:
        return list(CAMERA_YAWS)[: self.cameras]

    def sensor(self, name: str | None = None) -> str:
        """A checked name of a camera, or LIDAR. By default the front camera's, if there is one."""
        names = [*self.camera_names, LIDAR]
        if name not in (None, *names):
            raise SceneFlowError(f"the rig has no sensor called {name!r}; choose from {', '.join(names)}")
        return name or names[0]

    def to_vehicle(self, sensor: str | None = None) -> np.ndarray:
        """4×4 from a camera's optical frame, or from the LiDAR's."""
        if (sensor := self.sensor(sensor)) == LIDAR:
            return self.lidar_to_vehicle
        x, y, _ = self.lidar_position
        return placement(x, y, 0, math.radians(CAMERA_YAWS[sensor])) @ placement(-x, -y) @ self.camera_to_vehicle

    def lidar_to(self, sensor: str | None = None) -> np.ndarray:
        return rigid.invert(self.to_vehicle(sensor)) @ self.lidar_to_vehicle

    def lidar_rays(self) -> np.ndarray:
        """beams×columns×3 float32 unit vectors in the LiDAR's frame, the top beam first."""
        elevation = np.radians(np.linspace(*self.elevations[::-1], self.beams))[:, None]
        azimuth = np.linspace(-np.pi, np.pi, self.columns, endpoint=False)
        x, y = np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth)
        return np.stack([x, y, np.broadcast_to(np.sin(elevation), x.shape)], 2, dtype=np.float32)

    def develop(self, radiance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """H×W×3 float32 linear radiance to the uint8 image that the lens and the sensor make of it."""
        if self.blur:
            radiance = cv2.GaussianBlur(radiance, (0, 0), self.blur)
        # Highlights roll off before they clip. In place, because these arrays are large.
        grey = np.square(radiance).clip(1e-12)
        grey /= 0.5 * grey + 0.83
        np.power(grey, 0.5 / 2.2, out=grey)
        grey *= 255
        if self.image_noise:
            grey += self.image_noise * rng.standard_normal(grey.shape, np.float32)
        return np.rint(grey, out=grey).clip(0, 255, out=grey).astype(np.uint8)


def things_rig(width: int = 960, height: int = 540) -> Rig:
    """FlyingThings3D's cameras. The layout fixes the focal length, so a smaller image has a narrower view."""
    return Rig(Camera(width, height, 1050.0, 1050.0, (width - 1) / 2, (height - 1) / 2), baseline=1.0)


def indoor_rig(width: int = 640, height: int = 400) -> Rig:
    """A knee-high robot's. Its LiDAR's range is too short to reach a hall from the middle of a corridor."""
    return Rig(
        scaled_camera(width, height),
        baseline=0.12,
        camera_height=0.5,
        beams=32,
        columns=1024,
        elevations=(-22.5, 22.5),
        lidar_position=(-0.15, 0.0, 0.05),
        range_noise=0.01,
        max_range=20.0,
    )


def _mount(angles: tuple[float, float, float], position: np.ndarray) -> np.ndarray:
    roll, pitch, yaw = (rigid.from_vectors(axis, np.zeros(3)) for axis in np.diag(np.radians(angles)))
    return rigid.compose((yaw @ pitch @ roll)[:3, :3], position)

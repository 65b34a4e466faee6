"""A generated drive: its sensors' data and exact ground truth, for any frame in any order."""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.frames import MOVING_SPEED, Frame, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.simulation.lighting import Look
from sceneflow_perception.simulation.parts import Parts
from sceneflow_perception.simulation.raycast import Caster, Hits, gather
from sceneflow_perception.simulation.renderer import LitScene, pixel_rays
from sceneflow_perception.simulation.rig import Rig
from sceneflow_perception.simulation.scenes import SCENES
from sceneflow_perception.simulation.threads import coarse_threads

START_NS = 1_700_000_000 * 10**9
MAX_SECONDS = 86_400


@dataclass(frozen=True, eq=False)
class Sweep:
    """The returns of one revolution of the LiDAR, taken at one instant, in the order of `Frame.points`."""

    points: np.ndarray
    """N×3 float32 in the LiDAR's frame."""
    intensity: np.ndarray
    """N float32 from 0 to 1."""
    ring: np.ndarray
    """N uint16; 0 is the lowest beam."""
    instance: np.ndarray
    """N int32."""


@dataclass(frozen=True, eq=False)
class PixelTruth:
    """What is at the centre of each pixel of the left image, and where it is in the next frame."""

    depth: np.ndarray
    """H×W float32 metres along z; infinite in the sky."""
    optical_flow: np.ndarray
    """H×W×2 float32; NaN only where the point ends up behind the camera."""
    displacement: np.ndarray
    """H×W×3 float32 metres, ego-motion included; NaN in the sky."""
    moving: np.ndarray
    """H×W bool."""
    instance: np.ndarray
    """H×W int32: the same for one vehicle, person or object throughout a drive, and 0 for scenery."""


class Drive:
    """Frame `index` is at `index / rate` seconds. The same arguments always give the same drive."""

    def __init__(
        self,
        seed: int = 0,
        rig: Rig | None = None,
        *,
        scene: str = "street",
        look: Look | None = None,
        rate: float = 10.0,
        device: str = "cpu",
    ) -> None:
        if scene not in SCENES:
            raise SceneFlowError(f"there is no scene called {scene!r}; choose from {', '.join(SCENES)}")
        if seed < 0:
            raise SceneFlowError(f"expected a seed of 0 or more, got {seed}")
        if not 1 <= rate <= 1000:
            raise SceneFlowError(f"expected a rate of 1 to 1000 frames a second, got {rate}")
        self.seed, self.rig, self.rate, self.device = seed, rig or Rig(), rate, torch.device(device)
        self.look = look or (Look.random(np.random.default_rng([seed, 0])) if seed else Look())
        self.camera = self.rig.camera
        self.scene = SCENES[scene](seed, self.rig)
        self._scene_name = scene
        # Without a reference cycle, a drive's frames are freed as soon as the drive is.
        self._instant = lru_cache(maxsize=3)(partial(_Instant, weakref.proxy(self)))

    def __reduce__(self) -> tuple:
        """A drive travels to a data loader's workers as its arguments."""
        again = partial(Drive, scene=self._scene_name, look=self.look, rate=self.rate, device=str(self.device))
        return again, (self.seed, self.rig)

    def indices(self, frames: int) -> Iterable[int]:
        """The first frames' indices, with a progress bar on a terminal."""
        if not 2 <= frames <= MAX_SECONDS * self.rate:
            raise SceneFlowError(f"expected from 2 frames to 24 hours of them, got {frames}")
        return tqdm(range(frames), "Simulating", unit="frame", leave=False, disable=None)

    def stamp_ns(self, index: int) -> int:
        return START_NS + round(index * 1e9 / self.rate)

    def vehicle_pose(self, index: int) -> np.ndarray:
        """4×4 from the vehicle, on the road below the left camera, to the world, whose z is up."""
        if not 0 <= index <= MAX_SECONDS * self.rate:
            raise SceneFlowError(f"frame {index} is outside the drive, which runs from frame 0 for 24 hours")
        return self.scene.ego_pose(index / self.rate)

    def vehicle_twist(self, index: int) -> np.ndarray:
        """The vehicle's velocity in m/s and angular velocity in rad/s, in its own frame."""
        moment = 1e-4
        step = rigid.invert(self.vehicle_pose(index)) @ self.scene.ego_pose(index / self.rate + moment)
        return np.array([*step[:3, 3], step[2, 1], step[0, 2], step[1, 0]]) / moment

    def pose(self, index: int) -> np.ndarray:
        """4×4 from the left camera's optical frame to the world."""
        return self.vehicle_pose(index) @ self.rig.camera_to_vehicle

    @coarse_threads()
    def frame(self, index: int) -> Frame:
        """The left image, the whole sweep in the camera's frame, and the pose."""
        return self._instant(index).frame

    @coarse_threads()
    def image(self, index: int) -> np.ndarray:
        return self._instant(index).image

    @coarse_threads()
    def right_image(self, index: int) -> np.ndarray:
        return self._instant(index).right_image()

    @coarse_threads()
    def sweep(self, index: int) -> Sweep:
        return self._instant(index).sweep

    @coarse_threads()
    def truth(self, index: int) -> SceneFlow:
        """What a perfect estimator gives for frames `index` and `index + 1`, with `depth`."""
        return self._instant(index).truth

    @coarse_threads()
    def pixel_truth(self, index: int) -> PixelTruth:
        return self._instant(index).pixel_truth

    @coarse_threads()
    def occluded(self, index: int) -> np.ndarray:
        """H×W bool: whether each pixel's point is hidden, or out of view, in the next left image."""
        return self._instant(index).hidden(in_next_frame=True, in_right_image=False)

    @coarse_threads()
    def stereo_occluded(self, index: int, in_next_frame: bool = False) -> np.ndarray:
        """Like `occluded`, for the right image of this frame or the next."""
        return self._instant(index).hidden(in_next_frame, in_right_image=True)


class _Instant:
    """One frame of a drive. Each product is computed when it is first asked for."""

    def __init__(self, drive: Drive, index: int) -> None:
        self.drive, self.index = drive, index
        self.rig, self.camera, self.device = drive.rig, drive.camera, drive.device
        self.pose = drive.pose(index)
        self.posed = drive.scene.cast(index / drive.rate)
        self.parts = self.posed(index / drive.rate)
        self.rays = pixel_rays(self.camera, self.device)

    def rng(self, sensor: int) -> np.random.Generator:
        return np.random.default_rng([self.drive.seed, 10, self.index, sensor])

    def look_from(self, pose: np.ndarray) -> tuple[Caster, Hits]:
        caster = Caster(self.parts, rigid.invert(pose), self.device)
        return caster, caster.cast_grid(self.rays)

    @cached_property
    def view(self) -> tuple[Caster, Hits]:
        return self.look_from(self.pose)

    @cached_property
    def stage(self) -> LitScene:
        return LitScene(self.parts, self.drive.look, self.camera, self.pose, self.device)

    @cached_property
    def image(self) -> np.ndarray:
        return self.develop(self.stage.photograph(self.pose, *self.view), sensor=0)

    def right_image(self) -> np.ndarray:
        pose = self.pose @ self.rig.right_to_camera
        return self.develop(self.stage.photograph(pose, *self.look_from(pose)), sensor=1)

    def develop(self, radiance: Tensor, sensor: int) -> np.ndarray:
        exposed = (radiance * self.drive.look.exposure).permute(1, 2, 0).contiguous()
        return self.rig.develop(exposed.cpu().numpy(), self.rng(sensor))

    @cached_property
    def returns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The LiDAR's points, and the part and the firing of each."""
        rays = self.rig.lidar_rays()
        caster = Caster(self.parts, rigid.invert(self.pose @ self.rig.lidar_to_camera), self.device)
        hits = caster.cast_grid(torch.as_tensor(rays, device=self.device), tile=(4, 32))
        ranges = hits.distance.cpu().numpy()
        firing = np.flatnonzero(ranges <= self.rig.max_range)
        measured = ranges[firing] + self.rng(2).standard_normal(len(firing), np.float32) * self.rig.range_noise
        return rays.reshape(-1, 3)[firing] * measured[:, None], hits.part.cpu().numpy()[firing], firing

    @cached_property
    def sweep(self) -> Sweep:
        points, part, firing = self.returns
        intensity = self.parts.colour.mean(1).clip(0, 1).astype(np.float32)[part]
        ring = (self.rig.beams - 1 - firing // self.rig.columns).astype(np.uint16)
        return Sweep(points, intensity, ring, self.parts.instance[part].astype(np.int32))

    @cached_property
    def points(self) -> np.ndarray:
        # In torch: a product this large wakes NumPy's threads, which then spin on the cores that the renderer needs.
        mount = torch.as_tensor(self.rig.lidar_to_camera, dtype=torch.float32)
        return torch.addmm(mount[:3, 3], torch.as_tensor(self.returns[0]), mount[:3, :3].T).numpy()

    @cached_property
    def frame(self) -> Frame:
        return Frame(self.drive.stamp_ns(self.index), self.image, self.points, self.pose)

    @cached_property
    def next_parts(self) -> Parts:
        return self.posed((self.index + 1) / self.drive.rate)

    @cached_property
    def ego_motion(self) -> np.ndarray:
        return rigid.invert(self.drive.pose(self.index + 1)) @ self.pose

    @cached_property
    def part_motions(self) -> Tensor:
        """12×P: the 3×4 matrix that takes a point of each part to its own travel, in this camera's frame."""
        to_camera, before, after = rigid.invert(self.pose), self.parts.pose, self.next_parts.pose
        moves = (before != after).any((1, 2))
        motions = np.zeros_like(before)
        motions[moves] = to_camera @ after[moves] @ np.linalg.inv(to_camera @ before[moves]) - np.eye(4)
        return self.rays.new_tensor(motions[:, :3].reshape(-1, 12).T.copy())

    def follow(self, points: Tensor, part: Tensor) -> tuple[Tensor, Tensor]:
        """The 3×N displacements of 3×N points on parts, and whether each is moving."""
        rows = self.part_motions.any(0)[part].nonzero()[:, 0]  # most points are scenery
        motion = gather(self.part_motions, part[rows]).view(3, 4, len(rows))
        travel = torch.zeros_like(points)
        travel[:, rows] = (motion[:, :3] * points[:, rows]).sum(1) + motion[:, 3]
        ego = points.new_tensor(self.ego_motion - np.eye(4))
        displacement = travel + ego[:3, :3] @ (points + travel) + ego[:3, 3:]
        return displacement, travel.square().sum(0) > (MOVING_SPEED / self.drive.rate) ** 2

    @cached_property
    def pixel_motion(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For the pixels: 3×N points, 3×N displacements, N moving, N sky. The sky is a very distant, static point."""
        hits = self.view[1]
        sky = hits.distance.isinf()
        points = self.rays.view(-1, 3).T.contiguous() * hits.distance.clamp(max=1e9)
        displacement, moving = self.follow(points, hits.part)
        still = points.new_tensor(self.ego_motion[:3, :3] - np.eye(3)) @ points
        return points, torch.where(sky, still, displacement), moving & ~sky, sky

    def as_image(self, values: Tensor) -> np.ndarray:
        """N or C×N values to H×W or H×W×C."""
        return values.t().contiguous().view(*self.rays.shape[:2], *values.shape[:-1]).cpu().numpy()

    @cached_property
    def pixel_truth(self) -> PixelTruth:
        hits, (points, displacement, moving, sky) = self.view[1], self.pixel_motion
        instance = torch.as_tensor(self.parts.instance, dtype=torch.int32, device=self.device)[hits.part]
        return PixelTruth(
            depth=self.as_image(hits.distance),
            optical_flow=self.camera.project(self.as_image(points + displacement)) - self.camera.pixel_grid(),
            displacement=self.as_image(displacement.masked_fill(sky, torch.nan)),
            moving=self.as_image(moving),
            instance=self.as_image(instance.masked_fill(sky, 0)),
        )

    @cached_property
    def truth(self) -> SceneFlow:
        in_view = self.camera.sees(self.points)
        points, part = self.points[in_view], torch.as_tensor(self.returns[1][in_view], device=self.device)
        displacement, moving = self.follow(self.rays.new_tensor(points.T), part)
        stamp_ns = self.drive.stamp_ns(self.index)
        return SceneFlow(
            stamp_ns=stamp_ns,
            dt=(self.drive.stamp_ns(self.index + 1) - stamp_ns) / 1e9,
            optical_flow=self.pixel_truth.optical_flow,
            points=points,
            displacement=displacement.T.contiguous().cpu().numpy(),
            moving=moving.cpu().numpy(),
            moving_mask=self.pixel_truth.moving.astype(np.uint8),
            ego_motion=self.ego_motion,
            ego_covariance=np.zeros((6, 6)),
            depth=self.pixel_truth.depth,
            scale_source="ground truth",
        )

    def hidden(self, in_next_frame: bool, in_right_image: bool) -> np.ndarray:
        """Casts a ray from the other camera to each pixel's point, so no depth map is interpolated."""
        points, displacement, _, _ = self.pixel_motion
        parts, pose = self.parts, self.pose
        if in_next_frame:
            points, parts, pose = points + displacement, self.next_parts, self.drive.pose(self.index + 1)
        if in_right_image:
            points, pose = points - points.new_tensor([[self.rig.baseline], [0], [0]]), pose @ self.rig.right_to_camera
        distance = points.square().sum(0).sqrt()
        rays = (points / distance).T.reshape(self.rays.shape)
        blocked = Caster(parts, rigid.invert(pose), self.device).cast_grid(rays).distance < distance * 0.999
        return self.as_image(blocked) | ~self.camera.sees(self.as_image(points))

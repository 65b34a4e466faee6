"""One instant of a drive, and each sensor's view of it. Each product is computed when it is first asked for."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from sceneflow_perception.frames import UNKNOWN, Frame, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.settings.options import MOVING_SPEED
from sceneflow_perception.simulation.body import BODY
from sceneflow_perception.simulation.lidar import Sweep, cast_sweep
from sceneflow_perception.simulation.parts import Parts
from sceneflow_perception.simulation.raycast import Caster, Hits, gather
from sceneflow_perception.simulation.renderer import LitScene, pixel_rays
from sceneflow_perception.simulation.rig import CAMERA_YAWS, LIDAR

if TYPE_CHECKING:
    from sceneflow_perception.simulation.drive import Drive


@dataclass(frozen=True, eq=False)
class PixelTruth:
    """What is at the centre of each pixel of an image, and where it is in the next frame."""

    depth: np.ndarray
    """H×W float32 metres along z; infinite in the sky."""
    optical_flow: np.ndarray
    """H×W×2 float32; NaN only where the point ends up behind the camera."""
    displacement: np.ndarray
    """H×W×3 float32 metres, ego-motion included; NaN in the sky."""
    moving: np.ndarray
    """H×W bool."""
    instance: np.ndarray
    """H×W int32: the same for one vehicle, person or object throughout a drive, 0 for scenery, or BODY."""


class Instant:
    """What all sensors share: the parts, and the sweep."""

    def __init__(self, drive: "Drive", index: float) -> None:
        self.drive, self.index, self.time = drive, index, index / drive.rate
        self.posed = drive.scene.cast(self.time)
        self.parts = self.parts_at(self.time)

    def parts_at(self, time: float) -> Parts:
        parts, body = self.posed(time), self.drive.body
        return Parts.join([parts, body.moved(self.drive.scene.ego_pose(time))]) if body else parts

    def rng(self, sensor: int) -> np.random.Generator:
        between = [round(self.index % 1 * 1e9)] if self.index % 1 else []
        return np.random.default_rng([self.drive.seed, 10, int(self.index), sensor, *between])

    @cached_property
    def next_parts(self) -> Parts:
        return self.parts_at((self.index + 1) / self.drive.rate)

    @cached_property
    def sweep(self) -> Sweep:
        drive, rig = self.drive, self.drive.rig
        return cast_sweep(
            rig,
            self.parts,
            lambda delay: self.parts_at(self.time + delay),
            lambda delay: drive.scene.ego_pose(self.time + delay) @ rig.camera_to_vehicle @ rig.lidar_to_camera,
            self.rng(2),
            drive.device,
        )


class SensorView:
    """An instant in the frame of one camera, or of the LiDAR."""

    def __init__(self, instant: Instant, sensor: str) -> None:
        self.instant, self.sensor, self.parts = instant, sensor, instant.parts
        self.drive, self.index = instant.drive, instant.index
        self.rig, self.camera, self.device = self.drive.rig, self.drive.camera, self.drive.device
        self.pose = self.drive.pose(self.index, sensor)
        self.rays = pixel_rays(self.camera, self.device)
        self.is_body = torch.as_tensor(self.parts.instance == BODY, device=self.device)

    def look_from(self, pose: np.ndarray) -> tuple[Caster, Hits]:
        caster = Caster(self.parts, rigid.invert(pose), self.device)
        return caster, caster.cast_grid(self.rays)

    @cached_property
    def seen(self) -> tuple[Caster, Hits]:
        return self.look_from(self.pose)

    @cached_property
    def stage(self) -> LitScene:
        return LitScene(self.parts, self.drive.look, self.camera, self.pose, self.device)

    @cached_property
    def image(self) -> np.ndarray:
        return self.develop(self.stage.photograph(self.pose, *self.seen), right=False)

    def right_image(self) -> np.ndarray:
        pose = self.pose @ self.rig.right_to_camera
        return self.develop(self.stage.photograph(pose, *self.look_from(pose)), right=True)

    def develop(self, radiance: Tensor, right: bool) -> np.ndarray:
        exposed = (radiance * self.drive.look.exposure).permute(1, 2, 0).contiguous()
        rng = self.instant.rng(3 * list(CAMERA_YAWS).index(self.sensor) + right)
        return self.rig.develop(exposed.cpu().numpy(), rng)

    def from_lidar(self, points: np.ndarray) -> np.ndarray:
        if self.sensor == LIDAR:
            return points
        # In torch: a product this large wakes NumPy's threads, which then spin on the cores that the renderer needs.
        mount = torch.as_tensor(self.rig.lidar_to(self.sensor), dtype=torch.float32)
        return torch.addmm(mount[:3, 3], torch.as_tensor(points), mount[:3, :3].T).numpy()

    @cached_property
    def frame(self) -> Frame:
        stamp_ns, image = self.drive.stamp_ns(self.index), None if self.sensor == LIDAR else self.image
        if self.index % 1 and self.sensor != LIDAR:
            return Frame(stamp_ns, image, pose=self.pose)
        sweep = self.instant.sweep
        return Frame(stamp_ns, image, self.from_lidar(sweep.points), self.pose, sweep.times)

    @cached_property
    def ego_motion(self) -> np.ndarray:
        return rigid.invert(self.drive.pose(self.index + 1, self.sensor)) @ self.pose

    @cached_property
    def part_motions(self) -> Tensor:
        """12×P: the 3×4 matrix that takes a point of each part to its own travel, in this camera's frame."""
        to_camera, before, after = rigid.invert(self.pose), self.parts.pose, self.instant.next_parts.pose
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
        return displacement, (travel.square().sum(0) > (MOVING_SPEED / self.drive.rate) ** 2) & ~self.is_body[part]

    @cached_property
    def pixel_motion(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For the pixels: 3×N points, 3×N displacements, N moving, N sky. The sky is a very distant, static point."""
        hits = self.seen[1]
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
        hits, (points, displacement, moving, sky) = self.seen[1], self.pixel_motion
        instance = torch.as_tensor(self.parts.instance, dtype=torch.int32, device=self.device)[hits.part]
        return PixelTruth(
            depth=self.as_image(hits.distance),
            optical_flow=self.camera.project(self.as_image(points + displacement)) - self.camera.pixel_grid(),
            displacement=self.as_image(displacement.masked_fill(sky, torch.nan)),
            moving=self.as_image(moving),
            instance=self.as_image(instance.masked_fill(sky, 0)),
        )

    def truth(self, whole_sweep: bool) -> SceneFlow:
        sweep, pixels = self.instant.sweep, None if self.sensor == LIDAR else self.pixel_truth
        points = self.from_lidar(sweep.points_at_stamp)
        rows = np.flatnonzero(self.camera.sees(points)) if pixels and not whole_sweep else np.arange(len(points))
        points, part = points[rows], torch.as_tensor(sweep.part[rows], device=self.device)
        displacement, moving = self.follow(self.rays.new_tensor(points.T), part)
        stamp_ns = self.drive.stamp_ns(self.index)
        return SceneFlow(
            stamp_ns=stamp_ns,
            dt=(self.drive.stamp_ns(self.index + 1) - stamp_ns) / 1e9,
            optical_flow=pixels.optical_flow if pixels else None,
            points=points,
            displacement=displacement.masked_fill(self.is_body[part], torch.nan).T.contiguous().cpu().numpy(),
            moving=moving.cpu().numpy(),
            moving_mask=np.where(pixels.instance == BODY, np.uint8(UNKNOWN), pixels.moving) if pixels else None,
            ego_motion=self.ego_motion,
            ego_covariance=np.zeros((6, 6)),
            depth=pixels.depth if pixels else None,
            scale_source="ground truth",
            indices=rows,
        )

    def hidden(self, in_next_frame: bool, in_right_image: bool) -> np.ndarray:
        """Casts a ray from the other camera to each pixel's point, so no depth map is interpolated."""
        points, displacement, _, _ = self.pixel_motion
        parts, pose = self.parts, self.pose
        if in_next_frame:
            points, parts, pose = (
                points + displacement,
                self.instant.next_parts,
                self.drive.pose(self.index + 1, self.sensor),
            )
        if in_right_image:
            points, pose = points - points.new_tensor([[self.rig.baseline], [0], [0]]), pose @ self.rig.right_to_camera
        distance = points.square().sum(0).sqrt()
        rays = (points / distance).T.reshape(self.rays.shape)
        blocked = Caster(parts, rigid.invert(pose), self.device).cast_grid(rays).distance < distance * 0.999
        return self.as_image(blocked) | ~self.camera.sees(self.as_image(points))

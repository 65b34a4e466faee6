"""Casts one revolution of the LiDAR, at an instant or while the robot and the movers go on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch

from sceneflow_perception.geometry import rigid
from sceneflow_perception.simulation.parts import Mover, Parts
from sceneflow_perception.simulation.raycast import Caster
from sceneflow_perception.simulation.rig import Rig

_SLICES = 64  # groups of columns that fire together
_KEYS = 4  # straight steps that parts take through a sweep: within 2 mm of a swinging foot's path in 0.1 s


@dataclass(frozen=True, eq=False)
class Sweep:
    """The returns of one revolution of the LiDAR, in the order of `Frame.points`."""

    points: np.ndarray
    """N×3 float32 as measured: each in the LiDAR's frame at its own time."""
    intensity: np.ndarray
    """N float32 from 0 to 1."""
    ring: np.ndarray
    """N uint16; 0 is the lowest beam."""
    instance: np.ndarray
    """N int32: 0 for scenery, and BODY for the robot itself."""
    times: np.ndarray | None
    """N float32 seconds from the stamp, unless the whole sweep is taken at the stamp."""
    points_at_stamp: np.ndarray
    """N×3 float32: where each point's piece of surface is at the stamp, in the LiDAR's frame as it stands then."""
    part: np.ndarray
    """N rows in the scene's parts."""


def cast_sweep(
    rig: Rig,
    parts: Parts,
    parts_after: Mover,
    pose_after: Callable[[float], np.ndarray],
    rng: np.random.Generator,
    device: torch.device,
) -> Sweep:
    """`parts` are those at the stamp. The functions take seconds from the stamp to them, and to the LiDAR's pose."""
    rays, to_lidar, times = rig.lidar_rays(), rigid.invert(pose_after(0)), None
    in_view = np.abs(np.linspace(-180, 180, rig.columns, endpoint=False)) <= rig.lidar_view / 2
    if timed := bool(rig.sweep_time or rig.sweep_start):
        keys = cache(lambda key: parts_after(rig.sweep_start + rig.sweep_time * key / _KEYS).pose)
        ranges, part, times = (np.empty(rays.shape[:2], kind) for kind in (np.float32, np.int64, np.float32))
        motions = np.empty((*rays.shape[:2], 3, 4), np.float32)
        for columns in np.array_split(np.arange(rig.columns), min(_SLICES, rig.columns)):
            if not in_view[columns].any():
                continue
            progress = 1 - (columns.mean() + 0.5) / rig.columns  # clockwise from behind, as a Velodyne spins
            times[:, columns] = time = rig.sweep_start + rig.sweep_time * progress
            key, share = int(progress * _KEYS), progress * _KEYS % 1
            poses, pose = keys(key) + (keys(key + 1) - keys(key)) * share, pose_after(time)
            rows = _in_wedge(poses, parts.half_size, pose, rays[0, columns[[0, -1]]])
            some = replace(parts, pose=poses).where(rows)
            ranges[:, columns], hit = _cast(some, rigid.invert(pose), rays[:, columns], device)
            part[:, columns] = rows[hit]
            motions[:, columns] = (to_lidar @ parts.pose[rows] @ np.linalg.inv(some.pose) @ pose)[hit, :3]
    else:
        ranges, part = _cast(parts, to_lidar, rays, device)

    fired = (ranges <= rig.max_range) & in_view
    measured = ranges[fired] + rng.standard_normal(fired.sum(), np.float32) * rig.range_noise
    points = at_stamp = rays[fired] * measured[:, None]
    if timed:
        motions = motions[fired]
        at_stamp = np.einsum("nij,nj->ni", motions[..., :3], points) + motions[..., 3]
    part, ring = part[fired], (rig.beams - 1 - fired.nonzero()[0]).astype(np.uint16)
    intensity, instance = parts.colour.mean(1).clip(0, 1).astype(np.float32), parts.instance.astype(np.int32)
    return Sweep(points, intensity[part], ring, instance[part], None if times is None else times[fired], at_stamp, part)


def _cast(parts: Parts, to_lidar: np.ndarray, rays: np.ndarray, device: torch.device) -> tuple[np.ndarray, np.ndarray]:
    """The range and the part that each of beams×columns×3 rays meets."""
    hits = Caster(parts, to_lidar, device).cast_grid(torch.as_tensor(rays, device=device), tile=(4, 32))
    return hits.distance.view(len(rays), -1).cpu().numpy(), hits.part.view(len(rays), -1).cpu().numpy()


def _in_wedge(poses: np.ndarray, half_size: np.ndarray, lidar_pose: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The rows of the parts whose bounding spheres may reach between the azimuths of two rays, the right one first."""
    right, left = np.arctan2(edges[:, 1], edges[:, 0])
    inwards = np.array([(-np.sin(right), np.cos(right), 0), (np.sin(left), -np.cos(left), 0)])
    depths = (poses[:, :3, 3] - lidar_pose[:3, 3]) @ (lidar_pose[:3, :3] @ inwards.T)
    return np.flatnonzero(depths.min(1) > -np.linalg.norm(half_size, axis=1))

"""Turns parts into camera images."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.simulation import textures
from sceneflow_perception.simulation.lighting import Look, ShadowMap
from sceneflow_perception.simulation.materials import PAINTERS, FacePoints
from sceneflow_perception.simulation.parts import PLANES, QUADRICS, Material, Parts
from sceneflow_perception.simulation.raycast import CURVED_FACE, Caster, Hits, gather, square_tile, tile_order
from sceneflow_perception.simulation.threads import spread

_BACKDROP = 50.0  # metres; the ground and the walls of a hall cast no shadows
_SKY = len(PAINTERS)
_SUBPIXELS = ((-0.125, -0.375), (0.375, -0.125), (0.125, 0.375), (-0.375, 0.125))  # a rotated grid
_PIXELS_AT_ONCE = 50_000


@lru_cache(maxsize=4)
def pixel_rays(camera: Camera, device: torch.device) -> Tensor:
    """H×W×3 rays through the pixels' centres with z = 1, so that a distance along one is a depth."""
    rays = camera.lift(camera.pixel_grid(), np.ones((camera.height, camera.width), np.float32))
    return torch.as_tensor(rays, device=device)


class LitScene:
    """The parts of one instant, lit for cameras near `pose`."""

    def __init__(self, parts: Parts, look: Look, camera: Camera, pose: np.ndarray, device: torch.device) -> None:
        self.parts, self.look, self.camera, self.device = parts, look, camera, device
        texel = float(np.clip(130 / camera.fx, 0.15, 0.5))
        ahead = pose[:3, 3] + 42 * pose[:3, 2]
        flat = np.isin(parts.material, (Material.ROAD, Material.PAVEMENT)) | (parts.half_size.max(1) > _BACKDROP)
        self.sun = ShadowMap(parts.where(~flat), look.sun, ahead, 100, texel, device)
        self.noise = textures.noise(look.texture_seed, device)

    def photograph(self, pose: np.ndarray, caster: Caster, hits: Hits) -> Tensor:
        """3×H×W linear radiance, given the hits of `pixel_rays`. Pixels on an edge get four more rays."""
        height, width = self.camera.height, self.camera.width
        rays = pixel_rays(self.camera, self.device).view(-1, 3)
        tile = square_tile(height, width)
        order, _ = tile_order(height, width, tile, self.device)
        edges = order[_on_edge(self._outlines(hits).view(height, width)).view(-1)[order]]
        offsets = rays.new_tensor([(x / self.camera.fx, y / self.camera.fy, 0) for x, y in _SUBPIXELS])
        extra_rays = (rays[edges, None] + offsets).view(-1, 3)
        if len(edges):
            extra = caster.cast(extra_rays, 4 * tile[0])
            hits = Hits(*(torch.cat(pair) for pair in zip(vars(hits).values(), vars(extra).values(), strict=True)))
        radiance = _Shader(self, pose).shade(torch.cat([rays, extra_rays]).T.contiguous(), hits)
        image, samples = radiance[:, : len(rays)], radiance[:, len(rays) :]
        image[:, edges] = (image[:, edges] + samples.reshape(3, -1, 4).sum(2)) / 5
        return image.reshape(3, height, width)

    def _outlines(self, hits: Hits) -> Tensor:
        """A number for each hit that changes where an edge shows. None does within the road, or among leaves."""
        material = self.parts.material[:, None]
        faces = np.arange(8 * len(material)).reshape(-1, 8)
        numbers = np.where(np.isin(material, (Material.ROAD, Material.FOLIAGE)), -material, faces)
        table = torch.as_tensor(numbers.ravel(), dtype=torch.int32, device=self.device)
        return table.index_select(0, hits.part * 8 + hits.face)


def _on_edge(faces: Tensor) -> Tensor:
    edge = torch.zeros_like(faces, dtype=torch.bool)
    across, down = faces[:, 1:] != faces[:, :-1], faces[1:] != faces[:-1]
    edge[:, 1:] |= across
    edge[:, :-1] |= across
    edge[1:] |= down
    edge[:-1] |= down
    return edge


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(0)


class _Shader:
    """Colours the hits of one camera. Vectors are 3×N, in the camera's frame unless they are called local."""

    def __init__(self, stage: LitScene, pose: np.ndarray) -> None:
        def table(*columns: np.ndarray) -> Tensor:
            return torch.as_tensor(np.concatenate(columns, 1).T.copy(), dtype=torch.float32, device=stage.device)

        parts = stage.parts
        self._stage, self._pose = stage, pose
        seen = rigid.invert(pose) @ parts.pose
        axes = seen[:, :3, :3].transpose(0, 2, 1).reshape(-1, 9)
        self._parts = table(axes, seen[:, :3, 3], parts.half_size, parts.colour, parts.style)
        # A face's local normal is `flat + bend * local point`.
        flat, bend = np.zeros((2, len(axes), 8, 3))
        flat[:, :CURVED_FACE] = PLANES[parts.shape, :, :3] / parts.half_size[:, None]
        flat[parts.material == Material.ROAD] = (0, 0, 1)  # hides the millimetre steps between segments
        bend[:, CURVED_FACE] = (QUADRICS[parts.shape] / parts.half_size) ** 2
        self._faces = table(flat.reshape(-1, 3), bend.reshape(-1, 3))
        self._materials = torch.as_tensor(parts.material, dtype=torch.uint8, device=stage.device)
        self._to_world = self._parts.new_tensor(pose[:3, :3])
        self._sun = self._parts.new_tensor(stage.look.sun @ pose[:3, :3])

    def shade(self, rays: Tensor, hits: Hits) -> Tensor:
        material = self._materials[hits.part].masked_fill_(hits.distance.isinf(), _SKY)
        groups = material.argsort(stable=True).split(material.bincount().tolist())
        step = _PIXELS_AT_ONCE if rays.device.type == "cpu" else len(material)
        pieces = [(kind, rows) for kind, group in enumerate(groups) for rows in group.split(step) if len(rows)]
        radiance = torch.empty_like(rays)

        def paint(piece: tuple[int, Tensor]) -> None:
            kind, rows = piece
            some = gather(rays, rows)
            colours = self._sky(some) if kind == _SKY else self._solid(kind, some, hits.take(rows))
            radiance.scatter_(1, rows.expand(3, -1), colours)

        spread(paint, sorted(pieces, key=lambda piece: -len(piece[1])), rays.device)
        return radiance

    def _sky(self, rays: Tensor) -> Tensor:
        directions = self._to_world @ (rays * _dot(rays, rays).rsqrt())
        return self._stage.look.clouded_sky(directions, 1 / self._stage.camera.fx, self._stage.noise)

    def _solid(self, material: int, rays: Tensor, hits: Hits) -> Tensor:
        axes, centre, half_size, colour, style = gather(self._parts, hits.part).split([9, 3, 3, 3, 4])
        flat, bend = gather(self._faces, hits.part * 8 + hits.face).split(3)
        axes = axes.view(3, 3, -1)
        points = rays * hits.distance
        local = (axes * (points - centre)).sum(1)
        local_normal = flat + bend * local
        local_normal *= _dot(local_normal, local_normal).rsqrt()
        normal = (axes * local_normal[:, None]).sum(0)

        # How far the local point moves for a step of one pixel across, and one down.
        slide = (axes * rays).sum(1) / _dot(normal, rays).clamp(max=-1e-4)
        across, down = axes[:, 0] - slide * normal[0], axes[:, 1] - slide * normal[1]
        footprint = (across * across + down * down).sqrt() * (hits.distance / self._stage.camera.fx) + 1e-5

        top = (local_normal[2].abs() > 0.88).float()
        end = (local_normal[0].abs() > local_normal[1].abs()) * (1 - top)

        def on_face(vector: Tensor) -> Tensor:
            return torch.stack([torch.lerp(vector[0], vector[1], end), torch.lerp(vector[2], vector[1], top)])

        if material == Material.BODYWORK:  # panels catch the light as if they bulged
            normal = normal + (axes * (0.35 * (local / half_size) ** 3)[:, None]).sum(0)
            normal *= _dot(normal, normal).rsqrt()
        front = end * local_normal[0].sign()
        rightwards = front - (1 - end) * local_normal[1].sign()
        flattened = (on_face(local), on_face(footprint), on_face(half_size), top, front, rightwards)
        surface = FacePoints(*flattened, colour, style, self._stage.noise, self._stage.look.texture_contrast)
        return self._light(points, normal, *PAINTERS[material](surface))

    def _light(self, points: Tensor, normal: Tensor, albedo: Tensor, gloss: Tensor | float) -> Tensor:
        look, up = self._stage.look, self._to_world[2]
        direct = (self._sun @ normal).clamp(min=0) * self._stage.sun.light(points, normal, self._pose)
        upward = up @ normal
        light = points.new_tensor(look.sunlight)[:, None] * (direct + 0.05 * (1 - upward))  # the ground's bounce
        radiance = albedo * (light + points.new_tensor(look.skylight)[:, None] * (0.72 + 0.28 * upward))
        distance = _dot(points, points).sqrt()
        if isinstance(gloss, Tensor):
            facing = -_dot(points, normal) / distance
            mirrored_up = up @ points / distance + 2 * facing * upward
            reflection = look.sky(mirrored_up) * (0.6 + 3 * mirrored_up).clamp(0.2, 1)
            radiance = torch.lerp(radiance, reflection, gloss * (0.05 + 0.4 * (1 - facing).square().square()))
        return torch.lerp(look.sky(up.new_zeros(1)), radiance, (distance / -look.visibility).exp())

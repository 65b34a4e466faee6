"""The weather of a drive: sun, sky and shadows."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sceneflow_perception.geometry import rigid
from sceneflow_perception.simulation.parts import Parts
from sceneflow_perception.simulation.raycast import Caster
from sceneflow_perception.simulation.textures import Noise


@dataclass(frozen=True)
class Look:
    """Light and texture. They change the images, never the geometry."""

    sun_azimuth: float = 150.0
    """Degrees left of the street's general direction."""
    sun_elevation: float = 50.0
    overcast: float = 0.0
    """From 0, full sun, to 1, no direct light and so no cast shadows."""
    warmth: float = 0.4
    """From 0, white sunlight, to 1, evening."""
    exposure: float = 1.0
    visibility: float = 1400.0
    """Metres over which haze takes 63 % of the contrast."""
    texture_contrast: float = 1.0
    texture_seed: int = 0

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Look":
        return cls(
            sun_azimuth=rng.uniform(0, 360),
            sun_elevation=rng.uniform(25, 70),
            overcast=float(np.clip(rng.uniform(-0.8, 1.2), 0, 1)),
            warmth=rng.uniform(0, 1),
            exposure=math.exp(rng.uniform(-0.35, 0.35)),
            visibility=rng.uniform(400, 2000),
            texture_contrast=rng.uniform(0.7, 1.3),
            texture_seed=int(rng.integers(16)),
        )

    @property
    def sun(self) -> np.ndarray:
        """The unit vector towards the sun."""
        azimuth, elevation = math.radians(self.sun_azimuth), math.radians(self.sun_elevation)
        level = math.cos(elevation)
        return np.array([level * math.cos(azimuth), level * math.sin(azimuth), math.sin(elevation)])

    @property
    def sunlight(self) -> np.ndarray:
        return 1.6 * (1 - self.overcast) * (1 + self.warmth * np.array([0.15, -0.03, -0.3]))

    @property
    def skylight(self) -> np.ndarray:
        return np.array([0.46, 0.52, 0.64]) + self.overcast * np.array([0.65, 0.6, 0.52])

    def sky(self, up: Tensor) -> Tensor:
        """3×N radiance of the cloudless sky along directions whose vertical components are `up`."""
        horizon = up.new_tensor([[0.74], [0.84], [0.98]])
        zenith = torch.lerp(up.new_tensor([[0.1], [0.28], [0.8]]), horizon * 0.8, self.overcast)
        return zenith + (horizon - zenith) * (-6 * up.clamp(min=0)).exp()

    def clouded_sky(self, directions: Tensor, pixel_angle: float, noise: Noise) -> Tensor:
        """3×N radiance along 3×N unit vectors. The clouds are infinitely far, and still."""
        scale = 60 / (directions[2].abs() + 0.15)
        footprint = (scale * scale * pixel_angle / 60).expand(2, -1)
        density = noise.sample(directions[:2] * scale, footprint)
        cover = torch.sigmoid(2.5 * density[2] - 1.2 + 4 * self.overcast) * (directions[2] * 12).clamp(0, 1)
        return torch.lerp(self.sky(directions[2]), (1.08 - 0.1 * density[2] + 0.03 * density[0]).expand(3, -1), cover)


class ShadowMap:
    """The distances from a far light to the parts around a point."""

    _DISTANCE = 100.0
    _SQUASH = 0.02  # shrinking space along the light makes its rays all but parallel

    def __init__(
        self, parts: Parts, towards: np.ndarray, centre: np.ndarray, span: float, texel: float, device: torch.device
    ) -> None:
        size = 16 * math.ceil(span / texel / 16)
        across = np.cross(towards, (0.0, 1.0, 1e-3))
        across /= np.linalg.norm(across)
        axes = np.stack([across, np.cross(towards, across), -towards * self._SQUASH])
        origin = axes @ centre
        origin[:2] = np.round(origin[:2] / texel) * texel  # texels stay put as the camera moves, so edges do not crawl
        self._to_light = rigid.compose(axes, (0, 0, self._DISTANCE) - origin)
        self._texel, self._size = texel, size
        steps = (torch.arange(size, device=device) - size / 2) * (texel / self._DISTANCE)
        rays = torch.stack([*torch.meshgrid(steps, steps, indexing="xy"), torch.ones(size, size, device=device)], 2)
        self._depth = Caster(parts, self._to_light, device).cast_grid(rays).distance

    def light(self, points: Tensor, normals: Tensor, to_world: np.ndarray) -> Tensor:
        """The share of the light that reaches each of 3×N points, given in the frame that `to_world` starts from."""
        matrix = points.new_tensor(self._to_light @ to_world)
        seen = torch.addmm(matrix[:3, 3:], matrix[:3, :3], points + normals * (1.2 * self._texel))
        position = seen[:2] * (self._DISTANCE / self._texel / seen[2])
        fade = ((1 - position.abs().amax(0) / (self._size / 2)) * 6).clamp(0, 1)
        position = (position + self._size / 2).clamp(0, self._size - 1.01)
        corner = position.floor()
        right, down = position - corner
        first, depth = (corner[1] * self._size + corner[0]).int(), seen[2] - 0.04 * self._SQUASH
        offsets = (0, 1, self._size, self._size + 1)
        a, b, c, d = ((self._depth[offset:].index_select(0, first) < depth).float() for offset in offsets)
        return 1 - fade * torch.lerp(torch.lerp(a, b, right), torch.lerp(c, d, right), down)

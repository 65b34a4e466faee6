"""Casts rays from one origin at convex parts, with batched torch operations only.

Neighbouring rays form a bundle, and a bundle is tested only against the parts that its cone can reach. The work is in
nearness, 1 / distance, because a plane's nearness is linear in the ray: one matrix product tests a whole bundle.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from sceneflow_perception.simulation.parts import PLANES, QUADRICS, Parts

CURVED_FACE = 6  # faces 0 to 5 are a shape's planes
TILE = 16  # pixels a side in one bundle
_FACE_BITS = 7
_HUGE = 1e30
_TESTS_AT_ONCE = {"cpu": 100_000}  # what stays in a CPU's cache; other devices take far more
_CORNERS = np.array([(1, 1, 1), (1, 1, -1), (1, -1, 1), (-1, 1, 1)], np.float64).T


@dataclass(frozen=True, eq=False)
class Hits:
    """What each of N rays meets first."""

    distance: Tensor
    """In lengths of the ray; infinite for a miss."""
    part: Tensor
    """The row in `Parts`; meaningless for a miss."""
    face: Tensor

    def take(self, rows: Tensor) -> "Hits":
        return Hits(self.distance[rows], self.part[rows], self.face[rows])


@lru_cache(maxsize=16)
def tile_order(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The permutation that lists a grid's cells tile by tile, and its inverse."""
    rows, columns = np.arange(height)[:, None] // TILE, np.arange(width) // TILE
    serpentine = np.where(rows % 2, columns.max() - columns, columns)  # no bundle jumps from one edge to the other
    order = np.argsort((rows * width + serpentine).ravel(), kind="stable")
    inverse = np.empty_like(order)
    inverse[order] = np.arange(order.size)
    return torch.as_tensor(order, device=device), torch.as_tensor(inverse, device=device)


class Caster:
    """Parts as seen from the origin of a sensor's frame. `to_sensor` may be any affine 4×4."""

    def __init__(self, parts: Parts, to_sensor: np.ndarray, device: torch.device) -> None:
        # In float64 up to here, so that precision does not fall as a drive leaves the world's origin.
        pose = to_sensor @ parts.pose
        from_unit = pose[:, :3, :3] * parts.half_size[:, None]
        to_unit = np.linalg.inv(from_unit)
        origin = -(to_unit @ pose[:, :3, 3:])
        normals, offsets = PLANES[parts.shape, :, :3], PLANES[parts.shape, :, 3:]
        clearance = offsets - normals @ origin
        clearance[np.abs(clearance) < 1e-9] = 1e-9

        weights = QUADRICS[parts.shape][:, :, None]
        to_ball, ball_origin = weights * to_unit, weights * origin
        moment = np.cross(ball_origin, to_ball, axis=1)
        quadric = np.concatenate([to_ball, moment, -ball_origin.transpose(0, 2, 1) @ to_ball], 1)

        def tensor(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, dtype=torch.float32, device=device)

        self.device = device
        self._planes = tensor(normals @ to_unit / clearance)
        self._entries_only = tensor(np.where(clearance < 0, 0, _HUGE))
        self._exits_only = tensor(np.where(clearance < 0, -_HUGE, 0))
        self._quadric = tensor(quadric)
        self._curved = tensor(weights.any((1, 2))).bool()
        self._centre = tensor(pose[:, :3, 3])
        self._radius = tensor(np.linalg.norm(from_unit @ _CORNERS, axis=1).max(1))

    def cast_grid(self, rays: Tensor) -> Hits:
        """Cast H×W×3 rays whose neighbours in the grid point much the same way. The hits are in row-major order."""
        order, inverse = tile_order(rays.shape[0], rays.shape[1], self.device)
        return self.cast(rays.reshape(-1, 3).index_select(0, order), TILE * TILE).take(inverse)

    def cast(self, rays: Tensor, bundle_size: int) -> Hits:
        """Cast N×3 rays. Any order is correct; it is quick when each run of `bundle_size` is narrow."""
        count = len(rays)
        padded = torch.cat([rays, rays[-1:].expand(-count % bundle_size, 3)])
        bundles = padded.view(-1, bundle_size, 3).transpose(1, 2).contiguous()
        bundle_of, part_of = self._candidates(bundles)

        # Positive floats sort as their bits do, so one maximum finds the nearest hit along with its face and part.
        best = torch.zeros(len(bundles), bundle_size, dtype=torch.int64, device=self.device)
        step = _TESTS_AT_ONCE.get(self.device.type, 8_000_000) // bundle_size
        for curved in (False, True):
            for pairs in (self._curved[part_of] == curved).nonzero()[:, 0].split(step):
                bundle, part = bundle_of[pairs], part_of[pairs]
                nearness = self._intersect(bundles.index_select(0, bundle), part, curved)
                keys = nearness.view(torch.int32).long().bitwise_left_shift_(32).bitwise_or_(part[:, None])
                best.scatter_reduce_(0, bundle[:, None].expand_as(keys), keys, "amax")
        best = best.view(-1)[:count]
        bits = (best >> 32).int()
        return Hits(1 / (bits & ~_FACE_BITS).view(torch.float32), best & 0xFFFFFFFF, bits & _FACE_BITS)

    def _candidates(self, bundles: Tensor) -> tuple[Tensor, Tensor]:
        """The pairs of bundle and part that may hold a nearest hit."""
        units = bundles * bundles.square().sum(1, keepdim=True).rsqrt()
        axes = torch.nn.functional.normalize(units.amax(2) + units.amin(2))
        chord = (units - axes[..., None]).square().sum(1).amax(1).sqrt() + 1e-3
        spread = 2 * (chord / 2).clamp(max=1).asin()

        # Bounding spheres: cos(angle to the centre) ≥ cos(spread + angular radius), as one matrix product.
        distance = self._centre.norm(dim=1).clamp(min=1e-6)
        reach = (self._radius / distance).clamp(max=1).asin()
        cones = torch.cat([axes, -spread.cos()[:, None], spread.sin()[:, None]], 1)
        spheres = torch.cat([self._centre / distance[:, None], reach.cos()[:, None], reach.sin()[:, None]], 1)
        spheres[self._radius >= distance] = 0
        cones[spread > torch.pi / 2] = 0
        bundle, part = (cones @ spheres.T >= 0).nonzero().T

        # Bounds on each plane's nearness over the cone drop the parts that it misses, and those behind a sure hit.
        planes = self._planes.index_select(0, part)
        middle = (planes * axes[bundle, None]).sum(2)
        slack = self._planes.norm(dim=2).index_select(0, part) * chord[bundle, None]
        entries, exits = middle + self._entries_only[part, :, 0], middle + self._exits_only[part, :, 0]
        nearest, farthest = (entries + slack).amin(1), (entries - slack).amin(1)
        covers = (farthest > (exits + slack).amax(1)) & ~self._curved[part] & (farthest < _HUGE / 2)
        backdrop = torch.zeros_like(chord).scatter_reduce_(0, bundle, farthest * covers, "amax")
        kept = (nearest > (exits - slack).amax(1)) & (nearest >= backdrop[bundle]) & (nearest < _HUGE / 2)
        return bundle[kept], part[kept]

    def _intersect(self, rays: Tensor, part: Tensor, curved: bool) -> Tensor:
        """P×R nearness of P parts along P×3×R rays, with the face in its lowest bits; zero for a miss."""
        nearness = self._planes[part] @ rays
        leave = (nearness + self._exits_only[part]).amax(1).clamp_(min=0)
        faces = torch.arange(CURVED_FACE, dtype=torch.int32, device=self.device)[:, None]
        enter = _tag(nearness.add_(self._entries_only[part]), faces).amin(1)
        if curved:
            terms = self._quadric[part] @ rays
            length = terms[:, :3].square().sum(1)
            discriminant = length - terms[:, 3:6].square().sum(1)  # the form that does not cancel for far, small parts
            root = discriminant.clamp_(min=0).sqrt_()
            enter = torch.minimum(enter, _tag(length / (terms[:, 6] - root).clamp_(min=1e-12), CURVED_FACE))
            leave = torch.maximum(leave, length / (terms[:, 6] + root).clamp_(min=1e-12))
            enter *= (root > 0) & (terms[:, 6] + root > 0)
        return torch.where(enter > leave, enter, 0)


def _tag(nearness: Tensor, face: Tensor | int) -> Tensor:
    """Overwrite the last three bits, a millionth of the value."""
    return nearness.view(torch.int32).bitwise_and_(~_FACE_BITS).bitwise_or_(face).view(torch.float32)

"""Casts rays from one origin at convex parts, with batched torch operations only.

Neighbouring rays form a bundle, and a bundle is tested only against the parts that its cone can reach. The work is in
inverse range, because a plane's is linear in the ray: one matrix product tests a whole bundle.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from sceneflow_perception.simulation.parts import PLANES, QUADRICS, Parts, Shape
from sceneflow_perception.simulation.threads import spread

CURVED_FACE = 6  # faces 0 to 5 are a shape's planes
_BUNDLES_AT_ONCE = 330
_FACE_BITS = 7
_HUGE = 1e30
_FLAT, _BALL, _MIXED = range(3)  # whether planes, a quadric or both bound a part


@dataclass(frozen=True, eq=False)
class Hits:
    """What each of N rays meets first."""

    distance: Tensor
    """In lengths of the ray; infinite for a miss."""
    part: Tensor
    """The row in `Parts`; meaningless for a miss."""
    face: Tensor

    def take(self, rows: Tensor) -> "Hits":
        return Hits(*(values.index_select(0, rows) for values in (self.distance, self.part, self.face)))


def square_tile(height: int, width: int) -> tuple[int, int]:
    """The rows and columns of a bundle. A small image's pixels are wide, so fewer of them make a narrow cone."""
    return (16, 16) if height * width > 100_000 else (8, 8)


@lru_cache(maxsize=16)
def tile_order(height: int, width: int, tile: tuple[int, int], device: torch.device) -> tuple[Tensor, Tensor]:
    """The permutation that lists a grid's cells tile by tile, and its inverse."""
    rows, columns = np.arange(height)[:, None] // tile[0], np.arange(width) // tile[1]
    serpentine = np.where(rows % 2, columns.max() - columns, columns)  # no bundle jumps from one edge to the other
    ragged = (rows == height // tile[0]) | (columns == width // tile[1])  # last, so that whole tiles stay aligned
    order = np.argsort((ragged * height * width + rows * width + serpentine).ravel(), kind="stable")
    inverse = np.empty_like(order)
    inverse[order] = np.arange(order.size)
    return torch.as_tensor(order, device=device), torch.as_tensor(inverse, device=device)


class Caster:
    """Parts as seen from the origin of a sensor's frame. `to_sensor` may be any affine 4×4."""

    def __init__(self, parts: Parts, to_sensor: np.ndarray, device: torch.device) -> None:
        # In float64 up to here, so that precision does not fall as a drive leaves the world's origin.
        pose = to_sensor @ parts.pose
        to_unit = parts.pose[:, :3, :3].swapaxes(1, 2) @ np.linalg.inv(to_sensor[:3, :3]) / parts.half_size[..., None]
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
        planes, entries = normals @ to_unit / clearance, clearance < 0
        self._planes = tensor(planes)
        self._entries_only = tensor(np.where(entries, 0, _HUGE))
        self._exits_only = tensor(np.where(entries, -_HUGE, 0))
        self._quadric = tensor(quadric)
        is_ball = parts.shape == Shape.BALL
        self._kind = tensor(np.where(is_ball, _BALL, np.where(weights.any((1, 2)), _MIXED, _FLAT))).byte()

        bounds = [planes, np.linalg.norm(planes, axis=2, keepdims=True), np.where(entries, _HUGE, -_HUGE)]
        self._bounds = tensor(np.concatenate(bounds, 2).reshape(-1, 30).T.copy())
        radius = np.where(is_ball, parts.half_size.max(1), np.linalg.norm(parts.half_size, axis=1))
        self._spheres = tensor(_spheres(pose[:, :3, 3], radius * np.linalg.norm(to_sensor[:3, :3], 2)))

    def cast_grid(self, rays: Tensor, tile: tuple[int, int] | None = None) -> Hits:
        """Cast H×W×3 rays whose neighbours in the grid point much the same way. The hits are in row-major order."""
        height, width = rays.shape[:2]
        tile = tile or square_tile(height, width)
        order, inverse = tile_order(height, width, tile, self.device)
        keys = self._cast(rays.reshape(-1, 3).index_select(0, order), tile[0] * tile[1])
        return _unpack(keys.index_select(0, inverse))

    def cast(self, rays: Tensor, bundle_size: int) -> Hits:
        """Cast N×3 rays. Any order is correct; it is quick when each run of `bundle_size` is narrow."""
        return _unpack(self._cast(rays, bundle_size))

    def _cast(self, rays: Tensor, bundle_size: int) -> Tensor:
        padded = torch.cat([rays, rays[-1:].expand(-len(rays) % bundle_size, 3)]).view(-1, bundle_size, 3)
        pieces = padded.chunk(1 + len(padded) // (_BUNDLES_AT_ONCE if self.device.type == "cpu" else 20_000))
        return torch.cat(spread(self._cast_bundles, pieces, self.device))[: len(rays)]

    def _cast_bundles(self, rays: Tensor) -> Tensor:
        bundles, bundle_size = rays.transpose(1, 2).contiguous(), rays.shape[1]
        bundle_of, part_of = self._candidates(bundles)

        # Positive floats sort as their bits do, so one maximum finds the nearest hit along with its face and part.
        best = torch.zeros(len(bundles), bundle_size, dtype=torch.int64, device=self.device)
        step = _tests_at_once(self.device) // bundle_size
        kinds = self._kind[part_of]
        for kind in (_FLAT, _BALL, _MIXED):
            for pairs in (kinds == kind).nonzero()[:, 0].split(step):
                bundle, part = bundle_of[pairs], part_of[pairs]
                inverse_range = self._intersect(bundles.index_select(0, bundle), part, kind)
                keys = inverse_range.view(torch.int32).long().bitwise_left_shift_(32).bitwise_or_(part[:, None])
                best.scatter_reduce_(0, bundle[:, None].expand_as(keys), keys, "amax")
        return best.view(-1)

    def _candidates(self, bundles: Tensor) -> tuple[Tensor, Tensor]:
        """The pairs of bundle and part that may hold a nearest hit."""
        units = bundles * (bundles * bundles).sum(1, keepdim=True).rsqrt_()
        axes, chords = _enclose(units)
        whole_axis, whole_chord = _enclose(axes.T[None])
        in_view = (self._spheres @ _cones(whole_axis, whole_chord + chords.max())[0] >= 0).nonzero()[:, 0]
        bundle, seen = (_cones(axes, chords) @ self._spheres[in_view].T >= 0).nonzero().T
        part = in_view[seen]

        # Bounds on each plane's inverse range over the cone drop the parts that it misses, or behind a sure hit.
        directions = torch.cat([axes.T, chords[None]])
        step = _tests_at_once(self.device) // 6
        chunks = zip(bundle.split(step), part.split(step), strict=True)
        nearest, sure = torch.cat([self._range(gather(directions, some), of) for some, of in chunks], 1)
        backdrop = torch.zeros_like(chords).scatter_reduce_(0, bundle, sure * (self._kind[part] == _FLAT), "amax")
        kept = (nearest > backdrop[bundle] * 0.999).nonzero()[:, 0]
        return bundle[kept], part[kept]

    def _range(self, cones: Tensor, part: Tensor) -> Tensor:
        """For 4×P axes and chords: the upper and lower bounds of the inverse range of the rays in the cone."""
        x, y, z, steepness, sides = gather(self._bounds, part).view(6, 5, len(part)).unbind(1)
        middle, slack = (x * cones[0]).addcmul_(y, cones[1]).addcmul_(z, cones[2]), steepness * cones[3]
        high, low = middle + slack, middle - slack
        most, least = torch.maximum(high, -sides).amin(0), torch.maximum(low, -sides).amin(0)
        outside = most < _HUGE / 2
        may_hit = outside & (most > torch.minimum(low, -sides).amax(0))
        must_hit = outside & (least > torch.minimum(high, -sides).amax(0))
        return torch.stack([most * may_hit, least * must_hit])

    def _intersect(self, rays: Tensor, part: Tensor, kind: int) -> Tensor:
        """P×R inverse range of P parts along P×3×R rays, with the face in its lowest bits; zero for a miss."""
        if kind == _FLAT:
            enter, leave = self._between_planes(rays, part)
        else:
            enter, leave = self._inside_quadric(rays, part)
        if kind == _MIXED:
            enter_planes, leave_planes = self._between_planes(rays, part)
            enter, leave = torch.minimum(enter, enter_planes), torch.maximum(leave, leave_planes)
        return enter.clamp_(min=0).mul_(enter > leave)

    def _between_planes(self, rays: Tensor, part: Tensor) -> tuple[Tensor, Tensor]:
        inverse_range = self._planes[part] @ rays
        leave = (inverse_range + self._exits_only[part]).amax(1)
        faces = torch.arange(CURVED_FACE, dtype=torch.int32, device=self.device)[:, None]
        return _tag(inverse_range.add_(self._entries_only[part]), faces).amin(1), leave

    def _inside_quadric(self, rays: Tensor, part: Tensor) -> tuple[Tensor, Tensor]:
        x, y, z, *moment, middle = (self._quadric[part] @ rays).unbind(1)
        length = (x * x).addcmul_(y, y).addcmul_(z, z)
        discriminant = length.clone()
        for term in moment:  # the form that does not cancel for far, small parts
            discriminant.addcmul_(term, term, value=-1)
        root = discriminant.clamp(min=1e-30).sqrt_()
        enter = _tag(length / (middle - root).clamp_(min=1e-12), CURVED_FACE)
        return enter.mul_((discriminant > 0) & (middle + root > 0)), length / (middle + root).clamp_(min=1e-12)


def _unpack(keys: Tensor) -> Hits:
    bits = (keys >> 32).int()
    return Hits(1 / (bits & ~_FACE_BITS).view(torch.float32), keys & 0xFFFFFFFF, bits & _FACE_BITS)


def gather(table: Tensor, rows: Tensor) -> Tensor:
    """The columns `rows` of a C×M table, as C×N."""
    return table.gather(1, rows.expand(len(table), -1))


def _tests_at_once(device: torch.device) -> int:
    return 100_000 if device.type == "cpu" else 8_000_000  # on a CPU, what stays in its cache


def _enclose(units: Tensor) -> tuple[Tensor, Tensor]:
    """For B×3×R unit vectors, B×3 axes and the longest chord from each to its vectors."""
    axes = torch.nn.functional.normalize(units.amax(2) + units.amin(2) + 1e-6)
    offsets = units - axes[..., None]
    return axes, (offsets * offsets).sum(1).amax(1).sqrt() + 5e-4


def _cones(axes: Tensor, chords: Tensor) -> Tensor:
    """B×5 rows whose product with a row of `_spheres` is negative only if the cone misses the sphere."""
    angle = 2 * (chords[:, None] / 2).clamp(max=1).asin()
    return torch.cat([axes, -angle.cos(), angle.sin()], 1) * (angle < torch.pi / 2)


def _spheres(centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """With `_cones`: cos(angle to the centre) − cos(the cone's half angle + the sphere's)."""
    distance = np.linalg.norm(centres, axis=1, keepdims=True).clip(1e-9)
    sine = (radii[:, None] / distance).clip(max=1)
    return np.hstack([centres / distance, np.sqrt(1 - sine**2), sine]) * (sine < 1)


def _tag(inverse_range: Tensor, face: Tensor | int) -> Tensor:
    """Overwrite the last three bits, a millionth of the value."""
    return inverse_range.view(torch.int32).bitwise_and_(~_FACE_BITS).bitwise_or_(face).view(torch.float32)

"""The paint on each kind of part. A material takes N surface points to 3×N reflectances and N glosses."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sceneflow_perception.simulation import road as layout
from sceneflow_perception.simulation.parts import Material
from sceneflow_perception.simulation.textures import Noise, band, scatter, stripes

Paint = tuple[Tensor, Tensor | float]


@dataclass(frozen=True, eq=False)
class FacePoints:
    """Points on parts, in the flat coordinates of their faces: metres from the middle, across and up."""

    position: Tensor
    """2×N."""
    footprint: Tensor
    """2×N metres that a pixel covers."""
    half_size: Tensor
    """2×N of the face."""
    top: Tensor
    """1 on faces that look along the part's z, otherwise 0."""
    end: Tensor
    """1 on the front, -1 on the back, otherwise 0."""
    rightwards: Tensor
    """On upright faces, 1 where "across" runs to the right of someone who looks at them, otherwise -1."""
    colour: Tensor
    style: Tensor
    noise: Noise
    contrast: float

    def grain(self, texel: Tensor | float) -> Tensor:
        """3×N noise whose finest detail is `texel` metres. A part's colour picks its piece of the noise."""
        return self.noise.sample(self.position / texel + self.colour[:2] * 9973, self.footprint / texel) * self.contrast

    def patch(self, left: float, right: float, bottom: float, top: float) -> Tensor:
        """The cover of a rectangle and its mirror image, in a face's half sizes."""
        (u, v), (du, dv) = self.position / self.half_size, self.footprint / self.half_size
        return band(u.abs(), left, right, du) * band(v, bottom, top, dv)


def over(below: Tensor, colour: Tensor | tuple[float, float, float] | float, cover: Tensor) -> Tensor:
    above = colour if isinstance(colour, Tensor) else below.new_tensor(colour).view(-1, 1)
    return below + (above - below) * cover


def plain(surface: FacePoints) -> Paint:
    """Style: extra roughness."""
    grain = surface.grain(0.012 + 0.04 * surface.style[0])
    return surface.colour * ((0.14 + 0.2 * surface.style[0]) * (grain[0] + 0.7 * grain[1])).exp(), 0.0


def road(surface: FacePoints) -> Paint:
    """Style: the station at the part's centre, the curvature, and 1 for a side street."""
    (x, y), (ds, dd) = surface.position, surface.footprint
    station, curvature, side_street, _ = surface.style
    along = x / (1 - curvature * y)
    s, d = station + along, y - curvature * x * along / 2
    surface = replace(surface, position=torch.stack([s, d]))
    fine, coarse = surface.grain(0.011), surface.grain(0.083)
    tracks = stripes(d - layout.LANE_WIDTH / 4, layout.LANE_WIDTH / 2, 0.4, dd + 0.5)
    shade = 0.17 * fine[0] + 0.05 * fine[1] + 0.08 * coarse[0] + 0.06 * coarse[1] - 0.14 * tracks
    asphalt = surface.colour * shade.exp()

    to_junction = torch.minimum(s, layout.BLOCK - s)
    lane = layout.LANE_WIDTH
    lines = band(d.abs(), 0.06, 0.18, dd) + band((d + lane / 2).abs(), 1.5 * lane, 1.5 * lane + 0.12, dd)
    lines += band(d, -lane - 0.07, -lane + 0.07, dd) * stripes(s, 5.5, 0.45, ds)
    marks = lines * band(to_junction, layout.STOP_LINE, layout.BLOCK, ds)
    marks += band(to_junction, *layout.CROSSING, ds) * stripes(d, 1.0, 0.5, dd)
    approach = torch.where(s > layout.BLOCK / 2, band(d, -2 * lane, 0, dd), band(d, 0, lane, dd))
    marks += band(to_junction, layout.STOP_LINE - 0.4, layout.STOP_LINE, ds) * approach
    wear = (0.85 + 0.13 * fine[0] + 0.08 * coarse[2]).clamp(0, 1)
    return over(asphalt, (0.72, 0.71, 0.66), marks.clamp(max=1) * wear * (1 - side_street)), 0.0


def pavement(surface: FacePoints) -> Paint:
    """Style: the size of a slab. Kerbstones run along both edges."""
    (u, v), (du, dv), slab = surface.position, surface.footprint, surface.style[0]
    grain = surface.grain(0.015)
    joints = torch.maximum(stripes(u, slab, 0.05, du), stripes(v, slab, 0.05, dv))
    slabs = surface.colour * (1 - 0.45 * joints)
    kerb = 1 - surface.top * surface.patch(-1, 2, -0.89, 0.89)
    stones = (0.3 + 0.14 * surface.top) * (1 - 0.6 * stripes(u, 1.0, 0.03, du))
    return over(slabs, stones, kerb) * (0.12 * grain[0] + 0.08 * grain[1]).exp(), 0.0


def facade(surface: FacePoints) -> Paint:
    """Style: the width of a bay, the share of it that is window, the height of a storey, and 1 for brick."""
    (u, v), (du, dv) = surface.position, surface.footprint
    bay, glazed, storey, brick = surface.style
    width = 2 * surface.half_size[0]
    bay = width / (width / bay).round().clamp(min=1)
    u, height = u + (width - bay) / 2, v + surface.half_size[1]  # windows are at multiples of the bay
    grain, address = surface.grain(0.025), (surface.colour[0] * 9973).floor()

    course = (height / 0.16).floor()
    mortar = torch.maximum(stripes(height, 0.16, 0.16, dv), stripes(u + course * 0.2, 0.4, 0.06, du + 4 * dv * dv))
    weathering = (0.12 * grain[0] + (0.03 + 0.08 * brick) * grain[1]).exp()
    trim = 0.45 + 0.3 * surface.colour
    wall = over(surface.colour, 0.42, 0.6 * brick * mortar) * weathering
    wall = over(wall, trim, stripes(height, storey, 0.05, dv))
    wall *= 1 - 0.3 * stripes(height + 0.14, storey, 0.04, dv) - 0.45 * band(height, -1, 0.55, dv)

    shop = ((height < storey) & (scatter(address) < 0.6)).float()
    glazed, tall, middle = glazed + (0.8 - glazed) * shop, 0.52 + 0.04 * shop, 0.54 - 0.12 * shop
    rise = height - middle * storey
    frame = stripes(u, bay, glazed + 0.06, du) * stripes(rise, storey, tall + 0.06, dv)
    pane = stripes(u, bay, glazed, du) - stripes(u, bay, 0.025, du)
    pane *= stripes(rise, storey, tall, dv) - stripes(rise - 0.14 * storey, storey, 0.02, dv)
    room = scatter((u / bay).round() * 7 + (height / storey).floor() * 61 + address)
    room += (0.5 - room) * (du / bay).clamp(max=1)
    blind = stripes(rise - tall * storey / 2, storey, (room - 0.45).clamp(min=0) * 1.3, dv) * (1 - shop)
    inside = (
        wall.new_tensor([[0.022], [0.032], [0.045]]) * (0.4 + room) * (0.4 * grain[2] + 0.25 * shop * grain[1]).exp()
    )
    wall = over(over(wall, trim * (1 - 0.7 * shop), frame), over(inside, 0.36, 0.8 * blind), pane)

    board = 0.015 + 0.16 * scatter((surface.colour * 1009).floor()) ** 3
    wall = over(wall, board, shop * band(height, 0.77 * storey, 0.95 * storey, dv))
    letters = _letters(u * surface.rightwards, height - 0.86 * storey, du, dv, address)
    return over(wall, 0.7, shop * letters * stripes(u - bay, 3 * bay, 0.4, du)), 0.6 * pane


def _letters(u: Tensor, v: Tensor, du: Tensor, dv: Tensor, address: Tensor) -> Tensor:
    """The cover of a line of made-up capitals along v = 0: a stem, with some of another stem and three bars."""
    cell = (u / 0.3).round()
    kind = (scatter(cell * 13 + address) * 16).int()
    u = u - cell * 0.3
    stems = band(u, -0.11, -0.06, du) + band(u, 0.06, 0.11, du) * (kind & 1)
    bars = band(v, 0.11, 1, dv) * (kind >> 1 & 1) + band(v, -0.025, 0.025, dv) * (kind >> 2 & 1)
    bars += band(v, -1, -0.11, dv) * (kind >> 3)
    ink = torch.maximum(stems, bars * band(u, -0.11, 0.11, du))
    return (ink + (0.4 - ink) * (du / 0.2).clamp(max=1)) * band(v, -0.16, 0.16, dv)


def foliage(surface: FacePoints) -> Paint:
    grain = surface.grain(0.013)
    leaves = surface.colour * (0.5 * grain[1] + 0.45 * grain[0]).exp()
    leaves[0] *= (0.2 * grain[2]).exp()
    return leaves, 0.0


def bodywork(surface: FacePoints) -> Paint:
    """Style: the distance of the axles from the middle, and the wheels' radius."""
    (u, v), (du, dv) = surface.position, surface.footprint
    axle, wheel = surface.style[:2]
    grain = surface.grain(0.012)
    front, back, ends = surface.end.clamp(min=0), (-surface.end).clamp(min=0), surface.end.abs()
    flank = 1 - ends - surface.top
    paint = surface.colour * (0.07 * grain[0] + 0.04 * grain[1]).exp()
    dirt = (0.12 - 0.12 * v / surface.half_size[1] + 0.06 * grain[0]).clamp(0, 1) * (1 - surface.top)
    paint = over(paint, (0.12, 0.11, 0.09), dirt)

    from_hub = torch.hypot(u.abs() - axle, v + surface.half_size[1] - 0.1)
    seams = stripes(u, 1.05, 0.018, du) * surface.patch(-1, 0.6, -1, 1) + surface.patch(0.06, 0.14, 0.5, 0.62)
    dark = flank * (band(from_hub, -1, wheel + 0.06, torch.maximum(du, dv)) + seams + surface.patch(-1, 2, -2, -0.8))
    dark += ends * surface.patch(-1, 2, -2, -0.55) + back * surface.patch(-1, 2, -0.12, -0.07)
    dark += front * surface.patch(-1, 0.4, 0, 0.5) * (1 - 0.3 * stripes(v, 0.05, 0.3, dv))
    dark = dark.clamp(max=1)
    paint = over(paint, 0.012, dark)
    paint = over(paint, (1.1, 1.1, 1.0), front * surface.patch(0.5, 0.88, 0.15, 0.52))
    paint = over(paint, (0.6, 0.012, 0.01), back * surface.patch(0.52, 0.92, 0.22, 0.62))
    plate = front * surface.patch(-1, 0.28, -0.55, -0.2) + back * surface.patch(-1, 0.28, 0.05, 0.42)
    digits = stripes(u, 0.065, 0.5, du) * (surface.patch(-1, 0.24, -0.47, -0.28) + surface.patch(-1, 0.24, 0.14, 0.33))
    return over(paint, 0.75 - 0.7 * digits, plate), 0.7 * (1 - dark)


def glazing(surface: FacePoints) -> Paint:
    """A cabin: windows between pillars that lean as its shape does."""
    (u, v), (du, dv) = surface.position / surface.half_size, surface.footprint / surface.half_size
    grain = surface.grain(0.012)
    ends = surface.end.abs()
    sides = band(u, -0.76 + 0.16 * v, 0.68 - 0.26 * v, du) * (1 - band(u, -0.12, -0.05, du))
    screens = band(u.abs(), -1, 0.83 - 0.09 * v, du)
    glass = torch.lerp(sides, screens, ends) * band(v, -0.72, 0.78, dv) * (1 - surface.top)
    seats = ends * surface.patch(0.25, 0.55, -1, 0.2)
    inside = v.new_tensor([[0.03], [0.04], [0.05]]) * (0.3 * grain[2] + 0.4 * v - seats).exp()
    return over(surface.colour * (0.07 * grain[0]).exp(), inside, glass), 0.7 + 0.2 * glass


def wheel(surface: FacePoints) -> Paint:
    u, v = surface.position / surface.half_size
    blur = (surface.footprint / surface.half_size).amax(0)
    radius = torch.hypot(u, v)
    gaps = band(radius, 0.22, 0.56, blur) * stripes(torch.atan2(v, u), torch.pi / 2.5, 0.5, blur * 2.5)
    return over(
        torch.full_like(surface.colour, 0.016), surface.colour, surface.top * (band(radius, -1, 0.65, blur) - gaps)
    ), 0.0


def pattern(surface: FacePoints) -> Paint:
    """Style: the size of the finest detail, the strength of blotches, of colour changes, and the period of stripes."""
    texel, blotches, hues, period = surface.style
    grain = surface.grain(texel)
    tint = torch.stack([grain[2], grain[1] - grain[2], -grain[1]]) * hues
    lines = stripes(surface.position[1], period.clamp(min=1e-3), 0.4, surface.footprint[1])
    return surface.colour * (0.2 * grain[0] + blotches * grain[1] + tint).exp() * (1 - 0.55 * lines), 0.0


PAINTERS: dict[int, Callable[[FacePoints], Paint]] = {
    Material.PLAIN: plain,
    Material.ROAD: road,
    Material.PAVEMENT: pavement,
    Material.FACADE: facade,
    Material.FOLIAGE: foliage,
    Material.BODYWORK: bodywork,
    Material.GLAZING: glazing,
    Material.WHEEL: wheel,
    Material.PATTERN: pattern,
    Material.BLANK: lambda surface: (surface.colour, 0.0),
}

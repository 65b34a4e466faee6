"""Seeded models of the things in a street or a hall. Each stands on z = 0 and faces along x."""

import math

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.simulation.parts import Material, Model, Parts, Shape, placement

Rng = np.random.Generator

_CAR_PAINTS = np.array(
    [
        (70, 70, 70),
        (38, 40, 43),
        (3, 3, 4),
        (48, 2, 2),
        (3, 10, 38),
        (12, 13, 15),
        (3, 16, 10),
        (70, 42, 2),
        (8, 26, 45),
        (55, 55, 52),
        (28, 2, 4),
        (22, 23, 25),
    ]
)
_PLASTERS = np.array([(62, 52, 36), (66, 63, 56), (60, 40, 17), (33, 41, 46), (56, 32, 23), (37, 43, 32), (42, 40, 37)])
_BRICKS = np.array([(32, 10, 6), (24, 11, 7), (42, 26, 13)])
_CLOTHES = np.array(
    [(55, 4, 4), (4, 12, 42), (70, 50, 5), (62, 62, 60), (5, 24, 12), (4, 4, 5), (60, 20, 4), (22, 7, 30)]
)
_TROUSERS = np.array([(3, 6, 15), (3, 3, 4), (24, 19, 12), (10, 10, 11)])
_SKINS = np.array([(62, 38, 28), (42, 23, 14), (15, 8, 5)])
_METAL = (0.07, 0.08, 0.085)
_AXLE = rigid.from_vectors(np.array([math.pi / 2, 0, 0]), np.zeros(3))  # lays a cylinder across the street


def _pick(rng: Rng, percentages: np.ndarray) -> np.ndarray:
    return percentages[rng.integers(len(percentages))] / 100 * rng.uniform(0.88, 1.12, 3) * rng.uniform(0.85, 1.1)


def vehicle(rng: Rng) -> Parts:
    """A saloon, an estate or a box van, at most 5.2 m long and 2.2 m wide."""
    kind = rng.choice(3, p=[0.42, 0.46, 0.12])
    saloon, van = kind == 0, kind == 2
    length = 5.1 if van else rng.uniform(3.9, 4.7)
    width, waist = rng.uniform(1.72, 1.88), rng.uniform(0.88, 0.97) + 0.1 * kind
    paint, wheel, axle = _pick(rng, _CAR_PAINTS), 0.31 + 0.025 * kind, 0.3 * length
    floor = wheel - 0.1
    model = Model()
    body = (length, width, waist - floor)
    model.add(Shape.ROUNDED, (0, 0, (waist + floor) / 2), body, paint, Material.BODYWORK, (axle, wheel))
    model.add(Shape.BOX, (0, 0, floor), (0.84 * length, width - 0.3, 0.2), 0.006)
    middle, share = ((-0.05, 0.6), (-0.1, 0.68), (0.2, 0.38))[kind]
    cabin = 0.85 if van else 0.58 if saloon else 0.64
    at, size = (middle * length, 0, waist + cabin / 2 - 0.08), (share * length, width - 0.1, cabin)
    model.add(Shape.CABIN, at, size, paint, Material.GLAZING)
    if van:
        model.add(Shape.BOX, (-0.85, 0, waist + 0.62), (3.3, width + 0.1, 1.5), 0.55 + paint / 6, style=(-0.15,))
        stripe = (3.32, width + 0.12, rng.uniform(0.15, 0.5))
        model.add(Shape.BOX, (-0.85, 0, waist + rng.uniform(0.3, 1)), stripe, paint)
    for side in (-1, 1):
        mirror = ((middle + 0.36 * share) * length, side * (width / 2 + 0.05), waist + 0.07)
        model.add(Shape.ROUNDED, mirror, (0.1, 0.2, 0.13), paint * 0.7)
        for x in (-axle, axle):
            hub = placement(x, side * (width / 2 - 0.1), wheel) @ _AXLE
            model.add(Shape.CYLINDER, hub, (2 * wheel, 2 * wheel, 0.23), 0.45, Material.WHEEL)
    return model.parts()


class Person:
    """Someone whose arms and legs swing with the distance walked."""

    def __init__(self, rng: Rng) -> None:
        scale = rng.uniform(0.9, 1.08)
        coat, trousers, skin = _pick(rng, _CLOTHES), _pick(rng, _TROUSERS), _pick(rng, _SKINS)
        cloth = (0.008, rng.uniform(0.1, 0.3), 0.05, rng.choice([0, 0, 0.14]))
        hip, shoulder = 0.92, 1.42
        rows: list[tuple] = [  # shape, centre, size, colour, the height of its joint, its swing in radians
            (Shape.BALL, (0.015, 0, 1.63), (0.2, 0.17, 0.24), skin, 0, 0),
            (Shape.BALL, (-0.015, 0, 1.67), (0.21, 0.185, 0.2), skin * rng.uniform(0.05, 0.4), 0, 0),
            (Shape.CYLINDER, (0, 0, 1.5), (0.1, 0.1, 0.12), skin, 0, 0),
            (Shape.BALL, (0, 0, 1.38), (0.25, 0.54, 0.24), coat, 0, 0),
            (Shape.CYLINDER, (0, 0, 1.13), (0.26, 0.38, 0.52), coat, 0, 0),
        ]
        for side in (-1, 1):
            rows += [
                (Shape.CYLINDER, (0, 0.095 * side, 0.72), (0.18, 0.17, 0.48), trousers, hip, 0.4 * side),
                (Shape.CYLINDER, (0, 0.095 * side, 0.3), (0.135, 0.13, 0.46), trousers, hip, 0.4 * side),
                (Shape.ROUNDED, (0.05, 0.095 * side, 0.05), (0.27, 0.11, 0.1), coat * 0.1, hip, 0.4 * side),
                (Shape.CYLINDER, (0, 0.225 * side, 1.15), (0.11, 0.1, 0.5), coat, shoulder, -0.35 * side),
                (Shape.BALL, (0, 0.225 * side, 0.86), (0.09, 0.07, 0.14), skin, shoulder, -0.35 * side),
            ]
        model = Model()
        for shape, centre, size, colour, _, _ in rows:
            material = Material.PATTERN if colour is coat else Material.PLAIN
            at, style = np.multiply(centre, scale), cloth if colour is coat else ()
            model.add(shape, at, np.multiply(size, scale), colour, material, style)
        self._parts, self._stride = model.parts(), 1.45 * scale
        self._joints, self._swings = np.array([row[4:] for row in rows]).T * [[scale], [1]]

    def after(self, distance: float) -> Parts:
        angles = self._swings * math.sin(2 * math.pi * distance / self._stride)
        cos, sin = np.cos(angles), np.sin(angles)
        motion = np.tile(np.eye(4), (len(angles), 1, 1))
        motion[:, 0, 0], motion[:, 0, 2], motion[:, 0, 3] = cos, sin, -sin * self._joints
        motion[:, 2, 0], motion[:, 2, 2], motion[:, 2, 3] = -sin, cos, (1 - cos) * self._joints
        return self._parts.moved(motion)


def building(rng: Rng, length: float, depth: float) -> Parts:
    storey, brick = rng.uniform(3.0, 3.6), rng.random() < 0.35
    height = storey * rng.choice([2, 2, 3, 3, 4, 5])
    colour = _pick(rng, _BRICKS if brick else _PLASTERS)
    style = (rng.uniform(2.2, 3.2), rng.uniform(0.38, 0.62), storey, brick)
    model = Model()
    model.add(Shape.BOX, (0, 0, height / 2), (length, depth, height), colour, Material.FACADE, style)
    model.add(Shape.BOX, (0, 0, height + 0.15), (length + 0.4, depth + 0.7, 0.35), 0.3 + 0.4 * colour)
    if rng.random() < 0.6:
        tiles, ridge = _pick(rng, _BRICKS) * 0.9 if rng.random() < 0.6 else _METAL, rng.uniform(3, 4.5)
        at = (0, 0, height + 0.3 + ridge / 2)
        model.add(Shape.ROOF, at, (length, depth + 0.5, ridge), tiles, Material.PATTERN, (0.04, 0.12, 0, 0.3))
        model.add(Shape.BOX, (rng.uniform(-0.4, 0.4) * length, 1, height + ridge), (0.7, 1.1, 2.4), colour * 0.7)
    if rng.random() < 0.4:
        awning = (rng.uniform(-0.2, 0.2) * length, 0, 0.74 * storey + 0.3)
        size = (0.4 * length, depth + 2.2, 0.5)
        model.add(Shape.CABIN, awning, size, _pick(rng, _CLOTHES), Material.PATTERN, (0.02, 0.05))
    return model.parts()


def tree(rng: Rng) -> Parts:
    trunk, crown = rng.uniform(2.8, 3.6), rng.uniform(1.3, 2.0)
    green = np.array([rng.uniform(0.05, 0.11), rng.uniform(0.12, 0.17), 0.025])
    model = Model()
    model.add(Shape.CYLINDER, (0, 0, (trunk + 1) / 2), (0.3, 0.3, trunk + 1), (0.09, 0.065, 0.04), style=(0.6,))
    model.add(Shape.BALL, (0, 0, trunk + crown), np.full(3, 1.7 * crown), green * 0.6, Material.FOLIAGE)
    directions = rng.standard_normal((30, 3))
    for x, y, z in directions / np.linalg.norm(directions, axis=1, keepdims=True) * crown * 0.85:
        size = crown * rng.uniform(0.35, 0.75) * np.array([1, 1, 0.85])
        model.add(Shape.BALL, (x, y, trunk + crown + 1.1 * z), size, green * rng.uniform(0.7, 1.3), Material.FOLIAGE)
    return model.parts()


def furniture(rng: Rng) -> Parts:
    """A table, a bench or a cabinet."""
    length, width, height, thickness = rng.choice([(1.6, 0.8, 0.75, 0.05), (1.8, 0.4, 0.45, 0.08), (1, 0.5, 1.8, 1.7)])
    model, wood = Model(), _pick(rng, _BRICKS)
    at, size = (0, 0, height - thickness / 2), (length, width, thickness)
    model.add(Shape.BOX, at, size, wood, Material.PATTERN, (0.006, 0.2))
    for x, y in np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)]) * (length / 2 - 0.06, width / 2 - 0.06):
        model.add(Shape.BOX, (x, y, (height - thickness) / 2), (0.05, 0.05, height - thickness), _METAL)
    return model.parts()


def hedge(length: float) -> Parts:
    model = Model()
    model.add(Shape.CABIN, (0, 0, 0.6), (length, 1, 1.2), (0.04, 0.09, 0.025), Material.FOLIAGE)
    return model.parts()


def street_lamp(rng: Rng) -> Parts:
    """Its arm reaches out along y."""
    height = rng.uniform(6, 6.5)
    model = Model()
    model.add(Shape.CYLINDER, (0, 0, height / 2), (0.13, 0.13, height), _METAL)
    model.add(Shape.CYLINDER, (0, 0, 0.5), (0.22, 0.22, 1), _METAL)
    model.add(Shape.BOX, (0, 0.8, height), (0.07, 1.7, 0.07), _METAL)
    model.add(Shape.ROUNDED, (0, 1.8, height - 0.03), (0.3, 0.75, 0.16), 0.45)
    return model.parts()


def road_sign(rng: Rng) -> Parts:
    rim = (0.55, 0.02, 0.02) if rng.random() < 0.5 else (0.02, 0.1, 0.5)
    disc = placement(-0.05, 0, 2.6, math.pi / 2) @ _AXLE
    model = Model()
    model.add(Shape.CYLINDER, (0, 0, 1.4), (0.07, 0.07, 2.8), 0.3)
    model.add(Shape.CYLINDER, disc, (0.7, 0.7, 0.02), rim)
    model.add(Shape.CYLINDER, disc, (0.48, 0.48, 0.03), 0.75)
    model.add(Shape.BOX, (-0.05, 0, 2.6), (0.04, 0.3, 0.09), 0.02)
    return model.parts()

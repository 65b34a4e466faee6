"""Everything that stands still along one block of the street."""

import math
from collections.abc import Iterator

import numpy as np

from sceneflow_perception.simulation import props
from sceneflow_perception.simulation.parts import Material, Model, Parts, Shape, placement
from sceneflow_perception.simulation.road import BLOCK, KERB_HEIGHT, KERBS, PAVEMENT_WIDTH, SIDE_STREET, Centreline

_SEGMENT = 5.0  # metres of road in one straight part
_CORNER = SIDE_STREET + PAVEMENT_WIDTH
_SIDE_STREET_LENGTH = 70.0


def block_scenery(road: Centreline, block: int, seed: int, first_instance: int) -> Parts:
    """From one junction to the next. Parked cars get instance ids from `first_instance` on, fewer than 50."""
    rng = np.random.default_rng([seed, 2, block])
    start = block * BLOCK
    groups = [_surfaces(road, start, np.random.default_rng([seed, 3]))]
    for side in KERBS:
        groups += [*_buildings(road, start, side, rng), *_furniture(road, start, side, rng)]
    cars = (car for side in KERBS for car in _parked_cars(road, start, side, rng))
    return Parts.join([*groups, *(car.named(first_instance + number) for number, car in enumerate(cars))])


def _surfaces(road: Centreline, start: float, rng: np.random.Generator) -> Parts:
    asphalt = rng.uniform(0.075, 0.13) * np.array([1.03, 1, 0.98])
    slabs, slab_size = rng.uniform(0.22, 0.32) * np.array([1.08, 1, 0.88]), rng.uniform(0.4, 0.8)
    model = Model()

    def pave(at: np.ndarray, length: float) -> None:
        model.add(Shape.BOX, at, (length, PAVEMENT_WIDTH, 2 * KERB_HEIGHT), slabs, Material.PAVEMENT, (slab_size,))

    for number, within in enumerate(np.arange(_SEGMENT / 2, BLOCK, _SEGMENT).tolist()):
        station, sink = start + within, -0.001 * (number % 2)  # where neighbours overlap, one is clearly on top
        curvature = road.curvature(station)
        size = (_SEGMENT * (1 + 10 * abs(curvature)) + 0.02, 20.0, 0.2)
        model.add(Shape.BOX, road.place(station, 0, sink - 0.1), size, asphalt, Material.ROAD, (within, curvature))
        for side, kerb in KERBS.items() if SIDE_STREET < within < BLOCK - SIDE_STREET else ():
            middle = kerb + side * PAVEMENT_WIDTH / 2
            stretch = 1 - curvature * middle + abs(curvature) * PAVEMENT_WIDTH / 2
            pave(road.place(station, middle, sink), _SEGMENT * stretch + 0.02)

    size = (2 * _SIDE_STREET_LENGTH + 30, 2 * SIDE_STREET + 0.1, 0.2)
    model.add(Shape.BOX, road.place(start, 0, -0.103, math.pi / 2), size, asphalt, Material.ROAD, (0, 0, 1))
    for side, kerb in KERBS.items():
        for station in (start + SIDE_STREET + PAVEMENT_WIDTH / 2, start + BLOCK - SIDE_STREET - PAVEMENT_WIDTH / 2):
            middle = kerb + side * (PAVEMENT_WIDTH + _SIDE_STREET_LENGTH / 2)
            pave(road.place(station, middle, -0.002, math.pi / 2), _SIDE_STREET_LENGTH)
    return model.parts()


def _buildings(road: Centreline, start: float, side: int, rng: np.random.Generator) -> Iterator[Parts]:
    frontage, depth = KERBS[side] + side * PAVEMENT_WIDTH, 10.0
    lengths = rng.uniform(8, 16, 8)
    lengths *= (BLOCK - 2 * _CORNER) / lengths.sum()
    for length, station in zip(lengths, start + _CORNER + lengths.cumsum() - lengths / 2, strict=True):
        offset = frontage + side * (depth / 2 + rng.uniform(-0.1, 0.4))
        if rng.random() < 0.12:  # a house behind a garden
            yield props.hedge(length).moved(road.place(station, frontage + side * 0.8))
            yield props.building(rng, length + 4, depth).moved(road.place(station, offset + side * (depth + 0.5)))
            for along in (-0.25, 0.25):
                yield props.tree(rng).moved(road.place(station + along * length, offset + rng.uniform(-2, 2)))
        else:
            stretch = 1 - road.curvature(station) * frontage
            yield props.building(rng, length * stretch, depth).moved(road.place(station, offset))
    for station in (start + _CORNER + depth / 2 + 0.1, start + BLOCK - _CORNER - depth / 2 - 0.1):
        for distance in (19, 35):
            pose = road.place(station, frontage + side * distance) @ placement(yaw=math.pi / 2)
            yield props.building(rng, 15.5, depth).moved(pose)


def _furniture(road: Centreline, start: float, side: int, rng: np.random.Generator) -> Iterator[Parts]:
    offset, yaw, leafy = KERBS[side] + side * 0.6, math.pi * (side > 0), rng.uniform(0.4, 1)
    for number, station in enumerate(np.arange(start + 12, start + BLOCK - 10, 8.6).tolist()):
        pose = road.place(station + rng.uniform(-1, 1), offset, KERB_HEIGHT, yaw)
        if number % 10 == 0:
            yield props.road_sign(rng).moved(pose)
        elif number % 3 == 0:
            yield props.street_lamp(rng).moved(pose)
        elif rng.random() < leafy:
            yield props.tree(rng).moved(pose)


def _parked_cars(road: Centreline, start: float, side: int, rng: np.random.Generator) -> Iterator[Parts]:
    taken = rng.uniform(0.3, 0.7)
    for station in np.arange(start + 17, start + BLOCK - 16, 6.8).tolist():
        if rng.random() < taken:
            yaw = math.pi * (side > 0) + rng.normal(0, 0.015)
            yield props.vehicle(rng).moved(
                road.place(station + rng.uniform(-0.3, 0.3), KERBS[side] - side * 1.1, 0, yaw)
            )

"""The two kinds of scene: a street, and objects that tumble through the air."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Protocol

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.simulation.parts import Material, Model, Parts, Shape, placement
from sceneflow_perception.simulation.road import BLOCK, Road
from sceneflow_perception.simulation.scenery import block_scenery
from sceneflow_perception.simulation.traffic import EGO_QUEUE, Mover, Traffic


class Scene(Protocol):
    def ego_pose(self, time: float) -> np.ndarray:
        """4×4 from the vehicle's frame, which starts on the ground below the camera, to the world."""

    def cast(self, time: float) -> Mover:
        """The parts that exist at a time. Their rows stay the same at whatever time they are then posed."""


class Street:
    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng([seed, 7])
        self._seed, self._road = seed, Road(seed)
        self._traffic = Traffic(self._road, seed)
        self._start = rng.random() * self._traffic.period
        self._sway = rng.uniform(0, 2 * math.pi, 3)
        self._scenery = lru_cache(maxsize=8)(lambda block: block_scenery(self._road, block, seed, _ids(0, block) * 50))

    def ego_pose(self, time: float) -> np.ndarray:
        before, station, after = (self._station(time + step) for step in (-0.3, 0, 0.3))
        acceleration = (before - 2 * station + after) / 0.3**2
        # The springs answer to braking and to bumps. Bumps belong to the road, so a stopped vehicle is still.
        roll, pitch, heave = np.sin(station * np.array([0.53, 0.81, 0.67]) + self._sway) * (0.002, 0.0015, 0.008)
        springs = rigid.from_vectors(np.array([roll, pitch - 0.002 * acceleration, 0]), np.array([0, 0, heave]))
        return self._road.drive(station, self._traffic.ego_lane.offset) @ springs

    def cast(self, time: float) -> Mover:
        station = self._station(time)
        blocks = range(int((station - 90) // BLOCK), int((station + 170) // BLOCK) + 1)
        scenery = [self._ground(int(station // 1024)), *map(self._scenery, blocks)]
        movers = [(_ids(*name) * 50, mover) for name, mover in self._traffic.movers(self._start + time, station)]
        return lambda when: Parts.join([*scenery, *(mover(self._start + when).named(id_) for id_, mover in movers)])

    def _station(self, time: float) -> float:
        return self._traffic.ego_lane.station(self._start + time, self._traffic.ego_place, EGO_QUEUE)

    def _ground(self, region: int) -> Parts:
        x, y = np.round(self._road.place(region * 1024 + 512)[:2, 3] / _GRASS_REPEAT) * _GRASS_REPEAT
        model = Model()
        model.add(Shape.BOX, (x, y, -0.52), (4000, 4000, 1), (0.07, 0.11, 0.03), Material.PATTERN, (0.05, 0.2, 0.05))
        return model.parts()


_GRASS_REPEAT = 512 * 0.05


def _ids(stream: int, number: int) -> int:
    """A positive number for a mover's name, below 2³¹ / 50, that no two things within kilometres share."""
    return 1 + (stream if stream < 20 else 20 + stream % 980) + 1000 * (number % 40_000)


class Tumbling:
    """Clusters of textured solids that drift and spin in a cluttered hall, in the manner of FlyingThings3D."""

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng([seed, 8])
        self._hall = self._furnish(rng)
        self._ego = _wander(rng, np.zeros(3), reach=(2.5, 2, 0.5), tilt=0.1)
        self._objects = []
        for instance in range(1, rng.integers(12, 24)):
            distance = rng.uniform(13, 32)
            home = np.array([distance, rng.uniform(-0.42, 0.42) * distance, 1.6 + rng.uniform(-0.2, 0.2) * distance])
            spin = rng.normal(0, 0.6, 3)
            self._objects.append((_cluster(rng).named(instance), _wander(rng, home, (3.5, 3.5, 2.5), 0.5), spin))

    def ego_pose(self, time: float) -> np.ndarray:
        return self._ego(time)

    def cast(self, time: float) -> Mover:
        return self._pose

    def _pose(self, time: float) -> Parts:
        spun = (
            parts.moved(path(time) @ rigid.from_vectors(spin * time, np.zeros(3)))
            for parts, path, spin in self._objects
        )
        return Parts.join([self._hall, *spun])

    @staticmethod
    def _furnish(rng: np.random.Generator) -> Parts:
        model = Model()
        _add_patterned(model, rng, Shape.BOX, placement(z=-9), (200, 200, 1), 0.06)
        for yaw in np.arange(4) * math.pi / 2:  # walls too high to see over, so that every pixel has a depth
            _add_patterned(model, rng, Shape.BOX, placement(yaw=yaw) @ placement(70, 0, 35), (1, 142, 90), 0.12)
        for _ in range(60):
            size, where = rng.uniform(2, 9, 3), placement(yaw=rng.normal(0, 0.8)) @ placement(rng.uniform(36, 62))
            at = where @ placement(z=size[2] / 2 - 8.5 + rng.exponential(5), yaw=rng.uniform(0, 3))
            _add_patterned(model, rng, Shape(rng.integers(len(Shape))), at, size, 0.05)
        return model.parts()


def _wander(rng: np.random.Generator, home: np.ndarray, reach: tuple, tilt: float) -> Callable[[float], np.ndarray]:
    """A smooth path of poses that stays within `reach` metres of `home`."""
    rates, phases = rng.uniform(0.4, 1.3, (2, 3)), rng.uniform(0, 2 * math.pi, (2, 3))

    def pose(time: float) -> np.ndarray:
        turn, shift = np.sin(rates * time + phases)
        return rigid.from_vectors(turn * tilt, home + shift * reach)

    return pose


def _cluster(rng: np.random.Generator) -> Parts:
    model, scale = Model(), rng.uniform(0.9, 2)
    for _ in range(rng.integers(2, 7)):
        at = rigid.from_vectors(rng.normal(0, 1.5, 3), rng.uniform(-0.5, 0.5, 3) * scale)
        _add_patterned(model, rng, Shape(rng.integers(len(Shape))), at, scale * np.exp(rng.uniform(-1.7, 0.8, 3)), 0.02)
    return model.parts()


def _add_patterned(
    model: Model, rng: np.random.Generator, shape: Shape, at: np.ndarray, size: tuple | np.ndarray, texel: float
) -> None:
    texel *= rng.uniform(0.6, 2)
    style = (texel, rng.uniform(0.15, 0.5), rng.uniform(0, 0.3), texel * rng.choice([0, 0, 12, 30]))
    model.add(shape, at, size, rng.uniform(0.25, 0.7, 3) ** 2, Material.PATTERN, style)


SCENES: dict[str, Callable[[int], Scene]] = {"street": Street, "tumbling": Tumbling}

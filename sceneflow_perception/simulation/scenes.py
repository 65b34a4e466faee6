"""What a drive needs of a scene, and the street as one."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Protocol

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.simulation import textures
from sceneflow_perception.simulation.crowd import Crowd
from sceneflow_perception.simulation.indoor import Indoor
from sceneflow_perception.simulation.parts import Material, Model, Mover, Parts, Shape
from sceneflow_perception.simulation.rig import Rig
from sceneflow_perception.simulation.road import BLOCK, Centreline
from sceneflow_perception.simulation.scenery import block_scenery
from sceneflow_perception.simulation.traffic import EGO_QUEUE, GOLDEN_RATIO, Traffic
from sceneflow_perception.simulation.tumbling import Tumbling

_FIRST_PHASE = 0.56  # of the signal cycle: seed 0 starts in a bend, about to brake for a busy junction
_PARKED = 19  # the stream of instance ids that no traffic uses
_GRASS_TEXEL = 0.05
_GRASS_REPEAT = textures.SIZE * _GRASS_TEXEL


class World(Protocol):
    def ego_pose(self, time: float) -> np.ndarray:
        """4×4 from the vehicle's frame, which starts on the ground below the camera, to the world."""

    def cast(self, time: float) -> Mover:
        """The parts that exist at a time. Their rows stay the same at whatever time they are then posed."""


class Street:
    def __init__(self, seed: int, rig: Rig, crowded: bool = False) -> None:
        rng = np.random.default_rng([seed, 7])
        self._seed, self._road = seed, Centreline(seed)
        self._traffic = Traffic(self._road, seed)
        self._crowd = Crowd(self._road, seed, self._traffic.ego_lane.offset) if crowded else None
        self._start = (_FIRST_PHASE + seed * GOLDEN_RATIO) % 1 * self._traffic.period
        self._sway = rng.uniform(0, 2 * math.pi, 3)
        self._scenery = lru_cache(maxsize=8)(
            lambda block: block_scenery(self._road, block, seed, _instance(_PARKED, block))
        )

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
        groups = (each.movers(self._start + time, station) for each in (self._traffic, self._crowd) if each)
        movers = [(_instance(*name), mover) for group in groups for name, mover in group]
        return lambda when: Parts.join([*scenery, *(mover(self._start + when).named(id_) for id_, mover in movers)])

    def _station(self, time: float) -> float:
        return self._traffic.ego_lane.station(self._start + time, self._traffic.ego_place, EGO_QUEUE)

    def _ground(self, region: int) -> Parts:
        x, y = np.round(self._road.place(region * 1024 + 512)[:2, 3] / _GRASS_REPEAT) * _GRASS_REPEAT
        model = Model()
        model.add(Shape.BOX, (x, y, -0.52), (4000, 4000, 1), (0.07, 0.11, 0.03), Material.PATTERN, (_GRASS_TEXEL, 0.2))
        return model.parts()


def _instance(stream: int, number: int) -> int:
    """An int32 for a mover's name that nothing within kilometres shares. The next 49 are free, for a row of cars."""
    return 50 * (1 + (stream if stream < 20 else 20 + stream % 980) + 1000 * (number % 40_000))


SCENES: dict[str, Callable[[int, Rig], World]] = {
    "street": Street,
    "crowd": partial(Street, crowded=True),
    "tumbling": Tumbling,
    "indoor": Indoor(),
    "corridor": Indoor(hall=False, standing=True, people="one"),
}

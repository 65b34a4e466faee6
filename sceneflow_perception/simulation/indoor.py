"""A slow robot among people, in bare corridors that open into halls. The floor plan repeats along x."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.simulation import props
from sceneflow_perception.simulation.parts import Material, Model, Mover, Parts, Shape, placement
from sceneflow_perception.simulation.rig import Rig
from sceneflow_perception.simulation.traffic import GOLDEN_RATIO, ramped, within

_CORRIDOR, _SECTION = 60.0, 80.0  # metres: a corridor, and one with its hall
_WIDTH, _HEIGHT, _HALL_WIDTH, _HALL_HEIGHT = 2.4, 2.6, 40.0, 4.5
# Every _CYCLE seconds the robot drives one _LEG to its next stop, and stands there. It takes 1 s to start or to stop.
_FIRST_STOP, _LEG, _SPEED, _CYCLE = 5.0, 10.0, 0.8, 18.0
_TOUR = _SECTION / _LEG * _CYCLE
_FIRST_START = 38.0  # seconds into the tour: cruising in mid-corridor
_CROSSINGS = (67.0, 68.0, 72.0, 73.0)  # where people cross a hall, between two stops
_REACH = 45.0  # metres around the robot in which people exist

Path = Callable[[float], tuple[float, float]]
"""Takes a time to x and y."""


@dataclass(frozen=True)
class Indoor:
    """The settings of the indoor scene."""

    plain_walls: bool = False
    """No texture on walls, floor or ceiling, so that a camera cannot tell the motion along the corridor either."""
    hall: bool = True
    """Without, the corridor has no end."""
    standing: bool = False
    """The robot never moves."""
    people: str = "many"
    """Or "none", or "one", who starts 8 m ahead, walks straight at the robot and steps aside for it."""
    start: float | None = None
    """Seconds into the robot's 144 s tour, which is in the hall from 97 to 133. By default, from the seed."""

    def __post_init__(self) -> None:
        if self.people not in ("none", "one", "many"):
            raise SceneFlowError(f"expected people to be none, one or many, got {self.people!r}")
        if not 0 <= (self.start or 0) <= _TOUR:
            raise SceneFlowError(f"expected a start of 0 to {_TOUR:g} seconds, got {self.start}")

    def __call__(self, seed: int, rig: Rig) -> "Building":
        return Building(seed, self)


class Building:
    def __init__(self, seed: int, settings: Indoor) -> None:
        self._seed, self._settings = seed, settings
        self._start = (_FIRST_START + seed * GOLDEN_RATIO * _TOUR) % _TOUR if settings.start is None else settings.start
        self._section = _section(np.random.default_rng([seed, 11]), settings)
        self._person = lru_cache(maxsize=64)(lambda id_: props.Person(np.random.default_rng([seed, 12, id_])))

    def ego_pose(self, time: float) -> np.ndarray:
        x, wavenumber = self._x(time), 2 * math.pi / _LEG
        phase = wavenumber * (x - _FIRST_STOP)  # it weaves by 10 cm, and stops on the axis, facing along it
        return placement(x, 0.05 * (math.cos(phase) - 1), 0, math.atan(-0.05 * wavenumber * math.sin(phase)))

    def cast(self, time: float) -> Mover:
        section = self._x(time) // _SECTION
        scenery = [self._section.moved(placement((section + step) * _SECTION)) for step in range(-2, 3)]
        people = [
            partial(self._walk, 1 + stream + 8 * (number % 100_000), speed, path)
            for stream, number, speed, path in self._walks(time)
        ]
        return lambda when: Parts.join([*scenery, *(person(when) for person in people)])

    def _x(self, time: float) -> float:
        cycle, phase = divmod(self._start + time, _CYCLE)
        if self._settings.standing:
            cycle, phase = self._start // _CYCLE, 0
        return _FIRST_STOP + cycle * _LEG + _SPEED * (ramped(phase, 1) - ramped(phase - _LEG / _SPEED, 1))

    def _walk(self, id_: int, speed: float, path: Path, time: float) -> Parts:
        (x, y), (next_x, next_y) = path(time), path(time + 0.01)
        pose = placement(x, y, 0, math.atan2(next_y - y, next_x - x))
        return self._person(id_).after(speed * time + id_).moved(pose).named(id_)

    def _walks(self, time: float) -> Iterator[tuple[int, int, float, Path]]:
        """For everyone near the robot: their stream, their number in it, their speed and their path."""
        people, origin, here = self._settings.people, self._x(0), self._x(time)
        if people == "one":
            yield 0, 0, 1.3, partial(self._along, origin + 8, -1.3)
        if people != "many":
            return
        for stream, (first, spacing, velocity) in enumerate([(origin + 8, 15, -1.3), (origin + 4, 23, 1.1)]):
            for number in within(first + velocity * time - here, spacing, -_REACH, _REACH):
                yield stream, number, abs(velocity), partial(self._along, first + number * spacing, velocity)
        hall = round((here - (_CORRIDOR + _SECTION) / 2) / _SECTION)  # the nearest
        for lane, x in enumerate(_CROSSINGS if self._settings.hall else ()):
            # Twice a cycle, and a quarter of one away from when the robot passes there.
            passing = 0.5 + (x - _FIRST_STOP) % _LEG / _SPEED + _CYCLE / 4 - self._start
            speed = 1.0 + 0.15 * lane
            reach = (_HALL_WIDTH / 2 + 1) / speed  # from inside one wall to inside the other
            for number in within(passing - time, _CYCLE / 2, -reach, reach):
                path = partial(_across, x + hall * _SECTION, speed * (-1) ** lane, passing + number * _CYCLE / 2)
                yield 2 + lane, number + 50 * hall, speed, path

    def _along(self, start: float, velocity: float, time: float) -> tuple[float, float]:
        """Those who go the robot's way keep right. The others keep to the middle, and step aside within 3 m of it."""
        x = start + velocity * time
        return x, -0.8 if velocity > 0 else 0.8 * math.cos(math.pi / 2 * min(abs(x - self._x(time)) / 3, 1)) ** 2


def _across(x: float, velocity: float, passing: float, time: float) -> tuple[float, float]:
    return x, velocity * (time - passing)


def _section(rng: np.random.Generator, settings: Indoor) -> Parts:
    """A corridor from x = 0, and the hall at its end."""
    model, paint = Model(), rng.uniform(0.42, 0.55, 3)
    material = Material.BLANK if settings.plain_walls else Material.PATTERN

    def slab(x: tuple[float, float], y: tuple[float, float], z: tuple[float, float], shade: float) -> None:
        bounds = np.array([x, y, z])
        size = np.ptp(bounds, axis=1) + np.array([2e-3, 0, 0])  # no ray slips between two sections
        model.add(Shape.BOX, bounds.mean(1), size, paint * shade, material, (0.008, 0.15, 0.03))

    corridor, hall = (0.0, _CORRIDOR if settings.hall else _SECTION), (_CORRIDOR, _SECTION)
    outer, top = _HALL_WIDTH / 2, _HALL_HEIGHT
    slab((0, _SECTION), (-outer, outer), (-1, 0), 0.35)
    slab(corridor, (-outer, outer), (_HEIGHT, top), 1.5)
    for side in (-1, 1):  # so thick that their ends are the halls' walls
        slab(corridor, (side * _WIDTH / 2, side * outer), (0, _HEIGHT), 1 + 0.15 * side)
    if not settings.hall:
        return model.parts()
    slab(hall, (-outer, outer), (top, top + 1), 1.5)
    furniture = []
    for side in (-1, 1):
        slab(hall, (side * outer, side * (outer + 2)), (0, top), 0.7)
        for y in side * np.arange(3.0, outer, 6):
            for x in (63, 70, 77):
                model.add(Shape.CYLINDER, (x, y, top / 2), (0.5, 0.5, top), paint * 0.5, material, (0.008, 0.15))
                at = placement(x + rng.uniform(-0.7, 0.7), y + side * rng.uniform(2, 3.5), 0, rng.uniform(0, math.pi))
                furniture.append(props.furniture(rng).moved(at))
    return Parts.join([model.parts(), *furniture])

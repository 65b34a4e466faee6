"""Who moves along the street, as a closed function of time, so that any frame can be rendered on its own.

All junctions share one signal cycle. At its start the queues pull away, and each drives one block to the next red
light. Cross traffic and the people on the crossings use the part of the cycle in which no queue is in a junction.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from sceneflow_perception.simulation import props
from sceneflow_perception.simulation import road as layout
from sceneflow_perception.simulation.parts import Mover, Parts
from sceneflow_perception.simulation.road import BLOCK, KERBS, Centreline

EGO_QUEUE = 3  # the ego vehicle starts at this junction, with street behind it
GOLDEN_RATIO = 0.6180339887  # consecutive seeds start far apart in a cycle

_RAMP = 4.0  # seconds to reach cruising speed, or to stop
_QUEUE_LENGTH = 3
_QUEUE_GAP = 7.5  # metres between the middles of waiting cars
_REACTION = 0.9  # seconds by which each car follows the one before it
_FRONT_OF_QUEUE = layout.STOP_LINE + 3.2
_BEHIND, _AHEAD = 60.0, 150.0  # metres around the ego vehicle in which movers exist


@dataclass(frozen=True)
class Lane:
    offset: float
    direction: int
    speed: float
    period: float

    def station(self, time: float, place: int, queue: int = 0) -> float:
        """Of the car at a `place` in the queue that waits at junction number `queue` at time 0."""
        cycle, phase = divmod(time - place * _REACTION, self.period)
        travelled = self.speed * (ramped(phase) - ramped(phase - BLOCK / self.speed))
        return queue * BLOCK + self.direction * (cycle * BLOCK + travelled - _FRONT_OF_QUEUE - place * _QUEUE_GAP)


def ramped(time: float, duration: float = _RAMP) -> float:
    """The distance covered by a speed that rises from 0 to 1 along half a cosine, and stays there."""
    ramp = min(max(time, 0), duration)
    return (ramp - duration / math.pi * math.sin(math.pi * ramp / duration)) / 2 + max(time - duration, 0)


class Traffic:
    def __init__(self, road: Centreline, seed: int) -> None:
        rng = np.random.default_rng([seed, 4])
        self._road, self._seed = road, seed
        speed = rng.uniform(7.5, 11)
        self.period = BLOCK / speed + _RAMP + 2.5
        own, other = rng.permutation(layout.FORWARD_LANES).tolist() if rng.random() < 0.6 else layout.FORWARD_LANES
        self.ego_lane, self.ego_place = Lane(own, 1, speed, self.period), int(rng.integers(2))
        self._lanes = [
            self.ego_lane,
            Lane(other, 1, speed * rng.uniform(1.1, 1.3), self.period),
            Lane(layout.ONCOMING_LANE, -1, speed * rng.uniform(1, 1.2), self.period),
        ]
        queue_and_junction = (_QUEUE_LENGTH - 1) * _QUEUE_GAP + _FRONT_OF_QUEUE + layout.CROSSING[1] + 3.5
        self._clear = (_QUEUE_LENGTH - 1) * _REACTION + _RAMP / 2 + queue_and_junction / speed
        """The time in the cycle from which the junctions are empty."""
        self._model = lru_cache(maxsize=512)(self._build)

    def movers(self, time: float, station: float) -> Iterator[tuple[tuple[int, int], Mover]]:
        """Those near a station, each with a name that it keeps: its stream and its number in that."""
        yield from self._queues(time, station)
        yield from self._strollers(time, station)
        for junction in range(math.ceil((station - _BEHIND) / BLOCK), math.floor((station + _AHEAD) / BLOCK) + 1):
            yield from self._crossers(time, junction)

    def _queues(self, time: float, station: float) -> Iterator[tuple[tuple[int, int], Mover]]:
        for index, lane in enumerate(self._lanes):
            for place in range(_QUEUE_LENGTH):
                for queue in within(lane.station(time, place) - station, BLOCK, -_BEHIND, _AHEAD):
                    if (lane, place, queue) != (self.ego_lane, self.ego_place, EGO_QUEUE):
                        name = (index * _QUEUE_LENGTH + place, queue)
                        yield name, partial(self._drive, name, lane, place)

    def _drive(self, name: tuple[int, int], lane: Lane, place: int, time: float) -> Parts:
        pose = self._road.drive(lane.station(time, place, name[1]), lane.offset, lane.direction)
        return self._model(name, props.vehicle).moved(pose)

    def _strollers(self, time: float, station: float) -> Iterator[tuple[tuple[int, int], Mover]]:
        # A block takes them a whole number of cycles, so they always cross a side street while its cars are away.
        spacing = BLOCK / round(BLOCK / (1.35 * self.period))
        for index, (side, direction) in enumerate([(1, 1), (1, -1), (-1, 1), (-1, -1)]):
            velocity, offset = direction * spacing / self.period, KERBS[side] + side * (1.9 + 0.4 * direction)
            lead = -velocity * (3 + 0.7 * index)
            for number in within(lead + velocity * time - station, spacing, -_BEHIND / 2, _AHEAD * 0.6):
                name = (10 + index, number)
                yield name, partial(self._stroll, name, lead + number * spacing, velocity, offset)

    def _stroll(self, name: tuple[int, int], start: float, velocity: float, offset: float, time: float) -> Parts:
        station = start + velocity * time
        height = step_up(abs(math.remainder(station, BLOCK)) - layout.SIDE_STREET)
        pose = self._road.place(station, offset, height, math.pi * (velocity < 0))
        return self._model(name, props.Person).after(station).moved(pose)

    def _crossers(self, time: float, junction: int) -> Iterator[tuple[tuple[int, int], Mover]]:
        rng = np.random.default_rng([self._seed, 5, junction])
        streams: list[
            tuple
        ] = []  # model, station from the junction, velocity, and when it passes the middle of the lanes
        for direction in (-1, 1):
            velocity, first = direction * rng.uniform(6, 9), self._clear + rng.uniform(1.6, 2.6)
            passes = np.linspace(first, self.period - rng.uniform(1.6, 2.4), 3)
            streams += [(props.vehicle, 2.0 * direction, velocity, passing) for passing in passes]
        for along in (-7.9, -7.0, -6.1, 6.4, 7.6):
            speed = rng.uniform(1.35, 1.7)
            margin = (1.5 * layout.LANE_WIDTH + 0.3) / speed
            passing = self.period - margin - rng.random() ** 2 * max(self.period - self._clear - 2 * margin, 0)
            streams.append((props.Person, along, speed * rng.choice([-1, 1]), passing))
        for index, (model, along, velocity, passing) in enumerate(streams):
            reach = (75 if model is props.vehicle else 30) / abs(velocity)
            for number in within(passing - time, self.period, -reach, reach):
                name = (20 + 20 * junction + index, number)
                station, moment = junction * BLOCK + along, passing + number * self.period
                yield name, partial(self._cross, name, model, station, velocity, moment)

    def _cross(
        self, name: tuple[int, int], kind: Callable, station: float, velocity: float, moment: float, time: float
    ) -> Parts:
        offset = velocity * (time - moment) - layout.LANE_WIDTH / 2
        model, height = self._model(name, kind), 0.0
        if isinstance(model, props.Person):
            model, height = model.after(offset), step_up(max(offset - KERBS[1], KERBS[-1] - offset))
        return model.moved(self._road.place(station, offset, height, math.copysign(math.pi / 2, velocity)))

    def _build(self, name: tuple[int, int], kind: Callable) -> Any:
        return kind(np.random.default_rng([self._seed, 6, name[0], name[1] % 2**32]))


def within(first: float, spacing: float, low: float, high: float) -> range:
    """The numbers n for which `first + n * spacing` is between `low` and `high`."""
    return range(math.ceil((low - first) / spacing), math.floor((high - first) / spacing) + 1)


def step_up(past_kerb: float) -> float:
    return layout.KERB_HEIGHT * min(max(past_kerb / 0.5 + 1, 0), 1)

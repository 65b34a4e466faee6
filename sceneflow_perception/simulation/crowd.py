"""Walkers, runners and cyclists on both sides of the ego vehicle's lane. They give way to nothing."""

import math
from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np

from sceneflow_perception.simulation.figures import Cyclist, Walker
from sceneflow_perception.simulation.parts import Mover, Parts
from sceneflow_perception.simulation.road import KERBS, LANE_WIDTH, PAVEMENT_WIDTH, Centreline
from sceneflow_perception.simulation.traffic import step_up, within

_AROUND = -15.0, 45.0  # metres along the street from the ego vehicle, in which they exist
_CLEARANCE, _WALL = 1.6, 0.5  # metres from the middle of its lane, and from the houses
_LOOP_SPACING = 4.0
_STREAMS = 14, 15  # of instance ids, that no traffic uses


class Crowd:
    def __init__(self, road: Centreline, seed: int, lane: float) -> None:
        rng = np.random.default_rng([seed, 13])
        self._road, self._seed, self._lane = road, seed, lane
        self._figure = lru_cache(maxsize=256)(self._build)
        self._files: list[tuple] = []  # model, offset, velocity and spacing of those who follow the street
        for side, kerb in KERBS.items():
            offset = kerb + side * (PAVEMENT_WIDTH - _WALL * rng.uniform(1, 2))
            self._files.append((Walker, offset, rng.choice([-1, 1]) * rng.uniform(0.8, 1.7), rng.uniform(12, 25)))
            offset = lane + side * LANE_WIDTH / 2
            self._files.append((Cyclist, offset, rng.choice([-1, 1, 1]) * rng.uniform(3, 7), rng.uniform(25, 60)))

    def movers(self, time: float, station: float) -> Iterator[tuple[tuple[int, int], Mover]]:
        """As `Traffic.movers`."""
        for index, (kind, offset, velocity, spacing) in enumerate(self._files):
            for number in within(velocity * time - station, spacing, *_AROUND):
                name = _STREAMS[0], len(self._files) * number + index
                yield (
                    name,
                    partial(self._follow, self._figure(name, kind, abs(velocity)), number * spacing, offset, velocity),
                )
        for number in within(-station, _LOOP_SPACING, *_AROUND):
            name, rng = (_STREAMS[1], number), np.random.default_rng([self._seed, 14, number % 2**32])
            side, gait = int(rng.choice([-1, 1])), rng.choice(4, p=[0.12, 0.7, 0.06, 0.12])
            speed = (0, rng.uniform(0.6, 1.8), rng.uniform(2.3, 3.2), rng.uniform(2, 3.5))[gait]
            inner, outer = self._lane + side * _CLEARANCE, KERBS[side] + side * (PAVEMENT_WIDTH - _WALL)
            radius = abs(outer - inner) * rng.uniform(0.35, 0.5)
            figure, centre = self._figure(name, Cyclist if gait == 3 else Walker, speed), inner + side * radius
            circle = number * _LOOP_SPACING, centre, radius * rng.choice([-1, 1])
            yield name, partial(self._loop, figure, circle, rng.uniform(0, 2 * math.pi), speed)

    def _follow(self, figure: Walker | Cyclist, start: float, offset: float, velocity: float, time: float) -> Parts:
        return self._placed(
            figure.after(abs(velocity) * time), start + velocity * time, offset, math.pi * (velocity < 0)
        )

    def _loop(self, figure: Walker | Cyclist, circle: tuple, heading: float, speed: float, time: float) -> Parts:
        """The `circle` is its station, its offset, and its radius, which is negative for a right turn."""
        station, offset, radius = circle
        yaw = heading + speed * time / radius
        station, offset = station + radius * math.sin(yaw), offset - radius * math.cos(yaw)
        return self._placed(figure.after(speed * time), station, offset, yaw)

    def _placed(self, parts: Parts, station: float, offset: float, yaw: float) -> Parts:
        return parts.moved(self._road.place(station, offset, step_up(max(offset - KERBS[1], KERBS[-1] - offset)), yaw))

    def _build(self, name: tuple[int, int], kind: type[Walker | Cyclist], speed: float) -> Walker | Cyclist:
        return kind(np.random.default_rng([self._seed, 15, name[0], name[1] % 2**32]), speed)

"""An endless winding street. A place on it is a station, in metres along it, and an offset to the left."""

import math

import numpy as np

from sceneflow_perception.simulation.parts import placement

BLOCK = 110.0  # from one junction to the next
BEND = (45.0, 90.0)  # the stations within a block between which it curves

LANE_WIDTH = 3.3
ONCOMING_LANE = LANE_WIDTH / 2
FORWARD_LANES = (-LANE_WIDTH / 2, -1.5 * LANE_WIDTH)
KERBS = {1: LANE_WIDTH + 2.3, -1: -2 * LANE_WIDTH - 2.3}  # left and right, beyond a row of parked cars
KERB_HEIGHT = 0.14
PAVEMENT_WIDTH = 4.0

# Distances from the middle of a junction.
SIDE_STREET = 5.0
CROSSING = (5.5, 8.5)
STOP_LINE = 10.5


class Centreline:
    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng([seed, 1])
        self._first_turn = self._rng.choice([-1, 1])
        self._junctions = [(0.0, 0.0, 0.0)]  # x, y, heading
        self._curvatures: list[float] = []

    def curvature(self, station: float) -> float:
        block, within = divmod(station, BLOCK)
        self._extend(int(block))
        return self._curvatures[int(block)] if BEND[0] <= within < BEND[1] else 0.0

    def place(self, station: float, offset: float = 0, height: float = 0, yaw: float = 0) -> np.ndarray:
        """The 4×4 pose at a place, facing along the street and then rotated by `yaw`."""
        block, within = divmod(station, BLOCK)
        self._extend(int(block))
        x, y, heading = self._along(int(block), within)
        return placement(x - offset * math.sin(heading), y + offset * math.cos(heading), height, heading + yaw)

    def drive(self, station: float, offset: float, direction: int = 1) -> np.ndarray:
        """The pose of a vehicle with both axles in a lane, so that it eases into a bend."""
        axles = (self._paced(station + direction * axle, offset) for axle in (1.4, -1.4))
        front, rear = (self.place(axle, offset)[:2, 3] for axle in axles)
        (x, y), (dx, dy) = (front + rear) / 2, front - rear
        return placement(x, y, 0, math.atan2(dy, dx))

    def _paced(self, station: float, offset: float) -> float:
        """A lane's length in a bend is not the centre line's. Make up the difference gently, not with a jolt."""
        start, length = station // BLOCK * BLOCK + BEND[0], BEND[1] - BEND[0]
        shortening = offset * self.curvature(start)
        progress = min(max((station - start + 10) / (length + 20), 0), 1)
        along_lane = station - shortening * length * progress**2 * (3 - 2 * progress)
        return along_lane + shortening * min(max((along_lane - start) / (1 - shortening), 0), length)

    def _along(self, block: int, within: float) -> tuple[float, float, float]:
        x, y, heading = self._junctions[block]
        curvature = self._curvatures[block]
        before, after = min(within, BEND[0]), max(within - BEND[1], 0)
        final = heading + curvature * (within - before - after)
        x += before * math.cos(heading) + (math.sin(final) - math.sin(heading)) / curvature + after * math.cos(final)
        y += before * math.sin(heading) - (math.cos(final) - math.cos(heading)) / curvature + after * math.sin(final)
        return x, y, final

    def _extend(self, block: int) -> None:
        while (last := len(self._curvatures)) <= block:
            # Bends alternate about one direction, so the street never meets itself.
            heading = self._first_turn * (-1) ** last * self._rng.uniform(0.1, 0.6)
            self._curvatures.append(float(heading - self._junctions[last][2]) / (BEND[1] - BEND[0]))
            self._junctions.append(self._along(last, BLOCK))

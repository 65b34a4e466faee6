"""Fitting a rigid trajectory over the ground to each of many groups of points, against several sweeps at once."""

import numpy as np

from sceneflow_perception.compiling import kernel
from sceneflow_perception.sweep.clusters import Grouping
from sceneflow_perception.sweep.evidence import look
from sceneflow_perception.sweep.memory import OtherSweep
from sceneflow_perception.sweep.scan import PERSON_WIDTH, Scan

NOISE = 0.04, 0.002  # metres, and metres per metre of range: the sensor's, the voxels' and the registration's
PATCH = 0.25, 0.005  # likewise, the radius of the surface around a point
THICKNESS = 0.08  # metres (1σ); a patch's thinner axes are sharpened, and its wider ones loosened
MIN_RISE = 0.15  # metres (1σ)
SEARCH_RADIUS = 0.4  # metres
INDEPENDENT = 16  # a group's samples err together, and count as at most this many in each sweep
YAW_RATE = 0.3  # rad/s (1σ)
ACCELERATION, GAIT = 1.5, 0.5  # m/s² (1σ) of a vehicle, and of a walker once their steps are averaged out
RUNNING = 3.0  # m/s
SPEED = 30.0  # m/s (1σ)
HIDDEN = 0.7  # the greatest misfit of a sample that the sweep could not have seen
MAX_TRAVEL = 3.0  # metres; from further away, a sweep saw other sides of the object


class Trajectories:
    """A state is (vx, vy, yaw rate, ax, ay) about the group's centre, with the velocity's mean over the next pair."""

    def __init__(self, scan: Scan, samples: Grouping, shapes: np.ndarray, states: np.ndarray, dt: float) -> None:
        self.states, self.samples, self._shapes, self._dt = states, samples, shapes, dt
        self._points = scan.points.take(samples.rows, 0)
        self.centres = np.add.reduceat(self._points, samples.starts) / samples.sizes[:, None]
        self.information = np.zeros((len(samples), 5, 5))
        self.small = np.hypot(*(samples.in_order.extent(self._points[:, axis]) for axis in (0, 1))) < PERSON_WIDTH
        sigmas = np.tile([SPEED, SPEED, YAW_RATE, ACCELERATION, ACCELERATION], (len(samples), 1))
        sigmas[self.small & (self.speeds < RUNNING), 3:] = GAIT
        self._prior = sigmas**-2
        self._shares = np.minimum(1, INDEPENDENT / samples.sizes)

    @property
    def speeds(self) -> np.ndarray:
        return np.hypot(self.states[:, 0], self.states[:, 1])

    def refine(self, views: list[OtherSweep]) -> None:
        """One step of generalised ICP."""
        self.information, gradient = self._prior[..., None] * np.eye(5), self._prior * self.states
        self._matches = [(view, *self._match(view, self._shares * self.in_reach(view), gradient)) for view in views]
        self.states = self.states - np.linalg.solve(self.information, gradient[..., None])[..., 0]

    def in_reach(self, view: OtherSweep) -> np.ndarray:
        """Which groups can be compared with that sweep."""
        return (self.speeds * -view.time < MAX_TRAVEL) | (-view.time < 1.5 * self._dt)

    def residuals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As the last step found them, len(views)×samples each: (the misfit from 0 to 1, seen through, hidden)."""
        rows = []
        for view, moved, misfits in self._matches:
            found, empty = look(view.scan, moved, search=False)
            hidden = (misfits > HIDDEN) & ~(found | empty)
            rows.append((np.where(hidden, np.float32(HIDDEN), misfits), empty, hidden))
        misfit, seen_through, hidden = map(np.array, zip(*rows, strict=True))
        return misfit, seen_through, hidden

    def total(self, values: np.ndarray) -> np.ndarray:
        """For each group, the sum of its len(views)×samples values."""
        return np.add.reduceat(values.sum(0), self.samples.starts)

    def _match(self, view: OtherSweep, weights: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(the samples where that sweep should have them, their misfits). It adds to the normal equations."""
        moved, misfits = np.empty_like(self._points), np.empty(len(self._points), np.float32)
        time, bend = view.time, view.time * (view.time - self._dt) / 2
        samples = self._points, self.samples.owners, self.centres
        _move(*samples, self.states, time, bend, view.transform, moved)
        matches = moved, view.scan.points, view.scan.neighbours.nearest(moved, SEARCH_RADIUS), view.transform
        _accumulate(*matches, *samples, self._shapes, time, bend, weights, self.information, gradient, misfits)
        return moved, misfits


def surface_shapes(scan: Scan, rows: np.ndarray) -> np.ndarray:
    """len(rows)×3×3 information matrices of a match: tight across the surface at each point, and loose along it."""
    ranges = scan.ranges[rows]
    spread = scan.neighbours.spread(scan.points.take(rows, 0), PATCH[0] + PATCH[1] * ranges)
    spread[:, 2, 2] = np.maximum(spread[:, 2, 2], MIN_RISE**2)  # beams slide up and down a surface
    noise = (NOISE[0] ** 2 + (NOISE[1] * ranges[:, None, None]) ** 2) * np.eye(3, dtype=np.float32)
    return np.linalg.inv(spread @ spread / THICKNESS**2 + noise)


@kernel
def _move(
    points: np.ndarray,
    owners: np.ndarray,
    centres: np.ndarray,
    states: np.ndarray,
    time: float,
    bend: float,
    transform: np.ndarray,
    moved: np.ndarray,
) -> None:
    for i in range(len(points)):
        n = owners[i]
        u, v, turn = points[i, 0] - centres[n, 0], points[i, 1] - centres[n, 1], states[n, 2] * time
        x = points[i, 0] + states[n, 0] * time + states[n, 3] * bend - turn * (v + turn * u / 2)
        y = points[i, 1] + states[n, 1] * time + states[n, 4] * bend + turn * (u - turn * v / 2)
        for k in range(3):
            moved[i, k] = transform[k, 0] * x + transform[k, 1] * y + transform[k, 2] * points[i, 2] + transform[k, 3]


@kernel
def _accumulate(
    moved: np.ndarray,
    targets: np.ndarray,
    nearest: np.ndarray,
    transform: np.ndarray,
    points: np.ndarray,
    owners: np.ndarray,
    centres: np.ndarray,
    shapes: np.ndarray,
    time: float,
    bend: float,
    weights: np.ndarray,
    information: np.ndarray,
    gradient: np.ndarray,
    misfits: np.ndarray,
) -> None:
    """The normal equations, with a Cauchy kernel."""
    t = transform
    for i in range(len(moved)):
        misfits[i], n, j, w = 1, owners[i], nearest[i], shapes[i]
        if j < 0:
            continue
        a, b, c = moved[i, 0] - targets[j, 0], moved[i, 1] - targets[j, 1], moved[i, 2] - targets[j, 2]
        x, y = t[0, 0] * a + t[1, 0] * b + t[2, 0] * c, t[0, 1] * a + t[1, 1] * b + t[2, 1] * c
        z = t[0, 2] * a + t[1, 2] * b + t[2, 2] * c
        pull_x, pull_y = w[0, 0] * x + w[0, 1] * y + w[0, 2] * z, w[1, 0] * x + w[1, 1] * y + w[1, 2] * z
        squared = x * pull_x + y * pull_y + z * (w[2, 0] * x + w[2, 1] * y + w[2, 2] * z)
        misfits[i] = squared / (squared + 4)
        weight = weights[n] * (1 - misfits[i])
        along_x = time, 0.0, -time * (points[i, 1] - centres[n, 1]), bend, 0.0
        along_y = 0.0, time, time * (points[i, 0] - centres[n, 0]), 0.0, bend
        for k in range(5):
            gradient[n, k] += weight * (along_x[k] * pull_x + along_y[k] * pull_y)
            p, q = along_x[k] * w[0, 0] + along_y[k] * w[1, 0], along_x[k] * w[0, 1] + along_y[k] * w[1, 1]
            for m in range(5):
                information[n, k, m] += weight * (p * along_x[m] + q * along_y[m])

"""Fitting a rigid trajectory over the ground to each of many groups of points, against several sweeps at once."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.sweep.clusters import Grouping
from sceneflow_perception.sweep.neighbours import nearest_entry, offset, point, spread
from sceneflow_perception.sweep.occupancy import OtherSweep
from sceneflow_perception.sweep.points import pick, transformed
from sceneflow_perception.sweep.range_image import in_shadow
from sceneflow_perception.sweep.scan import Scan
from sceneflow_perception.sweep.steps import solve
from sceneflow_perception.sweep.surfels import adjugate
from sceneflow_perception.sweep.things import PERSON_WIDTH
from sceneflow_perception.threads import together

NOISE = 0.04, 0.002  # metres, and metres per metre of range: the sensor's, the voxels' and the registration's
PATCH = 0.25, 0.005  # likewise, the radius of the surface around a point
THICKNESS = 0.08  # metres (1σ); a patch's thinner axes are sharpened, and its wider ones loosened
MIN_RISE = 0.15  # metres (1σ)
SEARCH_RADIUS = 0.4  # metres
INDEPENDENT = 16  # a group's samples err together, and count as at most this many in each sweep
YAW_RATE = 0.3  # rad/s (1σ)
ACCELERATION, GAIT = 1.5, 0.3  # m/s² (1σ) of a vehicle, and of a walker once their steps are averaged out
RUNNING = 3.0  # m/s
SPEED = 30.0  # m/s (1σ)
LONG = 3.0  # metres; anything longer has sides
SMOOTH, PLAY = 0.13, 0.1  # metres: the σ of a match along such a side, and how far from it the nearest return may lie
SLIP = 0.9  # the share of such a match's pull along the side that is left out
SETTLED = 0.3  # standard deviations of a step
HIDDEN = 0.7  # the greatest misfit of a sample that the sweep could not have seen
MAX_TRAVEL = 3.0  # metres; from further away, a sweep saw other sides of the object
_PRIORS = np.array([[SPEED, SPEED, YAW_RATE, each, each] for each in (ACCELERATION, GAIT)]) ** -2


class Trajectories:
    """A state is (vx, vy, yaw rate, ax, ay) about the group's centre, with the velocity's mean over the next pair."""

    def __init__(
        self, scan: Scan, samples: Grouping, shapes: np.ndarray, states: np.ndarray, views: list[OtherSweep]
    ) -> None:
        self.states, self.samples, self._shapes, self._views = states.copy(), samples, shapes, views
        self._points = pick(scan.points, samples.rows)
        outlines = scan.outlines(samples)
        self.centres, self.small = outlines.centres.astype(float), outlines.widths < PERSON_WIDTH
        self._long = outlines.widths > LONG
        ages = -np.array([view.time for view in views])
        self.in_reach = (self.speeds[:, None] * ages < MAX_TRAVEL) | (ages < 1.5 * views[0].time)
        """groups×len(views): which can be compared."""

    @property
    def speeds(self) -> np.ndarray:
        return np.hypot(self.states[:, 0], self.states[:, 1])

    def halves(self, counts: tuple[int, ...]) -> Callable[[int], None]:
        """The work of `refine`, to be called with 0 and with 1. It updates `states`, and fills `covariances`."""
        views, samples = self._views, self.samples
        weights = _PRIORS.take(self.small & (self.speeds < RUNNING), 0)
        systems = np.empty((len(samples), 6, 5))
        self.covariances = systems[:, :5]
        self._moved = np.empty((len(views), *self._points.shape), np.float32)
        self._misfits = np.empty(self._moved.shape[:2], np.float32)
        targets = [(each.occupancy.neighbours.index, each.transform, each.time, each.occupancy.image) for each in views]
        groups = samples.starts, samples.sizes, self.centres, self._long, self.in_reach, weights, self.states, systems
        rows = self._points, self._shapes, self._moved, self._misfits
        # Always four targets, or each length would be compiled.
        half = partial(_refine, tuple((targets * 4)[:4]), np.minimum([*counts, 4], len(views)), groups, rows)
        bounds = 0, int(samples.starts.searchsorted(len(samples.rows) / 2)), len(samples)
        return lambda part: half(bounds[part], bounds[part + 1], np.empty(5))

    def residuals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As the last step found them, len(views)×samples each: (the misfit from 0 to 1, seen through, hidden)."""
        looks = [view.occupancy.look(moved) for view, moved in zip(self._views, self._moved, strict=True)]
        found, empty = np.array(looks).swapaxes(0, 1)
        hidden = (self._misfits > HIDDEN) & ~(found | empty)
        return np.where(hidden, np.float32(HIDDEN), self._misfits), empty, hidden

    def total(self, values: np.ndarray) -> np.ndarray:
        """For each group, the sum of its len(views)×samples values."""
        return np.add.reduceat(values.sum(0), self.samples.starts)


def refine(*fits: tuple[Trajectories, tuple[int, ...]]) -> None:
    """For each, steps of generalised ICP against so many of the views in turn, and then one against all."""
    halves = [trajectories.halves(counts) for trajectories, counts in fits]
    together(lambda: [half(0) for half in halves], lambda: [half(1) for half in halves])


def surface_shapes(scan: Scan, rows: np.ndarray) -> np.ndarray:
    """len(rows)×6 symmetric information matrices of a match: tight across the surface at each point, loose along it."""
    shapes = np.empty((len(rows), 6), np.float32)
    _shape(scan.neighbours.index, scan.points, scan.ranges, rows, shapes)
    return shapes


@kernel
def _shape(index: tuple, points: np.ndarray, ranges: np.ndarray, rows: np.ndarray, shapes: np.ndarray) -> None:
    """The inverse of the patch's covariance squared, over THICKNESS², plus the noise."""
    for i, row in enumerate(rows):
        a, b, c, d, e, f = spread(index, points, row, PATCH[0] + PATCH[1] * ranges[row])
        c = max(c, MIN_RISE**2)  # beams slide up and down a surface
        noise = (NOISE[0] ** 2 + (NOISE[1] * ranges[row]) ** 2) * THICKNESS**2
        xx, yy, zz = a * a + d * d + e * e + noise, d * d + b * b + f * f + noise, e * e + f * f + c * c + noise
        xy, xz, yz = (a + b) * d + e * f, (a + c) * e + d * f, (b + c) * f + d * e
        inverse = adjugate(xx, yy, zz, xy, xz, yz)
        for k in range(6):
            shapes[i, k] = inverse[k] * THICKNESS**2 / (xx * inverse[0] + xy * inverse[3] + xz * inverse[4])


@kernel
def _refine(
    targets: tuple, counts: np.ndarray, groups: tuple, rows: tuple, first: int, end: int, step: np.ndarray
) -> None:
    """A range of the groups. One that has settled skips the steps that are against no more views."""
    starts, sizes, centres, long, in_reach, weights, states, systems = groups
    for n in range(first, end):
        state, system, settled = states[n], systems[n], 0
        for count in counts:
            if count == settled:
                continue
            for k in range(5):
                system[5, k] = weights[n, k] * state[k]
                for m in range(5):
                    system[k, m] = weights[n, k] * (k == m)
            for view in range(count):
                weight, dt = min(1, INDEPENDENT / sizes[n]) * in_reach[n, view], targets[0][2]
                _match(targets[view], view, dt, rows, starts[n], sizes[n], centres[n], state, long[n], weight, system)
            solve(system, step)
            change = 0.0
            for k in range(5):
                state[k], change = state[k] + step[k], change + step[k] ** 2 / system[k, k]
            settled = count if change < SETTLED**2 else 0


@helper
def _match(
    target: tuple,
    view: int,
    dt: float,
    rows: tuple,
    start: int,
    size: int,
    centre: np.ndarray,
    state: np.ndarray,
    long: bool,
    share: float,
    system: np.ndarray,
) -> None:
    """Move a group's samples to where a sweep should have them. Add to the normal equations, with a Cauchy kernel."""
    index, t, time, image = target
    points, shapes, moved, misfits = rows[0], rows[1], rows[2][view], rows[3][view]
    bend, turn = time * (time - dt) / 2, state[2] * time
    scale = long / (np.sqrt(state[0] ** 2 + state[1] ** 2) + 1e-6)
    ahead = state[0] * scale, state[1] * scale  # the heading of a long group, and else zero
    for i in range(start, start + size):
        u, v = points[i, 0] - centre[0], points[i, 1] - centre[1]
        x = points[i, 0] + state[0] * time + state[3] * bend - turn * (v + turn * u / 2)
        y = points[i, 1] + state[1] * time + state[4] * bend + turn * (u - turn * v / 2)
        moved[i, 0], moved[i, 1], moved[i, 2] = transformed(t, x, y, points[i, 2])
    xx = xy = yy = xr = yr = rr = gx = gy = gr = 0.0  # for a shift along x and y and a rotation, at this time
    for i in range(start, start + size):
        misfits[i], w = 1, shapes[i]
        j = nearest_entry(index, point(moved, i), SEARCH_RADIUS, np.bool_(False)) if share else -1  # type: ignore[arg-type]
        if j < 0:
            continue
        a, b, c = offset(index, j, point(moved, i))
        x, y = t[0, 0] * a + t[1, 0] * b + t[2, 0] * c, t[0, 1] * a + t[1, 1] * b + t[2, 1] * c
        z = t[0, 2] * a + t[1, 2] * b + t[2, 2] * c
        pull_x, pull_y = w[0] * x + w[3] * y + w[4] * z, w[3] * x + w[1] * y + w[5] * z
        squared = x * pull_x + y * pull_y + z * (w[4] * x + w[5] * y + w[2] * z)
        g, u, v = 4 / (squared + 4), points[i, 0] - centre[0], points[i, 1] - centre[1]
        misfits[i] = 1 - g
        if squared > 1 and in_shadow(image, moved[i, 0], moved[i, 1], moved[i, 2]):
            continue  # or the shadow's edge would hold back what goes behind something
        # Any place on a vehicle's side has a return close by. That says nothing of its speed, and would hold it back.
        a, b = w[0] * ahead[0] + w[3] * ahead[1], w[3] * ahead[0] + w[1] * ahead[1]
        stiffness, pull = a * ahead[0] + b * ahead[1] + 1e-9, pull_x * ahead[0] + pull_y * ahead[1]
        free = SLIP / stiffness * ((stiffness < SMOOTH**-2) & (abs(x * ahead[0] + y * ahead[1]) < PLAY))
        wxx, wxy, wyy = w[0] - free * a * a, w[3] - free * a * b, w[1] - free * b * b
        pull_x, pull_y = pull_x - free * pull * a, pull_y - free * pull * b
        p, q = g * (u * wxy - v * wxx), g * (u * wyy - v * wxy)
        xx, xy, yy, xr, yr, rr = xx + g * wxx, xy + g * wxy, yy + g * wyy, xr + p, yr + q, rr + u * q - v * p
        gx, gy, gr = gx + g * pull_x, gy + g * pull_y, gr + g * (u * pull_y - v * pull_x)
    hessian, pulls, levers = (xx, xy, xr, xy, yy, yr, xr, yr, rr), (gx, gy, gr), (time, time, time, bend, bend)
    for k in range(5):
        system[5, k] += share * levers[k] * pulls[k % 3]
        for m in range(5):
            system[k, m] += share * levers[k] * levers[m] * hessian[k % 3 * 3 + m % 3]

"""Fitting a rigid motion to segments of a scene, and deciding whether they have one of their own."""

import numpy as np

from sceneflow_perception.estimators.classical_flow import at_pixels
from sceneflow_perception.estimators.ground import level_axes
from sceneflow_perception.estimators.piecewise.alignment import UNSEEN, Groups, Prior, align, match, match_all, thin
from sceneflow_perception.estimators.piecewise.surface import CELL
from sceneflow_perception.estimators.piecewise.view import View
from sceneflow_perception.geometry import rigid

MIN_POINTS = 6
MIN_SPEED = 0.4  # m/s; slower things count as static
MAX_SPEED = 45.0  # m/s
SEARCH_SPEED = 35.0  # m/s: how far to look for a segment that the optical flow has lost
MAX_SEGMENTS = 150
MAX_SEARCHES = 8
MIN_GAIN = 0.08  # in mean cost, of moving over standing still, for a very large segment
GAIN_NOISE = 1.0  # the further gain that one point would need; n points need 1/√n of it
MAX_COST = 0.95


class MotionFit:
    """Tests segments for a motion of their own. Standing still is the default: moving needs evidence."""

    def __init__(
        self, view: View, next_view: View, flow: np.ndarray, ego_motion: np.ndarray, down: np.ndarray | None
    ) -> None:
        self._view, self._next_view, self._ego_motion = view, next_view, ego_motion
        self._points = view.surface.points
        self._dt = (next_view.frame.stamp_ns - view.frame.stamp_ns) / 1e9
        self._axes = level_axes(np.array([0.0, 1, 0]) if down is None else down)
        self._prior = Prior(ego_motion, self._prior_information(on_ground=down is not None))
        self._shifts = self._shifts_from(flow)
        self.static = match_all(view, next_view, ego_motion)
        # Index −1, for a point that lands on nothing, finds the last entry.
        self._arrival_cost = np.append(match_all(next_view, view, rigid.invert(ego_motion)).cost, 2 * UNSEEN)

    def find_movers(self, segments: list[np.ndarray], cost: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """The segments that a motion of their own explains better than the points' present `cost`, with it."""
        segments = [segment for segment in segments if len(segment) >= MIN_POINTS]
        if not segments:
            return []
        everything = Groups.of(segments)
        static, needed = everything.mean(cost[everything.members]), _needed_gain(everything.sizes)
        suspects = np.flatnonzero(static > needed + 0.15)[:MAX_SEGMENTS]
        segments, static = [segments[index] for index in suspects], static[suspects]
        if not segments:
            return []
        motions, costs = self._fit(segments, [self._flow_guesses(segment) for segment in segments], (2, 1, 1, 0, 0), 1)
        lost = np.flatnonzero((costs > 0.7) & (static > 0.85) & (np.array([len(s) for s in segments]) >= 20))
        lost = lost[:MAX_SEARCHES]
        if len(lost):
            chosen = [segments[index] for index in lost]
            found, found_costs = self._fit(chosen, [self._grid_guesses()] * len(lost), (3, 3, 2, 2, 1, 1, 0, 0), 4)
            better = found_costs < costs[lost] - 0.05
            motions[lost[better]] = found[better]
        moves = self._moves(segments, motions, cost)
        return [(segments[index], motions[index]) for index in np.flatnonzero(moves)]

    def polish(self, bodies: list[np.ndarray], motions: np.ndarray) -> np.ndarray:
        return align(self._view, self._next_view, _repeated(bodies, 600, 1), motions, (1, 0, 0, 0), self._prior)[0]

    def _fit(
        self, segments: list[np.ndarray], guesses: list[np.ndarray], levels: tuple[int, ...], keep: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each segment's motion and cost, from the `keep` best of its K×3 guessed shifts."""
        count, tried = len(segments), len(guesses[0])
        motions = np.tile(self._ego_motion, (count * tried, 1, 1))
        motions[:, :3, 3] += np.concatenate(guesses)
        costs = self._costs(_repeated(segments, 24, tried), motions, levels[0]).reshape(count, tried)
        best = np.argsort(costs, axis=1)[:, :keep] + tried * np.arange(count)[:, None]
        groups = _repeated(segments, 80, keep)
        motions, _ = align(self._view, self._next_view, groups, motions[best.ravel()], levels, self._prior)
        costs = self._costs(groups, motions)
        best = costs.reshape(count, keep).argmin(1) + keep * np.arange(count)
        return motions[best], costs[best]

    def _costs(self, groups: Groups, motions: np.ndarray, level: int = 0) -> np.ndarray:
        return groups.mean(match(self._view, self._next_view, groups, motions, level).cost)

    def _moves(self, segments: list[np.ndarray], motions: np.ndarray, cost: np.ndarray) -> np.ndarray:
        groups = _repeated(segments, 400, 1)
        moving, landing = match(self._view, self._next_view, groups, motions)
        moving = groups.mean(moving)
        # A mover leaves a place and takes another. A static thing that is merely hidden or leaves the view fits
        # somewhere else too, but that place is already explained.
        static = np.minimum(groups.mean(cost[groups.members]), groups.mean(self._arrival_cost[landing]))
        centres = groups.mean(self._points[groups.members])
        own = motions - self._ego_motion
        speed = np.linalg.norm(np.einsum("gij,gj->gi", own[:, :3, :3], centres) + own[:, :3, 3], axis=1) / self._dt
        self.debug = getattr(self, "debug", []) + list(
            zip(
                segments,
                centres,
                speed,
                moving,
                groups.mean(cost[groups.members]),
                groups.mean(self._arrival_cost[landing]),
                static - moving - _needed_gain(groups.sizes),
            )
        )
        return (
            (static - moving > _needed_gain(groups.sizes))
            & (moving < MAX_COST)
            & (speed > MIN_SPEED)
            & (speed < MAX_SPEED)
        )

    def _shifts_from(self, flow: np.ndarray) -> np.ndarray:
        """N×3: each point's own motion, if it follows the flow onto the next surface."""
        surface, next_surface = self._view.surface, self._next_view.surface
        ends = surface.pixels + np.nan_to_num(at_pixels(flow, surface.pixels))
        static = rigid.apply(self._ego_motion, surface.points)
        depth = static[:, 2]
        if len(next_surface.points):
            measured = next_surface.points[at_pixels(next_surface.owner, ends / CELL), 2]
            depth = np.where(np.abs(measured - depth) < MAX_SPEED * self._dt, measured, depth)
        return self._view.camera.lift(ends, depth) - static

    def _flow_guesses(self, segment: np.ndarray) -> np.ndarray:
        shifts = self._shifts[thin(segment, 31)]
        return np.vstack(
            [np.zeros(3), np.sort(shifts, axis=0)[len(shifts) // 2], shifts[np.arange(1, 10, 2) * len(shifts) // 10]]
        )

    def _grid_guesses(self) -> np.ndarray:
        steps = np.linspace(-1, 1, 25)
        grid = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
        return grid[np.linalg.norm(grid, axis=1) <= 1] * (SEARCH_SPEED * self._dt) @ self._axes[::2]

    def _prior_information(self, on_ground: bool) -> np.ndarray:
        """Things on the ground slide and turn about the vertical; they barely rise, pitch or roll."""
        speeds = np.array([10, 0.3 if on_ground else 10, 10])  # m/s: right, down, forward
        turn_rates = np.array([0.03, 0.15, 0.03] if on_ground else [1.0, 1.0, 1.0])  # rad/s
        information = np.zeros((6, 6))
        information[:3, :3] = self._axes.T / (speeds * self._dt) ** 2 @ self._axes
        information[3:, 3:] = self._axes.T / (turn_rates * self._dt) ** 2 @ self._axes
        return information


def _repeated(segments: list[np.ndarray], size: int, times: int) -> Groups:
    samples = [thin(segment, size) for segment in segments]
    sizes = np.repeat([len(sample) for sample in samples], times)
    return Groups(np.concatenate([np.tile(sample, times) for sample in samples]), np.append(0, np.cumsum(sizes)))


def _needed_gain(sizes: np.ndarray) -> np.ndarray:
    return MIN_GAIN + GAIN_NOISE / np.sqrt(sizes)

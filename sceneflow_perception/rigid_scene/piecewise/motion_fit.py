"""Fitting a rigid motion to segments of a scene, and deciding whether they have one of their own."""

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.imaging import at_pixels
from sceneflow_perception.rigid_scene.piecewise.alignment import (
    Groups,
    Prior,
    align,
    match,
    match_one,
    mean_costs,
    move,
    thin,
)
from sceneflow_perception.rigid_scene.piecewise.residuals import OUT_OF_VIEW, UNSEEN, Match
from sceneflow_perception.rigid_scene.piecewise.rigid_flow import FLOW_CELL
from sceneflow_perception.rigid_scene.piecewise.surface import CELL
from sceneflow_perception.rigid_scene.piecewise.view import View
from sceneflow_perception.threads import together

MIN_POINTS = 6
CREEP_SPEED = 0.15  # m/s; less is within the error of the ego-motion
MAX_SPEED = 45.0  # m/s
SEARCH_SPEED = 35.0  # m/s: how far to look for a segment that the optical flow has lost
SLOW_SHARE = 0.15  # of that, within which it is also looked for closely
MAX_SEGMENTS = 150  # tested per frame, largest first
MIN_SEARCH_POINTS = 20
SCREEN_POINTS = 20
POLISH_POINTS = 200
MIN_GAIN = 0.08  # in mean cost, of moving over standing still, for a very large segment
GAIN_NOISE = 1.0  # the further gain that one point would need; n points need 1/√n of it
SELF_COVER = 1.0  # metres, beyond its distance, by which a mover can cover the place where it was
MIN_VISIBLE = 0.25  # share of a segment that nothing else hides in the next frame
BEST_COST = 0.15  # what noise alone leaves of a perfect match
JUMP_COST = 0.4  # at SEARCH_SPEED
GOOD_COST = 0.5
MAX_COST = 1.1  # a walking person is this far from rigid


class MotionFit:
    """Tests segments for a motion of their own. Standing still is the default: moving needs evidence."""

    def __init__(self, view: View, next_view: View, flow: np.ndarray, ego_motion: np.ndarray) -> None:
        """`flow` is optical flow for each cell. It only suggests motions."""
        self._view, self._next_view, self._flow, self._ego_motion = view, next_view, flow, ego_motion
        self._points = view.surface.points
        self.dt = (next_view.frame.stamp_ns - view.frame.stamp_ns) / 1e9
        self._axes = view.layout.level
        self._prior = Prior(ego_motion, self._prior_information(on_ground=view.layout.down is not None))

    def find_movers(
        self, segments: list[np.ndarray], present: Match, searches: int
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """The segments that a motion of their own explains better than their points' `present` one, each with it.

        Up to `searches` of those that the flow does not explain are looked for without it.
        """
        segments = [segment for segment in segments if len(segment) >= MIN_POINTS]
        if not segments:
            return []
        everything = Groups.of(segments)
        room = everything.mean(present.cost[everything.members]) - BEST_COST
        cover = present.cover[everything.members]
        hidden = everything.mean(np.isfinite(cover) & (cover > MAX_SPEED * self.dt + SELF_COVER))
        suspects = np.flatnonzero((room > _needed_gain(everything.sizes)) & (hidden < 1 - MIN_VISIBLE))[:MAX_SEGMENTS]
        if len(suspects) == 0:
            return []
        segments, sizes = [segments[index] for index in suspects], everything.sizes[suspects]
        starts = self._screen(segments, self._flow_guesses(segments), level=2, keep=1)
        motions, costs = self._fit(segments, starts, (2, 1, 1, 0, 0))
        # The flow loses fast things, and things that slide along their own smooth side.
        lost = np.flatnonzero((costs > GOOD_COST) & (sizes >= MIN_SEARCH_POINTS))
        lost = lost[np.argsort((GOOD_COST - costs[lost]) * np.sqrt(sizes[lost]))[:searches]]
        if len(lost):
            searched = [segments[index] for index in lost]
            options = together(
                lambda: self._screen(searched, self._disc_guesses(searched), level=3, keep=3),
                lambda: self._screen(searched, self._line_guesses(searched), level=2, keep=2),
            )
            # Coarse levels blur a slow, dark thing into its surroundings, and would lead away from its motion.
            slow = self._screen(searched, SLOW_SHARE * self._disc_guesses(searched)[:, ::2], level=1, keep=2)
            for starts, levels in (slow, (1, 1, 0, 0)), (np.concatenate(options, 1), (3, 2, 2, 1, 1, 0, 0)):
                found, found_costs = self._fit(searched, starts, levels)
                better = found_costs < costs[lost] - 0.03
                motions[lost[better]], costs[lost[better]] = found[better], found_costs[better]
        return [(segments[index], motions[index]) for index in np.flatnonzero(self._moves(segments, motions, present))]

    def polish(self, bodies: list[np.ndarray], motions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The motions, and the G×3×3 covariances of the translation of each body's centre."""
        views, groups, few = (self._view, self._next_view), _sampled(bodies, POLISH_POINTS), _sampled(bodies, 30)
        polished, information = align(*views, groups, motions, (2, 1, 1, 0), self._prior)
        leaves = few.mean(match(*views, few, motions).landing == OUT_OF_VIEW) >= 0.8  # the prior alone would stop it
        motions = np.where(leaves[:, None, None], motions, polished)
        return motions, np.linalg.inv(information + self._prior.information)[:, :3, :3]

    def speeds(self, groups: Groups, motions: np.ndarray) -> np.ndarray:
        """Of each group's centre under its motion, in m/s with the ego-motion removed."""
        centres = groups.mean(self._points[groups.members])
        return np.linalg.norm(move(motions - self._ego_motion, centres), axis=1) / self.dt

    def _screen(self, segments: list[np.ndarray], translations: np.ndarray, level: int, keep: int) -> np.ndarray:
        """S×keep×4×4: the motions of each segment's most promising of S×K×3 translations."""
        motions = np.tile(self._ego_motion, (*translations.shape[:2], 1, 1))
        motions[..., :3, 3] += translations
        members = _evenly(segments, SCREEN_POINTS).repeat(translations.shape[1], axis=0).ravel()
        groups = Groups(members, np.arange(0, len(members) + 1, SCREEN_POINTS))
        costs = mean_costs(self._view, self._next_view, groups, motions.reshape(-1, 4, 4), level)
        best = np.argsort(costs.reshape(translations.shape[:2]), axis=1)[:, :keep]
        return motions[np.arange(len(segments))[:, None], best]

    def _fit(
        self, segments: list[np.ndarray], starts: np.ndarray, levels: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each segment's best motion, and its cost, from S×K×4×4 starts."""
        count, tried = starts.shape[:2]
        groups = _sampled(segments, 80, tried)
        motions, _ = align(self._view, self._next_view, groups, starts.reshape(-1, 4, 4), levels, self._prior)
        moved = match(self._view, self._next_view, groups, motions)
        # Outside the image one person or car has the shape of the next, so the nearer match is the likelier.
        unseen = groups.mean(moved.landing == OUT_OF_VIEW)
        costs = groups.mean(moved.cost) + unseen * JUMP_COST * self.speeds(groups, motions) / SEARCH_SPEED
        best = costs.reshape(count, tried).argmin(1) + tried * np.arange(count)
        return motions[best], costs[best]

    def _moves(self, segments: list[np.ndarray], motions: np.ndarray, present: Match) -> np.ndarray:
        """Whether each segment's motion is believable, and clearly better than its present one."""
        groups = _sampled(segments, 250)
        moved = match(self._view, self._next_view, groups, motions)
        speed = self.speeds(groups, motions)
        distance = speed * self.dt
        # What is hidden behind something else may fit in another place too, but that is no sign that it went there.
        visible = present.cover[groups.members] < np.repeat(distance + SELF_COVER, groups.sizes)
        # A mover also arrives: what it lands on was not there before.
        landed, backwards = moved.landing >= 0, rigid.invert(self._ego_motion)
        arrival = np.full(len(landed), 2 * UNSEEN)
        arrival[landed] = match_one(self._next_view, self._view, moved.landing[landed], backwards).cost
        # Where standing still would have taken it out of both sensors' sight, that is the only evidence.
        stayed = np.isinf(present.cover[groups.members]) & landed
        visible, departure = visible | stayed, np.where(stayed, arrival, present.cost[groups.members])

        cost = groups.mean(moved.cost)
        share = np.maximum(groups.mean(visible.astype(np.float32)), 1e-6)
        departure_gain = groups.mean(visible * (departure - moved.cost)) / share
        believable = (cost < MAX_COST) & (speed > CREEP_SPEED) & (speed < MAX_SPEED) & (share > MIN_VISIBLE)
        departs = departure_gain > _needed_gain(share * groups.sizes, speed)
        return believable & departs & (groups.mean(arrival) - cost > _needed_gain(groups.sizes, speed))

    def _flow_guesses(self, segments: list[np.ndarray]) -> np.ndarray:
        """S×7×3 translations: none, those of five points that follow the flow onto the next surface, and a median."""
        members = _evenly(segments, 25).ravel()
        pixels, next_surface = self._view.surface.pixels[members], self._next_view.surface
        ends = pixels + np.nan_to_num(at_pixels(self._flow, pixels / FLOW_CELL))
        static = rigid.apply(self._ego_motion, self._points[members])
        depth = static[:, 2]
        if len(next_surface.points):
            measured = next_surface.points[at_pixels(next_surface.owner, ends / CELL), 2]
            depth = np.where(np.abs(measured - depth) < MAX_SPEED * self.dt, measured, depth)
        translations = (self._view.camera.lift(ends, depth) - static).reshape(len(segments), -1, 3)
        return np.concatenate(
            [np.zeros_like(translations[:, :1]), translations[:, 2::5], np.median(translations, 1, keepdims=True)], 1
        )

    def _disc_guesses(self, segments: list[np.ndarray]) -> np.ndarray:
        """S×K×3 translations that cover a level disc."""
        steps = np.linspace(-1, 1, 15)
        grid = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
        translations = grid[np.linalg.norm(grid, axis=1) <= 1] * (SEARCH_SPEED * self.dt) @ self._axes[::2]
        return np.tile(translations, (len(segments), 1, 1))

    def _line_guesses(self, segments: list[np.ndarray]) -> np.ndarray:
        """S×K×3 finely spaced translations along each segment's longer level axis, where range says little."""
        level = self._axes[::2]
        spread = rigid.rotate(self._axes, self._points[_evenly(segments, 50)])[..., ::2]
        spread -= spread.mean(1, keepdims=True)
        directions = np.linalg.eigh(spread.swapaxes(1, 2) @ spread)[1][..., 1] @ level
        return np.linspace(-0.6, 0.6, 61)[:, None] * (SEARCH_SPEED * self.dt) * directions[:, None]

    def _prior_information(self, on_ground: bool) -> np.ndarray:
        """Things on the ground slide and rotate about the vertical; they barely rise, pitch or roll."""
        speeds = np.array([10, 0.3 if on_ground else 10, 10])  # m/s: right, down, forward
        angular_rates = np.array([0.03, 0.15, 0.03] if on_ground else [1.0, 1.0, 1.0])  # rad/s
        information = np.zeros((6, 6))
        information[:3, :3] = self._axes.T / (speeds * self.dt) ** 2 @ self._axes
        information[3:, 3:] = self._axes.T / (angular_rates * self.dt) ** 2 @ self._axes
        return information


def _sampled(segments: list[np.ndarray], size: int, times: int = 1) -> Groups:
    return Groups.of([thin(segment, size) for segment in segments], times)


def _evenly(segments: list[np.ndarray], count: int) -> np.ndarray:
    """S×count members, repeated where a segment has fewer."""
    groups = Groups.of(segments)
    return groups.members[groups.starts[:-1, None] + np.arange(count) * groups.sizes[:, None] // count]


def _needed_gain(sizes: np.ndarray, speed: np.ndarray | float = 0.0) -> np.ndarray:
    # The further a segment may jump, the more places it can fit by chance.
    return MIN_GAIN + GAIN_NOISE * (1 + 2 * (speed / SEARCH_SPEED) ** 2) / np.sqrt(sizes)

"""Which rigid body each surface point belongs to."""

from functools import cached_property

import numpy as np
from pykdtree.kdtree import KDTree

from sceneflow_perception.geometry import rigid
from sceneflow_perception.rigid_scene.piecewise.alignment import Groups, match, match_one, thin
from sceneflow_perception.rigid_scene.piecewise.layout import find_feet
from sceneflow_perception.rigid_scene.piecewise.residuals import HIDDEN, OUT_OF_VIEW, UNMEASURED, Match
from sceneflow_perception.rigid_scene.piecewise.view import View

BODY_REACH = 1.5  # metres around a mover within which a loose part may belong to it
FOOT_REACH = 0.2  # metres beside a mover within which low points are its wheels or feet
FOOT_DROP = 0.8  # metres below it, likewise
CHANCE = 1.5  # the cost by which one point can fit a wrong motion better than the right one
FOLLOWED_COST = 0.2  # of a point that the sweeps followed out of the image
REST_COST = 0.5
GROUND_COST = 0.45  # about what static ground scores, with its weak texture


class Bodies:
    """An assignment of surface points to rigid motions. It starts with all in body 0, the static world."""

    def __init__(self, view: View, next_view: View, ego_motion: np.ndarray, tested: np.ndarray) -> None:
        """Only the surface points where N bool `tested` holds are matched at rest."""
        self._view, self._next_view, self._points = view, next_view, view.surface.points
        self.match = _match_some(view, next_view, ego_motion, tested)
        """Of each point under its body's motion."""
        self._static_cost = self.match.cost.copy()
        self.motions = [ego_motion]
        """4×4 per body, from this camera frame to the next."""
        self.covariances: dict[int, np.ndarray] = {}
        """By moving body, the 3×3 of its centre's translation."""
        self.labels = np.zeros(len(tested), np.intp)
        self.creeping: list[int] = []
        """Bodies too slow or too doubtful to be called moving. They fit the images, so they keep their flow."""
        self.expected: list[int] = []
        """Bodies that the sweeps found too."""

    @property
    def counts_as_moving(self) -> np.ndarray:
        """Per body."""
        return np.array([body > 0 and body not in self.creeping for body in range(len(self.motions))])

    @property
    def moving(self) -> np.ndarray:
        """Whether each surface point is called moving."""
        return self.counts_as_moving.take(self.labels)

    def add(self, members: np.ndarray, motion: np.ndarray) -> None:
        self.motions.append(motion)
        self.assign(members, len(self.motions) - 1)

    def offer(self, parts: list[np.ndarray], motions: np.ndarray, confirmed: bool) -> None:
        """Add the parts whose motion fits better than rest or, if it is `confirmed`, not clearly worse."""
        if not parts:
            return
        samples, resting = Groups.of([thin(part, 100) for part in parts]), np.tile(self.motions[0], (len(parts), 1, 1))
        moved, rest = (match(self._view, self._next_view, samples, each) for each in (motions, resting))
        leaves = samples.mean(moved.landing == OUT_OF_VIEW) > 0.5  # then only the sweeps can follow it
        chance = (1 if confirmed else -1) * CHANCE / np.sqrt([len(part) for part in parts])
        for index in np.flatnonzero(leaves | (samples.mean(moved.cost - rest.cost) < chance)):
            members = parts[index]
            self.motions.append(motions[index])
            self.labels[members] = len(self.motions) - 1
            if not confirmed:  # its points are weighed again, one by one
                self.assign(members, len(self.motions) - 1)
                self.match.cost[members[self.match.landing[members] == OUT_OF_VIEW]] = FOLLOWED_COST

    def assign(self, members: np.ndarray, body: int) -> None:
        self.labels[members] = body
        moved = match_one(self._view, self._next_view, members, self.motions[body])
        for field, values in zip(self.match, moved, strict=True):
            field[members] = values

    def movers(self) -> dict[int, np.ndarray]:
        """The members of each moving body, largest body first."""
        moving = np.flatnonzero(self.labels > 0)
        labels = self.labels.take(moving)
        sizes = np.bincount(labels)
        return {body: moving[labels == body] for body in np.argsort(-sizes).tolist() if sizes[body]}

    @cached_property
    def _around(self) -> np.ndarray:
        neighbours = self._view.surface.neighbours
        return np.where(neighbours < 0, np.arange(len(neighbours))[:, None], neighbours).T.copy()

    def smoothed(self, values: np.ndarray) -> np.ndarray:
        """Values per point, averaged with those of its neighbours in the image."""
        for _ in range(2):
            values = (values + np.take(values, self._around).sum(0)) / 5
        return values

    def gather(self, segments: list[np.ndarray]) -> None:
        """Let each mover take the smaller segments near it that its motion suits."""
        groups = Groups.of(segments)
        centres, sizes = groups.mean(self._points[groups.members]), groups.sizes
        for body, members in self.movers().items():
            own = members[self.labels[members] == body]
            if len(own) == 0:
                continue
            coordinates = np.take(self._points, own, axis=0).T.copy()  # rows are reduced many times faster
            gap = np.linalg.norm(centres - centres.clip(coordinates.min(1), coordinates.max(1)), axis=1)
            static = self.labels[groups.members[groups.starts[:-1]]] == 0
            near = np.flatnonzero((gap < BODY_REACH) & (sizes < np.where(static, 5, 1) * len(own)))
            if len(near) == 0:
                continue
            parts = Groups.of([thin(segments[index], 200) for index in near])
            offered = match(self._view, self._next_view, parts, np.tile(self.motions[body], (len(near), 1, 1)))
            # No evidence comes from what something else hides, or from what is seen through the mover's windows.
            inside = (offered.cover > 0.3) & (offered.cover < 2 * BODY_REACH) & (self.labels[parts.members] > 0)
            evidence = (self.match.cover[parts.members] < BODY_REACH) & ~inside
            gain = parts.mean((self.match.cost[parts.members] - offered.cost) * evidence)
            noise = 0.3 / np.sqrt(parts.sizes)
            # A motion of its own was fitted to a part's noise, and a part inside a body is most likely the body's.
            likely = ~static[near] | ((gap[near] < 0.2) & (4 * sizes[near] < len(own)))
            taken = near[gain > np.where(likely, -0.03 - noise, 0.05 + noise)]
            if len(taken):
                self.assign(np.concatenate([segments[index] for index in taken]), body)

    def release_static(self) -> None:
        """Give back to the static world what only touches a mover."""
        static = self.smoothed(self._static_cost)
        self.assign(
            np.flatnonzero((self.labels > 0) & (static < 0.4) & (self.smoothed(self.match.cost) > static + 0.4)), 0
        )

    def attach_feet(self) -> None:
        """Give each mover the low points that lie under it."""
        moving, low = np.flatnonzero(self.labels), find_feet(self._view.surface, self._view.layout)
        if len(moving) and len(low):
            scaling = self._view.layout.level / np.array([[FOOT_REACH], [FOOT_DROP], [FOOT_REACH]])
            tree = KDTree(rigid.rotate(scaling, self._points[moving]))
            distance, nearest = tree.query(rigid.rotate(scaling, self._points[low]), distance_upper_bound=1)
            self.labels[low[distance < 1]] = self.labels[moving[nearest[distance < 1]]]

    def labels_of(self, proxies: np.ndarray, hidden_too: bool) -> np.ndarray:
        """The mover of each of the view's points, or 0. One without a proxy may go with the nearest seen."""
        labels = np.append(self.labels, 0).take(proxies)
        if hidden_too and self.labels.any() and len(hidden := np.flatnonzero(proxies < 0)):
            tree = KDTree(self._points, leafsize=256)  # few are asked for
            distance, nearest = tree.query(self._view.points.take(hidden, 0))
            labels[hidden] = np.where(distance < BODY_REACH, self.labels[nearest], 0)
        return labels

    def at_rest(self, proxies: np.ndarray) -> np.ndarray:
        """For each of the view's points, whether it is seen again where standing still takes it."""
        found = (self.match.landing != HIDDEN) & (self.smoothed(self._static_cost) < REST_COST)
        return np.append(found, False).take(proxies)


def _match_some(view: View, next_view: View, motion: np.ndarray, tested: np.ndarray) -> Match:
    count, members = len(tested), np.flatnonzero(tested)
    result = Match(
        np.full(count, GROUND_COST, np.float32), np.full(count, UNMEASURED, np.int32), np.zeros(count, np.float32)
    )
    for field, values in zip(result, match_one(view, next_view, members, motion), strict=True):
        field[members] = values
    return result

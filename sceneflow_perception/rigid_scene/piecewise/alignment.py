"""How well a rigid motion carries points of one view onto the next, and the nearby motion that does it best."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sceneflow_perception.rigid_scene.piecewise.descent import descend
from sceneflow_perception.rigid_scene.piecewise.residuals import Match, accumulate
from sceneflow_perception.rigid_scene.piecewise.view import View

INDEPENDENT_POINTS = 60  # neighbours share their errors, so more points than this add no certainty against a prior


class Groups(NamedTuple):
    """Sets of surface points, each to be moved as one body: group g is `members[starts[g]:starts[g + 1]]`."""

    members: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, sets: Sequence[np.ndarray], times: int = 1) -> "Groups":
        """Each set of indices as `times` groups in a row, to try as many motions on it."""
        members = np.concatenate([indices for indices in sets for _ in range(times)], dtype=np.int64)
        return cls(members, np.append(0, np.repeat([len(indices) for indices in sets], times).cumsum()))

    @property
    def sizes(self) -> np.ndarray:
        return self.starts[1:] - self.starts[:-1]

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Per group, from values per member."""
        return (np.add.reduceat(values, self.starts[:-1], dtype=np.float64).T / self.sizes).T


class Prior(NamedTuple):
    """The motion expected without evidence, and how firmly."""

    motion: np.ndarray
    information: np.ndarray
    """6×6, over the translation of a group's centre and the rotation about it."""


def thin(members: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the members, evenly spread."""
    return members if len(members) <= count else members[np.arange(count) * len(members) // count]


def match(view: View, next_view: View, groups: Groups, motions: np.ndarray, level: int = 0) -> Match:
    """Move each group by its one of G×4×4 motions. Higher levels are more forgiving."""
    return _measure(view, next_view, groups, motions, np.zeros((0, 3)), level)[0]


def mean_costs(view: View, next_view: View, groups: Groups, motions: np.ndarray, level: int = 0) -> np.ndarray:
    return groups.mean(match(view, next_view, groups, motions, level).cost)


def match_one(view: View, next_view: View, members: np.ndarray, motion: np.ndarray) -> Match:
    return match(view, next_view, Groups.of([members]), motion[None])


def align(
    view: View, next_view: View, groups: Groups, motions: np.ndarray, levels: Sequence[int], prior: Prior
) -> tuple[np.ndarray, np.ndarray]:
    """Improve G×4×4 motions by a Gauss-Newton step on each of `levels`. Also gives their G×6×6 information."""
    centres = groups.mean(view.surface.points.take(groups.members, 0))
    weights = np.minimum(1, INDEPENDENT_POINTS / groups.sizes)[:, None, None]
    motions, expected = motions.copy(), np.broadcast_to(prior.motion, motions.shape).copy()
    pivots = move(motions, centres)
    for level in levels:
        systems = weights * _measure(view, next_view, groups, motions, pivots, level)[1]
        information = systems[:, :, :6].copy()
        descend(systems, prior.information, expected, centres, motions, pivots)
    return motions, information


def move(motions: np.ndarray, points: np.ndarray) -> np.ndarray:
    """N×3 points, each by its own one of N×4×4 motions."""
    return np.einsum("...ij,...j->...i", motions[..., :3, :3], points) + motions[..., :3, 3]


def _measure(
    view: View, next_view: View, groups: Groups, motions: np.ndarray, pivots: np.ndarray, level: int
) -> tuple[Match, np.ndarray]:
    """The match and, if G×3 pivots are given, the G×6×7 normal equations for a motion about them."""
    result = Match(*(np.empty(len(groups.members), dtype) for dtype in (np.float32, np.int32, np.float32)))
    system = np.zeros((len(pivots), 6, 7))
    surfaces = (view.surface, next_view.surface)
    textures = (view.textures[level], next_view.textures[level])
    accumulate(*surfaces, *textures, 0.5**level, *groups, np.ascontiguousarray(motions), pivots, result, system)
    return result, system

"""How well a rigid motion carries points of one view onto the next, and the nearby motion that does it best."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from sceneflow_perception.rigid_scene.piecewise.descent import descend
from sceneflow_perception.rigid_scene.piecewise.residuals import Match
from sceneflow_perception.rigid_scene.piecewise.view import View

_NONE = np.zeros((1, 6, 6))


class Groups(NamedTuple):
    """Sets of surface points, each to be moved as one body: group g is `members[starts[g]:starts[g + 1]]`."""

    members: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, sets: Sequence[np.ndarray], times: int = 1) -> "Groups":
        """Each set of indices as `times` groups in a row, to try as many motions on it."""
        sets = [indices for indices in sets for _ in range(times)]
        return cls(np.concatenate(sets, dtype=np.int64), np.array([0, *accumulate(map(len, sets))]))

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
    return _descend(view, next_view, groups, np.ascontiguousarray(motions), [level], _NONE, _NONE[0], _NONE[:0])


def mean_costs(view: View, next_view: View, groups: Groups, motions: np.ndarray, level: int = 0) -> np.ndarray:
    return groups.mean(match(view, next_view, groups, motions, level).cost)


def match_one(view: View, next_view: View, members: np.ndarray, motion: np.ndarray) -> Match:
    return match(view, next_view, Groups.of([members]), motion[None])


def align(
    view: View, next_view: View, groups: Groups, motions: np.ndarray, levels: Sequence[int], prior: Prior
) -> tuple[np.ndarray, np.ndarray]:
    """Improve G×4×4 motions by a Gauss-Newton step on each of `levels`. Also gives their G×6×6 information."""
    motions, expected, information = motions.copy(), np.empty(motions.shape), np.empty((len(motions), 6, 6))
    expected[:] = prior.motion
    _descend(view, next_view, groups, motions, levels, expected, prior.information, information)
    return motions, information


def move(motions: np.ndarray, points: np.ndarray) -> np.ndarray:
    """N×3 points, each by its own one of N×4×4 motions."""
    return np.einsum("...ij,...j->...i", motions[..., :3, :3], points) + motions[..., :3, 3]


def _descend(
    view: View, next_view: View, groups: Groups, motions: np.ndarray, levels: Sequence[int], *fitting: np.ndarray
) -> Match:
    result = Match(*(np.empty(len(groups.members), dtype) for dtype in (np.float32, np.int32, np.float32)))
    expected, prior, information = fitting
    images = (view.surface, next_view.surface), view.textures, next_view.textures, np.array(levels)
    descend(*images, *groups, motions, expected, prior, result, information, np.zeros((14, 7)))
    return result

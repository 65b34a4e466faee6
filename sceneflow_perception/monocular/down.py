"""Which way is down, for a camera at any roll.

Walls lie along the path as the ground does. But the ground is the nearest plane that the whole scene keeps above.
"""

from collections.abc import Callable

import numpy as np

from sceneflow_perception.frames import Frame
from sceneflow_perception.monocular.road import Road, level

Search = Callable[[np.ndarray], Road | None]

MAX_CLIMB = 0.7  # cosine between the path and a direction that can be down
REACH = 0.93  # the quantile of the points that marks how far the scene reaches in a direction
ROLLS = 72
LEANING = np.cos(np.radians([52, 7]))
# How many times nearer than the expected ground another plane must be, to be taken instead.
NEARER_THAN_ASSUMED, NEARER_THAN_GIVEN = 2.2, 4.0
MAX_BENEATH, MAX_BENEATH_UNEXPECTED = 0.3, 0.1  # shares of the points; vehicles ahead seem to be there
BEYOND = 1.4  # times as far
MIN_POINTS = 15
MIN_PATCHES_UNEXPECTED = 40


def expected_down(frame: Frame, path: np.ndarray) -> np.ndarray:
    """By the frame's `up`, by its pose if that has z up, or else for an upright camera or one that looks down."""
    ups = [frame.up, None if frame.pose is None else frame.pose[2, :3]]
    downs = [-up / np.linalg.norm(up) for up in ups if up is not None] + list(np.eye(3)[1:])
    return level(next((down for down in downs if abs(down @ path) < MAX_CLIMB), downs[-1]), path)


def find_ground(search: Search, points: np.ndarray, path: np.ndarray, expected: np.ndarray, given: bool) -> Road | None:
    """The ground among the planes that `search` finds in a direction, given the scene's N×3 static points."""
    first = search(expected)
    if len(points) < MIN_POINTS:
        return first
    road = first if first and carries(first, points) else None
    rolls = np.linspace(0, 2 * np.pi, ROLLS, endpoint=False)
    downs = np.outer(np.cos(rolls), expected) + np.outer(np.sin(rolls), np.cross(path, expected))
    reaches = _reach(points, downs.T)
    bounded = (reaches > 0) & (reaches == np.min([np.roll(reaches, step) for step in range(-4, 5)], 0))
    # A little off the expected direction lies the same ground, for a camera that leans.
    for down in downs[bounded & (np.cos(rolls) > LEANING[0]) & (np.cos(rolls) < LEANING[1])]:
        other = search(down)
        if other and carries(other, points) and other.patches > (road.patches if road else MIN_PATCHES_UNEXPECTED):
            road = other

    # The sides of parked cars make a plane too, but much of the scene lies beyond that one.
    firm, seen = road is not None and _reach(points, road.plane) < BEYOND, road or first
    limit = seen.height if seen else reaches[0] / BEYOND
    limit /= NEARER_THAN_GIVEN if given and road else BEYOND if firm else 1
    nearer = np.flatnonzero(bounded & (np.cos(rolls) <= LEANING[0]) & (reaches < 1.2 * limit))
    others = list(filter(None, map(search, downs[nearer[reaches[nearer].argsort()][:3]])))
    if not given and (seen or others):  # bare asphalt has no corners to bound the scene with
        others += filter(None, map(search, downs[ROLLS // 4 :: ROLLS // 4]))
    for other in sorted(others, key=lambda each: each.height):
        plain = other.patches > MIN_PATCHES_UNEXPECTED and other.height < limit
        if plain and carries(other, points, MAX_BENEATH if road else MAX_BENEATH_UNEXPECTED):
            if road and firm and other.height * NEARER_THAN_ASSUMED > road.height:
                return None  # either may be a wall
            road = other
            break
    contested = road and not given and any(other.height * NEARER_THAN_GIVEN < road.height for other in others)
    return None if contested else road


def carries(road: Road, points: np.ndarray, max_beneath: float = MAX_BENEATH) -> bool:
    """Whether a scene of N×3 static points stands on a plane: it neither sinks through it nor floats far above."""
    if len(points) < MIN_POINTS:
        return True
    return bool(np.mean(points @ road.plane > 1.25) < max_beneath and _reach(points, road.plane) > 0.4)


def _reach(points: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return np.quantile(points @ directions, REACH, axis=0)

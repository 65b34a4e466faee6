"""The ego-motion that both sensors agree on."""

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
    thin,
)
from sceneflow_perception.rigid_scene.piecewise.view import View
from sceneflow_perception.rigid_scene.pnp import MIN_POINTS, rigid_motions, spread_in_space

PROBE_TRANSLATION = 0.04  # of the median depth
PROBE_ROTATION = 0.1  # radians
MIN_COST_RISE = 0.06  # over either; where the cost is flatter, the scene does not fix the motion
POOR_COST = 0.7
DISPLACEMENT = 7, 19  # pixels down and across, after which patches match only by chance
JOLTS = np.mgrid[-20:21:5, -5:6:5].reshape(2, -1).T  # likewise, by which the images may be off the sweeps' motion
POLISH_POINTS = 700
PERSON_REACH = 1.0  # metres

_WEAK = np.diag([1.0, 1.0, 1.0, 100.0, 100.0, 100.0])  # 1 m and 0.1 rad: it only keeps a blind direction in place
_NEAR = 400 * _WEAK


def find_ego_motion(view: View, next_view: View, flow: np.ndarray, usable: np.ndarray) -> np.ndarray | None:
    """Polish the few motions that the flow suggests, and keep the one that explains most of the space in view.

    None where the scene does not determine it, as in a bare tunnel or between unrelated frames. It goes by
    the surface points where N bool `usable` holds.
    """
    surface = view.surface
    if len(members := np.flatnonzero(usable)) < MIN_POINTS:
        return None
    samples = members[spread_in_space(surface.points[members])]
    few = np.sort(samples[: len(samples) // 2 + MIN_POINTS])  # in raster order they are read much faster
    points, pixels = surface.points[few], surface.pixels[few]
    guesses = np.array([*rigid_motions(view.camera, points, pixels + at_pixels(flow, pixels), 3), np.eye(4)])
    groups = Groups.of([few], len(guesses))
    motions, _ = align(view, next_view, groups, guesses, (2, 1, 1, 0), Prior(guesses, _WEAK))
    best = motions[[mean_costs(view, next_view, groups, motions).argmin()]]
    best, information = align(view, next_view, Groups.of([np.sort(samples)]), best, (0,) * 7, Prior(best, _WEAK))
    return best[0] if _is_determined(view, next_view, few, best[0], information[0]) else None


def _is_determined(
    view: View, next_view: View, samples: np.ndarray, motion: np.ndarray, information: np.ndarray
) -> bool:
    """Whether the cost rises wherever the camera is moved, and a poor fit at least beats a displaced image."""
    points = view.surface.points[samples]
    axes = np.linalg.eigh(information[:3, :3])[1].T * (PROBE_TRANSLATION * np.median(points[:, 2]))
    probes = np.tile(motion, (8, 1, 1))
    probes[1:7, :3, 3] += np.vstack([axes, -axes])
    probes[7] = motion @ _swing(points)
    costs = match(view, next_view, Groups.of([samples], len(probes)), probes).cost.reshape(len(probes), -1)
    rises = costs[1:] - costs[0]
    if costs[0].mean() > POOR_COST:
        rises = np.vstack([rises, match_one(view, _displaced(next_view), samples, motion).cost - costs[0]])
    # In a bare corridor one or two walkers are all there is to see, and they must not be enough.
    reach = min(PERSON_REACH, np.median(points[:, 2]) / 4)
    near = (np.square(points[:, None] - points).sum(2) < reach**2).astype(np.float32)
    for _ in range(2):
        rises = rises * (1 - near[np.einsum("ps,st->pt", rises, near).argmax(1)])
    return bool(rises.mean(1).min() > MIN_COST_RISE)


def borne_out(view: View, next_view: View, motion: np.ndarray, trusted: bool) -> np.ndarray | None:
    """The motion, polished if it must be, with which the images alone fit better than by chance. None without one.

    The sweeps miss the jolts between their times and the images'. Those are only searched for a `trusted` camera, as
    some rotation half makes up for a wrong calibration too.
    """
    images, few = next_view.image_alone, view.samples[::4].copy()
    if _beats_chance(view, images, few, motion):
        return motion
    starts = motion[None]  # a small error of the extrinsics or the stamps is several pixels
    if trusted:
        tried = _rotations(JOLTS / view.camera.fx) @ motion
        starts = np.array([motion, tried[mean_costs(view, images, Groups.of([few], len(tried)), tried, 2).argmin()]])
    groups = Groups.of([view.samples], len(starts))
    fitted = align(view, images, groups, starts, (2, 2, 1, 1, 0), Prior(starts, _NEAR))[0]
    motion = fitted[mean_costs(view, images, groups, fitted).argmin()]
    return motion if _beats_chance(view, images, view.samples, motion) else None


def _beats_chance(view: View, images: View, samples: np.ndarray, motion: np.ndarray) -> bool:
    # The distance fits any motion, so it must also beat those that images out of their order would have.
    aside = _rotations(np.array([DISPLACEMENT]) / view.camera.fx)[0]
    tried = np.array([motion, aside @ motion, np.eye(4), rigid.invert(motion), motion @ motion])
    cost, chance, *others = mean_costs(view, images, Groups.of([samples], len(tried)), tried).tolist()
    return cost < min(others) + MIN_COST_RISE and cost < max(POOR_COST, chance - 2 * MIN_COST_RISE)


def _rotations(angles: np.ndarray) -> np.ndarray:
    """K×4×4 from K×2 radians of tilt and pan."""
    return np.array([rigid.from_vectors(np.array([tilt, pan, 0]), np.zeros(3)) for tilt, pan in angles])


def fits_better(view: View, next_view: View, motion: np.ndarray, other: np.ndarray) -> bool:
    """Whether a motion explains clearly more of the space in view than another does."""
    groups = Groups.of([view.samples], 2)
    cost, other_cost = mean_costs(view, next_view, groups, np.array([motion, other]))
    return bool(cost + MIN_COST_RISE < other_cost)


def _displaced(view: View) -> View:
    return view.with_parts((np.roll(view.textures[0], DISPLACEMENT, (0, 1)), *view.textures[1:]), view.surface)


def _swing(points: np.ndarray) -> np.ndarray:
    """A rotation about the longest axis of N×3 points. It moves the camera, but not points on a line or in one spot."""
    rotation = rigid.from_vectors(PROBE_ROTATION * np.linalg.eigh(np.cov(points.T))[1][:, -1], np.zeros(3))
    centre = points.mean(0)
    return rigid.compose(rotation[:3, :3], centre - rigid.rotate(rotation, centre))


def polish_ego_motion(
    view: View, next_view: View, motion: np.ndarray, static: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The motion refitted to the surface points with the indices `static`, and its 6×6 covariance."""
    members = static if len(static) >= MIN_POINTS else np.arange(len(view.surface.points))
    groups = Groups.of([thin(members, POLISH_POINTS)])
    motions, information = align(view, next_view, groups, motion[None], (0, 0), Prior(motion, _WEAK))
    # `align` rotates about the points' centre; the covariance is wanted about the camera.
    about_camera = np.eye(6)
    about_camera[:3, 3:] = rigid.cross_matrix(groups.mean(view.surface.points.take(groups.members, 0))[0])
    return motions[0], about_camera @ np.linalg.inv(information[0] + _WEAK) @ about_camera.T

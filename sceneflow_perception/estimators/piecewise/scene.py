"""Splitting a pair of views into the static world and its movers."""

from dataclasses import dataclass

import numpy as np
from pykdtree.kdtree import KDTree

from sceneflow_perception.estimators.ego_motion import MIN_POINTS
from sceneflow_perception.estimators.ground import fit_ground_plane, height_above_ground
from sceneflow_perception.estimators.piecewise.alignment import UNSEEN, Groups, match
from sceneflow_perception.estimators.piecewise.ego import EgoMotion, find_ego_motion, polish_ego_motion
from sceneflow_perception.estimators.piecewise.motion_fit import MAX_SPEED, MotionFit
from sceneflow_perception.estimators.piecewise.segments import split
from sceneflow_perception.estimators.piecewise.surface import Surface
from sceneflow_perception.estimators.piecewise.view import View
from sceneflow_perception.geometry import rigid

GROUND_CLEARANCE = 0.25  # metres; lower points could link separate things through the road
FOOT_REACH = 0.35  # metres from a mover within which low, steep points are its wheels or feet
BODY_REACH = 1.5  # metres around a mover within which a loose part may belong to it


@dataclass(frozen=True, eq=False)
class Scene:
    motions: np.ndarray
    """B×4×4 from this camera frame to the next, one per body. Body 0 is the static world."""
    ego_covariance: np.ndarray
    bodies: np.ndarray
    """The body of each surface point."""
    cost: np.ndarray
    """Of each surface point under its body's motion, averaged with its neighbours'."""
    seen: np.ndarray
    """Whether each surface point is seen again in the next sweep."""


def fit_scene(view: View, next_view: View, flow: np.ndarray, ego: EgoMotion) -> Scene:
    """`flow` is any optical flow at the views' working resolution. It only suggests motions; the sensors decide."""
    surface = view.surface
    ground = fit_ground_plane(surface.points)
    height = np.full(len(surface.points), np.inf) if ground is None else height_above_ground(surface.points, *ground)
    free = height > GROUND_CLEARANCE
    fit = MotionFit(view, next_view, flow, ego.motion, None if ground is None else ground[0])
    split_up = _Bodies(view, next_view, fit, ego.motion)

    segments = split(surface, free)
    split_up.add(fit.find_movers(segments, split_up.cost))
    # Two things that touch share a segment and its verdict, but the mismatch of the smaller one stands out.
    unexplained = free & (_smoothed(surface, split_up.cost) > 2 * UNSEEN - 0.1)
    tested = {(segment[0], len(segment)) for segment in segments}
    parts = [part for part in split(surface, unexplained) if (part[0], len(part)) not in tested]
    split_up.add(fit.find_movers(parts, split_up.cost))
    if len(split_up.motions) > 1:
        split_up.gather(segments + parts)
        split_up.release_static()
        if ground is not None:
            upright = np.abs(surface.planes @ ground[0]) < 0.8 * np.linalg.norm(surface.planes, axis=1)
            split_up.attach(np.flatnonzero(~free & upright & (height > 0.05)))
        split_up.refit()
    static = np.flatnonzero(split_up.bodies == 0)
    if len(static) >= MIN_POINTS:
        ego = polish_ego_motion(view, next_view, ego.motion, static)
    motions = np.array([ego.motion, *split_up.motions[1:]])
    return Scene(motions, ego.covariance, split_up.bodies, _smoothed(surface, split_up.cost), split_up.seen)


def bodies_of(points: np.ndarray, surface: Surface, scene: Scene) -> np.ndarray:
    """The body of each of N×3 points, whether on the surface or hidden from the camera."""
    bodies = np.zeros(len(points), np.intp)
    if scene.bodies.any():
        distance, nearest = KDTree(surface.points).query(points)
        bodies = np.where(distance < BODY_REACH, scene.bodies[nearest], 0)
    return bodies


def move_points(points: np.ndarray, bodies: np.ndarray, motions: np.ndarray) -> np.ndarray:
    moved = rigid.apply(motions[0], points)
    movers = np.flatnonzero(bodies)
    own = motions[bodies[movers]]
    moved[movers] = np.einsum("nij,nj->ni", own[:, :3, :3], points[movers]) + own[:, :3, 3]
    return moved


class _Bodies:
    """The assignment of surface points to bodies while it is being worked out."""

    def __init__(self, view: View, next_view: View, fit: MotionFit, ego_motion: np.ndarray) -> None:
        self._views, self._fit, self._points = (view, next_view), fit, view.surface.points
        self.motions = [ego_motion]
        self.bodies = np.zeros(len(self._points), np.intp)
        self.cost = fit.static.cost.copy()
        self.seen = fit.static.landing >= 0

    def add(self, movers: list[tuple[np.ndarray, np.ndarray]]) -> None:
        for members, motion in movers:
            self.motions.append(motion)
            self._assign(members, len(self.motions) - 1)

    def gather(self, segments: list[np.ndarray]) -> None:
        """Let each mover, largest first, take the smaller segments near it that its motion suits."""
        groups = Groups.of(segments)
        centres, sizes = groups.mean(self._points[groups.members]), groups.sizes
        for body in np.argsort(-np.bincount(self.bodies, minlength=len(self.motions))[1:]) + 1:
            own = self._points[self.bodies == body]
            if len(own) == 0:
                continue
            gap = np.linalg.norm(centres - centres.clip(own.min(0), own.max(0)), axis=1)
            near = np.flatnonzero((gap < BODY_REACH) & (sizes < len(own)))
            if len(near) == 0:
                continue
            parts = Groups.of([segments[index] for index in near])
            offered = match(*self._views, parts, np.tile(self.motions[body], (len(near), 1, 1))).cost
            gain = parts.mean(self.cost[parts.members] - offered)
            noise = 0.3 / np.sqrt(parts.sizes)
            # A motion of its own was fitted to a part's noise, and a part inside a body is most likely its own.
            likely = (parts.mean(self.bodies[parts.members] > 0) > 0.5) | (gap[near] < 0.2)
            for index in near[gain > np.where(likely, -0.03 - noise, 0.05 + noise)]:
                self._assign(segments[index], body)

    def release_static(self) -> None:
        """Give back to the static world what only touches a mover."""
        surface = self._views[0].surface
        static = _smoothed(surface, self._fit.static.cost)
        self._assign(
            np.flatnonzero((self.bodies > 0) & (static < 0.4) & (_smoothed(surface, self.cost) > static + 0.4)), 0
        )

    def attach(self, candidates: np.ndarray) -> None:
        moving = np.flatnonzero(self.bodies)
        if len(moving) and len(candidates):
            distance, nearest = KDTree(self._points[moving]).query(
                self._points[candidates], distance_upper_bound=FOOT_REACH
            )
            close = np.isfinite(distance)
            self.bodies[candidates[close]] = self.bodies[moving[nearest[close]]]

    def refit(self) -> None:
        present = np.unique(self.bodies[self.bodies > 0])
        members = [np.flatnonzero(self.bodies == body) for body in present]
        if members:
            motions = self._fit.polish(members, np.array(self.motions)[present])
            for body, own, motion in zip(present, members, motions, strict=True):
                self.motions[body] = motion
                self._assign(own, body)

    def _assign(self, members: np.ndarray, body: int) -> None:
        self.bodies[members] = body
        self.cost[members], landing = match(*self._views, Groups.of([members]), self.motions[body][None])
        self.seen[members] = landing >= 0


def _smoothed(surface: Surface, values: np.ndarray) -> np.ndarray:
    """Values per surface point, averaged with those of its neighbours."""
    around = np.where(surface.neighbours < 0, np.arange(len(values))[:, None], surface.neighbours).T
    for _ in range(2):
        values = (values + np.take(values, around).sum(0)) / 5
    return values

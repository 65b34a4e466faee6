"""A LiDAR among upright boxes on level ground, and the sweep's stages run over what it sees."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sceneflow_perception import sweep
from sceneflow_perception.geometry import rigid

GROUND = -1


@dataclass
class Box:
    """Its centre is `at` (x, y) at time 0, and its bottom is `lift` metres above the ground."""

    at: tuple
    size: tuple
    velocity: tuple = (0, 0)
    lift: float = 0.0


def person(at, velocity):
    return Box(at, (0.35, 0.5, 1.75), velocity)


def car(at, velocity=(0, 0)):
    return Box(at, (4.4, 1.8, 1.3), velocity, 0.2)


def street(seed=0):
    """Houses with gaps between them, and lamps, 8 m or more either side of the x axis."""
    random = np.random.default_rng(seed)
    places = [(x + random.uniform(-2, 2), side) for x in range(-45, 76, 15) for side in (-1, 1)]
    houses = [Box((x, side * random.uniform(14, 18)), (random.uniform(6, 10), 8, 7)) for x, side in places]
    return houses + [Box((x + 6, side * 8.5), (0.25, 0.25, 5)) for x, side in places[::3]]


def corridor(width=2.4):
    walls = [Box((0, side * (width + 1) / 2), (400, 1, 2.6)) for side in (-1, 1)]
    return [*walls, Box((0, 0), (400, width, 1), lift=2.6)]


def spinning(beams=32, firings=720, low=-22, high=10):
    elevation, azimuth = np.meshgrid(
        np.radians(np.linspace(low, high, beams)), np.arange(firings) * 2 * np.pi / firings
    )
    return lambda random: _directions(azimuth + random.uniform(0, 2 * np.pi / firings), elevation)


def scattered(count=24_000, low=-15, high=45):
    """No two sweeps alike, as a Livox's."""
    return lambda random: _directions(random.uniform(0, 2 * np.pi, count), np.radians(random.uniform(low, high, count)))


def _directions(azimuth, elevation):
    rays = [np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)]
    return np.reshape(rays, (3, -1))


@dataclass
class World:
    boxes: list
    speed: float = 0.0
    yaw_rate: float = 0.0
    height: float = 1.7
    rays: object = None
    roll: float = 0.0
    origins: tuple = ((0, 0, 0),)
    """Where the rays start, in the LiDAR's frame."""
    seed: int = 0

    def pose(self, time):
        yaw = self.yaw_rate * time
        chord = self.speed * time * np.sinc(yaw / 2 / np.pi)
        vehicle = rigid.from_vectors([0, 0, yaw], [chord * np.cos(yaw / 2), chord * np.sin(yaw / 2), self.height])
        return vehicle @ rigid.from_vectors([self.roll, 0, 0], np.zeros(3))

    def see(self, time):
        """(N×3 points in the LiDAR's frame, the box that each is on)."""
        random, pose = np.random.default_rng([self.seed, round(time * 1000)]), self.pose(time)
        rays = (self.rays or spinning())(random)
        origins = np.array(self.origins, float)[np.arange(rays.shape[1]) % len(self.origins)]
        starts = rigid.apply(pose, origins).T.astype(np.float32, order="C")
        inverse = 1 / (rigid.rotate(pose, rays.T).T.astype(np.float32, order="C") + 1e-9)
        ranges, hits = np.where(inverse[2] < 0, -starts[2] * inverse[2], np.inf), np.full(len(origins), GROUND)
        for number, box in enumerate(self.boxes):
            centre = np.array([*np.add(box.at, np.multiply(box.velocity, time)), box.lift + box.size[2] / 2])
            a, b = (
                (np.float32(centre + side * np.array(box.size))[:, None] - starts) * inverse for side in (-0.5, 0.5)
            )
            enter, leave = np.minimum(a, b).max(0), np.maximum(a, b).min(0)
            hit = (enter > 0) & (enter < leave) & (enter < ranges)
            ranges[hit], hits[hit] = enter[hit], number
        seen = ranges < 70
        ranges = ranges[seen] + random.normal(0, 0.015, seen.sum())
        return np.float32(origins[seen] + rays.T[seen] * ranges[:, None]), hits[seen]

    def motion(self, time, next_time):
        return rigid.invert(self.pose(next_time)) @ self.pose(time)

    def run(self, times, spoil=None, priors=None, proposal=None, up=None, **settings):
        """A `Result` for each pair. `priors` is made from the true motion, and `proposal` from the true flow."""
        memory, results = sweep.Memory(), []
        seen = [self.see(time) for time in times]
        clouds = [spoil(points) if spoil else points for points, _ in seen]
        scans = [sweep.prepare(round(time * 1e9), cloud, up) for time, cloud in zip(times, clouds, strict=True)]
        velocities = np.array([(*box.velocity, 0) for box in self.boxes] + [(0, 0, 0)], float)
        for (scan, following), (time, next_time), (points, hits) in zip(
            pairwise(scans), pairwise(times), seen[:-1], strict=True
        ):
            motion, truth = self.motion(time, next_time), velocities[hits] @ self.pose(time)[:3, :3]
            flow = rigid.apply(motion, points + truth * (next_time - time)) - points
            ego = sweep.ego_motion(scan, following, memory, priors=priors(motion) if priors else ())
            scene = sweep.rigid_scene(scan, following, ego, memory, proposal=proposal and proposal(flow), **settings)
            memory.add(scan, following, ego, scene)
            results.append(Result(ego, scene, motion, truth, hits))
        return results


@dataclass
class Result:
    ego: sweep.EgoMotion
    scene: sweep.RigidScene
    motion: np.ndarray
    velocities: np.ndarray
    hits: np.ndarray

    @property
    def ego_error(self):
        turn = rigid.rotation_vector(self.ego.motion) - rigid.rotation_vector(self.motion)
        return np.r_[self.ego.motion[:3, 3] - self.motion[:3, 3], turn]

    @property
    def chi_squared(self):
        return self.ego_error @ np.linalg.solve(self.ego.covariance, self.ego_error)

    def share(self, box, verdict):
        return np.mean(self.scene.verdicts[self.hits == box] == verdict)

    def error(self, *boxes):
        """Mean m/s over the boxes' points. An unknown velocity counts as zero."""
        on = np.isin(self.hits, boxes)
        return np.linalg.norm(np.nan_to_num(self.scene.velocities[on]) - self.velocities[on], axis=1).mean()

    @property
    def false_points(self):
        """How many points on boxes at rest were called moving."""
        return int(((self.scene.labels >= 0) & (self.hits != GROUND) & ~self.velocities.any(1)).sum())

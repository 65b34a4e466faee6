"""The true boxes of a drive's movers."""

import math

import numpy as np

from sceneflow_perception.frames import MovingObject
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io.boxes import upright
from sceneflow_perception.simulation.drive import Drive


def true_objects(drive: Drive, index: int) -> tuple[MovingObject, ...]:
    """All that move from frame `index` to the next, seen or hidden, in the axes of `drive.truth(index)`."""
    time, to_sensor = index / drive.rate, rigid.invert(drive.pose(index))
    cast = drive.scene.cast(time)
    parts, next_parts = cast(time), cast(time + 1 / drive.rate)
    objects = []
    for instance in np.unique(parts.instance[(parts.pose != next_parts.pose).any((1, 2))]):
        rows = np.flatnonzero(parts.instance == instance)
        trunk = parts.pose[rows[0]]  # a car's body or a person's head: the part that does not swing
        pose = upright(trunk[:3, 3], math.atan2(trunk[1, 0], trunk[0, 0]))
        local = rigid.invert(pose) @ parts.pose[rows]
        reach = np.einsum("nij,nj->ni", np.abs(local[:, :3, :3]), parts.half_size[rows])
        low, high = (local[:, :3, 3] - reach).min(0), (local[:, :3, 3] + reach).max(0)
        centre = rigid.apply(pose, (low + high) / 2)
        velocity = (rigid.apply(next_parts.pose[rows[0]] @ rigid.invert(trunk), centre) - centre) * drive.rate
        in_world = MovingObject(int(instance), centre, velocity, np.zeros((3, 3)), high - low, pose[:3, :3])
        objects.append(in_world.transformed(to_sensor))
    return tuple(objects)

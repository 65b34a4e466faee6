"""A verdict and a velocity for every point of a sweep."""

import numpy as np

from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN
from sceneflow_perception.geometry import rigid
from sceneflow_perception.settings.options import MOVING_SPEED
from sceneflow_perception.sweep import assembly, proposals
from sceneflow_perception.sweep.context import Context
from sceneflow_perception.sweep.evidence import weigh_rest
from sceneflow_perception.sweep.memory import Memory, OtherSweep
from sceneflow_perception.sweep.movers import Mover, find_movers
from sceneflow_perception.sweep.results import EgoMotion, RigidObject, RigidScene
from sceneflow_perception.sweep.scan import Scan
from sceneflow_perception.sweep.suspects import find_suspects
from sceneflow_perception.sweep.verdicts import mover_verdict, rest_verdicts, velocity_covariance


def rigid_scene(
    scan: Scan,
    following: Scan,
    ego: EgoMotion,
    memory: Memory,
    moving_speed: float = MOVING_SPEED,
    proposal: np.ndarray | None = None,
) -> RigidScene:
    """`proposal` is N×3 metres or NaN, ego-motion included, so that `input + proposal` is in the next sweep's frame."""
    if not ego.known:
        return RigidScene.unknown(len(scan.input))
    dt = (following.stamp_ns - scan.stamp_ns) / 1e9
    views = [OtherSweep(following, following.level @ ego.motion @ scan.level.T, dt), *memory.views(scan)]
    proposed = None if proposal is None else proposals.over_the_ground(scan, proposal, ego.motion, dt)
    hints = None if proposed is None else proposals.per_voxel(scan, proposed)
    context = Context(scan, ego, views, weigh_rest(scan, views), memory.tracks(scan), hints, moving_speed)
    body = memory.body.recognise(scan, following, ego.motion)

    movers, likely = find_movers(context, find_suspects(context, ~body))
    verdicts = rest_verdicts(context)
    verdicts[likely] = UNKNOWN
    for mover in movers:
        verdicts[mover.rows] = mover_verdict(context, mover)
    movers = assembly.gather(context, [mover for mover in movers if verdicts[mover.rows[0]] == MOVING], ~body)
    verdicts[body] = UNKNOWN
    return _for_input(context, movers, verdicts, body, proposed)


def _for_input(
    context: Context, movers: list[Mover], verdicts: np.ndarray, body: np.ndarray, proposed: np.ndarray | None
) -> RigidScene:
    """From voxels in the level frame to the input's rows in the LiDAR's."""
    scan = context.scan
    labels, verdicts = assembly.input_labels(scan, movers), scan.per_input(verdicts, STATIC, UNKNOWN)
    velocities = np.zeros_like(scan.input)
    velocities[np.flatnonzero(verdicts == UNKNOWN)] = np.nan
    moving = np.flatnonzero(labels >= 0)
    verdicts[moving], owners, objects = MOVING, labels[moving], []
    for number, mover in enumerate(movers):
        rows = moving[owners == number]
        points = rigid.rotate(scan.level, scan.input.take(rows, 0))
        flow = mover.velocities(points)
        if proposed is not None:
            flow = proposals.articulated(context, points, flow, proposed[rows])
        velocities[rows] = rigid.rotate(scan.level.T, flow)
        objects.append(_object(context, mover, rows))
    return RigidScene(verdicts, velocities, labels, objects, scan.per_input(body, False, False))


def _object(context: Context, mover: Mover, rows: np.ndarray) -> RigidObject:
    turn, velocity = context.scan.level[:3, :3], np.append(mover.velocity, 0)
    covariance = turn.T @ velocity_covariance(context, mover) @ turn
    return RigidObject(rows, velocity @ turn, covariance)

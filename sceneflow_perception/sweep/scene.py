"""A verdict and a velocity for every point of a sweep."""

import numpy as np

from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN
from sceneflow_perception.geometry import rigid
from sceneflow_perception.settings.options import MOVING_SPEED
from sceneflow_perception.sweep import assembly, proposals
from sceneflow_perception.sweep.clusters import Grouping
from sceneflow_perception.sweep.context import STRIDE_TIME, Context
from sceneflow_perception.sweep.evidence import weigh_rest
from sceneflow_perception.sweep.memory import Memory
from sceneflow_perception.sweep.movers import Fits, Movers, find_movers, fit_motions
from sceneflow_perception.sweep.occupancy import OtherSweep
from sceneflow_perception.sweep.points import pick
from sceneflow_perception.sweep.results import EgoMotion, RigidObject, RigidScene
from sceneflow_perception.sweep.scan import Scan
from sceneflow_perception.sweep.suspects import find_suspects
from sceneflow_perception.sweep.verdicts import doubts_of_rest, mover_verdicts
from sceneflow_perception.threads import together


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
    proposed = None if proposal is None else proposals.over_the_ground(scan, proposal, ego.motion, dt, moving_speed)
    hints = None if proposed is None else proposals.per_voxel(scan, proposed)
    evidence = weigh_rest(scan, following, views, memory.hindsight(scan))
    context = Context(scan, ego, views, evidence, memory.tracks(scan), hints, moving_speed)
    body = memory.body.recognise(scan, following, ego.motion)

    fits = fit_motions(context, find_suspects(context, body))
    # The second core is idle from here on, and the next pair will need the next sweep's clusters.
    ahead = "figures" if context.history + dt < STRIDE_TIME or ego.open_directions else "things"
    return together(lambda: _decide(context, fits, body, proposed), lambda: getattr(following, ahead))[0]


def _decide(context: Context, fits: Fits, body: np.ndarray, proposed: np.ndarray | None) -> RigidScene:
    movers, members, likely = find_movers(context, fits)
    doubts, own = doubts_of_rest(context), mover_verdicts(movers, context.moving_speed)
    doubts[likely], doubts[members.rows] = True, own.take(members.owners) != STATIC
    order = np.argsort(-members.sizes, kind="stable")
    order = order[own[order] == MOVING]
    movers = movers.select(order)
    labels = assembly.gather(context, movers, members.select(order), ~body)
    labels[(labels < 0) & (doubts | body)] = assembly.DOUBTFUL
    return _for_input(context, movers, labels, body, proposed)


def _for_input(
    context: Context, movers: Movers, labels: np.ndarray, body: np.ndarray, proposed: np.ndarray | None
) -> RigidScene:
    """From voxels in the level frame to the input's rows in the LiDAR's."""
    scan, turn = context.scan, context.scan.level[:3, :3]
    labels = assembly.input_labels(scan, labels)
    verdicts, doubtful = np.full(len(labels), STATIC, np.uint8), (labels == assembly.DOUBTFUL).nonzero()
    labels[doubtful], verdicts[doubtful] = -1, UNKNOWN
    rows = (labels >= 0).nonzero()[0]
    members = Grouping.by(labels.take(rows), rows, len(movers.centres))
    movers, members = movers.select(members.sizes > 0), Grouping(members.rows, members.sizes[members.sizes > 0])
    labels[members.rows], verdicts[rows] = members.owners, MOVING
    points = pick(scan.input, members.rows, scan.level)
    flow = movers.flow(points, members.owners)
    if proposed is not None:
        flow = proposals.articulated(context, members, points, flow, proposed.take(members.rows, 0))
    velocities = np.zeros(scan.input.shape, np.float32)
    velocities[doubtful], velocities[members.rows] = np.nan, rigid.rotate(scan.level.T, flow)
    motions = zip(movers.velocities @ turn, turn.T @ movers.covariances @ turn, strict=True)
    objects = [RigidObject(members[number], *motion) for number, motion in enumerate(motions)]
    carried, rows = np.zeros(len(labels), bool), doubtful[0]
    carried[rows] = np.append(body, [False, False]).take(scan.voxel.take(rows))
    return RigidScene(verdicts, velocities, labels, objects, carried)

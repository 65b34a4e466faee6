"""STATIC, MOVING or UNKNOWN. Static is a finding, not a default."""

import numpy as np

from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN
from sceneflow_perception.geometry.rigid import cross_matrix
from sceneflow_perception.sweep.context import Context
from sceneflow_perception.sweep.evidence import MARGIN
from sceneflow_perception.sweep.movers import Mover

SIGNIFICANT = 9.2  # χ² with two degrees of freedom, at 99 %
DOUBT = 0.2  # the share of a cluster's points that must have changed, for all of it to be unknown
CLIMB = 0.1  # of the speed (1σ): the vertical velocity, which is not measured


def rest_verdicts(context: Context) -> np.ndarray:
    """V: STATIC where the other sweeps bear rest out, else UNKNOWN."""
    scan, evidence = context.scan, context.evidence
    doubted = scan.clusters.mean(evidence.changed) > DOUBT
    too_soon = context.moving_speed * (context.history + context.dt) < 0.9 * MARGIN[0]
    adrift = np.trace(context.ego.covariance[:3, :3]) > (context.moving_speed * context.dt) ** 2
    if too_soon or adrift:  # a walker would not show yet, or may be keeping pace with the robot in a bare corridor
        doubted |= scan.person_sized
    supported = evidence.supported | (scan.clusters.mean(evidence.supported) > 0.5).take(scan.cluster_of)
    static = supported & ~evidence.contradicted & ~doubted.take(scan.cluster_of)
    return np.where(static, np.uint8(STATIC), np.uint8(UNKNOWN))


def mover_verdict(context: Context, mover: Mover) -> int:
    covariance = velocity_covariance(context, mover)[:2, :2]
    if mover.speed < context.moving_speed:
        return STATIC if np.trace(covariance) < context.moving_speed**2 else UNKNOWN
    return MOVING if mover.velocity @ np.linalg.solve(covariance, mover.velocity) > SIGNIFICANT else UNKNOWN


def velocity_covariance(context: Context, mover: Mover) -> np.ndarray:
    """3×3 in the level frame: the fit's and the ego-motion's."""
    to_level = context.scan.level[:3, :3] @ context.ego.motion[:3, :3].T
    jacobian = np.concatenate([to_level, -cross_matrix(mover.centre) @ to_level], 1) / context.dt
    covariance = jacobian @ context.ego.covariance @ jacobian.T
    covariance[:2, :2] += mover.covariance
    covariance[2, 2] += (CLIMB * mover.speed) ** 2
    return covariance

"""STATIC, MOVING or UNKNOWN. Static is a finding, not a default."""

import numpy as np

from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN
from sceneflow_perception.sweep.context import Context
from sceneflow_perception.sweep.evidence import MARGIN
from sceneflow_perception.sweep.movers import Movers

SIGNIFICANT = 9.2  # χ² with two degrees of freedom, at 99 %
DOUBT = 0.2  # the share of a cluster's points that must have changed, for all of it to be unknown


def rest_verdicts(context: Context) -> np.ndarray:
    """V: STATIC where the other sweeps bear rest out, else UNKNOWN."""
    scan, evidence = context.scan, context.evidence
    doubted = scan.things.clusters.mean(evidence.changed) > DOUBT
    too_soon = context.moving_speed * (context.history + context.dt) < 0.9 * MARGIN[0]
    adrift = np.trace(context.ego.covariance[:3, :3]) > (context.moving_speed * context.dt) ** 2
    if too_soon or adrift:  # a walker would not show yet, or may be keeping pace with the robot in a bare corridor
        doubted |= scan.things.person_sized
    supported = evidence.supported | (scan.things.clusters.mean(evidence.supported) > 0.5).take(scan.things.cluster_of)
    static = supported & ~evidence.contradicted & ~doubted.take(scan.things.cluster_of)
    return np.where(static, np.uint8(STATIC), np.uint8(UNKNOWN))


def mover_verdicts(movers: Movers, moving_speed: float) -> np.ndarray:
    velocities, covariances = movers.velocities[:, :2], movers.covariances[:, :2, :2]
    fast, sure = np.hypot(*velocities.T) >= moving_speed, covariances.trace(0, 1, 2) < moving_speed**2
    significant = (velocities * np.linalg.solve(covariances, velocities[..., None])[..., 0]).sum(1) > SIGNIFICANT
    return np.where(fast & significant, MOVING, np.where(~fast & sure, STATIC, UNKNOWN))

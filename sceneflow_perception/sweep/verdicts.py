"""STATIC, MOVING or UNKNOWN. Static is a finding, not a default."""

import numpy as np

from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN
from sceneflow_perception.sweep.context import Context
from sceneflow_perception.sweep.displacement import END
from sceneflow_perception.sweep.evidence import MARGIN, look
from sceneflow_perception.sweep.movers import Movers
from sceneflow_perception.sweep.scan import GROUND_HEIGHT, Scan
from sceneflow_perception.sweep.things import VEHICLE_HEIGHT

SIGNIFICANT = 9.2  # χ² with two degrees of freedom, at 99 %
DOUBT = 0.2  # the share of a cluster's points that must have changed, for all of it to be unknown
FLAT, SIDE = 0.1, 0.6  # metres (1σ) across and along
SAMPLES = 100


def rest_verdicts(context: Context) -> np.ndarray:
    """V: STATIC where the other sweeps bear rest out, else UNKNOWN."""
    things, evidence = context.scan.things, context.evidence
    doubted = (things.clusters.mean(evidence.changed) > DOUBT) | _could_slide(context.scan)
    supported = evidence.supported | (things.clusters.mean(evidence.supported) > 0.5).take(things.cluster_of)
    too_soon = context.moving_speed * (context.history + context.dt) < 0.9 * MARGIN[0]
    if too_soon or context.adrift:  # a walker would not show yet, or may be keeping pace in a bare corridor
        doubted |= things.person_sized | (things.car_sized & context.adrift)
        supported[context.scan.figures.rows] = False
    static = supported & ~evidence.contradicted & ~doubted.take(things.cluster_of)
    return np.where(static, np.uint8(STATIC), np.uint8(UNKNOWN))


def _could_slide(scan: Scan) -> np.ndarray:
    """For each cluster, whether it is a flat side with free space under it, as a lorry's, and no end in sight."""
    things = scan.things
    result = (
        (things.breadths < FLAT) & (np.abs(things.axes) > SIDE) & (things.tops > 1) & (things.tops < VEHICLE_HEIGHT)
    )
    if result.any():
        sides = things.clusters.select(result.nonzero()[0]).thinned(SAMPLES)
        points, axes = scan.points.take(sides.rows, 0), things.axes[result].take(sides.owners)
        step = np.stack([axes.real, axes.imag, 0 * axes.real], 1) / np.abs(axes)[:, None] * END
        under = points - np.outer(scan.heights.take(sides.rows) - GROUND_HEIGHT, [0, 0, 1])
        probes = np.concatenate([points + step, points - step, under], dtype=np.float32)
        ahead, behind, beneath = (
            sides.in_order.mean(each) for each in look(scan, probes, edges=False)[1].reshape(3, -1)
        )
        result[result] = (beneath > DOUBT) & (ahead + behind == 0)
    return result


def mover_verdicts(movers: Movers, moving_speed: float) -> np.ndarray:
    velocities, covariances = movers.velocities[:, :2], movers.covariances[:, :2, :2]
    fast, sure = np.hypot(*velocities.T) >= moving_speed, covariances.trace(0, 1, 2) < moving_speed**2
    significant = (velocities * np.linalg.solve(covariances, velocities[..., None])[..., 0]).sum(1) > SIGNIFICANT
    return np.where(fast & significant, MOVING, np.where(~fast & sure, STATIC, UNKNOWN))

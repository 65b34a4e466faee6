"""STATIC, MOVING or UNKNOWN. Static is a finding, not a default."""

import numpy as np

from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN
from sceneflow_perception.sweep.context import Context
from sceneflow_perception.sweep.displacement import END
from sceneflow_perception.sweep.movers import Movers
from sceneflow_perception.sweep.occupancy import MARGIN
from sceneflow_perception.sweep.points import pick
from sceneflow_perception.sweep.scan import GROUND_HEIGHT, Scan
from sceneflow_perception.sweep.suspects import MAX_CLEARANCE, MOST
from sceneflow_perception.sweep.things import VEHICLE_HEIGHT

SIGNIFICANT = 9.2  # χ² with two degrees of freedom, at 99 %
DOUBT = 0.2  # the share of a cluster's points that must have changed, for all of it to be unknown
FLAT, SIDE = 0.1, 0.6  # metres (1σ) across and along
SAMPLES, FEW_SAMPLES = 100, 8
SPARSE = 100  # voxels of a car that two or three beams cross
SLOW = 2.0  # m/s, for a vehicle


def doubts_of_rest(context: Context) -> np.ndarray:
    """V bool: where the other sweeps do not bear rest out."""
    things, evidence = context.scan.things, context.evidence
    doubted = (things.share(evidence.changed) > DOUBT) | _could_slide(context.scan) | _may_be_passing(context)
    doubts, weak = evidence.contradicted.copy(), things.rows_of(things.share(~evidence.supported) >= 0.5)
    doubts[weak] |= ~evidence.supported[weak]
    too_soon = context.moving_speed * (context.history + context.dt) < 0.9 * MARGIN[0]
    if too_soon or context.adrift:  # a walker would not show yet, or may be keeping pace in a bare corridor
        doubted |= things.person_sized | (things.car_sized & context.adrift)
        doubts[context.scan.figures.rows] = True
    doubts[things.rows_of(doubted)] = True
    return doubts


def _may_be_passing(context: Context) -> np.ndarray:
    """For each cluster, whether it is a person's size or a sparse car, and no old sweep had it in the same place.

    Either overlaps itself from one sweep to the next, and its steps fall between the rays.
    """
    scan, things, shape = context.scan, context.scan.things, context.scan.things.outlines
    result = things.person_sized | (things.car_sized & (things.clusters.sizes < SPARSE))
    result &= shape.bottoms < MAX_CLEARANCE
    if context.old_views:  # the rays alone settle most
        result &= things.share(context.evidence.stood) < MOST
    for view in reversed(context.old_views):
        samples = things.clusters.where(result).thinned(FEW_SAMPLES)
        stayed = samples.in_order.mean(view.look(pick(scan.points, samples.rows), edges=True)[0])
        # What creeps at SLOW keeps this share of its place. The view's time is negative.
        result[result] = stayed <= np.maximum(1 + SLOW * view.time / (shape.widths[result] + 1e-3), 0.5)
    return result


def _could_slide(scan: Scan) -> np.ndarray:
    """For each cluster, whether it is a flat side with free space under it, as a lorry's, and no end in sight."""
    things, shape = scan.things, scan.things.outlines
    result = (shape.breadths < FLAT) & (np.abs(shape.axes) > SIDE) & (shape.tops > 1) & (shape.tops < VEHICLE_HEIGHT)
    if result.any():
        sides = things.clusters.where(result).thinned(SAMPLES)
        points, axes = scan.points.take(sides.rows, 0), shape.axes[result].take(sides.owners)
        step = np.stack([axes.real, axes.imag, 0 * axes.real], 1) / np.abs(axes)[:, None] * END
        under = points - np.outer(scan.heights.take(sides.rows) - GROUND_HEIGHT, [0, 0, 1])
        probes = np.concatenate([points + step, points - step, under], dtype=np.float32)
        ahead, behind, beneath = (sides.in_order.mean(each) for each in scan.look(probes)[1].reshape(3, -1))
        result[result] = (beneath > DOUBT) & (ahead + behind == 0)
    return result


def mover_verdicts(movers: Movers, moving_speed: float) -> np.ndarray:
    velocities, covariances = movers.velocities[:, :2], movers.covariances[:, :2, :2]
    fast, sure = np.hypot(*velocities.T) >= moving_speed, covariances.trace(0, 1, 2) < moving_speed**2
    significant = (velocities * np.linalg.solve(covariances, velocities[..., None])[..., 0]).sum(1) > SIGNIFICANT
    return np.where(fast & significant, MOVING, np.where(~fast & sure, STATIC, UNKNOWN))

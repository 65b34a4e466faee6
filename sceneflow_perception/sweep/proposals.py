"""Flow that a network or a camera proposes. It counts only where the next sweep bears it out."""

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.sweep.clusters import Grouping
from sceneflow_perception.sweep.context import Context
from sceneflow_perception.sweep.scan import GROUND, VOXEL, Scan
from sceneflow_perception.sweep.voting import MAX_SPEED

SAMPLES = 300
REACH = 2 * VOXEL
NOISE = 3.0  # of the median speed that is proposed for the ground
BETTER = 0.95  # of the rigid motion's mean distance from the next sweep
WORSE = 1.05  # likewise, for a proposal that has proved itself on the movers as a whole
AGREEMENT = 0.5  # of a mover's speed


def over_the_ground(scan: Scan, proposal: np.ndarray, motion: np.ndarray, dt: float, moving_speed: float) -> np.ndarray:
    """N×3 m/s in the level frame, or NaN, from displacements that include the 4×4 ego-motion."""
    if proposal.shape != scan.input.shape:
        raise SceneFlowError(f"a proposal of shape {proposal.shape} does not fit a sweep of shape {scan.input.shape}")
    rows = np.flatnonzero(np.isfinite(proposal[:, 0]))
    points, result = scan.input.take(rows, 0), np.full_like(scan.input, np.nan)
    with np.errstate(invalid="ignore", over="ignore"):
        moved = rigid.apply(rigid.invert(motion), points + proposal.take(rows, 0).astype(np.float32, copy=False))
        velocities = rigid.rotate(scan.level / dt, moved - points)
        speeds = np.sqrt(np.einsum("ij,ij->i", velocities, velocities))
    # The ground is at rest, and so shows how far the proposal can be trusted.
    errors = speeds[(scan.voxel.take(rows) == GROUND) & np.isfinite(speeds)][::10]
    floor = NOISE * np.median(errors) if len(errors) else 0
    kept = (speeds >= floor * (floor > moving_speed)) & (speeds < 2 * MAX_SPEED)
    result[rows[kept]] = velocities[kept]
    return result


def per_voxel(scan: Scan, velocities: np.ndarray) -> np.ndarray:
    """N×3 as V×3: for each voxel, that of one of its points, or NaN."""
    result = np.full_like(scan.points, np.nan)
    rows = np.flatnonzero((scan.voxel >= 0) & np.isfinite(velocities[:, 0]))
    result[scan.voxel[rows]] = velocities.take(rows, 0)
    return result


def articulated(
    context: Context, members: Grouping, points: np.ndarray, fitted: np.ndarray, proposed: np.ndarray
) -> np.ndarray:
    """Each mover's N×3 velocities: those proposed, as for limbs, if they land nearer the next sweep than the fitted.

    One small mover tells little. So a proposal has the benefit of the doubt if it is better on all of them together,
    and otherwise must also agree with the fit on the mover as a whole.
    """
    proposed = np.where(np.isnan(proposed), fitted, proposed)
    following, samples, distances = context.views[0], members.in_order.thinned(SAMPLES), []
    for velocities in (proposed, fitted):
        moved = rigid.apply(following.transform, (points + velocities * np.float32(context.dt)).take(samples.rows, 0))
        nearest = following.occupancy.neighbours.nearest(moved, REACH)
        gaps = np.full(len(moved), REACH)
        gaps[nearest >= 0] = np.linalg.norm(
            moved[nearest >= 0] - following.occupancy.points[nearest[nearest >= 0]], axis=1
        )
        distances.append(samples.in_order.mean(gaps))
    mean, fitted_mean = (np.add.reduceat(each, members.starts) for each in (proposed, fitted))
    change, speed = (np.linalg.norm(each, axis=1) for each in (mean - fitted_mean, fitted_mean))
    weights = samples.sizes * (change > 0)
    proved = weights @ distances[0] < BETTER * weights @ distances[1]
    taken = (distances[0] < (WORSE if proved else BETTER) * distances[1]) & (proved | (change < AGREEMENT * speed))
    return np.where(taken.take(members.owners)[:, None], proposed, fitted)

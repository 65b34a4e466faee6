"""Testing groups of points for a motion that explains the sweeps better than rest."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.sweep.candidates import best_candidates
from sceneflow_perception.sweep.clusters import Grouping
from sceneflow_perception.sweep.context import Context
from sceneflow_perception.sweep.displacement import displaces
from sceneflow_perception.sweep.trajectories import Trajectories, surface_shapes

SAMPLES = 64
MAX_MISFIT = 0.5
CLOSER, KEEP_CLOSER = 0.7, 0.8  # of the misfit at rest
PART_GAIN = 1.5  # a part of a cluster was picked for looking changed, and so has more to prove
KEEP_GAIN = 0.5
MAX_POINTS = 400  # a larger group weighs no more
FULL_HEIGHT = 1.0  # metres; a flatter group weighs less, as it may be a few beams' pattern
BRISK, LEAP = 10.0, 1.5  # m/s, or metres, that double the gain needed: a wider search finds more chance fits
CORRELATION = 1.3  # the sweeps share this one's errors, and so count for this many times less
STRAY = 0.03  # the share of samples that is seen through by accident
MANOEUVRE = 1.0, 0.2  # m/s, and of the speed, by which a mover may differ from the last result


@dataclass(frozen=True, eq=False)
class Mover:
    """In the level frame."""

    rows: np.ndarray
    """Of the scan's points."""
    centre: np.ndarray
    velocity: np.ndarray
    """(x, y) m/s."""
    yaw_rate: float
    covariance: np.ndarray
    """2×2, of the velocity."""

    @property
    def speed(self) -> float:
        return float(np.hypot(*self.velocity))

    def velocities(self, points: np.ndarray) -> np.ndarray:
        """N×3 m/s at N×3 points."""
        result = np.zeros_like(points)
        result[:, 0] = self.velocity[0] - self.yaw_rate * (points[:, 1] - self.centre[1])
        result[:, 1] = self.velocity[1] + self.yaw_rate * (points[:, 0] - self.centre[0])
        return result


def find_movers(context: Context, groups: Grouping) -> tuple[list[Mover], np.ndarray]:
    """(the groups whose motion is proven, the rows of all that fit some motion better than rest)."""
    groups, states = best_candidates(context, groups)
    if not len(groups):
        return [], groups.rows
    scan, views = context.scan, context.views
    samples = groups.sample(SAMPLES, context.evidence.changed)
    shapes = surface_shapes(scan, samples.rows)
    moving, resting = (Trajectories(scan, samples, shapes, each, context.dt) for each in (states, 0 * states))
    for count in (3, 4, 4) if len(views) > 2 else (2,) * 6:  # each fit leads into the basin of a longer baseline
        moving.refine(views[:count])
    resting.refine(views)  # for its residuals, which are from before the step
    proven, likely = _judge(context, groups, moving, resting)
    covariances = CORRELATION * np.linalg.inv(moving.information)[:, :2, :2]
    movers = [
        Mover(groups[n], moving.centres[n], moving.states[n, :2], moving.states[n, 2], covariances[n])
        for n in np.flatnonzero(proven)
    ]
    return movers, groups.select(np.flatnonzero(likely)).rows


def _judge(
    context: Context, groups: Grouping, moving: Trajectories, resting: Trajectories
) -> tuple[np.ndarray, np.ndarray]:
    """For each group: (its motion is proven, its motion is likelier than rest)."""
    scan, speeds = context.scan, moving.speeds
    sweeps, (misfit, through), (rest_misfit, rest_through) = _compare(context, moving, resting)
    cost, rest_cost = misfit + through, rest_misfit + rest_through
    weight = np.minimum(groups.sizes, MAX_POINTS) * np.minimum(groups.extent(scan.points[:, 2]) / FULL_HEIGHT, 1)
    gain = (rest_cost - cost) * np.sqrt(weight * sweeps)  # as a z-score grows with the root of the sample's size
    homes = scan.cluster_of[groups.rows[groups.starts]]
    whole = groups.sizes == scan.clusters.sizes[homes]
    min_gain = np.where(whole, 1, PART_GAIN)
    needed = min_gain * (1 + speeds * max(1 / BRISK, context.dt / LEAP))
    # Hysteresis: it takes more to find a mover than to keep one.
    closer = (misfit < CLOSER * rest_misfit) | ((gain > 3 * needed) & (cost < rest_cost / 2))
    new = (gain > needed) & closer & (through < STRAY + rest_through / 10)
    kept = (gain > KEEP_GAIN) & (cost < KEEP_CLOSER * rest_cost) & (through < STRAY + rest_through / 2)
    kept &= _expected(context, moving)
    plausible = displaces(context, groups, moving.states[:, :2])
    proven = (new | kept) & plausible & (misfit < MAX_MISFIT)
    proven &= whole | ~np.isin(homes, homes[proven & whole])  # a part only stands in for its whole
    return proven, plausible & (gain > min_gain) & (speeds > context.moving_speed)


def _compare(context: Context, moving: Trajectories, resting: Trajectories) -> tuple[np.ndarray, list, list]:
    """For each group: (how many sweeps saw it, [its mean misfit, the share seen through] in motion, and at rest)."""
    *errors, hidden = moving.residuals()
    *rest_errors, hidden_at_rest = resting.residuals()
    counted = np.array([moving.in_reach(view) for view in context.views])[:, moving.samples.owners]
    counted &= ~(hidden & hidden_at_rest)
    count = np.maximum(moving.total(counted), 1)
    means = [moving.total(each * counted) / count for each in errors + rest_errors]
    return count / moving.samples.sizes, means[:2], means[2:]


def _expected(context: Context, moving: Trajectories) -> np.ndarray:
    """For each group, whether the last result put a mover of about this velocity on most of it."""
    samples = moving.samples
    change = np.linalg.norm(context.tracks.velocities[samples.rows] - moving.states[samples.owners, :2], axis=1)
    return samples.in_order.mean(change < (MANOEUVRE[0] + MANOEUVRE[1] * moving.speeds)[samples.owners]) > 0.5

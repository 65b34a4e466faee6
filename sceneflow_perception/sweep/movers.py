"""Testing groups of points for a motion that explains the sweeps better than rest."""

from typing import NamedTuple

import numpy as np

from sceneflow_perception.sweep.candidates import best_candidates
from sceneflow_perception.sweep.clusters import Grouping
from sceneflow_perception.sweep.context import Context
from sceneflow_perception.sweep.displacement import SHORT_STEP, WALKER_WIDTH, beside_a_walker, displaces
from sceneflow_perception.sweep.suspects import MOST
from sceneflow_perception.sweep.trajectories import RUNNING, Trajectories, refine, surface_shapes

SAMPLES = 64, 192  # of a group; a long vehicle has few points that tell its speed
MAX_MISFIT = 0.5
CLOSER, KEEP_CLOSER = 0.7, 0.8  # of the misfit at rest
PART_GAIN = 1.5  # a part of a cluster was picked for looking changed, and so has more to prove
KEEP_GAIN = 0.5
MAX_POINTS = 400  # a larger group weighs no more
FULL_HEIGHT = 1.0  # metres; a flatter group weighs less, as it may be a few beams' pattern
FLAT = 0.2  # what one beam weighs on a mover that is known
BRISK, LEAP = 10.0, 1.5  # m/s, or metres, that double the gain needed: a wider search finds more chance fits
CORRELATION = 1.3  # the sweeps share this one's errors, and so count for this many times less
USUAL_COST = 0.2  # of a right motion
STRAY, LIMBS = 0.03, 0.06  # the share of samples that is seen through by accident, and that of a walker
CLIMB = 0.1  # of the speed (1σ): the vertical velocity, which is not measured
MANOEUVRE = 1.0, 0.2  # m/s, and of the speed, by which a mover may differ from the last result


class Fits(NamedTuple):
    groups: Grouping
    moving: Trajectories
    resting: Trajectories


class Movers(NamedTuple):
    """A row for each, in the level frame."""

    centres: np.ndarray
    velocities: np.ndarray
    """(x, y, 0) m/s."""
    yaw_rates: np.ndarray
    covariances: np.ndarray
    """3×3, of the velocity, with the ego-motion's."""

    def select(self, numbers: np.ndarray) -> "Movers":
        return Movers(*(each[numbers] for each in self))

    def flow(self, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """N×3 float32 m/s at N×3 points of the movers with these N numbers."""
        result, rates = self.velocities.astype(np.float32).take(labels, 0), self.yaw_rates.take(labels)
        result[:, 0] -= rates * (points[:, 1] - self.centres[:, 1].take(labels))
        result[:, 1] += rates * (points[:, 0] - self.centres[:, 0].take(labels))
        return result


def fit_motions(context: Context, groups: Grouping) -> Fits:
    groups, states = best_candidates(context, groups)
    scan, views = context.scan, context.views
    samples = groups.sample(np.clip(groups.sizes // 8, *SAMPLES), context.evidence.changed)
    shapes = surface_shapes(scan, samples.rows)
    moving, resting = (Trajectories(scan, samples, shapes, each, views) for each in (states, 0 * states))
    resting.in_reach = moving.in_reach
    # Each fit leads into the basin of a longer baseline. At rest, only the residuals before the one step count.
    refine((moving, (3, 4) if len(views) > 2 else (2,) * 5), (resting, ()))
    return Fits(groups, moving, resting)


def find_movers(context: Context, fits: Fits) -> tuple[Movers, Grouping, np.ndarray]:
    """(the motions that are proven, their rows, the rows of all that fit some motion better than rest)."""
    groups, moving, resting = fits
    proven, likely = (each.nonzero()[0] for each in _judge(context, groups, moving, resting))
    movers = Movers(
        moving.centres, moving.states[:, :3] * [1, 1, 0], moving.states[:, 2], _covariances(context, moving)
    )
    return movers.select(proven), groups.select(proven), groups.select(likely).rows


def _covariances(context: Context, moving: Trajectories) -> np.ndarray:
    to_level = context.scan.level[:3, :3] @ context.ego.motion[:3, :3].T / context.dt
    jacobians = np.empty((len(moving.centres), 3, 6))
    jacobians[..., :3], jacobians[..., 3:] = to_level, np.cross(to_level, moving.centres[..., None], axis=-2)
    covariances = jacobians @ context.ego.covariance @ jacobians.swapaxes(1, 2)
    covariances[:, :2, :2] += CORRELATION * moving.covariances[:, :2, :2]
    covariances[:, 2, 2] += (CLIMB * moving.speeds) ** 2
    return covariances


def _judge(
    context: Context, groups: Grouping, moving: Trajectories, resting: Trajectories
) -> tuple[np.ndarray, np.ndarray]:
    """For each group: (its motion is proven, its motion is likelier than rest)."""
    scan, speeds, outlines = context.scan, moving.speeds, context.scan.outlines(groups)
    sweeps, (misfit, through), (rest_misfit, rest_through) = _compare(context, moving, resting)
    cost, rest_cost = misfit + through, rest_misfit + rest_through
    foreseen = _agrees(context.tracks.velocities, moving)
    height = np.clip(outlines.spans[:, 2] / FULL_HEIGHT, FLAT * foreseen, 1)
    weight = np.minimum(groups.sizes, MAX_POINTS) * height
    gain = (rest_cost - cost) * np.sqrt(weight * sweeps)  # as a z-score grows with the root of the sample's size
    # Rest misfits little after a short step, which counts for more where the fit shows little noise.
    gain *= np.maximum(np.sqrt(USUAL_COST / (cost + USUAL_COST / 4)) * (speeds * context.dt < SHORT_STEP), 1)
    homes = scan.things.cluster_of[groups.rows[groups.starts]]
    whole = groups.sizes == scan.things.clusters.sizes[homes]
    min_gain = np.where(whole, 1, PART_GAIN)
    needed = min_gain * (1 + speeds * max(1 / BRISK, context.dt / LEAP))
    stray = np.where(moving.small & (height == 1), LIMBS, STRAY)
    # Hysteresis: it takes more to find a mover than to keep one.
    closer = (misfit < CLOSER * rest_misfit) | ((gain > 3 * needed) & (cost < rest_cost / 2))
    new = (gain > needed) & closer & (through < stray + (rest_through + rest_misfit - misfit) / 10)
    kept = (gain > KEEP_GAIN) & (cost < KEEP_CLOSER * rest_cost) & (through < stray + rest_through / 2)
    if context.proposed is not None:  # that needs no search, but unlike the last result it was never proven
        new |= _agrees(context.proposed, moving) & (gain > min_gain) & kept & (groups.mean(context.nominated) > 0.5)
    kept &= foreseen
    plausible = displaces(context, groups, outlines.tops, moving.states[:, :2])
    proven = (new | kept) & plausible & (misfit < MAX_MISFIT)
    slow = proven & whole & (speeds < RUNNING) & (outlines.widths > WALKER_WIDTH)
    if (slow := slow & (groups.mean(context.tracks.followed) < MOST)).any():
        proven[slow] = plausible[slow] = ~beside_a_walker(context, homes[slow])
    proven = _whole_or_parts(proven, whole, homes, groups.sizes, cost, moving)
    car = whole & scan.things.car_sized[homes]
    suspicious = foreseen | (car & (cost < KEEP_CLOSER * rest_cost))
    likely = (plausible & (gain > min_gain)) | (suspicious & (gain > KEEP_GAIN))
    return proven, likely & (speeds > context.moving_speed)


def _whole_or_parts(
    proven: np.ndarray, whole: np.ndarray, homes: np.ndarray, sizes: np.ndarray, cost: np.ndarray, moving: Trajectories
) -> np.ndarray:
    """Parts only stand in for their whole, unless most of it goes other ways and fits far better so."""
    wholes, parts = (proven & whole).nonzero()[0], (proven & ~whole).nonzero()[0]
    within, velocities = homes[wholes, None] == homes[parts], moving.states[:, 0] + 1j * moving.states[:, 1]
    apart = (
        np.abs(velocities[wholes, None] - velocities[parts]) > MANOEUVRE[0] / 2 + MANOEUVRE[1] * moving.speeds[parts]
    )
    split = (within & apart & (cost[parts] < cost[wholes, None] / 2)) @ sizes[parts] > 2 / 3 * sizes[wholes]
    proven[wholes[split]] = proven[parts[within[~split].any(0)]] = False
    return proven


def _compare(context: Context, moving: Trajectories, resting: Trajectories) -> tuple[np.ndarray, list, list]:
    """For each group: (how many sweeps saw it, [its mean misfit, the share seen through] in motion, and at rest)."""
    *errors, hidden = moving.residuals()
    *rest_errors, hidden_at_rest = resting.residuals()
    counted = moving.in_reach.T.take(moving.samples.owners, 1)
    counted &= ~(hidden & hidden_at_rest)
    count = np.maximum(moving.total(counted), 1)
    means = [moving.total(each * counted) / count for each in errors + rest_errors]
    return count / moving.samples.sizes, means[:2], means[2:]


def _agrees(velocities: np.ndarray, moving: Trajectories) -> np.ndarray:
    """For each group, whether V×2 or V×3 velocities are about its own on most of it."""
    samples = moving.samples
    change = np.hypot(*(velocities.take(samples.rows, 0)[:, :2] - moving.states.take(samples.owners, 0)[:, :2]).T)
    return samples.in_order.mean(change < (MANOEUVRE[0] + MANOEUVRE[1] * moving.speeds)[samples.owners]) > 0.5

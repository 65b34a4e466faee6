"""Rough velocities for groups of points, from every source that has one. The sweeps choose among them."""

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.sweep.clusters import Grouping
from sceneflow_perception.sweep.context import Context
from sceneflow_perception.sweep.evidence import look
from sceneflow_perception.sweep.things import principal_axes
from sceneflow_perception.sweep.trajectories import Trajectories, surface_shapes
from sceneflow_perception.sweep.voting import MAX_SPEED, vote

SAMPLES = 20
SLIDING = np.array([-13, -8, -4, 4, 8, 13])  # m/s
VEHICLE = 0.4, 1.0  # metres: the least spread along it (1σ), and the least height
LONG = 1.8  # metres (1σ)
SAME = 0.15  # metres over the pair; closer candidates end in the same fit
TIE, TIE_SMALL = 0.05, 0.6  # what a perfect fit costs at the greatest speed
MAX_COST = 0.8
FAINT = 4.0  # χ²
CRAWL = 0.4  # of the moving speed; no finer fit would make a mover of something slower


def best_candidates(context: Context, groups: Grouping) -> tuple[Grouping, np.ndarray]:
    """The groups that may be moving, with a state for each: its best candidate, after a few steps on a few points."""
    if not len(groups):
        return groups, np.empty((0, 5))
    scan, views = context.scan, context.views[:2]
    samples = groups.sample(SAMPLES, context.evidence.changed)
    velocities = _candidates(context, groups, samples)
    owners, columns = np.nonzero(np.isfinite(velocities[..., 0]))
    states = np.zeros((len(owners), 5))
    states[:, :2] = velocities[owners, columns]
    shapes = surface_shapes(scan, samples.rows).take(samples.in_order.select(owners).rows, 0)
    trials = Trajectories(scan, samples.select(owners), shapes, states, views)
    trials.refine((1, 1))
    misfit, seen_through, _ = trials.residuals()
    costs = trials.total(misfit + seen_through) / (trials.samples.sizes * len(views))
    # Of two things that look alike, the nearer is the same one, and the more surely so if they are people.
    costs += (costs + np.where(trials.small, TIE_SMALL, TIE)) * trials.speeds / MAX_SPEED
    best = np.lexsort((costs, owners))[np.searchsorted(owners, np.arange(len(groups)))]
    best = best[(costs[best] < MAX_COST) & (trials.speeds[best] > CRAWL * context.moving_speed)]
    if len(views) == len(context.views):  # the full fit has no longer baseline, and so can be no surer
        best = best[trials.speeds[best] ** 2 > trials.covariances[best, :2, :2].diagonal(0, 1, 2).min(1) * FAINT]
    return groups.select(owners[best]), trials.states[best]


def _candidates(context: Context, groups: Grouping, samples: Grouping) -> np.ndarray:
    """len(groups)×K×2 m/s, with NaN for none."""
    tracked, evidence = _median(samples, context.tracks.velocities), context.evidence
    found = [tracked, np.zeros_like(tracked)]
    voters = groups.keep(~evidence.persists.take(groups.rows)).thinned(2 * SAMPLES)
    following = context.views[0]
    voters = voters.keep(~look(following.scan, context.scan.points.take(voters.rows, 0), following.transform)[0])
    found.append(vote(context.scan.points, voters.thinned(SAMPLES), evidence.arrivals, context.dt))
    if context.proposed is not None:
        found.append(_median(samples, context.proposed))
    found.append(_sliding(context, samples, tracked[:, 0]))
    velocities = np.concatenate(found, 1)
    planar = velocities.astype(np.float32).view(np.complex64)
    velocities[np.tril(np.abs(planar - planar.swapaxes(1, 2)) < SAME / context.dt, -1).any(2)] = np.nan
    return velocities


def _median(samples: Grouping, velocities: np.ndarray) -> np.ndarray:
    """len(samples)×1×2, of those V×2 or V×3 velocities that are not NaN."""
    values = velocities[samples.rows, :2]
    middles = samples.starts + samples.in_order.reduce(np.add, np.isfinite(values[:, 0])) // 2
    return np.stack([axis[np.lexsort((axis, samples.owners))[middles]] for axis in values.T], 1)[:, None]


def _sliding(context: Context, samples: Grouping, tracked: np.ndarray) -> np.ndarray:
    """len(samples)×K×2 for what may be a new or a long vehicle, whose side casts few votes and holds ICP back.

    They are the robot's own velocity, and steps along the vehicle from its `tracked` one.
    """
    scan, (axes, _) = context.scan, principal_axes(context.scan.points, samples)
    wanted = (np.abs(axes) > VEHICLE[0]) & (samples.reduce(np.maximum, scan.heights) > VEHICLE[1])
    wanted &= (np.isnan(tracked[:, 0]) | (np.abs(axes) > LONG)) & samples.reduce(np.maximum, context.evidence.changed)
    velocities = np.empty((len(samples), len(SLIDING) + 1, 2))
    velocities[:, 0] = rigid.invert(context.views[0].transform)[:2, 3] / context.dt
    directions = np.stack([np.cos(np.angle(axes)), np.sin(np.angle(axes))], 1)
    velocities[:, 1:] = np.nan_to_num(tracked)[:, None] + directions[:, None] * SLIDING[:, None]
    velocities[~wanted] = np.nan
    return velocities

"""Rough velocities for groups of points, from every source that has one. The sweeps choose among them."""

from concurrent.futures import Future

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.sweep.clusters import Grouping
from sceneflow_perception.sweep.context import Context
from sceneflow_perception.sweep.points import pick
from sceneflow_perception.sweep.trajectories import Trajectories, refine, surface_shapes
from sceneflow_perception.sweep.voting import MAX_SPEED, vote
from sceneflow_perception.threads import start

SAMPLES = 20
SLIDING = np.array([-13, -8, -4, 4, 8, 13])  # m/s
VEHICLE = 0.4, 1.0  # metres: the least spread along it (1σ), and the least height
LONG = 1.8  # metres (1σ)
SAME = 0.15  # metres over the pair; closer candidates end in the same fit
TIE, TIE_SMALL = 0.05, 0.6  # what a perfect fit costs at the greatest speed
MAX_COST = 0.8
ROUGH, OPEN = 0.3, 0.25  # metres by which a right candidate may be off, and the share of it that may be seen through
FAINT = 4.0  # χ²
CRAWL = 0.4  # of the moving speed; no finer fit would make a mover of something slower


def best_candidates(context: Context, groups: Grouping) -> tuple[Grouping, np.ndarray]:
    """The groups that may be moving, with a state for each: its best candidate, after a few steps on a few points."""
    if not len(groups):
        return groups, np.empty((0, 5))
    scan, views = context.scan, context.views[:2]
    voters = _voters(context, groups)
    voted = start(lambda: vote(scan.points, voters, context.evidence.arrivals, context.dt))
    samples = groups.sample(SAMPLES, context.evidence.changed)
    shapes = surface_shapes(scan, samples.rows)
    velocities = _candidates(context, samples, voted)
    owners, columns = np.nonzero(np.isfinite(velocities[..., 0]))
    possible = (columns < 2) | ~_in_the_open(context, samples.select(owners), velocities[owners, columns])
    owners, states = owners[possible], np.zeros((possible.sum(), 5))
    states[:, :2] = velocities[owners, columns[possible]]
    shapes = shapes.take(samples.in_order.select(owners).rows, 0)
    trials = Trajectories(scan, samples.select(owners), shapes, states, views)
    refine((trials, (1, 1)))
    misfit, seen_through, _ = trials.residuals()
    costs = trials.total(misfit + seen_through) / (trials.samples.sizes * len(views))
    # Of two things that look alike, the nearer is the same one, and the more surely so if they are people.
    costs += (costs + np.where(trials.small, TIE_SMALL, TIE)) * trials.speeds / MAX_SPEED
    best = np.lexsort((costs, owners))[np.searchsorted(owners, np.arange(len(groups)))]
    best = best[(costs[best] < MAX_COST) & (trials.speeds[best] > CRAWL * context.moving_speed)]
    if len(views) == len(context.views):  # the full fit has no longer baseline, and so can be no surer
        best = best[trials.speeds[best] ** 2 > trials.covariances[best, :2, :2].diagonal(0, 1, 2).min(1) * FAINT]
    return groups.select(owners[best]), trials.states[best]


def _voters(context: Context, groups: Grouping) -> Grouping:
    """Some of the points that have left their place."""
    voters = groups.keep(~context.evidence.persists.take(groups.rows)).thinned(2 * SAMPLES)
    return voters.keep(~context.views[0].look(pick(context.scan.points, voters.rows), edges=True)[0]).thinned(SAMPLES)


def _candidates(context: Context, samples: Grouping, voted: Future[np.ndarray]) -> np.ndarray:
    """len(samples)×K×2 m/s, with NaN for none. The first two are the last result's and rest."""
    tracked = _median(samples, context.tracks.velocities)
    proposed = [] if context.proposed is None else [_median(samples, context.proposed)]
    sliding = _sliding(context, samples, tracked[:, 0])
    found = [tracked, np.zeros_like(tracked), voted.result(), *proposed, sliding]
    velocities = np.concatenate(found, 1)
    planar = velocities.astype(np.float32).view(np.complex64)
    velocities[np.tril(np.abs(planar - planar.swapaxes(1, 2)) < SAME / context.dt, -1).any(2)] = np.nan
    return velocities


def _in_the_open(context: Context, samples: Grouping, velocities: np.ndarray) -> np.ndarray:
    """For each group, whether its velocity takes much of it to where the next sweep saw nothing. That saves a fit."""
    places, following = pick(context.scan.points, samples.rows) + context.steps(samples, velocities), context.views[0]
    return samples.in_order.mean(following.occupancy.sees_through(places, following.transform, ROUGH)) > OPEN


def _median(samples: Grouping, velocities: np.ndarray) -> np.ndarray:
    """len(samples)×1×2, of those V×2 or V×3 velocities that are not NaN."""
    values = velocities.take(samples.rows, 0)[:, :2]
    middles = samples.starts + samples.in_order.count(np.isfinite(values[:, 0])) // 2
    order = np.argsort(np.fmin(values, 2 * MAX_SPEED) + 8 * MAX_SPEED * samples.owners[:, None], 0)  # NaN comes last
    return values[order[middles], (0, 1)][:, None]


def _sliding(context: Context, samples: Grouping, tracked: np.ndarray) -> np.ndarray:
    """len(samples)×K×2 for what may be a new or a long vehicle, whose side casts few votes and holds ICP back.

    They are the robot's own velocity, and steps along the vehicle from its `tracked` one.
    """
    outlines = context.scan.outlines(samples)
    axes, wanted = outlines.axes, (np.abs(outlines.axes) > VEHICLE[0]) & (outlines.tops > VEHICLE[1])
    wanted &= (np.isnan(tracked[:, 0]) | (np.abs(axes) > LONG)) & samples.reduce(np.maximum, context.evidence.changed)
    velocities = np.empty((len(samples), len(SLIDING) + 1, 2))
    velocities[:, 0] = rigid.invert(context.views[0].transform)[:2, 3] / context.dt
    velocities.view(complex)[:, 1:, 0] = np.exp(1j * np.angle(axes))[:, None] * SLIDING
    velocities[:, 1:] += np.where(np.isnan(tracked), 0, tracked)[:, None]
    velocities[~wanted] = np.nan
    return velocities

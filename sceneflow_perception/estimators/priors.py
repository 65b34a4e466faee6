"""What odometry and cameras tell the sweeps, in the LiDAR's axes and over the sweeps' interval."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from sceneflow_perception import sweep
from sceneflow_perception.estimators.cameras import ImagePair
from sceneflow_perception.estimators.keyframe import Keyframe, sweep_interval
from sceneflow_perception.frames import odometry_motion
from sceneflow_perception.geometry import rigid
from sceneflow_perception.problems import NO_EGO_MOTION, Problem
from sceneflow_perception.rigid_scene.repeats import FROZEN_LIDAR

# Poses come without a covariance. Wheels slip and miss the body's pitch and roll, by about this much (1σ).
ODOMETRY_SHARE = 0.04  # of the distance and of the angle
ODOMETRY_DRIFT = np.repeat([0.02, 0.01], 3)  # m/s and rad/s
ODOMETRY_SWAY = 0.005  # radians per metre

WRONG_ODOMETRY = Problem(
    "wrong_odometry",
    "the odometry contradicts the sweeps and does not count; check its frame, its scale and wheel slip",
)
OPEN_DIRECTION = Problem(
    "open_direction",
    "the scene does not fix the sensor's own motion in every direction, as in a bare corridor; see its covariance,"
    " or give odometry",
)


def odometry_priors(reference: Keyframe, following: Keyframe) -> list[sweep.Prior]:
    if (motion := odometry_motion(reference.frame, following.frame)) is None:
        return []
    dt = (following.frame.stamp_ns - reference.frame.stamp_ns) / 1e9
    motion = rigid.invert(following.extrinsics) @ motion @ reference.extrinsics
    distance, angle = np.linalg.norm(motion[:3, 3]), np.linalg.norm(rigid.rotation_vector(motion))
    sigmas = ODOMETRY_DRIFT * dt + np.repeat(
        [ODOMETRY_SHARE * distance, ODOMETRY_SHARE * angle + ODOMETRY_SWAY * distance], 3
    )
    return [retimed(motion, np.diag(sigmas**2), sweep_interval(reference, following) / dt)]


def camera_priors(pairs: Sequence[ImagePair], dt: float) -> dict[ImagePair, sweep.Prior]:
    """Of the cameras that found a motion of their own."""
    priors = {}
    for pair in pairs:
        if pair.motion.motion is not None and pair.motion.covariance is not None:
            to_lidar = rigid.invert(pair.extrinsics)
            priors[pair] = retimed(*conjugated(to_lidar, pair.motion.motion, pair.motion.covariance), dt / pair.dt)
    return priors


def arbitrate(
    ego: sweep.EgoMotion, odometry: Sequence[sweep.Prior], seen: Mapping[ImagePair, sweep.Prior], hung: bool
) -> tuple[sweep.EgoMotion, list[ImagePair], list[Problem]]:
    """(the motion, the cameras that it overrules, problems), from what the sweeps made of these priors in this order.

    The sweeps win, unless they know nothing, or a camera that sees all that they do explains both sensors better.
    """
    rejected = [pair for number, pair in enumerate(seen, len(odometry)) if number in ego.rejected_priors]
    priors = [*odometry, *seen.values()]
    better = [seen[pair] for pair in seen if pair.motion.decisive] if ego.known else priors
    found = {
        FROZEN_LIDAR: hung and not seen,
        NO_EGO_MOTION: not (ego.known or hung or priors),
        WRONG_ODOMETRY: not better and odometry and 0 in ego.rejected_priors,
        OPEN_DIRECTION: not better and ego.known and ego.open_directions and len(ego.rejected_priors) == len(priors),
    }
    problems = [problem for problem, holds in found.items() if holds]
    if better:
        return replace(ego, motion=better[-1][0], covariance=better[-1][1]), [], problems
    return ego, rejected, problems


def proposed_displacement(
    pairs: Sequence[ImagePair], scan: sweep.Scan, ego: np.ndarray, dt: float
) -> np.ndarray | None:
    """N×3 for the whole sweep, NaN where no network proposes any."""
    proposed = None
    for pair in pairs:
        proposal, motion = pair.proposal, pair.motion.motion
        if proposal is None or proposal.displacement is None or proposal.points is None or motion is None:
            continue
        if pair.stages.calibrator.refusal:
            continue
        proposed = np.full_like(scan.input, np.nan) if proposed is None else proposed
        own = rigid.apply(rigid.invert(motion), proposal.points + proposal.displacement) - proposal.points
        rows = pair.exposures[-2].view.indices
        points = scan.input.take(rows, 0)
        proposed[rows] = (
            rigid.apply(ego, points + rigid.rotate(rigid.invert(pair.extrinsics), own) * (dt / pair.dt)) - points
        )
    return proposed


def conjugated(transform: np.ndarray, motion: np.ndarray, covariance: np.ndarray) -> sweep.Prior:
    """An ego-motion in the axes of another sensor on the same body, which `transform` takes points to."""
    adjoint = rigid.adjoint(transform)
    return transform @ motion @ rigid.invert(transform), adjoint @ covariance @ adjoint.T


def retimed(motion: np.ndarray, covariance: np.ndarray, ratio: float) -> sweep.Prior:
    """A motion at the same velocity, for `ratio` times as long."""
    return (
        (motion, covariance)
        if ratio == 1
        else (rigid.from_twist(rigid.to_twist(motion, 1), ratio), covariance * ratio**2)
    )

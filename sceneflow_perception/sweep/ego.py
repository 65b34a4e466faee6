"""The LiDAR's own motion between two sweeps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.sweep import body
from sceneflow_perception.sweep.correlation import guess_motions
from sceneflow_perception.sweep.fusion import Prior, expectation, fuse
from sceneflow_perception.sweep.memory import Memory
from sceneflow_perception.sweep.registration import Alignment, Registration
from sceneflow_perception.sweep.results import EgoMotion
from sceneflow_perception.sweep.scan import Scan

MIN_FITNESS = 0.25
SURPRISE = 0.8  # of the last fitness; a lower one calls for a wider search
TRAFFIC = 8  # clusters; any more that agree with each other are parked


def ego_motion(scan: Scan, following: Scan, memory: Memory, priors: Sequence[Prior] = ()) -> EgoMotion:
    """Register the sweeps. `priors` fill the directions that they leave open, or else the last motion does."""
    dt = (following.stamp_ns - scan.stamp_ns) / 1e9
    if dt <= 0:
        raise SceneFlowError(f"a sweep is stamped {dt:g} s after the one before it; give sweeps in order of time")
    memory.hindsight(scan)  # for `rigid_scene`, on the second core, which is idle here
    expected = _levelled(expectation(memory, dt), scan, following)
    priors = [_levelled(prior, scan, following) for prior in priors]
    guesses = [motion for motion, covariance in priors if np.isfinite(motion.sum() + covariance.sum())]

    landmarks = _landmarks(scan, memory)
    registration = Registration(scan, following, landmarks & ~memory.tracks(scan).followed)
    alignment = registration.align(expected[0])
    if memory.ego is None or alignment.fitness < SURPRISE * memory.ego.fitness:
        others = map(registration.align, guesses + guess_motions(scan.points[landmarks], following.points, dt))
        best = max([alignment, *others], key=lambda each: each.fitness)
        alignment = registration.align(best.motion)  # from a distant guess, it may have run out of iterations
    ego = _fused(registration, alignment, expected, priors)
    if ego.open_directions == 6 and not guesses:
        return EgoMotion.unknown()
    if disputed := [priors[n][0] for n in ego.rejected_priors if np.isfinite(priors[n][0].sum() + priors[n][1].sum())]:
        # A few vehicles may fill the view. It takes something else to overrule a prior.
        registration = Registration(scan, following, landmarks & ~_foremost_vehicles(scan))
        second = _fused(registration, registration.align(disputed[0]), expected, priors)
        as_good = second.fitness >= registration.align(ego.motion).fitness  # walls alone fit any speed along them
        if as_good and len(second.rejected_priors) < len(ego.rejected_priors) and second.open_directions < 6:
            ego = second
    motion = following.level.T @ ego.motion @ scan.level
    jacobian = _to_vectors(motion) @ rigid.adjoint(following.level.T)
    return replace(ego, motion=motion, covariance=jacobian @ ego.covariance @ jacobian.T)


def _fused(registration: Registration, alignment: Alignment, expected: Prior, priors: Sequence[Prior]) -> EgoMotion:
    """Between the level frames."""
    observed = registration.observed(alignment)
    if observed.shape[1] < 3 or alignment.fitness < MIN_FITNESS:
        observed = observed[:, :0]
    motion, covariance, rejected = fuse(alignment, observed, expected, priors)
    if observed.shape[1] < 6:  # ICP slid along the open directions, and so matched the wrong points
        alignment = registration.align(motion, rigid.adjoint(rigid.invert(motion)) @ observed)
        motion, covariance, rejected = fuse(alignment, observed, expected, priors)
    return EgoMotion(motion, covariance, 6 - observed.shape[1], rejected, alignment.fitness)


def _foremost_vehicles(scan: Scan) -> np.ndarray:
    """V bool: the largest few clusters that could be vehicles."""
    things, chosen = scan.things, scan.things.vehicle_sized.copy()
    chosen[np.argsort(-things.clusters.sizes * chosen)[TRAFFIC:]] = False
    return chosen.take(things.cluster_of)


def _landmarks(scan: Scan, memory: Memory) -> np.ndarray:
    """V bool: what may be taken for the world. That is nothing that could be a person or the robot."""
    lasting = (~scan.things.person_sized).take(scan.things.cluster_of)
    lasting[body.within_reach(scan).rows] = lasting[memory.body.held(scan)] = False
    if memory.ego is None or memory.ego.open_directions:  # people by the walls may be all that there is
        lasting[scan.figures.rows] = False
    return lasting


def _levelled(prior: Prior, scan: Scan, following: Scan) -> Prior:
    """Between the level frames, with the covariance of a step after the motion."""
    motion, covariance = prior
    jacobian = rigid.adjoint(following.level) @ _to_vectors(motion, -1)
    return following.level @ motion @ scan.level.T, jacobian @ covariance @ jacobian.T


def _to_vectors(motion: np.ndarray, sign: int = 1) -> np.ndarray:
    """6×6 from a step after `motion` to the change in its translation and rotation vector, or with -1, back."""
    return rigid.adjoint(rigid.compose(np.eye(3), -sign * motion[:3, 3]))

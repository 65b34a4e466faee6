"""Combining what the sweeps say of the ego-motion with priors and the prediction."""

from collections.abc import Sequence

import numpy as np

from sceneflow_perception.sweep import steps
from sceneflow_perception.sweep.memory import Memory
from sceneflow_perception.sweep.registration import Alignment

Prior = tuple[np.ndarray, np.ndarray]
"""A 4×4 motion and its 6×6 covariance, as in `EgoMotion`."""

SPEED = np.repeat([15.0, 1.0], 3)  # m/s and rad/s (1σ), when nothing is known
ACCELERATION = np.repeat([2.0, 1.0], 3)  # m/s² and rad/s² (1σ)
PRIOR_SLACK = np.repeat([0.01, 0.002], 3)  # metres and radians that a prior may be off beyond what it claims
GATE = 22.5  # χ² with six degrees of freedom, at 99.9 %
CORRELATION = 2.0  # the sectors of a sweep err together, and so count for this many times less
SKEW = 0.002  # radians (1σ) by which an open direction is itself unsure


def expectation(memory: Memory, dt: float) -> Prior:
    """The last ego-motion, kept up. It is as unsure as the last result, and more so by any acceleration since."""
    if memory.ego is None:
        return np.eye(4), np.diag((SPEED * dt) ** 2)
    variances, axes = np.linalg.eigh(memory.ego.covariance)
    sigmas = np.minimum(np.sqrt(np.abs(variances)) / memory.dt, SPEED.max()) * dt
    root = (axes * sigmas) @ axes.T + np.diag(ACCELERATION * dt**2)
    return steps.exp(steps.log(memory.ego.motion) * (dt / memory.dt)), root @ root


def fuse(
    alignment: Alignment, observed: np.ndarray, expected: Prior, priors: Sequence[Prior]
) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    """(motion, covariance, the priors that contradict the sweeps in the 6×K `observed` directions)."""
    metric = np.diag(alignment.scale**2)
    dual = observed.T @ metric
    hessian, scatter = (observed.T @ matrix @ observed for matrix in (alignment.hessian, alignment.scatter))
    measured = dual.T @ hessian @ np.linalg.solve(CORRELATION * scatter, hessian) @ dual  # the sandwich estimator
    # The prediction only speaks where the sweeps are silent.
    silent = np.eye(6) - observed @ dual
    weight = np.zeros((6, 6))
    if len(dual) < 6:
        weight = silent.T @ np.linalg.pinv(silent @ expected[1] @ silent.T, 1e-10, hermitian=True) @ silent
    information, gradient = measured + weight, weight @ steps.difference(expected[0], alignment.motion)
    tolerance, rejected = np.linalg.inv(measured + 1e-4 * metric) + np.diag(PRIOR_SLACK**2), []
    for number, (motion, covariance) in enumerate(priors):
        step = steps.difference(motion, alignment.motion)
        if np.isfinite(motion.sum() + covariance.sum()) and step @ np.linalg.solve(tolerance + covariance, step) < GATE:
            weight = np.linalg.inv(covariance + np.diag((PRIOR_SLACK / 10) ** 2))
            information, gradient = information + weight, gradient + weight @ step
        else:
            rejected.append(number)
    covariance = np.linalg.inv(information)
    leak = SKEW**2 * np.trace(silent @ covariance @ silent.T @ metric) * np.linalg.inv(metric)
    return steps.exp(covariance @ gradient) @ alignment.motion, covariance + leak, tuple(rejected)

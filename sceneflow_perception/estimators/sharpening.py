"""Sharpening what the sweeps found with what a camera's fit finds in its view. Where they disagree, the sweeps win."""

from dataclasses import replace

import numpy as np

from sceneflow_perception import sweep
from sceneflow_perception.estimators.cameras import ImagePair
from sceneflow_perception.estimators.priors import conjugated, retimed
from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.rigid_scene.piecewise.residuals import RANGE_NOISE
from sceneflow_perception.rigid_scene.piecewise.scene import SHARED
from sceneflow_perception.sweep import fusion, steps

GATE = 16.3  # χ² with three degrees of freedom, at 99.9 %
# What a camera's fit leaves out (1σ): m/s, a share of the speed for calibration and a rolling shutter, and a further
# share for each second between the image and the sweep, in which a mover leaves its points' pixels.
UNMODELLED = 0.05, 0.01, 0.5


def sharpen(
    scene: sweep.RigidScene,
    fit: SceneFlow,
    pair: ImagePair,
    moving_speed: float,
    settled: bool,
) -> sweep.RigidScene:
    """The scene, whose arrays it changes. The `fit` is the `pair`'s.

    Until the scene is `settled` by memory, the camera may also find rest, and cast doubt on it.
    """
    assert fit.indices is not None and fit.object_id is not None
    verdicts, labels, objects = scene.verdicts[fit.indices], scene.labels[fit.indices], list(scene.objects)
    to_lidar, share = rigid.invert(pair.extrinsics), UNMODELLED[1] + UNMODELLED[2] * abs(pair.offset)
    velocities, free = rigid.rotate(to_lidar, fit.velocity), ~scene.body[fit.indices]
    speeds = np.linalg.norm(velocities, axis=1)
    if not settled and moving_speed * pair.dt > RANGE_NOISE:  # or one pair cannot tell rest along the line of sight
        at_rest = fit.indices[(verdicts == UNKNOWN) & free & (speeds < moving_speed)]
        scene.verdicts[at_rest], scene.velocities[at_rest] = STATIC, 0
    if not settled:
        doubted = fit.indices[(verdicts == STATIC) & (speeds > moving_speed)]
        scene.verdicts[doubted], scene.velocities[doubted] = UNKNOWN, np.nan
    for seen in fit.objects:
        members = np.flatnonzero((fit.object_id == seen.id) & free)
        owned = members[labels[members] >= 0]
        loose = members[(labels[members] < 0) & ((verdicts[members] == UNKNOWN) | (pair.leads and not settled))]
        rotation = to_lidar[:3, :3]
        sigma = UNMODELLED[0] + share * np.linalg.norm(seen.velocity)
        covariance, rows = rotation @ seen.velocity_covariance @ rotation.T + sigma**2 * np.eye(3), fit.indices[loose]
        if len(owned) > SHARED * len(members):
            label = int(np.bincount(labels[owned]).argmax())
            shared = owned[labels[owned] == label]
            innovation = (velocities[shared] - scene.velocities[fit.indices[shared]]).mean(0)
            objects[label] = _updated(scene, objects[label], innovation, covariance, moving_speed)
            if not fit.moving[members].any():
                continue
            objects[label] = replace(objects[label], rows=np.append(objects[label].rows, rows))
            scene.velocities[rows] = objects[label].velocity
        elif len(loose) > len(members) / 2 and fit.moving[members].any():
            label = len(objects)
            objects.append(sweep.RigidObject(rows, rotation @ seen.velocity, covariance))
            scene.velocities[rows] = velocities[loose]
        else:
            continue
        scene.verdicts[rows], scene.labels[rows] = MOVING, label
    return replace(scene, objects=objects)


def _updated(
    scene: sweep.RigidScene,
    known: sweep.RigidObject,
    innovation: np.ndarray,
    covariance: np.ndarray,
    moving_speed: float,
) -> sweep.RigidObject:
    """A Kalman update of an object's velocity, and of its points'. The camera cannot change its verdict."""
    combined = known.velocity_covariance + covariance
    gain = known.velocity_covariance @ np.linalg.inv(combined)
    at_rest = np.linalg.norm(known.velocity + gain @ innovation) < moving_speed
    if at_rest or innovation @ np.linalg.solve(combined, innovation) > GATE:
        return known
    innovation, covariance = gain @ innovation, known.velocity_covariance - gain @ known.velocity_covariance
    scene.velocities[known.rows] += innovation.astype(np.float32)
    return replace(known, velocity=known.velocity + innovation, velocity_covariance=covariance)


def sharpen_ego(ego: sweep.EgoMotion, fit: SceneFlow, pair: ImagePair, dt: float) -> sweep.EgoMotion:
    """A Kalman update of the motion over `dt` by a camera's fit, unless that camera has had its say as a prior."""
    if fit.ego_covariance is None or pair.leads or ego.open_directions:
        return ego
    motion, covariance = retimed(
        *conjugated(rigid.invert(pair.extrinsics), fit.ego_motion, fit.ego_covariance), dt / pair.dt
    )
    measured, present = steps.log(motion), steps.log(ego.motion)
    calibration = UNMODELLED[1] * np.linalg.norm(measured.reshape(2, 3), axis=1).repeat(3)
    combined, innovation = ego.covariance + covariance + np.diag(calibration**2), measured - present
    if innovation @ np.linalg.solve(combined, innovation) > fusion.GATE:
        return ego
    gain = ego.covariance @ np.linalg.inv(combined)
    return replace(
        ego, motion=steps.exp(present + gain @ innovation), covariance=ego.covariance - gain @ ego.covariance
    )

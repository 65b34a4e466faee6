"""From the scene of a pair of sweeps to the result: at the frames' stamps, and in their axes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sceneflow_perception import sweep
from sceneflow_perception.estimators.cameras import ImagePair
from sceneflow_perception.estimators.keyframe import Keyframe, sweep_interval, triggered
from sceneflow_perception.estimators.priors import conjugated, retimed
from sceneflow_perception.frames import MOVING, STATIC, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.settings.specs import FIRST_CAMERA
from sceneflow_perception.sweep.points import pick
from sceneflow_perception.threads import start
from sceneflow_perception.tracking import Tracked

USUAL_ACCELERATION = np.repeat([1.5, 0.2], 3)  # m/s² and rad/s² (1σ)


def assemble(
    reference: Keyframe,
    following: Keyframe,
    ego: sweep.EgoMotion,
    scene: sweep.RigidScene,
    tracked: Tracked,
    camera: Camera | None,
) -> SceneFlow:
    """The result without its images: for every return or, given a camera, for those in its view."""
    stamps = reference.frame.stamp_ns, following.frame.stamp_ns
    dt, extrinsics = (stamps[1] - stamps[0]) / 1e9, reference.extrinsics
    twist = None if triggered(reference, following, stamps) else reference.twist
    points, placed = reference.points_at(stamps[0], extrinsics, twist), reference.placed(stamps[0], extrinsics, twist)
    assert reference.scan is not None
    rows = reference.scan.returns if camera is None else np.flatnonzero(camera.sees(points))
    motion, covariance = ego.motion, None
    if ego.known:
        motion, covariance = conjugated(
            extrinsics, *retimed(motion, ego.covariance, dt / sweep_interval(reference, following))
        )
        # The sweeps tell the velocity at their own time, and it may have changed by the frames' stamps.
        late = (reference.since_sweep(stamps[0]) + following.since_sweep(stamps[1])) / 2
        covariance = covariance + np.diag((USUAL_ACCELERATION * late * dt) ** 2)
        motion = following.extrinsics @ rigid.invert(extrinsics) @ motion  # a joint between the sensors may have moved
    at_rest = start(lambda: _at_rest(points, rows, motion))
    object_id, objects = tracked.ids.take(rows), tracked.objects
    if camera is not None:
        shown = set(np.unique(object_id).tolist())
        objects = [
            each for each in objects if each.id in shown or camera.sees(rigid.apply(placed, each.centre[None]))[0]
        ]
    verdicts, objects = scene.verdicts.take(rows), [each.transformed(placed) for each in objects]
    restless = (verdicts != STATIC).nonzero()[0]
    steps = rigid.rotate(motion @ extrinsics * dt, scene.velocities.take(rows.take(restless), 0))
    seen, displacement = at_rest.result()
    displacement[restless] = displacement.take(restless, 0) + steps
    return SceneFlow(
        stamp_ns=stamps[0],
        dt=dt,
        optical_flow=None,
        points=seen,
        displacement=displacement,
        moving=verdicts == MOVING,
        moving_mask=None,
        ego_motion=motion,
        ego_covariance=covariance,
        indices=rows,
        object_id=object_id,
        objects=tuple(objects),
    )


def _at_rest(points: np.ndarray, rows: np.ndarray, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(those rows, their displacement by the ego-motion alone)."""
    points = points.copy() if len(rows) == len(points) else pick(points, rows)
    return points, rigid.apply(motion - np.eye(4), points)


def with_images(
    flow: SceneFlow, reference: Keyframe, pairs: Sequence[ImagePair], fits: Sequence[SceneFlow]
) -> SceneFlow:
    """The first camera's flow from the reference frame becomes the result's own."""
    for pair, fit in zip(pairs, fits, strict=True):
        name = pair.stages.name
        if name == FIRST_CAMERA and pair.keyframes[-2] is reference:
            flow = replace(flow, optical_flow=fit.optical_flow, moving_mask=fit.moving_mask)
        else:
            flow = replace(flow, image_flows=(*flow.image_flows, pair.image_flow(fit)))
        named = [replace(each, code=f"{each.code}/{name}", text=f"{name}: {each.text}") for each in fit.problems]
        flow = flow.with_problems(*(fit.problems if name == FIRST_CAMERA else named))
    return flow

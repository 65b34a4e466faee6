"""The tracking stage, for the sweeps and for one camera."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sceneflow_perception import sweep, timers
from sceneflow_perception.compiling import kernel
from sceneflow_perception.estimators.keyframe import Keyframe, sweep_interval
from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN, MovingObject, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import BODY_TO_OPTICAL
from sceneflow_perception.sweep.ground import levelling
from sceneflow_perception.tracking import Detections, Tracked, Tracker

MONOCULAR_RANGE_ERROR = 0.06  # 1σ


@timers.stage("tracking")
def track(
    tracker: Tracker, reference: Keyframe, following: Keyframe, ego: sweep.EgoMotion, scene: sweep.RigidScene
) -> Tracked:
    """The scene's points take their tracks' filtered velocities, and lose a verdict of rest that those rule out."""
    scan = reference.scan
    assert scan is not None
    velocities, covariances = _motions(scene.objects)
    by_point = scan.input, scene.verdicts, scene.labels
    dt = sweep_interval(reference, following)
    found = Detections(scan.stamp_ns, *by_point, velocities, covariances, scan.level, ego.motion, dt)
    tracked = tracker.update(found)
    _add_by_label(scene.velocities, found.rows, scene.labels, tracked.corrections)
    scene.verdicts[tracked.doubted], scene.velocities[tracked.doubted] = UNKNOWN, np.nan
    return tracked


def _motions(movers: Sequence[sweep.RigidObject | MovingObject]) -> tuple[np.ndarray, np.ndarray]:
    """(D×3 velocities, D×3×3 covariances)."""
    velocities = np.array([each.velocity for each in movers]).reshape(-1, 3)
    return velocities, np.array([each.velocity_covariance for each in movers]).reshape(-1, 3, 3)


@kernel
def _add_by_label(velocities: np.ndarray, rows: np.ndarray, labels: np.ndarray, corrections: np.ndarray) -> None:
    for row in rows:
        for axis in range(3):
            velocities[row, axis] += corrections[labels[row], axis]


@timers.stage("tracking")
def with_tracks(flow: SceneFlow, tracker: Tracker) -> SceneFlow:
    """A monocular result, whose ids hold for it alone, with objects that last."""
    points, movers = np.ascontiguousarray(flow.points, np.float32), flow.objects
    label_of = np.full(max((each.id for each in movers), default=0) + 1, -1, np.int32)
    label_of[[each.id for each in movers]] = np.arange(len(movers))
    labels = np.full(len(points), -1, np.int32) if flow.object_id is None else label_of.take(flow.object_id)
    labels[~np.isfinite(points[:, 2])] = -1
    verdicts = np.where(flow.moving, np.uint8(MOVING), np.uint8(STATIC))
    verdicts[np.isnan(flow.displacement[:, 0])] = UNKNOWN
    level = tracker.level
    if movers:
        level = levelling(BODY_TO_OPTICAL[:3, :3].T @ movers[0].rotation[:, 2]) @ rigid.invert(BODY_TO_OPTICAL)
    motions = *_motions(movers), level, flow.ego_motion, flow.dt
    found = Detections(flow.stamp_ns, points, verdicts, labels, *motions, MONOCULAR_RANGE_ERROR, filtered=True)
    tracked = tracker.update(found)
    return replace(flow, object_id=tracked.ids, objects=tuple(tracked.objects))

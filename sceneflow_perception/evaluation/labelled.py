"""A result's errors against ground truth."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sceneflow_perception.evaluation.metrics import Tally, displacement_metrics, end_point_error, flow_metrics, nearest
from sceneflow_perception.evaluation.scorecard import Column, Table
from sceneflow_perception.frames import SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.geometry.visibility import visible_to_camera

_RANGES = tuple(pairwise((0, 15, 30, 50, np.inf)))  # metres from the camera
_SAME_POINT = 0.3  # metres; deskewing shifts a point a little


def _range_column(near: float, far: float) -> Column:
    if np.isinf(far):
        return Column(f"epe3d_over_{near}m", f"over {near} m", "m")
    return Column(f"epe3d_{near}_{far}m", f"{near}-{far} m", "m")


EPE3D, EPE3D_MOVING = Column("epe3d", "EPE3D", "m"), Column("epe3d_moving", "EPE3D moving", "m")
EGO_ERROR = Column("ego_translation_error", "Ego-motion error", "m")
TABLES = [
    Table(
        "Scene flow",
        (
            EPE3D,
            EPE3D_MOVING,
            Column("epe3d_static", "EPE3D static", "m"),
            Column("acc05", "ACC.05", "%", True),
            Column("coverage", "Estimated", "%", True),
            Column("coverage_moving", "Of movers", "%", True),
        ),
        "Mean error of the displacement. Every row counts the same points: the labelled ones that have an estimate.",
    ),
    Table("EPE3D by range", tuple(_range_column(*band) for band in _RANGES)),
    Table(
        "Moving or static",
        (
            *(Column(f"moving_{name.lower()}", name, "0-1", True) for name in ("Precision", "Recall", "F1")),
            Column("moving_false_alarms", "Static found moving", "%"),
        ),
        "Over all labelled points. One whose motion is unknown counts as not found moving.",
    ),
    Table(
        "Ego-motion",
        (
            EGO_ERROR._replace(heading="Translation error"),
            Column("ego_rotation_error", "Rotation error", "°"),
            Column("ego_coverage", "Estimated", "%", True),
        ),
        "From one frame to the next.",
    ),
    Table(
        "Image",
        (Column("epe2d", "EPE2D", "px"), Column("fl", "Fl", "%"), Column("depth_error", "Depth error", "%")),
        "Optical flow over the whole image; Fl is the share of it that is off by more than 3 px and 5 %.",
    ),
]


class LabelledPrediction(NamedTuple):
    """What one method says about the labelled points."""

    displacement: np.ndarray
    moving: np.ndarray
    ego_motion: np.ndarray
    optical_flow: np.ndarray
    depth: np.ndarray | None = None


def labelled_points(camera: Camera, flow: SceneFlow, truth: SceneFlow) -> np.ndarray:
    """Indices of the truth's points that a result answers for. One camera knows only what it sees."""
    indices = np.flatnonzero(camera.sees(truth.points))
    if flow.depth is not None:
        indices = indices[visible_to_camera(camera, truth.points[indices])]
    return indices[np.isfinite(truth.displacement[indices]).all(1)]


def predict_at(camera: Camera, flow: SceneFlow, points: np.ndarray) -> LabelledPrediction:
    """A result at N×3 true points: that of the same LiDAR point or, for one camera, of the nearest pixel it gives."""
    displacement, moving = np.full_like(points, np.nan), np.zeros(len(points), bool)
    depth = None if flow.depth is None else np.full(len(points), np.nan)
    seen = np.flatnonzero(camera.sees(flow.points))
    if len(seen) and len(points):
        given, asked, reach = flow.points[seen], points, _SAME_POINT
        if depth is not None:
            given, asked = camera.project(given), camera.project(points)
            reach = float(np.median(nearest(given, given, min(2, len(given)))[0][:, -1]))  # the grid's step
        distances, indices = nearest(given, asked)
        found = distances[:, 0] <= reach
        partners = seen[indices[found, 0]]
        displacement[found] = flow.displacement[partners]
        moving[found] = flow.moving[partners] & np.isfinite(flow.velocity[partners]).all(1)
        if depth is not None:
            depth[found] = flow.points[partners, 2]
    return LabelledPrediction(displacement, moving, flow.ego_motion, flow.optical_flow, depth)


def labelled_metrics(prediction: LabelledPrediction, truth: SceneFlow, counted: np.ndarray) -> Tally:
    """`truth` holds the labelled points only, and the N bool `counted` says which of them enter the errors."""
    displacement = np.where(counted[:, None], prediction.displacement, np.nan)
    tally = displacement_metrics(displacement, truth.displacement)
    error, distance = end_point_error(displacement, truth.displacement), np.linalg.norm(truth.points, axis=1)
    tally.add("epe3d_moving", error[truth.moving])
    tally.add("epe3d_static", error[~truth.moving])
    for near, far in _RANGES:
        tally.add(_range_column(near, far).key, error[(distance >= near) & (distance < far)])
    hits = (prediction.moving & truth.moving).astype(np.float32)
    tally.add("moving_precision", hits[prediction.moving])
    tally.add("moving_recall", hits[truth.moving])
    tally.add("moving_f1", np.concatenate([hits[prediction.moving], hits[truth.moving]]))  # 2 TP / (2 TP + FP + FN)
    tally.add("moving_false_alarms", prediction.moving[~truth.moving])
    mismatch = rigid.invert(truth.ego_motion) @ prediction.ego_motion
    if np.isfinite(mismatch).all():
        tally.add("ego_translation_error", np.linalg.norm(mismatch[:3, 3]))
        tally.add("ego_rotation_error", np.degrees(np.linalg.norm(rigid.rotation_vector(mismatch))))
    if prediction.optical_flow.shape == truth.optical_flow.shape:
        tally.merge(flow_metrics(prediction.optical_flow, truth.optical_flow))
    if prediction.depth is not None:
        tally.add("depth_error", 100 * np.abs(prediction.depth / truth.points[:, 2] - 1))
    return tally

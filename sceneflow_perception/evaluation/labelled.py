"""A result's errors against ground truth."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sceneflow_perception.evaluation.metrics import (
    Tally,
    end_point_error,
    error_metrics,
    finite,
    flow_metrics,
    length,
    nearest,
)
from sceneflow_perception.evaluation.scorecard import Column, Table
from sceneflow_perception.frames import SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.geometry.visibility import visible_to_camera
from sceneflow_perception.stream.result import Result

_RANGES = tuple(pairwise((0, 15, 30, 50, np.inf)))  # metres from the camera, or from the LiDAR without one
_SAME_POINT = 0.3  # metres; deskewing shifts a point a little
_IN_VIEW_SHARE = 0.99  # rounding in a bag takes a few of a view's points over its edge


def _range_column(near: float, far: float) -> Column:
    if np.isinf(far):
        return Column(f"epe3d_over_{near}m", f"over {near} m", "m")
    return Column(f"epe3d_{near}_{far}m", f"{near}-{far} m", "m")


EPE3D, EPE3D_MOVING = Column("epe3d", "EPE3D", "m"), Column("epe3d_moving", "EPE3D moving", "m")
EGO_ERROR = Column("ego_translation_error", "Ego-motion error", "m")
IN_VIEW = "_in_view"  # ends the keys of a whole sweep's figures for the camera's part of it
_EPE3D_STATIC = Column("epe3d_static", "EPE3D static", "m")
_COVERAGE = Column("coverage", "Estimated", "%", True), Column("coverage_moving", "Of movers", "%", True)
TABLES = [
    Table(
        "Scene flow",
        (
            EPE3D,
            EPE3D_MOVING,
            _EPE3D_STATIC,
            Column("acc05", "ACC.05", "%", True),
            *_COVERAGE,
        ),
        "Mean error of the displacement. Every row counts the same points: the labelled ones that have an estimate.",
    ),
    Table(
        "In the camera's view",
        tuple(
            column._replace(key=column.key + IN_VIEW)
            for column in (
                EPE3D,
                EPE3D_MOVING,
                _EPE3D_STATIC,
                *_COVERAGE,
                Column("moving_f1", "Moving F1", "0-1", True),
            )
        ),
        "The part of the whole sweep that compares with a result of one camera's view.",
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
        (
            Column("epe2d", "EPE2D", "px"),
            Column("acc1px", "ACC1px", "%", True),
            Column("fl", "Fl", "%"),
            Column("depth_error", "Depth error", "%"),
        ),
        "Optical flow over the whole image; Fl is the share of it that is off by more than 3 px and 5 %.",
    ),
]


class LabelledPrediction(NamedTuple):
    """What one method says about the labelled points."""

    displacement: np.ndarray
    moving: np.ndarray
    ego_motion: np.ndarray
    optical_flow: np.ndarray | None
    depth: np.ndarray | None = None


def covering_camera(result: Result) -> Camera | None:
    """The camera whose view is all that a result covers. None for a whole sweep."""
    camera, points = result.camera, result.flow.points
    if camera is None or result.flow.depth is not None:
        return camera
    return camera if np.count_nonzero(camera.sees(points)) >= _IN_VIEW_SHARE * len(points) else None


def labelled_points(camera: Camera | None, flow: SceneFlow, truth: SceneFlow) -> np.ndarray:
    """Rows of the truth that a result answers for, given its `covering_camera`. One camera knows only what it sees."""
    rows = np.arange(len(truth.points)) if camera is None else np.flatnonzero(camera.sees(truth.points))
    if camera is not None and flow.depth is not None:
        rows = rows[visible_to_camera(camera, truth.points[rows])]
    return rows[finite(truth.displacement)[rows]]


def predict_at(camera: Camera | None, flow: SceneFlow, truth: SceneFlow, rows: np.ndarray) -> LabelledPrediction:
    """A result at some of the truth's rows: that of the same LiDAR point or, for one camera, of its nearest pixel."""
    by_row = _partners_by_row(flow, truth) if flow.depth is None else None
    partners = nearest_partners(camera, flow, truth.points[rows]) if by_row is None else by_row[rows]
    # Where there is no partner, -1 takes what is appended.
    displacement = np.append(flow.displacement, np.full((1, 3), np.nan, np.float32), 0).take(partners, 0)
    moving = np.append(flow.moving & np.isfinite(flow.velocity[:, 0]), False)[partners]
    depth = None if flow.depth is None else np.append(flow.points[:, 2], np.nan)[partners]
    return LabelledPrediction(displacement, moving, flow.ego_motion, flow.optical_flow, depth)


def _partners_by_row(flow: SceneFlow, truth: SceneFlow) -> np.ndarray | None:
    """For each true point its row in the result, if the truth holds the sweep in its order.

    Position would not do for a fast mover in a timed sweep, which is measured up to metres from its place at the stamp.
    """
    rows = np.arange(len(flow.points)) if flow.indices is None else flow.indices
    fits = len(rows) == len(truth.points) if flow.indices is None else rows.max(initial=0) < len(truth.points)
    if not (len(rows) and fits and np.median(end_point_error(flow.points, truth.points.take(rows, 0))) < _SAME_POINT):
        return None
    partners = np.full(len(truth.points), -1)
    partners[rows] = np.arange(len(rows))
    return partners


def nearest_partners(camera: Camera | None, flow: SceneFlow, points: np.ndarray) -> np.ndarray:
    """For N×3 points their rows in the result, or -1."""
    rows = np.flatnonzero(finite(flow.points) if camera is None else camera.sees(flow.points))
    if not (len(rows) and len(points)):
        return np.full(len(points), -1)
    given, reach = flow.points[rows], _SAME_POINT
    if camera is not None and flow.depth is not None:
        given, points = camera.project(given), camera.project(points)
        reach = float(np.median(nearest(given, given, min(2, len(given)))[0][:, -1]))  # the grid's step
    distances, indices = nearest(given, points, reach=1.01 * reach)
    return np.where(distances[:, 0] <= reach, rows.take(indices[:, 0], mode="clip"), -1)


def labelled_metrics(prediction: LabelledPrediction, truth: SceneFlow, counted: np.ndarray) -> Tally:
    """`truth` holds the labelled points only, and the N bool `counted` says which of them enter the errors."""
    error, distance = (
        np.where(counted, end_point_error(prediction.displacement, truth.displacement), np.nan),
        length(truth.points),
    )
    tally = error_metrics(error)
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
    flow, true_flow = prediction.optical_flow, truth.optical_flow
    if flow is not None and true_flow is not None and flow.shape == true_flow.shape:
        tally.merge(flow_metrics(flow, true_flow))
    if prediction.depth is not None:
        tally.add("depth_error", 100 * np.abs(prediction.depth / truth.points[:, 2] - 1))
    return tally

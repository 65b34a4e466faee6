"""Bucket normalised EPE (Khatri et al., 2024), as Argoverse 2's scene flow leaderboard computes it.

A flow here is N×3 metres from one sweep to the next without the ego-motion, in the axes of the vehicle at the first.
"""

from typing import NamedTuple

import numpy as np

from sceneflow_perception.evaluation.metrics import end_point_error
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io.av2_log import Av2Log
from sceneflow_perception.io.boxes import PointIndex

CLASSES = {
    "background": "",
    "car": "REGULAR_VEHICLE",
    "other_vehicles": "BOX_TRUCK LARGE_VEHICLE RAILED_VEHICLE TRUCK TRUCK_CAB VEHICULAR_TRAILER ARTICULATED_BUS BUS "
    "SCHOOL_BUS",
    "pedestrian": "PEDESTRIAN STROLLER WHEELCHAIR OFFICIAL_SIGNALER",
    "wheeled_vru": "BICYCLE BICYCLIST MOTORCYCLE MOTORCYCLIST WHEELED_DEVICE WHEELED_RIDER",
}
_CLASS_OF = {category: index for index, names in enumerate(CLASSES.values()) for category in names.split()}
_BUCKET_STARTS = np.linspace(0, 2, 51)  # metres a sweep; the first bucket is static, and the last has no end
_BOX_MARGIN = np.array([0.1, 0.1, 0])
_REGION = np.array([35, 35, 2.5])  # metres either way from the vehicle at the next sweep
_GROUND = 0.4  # metres above the map


class Av2Truth(NamedTuple):
    flow: np.ndarray
    classes: np.ndarray
    """N places in CLASSES; -1 for a point that does not count."""


def true_flow(log: Av2Log, points: np.ndarray, stamp: int, next_stamp: int) -> Av2Truth:
    """Where boxes overlap, the later one in the file holds."""
    ego_motion = rigid.invert(log.poses[next_stamp]) @ log.poses[stamp]
    flow, classes = np.zeros_like(points), np.zeros(len(points), int)
    in_city = rigid.apply(log.poses[stamp], points)
    counted = (np.abs(rigid.apply(ego_motion, points)) < _REGION).all(1)
    counted &= ~(in_city[:, 2] - log.ground_height(in_city) <= _GROUND)
    index = PointIndex(points)
    for track, box in log.boxes[stamp].items():
        rows = index.rows(box, _BOX_MARGIN)
        classes[rows] = _CLASS_OF.get(box.kind, -1)
        if later := log.boxes[next_stamp].get(track):
            motion = rigid.invert(ego_motion) @ later.pose @ rigid.invert(box.pose)
            flow[rows] = rigid.apply(motion, points[rows]) - points[rows]
        else:
            counted[rows] = False
    return Av2Truth(flow, np.where(counted, classes, -1))


def bucket_sums(flow: np.ndarray, truth: Av2Truth) -> np.ndarray:
    """classes×buckets×3: the points' count, errors and true speeds. Those of several sweeps add up."""
    counted = truth.classes >= 0
    speed, error = np.linalg.norm(truth.flow[counted], axis=1), end_point_error(flow, truth.flow)[counted]
    sums = np.zeros((len(CLASSES), len(_BUCKET_STARTS), 3))
    buckets = np.searchsorted(_BUCKET_STARTS, speed, "right") - 1
    np.add.at(sums, (truth.classes[counted], buckets), np.stack([np.ones_like(speed), error, speed], 1))
    return sums


def bucketed_epe(sums: np.ndarray) -> dict[str, float]:
    """`static_epe` and `dynamic_error` for each class, and their means over the classes that have them."""
    count, error, speed = np.moveaxis(sums, -1, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        measures = {
            "dynamic_error": np.ma.masked_invalid(error[:, 1:] / speed[:, 1:]).mean(1),
            "static_epe": np.ma.masked_invalid(error[:, 0] / count[:, 0]),
        }
    figures = {}
    for key, values in measures.items():
        figures[key] = float(values.mean()) if values.count() else np.nan
        figures |= {f"{key}_{name}": float(value) for name, value in zip(CLASSES, values.filled(np.nan), strict=True)}
    return figures

"""Metric scale, which one camera cannot see: from odometry or from the camera's height above the ground."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.problems import Problem

# Values of `SceneFlow.scale_source`.
ODOMETRY, CAMERA_HEIGHT, LEARNED, NO_SCALE = "odometry", "camera height", "learned prior", "none"

MIN_TRAVEL = 0.002  # metres between frames; less is standing still
CLEAR_TRAVEL = 0.05  # metres between frames that no working odometry would miss
MAX_HEADING_GAP = np.radians(45)  # generous, because odometry without TF takes the camera to look straight ahead
MAX_ROTATION_GAP = np.radians(3)
MAX_SCALE_RATIO = 1.3

CONTRADICTS_ODOMETRY = Problem(
    "contradicts_odometry",
    "the images contradict the odometry: a vehicle fills the view, or the odometry or its TF is wrong",
)
SCALES_DIFFER = Problem(
    "scales_differ", "odometry and camera_height give scales over 30 % apart, and odometry was used; check both"
)


@dataclass(frozen=True)
class Scale:
    factor: float
    """Metres per unit of the reconstruction."""
    source: str
    problems: tuple[Problem, ...] = ()


def travel(motion: np.ndarray) -> float:
    return float(np.linalg.norm(motion[:3, 3]))


def agrees(seen: np.ndarray, odometry: np.ndarray) -> bool:
    """Whether a motion of unknown scale has the direction and rotation of the odometry's."""
    if travel(odometry) < MIN_TRAVEL:
        return False
    rotation_gap = np.linalg.norm(rigid.rotation_vector(seen)) - np.linalg.norm(rigid.rotation_vector(odometry))
    aligned = seen[:3, 3] @ odometry[:3, 3] > np.cos(MAX_HEADING_GAP) * travel(seen) * travel(odometry)
    return abs(rotation_gap) < MAX_ROTATION_GAP and aligned


def choose_scale(seen: np.ndarray, odometry: np.ndarray | None, by_height: float | None) -> Scale | None:
    """The scale of a reconstruction whose ego-motion is `seen`, and which the camera's height scales `by_height`.

    Odometry comes first, because it does not depend on the shape of the road.
    """
    if odometry is not None and agrees(seen, odometry):
        factor = travel(odometry) / travel(seen)
        differ = by_height is not None and max(factor / by_height, by_height / factor) > MAX_SCALE_RATIO
        return Scale(factor, ODOMETRY, (SCALES_DIFFER,) if differ else ())
    if by_height is None:
        return None
    contradicted = odometry is not None and by_height * travel(seen) > CLEAR_TRAVEL
    return Scale(by_height, CAMERA_HEIGHT, (CONTRADICTS_ODOMETRY,) if contradicted else ())

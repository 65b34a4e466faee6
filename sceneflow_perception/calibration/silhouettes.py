"""Where beams leave a surface for something well behind it, the image has an edge (Levinson and Thrun, 2013).

Tracks fix a rotation about the LiDAR's axis worst of all, and these edges fix it best.
"""

from typing import NamedTuple

import cv2
import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera

BEAM, NEIGHBOUR = 0.006, 0.008  # radians: the height of a row of points, and the widest step along it
JUMP, ROUGH, SMOOTH = 0.2, 0.1, 0.04  # steps in the logarithm of the range
ANGLES = np.radians(np.linspace(-1.5, 1.5, 61))
BLUR = 0.0015  # radians
EDGE_NOISE = 5.0  # grey levels, through Sobel's kernel
MIN_PEAK, CLEAR_PEAK = 2.5, 5.0  # σ above chance
NOISE = np.radians(0.1)  # of a clear peak


class EdgeFit(NamedTuple):
    """The step after the pose, a translation and a rotation vector, has this `angle` as its product with `row`."""

    row: np.ndarray
    angle: float
    sigma: float


NO_EDGES = EdgeFit(np.zeros(6), 0.0, 1.0)


def fit_edges(camera: Camera, image: np.ndarray, points: np.ndarray, pose: np.ndarray) -> EdgeFit:
    """Slide the silhouettes of N×3 points along their beams, over a grey image. `pose` takes them to its camera."""
    places = rigid.apply(pose, _silhouettes(points, pose[2, :3]))
    sideways = np.cross(pose[:3, 2], places - pose[:3, 3])
    paths = camera.project(places[:, None] + ANGLES[:, None] * sideways[:, None]).astype(np.float32)
    inside = camera.contains(paths).all(1)
    if not inside.any():
        return NO_EDGES
    places, sideways, paths = places[inside], sideways[inside], paths[inside]
    across, down = np.abs(paths[:, -1] - paths[:, 0]).sum(0)
    edges = np.abs(cv2.Sobel(image, cv2.CV_32F, int(across >= down), int(across < down)))
    strengths = cv2.remap(cv2.GaussianBlur(edges, (0, 0), BLUR * camera.fx), paths, None, cv2.INTER_LINEAR)  # type: ignore[call-overload]
    scores = (strengths - strengths.mean(1, keepdims=True)) / (strengths.std(1, keepdims=True) + EDGE_NOISE)
    profile = scores.sum(0) / np.sqrt(len(scores))
    if (peak := profile[best := profile.argmax()]) < MIN_PEAK or best in (0, len(ANGLES) - 1):
        return NO_EDGES
    along = sideways / np.square(sideways).sum(1, keepdims=True)
    row = np.average(np.hstack([along, np.cross(places, along)]), 0, scores[:, best].clip(0))
    return EdgeFit(row, float(ANGLES[best]), NOISE * max(1.0, CLEAR_PEAK / peak) ** 2)


def _silhouettes(points: np.ndarray, forward: np.ndarray) -> np.ndarray:
    """M×3 at the nearer range, half way between the two returns. Azimuths count from `forward`."""
    x, y, z = points.T
    reach = np.hypot(x, y)
    azimuth = np.arctan2(y * forward[0] - x * forward[1], x * forward[0] + y * forward[1])
    keys = 8.0 * np.floor(np.arctan2(z, reach) / BEAM).astype(np.float64) + azimuth
    order = np.argsort(keys)
    ranges = np.hypot(reach, z)[order] + 1e-3
    steps = np.where(np.diff(keys[order]) < NEIGHBOUR, np.abs(np.diff(np.log(ranges))), np.nan)
    at = np.flatnonzero(steps[2:-2] > JUMP) + 2
    before, after = np.maximum(steps[at - 2], steps[at - 1]), np.maximum(steps[at + 1], steps[at + 2])
    at = at[((before < SMOOTH) & (steps[at + 1] < ROUGH)) | ((after < SMOOTH) & (steps[at - 1] < ROUGH))]
    directions = sum(points[order[each]] / ranges[each, None] for each in (at, at + 1)) / 2
    return directions * np.minimum(ranges[at], ranges[at + 1])[:, None]

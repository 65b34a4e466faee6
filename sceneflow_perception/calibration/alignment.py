"""What one pair of images says of the camera's motion, and of its pose in the sweep.

Tracks must run along their epipolar lines, which fixes the motion. How far they run gives each an inverse depth, which
must be that of the LiDAR's surface there, and that fixes the pose. A step is 12 numbers: the translation and rotation
vector that follow the motion, and then those that follow the pose.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from sceneflow_perception.calibration.sighting import Sighting
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import MIN_DEPTH
from sceneflow_perception.monocular.tracks import Tracks

TRACK_NOISE, TRACK_SHARE = 0.15, 0.01  # 1σ: pixels, and a share of the flow, as patches deform
DEPTH_NOISE = 0.01  # share of the depth
MAX_ROUGHNESS = 0.03  # share of the depth; more is foliage or a silhouette
POINTS_PER_CELL, MIN_POINTS = 8, 8
INLIER, OUTLIER_SPREAD = 3.0, 10.0  # σ
SLACKS = 4.0, 2.0, 1.0, 0.5, 0.2, 0.0  # pixels that widen the robust kernel, in each round
_MAX_POINTS, _MAX_CELLS = 16_000, 300  # the cells are those of one side


@dataclass(frozen=True, eq=False)
class Alignment:
    motion: np.ndarray
    """4×4 from the reference camera to the next."""
    pose: np.ndarray
    """4×4 from the sweep to the reference camera."""
    hessian: np.ndarray
    gradient: np.ndarray
    """These two are of the tracks' negative log-likelihood, by a step from here."""
    surfaces: int
    """How many tracks have one."""
    inliers: int
    """How many of those fit."""
    evidence: float
    """The log-likelihood of the tracks and of the steps taken, over that of tracks which are all outliers."""

    @property
    def share(self) -> float:
        return self.inliers / max(self.surfaces, 1)


def align(sighting: Sighting, motion: np.ndarray, pose: np.ndarray, covariance: np.ndarray) -> Alignment:
    """Gauss-Newton from a motion and a pose with that 12×12 covariance."""
    tracks, prior, total = sighting.tracks, np.linalg.inv(covariance), np.zeros(12)
    flow = np.linalg.norm(tracks.next_rays - tracks.rays, axis=1)
    noise = np.hypot(TRACK_NOISE * sighting.magnification / tracks.focal, TRACK_SHARE * flow)
    points, upward = near_view(sighting, pose), tracks.rays @ pose[:3, :3] @ sighting.up > 0
    points = points[:: len(points) // _MAX_POINTS | 1]  # an odd stride visits every beam
    for slack in SLACKS:
        planes, roughness = _planes(tracks.rays, rigid.apply(pose, points))
        residuals, jacobian, parallax = _linearised(tracks, motion, planes)
        variances = noise**2 + np.outer([0, 1], parallax**2 * (DEPTH_NOISE**2 + roughness**2))
        bare, step = np.isnan(roughness), np.zeros(12)
        residuals[1, bare], variances[:, bare], jacobian[1, bare] = 0, noise[bare] ** 2, 0
        jacobian[1, roughness > MAX_ROUGHNESS] = 0  # it still tells which tracks are wrong
        usable = upward | ~bare  # below the horizon, what has no returns moves or belongs to the vehicle
        rows, widened = jacobian.reshape(-1, 12), variances + (slack / tracks.focal) ** 2
        for _ in range(3):
            misfits = ((residuals + jacobian @ step) ** 2 / widened).sum(0)
            weights = (usable / widened / (1 + misfits / INLIER**2) ** 2).ravel()
            hessian, gradient = (rows.T * weights) @ rows, (weights * residuals.ravel()) @ rows
            step = -np.linalg.solve(hessian + prior, gradient + prior @ total)
        motion, pose, total = stepped(motion, step[:6]), stepped(pose, step[6:]), total + step
    misfits = (residuals + jacobian @ step) ** 2 / variances
    odds = np.exp(-misfits / 2) * (OUTLIER_SPREAD * noise + flow * np.array([[0], [0.5]])) / np.sqrt(variances)
    evidence = np.log((1 + odds[0] * np.where(bare, usable, odds[1])) / 2).sum() - total @ prior @ total / 2
    counts = int((~bare).sum()), int((~bare & (misfits.max(0) < INLIER**2)).sum())
    return Alignment(motion, pose, hessian, gradient + hessian @ step, *counts, float(evidence))


def stepped(transform: np.ndarray, step: np.ndarray) -> np.ndarray:
    return rigid.from_vectors(step[3:], step[:3]) @ transform


def near_view(sighting: Sighting, pose: np.ndarray) -> np.ndarray:
    """The points that a small change of the pose can bring among the tracks."""
    (x, y, z), rays = rigid.apply(pose, sighting.points).T, sighting.tracks.rays
    low, high = rays.min(0) - 0.1, rays.max(0) + 0.1
    rows = np.flatnonzero((x > low[0] * z) & (x < high[0] * z) & (y > low[1] * z) & (y < high[1] * z))
    return sighting.points.take(rows, 0)


def _planes(rays: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each ray, the surface around it: (N×3 whose product with the ray is the inverse depth, its roughness).

    Both are NaN where the points are few or not flat. They are binned by direction, and 3×3 cells make a surface.
    """
    planes, roughness = np.full(rays.shape, np.nan), np.full(len(rays), np.nan)
    ahead = np.compress(points[:, 2] > MIN_DEPTH, points, axis=0).T.astype(np.float64)
    if ahead.shape[1] < MIN_POINTS:
        return planes, roughness
    inverse = 1 / ahead[2]
    x, y = ahead[:2] * inverse
    size = max(
        np.sqrt(12 * x.std() * y.std() * POINTS_PER_CELL / len(x)),
        np.ptp(rays[:, :2], axis=0).max() / _MAX_CELLS,
        0.004,
    )
    low = rays[:, :2].min(0) - 2 * size
    column, row = ((rays[:, :2] - low) / size).astype(np.intp).T
    width, height = column.max() + 3, row.max() + 3
    cells = ((y - low[1]) / size).clip(0, height - 1).astype(np.intp) * width
    cells += ((x - low[0]) / size).clip(0, width - 1).astype(np.intp)
    terms = None, x, y, inverse, x * x, x * y, y * y, x * inverse, y * inverse, inverse * inverse
    sums = np.stack([np.bincount(cells, term, width * height) for term in terms], 1).reshape(height, width, -1)
    count, *moments = cv2.boxFilter(sums, -1, (3, 3), normalize=False)[row, column].T
    with np.errstate(divide="ignore", invalid="ignore"):
        x, y, w, xx, xy, yy, xw, yw, ww = np.array(moments) / count
        xx, xy, yy, xw, yw, ww = xx - x * x, xy - x * y, yy - y * y, xw - x * w, yw - y * w, ww - w * w
        spread = xx * yy - xy * xy
        across, down = (xw * yy - yw * xy) / spread, (yw * xx - xw * xy) / spread
        fitted = np.stack([across, down, w - across * x - down * y], 1)
        rough = np.sqrt(np.abs(ww - across * xw - down * yw)) / w
    flat = (count >= MIN_POINTS) & (spread > (size / 3) ** 4)
    planes[flat], roughness[flat] = fitted[flat], rough[flat]
    return planes, roughness


def _linearised(tracks: Tracks, motion: np.ndarray, planes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(2N residuals across the epipolar lines and along them, their 2N×12 Jacobian, the N expected parallaxes)."""
    rays, seen, translation = tracks.rays, tracks.next_rays[:, :2], motion[:3, 3]
    rotated = rigid.rotate(motion, rays)
    along = translation[:2] - seen * translation[2]  # a point's image moves this way as its inverse depth grows
    length = np.linalg.norm(along, axis=1) + 1e-9
    along = along / length[:, None]
    inverse_depth = ((seen * rotated[:, 2:] - rotated[:, :2]) * along).sum(1) / length
    ends = rotated + inverse_depth.clip(0, 1 / MIN_DEPTH)[:, None] * translation
    expected = (planes * rays).sum(1)
    jacobian, residuals = np.zeros((2, len(rays), 12)), np.empty((2, len(rays)))
    depth = np.maximum(ends[:, 2], 0.2)
    for k, (axis, inverse) in enumerate(((along[:, ::-1] * [-1, 1], inverse_depth.clip(0, None)), (along, expected))):
        normal = np.column_stack([axis, -(axis * seen).sum(1)]) / depth[:, None]
        residuals[k] = (normal * (rotated + inverse[:, None] * translation)).sum(1)
        measured = inverse_depth.clip(0, 1 / MIN_DEPTH)[:, None]
        jacobian[k, :, :3], jacobian[k, :, 3:6] = normal * measured, np.cross(ends, normal)
    rate = length / depth
    jacobian[1, :, 6:] = -rate[:, None] * np.hstack([planes * expected[:, None], np.cross(rays, planes)])
    return residuals, jacobian, rate * expected

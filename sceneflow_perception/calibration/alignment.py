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
from sceneflow_perception.geometry.camera import MIN_DEPTH, Camera
from sceneflow_perception.geometry.visibility import rows_in_view
from sceneflow_perception.monocular.tracks import Tracks

TRACK_NOISE, TRACK_SHARE = 0.15, 0.015  # 1σ: pixels, and a share of the flow, as patches deform
DEPTH_NOISE = 0.01  # share of the depth
MAX_ROUGHNESS = 0.03  # share of the depth; more is foliage or a silhouette
POINTS_PER_CELL, MIN_POINTS = 12, 8
INLIER, OUTLIER_SPREAD = 3.0, 10.0  # σ
SLACKS = 4.0, 2.0, 1.0, 0.5, 0.2, 0.0  # pixels that widen the robust kernel, in each round
MARGIN = 0.1  # radians around the tracks
STALE = 0.08  # metres that the camera may be moved, before the surfaces are binned anew
_MAX_POINTS, _MAX_CELLS = 12_000, 300  # the cells are those of one side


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
    upward, surfaces = tracks.rays @ pose[:3, :3] @ sighting.up > 0, None
    points = near_view(sighting, pose, _MAX_POINTS)
    for slack in SLACKS:
        if surfaces is None or np.linalg.norm((pose @ surfaces.to_sweep)[:3, 3]) > STALE:
            surfaces = _Surfaces(tracks.rays, points, pose)
        planes, roughness = surfaces.along(tracks.rays, pose)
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


def near_view(sighting: Sighting, pose: np.ndarray, most: int = 10**9) -> np.ndarray:
    """The points that a small change of the pose can bring among the tracks, thinned to about the `most`."""
    low, high = sighting.tracks.rays.min(0) - MARGIN, sighting.tracks.rays.max(0) + MARGIN
    around = Camera(1, 1, *(1 / (high - low)[:2]), *(-low[:2] / (high - low)[:2] - 0.5))  # one pixel holds them all

    def among(stride: int) -> np.ndarray:
        points = sighting.points.take(np.arange(0, len(sighting.points), stride), 0) if stride > 1 else sighting.points
        return points.take(rows_in_view(around, rigid.apply(pose, points)), 0)

    return among(len(among(31)) * 31 // most | 1)  # an odd stride visits every beam


class _Surfaces:
    """Points binned by their direction from one pose of the camera. Each 3×3 cells make a surface."""

    def __init__(self, rays: np.ndarray, points: np.ndarray, pose: np.ndarray) -> None:
        self.to_sweep, points = rigid.invert(pose), rigid.apply(pose, points)
        ahead = points.take(np.flatnonzero(points[:, 2] > MIN_DEPTH), 0)
        inverse = 1 / ahead[:, 2].astype(np.float64)
        x, y = ahead[:, 0] * inverse, ahead[:, 1] * inverse
        area = 12 * x.std() * y.std() / len(x) if len(x) else 1.0  # for each point
        self._low, extent = rays[:, :2].min(0) - MARGIN, np.ptp(rays[:, :2], axis=0) + 2 * MARGIN
        self._size = size = max(np.sqrt(area * POINTS_PER_CELL), extent.max() / _MAX_CELLS, 0.004)
        self._shape = width, height = (extent / size).astype(int) + 1
        cells = self._cells(x, y)
        terms = None, x, y, inverse, x * x, x * y, y * y, x * inverse, y * inverse, inverse * inverse
        sums = np.stack([np.bincount(cells, term, width * height) for term in terms], 1).astype(np.float64)
        summed = cv2.boxFilter(sums.reshape(height, width, -1), -1, (3, 3), normalize=False)
        count, *moments = summed.reshape(width * height, -1).T
        with np.errstate(divide="ignore", invalid="ignore"):
            x, y, w, xx, xy, yy, xw, yw, ww = np.array(moments) / count
            xx, xy, yy, xw, yw, ww = xx - x * x, xy - x * y, yy - y * y, xw - x * w, yw - y * w, ww - w * w
            spread = xx * yy - xy * xy
            across, down = (xw * yy - yw * xy) / spread, (yw * xx - xw * xy) / spread
            roughness = np.sqrt(np.abs(ww - across * xw - down * yw)) / w
            self._table = np.stack([across, down, w - across * x - down * y, roughness], 1)
        self._table[~((count >= MIN_POINTS) & (spread > (size / 3) ** 4))] = np.nan

    def along(self, rays: np.ndarray, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each ray from a nearby pose: (N×3 whose product with it is the inverse depth, the surface's roughness).

        Both are NaN where the points are few or not flat.
        """
        step = pose @ self.to_sweep
        x, y, z = (rays @ step[:3, :3]).T
        found = self._table.take(self._cells(x / z, y / z), 0)
        planes = found[:, :3] @ step[:3, :3].T
        return planes / (1 + planes @ step[:3, 3])[:, None], found[:, 3]

    def _cells(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        column, row = (
            ((each - low) / self._size).clip(0, side - 1).astype(np.intp)
            for each, low, side in zip((x, y), self._low, self._shape, strict=True)
        )
        return row * self._shape[0] + column


def _linearised(tracks: Tracks, motion: np.ndarray, planes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(2N residuals across the epipolar lines and along them, their 2N×12 Jacobian, the N expected parallaxes)."""
    rays, (u, v), translation = tracks.rays.T, tracks.next_rays.T[:2], motion[:3, 3:]
    rotated, planes = motion[:3, :3] @ rays, planes.T
    x, y = translation[0] - u * translation[2], translation[1] - v * translation[2]  # the way of a nearing point
    length = np.hypot(x, y) + 1e-9
    x, y = x / length, y / length
    inverse_depth = np.maximum(((u * rotated[2] - rotated[0]) * x + (v * rotated[2] - rotated[1]) * y) / length, 0)
    measured, expected = np.minimum(inverse_depth, 1 / MIN_DEPTH), (planes * rays).sum(0)
    ends = rotated + measured * translation
    depth, jacobian = np.maximum(ends[2], 0.2), np.zeros((12, 2, len(u)))
    normals, rate = np.array([[-y, x], [x, y], [y * u - x * v, -x * u - y * v]]) / depth, length / depth  # 3×2×N
    residuals = (normals * (rotated[:, None] + np.array([inverse_depth, expected]) * translation[:, None])).sum(0)
    jacobian[:3], jacobian[3:6] = normals * measured, rigid.cross(ends, normals)
    jacobian[6:9, 1], jacobian[9:, 1] = -rate * expected * planes, -rate * rigid.cross(rays, planes)
    return residuals, jacobian.transpose(1, 2, 0).copy(), rate * expected

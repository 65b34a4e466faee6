"""The ground plane from two images and the camera's motion between them.

Asphalt has few corners and stretches from frame to frame, so flow fails on it. Small patches are instead searched
along their epipolar lines, slanted as the ground would be, and a plane is fitted to those that match, by RANSAC
(Fischler and Bolles, 1981).
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.monocular.lines import linear_field
from sceneflow_perception.monocular.patches import PatchSearch, inner_pixels
from sceneflow_perception.monocular.tracks import strongest_per_cell

# Distances are in camera heights, so that a car and a small robot are treated alike.
MAX_RANGE = 16.0
MAX_SIDEWAYS = 3.5
LANE = 1.5  # to each side of the path; beyond it come kerbs and verges, which count less
MAX_TRAVEL = 4.0  # between frames
SLOW_TRAVEL = 0.3  # below which the ground moves by a few pixels only

PATCHES = 500
MIN_MATCH = 0.5  # normalised correlation
MIN_PARALLAX = 0.6  # pixels; the bonnet and the vehicle's own shadow have none
MATCH_NOISE = 0.12  # pixels
ROUGHNESS = 0.02  # how far real ground strays from a plane, in camera heights
CAMBER = 0.01  # how much further for each camera height to the side
FAINT_LANE = 30  # patches on the plane
LANE_PIXELS, CORRECTIONS = 10_000, np.geomspace(1 / 1.16, 1.16, 21)
MIN_PATCHES = 10
MAX_INDEPENDENT = 100  # patches overlap and share the road's bumps, so together they are worth only so many
MIN_SPREAD = 0.015  # radians: the standard deviation of the patches across their narrowest extent
MAX_ERROR = 0.06  # relative standard deviation of the height

# How far the plane may be expected to tilt from the assumed one, in radians.
TILT_ALONG_PATH = 0.01  # a vehicle moves parallel to the ground, but for BOUNCE
TILT_ACROSS_PATH, MAX_TILT = 0.1, 0.22
CURVED = 0.25, 0.9  # the share of such a tilt that is the road's: if the plane lies as usual; if it does not
BOUNCE = 0.003  # of the suspension between frames, in camera heights
MAX_BOUNCE_SLOPE = 0.02  # a creeping vehicle hardly bounces


@dataclass(frozen=True)
class Road:
    plane: np.ndarray
    """The vector a with a·X = 1 for points X of the ground in the reference camera, in units of distance travelled."""
    height: float
    """Of the camera, in the same units."""
    error: float
    """The relative standard deviation of `height`."""
    support: float
    """The patches on it, as a share of those and the ones that did not move at all."""
    patches: int
    """How many lie on it."""
    bend: float
    """The share by which `height` is too great, if all of the plane's tilt along the path comes from a dip."""

    @property
    def normal(self) -> np.ndarray:
        return self.plane / np.linalg.norm(self.plane)

    def curved(self, path: np.ndarray, usual_normal: np.ndarray | None) -> "Road":
        """With the height above the ground beneath the camera, which is parallel to the path.

        A plane that tilts against the path is a tangent to a crest or a dip, and a parabola's tangent has the height of
        its vertex half way to where it touches. But an error in the path tilts it too, and not against the camera.
        """
        tilt = self.normal @ path
        unusual = 0 if usual_normal is None else np.clip(1 - usual_normal @ path * tilt / (tilt**2 + 1e-9), 0, 1)
        return replace(self, height=self.height * (1 - self.bend * np.interp(unusual, (0, 1), CURVED)))


def level(down: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """The unit normal nearest to `down` of ground that is parallel to a unit direction of travel."""
    normal = down - (down @ direction) * direction
    return normal / np.linalg.norm(normal)


def find_road(
    camera: Camera, images: tuple[np.ndarray, np.ndarray], motion: np.ndarray, down: np.ndarray, max_travel: float
) -> Road | None:
    """The ground, roughly `down`, in two float32 images between which the camera made `motion`, of length 1."""
    if motion[2, 3] >= 0:
        return _find_road(camera, *images, motion, down, max_travel)
    # Driving forward, all that the later image shows is in the earlier one, but not the other way round.
    road = _find_road(camera, images[1], images[0], rigid.invert(motion), down, max_travel)
    return road and replace(road, plane=road.plane @ motion[:3, :3] / (1 - road.plane @ motion[:3, 3]))


def _find_road(
    camera: Camera, image: np.ndarray, other: np.ndarray, motion: np.ndarray, down: np.ndarray, max_travel: float
) -> Road | None:
    if abs(down[0]) > abs(down[1]):  # patches are wide, to lie along the horizon
        swap = np.eye(4)[[1, 0, 2, 3]]
        turned = Camera(camera.height, camera.width, camera.fy, camera.fx, camera.cy, camera.cx)
        road = _find_road(turned, image.T.copy(), other.T.copy(), swap @ motion @ swap, down[[1, 0, 2]], max_travel)
        return road and replace(road, plane=road.plane[[1, 0, 2]])
    path = motion[:3, :3].T @ motion[:3, 3]
    down = level(down, path)
    axes = np.stack([down, path, np.cross(down, path)])
    pixels = _choose_patches(camera, image, axes)
    search = PatchSearch(camera, image, other, motion)
    travels, parallax, score, second_best = search.best_matches(pixels, down, max_travel)
    clear = (score > MIN_MATCH) & (1 - second_best > 1.2 * (1 - score) + 0.03)  # not on a line or a grating
    moved = clear & (parallax > MIN_PARALLAX)
    if moved.sum() < MIN_PATCHES:
        return None
    rays = camera.lift(pixels[moved].astype(np.float64), np.ones(moved.sum()))
    positions = rays @ axes.T / (rays @ down)[:, None]
    lane_weights = 1 / (1 + (positions[:, 2] / max(LANE, np.abs(positions[:, 2]).min())) ** 2)
    errors = np.hypot(ROUGHNESS, MATCH_NOISE / parallax[moved])
    plane, error = _fit_plane(positions, travels[moved], errors, lane_weights)

    # A plane at any height cuts through walls and cars, along lines. The ground is an area, with little just above it.
    above = (1 - positions @ plane / travels[moved]) / errors
    inliers, just_above = np.abs(above) < 2, (above > 2) & (above < 6)
    if inliers.sum() < MIN_PATCHES or plane[0] * MAX_TILT <= abs(plane[2]) or error > MAX_ERROR:
        return None
    spread = np.linalg.eigvalsh(np.cov(rays[inliers, :2].T))[0]
    if spread < MIN_SPREAD**2 or lane_weights[inliers].sum() < 2.5 * lane_weights[just_above].sum():
        return None
    # Second peaks do not matter here: a zebra crossing that stands still also matches one stripe on.
    unmoved = np.count_nonzero((score > MIN_MATCH) & (np.abs(parallax) < MIN_PARALLAX / 2))
    in_lane = np.abs(positions[:, 2]) < 1
    if np.count_nonzero(in_lane & inliers) < FAINT_LANE:
        plane = plane * _lane_correction(camera, image, other, motion, axes, plane)
    weights, support = lane_weights * inliers, inliers.sum() / (inliers.sum() + unmoved)
    bend = plane[1] * np.average(positions[:, 1] / travels[moved], weights=weights) / 2
    aside = min(np.average(np.abs(positions[:, 2]), weights=weights), MAX_SIDEWAYS)
    error = np.sqrt(error**2 + (bend / 2) ** 2 + (CAMBER * aside) ** 2)
    return Road(plane @ axes, 1 / np.hypot(plane[0], plane[2]), error, support, int(inliers.sum()), bend)


def _lane_correction(
    camera: Camera, image: np.ndarray, other: np.ndarray, motion: np.ndarray, axes: np.ndarray, plane: np.ndarray
) -> float:
    """The factor on a plane at which the near lane as a whole matches best, or 1.

    In dim light no single patch of asphalt does, and the plane rests on the verges.
    """
    down, along, across = linear_field(camera, axes)
    lane = np.flatnonzero((np.abs(across) < down) & (np.abs(along) < MAX_RANGE / 2 * down))
    if len(lane) < LANE_PIXELS / 10:
        return 1.0
    rows, columns = np.divmod(lane[:: 1 + len(lane) // LANE_PIXELS], camera.width)
    rays = camera.lift(np.c_[columns, rows], np.ones(len(rows)))
    far, nearer = camera.matrix @ motion[:3, :3] @ rays.T, np.outer(CORRECTIONS, rays @ (plane @ axes))
    x, y, z = (far[:, None] + (camera.matrix @ motion[:3, 3])[:, None, None] * nearer).astype(np.float32)
    # Signs alone, or a few edges of cars would outweigh the asphalt.
    found = np.sign(cv2.remap(other, x / z, y / z, cv2.INTER_LINEAR))
    scores = np.mean(found * np.sign(image[rows, columns]), 1)
    best = int(scores.argmax())
    clear = scores[best] - max(scores[0], scores[-1]) > 4 / len(rows) ** 0.5
    return float(CORRECTIONS[best]) if clear else 1.0


def _choose_patches(camera: Camera, image: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """N×2 centres of textured patches, spread over where the ground nearby would be."""
    down, along, across = linear_field(camera, axes)
    reach = MAX_SIDEWAYS + (MAX_RANGE - MAX_SIDEWAYS) * float(axes[2, 2]) ** 2  # a side camera sees no lane
    region = (np.abs(along) < MAX_RANGE * down) & (np.abs(across) < reach * down) & inner_pixels(image.shape)
    texture = cv2.blur(image * image, (5, 3)) * region
    return strongest_per_cell(texture, max(4, round((region.sum() / PATCHES) ** 0.5)), 0.25)


def _fit_plane(
    positions: np.ndarray, travels: np.ndarray, errors: np.ndarray, lane_weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """The plane, in the axes (down, along, across), on which most patches agree, and its height's relative error.

    Each patch is at the N×3 `positions` of the assumed ground, and says how many camera heights were travelled, with a
    relative error. On the true ground that is plane·position.
    """
    design = positions / (travels * errors)[:, None]

    def residuals(planes: np.ndarray) -> np.ndarray:
        return planes @ design.T - 1 / errors  # in standard deviations

    # RANSAC, with less credit for planes that lean; then reweighted least squares.
    triples = np.random.default_rng(0).choice(len(positions), (250, 3), p=lane_weights / lane_weights.sum())
    priors = _prior_deviations(np.median(travels[triples], axis=1))[:, :, None] ** -2 * np.eye(3)
    rows = design[triples].swapaxes(1, 2)
    planes = np.linalg.solve(rows @ design[triples] + priors, rows @ (1 / errors[triples])[..., None])[..., 0]
    lean = ((planes / _prior_deviations(planes[:, 0])) ** 2).sum(1)
    scores = np.exp(-(residuals(planes) ** 2) / 2) @ lane_weights * np.exp(-lean / 18) * (planes[:, 0] > 0)
    plane = planes[scores.argmax()]

    for _ in range(10):
        weights = lane_weights * (1 + residuals(plane) ** 2 / 4) ** -2
        weights *= min(1, MAX_INDEPENDENT / weights.sum())
        information = design.T * weights @ design + np.diag(_prior_deviations(plane[0]) ** -2)
        plane = np.linalg.solve(information, design.T @ (weights / errors))
    return plane, float(np.linalg.inv(information)[0, 0] ** 0.5 / np.linalg.norm(plane))


def _prior_deviations(travel: np.ndarray) -> np.ndarray:
    """...×3: how large a plane's coefficients are expected to be, when the first is `travel`."""
    along = np.hypot(TILT_ALONG_PATH * travel, np.minimum(BOUNCE, MAX_BOUNCE_SLOPE * np.abs(travel)))
    return np.stack([np.full_like(along, np.inf), along, TILT_ACROSS_PATH * travel], -1)

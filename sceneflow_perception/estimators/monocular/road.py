"""The ground plane from two images and the camera's motion between them.

Asphalt has few corners and stretches from frame to frame, so flow fails on it. Small patches are instead searched
along their epipolar lines, slanted as the ground would be, and a plane is fitted to those that match.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from sceneflow_perception.estimators.monocular.tracks import strongest_per_cell
from sceneflow_perception.estimators.piecewise.compiled import kernel
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera

# Distances are in camera heights, so that a car and a small robot are treated alike.
MAX_RANGE = 16.0
MAX_SIDEWAYS = 3.5
LANE = 1.5  # to each side of the path; beyond it come kerbs and verges, which count less
MAX_TRAVEL = 4.0  # between frames

PATCHES = 500
HALF_WIDTH, HALF_HEIGHT = 5, 3  # of a patch, in pixels
MIN_MATCH = 0.7  # normalised correlation
MIN_PARALLAX = 0.6  # pixels; the bonnet and the vehicle's own shadow have none
MATCH_NOISE = 0.12  # pixels
ROUGHNESS = 0.02  # how far real ground strays from a plane, in camera heights
MIN_PATCHES = 10
MAX_ERROR = 0.06  # relative standard deviation of the height

# How far the plane may be expected to tilt from the assumed one, in radians.
TILT_ALONG_PATH = 0.01  # a vehicle moves parallel to the ground, but for its suspension
TILT_ACROSS_PATH = 0.1


@dataclass(frozen=True)
class Road:
    plane: np.ndarray
    """The vector a with a·X = 1 for points X of the ground in the reference camera, in units of distance travelled."""
    error: float
    """The relative standard deviation of `height`."""

    @property
    def height(self) -> float:
        """Of the camera, in units of distance travelled."""
        return float(1 / np.linalg.norm(self.plane))


def assumed_down(direction: np.ndarray) -> np.ndarray:
    """The unit normal of ground that is parallel to a unit direction of travel, for a camera that does not roll."""
    down = np.array([0.0, 1, 0] if abs(direction[1]) < 0.95 else [0.0, 0, 1])
    down -= (down @ direction) * direction
    return down / np.linalg.norm(down)


def find_road(camera: Camera, image: np.ndarray, next_image: np.ndarray, motion: np.ndarray) -> Road | None:
    """The ground in two float32 images, between which the camera made `motion`, of length 1."""
    if motion[2, 3] >= 0:
        return _find_road(camera, image, next_image, motion)
    # Driving forward, all that the later image shows is in the earlier one, but not the other way round.
    road = _find_road(camera, next_image, image, rigid.invert(motion))
    if road is None:
        return None
    return Road(road.plane @ motion[:3, :3] / (1 - road.plane @ motion[:3, 3]), road.error)


def _find_road(camera: Camera, image: np.ndarray, other: np.ndarray, motion: np.ndarray) -> Road | None:
    path = motion[:3, :3].T @ motion[:3, 3]
    down = assumed_down(path)
    axes = np.stack([down, path, np.cross(down, path)])
    pixels = _choose_patches(camera, image, axes)
    inverse = np.linalg.inv(camera.matrix)
    homography, epipole = camera.matrix @ motion[:3, :3] @ inverse, camera.matrix @ motion[:3, 3]
    travels, parallax = _search(image, other, pixels, homography, epipole, down @ inverse)
    matched = parallax > MIN_PARALLAX
    if matched.sum() < MIN_PATCHES:
        return None
    rays = camera.lift(pixels[matched].astype(np.float64), np.ones(matched.sum())) @ axes.T
    fit = _fit_plane(rays / rays[:, :1], travels[matched], np.hypot(ROUGHNESS, MATCH_NOISE / parallax[matched]))
    return None if fit is None else Road(fit.plane @ axes, fit.error)


def _choose_patches(camera: Camera, image: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """N×2 centres of textured patches, spread over where the ground nearby would be."""
    columns = ((np.arange(camera.width) - camera.cx) / camera.fx).astype(np.float32)
    rows = ((np.arange(camera.height) - camera.cy) / camera.fy).astype(np.float32)[:, None]
    down, along, across = (columns * x + rows * y + z for x, y, z in axes.astype(np.float32))
    reach = MAX_SIDEWAYS + (MAX_RANGE - MAX_SIDEWAYS) * float(axes[2, 2]) ** 2  # a side camera sees no lane
    region = np.zeros(image.shape, bool)
    inner = np.s_[HALF_HEIGHT:-HALF_HEIGHT, HALF_WIDTH:-HALF_WIDTH]
    region[inner] = ((np.abs(along) < MAX_RANGE * down) & (np.abs(across) < reach * down))[inner]
    texture = cv2.blur(image * image, (5, 3)) * region
    return strongest_per_cell(texture, max(4, round((region.sum() / PATCHES) ** 0.5)), 0.25)


def _fit_plane(spots: np.ndarray, travels: np.ndarray, errors: np.ndarray) -> Road | None:
    """The plane, in the axes (down, along, across), on which most patches agree.

    Each patch is at the N×3 `spots` of the assumed ground, and says how many camera heights were travelled, with a
    relative error. On the true ground that is plane·spot.
    """
    votes = 1 / (1 + (spots[:, 2] / max(LANE, np.abs(spots[:, 2]).min())) ** 2)
    design = spots / (travels * errors)[:, None]
    tilts = np.array([np.inf, TILT_ALONG_PATH, TILT_ACROSS_PATH])

    def misses(planes: np.ndarray) -> np.ndarray:
        return planes @ design.T - 1 / errors  # in standard deviations

    triples = np.random.default_rng(0).choice(len(spots), (400, 3), p=votes / votes.sum())
    priors = (np.median(travels[triples], axis=1)[:, None] * tilts)[:, :, None] ** -2 * np.eye(3)
    rows = design[triples].swapaxes(1, 2)
    planes = np.linalg.solve(rows @ design[triples] + priors, rows @ (1 / errors[triples])[..., None])[..., 0]
    lean = ((planes / planes[:, :1] / tilts) ** 2).sum(1)
    plane = planes[(np.exp(-(misses(planes) ** 2) / 2) @ votes * np.exp(-lean / 18) * (planes[:, 0] > 0)).argmax()]

    for _ in range(6):
        weights = votes * (1 + misses(plane) ** 2 / 4) ** -2
        # Patches overlap and share the road's bumps, so that together they are worth only so many.
        weights *= min(1, 3 * MIN_PATCHES / weights.sum())
        information = design.T * weights @ design + np.diag((plane[0] * tilts) ** -2)
        plane = np.linalg.solve(information, design.T @ (weights / errors))
    error = float(np.linalg.inv(information)[0, 0] ** 0.5 / np.linalg.norm(plane))

    # A plane at any height cuts through walls and cars. Only the ground has far more on it than just above it.
    above = -misses(plane)
    on_plane, just_above = np.abs(above) < 2, (above > 2) & (above < 6)
    stands_out = votes[on_plane].sum() > 2.5 * votes[just_above].sum()
    good = plane[0] > 0 and on_plane.sum() >= MIN_PATCHES and stands_out and error < MAX_ERROR
    return Road(plane, error) if good else None


@kernel
def _search(
    image: np.ndarray,
    other: np.ndarray,
    pixels: np.ndarray,
    homography: np.ndarray,
    epipole: np.ndarray,
    slant: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For each patch, the s at which homography + s·epipole·slantᵀ matches it, and its parallax; NaN if unclear."""
    travels, parallaxes = np.full(len(pixels), np.nan), np.full(len(pixels), np.nan)
    scores = np.empty(max(image.shape) // 3)
    step = 0.75  # pixels
    for index in range(len(pixels)):
        x, y = int(pixels[index, 0]), int(pixels[index, 1])
        far = homography[:, 0] * x + homography[:, 1] * y + homography[:, 2]
        nearness = slant[0] * x + slant[1] * y + slant[2]
        # The centre moves s·speed / (1 + s·closing) pixels.
        closing = nearness * epipole[2] / far[2]
        speed = nearness * np.hypot(
            epipole[0] - far[0] / far[2] * epipole[2], epipole[1] - far[1] / far[2] * epipole[2]
        )
        speed /= far[2]
        count = min(len(scores), 4 + int(MAX_TRAVEL * speed / (1 + MAX_TRAVEL * closing) / step))
        for k in range(count):
            shift = (k - 2) * step
            scores[k] = _correlation(
                image, other, x, y, homography, epipole * (shift / (speed - shift * closing)), slant
            )
        shift = (_clear_peak(scores[:count]) - 2) * step
        travels[index], parallaxes[index] = shift / (speed - shift * closing), shift
    return travels, parallaxes


@kernel
def _correlation(
    image: np.ndarray, other: np.ndarray, x: int, y: int, homography: np.ndarray, offset: np.ndarray, slant: np.ndarray
) -> float:
    """Of a patch with its image under homography + offset·slantᵀ; −1 if that leaves the other image."""
    rows, columns = other.shape
    du, dv, dw = (homography[0, 0] + offset[0] * slant[0], homography[1, 0] + offset[1] * slant[0],
                  homography[2, 0] + offset[2] * slant[0])  # fmt: skip
    sum_a = sum_b = sum_aa = sum_bb = sum_ab = 0.0
    for row in range(y - HALF_HEIGHT, y + HALF_HEIGHT + 1):
        rest = slant[1] * row + slant[2]
        u0 = homography[0, 1] * row + homography[0, 2] + offset[0] * rest
        v0 = homography[1, 1] * row + homography[1, 2] + offset[1] * rest
        w0 = homography[2, 1] * row + homography[2, 2] + offset[2] * rest
        for column in range(x - HALF_WIDTH, x + HALF_WIDTH + 1):
            scale = 1 / (w0 + dw * column)
            u, v = (u0 + du * column) * scale, (v0 + dv * column) * scale
            if not (0 <= u < columns - 1 and 0 <= v < rows - 1):
                return -1.0
            left, top = np.uintp(u), np.uintp(v)
            right, bottom = left + np.uintp(1), top + np.uintp(1)
            upper = other[top, left] + (u - left) * (other[top, right] - other[top, left])
            lower = other[bottom, left] + (u - left) * (other[bottom, right] - other[bottom, left])
            a, b = image[row, column], upper + (v - top) * (lower - upper)
            sum_a, sum_b = sum_a + a, sum_b + b
            sum_aa, sum_bb, sum_ab = sum_aa + a * a, sum_bb + b * b, sum_ab + a * b
    count = (2 * HALF_WIDTH + 1) * (2 * HALF_HEIGHT + 1)
    spread = (sum_aa - sum_a * sum_a / count) * (sum_bb - sum_b * sum_b / count)
    return (sum_ab - sum_a * sum_b / count) / np.sqrt(max(spread, 1e-6))


@kernel
def _clear_peak(scores: np.ndarray) -> float:
    """The fractional index of the highest score; NaN if it is low or has a rival, as on a line or a grating."""
    best = int(scores.argmax())
    if not 0 < best < len(scores) - 1 or scores[best] < MIN_MATCH or min(scores[best - 1], scores[best + 1]) == -1:
        return np.nan
    for k in range(len(scores)):
        if abs(k - best) > 2 and 1 - scores[k] < 1.3 * (1 - scores[best]) + 0.03:
            return np.nan
    before, peak, after = scores[best - 1], scores[best], scores[best + 1]
    return best + 0.5 * (after - before) / (2 * peak - before - after + 1e-12)

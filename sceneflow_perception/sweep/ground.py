"""Which way is up, and how high each point is above the ground."""

import cv2
import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.geometry import rigid
from sceneflow_perception.sweep.points import pick

MAX_TILT = np.radians(35)  # between the hint and the ground's normal
PLANE_TOLERANCE = 0.06  # metres
MIN_SHARE = 0.05  # of the points; a smaller plane is not the ground
ROAD = 0.2, 2.5  # the share, and the metres (1σ) both ways, of a plane that is the ground without a hint
CELL = 1.0  # metres
MAX_SLOPE, RAMP_SLOPE = 0.1, 0.2  # against the fitted plane; the steeper one only over a wide area
SIDE = 206  # cells of the height map
SHADOW = 8  # cells: how far the ground is carried on under things
PIT = 0.3  # metres under most of the cells around: a reflection in a wet road or a car's door
BEND = 0.02  # the slope that the ground may gain where it is not seen
BUMP = 0.1  # metres by which bare ground may be above that surface
STEP, HEADROOM = 0.3, 2.2  # metres over a cell's lowest return, between which anything stands on it
COMPANY = 9  # cells: more than a car's two sides fill, and as many as a beam's arc does within a square of that side
RAMP = 36  # cells that make such an area, within SHADOW of one: more than a bus covers
_APART = 256.0  # metres, beyond any difference in height
_NEAR = (slice(SIDE // 2 - 15, SIDE // 2 + 15),) * 2
_SIDES = np.array([[1.0, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0], [0, 0, -1]])
_DRAWS = np.random.default_rng(0).random(500)
_RANKS = (_DRAWS[:384].reshape(3, -1) * np.geomspace(20, 300, 128)).astype(np.intp)  # of each trial plane's points


def levelling(up: np.ndarray) -> np.ndarray:
    """The 4×4 rotation that turns a unit vector into +z."""
    axis = np.eye(3)[int(abs(up[0]) > 0.9)]
    forward = axis - up * (axis @ up)
    forward /= np.linalg.norm(forward)
    return rigid.compose(np.array([forward, rigid.cross_matrix(up) @ forward, up]), np.zeros(3))


def ground_normal(points: np.ndarray, rows: np.ndarray, up: np.ndarray | None) -> np.ndarray | None:
    """Of the plane under these rows of N×3 points that is roughly level by the hint `up`, if there is one.

    Without a hint it is under z, or else anywhere and wider than a wall is high or a corridor's ceiling is wide.
    """
    if len(rows) < 50:
        return None
    sample = pick(points, rows.take((_DRAWS * len(rows)).astype(np.intp)))
    normal = _plane(sample, np.eye(3)[2] if up is None else up, MAX_TILT, MIN_SHARE, 0)
    for side in _SIDES if up is None else ():
        normal = _plane(sample, side, np.pi / 2 - MAX_TILT, *ROAD) if normal is None else normal
    return normal


def _plane(sample: np.ndarray, up: np.ndarray, tilt: float, share: float, spread: float) -> np.ndarray | None:
    """RANSAC. In a corridor, the floor is only the lowest tenth."""
    axes, inliers = sample.take(np.argsort(sample @ up), 0).T.copy(), np.empty(len(sample), bool)
    if _best_plane(axes[0], axes[1], axes[2], _RANKS, up, np.cos(tilt), inliers) < share * len(sample):
        return None
    _, axes, variances = cv2.PCACompute2(axes.T[inliers].astype(np.float64), np.empty(0))
    return axes[2] * np.sign(axes[2] @ up) if variances[1, 0] >= spread**2 else None


@kernel
def _best_plane(
    x: np.ndarray, y: np.ndarray, z: np.ndarray, trials: np.ndarray, up: np.ndarray, upright: float, inliers: np.ndarray
) -> int:
    """The support of the best of the planes through 3×T rows. Every eighth is level instead."""
    f, most = np.float32, 0
    for trial in range(trials.shape[1]):
        i, j, k = trials[0, trial], trials[1, trial], trials[2, trial]
        a, b, c, d, e, g = x[j] - x[i], y[j] - y[i], z[j] - z[i], x[k] - x[i], y[k] - y[i], z[k] - z[i]
        a, b, c = (b * g - c * e, c * d - a * g, a * e - b * d) if trial % 8 else (f(up[0]), f(up[1]), f(up[2]))
        rise, length = a * up[0] + b * up[1] + c * up[2], np.sqrt(a * a + b * b + c * c) + f(1e-9)
        scale = f(1 if rise > 0 else -1) / length
        a, b, c = a * scale, b * scale, c * scale
        offset, on, under = a * x[i] + b * y[i] + c * z[i], 0, 0
        if rise * scale < upright or offset > -2 * PLANE_TOLERANCE:  # one beam's cone passes through the sensor
            continue
        for n in range(len(x)):
            height = a * x[n] + b * y[n] + c * z[n] - offset
            on += abs(height) < f(PLANE_TOLERANCE)
            under += (height < f(-2 * PLANE_TOLERANCE)) + (height < f(-PIT))
        if on - under // 2 > most:  # nothing lies far under the floor, which tells it from a table top
            most = on - under // 2
            for n in range(len(x)):
                inliers[n] = abs(a * x[n] + b * y[n] + c * z[n] - offset) < f(PLANE_TOLERANCE)
    return most


def heights(points: np.ndarray, ceiling: float) -> np.ndarray:
    """N metres above the ground: the highest surface under levelled points, and z = `ceiling`, that is not too steep.

    Far out, that surface would climb to a car's lowest beam. So it stays near the height of the nearest bare ground.
    """
    cells, (lowest, surface) = np.empty(len(points), np.intp), np.full((2, SIDE, SIDE), np.inf, np.float32)
    clear = np.ones((SIDE, SIDE), bool)
    _survey(points.ravel(), cells, lowest.ravel(), surface.ravel(), clear.ravel())
    floor, steep = (_envelope(surface, slope * CELL, SHADOW) for slope in (MAX_SLOPE, RAMP_SLOPE))
    rising = clear & (surface > floor + BUMP) & (surface < steep + BUMP)
    np.copyto(floor, steep, where=_count_around(rising, 2 * SHADOW + 1) >= RAMP)
    floor = np.minimum(floor, _carried_on(surface, _bare(surface, clear & (surface < floor + BUMP))))
    return points[:, 2] - np.minimum(floor, ceiling).take(cells)


def _bare(surface: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """Of the `flat` cells, not the few that stand alone and high: one beam's line on a car."""
    company, around = _count_around(flat, COMPANY), np.sort(surface[_NEAR][flat[_NEAR]])
    return flat & ((company >= COMPANY) | (surface < around[len(around) // 2] + STEP)) if len(around) else flat


def _count_around(marked: np.ndarray, side: int) -> np.ndarray:
    """How many cells are marked in the square around each, up to 255."""
    return cv2.boxFilter(marked.view(np.uint8), -1, (side, side), normalize=False)


def _carried_on(surface: np.ndarray, bare: np.ndarray) -> np.ndarray:
    """The height of the nearest `bare` cell, or of the highest among those equally near, raised by BEND.

    One envelope finds both, as it minimises the cells of distance times _APART, less the height.
    """
    coded = np.where(bare, -surface, np.float32(_APART * 4096))
    coded = _envelope(coded, _APART, 2 * SHADOW)
    return np.rint(coded / _APART) * (_APART + BEND * CELL) - coded


def _envelope(surface: np.ndarray, rise: float, reach: int) -> np.ndarray:
    """The least of the cells within reach, each raised by `rise` for every cell of its distance."""
    result = surface.copy()
    _erode(result.ravel(), np.float32(rise), reach, surface.flatten())
    return result


@kernel
def _erode(surface: np.ndarray, rise: float, times: int, across: np.ndarray) -> None:
    """The rows' ends join, which only matters 100 m out."""
    u = np.uint64
    for _ in range(times):
        for cell in range(1, len(surface) - 1):
            across[u(cell)] = _least(surface[u(cell)], _least(surface[u(cell - 1)], surface[u(cell + 1)]))
        for cell in range(SIDE, len(surface) - SIDE):
            around = _least(across[u(cell)], _least(across[u(cell - SIDE)], across[u(cell + SIDE)]))
            surface[u(cell)] = _least(surface[u(cell)], around + rise)


@helper
def _least(one: float, other: float) -> float:
    """Unlike `min`, it need not mind NaN, and so is one instruction."""
    return one if one < other else other


@kernel
def _survey(
    flat: np.ndarray, cells: np.ndarray, lowest: np.ndarray, without_pits: np.ndarray, clear: np.ndarray
) -> None:
    """Each point's cell, each cell's lowest return, and whether it is `clear` of anything that stands on it.

    A pit is a cell that lies well under three in four of the occupied cells around it.
    """
    for i in range(len(cells)):
        x, y = (
            np.int32(flat[3 * i] / np.float32(CELL) + np.float32(SIDE // 2)),
            np.int32(flat[3 * i + 1] / np.float32(CELL) + np.float32(SIDE // 2)),
        )
        cells[i] = min(max(x, 3), SIDE - 4) * SIDE + min(max(y, 3), SIDE - 4)  # type: ignore[operator]
    for i in range(len(cells)):
        at = np.uint64(cells[i])
        lowest[at] = _least(flat[3 * i + 2], lowest[at])
    for i in range(len(cells)):  # the other points write to the unused cell 0, which saves a branch and a load
        rise = flat[3 * i + 2] - lowest[np.uint64(cells[i])]
        clear[np.uint64(cells[i] * ((rise >= np.float32(STEP)) & (rise <= np.float32(HEADROOM))))] = False
    for cell in range(len(lowest)):
        if lowest[cell] < np.inf:
            balance, brim = 0, lowest[cell] + np.float32(PIT)
            for row in range(cell - 3 * SIDE, cell + 4 * SIDE, SIDE):
                for step in range(-3, 4):
                    other = lowest[np.uint32(row + step)]
                    balance += 4 * (other < brim) - (other < np.float32(np.inf))
            without_pits[cell] = lowest[cell] if balance > 0 else np.inf

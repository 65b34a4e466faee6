"""Fitting upright boxes to points in the level frame."""

import numpy as np

from sceneflow_perception.compiling import helper, kernel
from sceneflow_perception.sweep.clusters import Grouping
from sceneflow_perception.tracking.tracks import LARGE, known_vehicles, speeds, variances, vehicle_like

SLIP = np.radians(np.arange(-24, 25, 2.0))  # between a vehicle's sides and its measured velocity
SLIP_COST = 0.1  # metres from the sides that a radian of it is worth
OUTLINE_SAMPLES = 80
STEERING_SIGMAS = 4.0  # a velocity that is less sure gives no heading
OUTLINED = 1.5  # metres; what is smaller has no sides to go by
SWERVE = np.radians(40)  # after such a change of heading, the old size is along other axes
FACE = 0.4  # metres; a near side that is further from where it was expected is hidden
BOX_NOISE, END_NOISE = 0.05, 0.02  # metres (1σ), of any box and of a near vehicle's ends
WHOLE = 0.25  # metres of its length that may be missing
ALONGSIDE = 8.0  # metres: two lanes
STEADY, FALL_SIGMAS = 0.4, 8.0  # m/s that a trusted fit may fall, and its σ for each one beyond
WIDEST = 3.2  # metres; a wider mover has gathered snow or its neighbours, and its size is not kept
RELAXATION = 1.0  # seconds in which a small box forgets its size: people swing their limbs, meet and part


def local(vectors: np.ndarray, yaws: np.ndarray) -> np.ndarray:
    """…×2 or …×3 vectors in the axes of boxes with these yaws."""
    cos, sin, x, y = np.cos(yaws), np.sin(yaws), vectors[..., 0], vectors[..., 1]
    along = cos * x + sin * y
    result = np.empty((*along.shape, vectors.shape[-1]))
    result[..., 0], result[..., 1], result[..., 2:] = along, cos * y - sin * x, vectors[..., 2:]
    return result


def fit(
    tracks: np.ndarray, which: np.ndarray, points: np.ndarray, members: Grouping, dt: float, range_error: float
) -> None:
    """Turn, grow and move some tracks' boxes so that each holds its `members` of N×3 points, and keeps its size.

    With a `range_error`, the points are a sheet that faces the sensor, and tell neither the sides nor the thickness.
    """
    seen = tracks[which]
    steered = speeds(seen) ** 2 > STEERING_SIGMAS**2 * variances(seen)
    yaws = np.where(steered | (seen["hits"] <= 1), np.arctan2(*seen["velocity"].T[1::-1]), seen["yaw"])
    low, high = np.empty((2, len(seen), 3))
    _enclose(points, members.rows, members.starts, members.sizes, not range_error, yaws, low, high)
    extent, sure = high - low, seen["sure_size"]
    sure[np.abs(np.sin(yaws - seen["yaw"])) > np.sin(SWERVE), :2] = 0
    # A vehicle shows a whole side or end, unless it is going behind something.
    shrunk = (extent[:, :2] < sure[:, :2] / 2).all(1) & (members.sizes >= seen["count"])
    sure[:, :2] *= np.where(vehicle_like(seen) & ~shrunk, 1, np.exp(-dt / RELAXATION))[:, None]
    twice = np.minimum(extent, seen["extent"])
    sure = np.maximum(sure, twice * (twice[:, 1:2] < WIDEST))
    size = np.maximum(sure, extent)
    if range_error:
        size[:, :2] = np.maximum(size[:, :2], np.minimum(size[:, :2].max(1, keepdims=True), OUTLINED))
    # The side that faces the sensor is where it was measured, and the part that is hidden lies behind it.
    first, last = high - size / 2, low + size / 2
    centre = np.clip(local(seen["centre"], yaws), first, last)
    facing = np.where(low > 0, last, np.where(high < 0, first, centre))
    centre[:, :2] = np.where(np.abs(facing - centre) < FACE, facing, centre)[:, :2]
    seen["centre"], seen["yaw"], seen["count"], seen["unseen"] = local(centre, -yaws), yaws, members.sizes, 0
    seen["size"], seen["sure_size"], seen["extent"] = size, sure, extent
    seen["middle"] = local((low + high) / 2, -yaws)
    tracks[which] = seen


def headings(tracks: np.ndarray) -> np.ndarray:
    return local(np.array([[1.0, 0, 0]]), -tracks["yaw"])


def abeam(tracks: np.ndarray) -> np.ndarray:
    """Whether each is a vehicle beside the sensor. Its flank slides along itself, so only its ends tell its speed."""
    (along, across, _), length = np.abs(local(tracks["centre"], tracks["yaw"])).T, tracks["sure_size"][:, 0]
    return known_vehicles(tracks) & (length > LARGE) & (along < length / 2) & (across < ALONGSIDE)


def flank_errors(tracks: np.ndarray, movers: np.ndarray, own_velocity: np.ndarray) -> np.ndarray:
    """K×3×3 covariances for fits that fall from their tracks as a plain flank's does: to rest, or to keep pace."""
    relative = [np.linalg.norm(each["velocity"] - own_velocity, axis=1) for each in (tracks, movers)]
    fall = np.maximum(relative[0] - relative[1], speeds(tracks) - speeds(movers))
    slide = headings(tracks) * (FALL_SIGMAS * np.maximum(fall - STEADY, 0))[:, None]
    return slide[:, :, None] * slide[:, None]


def leads(before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By how much the points outran the predicted boxes: (K×3 m/s, K×3×3 covariances)."""
    lead, changes = (after["middle"] - before["middle"]) * [1, 1, 0], np.abs(after["extent"] - before["extent"]) / 2
    noise, by_ends, ahead = BOX_NOISE + changes[:, :2].max(1), before["abeam"] & (before["still"] == 0), headings(after)
    lead[by_ends] = (ahead * (lead * ahead).sum(1, keepdims=True))[by_ends]
    noise[by_ends] = END_NOISE + changes[by_ends, 0]
    return lead / before["unseen"][:, None], ((noise / before["unseen"]) ** 2)[:, None, None] * np.eye(3)


def seen_whole(tracks: np.ndarray) -> np.ndarray:
    return np.abs(tracks["extent"][:, 0] - tracks["sure_size"][:, 0]) < WHOLE


@kernel
def _enclose(
    points: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    outlined: bool,
    yaws: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> None:
    """Each group's bounds in its own axes. A large one's yaw is turned so that its points hug two sides."""
    for n in range(len(starts)):
        own = rows[starts[n] : starts[n] + sizes[n]]
        _bounds(points, own, yaws[n], low[n], high[n])
        if not outlined or max(high[n, 0] - low[n, 0], high[n, 1] - low[n, 1]) < OUTLINED:
            continue
        heading, least, step = yaws[n], 1e9, len(own) // OUTLINE_SAMPLES + 1
        for slip in SLIP:
            _bounds(points, own[::step], heading + slip, low[n], high[n])
            cos, sin, cost = np.cos(heading + slip), np.sin(heading + slip), 0.0
            for row in own[::step]:
                x, y = cos * points[row, 0] + sin * points[row, 1], cos * points[row, 1] - sin * points[row, 0]
                cost += min(x - low[n, 0], high[n, 0] - x, y - low[n, 1], high[n, 1] - y)
            cost = cost / len(own[::step]) + SLIP_COST * abs(slip)
            if cost < least:
                least, yaws[n] = cost, heading + slip
        _bounds(points, own, yaws[n], low[n], high[n])


@helper
def _bounds(points: np.ndarray, rows: np.ndarray, yaw: float, low: np.ndarray, high: np.ndarray) -> None:
    cos, sin = np.cos(yaw), np.sin(yaw)
    low[0] = low[1] = low[2] = 1e9
    high[0] = high[1] = high[2] = -1e9
    for row in rows:
        x, y, z = points[row, 0], points[row, 1], points[row, 2]
        along, across = cos * x + sin * y, cos * y - sin * x
        low[0], low[1], low[2] = min(low[0], along), min(low[1], across), min(low[2], z)
        high[0], high[1], high[2] = max(high[0], along), max(high[1], across), max(high[2], z)

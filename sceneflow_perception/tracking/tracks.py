"""The state of the tracks, a row for each, in the level frame. Velocities are filtered with a Kalman filter."""

import numpy as np

TRACK = np.dtype(
    [
        ("id", "u4"),  # 0 until it is confirmed
        ("centre", "f8", 3),
        ("yaw", "f8"),
        ("size", "f8", 3),
        ("sure_size", "f8", 3),  # what two sightings in a row have shown, so that one bad cluster leaves no trace
        ("extent", "f8", 3),  # of the last sighting
        ("middle", "f8", 3),  # likewise, moved on as the centre is
        ("count", "i8"),  # its points
        ("velocity", "f8", 3),
        ("covariance", "f8", (3, 3)),
        ("age", "f8"),  # seconds, like the next two
        ("unseen", "f8"),
        ("still", "f8"),  # since it was last seen to move
        ("hits", "i8"),  # results in which it was
        ("doubted", "?"),  # whether its last velocity was refused
        ("abeam", "?"),  # whether it was when a mover last continued it
        ("path", "f8"),  # metres that it has moved in sight
    ],
    align=True,
)

ACCELERATION = 0.5  # (m/s)² a second: the spectral density of a mover's, about 2 m/s² over a tenth of a second
UNMODELLED = 0.08, 0.015  # m/s, and a share of the speed (1σ), that results share, so that no filter averages it out
SURPRISE = 11.3  # χ² with three degrees of freedom, at 99 %
BLINK = 0.35  # seconds that even a new track may be missed
MAX_ACCELERATION = 12.0, 6.0  # m/s²: more than any tyre gives, and than legs do
ESTABLISHED = 3  # hits
SPURT = 0.5  # metres
LEAST_SHARE = 0.25  # of a track's last points; fewer are a fragment
LARGE, BROAD, BRISK = 2.3, 1.3, 2.5  # metres, metres and m/s: more than a cyclist's length and width, and than a walk


def speeds(tracks: np.ndarray) -> np.ndarray:
    return np.hypot(*tracks["velocity"].T[:2])


def variances(tracks: np.ndarray) -> np.ndarray:
    """Of the velocity along one horizontal axis."""
    return (tracks["covariance"][:, 0, 0] + tracks["covariance"][:, 1, 1]) / 2


def vehicle_like(tracks: np.ndarray) -> np.ndarray:
    length, width, _ = tracks["size"].T
    return (np.maximum(length, width) > LARGE) | ((width > BROAD) & (speeds(tracks) > BRISK))


def known_vehicles(tracks: np.ndarray) -> np.ndarray:
    return vehicle_like(tracks) & (tracks["id"] > 0) & (tracks["hits"] >= ESTABLISHED)


def overgrown(tracks: np.ndarray) -> np.ndarray:
    """Whether its length rests on one sighting, which may have taken in a part of a neighbour."""
    return tracks["size"][:, 0] - tracks["sure_size"][:, 0] > SPURT


def velocity_gaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.hypot(*(second["velocity"] - first["velocity"]).T[:2])


def predict(tracks: np.ndarray, transform: np.ndarray, dt: float) -> None:
    """Move on by `dt` seconds, and by a 4×4 into the next level frame."""
    turn = transform[:3, :3]
    for place in ("centre", "middle"):
        tracks[place] = (tracks[place] + tracks["velocity"] * dt) @ turn.T + transform[:3, 3]
    tracks["yaw"] += np.arctan2(turn[1, 0], turn[0, 0])
    tracks["velocity"] = tracks["velocity"] @ turn.T
    tracks["covariance"] = turn @ tracks["covariance"] @ turn.T + ACCELERATION * dt * np.eye(3)
    for clock in ("age", "unseen", "still"):
        tracks[clock] += dt


def correct(tracks: np.ndarray, which: np.ndarray, velocities: np.ndarray, covariances: np.ndarray) -> None:
    """With K×3 measured velocities. A surprise is taken for a manoeuvre, so that braking does not lag."""
    prior, innovation = tracks["covariance"][which], (velocities - tracks["velocity"][which])[..., None]
    surprise = innovation.swapaxes(1, 2) @ np.linalg.solve(prior + covariances, innovation)
    prior = prior + np.maximum(1 - SURPRISE / np.maximum(surprise, 1), 0) * innovation * innovation.swapaxes(1, 2)
    gain = prior @ np.linalg.inv(prior + covariances)
    tracks["velocity"][which] += (gain @ innovation)[..., 0]
    tracks["covariance"][which] = prior - gain @ prior


def adopt(tracks: np.ndarray, which: np.ndarray, velocities: np.ndarray, covariances: np.ndarray) -> None:
    """In place of `correct`, for velocities that are filtered already."""
    tracks["velocity"][which], tracks["covariance"][which] = velocities, covariances


def impossible(tracks: np.ndarray, velocities: np.ndarray) -> np.ndarray:
    """Whether each track cannot have changed to its K×3 velocity. Twice in a row, it is the track that errs."""
    changes = np.linalg.norm(velocities - tracks["velocity"], axis=1)
    possible = np.where(vehicle_like(tracks), *MAX_ACCELERATION) * tracks["still"] + 3 * np.sqrt(variances(tracks))
    return (changes > possible) & (tracks["hits"] >= ESTABLISHED) & ~tracks["doubted"]


def strays(tracks: np.ndarray, movers: np.ndarray) -> np.ndarray:
    """Whether each track's mover is a fragment that contradicts it. A sliver fits nearly any motion."""
    fragments = (movers["count"] < LEAST_SHARE * tracks["count"]) & (tracks["hits"] >= ESTABLISHED)
    return fragments & (velocity_gaps(tracks, movers) > 3 * np.sqrt(variances(tracks)))


def published_covariances(tracks: np.ndarray) -> np.ndarray:
    return tracks["covariance"] + ((UNMODELLED[0] + UNMODELLED[1] * speeds(tracks)) ** 2)[:, None, None] * np.eye(3)

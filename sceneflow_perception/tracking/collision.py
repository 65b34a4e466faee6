"""When a box and the robot will meet."""

import numpy as np

from sceneflow_perception.tracking.boxes import local

_CORNERS = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])


def times_to_collision(tracks: np.ndarray, own_velocity: np.ndarray, radius: float) -> np.ndarray:
    """Seconds until each box touches a circle around the sensor, if both keep their velocities; or infinity.

    Seen from the box, the sensor is a ray, and the goal is the box with rounded corners: two rectangles and four discs.
    """
    start = local(-tracks["centre"][:, :2], tracks["yaw"])[:, None]
    velocity = local((own_velocity - tracks["velocity"])[:, :2], tracks["yaw"])[:, None] + 1e-12
    halves = tracks["size"][:, None, :2] / 2
    walls = (halves + radius * np.eye(2)) * np.sign(velocity)
    enter, leave = np.maximum(((-walls - start) / velocity).max(2), 0), ((walls - start) / velocity).min(2)
    offsets, squared_speed = start - halves * _CORNERS, (velocity**2).sum(2)
    closest = -(offsets * velocity).sum(2) / squared_speed
    chord = closest**2 - ((offsets**2).sum(2) - radius**2) / squared_speed
    spread = np.sqrt(np.abs(chord))
    by_discs = np.where((chord >= 0) & (closest + spread >= 0), np.maximum(closest - spread, 0), np.inf)
    times = np.minimum(np.where(enter <= leave, enter, np.inf).min(1), by_discs.min(1))
    return np.where(times < 1e6, times, np.inf)

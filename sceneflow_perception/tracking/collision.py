"""When a box and the robot will meet."""

from math import inf, sqrt

from sceneflow_perception.tracking.boxes import Box

NEVER = 1e6  # seconds


def time_to_collision(box: Box, velocity: complex, radius: float, doubt: float = 0.0) -> float:
    """Seconds until a box with this velocity relative to the sensor touches a circle around it; or infinity.

    If it misses by less than `doubt` m/s sideways make up for, the seconds until it passes.
    """
    velocity += 1e-12
    speed = abs(velocity)
    # In these axes the box stands still, and the sensor moves along x.
    centre, heading = box.centre * -speed / velocity, box.heading * speed / velocity
    ahead, left = heading * box.length / 2, heading * box.width * 0.5j
    miss = abs(centre.imag) - abs(ahead.imag) - abs(left.imag) - radius
    if miss > 0 and not doubt:
        return inf
    corners = centre + ahead + left, centre + ahead - left, centre - ahead - left, centre - ahead + left
    if miss > 0:
        time = min(corners, key=lambda corner: abs(corner.imag)).real / speed
        return time if miss < doubt * time < doubt * NEVER else inf
    # The sensor's path crosses the box with rounded corners: four discs, and the four sides moved out by the radius.
    crossings: list[float] = []
    for k, outward in enumerate((heading * 1j, heading, heading * -1j, -heading)):
        if abs((corner := corners[k]).imag) <= radius:
            chord = sqrt(radius**2 - corner.imag**2)
            crossings += corner.real - chord, corner.real + chord
        start, end = corners[k - 1] + outward * radius, corner + outward * radius
        if start.imag * end.imag < 0:
            crossings.append(start.real + (end - start).real * start.imag / (start - end).imag)
    reached = max(crossings, default=-1.0) >= 0 and min(crossings) < NEVER * speed
    return max(min(crossings), 0.0) / speed if reached else inf

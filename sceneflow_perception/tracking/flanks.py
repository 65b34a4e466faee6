"""Velocities from how far a box has come. A plain flank slides along itself, so only the ends tell its speed."""

from sceneflow_perception.tracking.boxes import Box
from sceneflow_perception.tracking.tracks import LARGE, Track
from sceneflow_perception.tracking.velocity import Velocity

BOX_NOISE, END_NOISE = 0.05, 0.02  # metres (1σ), of any box and of a near vehicle's ends
WHOLE = 0.25  # metres of its length that may be missing
ALONGSIDE = 8.0  # metres: two lanes
STEADY, FALL_SIGMAS = 0.4, 8.0  # m/s that a trusted fit may fall, and its σ for each one beyond


def abeam(track: Track) -> bool:
    """Whether it is a vehicle beside the sensor."""
    place, length = track.box.centre / track.box.heading, track.sure_size[0]
    return length > LARGE and abs(place.real) < length / 2 and abs(place.imag) < ALONGSIDE and track.known_vehicle


def flank_error(track: Track, measured: complex, own_velocity: complex) -> complex:
    """The error (1σ) of a fit that falls from its track as a plain flank's does: to rest, or to keep pace."""
    expected = track.velocity.mean
    fall = max(abs(expected - own_velocity) - abs(measured - own_velocity), abs(expected) - abs(measured))
    return track.box.heading * FALL_SIGMAS * max(fall - STEADY, 0)


def box_velocity(track: Track, seen: Box) -> Velocity | None:
    """By how much the points outran the predicted box, where no velocity was measured or only a flank's."""
    last, velocity, dt = track.sighting, track.velocity.mean, track.unseen
    lead, growth = seen.centre - track.middle, abs(seen.length - last.length) / 2
    if track.still:
        return Velocity(velocity + lead / dt, ((BOX_NOISE + max(growth, abs(seen.width - last.width) / 2)) / dt) ** 2)
    if max(abs(each.length - track.sure_size[0]) for each in (last, seen)) > WHOLE:
        return None
    measured = velocity + (lead / seen.heading).real * seen.heading / dt
    # Ends that stand still are those of a gap through which it is seen.
    return Velocity(measured, ((END_NOISE + growth) / dt) ** 2) if abs(measured) > abs(velocity) / 2 else None

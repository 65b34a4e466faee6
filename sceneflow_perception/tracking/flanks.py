"""Velocities from how far a box has come. A plain flank slides along itself, so only the ends tell its speed."""

from sceneflow_perception.tracking.boxes import Box
from sceneflow_perception.tracking.tracks import END_SIGHTINGS, ESTABLISHED, LARGE, Track
from sceneflow_perception.tracking.velocity import Velocity

BOX_NOISE, END_NOISE = 0.05, 0.02  # metres (1σ), of any box and of a near vehicle's ends
WHOLE = 0.25  # metres of its length that may be missing
ALONGSIDE = 8.0  # metres: two lanes
OUTRUN = 0.5, 0.05  # m/s, and a share of the speed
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


def keep_up_with_front(track: Track, fit: Velocity) -> None:
    """Speed up a fit that the front keeps outrunning, unless the back bears it out. Either end may be a shadow's."""
    box, speeds = track.box, track.end_speeds
    speed = (fit.mean / box.heading).real
    margin = OUTRUN[0] + OUTRUN[1] * abs(speed)
    if len(speeds) < ESTABLISHED or speeds[-1][0] < speed + margin:
        return
    fronts, backs = map(sorted, zip(*speeds, strict=True))
    middle, flank_shows = len(speeds) // 2, abs((box.centre / box.heading).imag) > abs(box.centre) / 2
    if flank_shows and fronts[len(speeds) // END_SIGHTINGS] > speed + margin and abs(backs[middle] - speed) > margin:
        change = box.heading * (fronts[middle] - speed)
        fit.mean += change
        fit.widen(change / 2)
        track.velocity.widen(fit.mean - track.velocity.mean)  # it rests on the earlier fits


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

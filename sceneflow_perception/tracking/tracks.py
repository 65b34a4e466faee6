"""The state of one track, in the level frame, and how its box follows its points."""

from dataclasses import dataclass
from math import copysign, exp, radians, sin
from typing import NamedTuple

from sceneflow_perception.tracking.boxes import OUTLINED, Box
from sceneflow_perception.tracking.velocity import Velocity

BLINK = 0.35  # seconds that even a new track may be missed
MAX_ACCELERATION = 6.0, 12.0  # m/s²: more than legs give, and than any tyre does
ESTABLISHED, END_SIGHTINGS = 3, 5  # hits
SPURT, SWELL = 0.5, 0.1  # metres, for a vehicle and for someone who stands
LEAST_SHARE = 0.25  # of a track's last points; fewer are a fragment
LARGE, BROAD, BRISK = 2.3, 1.3, 2.5  # metres, metres and m/s: more than a cyclist's length and width, and than a walk
HALTING = 0.4  # m/s (1σ) of someone who seems to have stopped
STEERING_SIGMAS = 4.0  # a velocity that is less sure gives no heading
SWERVE = sin(radians(40))  # after such a change of heading, the old size is along other axes
FACE = 0.4  # metres; a near side that is further from where it was expected is hidden
WIDEST = 3.2  # metres; a wider mover has gathered snow or its neighbours, and its size is not kept
RELAXATION = 1.0  # seconds in which a small box forgets its size: people swing their limbs, meet and part


class FrameChange(NamedTuple):
    """From one result's level frame to the next one's. They are tilted against each other by a small angle only."""

    rotation: complex
    translation: complex
    tilt: complex
    rise: float


@dataclass(slots=True, eq=False)
class Track:
    """A mover of the present result is one too, with one hit."""

    box: Box
    count: int
    """The points of its last sighting."""
    velocity: Velocity
    vehicle: bool = False
    found: int = 0
    """The points of the present result's movers that continue it."""
    id: int = 0
    """0 until it is confirmed."""
    sure_size: tuple[float, float, float] = 0.0, 0.0, 0.0
    """What two sightings in a row have shown, so that one bad cluster leaves no trace."""
    sighting: Box = Box(0j, 1 + 0j, 0.0, 0.0, 0.0, 0.0)  # noqa: RUF009 (a tuple)
    """The box of the points that it last had."""
    middle: complex = 0j
    """Their centre, moved on as the box is."""
    step: complex = 0j
    """By how much."""
    age: float = 0.0
    """Seconds, like the next two."""
    unseen: float = 0.0
    still: float = 0.0
    """Since it was last seen to move."""
    hits: int = 1
    """The results in which it was."""
    path: float = 0.0
    """Metres that it has moved in sight."""
    doubted: bool = False
    """Whether its last velocity was refused."""
    abeam: bool = False
    """Whether it was when a mover last continued it."""
    colliding: bool = False
    """Whether it was on a collision course."""
    crowded: bool = False
    """Whether static things stand close around its box."""
    end_speeds: tuple[tuple[float, float], ...] = ()
    """A vehicle's: the m/s of the front and the back of its points, at its last sightings."""

    def __post_init__(self) -> None:
        self.vehicle, self.found = _vehicle_like(self.box, self.velocity), self.count

    @property
    def known_vehicle(self) -> bool:
        return self.vehicle and self.id > 0 and self.hits >= ESTABLISHED

    @property
    def overgrown(self) -> bool:
        """Whether its length rests on one sighting, which may have taken in a part of a neighbour."""
        return self.box.length - self.sure_size[0] > SPURT

    def predict(self, change: FrameChange, dt: float) -> None:
        (rotation, translation, tilt, rise), (centre, heading, z, length, width, height) = change, self.box
        step = self.velocity.mean * dt
        z += self.velocity.climb * dt + (tilt * centre).real + rise
        self.box = Box((centre + step) * rotation + translation, heading * rotation, z, length, width, height)
        self.middle, self.step = (self.middle + step) * rotation + translation, (self.step + step) * rotation
        self.velocity.predict(rotation, dt)
        self.found = 0
        self.age, self.unseen, self.still = self.age + dt, self.unseen + dt, self.still + dt

    def is_stray(self, mover: "Track") -> bool:
        """Whether the mover is a fragment that contradicts the track. A sliver fits nearly any motion."""
        fragment = mover.count < LEAST_SHARE * self.count and self.hits >= ESTABLISHED
        waiting = self.still > BLINK > self.unseen and abs(self.velocity.mean) < HALTING
        tolerance = HALTING if waiting else 3 * self.velocity.variance**0.5
        return fragment and abs(mover.velocity.mean - self.velocity.mean) > tolerance

    def refuses(self, measured: Velocity) -> bool:
        """Whether it cannot have changed to this velocity. Twice in a row, it is the track that errs."""
        possible = MAX_ACCELERATION[self.vehicle] * self.still + 3 * self.velocity.variance**0.5
        return abs(measured.mean - self.velocity.mean) > possible and self.hits >= ESTABLISHED and not self.doubted

    def heading(self) -> complex:
        """That of its velocity, if that is sure enough."""
        speed = abs(self.velocity.mean)
        steered = speed > STEERING_SIGMAS * self.velocity.variance**0.5
        return self.velocity.mean / speed if steered else self.box.heading

    def touches(self, seen: Box) -> bool:
        """Whether the points in its box are partly a wall's, which would draw the box along."""
        swollen = seen.length > self.box.length + SWELL or seen.width > self.box.width + SWELL
        return swollen and self.crowded and self.still > 0

    def halt(self) -> None:
        """Stay where it was last seen."""
        self.box, self.middle = self.box._replace(centre=self.box.centre - self.step), self.middle - self.step
        self.velocity.correct(Velocity(0j, HALTING**2))
        self.step, self.unseen = 0j, 0.0

    def fit(self, seen: Box, count: int, dt: float, flat: bool) -> None:
        """Turn, grow and move the box so that it holds what is seen, and keeps its size.

        If they are `flat`, the points are a sheet that faces the sensor, and do not tell the thickness.
        """
        (length, width, height), last, heading = self.sure_size, self.sighting, seen.heading
        if self.vehicle and not self.still and 0 < self.unseen < BLINK:
            advance, growth = ((seen.centre - self.middle + self.step) / heading).real, (seen.length - last.length) / 2
            speeds = (advance + growth) / self.unseen, (advance - growth) / self.unseen
            self.end_speeds = *self.end_speeds[1 - END_SIGHTINGS :], speeds
        if abs((heading / self.box.heading).imag) > SWERVE:
            length = width = 0.0
        # A vehicle shows a whole side or end, unless it is going behind something.
        if not self.vehicle or (seen.length < length / 2 and seen.width < width / 2 and count >= self.count):
            kept = exp(-dt / RELAXATION)
            length, width = length * kept, width * kept
            height *= 1 if self.still else kept  # without a mover, the points stop short of the ground
        if seen.width < WIDEST or last.width < WIDEST:
            length, width = _grown(length, seen.length, last.length), _grown(width, seen.width, last.width)
            height = _grown(height, seen.height, last.height)
        self.sure_size = length, width, height
        length, width, height = max(length, seen.length), max(width, seen.width), max(height, seen.height)
        if flat:
            least = min(max(length, width), OUTLINED)
            length, width = max(length, least), max(width, least)
        middle, expected = seen.centre / heading, self.box.centre / heading
        along = _placed(middle.real, expected.real, seen.length, length, FACE)
        across = _placed(middle.imag, expected.imag, seen.width, width, FACE)
        z = _placed(seen.z, self.box.z, seen.height, height, 0.0)
        self.box = Box(complex(along, across) * heading, heading, z, length, width, height)
        self.sighting, self.middle, self.step, self.count, self.unseen = seen, seen.centre, 0j, count, 0.0
        self.vehicle = _vehicle_like(self.box, self.velocity)
        self.path += abs(self.velocity.mean) * dt


def _vehicle_like(box: Box, velocity: Velocity) -> bool:
    return box.length > LARGE or box.width > (BROAD if abs(velocity.mean) > BRISK else LARGE)


def _grown(size: float, seen: float, seen_last: float) -> float:
    return min(seen, seen_last) if seen > size < seen_last else size


def _placed(middle: float, expected: float, extent: float, size: float, face: float) -> float:
    """The centre on one axis. The side that faces the sensor is where it was measured, and what is hidden is behind."""
    slack, offset = (size - extent) / 2, expected - middle
    if abs(offset) > slack:
        offset = copysign(slack, offset)
    if abs(middle) > extent / 2 and abs(copysign(slack, middle) - offset) < face:
        offset = copysign(slack, middle)
    return middle + offset

"""A mover in metres, and the decision that a figure is one."""

from dataclasses import dataclass, replace

import numpy as np

from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN
from sceneflow_perception.geometry import rigid
from sceneflow_perception.imaging import at_pixels
from sceneflow_perception.monocular.movers.evidence import Evidence
from sceneflow_perception.monocular.movers.seeds import MAX_PIXELS, MAX_RANGE, Seed
from sceneflow_perception.monocular.movers.stance import Stance
from sceneflow_perception.monocular.photometry import GOOD_MATCH
from sceneflow_perception.monocular.scale_filter import MAX_ERROR

MAX_SPEED, MAX_CLIMB = 45.0, 1.0  # m/s
MAX_HIDDEN = 0.55  # seconds for which a distance is carried on without a sight of the foot
NARROW = 1.2  # metres: a person's width, or a cyclist's from behind
PLAIN_AREA = 300  # pixels; a smaller one counts when it is seen again
MAX_HITS = 10
SIGNIFICANT, STILL_SIGNIFICANT, SURPRISING = 3.5, 2.5, 4.0  # standard deviations

# Standard deviations.
ACCELERATION = 4.0  # m/s²
USUAL_SPEED, USUAL_SPEED_IF_NARROW = 12.0, 3.0  # m/s
DISTANCE_ERROR = 0.1  # share: shadows, kerbs and the depth of the thing itself
UNSEEN_FOOT_ERROR = 0.2  # share
HORIZON_ERROR = 0.005  # radians
FOOT_ERROR = 1.5  # pixels
FLOW_ERROR = 0.1  # pixels of the working size, however many agree
SWAY = 0.2  # m/s: limbs swing, and vehicles turn


@dataclass(frozen=True)
class Mover:
    """An upright plane on the ground, in the reference camera's axes."""

    foot: np.ndarray
    facing: np.ndarray
    """Its level unit normal, away from the camera."""
    velocity: np.ndarray
    noise: np.ndarray
    """3×3 covariance of those errors in the velocity that average out over time."""
    bias: np.ndarray
    """Of those that do not."""
    pixels: np.ndarray
    """N×2, of the small image."""
    hidden: float = 0.0
    """Seconds since its foot was seen."""
    hits: int = 0
    """The frames in which no static thing could have looked like it, less those since in which one could."""

    @property
    def distance(self) -> float:
        return float(self.foot @ self.facing)

    def points(self, evidence: Evidence) -> np.ndarray:
        """N×3 metres, for `pixels`."""
        rays = evidence.lines.camera.lift(self.pixels, np.ones(len(self.pixels)))
        return rays * (self.distance / (rays @ self.facing))[:, None]

    def ends(self, evidence: Evidence) -> np.ndarray:
        return evidence.lines.camera.project(
            rigid.apply(evidence.motion, self.points(evidence) + self.velocity * evidence.dt)
        )

    def carried_on(self, evidence: Evidence) -> "Mover":
        """As it should be in the next frame, with a sample of its pixels."""
        rotation, dt = evidence.motion[:3, :3], evidence.dt
        pixels = replace(self, pixels=self.pixels[:: 1 + len(self.pixels) // MAX_PIXELS]).ends(evidence)
        return Mover(
            rigid.apply(evidence.motion, self.foot + self.velocity * dt),
            rotation @ self.facing,
            rotation @ self.velocity,
            rotation @ self.noise @ rotation.T + (ACCELERATION * dt) ** 2 * np.eye(3),
            rotation @ self.bias @ rotation.T,
            pixels[evidence.lines.camera.contains(pixels)],
            self.hidden + dt,
            self.hits,
        )

    def seed(self, evidence: Evidence) -> Seed:
        """The free flow is more exact than a prediction, but loses what is small and fast."""
        pixels, ends = self.pixels, self.ends(evidence)
        free = at_pixels(evidence.stereo.rough_ends.transpose(1, 2, 0), pixels) + pixels - np.rint(pixels)
        matches, seen = at_pixels(evidence.rough_mismatch, pixels) < GOOD_MATCH, np.isfinite(ends[:, 0])
        if 2 * np.count_nonzero(matches & seen) > len(pixels):
            ends = ends + np.median((free - ends)[matches & seen], 0)
        return Seed(pixels[seen], ends[seen], known=True)


def judge(evidence: Evidence, stance: Stance, last: Mover | None, moving_speed: float) -> tuple[int, Mover | None]:
    """STATIC, MOVING or UNKNOWN for a figure, and the mover if it can be placed. `last` is what it was before."""
    view = stance.figure.closeup
    if stance.foot < 1 / MAX_RANGE:
        return STATIC, None
    distance, error, hidden = view.height / stance.foot, DISTANCE_ERROR, 0.0
    grounded = stance.foot_is_seen(evidence.travel.landmarks)
    if not grounded and stance.foot_is_just_out_of_view():
        distance, error, grounded = distance * (1 - UNSEEN_FOOT_ERROR / 2), UNSEEN_FOOT_ERROR, True
    elif not grounded and last and last.hits > 1 and last.hidden < MAX_HIDDEN:
        distance, error, grounded, hidden = min(distance, last.distance), UNSEEN_FOOT_ERROR, True, last.hidden
    if (furthest := stance.furthest()) < distance:
        grounded &= distance < (1 + 2 * UNSEEN_FOOT_ERROR) * furthest
        distance, error = furthest, UNSEEN_FOOT_ERROR
    velocity, noise, bias, bias_at_rest = _velocity(evidence, stance, distance, error)
    if abs(velocity[1]) > MAX_CLIMB + 3 * np.sqrt(noise[1, 1] + bias[1, 1]) or np.linalg.norm(velocity) > MAX_SPEED:
        return STATIC, None

    # A Kalman filter's correction, from its last velocity or from how fast such things usually are.
    usual = USUAL_SPEED_IF_NARROW if stance.size(distance)[1] < NARROW else USUAL_SPEED
    expected, spread, hits = np.zeros(3), usual**2 * np.eye(3), 0
    if last:
        before, doubt = view.axes @ last.velocity, view.axes @ last.noise @ view.axes.T
        if _sigmas(velocity - before, doubt + noise + bias) < SURPRISING:
            expected, spread, hits = before, doubt, last.hits
    gain = spread @ np.linalg.inv(spread + noise)
    velocity, noise = (expected + gain @ (velocity - expected)) * (1, 0, 1), spread - gain @ spread
    sigmas = _sigmas(velocity, noise + bias_at_rest)
    if sigmas < STILL_SIGNIFICANT or np.linalg.norm(velocity) < moving_speed:
        return STATIC, None
    needed = STILL_SIGNIFICANT if hits else SIGNIFICANT
    hits = hits - 1 if stance.may_be_static() else min(hits + 1, MAX_HITS)
    if sigmas < needed or hits < 1 or not stance.is_upright(distance):
        return UNKNOWN, None
    if not grounded:  # above something nearer, it may be a reflection in that
        return MOVING if stance.is_cut else UNKNOWN, None
    pixels = np.argwhere(view.paste(stance.outline(distance)))[:, ::-1].astype(float)
    axes, foot = view.axes, np.array([view.x[stance.columns].mean() * distance, view.height, distance])
    mover = Mover(
        foot @ axes, axes[2], velocity @ axes, axes.T @ noise @ axes, axes.T @ bias @ axes, pixels, hidden, hits
    )
    if not len(pixels):
        return UNKNOWN, None
    return UNKNOWN if hits == 1 and len(pixels) < PLAIN_AREA else MOVING, mover


def _velocity(evidence: Evidence, stance: Stance, distance: float, error: float) -> tuple[np.ndarray, ...]:
    """In the close-up's axes: the velocity over the ground, `noise` and `bias` as in `Mover`, and the bias
    against which rest is tested. Distances err by a factor, so half and twice that of a static thing are as unlikely.
    """
    figure, view, dt = stance.figure, stance.figure.closeup, evidence.dt
    assert evidence.travel.covariance is not None
    relative, foot = figure.motion * distance / dt, view.height / distance
    flow_error = FLOW_ERROR / evidence.views[0].sizes.working.fx
    noise = (figure.covariance + flow_error**2 * np.diag([1, 1, (2 / foot) ** 2])) * (distance / dt) ** 2
    share = error**2 + (HORIZON_ERROR**2 + (FOOT_ERROR / view.focal) ** 2) / foot**2
    velocity, travel = relative - view.travel / dt, view.travel / dt
    ego = view.axes @ evidence.travel.covariance[:3, :3] @ view.axes.T / dt**2
    # An error in the scale is one in the distance too, and so makes nothing move.
    scale = min(travel @ ego @ travel / (travel @ travel + 1e-6) ** 2, MAX_ERROR**2)
    ego += scale * (np.outer(velocity, velocity) - 0.8 * np.outer(travel, travel))
    by_distance, ratio = (
        share * np.outer(relative, relative),
        np.linalg.norm(travel) / (np.linalg.norm(relative) + 1e-6),
    )
    return velocity, noise + SWAY**2 * np.eye(3), ego + by_distance, ego + ratio * by_distance


def _sigmas(velocity: np.ndarray, covariance: np.ndarray) -> float:
    """The Mahalanobis length of its level part."""
    return float(np.sqrt(velocity[::2] @ np.linalg.solve(covariance[::2, ::2], velocity[::2])))

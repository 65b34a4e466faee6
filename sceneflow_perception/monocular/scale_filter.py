"""A Kalman filter for the distance travelled. Landmarks hand the scale on, and the ground or odometry corrects it."""

from dataclasses import dataclass, replace

import numpy as np

from sceneflow_perception.monocular import scale
from sceneflow_perception.monocular.road import Road

# Relative standard deviations.
ODOMETRY_ERROR = 0.02  # poses come without one
GROUND_ERROR = 0.035  # of one frame's scale by the height: roads are not flat
LASTING_ERROR = 0.035  # of the scale by the height, however many frames agree: they see the same road
DRIFT = 0.012  # each frame, as the landmarks are renewed
MAX_ERROR = 0.07  # beyond it the speed is unknown
VAGUE = 0.15  # beyond it a prediction agrees with any ground, and so confirms none

RENEWAL = 0.2  # metres a frame; at less, the landmarks keep their depths
GATE = 2.5  # standard deviations
MAX_TRUST = 4

# A second frame must agree with a ground that is less clear than this, as a glossy bonnet or a crest gives.
CLEAR_PATCHES, CLEAR_SUPPORT = 60, 0.6
CLEAR_ERROR = 0.05  # with the errors above, 15 % is then over two standard deviations


@dataclass(frozen=True)
class Distance:
    metres: float
    variance: float
    """Relative: that of the scale, which lasts from frame to frame."""
    source: str
    trust: int = 1
    """Rises when the ground bears the scale out, and falls when it does not."""
    noise: float = 0.0
    """The relative variance that is this frame's alone."""

    @classmethod
    def measured(cls, found: scale.Scale, road: Road | None) -> "Distance":
        if road is None or found.source == scale.ODOMETRY:
            return cls(found.factor, ODOMETRY_ERROR**2, found.source, MAX_TRUST)
        clear = road.patches >= CLEAR_PATCHES and road.support > CLEAR_SUPPORT and road.error < CLEAR_ERROR
        return cls(found.factor, road.error**2 + GROUND_ERROR**2, found.source, int(clear))

    @property
    def is_known(self) -> bool:
        return self.trust > 0 and self.variance < MAX_ERROR**2

    @property
    def total_variance(self) -> float:
        return self.variance + self.noise + LASTING_ERROR**2 * (self.source == scale.CAMERA_HEIGHT)

    def by_landmarks(self, metres: float, noise: float) -> "Distance":
        """The next frame's, which the landmarks give at this one's scale."""
        drift = DRIFT**2 * min(metres / RENEWAL, 1) + min(noise, DRIFT**2)
        return replace(self, metres=metres, variance=self.variance + drift, noise=noise)

    def by_inertia(self, metres: float, noise: float) -> "Distance":
        """The next frame's, from the last speed alone. One contradiction ends the trust in that."""
        return replace(self, metres=metres, variance=self.variance + noise, noise=0.0, trust=min(self.trust, 1))

    def admits(self, measured: "Distance") -> bool:
        spread = self.variance + self.noise + measured.variance
        return bool(np.log(measured.metres / self.metres) ** 2 < GATE**2 * spread)

    def corrected(self, measured: "Distance | None") -> "Distance":
        if measured is None:  # one sight of the ground is too little to go on
            return self if self.trust > 1 else replace(self, trust=0)
        if measured.source == scale.ODOMETRY or (not self.trust and self.variance > VAGUE**2):
            return measured
        if not self.admits(measured):
            if self.trust <= 1:
                return replace(measured, trust=0)
            doubt = min(abs(np.log(measured.metres / self.metres)), 2 * VAGUE) / self.trust  # the ground may be right
            return replace(self, trust=self.trust - 1, noise=self.noise + doubt**2)
        gain = self.variance / (self.variance + measured.variance)
        metres, trust = self.metres * (measured.metres / self.metres) ** gain, min(max(self.trust + 1, 2), MAX_TRUST)
        return Distance(metres, (1 - gain) * self.variance, measured.source, trust, self.noise)

"""A velocity with its covariance, and the Kalman filter on it.

Horizontal vectors are complex numbers, x + iy, so a rotation is a product. A 2×2 covariance is then a `variance`,
(xx + yy) / 2, and a `pseudo` variance, (xx - yy) / 2 + i·xy: it takes a vector v to variance·v + pseudo·conj(v).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

ACCELERATION = 0.5  # (m/s)² a second: the spectral density of a mover's, about 2 m/s² over a tenth of a second
UNMODELLED = 0.08, 0.015  # m/s, and a share of the speed (1σ), that results share, so that no filter averages it out
SURPRISE = 10.0  # χ² with two degrees of freedom, at 99.3 %

# From a flat 3×3 covariance to (variance, pseudo variance, vertical variance), and back.
_PACK = np.array([[1, 0, 0, 0, 1, 0, 0, 0, 0], [1, 1j, 0, 1j, -1, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0, 0, 0, 2]]).T / 2
_UNPACK = _PACK.conj().T * [[2], [2], [1]]


@dataclass(slots=True, eq=False)
class Velocity:
    """In m/s over the ground, in the level frame."""

    mean: complex
    variance: float
    pseudo: complex = 0j
    climb: float = 0.0
    climb_variance: float = 1e6

    @classmethod
    def each_of(cls, means: np.ndarray, covariances: np.ndarray, level: np.ndarray) -> list["Velocity"]:
        """From K×3 and K×3×3 in the sensor's axes, which the 3×3 `level` rotates."""
        packed = (level @ covariances @ level.T).reshape(-1, 9).dot(_PACK).tolist()
        return [
            cls(complex(x, y), variance.real, pseudo, z, vertical.real)
            for (x, y, z), (variance, pseudo, vertical) in zip(means.dot(level.T).tolist(), packed, strict=True)
        ]

    def predict(self, rotation: complex, dt: float) -> None:
        self.mean *= rotation
        self.pseudo *= rotation * rotation
        self.variance += ACCELERATION * dt
        self.climb_variance += ACCELERATION * dt

    def widen(self, error: complex) -> None:
        """Add an error (1σ) in one direction."""
        self.variance += abs(error) ** 2 / 2
        self.pseudo += error * error / 2

    def correct(self, measured: "Velocity") -> None:
        """A surprise is taken for a manoeuvre, so that braking does not lag."""
        innovation = measured.mean - self.mean
        weighted = _solve(self.variance + measured.variance, self.pseudo + measured.pseudo, innovation)
        if (surprise := (weighted * innovation.conjugate()).real) > SURPRISE:
            self.widen(innovation * (1 - SURPRISE / surprise) ** 0.5)
            weighted = _solve(self.variance + measured.variance, self.pseudo + measured.pseudo, innovation)
        self.mean += self.variance * weighted + self.pseudo * weighted.conjugate()
        prior, gained = _inverse(self.variance, self.pseudo), _inverse(measured.variance, measured.pseudo)
        self.variance, self.pseudo = _inverse(prior[0] + gained[0], prior[1] + gained[1])
        gain = self.climb_variance / (self.climb_variance + measured.climb_variance)
        self.climb += gain * (measured.climb - self.climb)
        self.climb_variance *= 1 - gain

    def published(self) -> tuple[float, complex, float]:
        """The (variance, pseudo variance, vertical variance) that users get."""
        lasting = (UNMODELLED[0] + UNMODELLED[1] * abs(self.mean)) ** 2
        return self.variance + lasting, self.pseudo, self.climb_variance + lasting


def covariances(velocities: Sequence[Velocity]) -> np.ndarray:
    """The published ones, K×3×3."""
    return np.array([each.published() for each in velocities]).reshape(-1, 3).dot(_UNPACK).real.reshape(-1, 3, 3)


def _inverse(variance: float, pseudo: complex) -> tuple[float, complex]:
    variance = variance * (1 + 1e-9) + 1e-12  # a singular covariance must not divide by zero
    determinant = variance * variance - abs(pseudo) ** 2
    return variance / determinant, pseudo / -determinant


def _solve(variance: float, pseudo: complex, vector: complex) -> complex:
    variance, pseudo = _inverse(variance, pseudo)
    return variance * vector + pseudo * vector.conjugate()

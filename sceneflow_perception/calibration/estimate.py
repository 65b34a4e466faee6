"""What is known of one camera's calibration, and the part of it that is in use."""

from dataclasses import dataclass

import numpy as np

from sceneflow_perception.geometry import rigid

# 1σ, within which a measurement is worth reporting.
ROTATION_TOLD, OFFSET_TOLD = np.radians(0.3), 0.0075
ROUGH_ROTATION_TOLD = np.radians(0.4)  # for an error so large that a rough measurement is far better than none


@dataclass(frozen=True)
class Correction:
    rotation: tuple[float, ...] = (0.0, 0.0, 0.0)
    """A rotation vector in the camera's optical frame, which follows the extrinsics."""
    time_offset: float = 0.0
    """Seconds to add to the LiDAR's stamps."""
    translation: tuple[float, ...] = (0.0, 0.0, 0.0)
    """Metres in the optical frame, which follow the rotation. It is zero along the axes where none is clear."""

    def __str__(self) -> str:
        parts = [f"{np.degrees(np.linalg.norm(self.rotation)):.1f} degrees"] * any(self.rotation)
        parts += [f"{np.linalg.norm(self.translation):.2f} m"] * any(self.translation)
        return " and ".join(parts + [f"{self.time_offset * 1e3:+.0f} ms"] * bool(self.time_offset))

    def applied_to(self, extrinsics: np.ndarray) -> np.ndarray:
        if not any(self.rotation + self.translation):
            return extrinsics
        return rigid.from_vectors(np.array(self.rotation), np.array(self.translation)) @ extrinsics


@dataclass(frozen=True)
class CalibrationEstimate:
    measured: Correction = Correction()
    rotation_sigma: float = np.inf
    """Radians, about the least certain axis."""
    time_offset_sigma: float = np.inf
    applied: Correction = Correction()
    """It leaves out what is too small to matter, or too uncertain."""
    mistake: str | None = None
    """Why the images do not count, if they do not."""
    suspicion: str | None = None
    """A mistake that is likely but not proven. Meanwhile nothing is measured or corrected."""
    samples: int = 0
    """The pairs of images that it rests on."""

    @property
    def tells_rotation(self) -> bool:
        improves = self.rotation_sigma <= min(ROUGH_ROTATION_TOLD, np.radians(self.degrees) / 4)
        return bool(self.rotation_sigma <= ROTATION_TOLD or improves)

    @property
    def tells_time_offset(self) -> bool:
        return self.time_offset_sigma <= OFFSET_TOLD

    @property
    def degrees(self) -> float:
        """Of the measured rotation."""
        return float(np.degrees(np.linalg.norm(self.measured.rotation)))

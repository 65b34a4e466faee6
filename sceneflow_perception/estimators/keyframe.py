"""A frame inside the estimator, with the work that all the windows that hold it share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from sceneflow_perception import sweep
from sceneflow_perception.calibration.estimate import Correction
from sceneflow_perception.estimators.deskewing import deskewed
from sceneflow_perception.frames import CameraImage, Frame
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.settings.specs import FIRST_CAMERA
from sceneflow_perception.stages import Exposure

# Stamps of sensors that trigger each other differ steadily by about this much (KITTI's by 10 ms), so it is no motion.
STAMP_TOLERANCE_NS = 15_000_000
STEP_TOLERANCE_NS = 5_000_000  # intervals that differ by less count as the same


@dataclass(eq=False)
class Keyframe:
    frame: Frame
    """As measured."""
    extrinsics: np.ndarray
    """4×4 from the LiDAR's axes to the frame's."""
    cameras: Mapping[str, Camera]
    """Those that took its images."""
    scan: sweep.Scan | None = None
    """The sweep in the LiDAR's axes, deskewed to its own middle."""
    exposures: dict[str, Exposure] = field(default_factory=dict)
    """By camera."""
    stale: bool = False
    """Whether its sweep is a copy of the one before, and so older than its stamp."""
    stale_images: set[str] = field(default_factory=set)
    """Likewise, by camera."""
    twist: np.ndarray | None = None
    scene: sweep.RigidScene | None = None
    """These two are what was found with it as the reference, for a slow camera whose next image is yet to come."""
    _phase: float | None = None
    _corrections: dict[str, Correction] = field(default_factory=dict)
    _repeats: dict[int, bool] = field(default_factory=dict)

    @property
    def images(self) -> dict[str, CameraImage]:
        """With their extrinsics corrected."""
        return {
            name: replace(image, lidar_to_camera=self._correction(name).applied_to(image.lidar_to_camera))
            for name, image in self.given_images.items()
        }

    @property
    def given_images(self) -> dict[str, CameraImage]:
        own = self.frame.image
        first = {} if own is None else {FIRST_CAMERA: CameraImage(self.frame.stamp_ns, own, self.extrinsics)}
        return first | dict(self.frame.other_images)

    @property
    def is_timed(self) -> bool:
        return np.size(np.asarray(self.frame.point_times)) > 1

    @property
    def is_skewed(self) -> bool:
        return self.is_timed and self._phase is None

    @property
    def sweep_stamp_ns(self) -> int:
        """The middle of the sweep, or the time to which its driver has moved it."""
        return self.frame.stamp_ns + round(self.time_at(0.5 if self._phase is None else self._phase) * 1e9)

    def time_at(self, phase: float) -> float:
        """Seconds from the frame's stamp to a share of the sweep's duration."""
        return (1 - phase) * self._times[0] + phase * self._times[1]

    @cached_property
    def _times(self) -> tuple[float, float]:
        times = np.asarray(0.0 if self.frame.point_times is None else self.frame.point_times)
        return (float(times.min()), float(times.max())) if times.size else (0.0, 0.0)

    def as_measured(self, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """Some of a timed sweep's points in the LiDAR's axes, and their times."""
        points = rigid.apply(rigid.invert(self.extrinsics), np.asarray(self.frame.points)[rows])
        return points, np.asarray(self.frame.point_times)[rows]

    def take_as_compensated(self, phase: float | None) -> bool:
        """To that share of the sweep's duration, or with None as raw. Returns whether that undoes any work."""
        if not self.is_timed or phase == self._phase:
            return False
        prepared = self.scan is not None
        self._phase, self.scan, self.exposures = phase, None, {}
        return prepared

    def correct(self, camera: str, correction: Correction) -> None:
        if correction != self._correction(camera):
            self._corrections[camera] = correction
            self.exposures.pop(camera, None)

    def _correction(self, camera: str) -> Correction:
        return self._corrections.get(camera, Correction())

    def since_sweep(self, stamp_ns: int, camera: str = FIRST_CAMERA) -> float:
        """Seconds from the sweep to a stamp of that camera's clock. The frame's own stamp is the first camera's."""
        return (stamp_ns - self.sweep_stamp_ns) / 1e9 - self._correction(camera).time_offset

    def lags(self, rows: np.ndarray, stamp_ns: int, camera: str) -> np.ndarray:
        """Seconds from the measurement of some of the points to such a stamp."""
        lags = np.full(len(rows), self.since_sweep(stamp_ns, camera), np.float32)
        if self.is_timed:
            lags += (self.sweep_stamp_ns - self.frame.stamp_ns) / 1e9 - np.asarray(self.frame.point_times).take(rows)
        return lags

    def repeats(self, earlier: "Keyframe") -> bool:
        """As from a hung driver. Holes count as equal, and most sweeps differ in their first points already."""
        if (key := earlier.frame.stamp_ns) not in self._repeats:
            points, others = np.asarray(self.frame.points), np.asarray(earlier.frame.points)
            same = len(points) and all(np.array_equal(points[:n], others[:n], equal_nan=True) for n in (100, None))
            self._repeats[key] = bool(same) or self.sweep_stamp_ns <= earlier.sweep_stamp_ns
        return self._repeats[key]

    def prepare(self, twist: np.ndarray | None, body_box: np.ndarray | None) -> None:
        """Make `scan`, deskewed with the LiDAR's `twist` if that is known."""
        assert self.frame.points is not None
        points, stamp_ns = self.frame.points, self.sweep_stamp_ns
        if not np.array_equal(self.extrinsics, np.eye(4)):
            points = rigid.apply(rigid.invert(self.extrinsics), points)
        if twist is not None and self.is_skewed:
            points = deskewed(
                points, np.asarray(self.frame.point_times) - (stamp_ns - self.frame.stamp_ns) / 1e9, twist
            )
        self.scan = sweep.prepare(stamp_ns, points, self.frame.up, body_box)

    def placed(
        self, stamp_ns: int, extrinsics: np.ndarray, twist: np.ndarray | None, camera: str = FIRST_CAMERA
    ) -> np.ndarray:
        """4×4 from `scan` to a sensor's axes as those stood at a stamp. Without a twist, the LiDAR did not move."""
        if twist is None:
            return extrinsics
        return extrinsics @ rigid.invert(rigid.from_twist(twist, self.since_sweep(stamp_ns, camera)))

    def points_at(
        self, stamp_ns: int, extrinsics: np.ndarray, twist: np.ndarray | None, camera: str = FIRST_CAMERA
    ) -> np.ndarray:
        """The N×3 points, `placed` there."""
        assert self.frame.points is not None
        if self.scan is None or (twist is None and not self.is_skewed):
            same = extrinsics is self.extrinsics
            return (
                self.frame.points
                if same
                else rigid.apply(extrinsics @ rigid.invert(self.extrinsics), self.frame.points)
            )
        return rigid.apply(self.placed(stamp_ns, extrinsics, twist, camera), self.scan.input)


def heights_of(scan: sweep.Scan, rows: np.ndarray) -> np.ndarray:
    """Metres above the ground for rows of the sweep. Those of snow and of what is no return are infinite."""
    heights = scan.return_heights
    if len(heights) < len(scan.input):
        heights = np.full(len(scan.input), np.inf, np.float32)
        heights[scan.returns] = scan.return_heights
    heights = heights.take(rows)
    return np.where(heights > -np.inf, heights, np.float32(np.inf))


def sweep_interval(reference: Keyframe, following: Keyframe) -> float:
    return (following.sweep_stamp_ns - reference.sweep_stamp_ns) / 1e9


def lidar_hung(reference: Keyframe, following: Keyframe) -> bool:
    """Whether either sweep is older than its stamp."""
    return reference.stale or following.repeats(reference)


def in_step(earlier: Keyframe, later: Keyframe, stamps_ns: tuple[int, int]) -> bool:
    """Whether two stamps are as far apart as two keyframes' sweeps."""
    return abs(stamps_ns[1] - stamps_ns[0] - (later.sweep_stamp_ns - earlier.sweep_stamp_ns)) <= STEP_TOLERANCE_NS


def triggered(earlier: Keyframe, later: Keyframe, stamps_ns: tuple[int, int], camera: str = FIRST_CAMERA) -> bool:
    """Whether two keyframes' sweeps count as taken at two stamps."""
    near = abs(earlier.since_sweep(stamps_ns[0], camera)) <= STAMP_TOLERANCE_NS / 1e9
    return near and not earlier.is_skewed and in_step(earlier, later, stamps_ns)

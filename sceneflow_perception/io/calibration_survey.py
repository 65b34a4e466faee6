"""`doctor`'s measurement of the calibration: the estimator's own check, on the first seconds of driving."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from sceneflow_perception.calibration.calibrator import LEAST_OFFSET, LEAST_ROTATION, SAMPLES
from sceneflow_perception.calibration.estimate import CalibrationEstimate
from sceneflow_perception.calibration.mistakes import off_centre
from sceneflow_perception.geometry import rigid
from sceneflow_perception.problems import ERROR, Problem
from sceneflow_perception.settings.specs import FIRST_CAMERA
from sceneflow_perception.stream.observation import CameraView
from sceneflow_perception.stream.pipeline import Pipeline
from sceneflow_perception.stream.settings import role_of
from sceneflow_perception.stream.synchroniser import Captures

_AT_REST = 0.1  # m/s, or ten times the rad/s
_FURTHER = ("right", "left"), ("down", "up"), ("ahead", "back")  # for a negative and a positive correction of x, y, z
_REST_PAUSE, _PATIENCE, _FRUITLESS_PAUSE, _ENOUGH = 5, 12, 50, 100  # windows


@dataclass(frozen=True, eq=False)
class CameraFinding:
    name: str
    estimate: CalibrationEstimate
    frames: tuple[str, str]
    """The LiDAR's and the camera's."""
    lidar_to_camera: np.ndarray | None
    time_offset: float | None
    """These two are the settings as measured, or None if the recording cannot tell."""

    def as_json(self) -> dict[str, object]:
        found, matrix = self.estimate, self.lidar_to_camera
        return {
            "lidar_to_camera": None if matrix is None else matrix.ravel().tolist(),
            "time_offset": self.time_offset,
            "rotation_error_deg": None if matrix is None else (-np.degrees(found.measured.rotation)).tolist(),
            "translation_error_m": None if matrix is None else np.subtract(0, found.measured.translation).tolist(),
            "rotation_sigma_deg": None if matrix is None else float(np.degrees(found.rotation_sigma)),
            "time_offset_sigma": None if self.time_offset is None else found.time_offset_sigma,
            "mistake": found.mistake,
        }

    def facts(self) -> dict[str, str]:
        found, unknown = self.estimate, "cannot tell from this recording: "
        if found.mistake:
            unknown += "the images do not fit the sweeps"
        else:
            unknown += "it needs about three seconds of driving past things with texture, best with a turn"
        rotation = offset = unknown
        if self.lidar_to_camera is not None:
            tilt, pan, roll = -np.degrees(found.measured.rotation)
            rotation = (
                f"{found.degrees:.2f} +- {np.degrees(found.rotation_sigma):.2f} degrees (tilt {tilt:+.2f}, pan"
                f" {pan:+.2f}, roll {roll:+.2f}), from {found.samples} pairs of images"
            )
        if self.time_offset is not None:
            offset = f"{self.time_offset:+.3f} +- {found.time_offset_sigma:.3f} s, to add to the LiDAR's stamps"
        return {role_of("rotation error", self.name): rotation, role_of("time offset", self.name): offset}

    def problems(self) -> Iterator[Problem]:
        found, named, error = self.estimate, self.name and f"{self.name}: ", self.estimate.measured.time_offset
        if found.mistake:
            return
        untold = any(found.applied.rotation + found.applied.translation) and self.lidar_to_camera is None
        untold |= bool(found.applied.time_offset) and self.time_offset is None
        if found.suspicion or untold:
            cause = found.suspicion or f"it is off by about {found.applied}"
            text = f"the calibration looks wrong ({cause}); to be sure, record more driving, with a turn"
            yield Problem(role_of("suspect_calibration", self.name), named + text)
        # Only beyond doubt, so that nobody is told to change a good calibration.
        if self.lidar_to_camera is not None and np.radians(found.degrees) > max(
            LEAST_ROTATION, 3 * found.rotation_sigma
        ):
            text = f"the calibration's rotation is {found.degrees:.1f} degrees off; use the transform as measured"
            yield Problem(role_of("rotation_error", self.name), named + text)
        if self.lidar_to_camera is not None and any(found.measured.translation):
            ways = zip(found.measured.translation, _FURTHER, strict=True)
            place = " and ".join(f"{abs(metres):.2f} m further {way[metres > 0]}" for metres, way in ways if metres)
            text = f"in its own view, the camera is about {place} than its transform says"
            yield Problem(role_of("translation_error", self.name), f"{named}{text}; use the transform as measured")
        if self.time_offset is not None and abs(error) > max(LEAST_OFFSET, 3 * found.time_offset_sigma):
            remedy = "check the camera's clock" if self.name else f"set `time_offset` to {self.time_offset:.3f}"
            text = f"the LiDAR's stamps are {abs(error) * 1e3:.0f} ms {'early' if error > 0 else 'late'}; {remedy}"
            yield Problem(role_of("time_offset", self.name), named + text)

    def to_paste(self) -> list[str]:
        """The flags, which only the first camera has, and the link for TF."""
        flags, lines = [], []
        if self.lidar_to_camera is not None:
            flags.append(f'--lidar-to-camera "{" ".join(f"{each:.6f}" for each in self.lidar_to_camera.ravel())}"')
            pose = rigid.invert(self.lidar_to_camera)
            numbers = *pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat()
            link = [
                f"--{key} {each:.6f}"
                for key, each in zip(("x", "y", "z", "qx", "qy", "qz", "qw"), numbers, strict=True)
            ]
            link += ["--frame-id", shlex.quote(self.frames[0]), "--child-frame-id", shlex.quote(self.frames[1])]
            lines.append(f"ros2 run tf2_ros static_transform_publisher {' '.join(link)}")
        if self.time_offset is not None:
            flags.append(f"--time-offset {self.time_offset:.3f}")
        return [" ".join(flags)] * bool(flags and self.name == FIRST_CAMERA) + lines


class CalibrationSurvey:
    """Give it every window. It passes over most of those at rest, and stops when it has seen enough."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._skip = self._fruitless = self._used = self._samples = 0
        self._done = False
        self._refusals: list[Problem] = []

    def add(self, window: Captures) -> None:
        self._skip -= 1
        if self._done or self._skip >= 0:
            return
        result, problems = self._pipeline.process(window)
        estimator = self._pipeline.estimator
        for stages in estimator.cameras.values():
            stages.calibrator.thorough = True
        estimates = estimator.calibration
        known = {each.code: each for each in (*self._refusals, *problems)}
        codes = [role_of("wrong_calibration", name) for name, each in estimates.items() if each.mistake]
        self._refusals = [Problem(code, known[code].text, ERROR) for code in codes if code in known]
        if (samples := sum(each.samples for each in estimates.values())) != self._samples or codes:
            self._samples, self._used, self._fruitless = samples, self._used + 1, 0
        elif result is not None and np.abs(result.twist * np.repeat([1, 10], 3)).max() < _AT_REST:
            self._skip = _REST_PAUSE
        elif (fruitless := self._fruitless + 1) < _PATIENCE:
            self._fruitless = fruitless
        else:
            self._skip, self._fruitless = _FRUITLESS_PAUSE, 0
        if not estimator.spec.uses_points:
            trusted = [not each.intrinsics.has_doubts for each in estimator.cameras.values()]
            self._done = any(trusted) or self._used >= _PATIENCE
        elif not self._pipeline.settings.cameras:  # a few sweeps in motion tell whether they come deskewed
            self._done = self._fruitless == _PATIENCE - 1
        elif estimates:
            self._done = self._used >= _ENOUGH or all(each.samples == SAMPLES for each in estimates.values())

    def problems(self, views: Mapping[str, CameraView]) -> Iterator[Problem]:
        """The refusals that stood at the end, and the suspicions that nothing has settled."""
        yield from self._refusals
        for name, view in views.items():
            found = self._pipeline.estimator.calibration.get(name, CalibrationEstimate())
            if not (found.mistake or found.suspicion or found.samples) and (
                suspicion := off_centre(view.rectifier.camera)
            ):
                text = f"{name and name + ': '}unless the images are cropped, the calibration is wrong: {suspicion}"
                yield Problem(role_of("off_centre", name), text)

    def finding(self, name: str, view: CameraView, lidar_frame: str) -> CameraFinding:
        found = self._pipeline.estimator.calibration.get(name, CalibrationEstimate())
        unrectify = rigid.invert(view.rectifier.calibration.rectification)
        matrix = unrectify @ found.measured.applied_to(view.cloud_to_camera) if found.tells_rotation else None
        offset = self._pipeline.settings.time_offset + found.measured.time_offset if found.tells_time_offset else None
        return CameraFinding(name, found, (lidar_frame, view.camera_frame), matrix, offset)

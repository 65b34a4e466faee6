"""A look at the start of a recording, so that what would spoil a whole replay shows at once."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice, pairwise

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.recording import Recording
from sceneflow_perception.problems import ERROR, WARN, Problem
from sceneflow_perception.settings.specs import FIRST_CAMERA
from sceneflow_perception.stream.input_check import clock_advice
from sceneflow_perception.stream.messages import frame_name, stamp_ns
from sceneflow_perception.stream.sensor_geometry import SensorGeometry
from sceneflow_perception.stream.settings import Settings, role_of, split_role
from sceneflow_perception.stream.synchroniser import ZERO_STAMPS, check_message
from sceneflow_perception.stream.transforms import names_fixed_frame
from sceneflow_perception.timeline import MAX_DELAY_NS

_SAMPLE = 4  # messages of each sensor
_MAX_TRANSFORMS = 20_000  # messages that are searched for the extrinsics


@dataclass
class _Opening:
    """The first good messages of a sensor, in seconds."""

    count: int
    frame: str = ""
    stamps: list[float] = field(default_factory=list)
    recorded: list[float] = field(default_factory=list)

    @property
    def lead(self) -> float:
        return statistics.median(stamp - time for stamp, time in zip(self.stamps, self.recorded, strict=True))

    @property
    def duration(self) -> float:
        steps = [abs(later - earlier) for earlier, later in pairwise(self.stamps)]
        return self.count * max(steps, default=0.0)


class Survey:
    """It also gives `geometry` the first CameraInfo and the static transforms, which a recorder may have got late."""

    def __init__(
        self, recording: Recording, topics: Mapping[str, str], settings: Settings, geometry: SensorGeometry
    ) -> None:
        self._recording, self._topics, self._settings, self._geometry = recording, topics, settings, geometry
        self.problems: list[Problem] = []
        self.start_ns = 0
        """The first image's stamp, or without a camera the first sweep's."""
        self.camera_frame = self.lidar_frame = ""
        self.recorded_in_step = True
        """Whether the order of recording brings together the messages that belong together."""
        self.camera_asked_for = bool(settings.other_cameras or settings.calibration)
        """Whether the user has named a camera, so that results without its extrinsics would be a surprise."""
        cameras = {name: self._opening(role_of("image", name), 0.0) for name in settings.cameras}
        lidar = self._opening("points", settings.time_offset) if "points" in topics else None
        self._load("tf_static", limit=100)
        frames = {name: self._camera_frame(name, opening) for name, opening in cameras.items()}
        if (first := cameras.get(FIRST_CAMERA, lidar)) is None:
            return
        self.start_ns, self.camera_frame = round(first.stamps[0] * 1e9), frames.get(FIRST_CAMERA, "")
        # A script that writes a bag as fast as it can leaves times of recording that mean nothing.
        self.recorded_in_step = first.recorded[-1] - first.recorded[0] >= 0.5 * (first.stamps[-1] - first.stamps[0])
        if lidar is None:
            return
        self.lidar_frame = lidar.frame
        if first is not lidar:
            self._compare_clocks(first, lidar)
        frames = {name: frame for name, frame in frames.items() if not self._left_out(name)}
        self._load("tf", lambda: not (self._missing_extrinsics(frames) or names_fixed_frame(self._sensor(lidar))))
        self.lidar_frame = self._sensor(lidar)
        if reason := self._missing_extrinsics(frames):
            self.problems.append(Problem("no_extrinsics", reason, ERROR))

    def blocks(self, problem: Problem) -> bool:
        """Whether it leaves no result worth having. The LiDAR goes on without a camera that is not calibrated."""
        kind, camera = split_role(problem.code)
        passes = kind == "out_of_view" or (kind in ("bad_camera_info", "unusable_image") and self._left_out(camera))
        passes |= kind == "no_extrinsics" and not self.camera_asked_for
        return problem.level == ERROR and (self._settings.needs_images or not passes)

    def _sensor(self, lidar: _Opening) -> str:
        return self._geometry.sensor_frame(lidar.frame)

    def _left_out(self, camera: str) -> bool:
        return not self._settings.needs_images and self._geometry.calibration(0, camera) is None

    def _camera_frame(self, name: str, opening: _Opening | None) -> str:
        role = role_of("camera_info", name)
        if fault := self._load(role, lambda: self._geometry.calibration(0, name) is not None):
            self._fail(role, fault)
        calibration = self._geometry.calibration(0, name)
        return calibration.frame if calibration and calibration.frame else opening.frame if opening else ""

    def _fail(self, role: str, reason: str) -> None:
        self.problems.append(Problem(f"bad_{role}", f"{self._topics[role]}: {reason}", ERROR))

    def _opening(self, role: str, offset: float) -> _Opening | None:
        topic = self._topics[role]
        opening, reason = _Opening(self._recording.topics[topic].count), "none of its messages can be read"
        for record in self._recording.messages([topic]):
            try:
                check_message(role, record.message)
            except SceneFlowError as error:
                reason = str(error)
                continue
            if stamp_ns(record.message) == 0:
                reason = ZERO_STAMPS
                continue
            opening.frame = opening.frame or frame_name(record.message.header.frame_id)
            opening.stamps.append(stamp_ns(record.message) / 1e9 + offset)
            opening.recorded.append(record.time_ns / 1e9)
            if len(opening.stamps) == _SAMPLE:
                break
        if opening.stamps:
            return opening
        self._fail(role, reason)
        return None

    def _load(
        self,
        role: str,
        done: Callable[[], bool] = lambda: False,
        limit: int = _MAX_TRANSFORMS,
    ) -> str:
        """Add a topic's messages to the geometry until `done`. If it never is, returns the last bad one's fault."""
        fault = ""
        if role in self._topics and not done():
            for record in islice(self._recording.messages([self._topics[role]]), limit):
                try:
                    self._geometry.add(role, record.message)
                except SceneFlowError as error:
                    fault = str(error)
                if done():
                    return ""
        return fault

    def _missing_extrinsics(self, frames: Mapping[str, str]) -> str:
        try:
            for name, frame in frames.items():
                self._geometry.lidar_to_camera(frame, self.lidar_frame, self.start_ns, name)
        except SceneFlowError as error:
            return str(error)
        return ""

    def _compare_clocks(self, camera: _Opening, lidar: _Opening) -> None:
        """Stamps that differ at the same time of recording, and at the start as well, are on different clocks."""
        gap = lidar.stamps[0] - camera.stamps[0]
        difference, tolerance = lidar.lead - camera.lead, self._settings.max_delay
        # A converter files each message under its stamp. Then only the streams' starts can hint at an offset.
        timed = self.recorded_in_step and max(abs(camera.lead), abs(lidar.lead - self._settings.time_offset)) > 1e-5
        apart = self.recorded_in_step and min(abs(difference), abs(gap)) > tolerance
        disjoint = abs(gap) > 2 * (camera if gap > 0 else lidar).duration + 1
        self.recorded_in_step &= abs(difference) <= tolerance
        if disjoint or (apart and min(abs(difference), abs(gap)) > MAX_DELAY_NS / 1e9):
            self.problems.append(Problem("clock_offset", self._advice(difference if apart else gap), ERROR))
        elif apart and timed:
            self.problems.append(Problem("clock_offset", self._advice(difference), WARN))
        elif abs(gap) > tolerance and not timed:
            self.recorded_in_step = False
            text = f"the LiDAR starts {abs(gap):.2f} s {'after' if gap > 0 else 'before'} the camera"
            self.problems.append(
                Problem("clock_offset", f"{text}; if that is an offset of its clock, set `time_offset`")
            )

    def _advice(self, difference: float) -> str:
        return clock_advice(difference, self._settings)

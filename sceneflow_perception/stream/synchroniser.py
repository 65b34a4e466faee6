"""The cheap half of the pipeline, and its owner of time: from messages to windows of undecoded captures."""

import statistics
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.settings.specs import FIRST_CAMERA
from sceneflow_perception.stream.arrivals import IMAGELESS, LATE, UNUSED, Arrivals
from sceneflow_perception.stream.clouds import TIME_FIELDS, decode_cloud, facing_time, read_fields
from sceneflow_perception.stream.images import check_image
from sceneflow_perception.stream.jitter import Cadence
from sceneflow_perception.stream.messages import Message, frame_name, stamp_ns
from sceneflow_perception.stream.pairing import Capture, SweepPairer
from sceneflow_perception.stream.sensor_geometry import SensorGeometry
from sceneflow_perception.stream.settings import Settings, role_of, split_role
from sceneflow_perception.stream.sweeps import Sweep, SweepAssembler
from sceneflow_perception.stream.video import VideoDecoder, video_codec
from sceneflow_perception.timeline import Timeline

Captures = tuple[Capture, ...]
"""The window of one result, oldest first."""

ZERO_STAMPS = "its stamps are zero; make the driver fill in header.stamp"
_IMAGE_JITTER_NS = 4_000_000  # below it, `interval` had better end exactly at the next image's stamp
_FACING_SAMPLE = 2000  # points


def check_message(role: str, message: Message) -> None:
    """Raise for an image or a cloud that cannot be decoded, or is over the limits. It takes microseconds."""
    if split_role(role)[0] == "points":
        read_fields(message)
    else:
        check_image(message)


class Synchroniser:
    """Call it from one thread. A bad message is noted in `arrivals`, and skipped."""

    def __init__(
        self, settings: Settings, geometry: SensorGeometry, window_size: int, clock: Callable[[], float]
    ) -> None:
        self.arrivals = Arrivals(clock)
        self._settings, self._geometry = settings, geometry
        self._timeline = Timeline[Capture](window_size, thin="points" not in settings.inputs)
        self._zero_stamped: set[str] = set()
        self.measured_offsets_ns: dict[str, int] = {}
        """By camera: what the LiDAR's stamps were found to lack. It only steers the choice of images."""
        self._sweeps, self._cadence = SweepAssembler(geometry, self.arrivals), Cadence()
        self._image_cadence = Cadence(_IMAGE_JITTER_NS)
        self._videos: dict[str, VideoDecoder] = {}
        self._image_frames: dict[str, str] = {}
        self._facing_ns: defaultdict[str, deque[int]] = defaultdict(lambda: deque(maxlen=9))
        self.hold(0)

    def hold(self, hold_ns: int, kind: Callable[..., SweepPairer] = SweepPairer) -> None:
        """Before the first message: wait for late ones, or pair otherwise."""
        settings, counts = self._settings, self.arrivals.counts
        max_gap = round(settings.max_stamp_gap * 1e9) if "points" in settings.inputs else None
        self.pairer = kind(settings.cameras, max_gap, counts, self._facing, hold_ns)

    def add(self, role: str, message: Message) -> list[Captures]:
        """Take a message, and return the windows that it completes.

        `role` is image (an Image or a CompressedImage), camera_info, points, odom, tf or tf_static, or one of
        `Settings.camera_topics` and `Settings.lidar_topics`.
        """
        kind, camera = split_role(role)
        try:
            if kind == "image":
                self._checked_stamp(role, message)
                return self._add_images(camera, self._images(role, message))
            if kind == "points":
                return self._add_sweeps(self._sweeps.add(role, self._checked_stamp(role, message), message))
            self._geometry.add(role, message)
            self.arrivals.accepted(role, None)
        except SceneFlowError as error:
            self.arrivals.rejected(role, str(error))
        return []

    def flush(self) -> list[Captures]:
        """The last windows of a recording."""
        videos = [(split_role(role)[1], decoder.flush()) for role, decoder in self._videos.items()]
        windows = [window for camera, images in videos for window in self._add_images(camera, images)]
        return windows + self._add_sweeps(self._sweeps.flush()) + self._windows(self.pairer.flush())

    def _images(self, role: str, message: Message) -> list[Message]:
        if (codec := video_codec(message)) is None:
            return [message]
        if role not in self._videos or self._videos[role].codec != codec:
            self._videos[role] = VideoDecoder(codec)
        return self._videos[role].add(message)

    def _add_images(self, camera: str, images: list[Message]) -> list[Captures]:
        captures = []
        for image in images:
            self.arrivals.accepted(role_of("image", camera), stamp := stamp_ns(image))
            if camera == FIRST_CAMERA:
                self._image_cadence.add(stamp)
            self._image_frames[camera] = image.header.frame_id
            captures += self.pairer.add_image(stamp, image, camera)
        return self._windows(captures)

    def _add_sweeps(self, sweeps: list[Sweep]) -> list[Captures]:
        captures = []
        for stamp, cloud, whole in sweeps:
            if whole:
                self._cadence.add(stamp)
            self._measure_facing(stamp, cloud)
            captures += self.pairer.add_cloud(stamp, cloud)
        return self._windows(captures)

    def _checked_stamp(self, role: str, message: Message) -> int:
        """On the camera's clock."""
        check_message(role, message)
        if stamp := stamp_ns(message):
            self._zero_stamped.discard(role)
        elif role in self._zero_stamped:  # simulated time starts at zero, so only a second one is a fault
            raise SceneFlowError(ZERO_STAMPS)
        else:
            self._zero_stamped.add(role)
        return stamp + round(self._settings.time_offset * 1e9) * (split_role(role)[0] == "points")

    def _facing(self, camera: str) -> int | None:
        times, offset = self._facing_ns[camera], self.measured_offsets_ns.get(camera, 0)
        return statistics.median_low(times) + offset if times else offset or None

    def _measure_facing(self, stamp: int, cloud: Message) -> None:
        timed = any(field.name.lower() in TIME_FIELDS for field in cloud.fields)
        cloud_frame = frame_name(cloud.header.frame_id)
        registered = timed and self._geometry.sensor_frame(cloud_frame) != cloud_frame
        if registered or not (timed and self._settings.cameras and self._settings.deskew):
            self._facing_ns.clear()
            return
        sweep = decode_cloud(cloud, _FACING_SAMPLE)
        for name in self._settings.cameras if sweep.times is not None else ():
            calibration = self._geometry.calibration(stamp, name)
            frame = (calibration and calibration.frame) or frame_name(self._image_frames.get(name, ""))
            with suppress(SceneFlowError):  # the decoder says what is missing
                axis = self._geometry.lidar_to_camera(frame, cloud_frame, stamp, name)[2, :3]
                self._facing_ns[name].append(round(facing_time(sweep, axis) * 1e9))

    def _windows(self, captures: list[Capture]) -> list[Captures]:
        windows = []
        for capture in captures:
            if capture.cloud is not None:
                images = self.arrivals.inputs["image"].stamps_ns
                capture.jitter_ns = self._cadence.error_ns(capture.stamp_ns + capture.gap_ns, images)
            if capture.image is not None:
                capture.image_jitter_ns = self._image_cadence.error_ns(capture.stamp_ns, self._cadence.stamps)
            if capture.image is None:
                self.arrivals.counts[IMAGELESS] += bool(self._settings.cameras)
                if self._settings.needs_images:
                    continue
            elif capture.cloud is not None:
                self.arrivals.paired(capture.gap_ns)
            self.arrivals.others_paired_at |= dict.fromkeys(capture.other_images, self.arrivals.clock())
            repeated = capture.stamp_ns == self._timeline.last_stamp_ns
            if window := self._timeline.push(capture.stamp_ns, capture):
                windows.append(window)
            elif capture.image is not None:
                self.arrivals.counts[LATE if repeated else UNUSED] += 1
        return windows

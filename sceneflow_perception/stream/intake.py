"""The cheap half of the pipeline: from messages to windows of undecoded captures."""

from dataclasses import replace

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.window import FrameWindow
from sceneflow_perception.stream.clouds import read_fields
from sceneflow_perception.stream.health import Health
from sceneflow_perception.stream.images import check_image
from sceneflow_perception.stream.messages import Message, stamp_ns
from sceneflow_perception.stream.pairing import (
    ALONE_INTERVAL_NS,
    LATE,
    MAX_DELAY_NS,
    PATIENCE_NS,
    UNUSED,
    Capture,
    Pairer,
    Rivals,
)
from sceneflow_perception.stream.rig import Rig
from sceneflow_perception.stream.settings import Settings

Window = tuple[Capture, ...]
"""The captures of one result, oldest first."""

ZERO_STAMPS = "its stamps are zero; make the driver fill in header.stamp"


def check_message(role: str, message: Message) -> None:
    """Raise for an image or a cloud that cannot be decoded, or is over the limits. It takes microseconds."""
    if role == "image":
        check_image(message)
    else:
        read_fields(message)


class Intake:
    """Call it from one thread. A bad message is counted, explained in `health`, and skipped."""

    def __init__(self, settings: Settings, rig: Rig, health: Health, window_size: int, hold_ns: int = 0) -> None:
        self._rig, self._health = rig, health
        self._offset_ns = round(settings.time_offset * 1e9)
        max_gap_ns = round(settings.max_stamp_gap * 1e9) if settings.mode == "camlidar" else None
        self._pairer = Pairer(max_gap_ns, hold_ns, health.count)
        self._window = FrameWindow[Capture](window_size, thin=True)
        self._zero_stamped: dict[str, Message] = {}
        self._max_delay = settings.max_delay
        self._rivals = Rivals()
        # For an outside synchroniser: camera time since the last sweep and since the last pair.
        self._image_stamp = self._since_cloud_ns = self._since_pair_ns = 0

    def add(self, role: str, message: Message) -> list[Window]:
        """Take a message, and return the windows that it completes.

        `role` is image (an Image or a CompressedImage), camera_info, points, odom, tf or tf_static.
        """
        if not self._accept(role, message):
            return []
        if role == "image":
            return self._windows(self._pairer.add_image(stamp_ns(message), message))
        if role == "points":
            return self._windows(self._pairer.add_cloud(stamp_ns(message) + self._offset_ns, message))
        return []

    def expect_delay(self, seconds: float) -> None:
        """Say how late sweeps come, so that the first images do not go on without theirs."""
        self._pairer.expect_delay(round(seconds * 1e9))

    def flush(self) -> list[Window]:
        """The last windows of a recording."""
        return self._windows(self._pairer.flush())

    def observe(self, role: str, message: Message) -> list[Window]:
        """In place of `add`, when an outside synchroniser feeds `add_pair`. Images go on alone while it is silent."""
        if not self._accept(role, message):
            return []
        if role == "points":
            self._since_cloud_ns = 0
        if role != "image":
            return []
        stamp, last_sent = stamp_ns(message), self._window.last_stamp_ns or 0
        step = min(max(stamp - self._image_stamp, 0), PATIENCE_NS // 3)
        self._image_stamp = stamp
        self._since_cloud_ns += step
        self._since_pair_ns += step
        silent = self._since_cloud_ns > PATIENCE_NS or self._since_pair_ns > MAX_DELAY_NS
        return (
            self._windows([Capture(stamp, message)]) if silent and abs(stamp - last_sent) >= ALONE_INTERVAL_NS else []
        )

    def add_pair(self, image: Message, cloud: Message) -> list[Window]:
        """Take an image and a sweep that are already synchronised. Both must also go to `observe`."""
        try:
            self._check("image", image)
            self._check("points", cloud)
        except SceneFlowError:
            return []  # `observe` reports it
        self._since_pair_ns = 0
        stamp = stamp_ns(image)
        return self._windows([Capture(stamp, image, cloud, stamp_ns(cloud) + self._offset_ns - stamp)])

    def _accept(self, role: str, message: Message) -> bool:
        self._health.received(role)
        try:
            if role in ("tf", "tf_static"):
                self._rig.add_transforms(message, static=role == "tf_static")
            elif role == "camera_info":
                self._rig.add_camera_info(message)
            elif role == "odom":
                self._rig.add_odometry(message)
            else:
                self._check(role, message)
        except SceneFlowError as error:
            self._health.rejected(role, str(error))
            return False
        stamp = stamp_ns(message) + self._offset_ns * (role == "points") if role in ("image", "points") else None
        self._health.accepted(role, stamp)
        if stamp is not None and role == "image":
            self._rivals.add_image(stamp)
        elif stamp is not None:
            self._rivals.add_cloud(stamp, message)
        return True

    def _check(self, role: str, message: Message) -> None:
        check_message(role, message)
        # Simulated time starts at zero, so only a zero that follows another is a fault.
        if stamp_ns(message) == 0 and self._zero_stamped.setdefault(role, message) is not message:
            raise SceneFlowError(ZERO_STAMPS)
        if stamp_ns(message) != 0:
            self._zero_stamped.pop(role, None)

    def _windows(self, captures: list[Capture]) -> list[Window]:
        windows = []
        for capture in captures:
            rival = self._rivals.take(capture.stamp_ns)
            if capture.cloud is not None:
                self._health.paired(capture.gap_ns)
                if abs(skew := self._health.skew) > self._max_delay:
                    capture = replace(capture, doubtful_skew=skew, rival=rival)
            repeated = capture.stamp_ns == self._window.last_stamp_ns
            if window := self._window.push(capture.stamp_ns, capture):
                windows.append(window)
            else:
                self._health.count(LATE if repeated else UNUSED)
        return windows

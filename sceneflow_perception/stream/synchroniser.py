"""The cheap half of the pipeline, and its owner of time: from messages to windows of undecoded captures."""

from collections.abc import Callable
from dataclasses import replace

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.stream.arrivals import LATE, UNUSED, Arrivals
from sceneflow_perception.stream.clouds import read_fields
from sceneflow_perception.stream.images import check_image
from sceneflow_perception.stream.messages import Message, stamp_ns
from sceneflow_perception.stream.pairing import Capture, ConcurrentSweeps, NearestPairer, Pairer
from sceneflow_perception.stream.sensor_geometry import SensorGeometry
from sceneflow_perception.stream.settings import Settings
from sceneflow_perception.timeline import Timeline

Captures = tuple[Capture, ...]
"""The window of one result, oldest first."""

ZERO_STAMPS = "its stamps are zero; make the driver fill in header.stamp"


def check_message(role: str, message: Message) -> None:
    """Raise for an image or a cloud that cannot be decoded, or is over the limits. It takes microseconds."""
    if role == "image":
        check_image(message)
    else:
        read_fields(message)


class Synchroniser:
    """Call it from one thread. A bad message is noted in `arrivals`, and skipped."""

    def __init__(
        self, settings: Settings, geometry: SensorGeometry, timeline: Timeline[Capture], clock: Callable[[], float]
    ) -> None:
        self.arrivals = Arrivals(clock)
        self._max_gap_ns = round(settings.max_stamp_gap * 1e9) if "points" in settings.inputs else None
        self.pairer: Pairer = NearestPairer(self._max_gap_ns, self.arrivals.counts)
        """It may be replaced before the first message."""
        self._settings, self._geometry, self._timeline = settings, geometry, timeline
        self._zero_stamped: set[str] = set()
        self._concurrent = ConcurrentSweeps()

    def hold(self, hold_ns: int, sweep_delay_ns: int) -> None:
        """For replay, before the first message: wait for late messages, and for first sweeps that come so late."""
        self.pairer = NearestPairer(self._max_gap_ns, self.arrivals.counts, hold_ns, sweep_delay_ns)

    def add(self, role: str, message: Message) -> list[Captures]:
        """Take a message, and return the windows that it completes.

        `role` is image (an Image or a CompressedImage), camera_info, points, odom, tf or tf_static.
        """
        try:
            stamp = self._checked_stamp(role, message) if role in ("image", "points") else None
            if stamp is None:
                self._geometry.add(role, message)
        except SceneFlowError as error:
            self.arrivals.rejected(role, str(error))
            return []
        self.arrivals.accepted(role, stamp)
        if stamp is None:
            return []
        if role == "image":
            self._concurrent.add_image(stamp)
            return self._windows(self.pairer.add_image(stamp, message))
        self._concurrent.add_cloud(stamp, message)
        return self._windows(self.pairer.add_cloud(stamp, message))

    def flush(self) -> list[Captures]:
        """The last windows of a recording."""
        return self._windows(self.pairer.flush())

    def _checked_stamp(self, role: str, message: Message) -> int:
        """On the camera's clock."""
        check_message(role, message)
        if stamp := stamp_ns(message):
            self._zero_stamped.discard(role)
        elif role in self._zero_stamped:  # simulated time starts at zero, so only a second one is a fault
            raise SceneFlowError(ZERO_STAMPS)
        else:
            self._zero_stamped.add(role)
        return stamp + round(self._settings.time_offset * 1e9) * (role == "points")

    def _windows(self, captures: list[Capture]) -> list[Captures]:
        windows = []
        for capture in captures:
            concurrent = self._concurrent.take(capture.stamp_ns)
            if capture.cloud is not None:
                self.arrivals.paired(capture.gap_ns)
                if abs(offset := self.arrivals.clock_offset) > self._settings.max_delay:
                    capture = replace(capture, clock_offset=offset, concurrent_cloud=concurrent)
            repeated = capture.stamp_ns == self._timeline.last_stamp_ns
            if window := self._timeline.push(capture.stamp_ns, capture):
                windows.append(window)
            else:
                self.arrivals.counts[LATE if repeated else UNUSED] += 1
        return windows

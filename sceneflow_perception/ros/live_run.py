"""Playing a recording to a real node in another process, and collecting what it publishes."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node

from sceneflow_perception.io import Record, open_recording
from sceneflow_perception.io.bag import TYPESTORE
from sceneflow_perception.io.discovery import find_topics
from sceneflow_perception.isolation import NodeProcess, private_domain
from sceneflow_perception.ros.diagnostics import HEARD, IN_PROGRESS
from sceneflow_perception.ros.player import Player
from sceneflow_perception.ros.session import Spinner, open_node
from sceneflow_perception.ros.subscriptions import qos_profile
from sceneflow_perception.settings.specs import node_name
from sceneflow_perception.stream.messages import Message, rclpy_messages, stamp_ns, time_ns
from sceneflow_perception.stream.outputs import SPLIT_CLOUDS, output_types
from sceneflow_perception.stream.settings import Settings, split_role

_STAMP_END = 12  # bytes of a serialised message that opens with a header


@dataclass(frozen=True)
class LiveResult:
    stamp_ns: int
    messages: dict[str, Message]
    """By output name, as rosbags objects."""
    latency_s: float
    """From publishing the image or sweep that the flow leads to, until the last of these messages arrived."""


@dataclass(frozen=True)
class LiveRun:
    results: list[LiveResult]
    frames_sent: int
    """Sweeps or, without a LiDAR, images."""
    diagnostics: dict[str, str]
    """The values of the node's last report."""
    startup_s: float
    """From starting the process until it listened."""
    log: str


def run_live(
    path: str | Path,
    mode: str = "camlidar",
    parameters: Mapping[str, Any] | None = None,
    outputs: Collection[str] | None = None,
    rate: float = 1.0,
    chosen: Mapping[str, str] | None = None,
    keep_large: bool = True,
) -> LiveRun:
    """Start `sceneflow node MODE`, play a recording to it over DDS on this machine only, and stop it again.

    `outputs` names those to listen to, by default all; `interval` is always among them. They are kept in memory.
    Without `keep_large`, images and clouds are None: fresh memory for them takes more of the CPU than encoding does.
    `chosen` names topics by role, where the recording has several.
    """
    parameters = {"recording": Path(path).expanduser().resolve(), **(parameters or {})}
    with (
        open_recording(path) as recording,
        private_domain() as domain,
        open_node("sceneflow_live_run", (), domain) as node,
    ):
        given: dict[str, Any] = {name: str(parameters.get(name) or "") for name in ("calibration", "other_images")}
        settings = Settings(mode, time_offset=float(parameters.get("time_offset", 0)), **given)
        topics = find_topics(recording, settings, chosen)
        lead = topics["points" if "points" in topics else "image"]
        player = Player(node, recording, set(topics.values()))
        listener = _Listener(node, settings, outputs, keep_large)
        sensors = {topic for role, topic in topics.items() if split_role(role)[0] in ("image", "points")}
        sent: list[tuple[str, int, float]] = []

        def note_sending(record: Record) -> None:
            if record.topic in sensors:
                sent.append((record.topic, stamp_ns(record.message), time.monotonic()))

        remappings = [word for role in chosen or () for word in ("-r", f"{role}:={topics[role]}")]
        started = time.monotonic()
        with Spinner(node), NodeProcess.flow_node(mode, parameters, *remappings) as process:
            process.wait_until(player.publishers[lead].get_subscription_count, "to start")
            startup_s = time.monotonic() - started
            player.wait_for_subscribers(1, process.check)
            process.wait_until(listener.is_known, "to find its listeners")
            player.play(rate, note_sending)
            player.wait_until_delivered()
            reports = listener.reports  # the next one may have been made before the last frame came
            process.wait_until(lambda: listener.reports > reports + 1 and listener.has_everything(), "to finish")
        results, frames = listener.results({stamp: at for _, stamp, at in sent}), sum(each[0] == lead for each in sent)
        return LiveRun(results, frames, listener.diagnostics, startup_s, process.log)


class _Listener:
    """Keeps messages undecoded until the end, so as to take little time from the node."""

    def __init__(self, node: Node, settings: Settings, outputs: Collection[str] | None, keep_large: bool) -> None:
        np.empty(30 << 20, np.uint8)  # freeing one large block makes glibc reuse freed memory
        self._keep_large = keep_large
        self.diagnostics: dict[str, str] = {}
        self.reports = 0
        self._idle_reports, self._sweep_offset_ns = 0, round(settings.time_offset * 1e9)
        self._types = {
            name: kind
            for name, kind in output_types(settings.mode, settings.other_cameras).items()
            if outputs is None or name in outputs or name.endswith("interval")
        }
        self._received: list[tuple[str, bytes, float]] = []
        for name, kind in self._types.items():
            message_class, topic = rclpy_messages().message_class(kind), f"/{node_name(settings.mode)}/{name}"
            node.create_subscription(message_class, topic, partial(self._keep, name), qos_profile(100), raw=True)
        node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, qos_profile(10))

    def is_known(self) -> bool:
        """Whether the node has found all these subscriptions. Until then it does not build their outputs."""
        return self._types.keys() <= set(self.diagnostics.get(HEARD, "").split())

    def has_everything(self) -> bool:
        """Whether the node was idle for two reports, which leaves its last messages a second to arrive."""
        return self._idle_reports >= 2

    def results(self, sent: Mapping[int, float]) -> list[LiveResult]:
        messages: defaultdict[int, dict[str, Message]] = defaultdict(dict)
        arrivals: dict[int, float] = {}
        for name, data, arrival in sorted(self._received, key=lambda each: each[0] in SPLIT_CLOUDS):
            if self._is_kept(name):
                stamp = stamp_ns(message := TYPESTORE.deserialize_cdr(data, self._types[name]))
            else:
                message, stamp = None, time_ns(TYPESTORE.deserialize_cdr(data, "builtin_interfaces/msg/Time"))
            if name in SPLIT_CLOUDS:
                stamps = np.array([each for each, found in messages.items() if "interval" in found] or [stamp])
                stamp = int(stamps[np.abs(stamps - stamp - self._sweep_offset_ns).argmin()])
            messages[stamp][name], arrivals[stamp] = message, max(arrival, arrivals.get(stamp, 0.0))
        results = []
        for stamp, found in sorted(messages.items()):
            if ends := [time_ns(message.time_ref) for name, message in found.items() if name.endswith("interval")]:
                _, sent_at = min((abs(each - max(ends)), at) for each, at in sent.items())
                results.append(LiveResult(stamp, found, arrivals[stamp] - sent_at))
        return results

    def _keep(self, name: str, data: bytes) -> None:
        self._received.append((name, data if self._is_kept(name) else data[:_STAMP_END], time.monotonic()))

    def _is_kept(self, name: str) -> bool:
        return self._keep_large or not self._types[name].endswith(("/Image", "/PointCloud2"))

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        values = {entry.key: entry.value for entry in message.status[0].values}
        self._idle_reports = self._idle_reports + 1 if values.get(IN_PROGRESS) == "0" else 0
        self.diagnostics = values
        self.reports += 1

"""A flow node's subscriptions, and the hand-over of their newest window to the thread that estimates."""

import importlib.util
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from rclpy.node import Node

from sceneflow_perception.io.discovery import ROLE_TYPES
from sceneflow_perception.ros.configuration import Configuration
from sceneflow_perception.ros.session import every
from sceneflow_perception.ros.subscriptions import MatchingSubscription, subscribe_to_tf
from sceneflow_perception.stream.intake import Window
from sceneflow_perception.stream.messages import Message
from sceneflow_perception.stream.pipeline import Pipeline

# Deep enough that DDS drops nothing uncounted. Taking a message is cheap, so the queues add no latency.
_DEPTHS = {"image": 30, "camera_info": 30, "points": 30, "odom": 200}
_MATCH_PERIOD_S = 0.2


class Inputs:
    def __init__(self, node: Node, configuration: Configuration, pipeline: Pipeline) -> None:
        self._health, self._add = pipeline.health, pipeline.intake.add
        if configuration.sync != "nearest":
            from sceneflow_perception.ros.synchronizer import Synchronizer  # needs a full ROS 2

            self._add = Synchronizer(configuration.sync, pipeline.settings, pipeline.intake).add
        self._changed = threading.Condition()
        self._waiting: Window | None = None
        self._taken = False
        for role, message in configuration.transforms:
            self._receive(role, message)
        self.hears_tf = importlib.util.find_spec("tf2_msgs") is not None
        if self.hears_tf and not pipeline.settings.lidar_to_camera:
            subscribe_to_tf(node, self._receive)
        self.subscriptions = {
            role: MatchingSubscription(
                node,
                topic,
                ROLE_TYPES[role],
                partial(self._receive, role),
                _DEPTHS[role],
                wants_latched=role == "camera_info",
            )
            for role, topic in configuration.topics.items()
        }
        every(node, _MATCH_PERIOD_S, self._match)

    @property
    def in_progress(self) -> int:
        """Windows that wait, or are being worked on."""
        with self._changed:
            return (self._waiting is not None) + self._taken

    @contextmanager
    def newest_window(self, timeout: float) -> Iterator[Window | None]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting, timeout)
            window, self._waiting = self._waiting, None
            self._taken = window is not None
        yield window
        self._taken = False

    def _receive(self, role: str, message: Message) -> None:
        for window in self._add(role, message):
            with self._changed:
                if self._waiting is not None:
                    self._health.dropped()
                self._waiting = window
                self._changed.notify()

    def _match(self) -> None:
        for subscription in self.subscriptions.values():
            subscription.match()

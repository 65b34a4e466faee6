"""What every recording offers, whatever it is on disk."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from sceneflow_perception.writing.output import Input

logger = logging.getLogger(__name__)

FIRST_STAMP_NS = 1_000_000_000  # of files that have no clock; to ROS, a stamp of zero means "the latest"
CAMERA_INFO_TOPIC, CAMERA_FRAME = "/camera/camera_info", "camera_optical"


class Topic(NamedTuple):
    name: str
    type: str
    """As ROS 2 spells it: `sensor_msgs/msg/Image`."""
    count: int  # type: ignore[assignment]  # hides tuple.count, which nobody needs here


class Record(NamedTuple):
    topic: str
    time_ns: int
    """When the message was recorded. Its header says when it was measured."""
    message: Any


class Recording(ExitStack, ABC):
    """Topics of ROS 2 messages that are read one at a time. Use it as a context manager."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.topics: dict[str, Topic] = {}
        self.metadata: dict[str, str] = {}
        self.notes: list[str] = []
        """What a user should know about this recording, such as that it is cut short. Each was logged."""
        self.sources: list[Input] = []
        """All that it is read from, or would be if it were there. No output may touch these."""

    @abstractmethod
    def messages(self, topics: Collection[str] | None = None, since_ns: int = 0) -> Iterator[Record]:
        """The messages of some topics, or of all that have a standard type, as recorded. Each call starts afresh.

        It seeks to the time of recording `since_ns`.
        """

    def first(self, topic: str) -> Any | None:
        """A topic's first message, if it has one."""
        return next((record.message for record in self.messages([topic])), None)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            logger.warning("%s", text)

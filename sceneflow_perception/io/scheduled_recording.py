"""A data set's files as topics: each message is built when its stamp comes."""

import heapq
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import numpy as np

from sceneflow_perception.io.recording import Record, Recording, Topic
from sceneflow_perception.stream.messages import Message, rosbags_messages

Link = tuple[str, str, np.ndarray]  # parent frame, child frame, and 4×4 from the child to the parent
Builder = Callable[[int, int], Message]  # frame number and stamp to message
TF_TYPE = "tf2_msgs/msg/TFMessage"


class ScheduledRecording(Recording):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._build = rosbags_messages()
        self._schedules: dict[str, tuple[dict[int, int], Builder]] = {}

    def messages(self, topics: Collection[str] | None = None, since_ns: int = 0) -> Iterator[Record]:
        names = [name for name in self._schedules if topics is None or name in topics]
        schedules = [
            [(stamp, order, number) for number, stamp in self._schedules[name][0].items() if stamp >= since_ns]
            for order, name in enumerate(names)
        ]
        for stamp, order, number in heapq.merge(*schedules):
            yield Record(names[order], stamp, self._schedules[names[order]][1](number, stamp))

    def _add(self, topic: str, type_name: str, stamps: dict[int, int], builder: Builder) -> None:
        """`stamps` are by frame number. Messages of one stamp come in the order in which their topics were added."""
        if stamps:
            self.topics[topic] = Topic(topic, type_name, len(stamps))
            self._schedules[topic] = stamps, builder

    def _transforms(self, stamp: int, links: list[Link]) -> Message:
        stamped = [self._build.transform(self._build.header(stamp, name), child, pose) for name, child, pose in links]
        return self._build.new(TF_TYPE, transforms=stamped)

"""The three kinds of file that hold a bag's serialised messages."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import ClassVar, NamedTuple

from sceneflow_perception.io.recording import Topic

# What the libraries' parsers and decompressors let through when they meet corrupt bytes.
PARSER_ERRORS = (AssertionError, EOFError, KeyError, OverflowError, RuntimeError, ValueError, struct.error)


class RawMessage(NamedTuple):
    topic: str
    type: str
    encoding: str
    """`cdr` or `ros1`."""
    time_ns: int
    data: bytes


class Storage(ABC):
    """One file. It is open only while it is being read, so several readers can run side by side."""

    magic: ClassVar[bytes]
    damage: ClassVar[tuple[type[Exception], ...]]
    """What reading raises where the file is cut short or corrupt."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def index(self) -> list[Topic] | None:
        """The topics, or None if only reading the whole file can tell. A name may occur more than once."""

    @abstractmethod
    def read(self, topics: Collection[str]) -> Iterator[RawMessage]:
        """Messages in the order of their time, by way of the index."""

    @abstractmethod
    def scan(self) -> Iterator[RawMessage]:
        """All messages in the order of the file, without the index."""

    def rosbag2_metadata(self) -> str:
        """The copy of metadata.yaml's contents that the file holds, if any."""
        return ""

"""The three kinds of file that hold a bag's serialised messages."""

import heapq
import os
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, ClassVar, NamedTuple

from sceneflow_perception.errors import SceneFlowError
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

    def __init__(self, path: Path, note: Callable[[str], None]) -> None:
        self.path, self.note = path, note

    @abstractmethod
    def index(self) -> list[Topic] | None:
        """The topics, or None if only reading the whole file can tell. A name may occur more than once."""

    @abstractmethod
    def read(self, topics: Collection[str], since_ns: int) -> Iterator[RawMessage]:
        """Messages in the order of their time, by way of the index, which leads past damage and most earlier ones."""

    @abstractmethod
    def scan(self) -> Iterator[RawMessage]:
        """All messages in the order of the file, without the index."""

    def rosbag2_metadata(self) -> str:
        """The copy of metadata.yaml's contents that the file holds, if any."""
        return ""

    @contextmanager
    def skipping_damage(self) -> Iterator[None]:
        """Damage ends the block, with a note."""
        try:
            yield
        except SceneFlowError as error:
            self.note(f"{self.path.name} holds {error}; skipping it")
        except self.damage:
            self.note(damage_note(self.path))

    def _by_time(
        self, chunks: Iterable[tuple[int, int]], load: Callable[[int], list[RawMessage]]
    ) -> Iterator[RawMessage]:
        """The messages of the intact chunks, given as (first time, position). Their times may overlap."""
        waiting: list[tuple[int, int, int, RawMessage]] = []
        for start, position in sorted(chunks):
            while waiting and waiting[0][:2] < (start, position):
                yield heapq.heappop(waiting)[-1]
            with self.skipping_damage():
                for number, raw in enumerate(load(position)):
                    heapq.heappush(waiting, (raw.time_ns, position, number, raw))
        yield from (entry[-1] for entry in sorted(waiting))


def damage_note(file: Path) -> str:
    return f"{file.name} is truncated or damaged; using its readable part"


def check_record_follows(file: BinaryIO) -> None:
    """No record starts with zeros. Where they stand for one, they probably began inside the one just read."""
    if os.pread(file.fileno(), 4, file.tell()) == bytes(4):
        raise ValueError("zeros instead of a record")

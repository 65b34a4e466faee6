"""ROS 1 bags."""

import io
from collections.abc import Collection, Iterator
from typing import BinaryIO

from rosbags.rosbag1.reader import Header, Reader, ReaderError, RecordType, decompressors, read_bytes, read_uint32

from sceneflow_perception.io.recording import Topic
from sceneflow_perception.io.storage import PARSER_ERRORS, RawMessage, Storage


class Ros1Storage(Storage):
    magic = b"#ROSBAG V2.0\n"
    damage = (ReaderError, OSError, *PARSER_ERRORS)  # bz2 raises OSError

    def index(self) -> list[Topic] | None:
        with Reader(self.path) as reader:
            return [Topic(link.topic, link.msgtype, link.msgcount) for link in reader.connections]

    def read(self, topics: Collection[str]) -> Iterator[RawMessage]:
        with Reader(self.path) as reader:
            for link, time_ns, data in reader.messages([link for link in reader.connections if link.topic in topics]):
                yield RawMessage(link.topic, link.msgtype, "ros1", time_ns, data)

    def scan(self) -> Iterator[RawMessage]:
        links: dict[int, tuple[str, str]] = {}
        with self.path.open("rb") as file:
            file.seek(len(self.magic))
            for header, data in _records(file, self.path.stat().st_size):
                kind = header.get_uint8("op")
                if kind == RecordType.CONNECTION:
                    details = Header.read(io.BytesIO(len(data).to_bytes(4, "little") + data))
                    links[header.get_uint32("conn")] = header.get_string("topic"), details.get_string("type")
                elif kind == RecordType.MSGDATA:
                    yield RawMessage(*links[header.get_uint32("conn")], "ros1", header.get_time("time"), data)


def _records(file: BinaryIO, end: int) -> Iterator[tuple[Header, bytes]]:
    """Records with their chunks unwrapped."""
    while file.tell() < end:
        header, size = Header.read(file), read_uint32(file)
        if header.get_uint8("op") != RecordType.CHUNK:
            yield header, read_bytes(file, size)
        elif (compression := header.get_string("compression")) != "none":  # else its records simply follow
            chunk = decompressors[compression](read_bytes(file, size))
            yield from _records(io.BytesIO(chunk), len(chunk))

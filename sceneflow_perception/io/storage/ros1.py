"""ROS 1 bags."""

import io
from collections.abc import Collection, Iterator
from typing import BinaryIO

from rosbags.rosbag1.reader import Header, Reader, ReaderError, RecordType, read_bytes, read_uint32

from sceneflow_perception.io.recording import Topic
from sceneflow_perception.io.storage import PARSER_ERRORS, RawMessage, Storage, check_record_follows
from sceneflow_perception.io.storage.compression import unpack


class Ros1Storage(Storage):
    magic = b"#ROSBAG V2.0\n"
    damage = (ReaderError, OSError, *PARSER_ERRORS)  # bz2 raises OSError

    def index(self) -> list[Topic] | None:
        reader = Reader(self.path)  # opening it would visit every chunk, and give up at a damaged one
        with self.path.open("rb") as file:
            reader.bio = file
            file.seek(len(self.magic))
            header = Header.read(file, RecordType.BAGHEADER)
            file.seek(header.get_uint64("index_pos") or self.path.stat().st_size)  # 0 until the bag is finished
            links = [reader.read_connection() for _ in range(header.get_uint32("conn_count") or 1)]
            self._chunks = [reader.read_chunk_info() for _ in range(header.get_uint32("chunk_count"))]
        self._links = {link.id: (link.topic, link.msgtype) for link in links}
        return [
            Topic(*link, sum(chunk.connection_counts.get(key, 0) for chunk in self._chunks))
            for key, link in self._links.items()
        ]

    def read(self, topics: Collection[str], since_ns: int) -> Iterator[RawMessage]:
        wanted = {key for key, (topic, _) in self._links.items() if topic in topics}
        chunks = [
            (chunk.start_time, chunk.pos)
            for chunk in self._chunks
            if chunk.end_time >= since_ns and wanted & chunk.connection_counts.keys()
        ]

        def load(position: int) -> list[RawMessage]:
            file.seek(position)
            records = _unwrapped(Header.read(file, RecordType.CHUNK), read_bytes(file, read_uint32(file)))
            check_record_follows(file)
            return [
                _raw(self._links, header, data)
                for header, data in records
                if header.get_uint8("op") == RecordType.MSGDATA and header.get_uint32("conn") in wanted
            ]

        with self.path.open("rb") as file:
            yield from self._by_time(chunks, load)

    def scan(self) -> Iterator[RawMessage]:
        links: dict[int, tuple[str, str]] = {}
        with self.path.open("rb") as file:
            file.seek(len(self.magic))
            for header, data in _records(file, self.path.stat().st_size):
                check_record_follows(file)
                kind = header.get_uint8("op")
                if kind == RecordType.CONNECTION:
                    details = Header.read(io.BytesIO(len(data).to_bytes(4, "little") + data))
                    links[header.get_uint32("conn")] = header.get_string("topic"), details.get_string("type")
                elif kind == RecordType.MSGDATA:
                    yield _raw(links, header, data)


def _raw(links: dict[int, tuple[str, str]], header: Header, data: bytes) -> RawMessage:
    return RawMessage(*links[header.get_uint32("conn")], "ros1", header.get_time("time"), data)


def _records(file: BinaryIO, end: int) -> Iterator[tuple[Header, bytes]]:
    """Records with their chunks unwrapped."""
    while file.tell() < end:
        header, size = Header.read(file), read_uint32(file)
        if header.get_uint8("op") != RecordType.CHUNK:
            yield header, read_bytes(file, size)
        elif header.get_string("compression") != "none":  # else its records simply follow
            yield from _unwrapped(header, read_bytes(file, size))


def _unwrapped(header: Header, data: bytes) -> Iterator[tuple[Header, bytes]]:
    chunk = unpack(data, header.get_string("compression"), header.get_uint32("size"))
    return _records(io.BytesIO(chunk), len(chunk))

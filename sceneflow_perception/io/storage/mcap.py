"""MCAP files, with ROS 2 or ROS 1 messages."""

import io
from collections.abc import Collection, Iterator
from pathlib import Path

from mcap.exceptions import McapError
from mcap.reader import SeekingReader
from mcap.records import Channel, Message, Schema
from mcap.stream_reader import StreamReader
from zstandard import ZstdError

from sceneflow_perception.io.recording import Topic
from sceneflow_perception.io.storage import PARSER_ERRORS, RawMessage, Storage


class _WholeReads(io.BufferedReader):
    """The mcap package takes a short read for a whole one, and would hand on half a message."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self._end = path.stat().st_size

    def read(self, size: int | None = -1, /) -> bytes:
        if self.tell() + (size or 0) > self._end:
            raise EOFError
        return super().read(size)


class McapStorage(Storage):
    magic = b"\x89MCAP0\r\n"
    damage = (McapError, ZstdError, *PARSER_ERRORS)

    def index(self) -> list[Topic] | None:
        with _WholeReads(self.path) as file:
            file.seek(-len(self.magic), io.SEEK_END)
            if file.read() != self.magic:
                return None
            file.seek(0)
            summary = SeekingReader(file).get_summary()
        if not (summary and summary.statistics and summary.chunk_indexes and summary.channels):
            return None
        counts = summary.statistics.channel_message_counts
        return [
            Topic(channel.topic, _type_name(summary.schemas.get(channel.schema_id)), counts.get(key, 0))
            for key, channel in summary.channels.items()
        ]

    def read(self, topics: Collection[str]) -> Iterator[RawMessage]:
        with _WholeReads(self.path) as file:
            for schema, channel, message in SeekingReader(file, validate_crcs=True).iter_messages(topics):
                yield _raw(schema, channel, message)

    def scan(self) -> Iterator[RawMessage]:
        schemas: dict[int, Schema] = {}
        channels: dict[int, Channel] = {}
        with _WholeReads(self.path) as file:
            for record in StreamReader(file, validate_crcs=True).records:
                if isinstance(record, Schema):
                    schemas[record.id] = record
                elif isinstance(record, Channel):
                    channels[record.id] = record
                elif isinstance(record, Message):
                    channel = channels[record.channel_id]
                    yield _raw(schemas.get(channel.schema_id), channel, record)

    def rosbag2_metadata(self) -> str:
        with _WholeReads(self.path) as file:
            copies = [record.metadata for record in SeekingReader(file).iter_metadata() if record.name == "rosbag2"]
        return copies[-1].get("serialized_metadata", "") if copies else ""


def _type_name(schema: Schema | None) -> str:
    return schema.name if schema else "unknown"


def _raw(schema: Schema | None, channel: Channel, message: Message) -> RawMessage:
    return RawMessage(channel.topic, _type_name(schema), channel.message_encoding, message.log_time, message.data)

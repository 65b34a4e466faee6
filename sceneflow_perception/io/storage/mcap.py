"""MCAP files, with ROS 2 or ROS 1 messages."""

import io
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.reader import SeekingReader
from mcap.records import Channel, Chunk, McapRecord, Message, Schema
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap.summary import Summary
from zstandard import ZstdError

from sceneflow_perception.io.recording import Topic
from sceneflow_perception.io.storage import PARSER_ERRORS, RawMessage, Storage, check_record_follows
from sceneflow_perception.io.storage.compression import unpack

_RECORD_HEAD = 9  # bytes: the opcode, and the length of the rest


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
    damage = (McapError, ZstdError, OSError, *PARSER_ERRORS)  # a broken offset fails to seek
    _summary = Summary()

    def index(self) -> list[Topic] | None:
        with _WholeReads(self.path) as file:
            summary = self._summary = SeekingReader(file).get_summary() or Summary()
        counts = summary.statistics.channel_message_counts if summary.statistics else {}
        all_chunks = summary.statistics and 0 < summary.statistics.chunk_count <= len(summary.chunk_indexes)
        if not (all_chunks and counts and all(key in summary.channels for key in counts if counts[key])):
            return None
        return [
            Topic(channel.topic, _type_name(summary.schemas.get(channel.schema_id)), counts.get(key, 0))
            for key, channel in summary.channels.items()
        ]

    def read(self, topics: Collection[str], since_ns: int) -> Iterator[RawMessage]:
        wanted = {key for key, channel in self._summary.channels.items() if channel.topic in topics}
        chunks = [
            (chunk.message_start_time, chunk.chunk_start_offset)
            for chunk in self._summary.chunk_indexes
            if chunk.message_end_time >= since_ns and wanted.intersection(chunk.message_index_offsets or wanted)
        ]

        def load(position: int) -> list[RawMessage]:
            file.seek(position + _RECORD_HEAD)
            records = _unwrapped(Chunk.read(ReadDataStream(file)), file)
            return [
                _raw(self._summary, one) for one in records if isinstance(one, Message) and one.channel_id in wanted
            ]

        with _WholeReads(self.path) as file:
            yield from self._by_time(chunks, load)

    def scan(self) -> Iterator[RawMessage]:
        seen = Summary()
        with _WholeReads(self.path) as file:
            for outer in StreamReader(file, emit_chunks=True, validate_crcs=True).records:
                with self.skipping_damage():
                    for record in _unwrapped(outer, file):
                        if isinstance(record, Schema):
                            seen.schemas[record.id] = record
                        elif isinstance(record, Channel):
                            seen.channels[record.id] = record
                        elif isinstance(record, Message):
                            yield _raw(seen, record)
                check_record_follows(file)

    def rosbag2_metadata(self) -> str:
        if not self._summary.metadata_indexes:
            return ""
        with _WholeReads(self.path) as file:
            copies = [record.metadata for record in SeekingReader(file).iter_metadata() if record.name == "rosbag2"]
        return copies[-1].get("serialized_metadata", "") if copies else ""


def _type_name(schema: Schema | None) -> str:
    return schema.name if schema else "unknown"


def _raw(summary: Summary, message: Message) -> RawMessage:
    channel = summary.channels[message.channel_id]
    type_name = _type_name(summary.schemas.get(channel.schema_id))
    return RawMessage(channel.topic, type_name, channel.message_encoding, message.log_time, message.data)


def _unwrapped(record: McapRecord, file: _WholeReads) -> list[McapRecord]:
    """The record just read, or those in it. Most writers leave out the CRC, so damage has to show in the framing."""
    if not (isinstance(record, Chunk) and record.uncompressed_crc):
        check_record_follows(file)
    if not isinstance(record, Chunk):
        return [record]
    data, end = unpack(record.data, record.compression, record.uncompressed_size), 0
    while end < len(data) and data[end]:  # the mcap package would take zeros for records of an unknown kind
        end += _RECORD_HEAD + int.from_bytes(data[end + 1 : end + _RECORD_HEAD], "little")
    if end != len(data):
        raise McapError("the records do not fill their chunk")
    return breakup_chunk(replace(record, compression="", data=data), validate_crc=True)

"""rosbag2's sqlite3 files. The columns read here are the same in every version of its schema."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from sceneflow_perception.io.recording import Topic
from sceneflow_perception.io.storage import RawMessage, Storage

_PAGE = 4096  # bytes
# CROSS JOIN keeps messages as the outer loop, so that rows stream without being sorted.
_MESSAGES = "FROM messages CROSS JOIN topics ON topic_id = topics.id"
_MESSAGE = (
    f"SELECT name, type, serialization_format, timestamp, data {_MESSAGES} "
    "WHERE messages.id = ? AND typeof(timestamp) = 'integer' AND typeof(data) = 'blob'"
)


class SqliteStorage(Storage):
    magic = b"SQLite format 3\0"
    damage = (sqlite3.DatabaseError, UnicodeDecodeError)

    def index(self) -> list[Topic] | None:
        with self._open(strict=True) as database:
            counts = dict(database.execute("SELECT topic_id, count(*) FROM messages GROUP BY topic_id"))
            rows = database.execute("SELECT id, name, type FROM topics")
            topics = [Topic(name, type_name, counts.get(key, 0)) for key, name, type_name in rows]
            (total,) = database.execute("SELECT count(*) FROM messages").fetchone()  # walks the index of times
        if total != sum(topic.count for topic in topics):
            raise sqlite3.DatabaseError("the table and its index differ")
        return topics

    def read(self, topics: Collection[str], since_ns: int) -> Iterator[RawMessage]:
        wanted = f"name IN ({','.join('?' * len(topics))})" + f" AND timestamp >= {since_ns:d}" * (since_ns > 0)
        query = f"SELECT messages.id {_MESSAGES} WHERE {wanted} ORDER BY timestamp"
        with self._open() as database:
            yield from self._each(database, database.execute(query, list(topics)))

    def scan(self) -> Iterator[RawMessage]:
        with self._open() as database:
            last = 0
            with suppress(*self.damage):
                last = database.execute("SELECT max(id) FROM messages").fetchone()[0] or 0
            if 0 < last < self.path.stat().st_size:  # trying each number gets past broken pages, where a listing ends
                yield from self._each(database, zip(range(1, last + 1)))
            else:
                yield from self._each(database, database.execute("SELECT id FROM messages ORDER BY id"))

    def rosbag2_metadata(self) -> str:
        with self._open() as database:
            return str(database.execute("SELECT metadata, max(id) FROM metadata").fetchone()[0])

    def _each(self, database: sqlite3.Connection, keys: Iterable[tuple[int]]) -> Iterator[RawMessage]:
        """A query for each row, so that a broken one costs no other."""
        for (key,) in keys:
            with self.skipping_damage():
                for raw in map(RawMessage._make, database.execute(_MESSAGE, [key]).fetchall()):
                    if len(raw.data) > _PAGE and raw.data.endswith(bytes(8)):
                        database.execute(_MESSAGE, [key + 1])  # zeros on a row's last page break only the next row
                    yield raw

    def _open(self, *, strict: bool = False) -> closing[sqlite3.Connection]:
        # A recorder that was killed leaves its last messages in a write-ahead log, which `immutable` would ignore.
        access = "mode=ro" if Path(f"{self.path}-wal").exists() else "immutable=1"
        database = sqlite3.connect(f"{self.path.resolve().as_uri()}?{access}", uri=True, check_same_thread=False)
        # writable_schema lets SQLite open a file that is shorter than its header says. The file stays read-only.
        database.execute(f"PRAGMA writable_schema = {not strict}")
        return closing(database)

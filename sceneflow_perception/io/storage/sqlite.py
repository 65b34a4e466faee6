"""rosbag2's sqlite3 files. The columns read here are the same in every version of its schema."""

import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from sceneflow_perception.io.recording import Topic
from sceneflow_perception.io.storage import RawMessage, Storage

_MESSAGES = (  # CROSS JOIN keeps messages as the outer loop, so that rows stream without being sorted
    "SELECT name, type, serialization_format, timestamp, data FROM messages CROSS JOIN topics ON topic_id = topics.id"
)


class SqliteStorage(Storage):
    magic = b"SQLite format 3\0"
    damage = (sqlite3.DatabaseError,)

    def index(self) -> list[Topic] | None:
        counts = dict(self._rows("SELECT topic_id, count(*) FROM messages GROUP BY topic_id"))
        topics = self._rows("SELECT id, name, type FROM topics")
        return [Topic(name, type_name, counts.get(key, 0)) for key, name, type_name in topics]

    def read(self, topics: Collection[str]) -> Iterator[RawMessage]:
        query = f"{_MESSAGES} WHERE name IN ({','.join('?' * len(topics))}) ORDER BY timestamp"
        return map(RawMessage._make, self._rows(query, list(topics)))

    def scan(self) -> Iterator[RawMessage]:
        # writable_schema lets SQLite open a file that is shorter than its header says. The file stays read-only.
        return map(RawMessage._make, self._rows(f"{_MESSAGES} ORDER BY messages.id", pragma="writable_schema = ON"))

    def _rows(self, query: str, values: Sequence[str] = (), pragma: str = "query_only = ON") -> Iterator[Any]:
        # A recorder that was killed leaves its last messages in a write-ahead log, which `immutable` would ignore.
        access = "mode=ro" if Path(f"{self.path}-wal").exists() else "immutable=1"
        uri = f"{self.path.resolve().as_uri()}?{access}"
        with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as database:
            database.execute(f"PRAGMA {pragma}")
            yield from database.execute(query, values)

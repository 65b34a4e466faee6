"""rosbag2's metadata. The storage files say all that is essential, so whatever is broken in it counts as absent."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml


class Metadata(NamedTuple):
    files: list[str]
    counts: dict[str, int]
    """Messages by topic."""
    custom_data: dict[str, str]


def parse_metadata(text: str) -> Metadata:
    document = None
    with suppress(yaml.YAMLError, RecursionError):
        document = yaml.load(text, yaml.BaseLoader)  # every scalar stays text
    document = _field(document, "rosbag2_bagfile_information", dict) or document
    files = [Path(name).name for name in _field(document, "relative_file_paths", list) if isinstance(name, str)]
    counts = {
        _field(_field(entry, "topic_metadata", dict), "name", str): int(count)
        for entry in _field(document, "topics_with_message_count", list)
        if (count := _field(entry, "message_count", str)[:20]).isdecimal()
    }
    custom_data = {key: str(value) for key, value in _field(document, "custom_data", dict).items() if value}
    return Metadata(files, counts, custom_data)


def _field(parent: Any, key: str, kind: type) -> Any:
    """The value, or an empty one if it is missing or of another type."""
    return parent[key] if isinstance(parent, dict) and isinstance(parent.get(key), kind) else kind()

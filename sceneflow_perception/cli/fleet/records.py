"""What each output in a fleet's folder was made from, so that a repeated command knows what is finished."""

import hashlib
import json
import os
import zlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import sceneflow_perception
from sceneflow_perception.writing.atomic import staged
from sceneflow_perception.writing.output import Entries, Input, reachable_files

RECORDS = ".sceneflow-fleet"
RECORD_VERSION = 1
_CODE = (".py", ".html", ".css", ".safetensors")


@dataclass
class Record:
    inputs: list[str]
    """The real path of the recording. A ranking has those of all its finished ones."""
    settings: dict[str, str]
    output_state: str
    name: str = ""
    sources: list[list[str]] = field(default_factory=list)
    """All that was read: [path], or [folder, the pattern of its entries]."""
    source_state: str = ""
    summary: dict[str, Any] = field(default_factory=dict)
    version: int = RECORD_VERSION

    def write(self, file: Path) -> None:
        with staged(file) as draft:
            draft.write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")

    def difference(self, recording: str, settings: dict[str, str], output: Path) -> str:
        """Why the output is not what this recording and these settings would give now. Empty if it is."""
        if self.output_state != output_state(output):
            return "has changed since it was made"
        if self.inputs != [recording]:
            return f"was made from {self.inputs[0]}"
        if differing := sorted({name for name, _ in self.settings.items() ^ settings.items()}):
            return f"was made with other settings ({', '.join(differing)})"
        if self.source_state != source_state(self.sources):
            return "was made before its input changed"
        return ""


def record_file(output: Path) -> Path:
    return output.parent / RECORDS / f"{output.name}.json"


def read_record(file: Path) -> Record | None:
    """A missing, damaged or newer one proves nothing."""
    try:
        record = Record(**json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    return record if record.version == RECORD_VERSION else None


def listed(sources: Iterable[Input]) -> list[list[str]]:
    return [
        [str(each.absolute())] if isinstance(each, Path) else [str(each.folder.absolute()), each.names]
        for each in sources
    ]


def source_state(sources: list[list[str]]) -> str:
    """A digest of the files' names, sizes and modification times, which takes no reading."""
    paths = (
        path for place, *names in sources for path in (Entries(Path(place), *names).paths() if names else [Path(place)])
    )
    return _digest(sorted({(str(file), *_size_and_time(file)) for path in paths for file in reachable_files(path)}))


def output_state(output: Path) -> str:
    """As `source_state`, but the same after a move."""
    return _digest(sorted((os.path.relpath(file, output), *_size_and_time(file)) for file in reachable_files(output)))


@cache
def code_version() -> str:
    """A digest of the package's source, since commits between two releases share a version number."""
    files = sorted(Path(sceneflow_perception.__file__).parent.rglob("*"))
    return _digest([zlib.crc32(file.read_bytes()) for file in files if file.suffix in _CODE])[:12]


def _size_and_time(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()

"""Reading ROS 2 and ROS 1 bags, whole, cut short or damaged."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import zstandard
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.recording import Record, Recording, Topic
from sceneflow_perception.io.storage import PARSER_ERRORS, RawMessage, Storage, damage_note
from sceneflow_perception.io.storage.compression import unpack, unpack_file
from sceneflow_perception.io.storage.mcap import McapStorage
from sceneflow_perception.io.storage.metadata import parse_metadata
from sceneflow_perception.io.storage.ros1 import Ros1Storage
from sceneflow_perception.io.storage.sqlite import SqliteStorage
from sceneflow_perception.writing.atomic import naming_full_disk

TYPESTORE = get_typestore(Stores.ROS2_JAZZY)
BAG_FORMAT_KEY, BAG_FORMAT = "sceneflow_format", "1"  # in the custom data of the bags that we write
STORAGE_NAME = re.compile(r"(?!\._)(?P<stem>.*?)(_(?P<part>\d+))?\.(?P<kind>mcap|db3|bag)((?<=bag)\.active)?(\.zstd)?")
_STORAGES = (McapStorage, SqliteStorage, Ros1Storage)
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def storage_files(path: Path) -> list[Path]:
    """The file itself, or the bag files in a folder in the order in which a recorder splits them."""
    if not path.is_dir():
        return [path]
    names = [match for file in path.iterdir() if file.is_file() and (match := STORAGE_NAME.fullmatch(file.name))]
    files = [path / match.string for match in sorted(names, key=lambda match: (int(match["part"] or 0), match.string))]
    # Playing a compressed bag leaves the unpacked copy beside it.
    return [file for file in files if not (file.suffix == ".zstd" and file.with_suffix("") in files)]


class Bag(Recording):
    """Messages are decoded by their standard definitions, so it does not matter whether the bag embeds any."""

    def __init__(self, path: Path, files: list[Path]) -> None:
        super().__init__(path)
        self._parts: list[tuple[Storage, set[str], bool]] = []  # with its topics, and whether it has an index
        self._recorded: dict[str, int] = {}  # the metadata's counts, where the files are incomplete
        try:
            self._open(files)
        except BaseException:
            self.close()
            raise

    def messages(self, topics: Collection[str] | None = None) -> Iterator[Record]:
        if topics is None:
            topics = [topic.name for topic in self.topics.values() if topic.type in TYPESTORE.types]
        found: Counter[str] = Counter()
        for storage, names, indexed in self._parts:
            if wanted := names.intersection(topics):
                for raw in _until_damage(storage, storage.read(wanted) if indexed else storage.scan()):
                    if raw.topic in wanted and (message := self._decode(raw)) is not None:
                        found[raw.topic] += 1
                        yield Record(raw.topic, raw.time_ns, message)
        self._note_losses({topic: found[topic] for topic in topics})

    def _open(self, files: list[Path]) -> None:
        text, file = "", self.path / "metadata.yaml"
        with suppress(OSError):
            text = file.read_text(encoding="utf-8-sig", errors="replace")
        written = parse_metadata(text)
        if file.exists() and not (written.files and written.counts):
            self.note(f"{file} is truncated or damaged; using what the bag's other files say")
        for part in self._own_files(files, written.files):
            self._add(part, alone=len(files) == 1)
        if not any(topic.count for topic in self.topics.values()):
            causes = "".join(f" ({note.partition(';')[0]})" for note in self.notes[:1])
            raise SceneFlowError(f"{self.path} holds no readable messages{causes}; record or copy it again")

        embedded, storage = parse_metadata(""), self._parts[0][0]
        with suppress(*storage.damage):
            embedded = parse_metadata(storage.rosbag2_metadata())
        if self.notes:  # an index may be gone, and with it what its file held
            self._recorded = written.counts or (embedded.counts if len(embedded.files) == len(self._parts) else {})
            self._note_losses(
                dict.fromkeys(self._recorded, 0) | {name: count for name, _, count in self.topics.values()}
            )
        # A last line without its end may have been cut in the middle of a number, so it counts least.
        whole_lines = written if text.endswith("\n") else parse_metadata(text.rpartition("\n")[0])
        self.metadata = written.custom_data | embedded.custom_data | whole_lines.custom_data
        self._check_custom_data()

    def _check_custom_data(self) -> None:
        if (version := self.metadata.get(BAG_FORMAT_KEY, "")).isdecimal() and version != BAG_FORMAT:
            raise SceneFlowError(
                f"{self.path} has sceneflow's bag format {version}, not {BAG_FORMAT}; upgrade sceneflow"
            )
        with suppress(ValueError):
            if 0 < float(self.metadata.get("camera_height", 1)) < math.inf:
                return
        height = self.metadata.pop("camera_height")
        self.note(f"{self.path} gives a camera_height of {height[:40]!r}, which is no number of metres; ignoring it")

    def _note_losses(self, found: Mapping[str, int]) -> None:
        for name, count in found.items():
            recorded = max(self._recorded.get(name, 0), self.topics[name].count if name in self.topics else 0)
            if count < recorded:
                self.note(f"lost {recorded - count} of the {recorded} messages on {name}")

    def _own_files(self, files: list[Path], listed: list[str]) -> list[Path]:
        """Those of a folder's files that make up one recording. The list of them may be cut short."""
        listed = [name.removesuffix(".zstd") for name in listed if STORAGE_NAME.fullmatch(name)]
        by_name = {file.name.removesuffix(".zstd"): file for file in files}
        if present := [name for name in listed if name in by_name]:
            if missing := [name for name in listed if name not in by_name]:
                self.note(f"{self.path} lacks {', '.join(missing)}; reading the rest")
            if len(series := set(map(_series, present))) > 1:
                return [by_name[name] for name in present]
            return [file for file in files if _series(file.name) in series]
        if len({_series(name) for name in by_name}) > 1:
            raise SceneFlowError(f"{self.path} holds several bags; name one of {', '.join(map(str, files))}")
        return files

    def _add(self, file: Path, *, alone: bool) -> None:
        unpacked = self._unpacked(file) if file.suffix == ".zstd" else file
        with unpacked.open("rb") as stream:
            start = stream.read(16)
        storage = next((kind(unpacked, self.note) for kind in _STORAGES if start.startswith(kind.magic)), None)
        if storage is None:
            problem = f"{file} is {'not an MCAP, sqlite3 or ROS 1 bag' if start else 'empty'}"
            if alone:
                raise SceneFlowError(f"{problem}; name a bag or a KITTI folder")
            self.note(f"{problem}; reading the rest")
            return
        index = None
        with storage.skipping_damage():
            index = storage.index()
        scanned = (Topic(raw.topic, raw.type, 1) for raw in _until_damage(storage, storage.scan()))
        names = set()
        for name, type_name, count in scanned if index is None else index:
            earlier = self.topics[name].count if name in self.topics else 0
            self.topics[name] = Topic(name, _ros2_type(type_name), earlier + count)
            names.add(name)
        self._parts.append((storage, names, index is not None))

    def _unpacked(self, file: Path) -> Path:
        copy = Path(self.enter_context(TemporaryDirectory(prefix="sceneflow-"))) / file.stem
        try:
            with naming_full_disk(copy):
                unpack_file(file, copy)
        except zstandard.ZstdError:
            self.note(damage_note(copy))
        return copy

    def _decode(self, raw: RawMessage) -> Any | None:
        type_name = _ros2_type(raw.type)
        if type_name not in TYPESTORE.types or raw.encoding not in ("cdr", "ros1"):
            raise SceneFlowError(f"{raw.topic} holds {raw.type} as {raw.encoding}; only standard ROS types can be read")
        try:
            data: bytes | memoryview = raw.data
            if raw.encoding == "ros1":
                data = TYPESTORE.ros1_to_cdr(data, type_name)
            elif raw.data.startswith(_ZSTD_MAGIC):  # rosbag2's compression by message
                data = unpack(raw.data, "zstd", zstandard.frame_content_size(raw.data))
            return TYPESTORE.deserialize_cdr(data, type_name)
        except SceneFlowError as error:
            self.note(f"{raw.topic} holds {error}; skipping it")
        except (SerdeError, zstandard.ZstdError, *PARSER_ERRORS):
            self.note(f"{raw.topic} has messages that are not a valid {type_name}; skipping them")
        return None


def _ros2_type(name: str) -> str:
    name = name.replace("/", "/msg/") if name.count("/") == 1 else name
    return "tf2_msgs/msg/TFMessage" if name == "tf/msg/tfMessage" else name


def _series(name: str) -> tuple[str, ...]:
    """What the names of a split bag's parts share."""
    return match.group("stem", "kind") if (match := STORAGE_NAME.fullmatch(name)) else ()


def _until_damage(storage: Storage, messages: Iterator[RawMessage]) -> Iterator[RawMessage]:
    with storage.skipping_damage():
        yield from messages

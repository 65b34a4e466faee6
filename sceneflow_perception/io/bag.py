"""Reading ROS 2 and ROS 1 bags, whole, cut short or damaged."""

import logging
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice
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
from sceneflow_perception.stream.formats import convert, explain_type, standard_type
from sceneflow_perception.stream.formats.definitions import CAMERA_INFO
from sceneflow_perception.stream.messages import rosbags_messages, stamp_ns
from sceneflow_perception.writing.atomic import naming_full_disk

logger = logging.getLogger(__name__)

TYPESTORE = get_typestore(Stores.ROS2_JAZZY)
BAG_FORMAT_KEY, BAG_FORMAT = "sceneflow_format", "1"  # in the custom data of the bags that we write
STORAGE_NAME = re.compile(r"(?!\._)(?P<stem>.*?)(_(?P<part>\d+))?\.(?P<kind>mcap|db3|bag)((?<=bag)\.active)?(\.zstd)?")
_ROS1_DATE = re.compile(r"\d{4}(-\d\d){5}$")  # each part of a split ROS 1 bag has its own
_PATIENCE = 5  # a topic whose first so many messages are refused cannot be read
_MAX_INHERITED = 1000  # messages of a topic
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
    """Messages come as their `standard_type`, by known definitions, whether or not the bag embeds any."""

    def __init__(self, path: Path, files: list[Path]) -> None:
        super().__init__(path)
        self._parts: list[tuple[Storage, set[str], bool]] = []  # with its topics, and whether it has an index
        self._recorded: dict[str, int] = {}  # the metadata's counts, where the files are incomplete
        self._inherited: list[Record] = []
        try:
            self._open(files)
            self._inherit()
        except BaseException:
            self.close()
            raise

    def messages(self, topics: Collection[str] | None = None, since_ns: int = 0) -> Iterator[Record]:
        if topics is None:
            topics = [topic.name for topic in self.topics.values() if topic.type in TYPESTORE.types]
        found: Counter[str] = Counter()
        refused: Counter[str] = Counter()
        faults: dict[str, str] = {}
        inherited = [record for record in self._inherited if record.topic in topics]
        found.update(record.topic for record in inherited)
        for raw in self._raw_messages(topics, since_ns):
            yield from (record._replace(time_ns=raw.time_ns) for record in inherited)  # a player would wait between
            inherited = []
            try:
                message = self._decode(raw)
            except SceneFlowError as error:
                refused[raw.topic] += 1
                if refused[raw.topic] >= min(_PATIENCE, self.topics[raw.topic].count) and not found[raw.topic]:
                    raise SceneFlowError(f"{raw.topic}: {error}") from None
                faults[raw.topic] = str(error)
                continue
            if message is not None:
                found[raw.topic] += 1
                yield Record(raw.topic, raw.time_ns, message)
        yield from inherited
        for topic, fault in faults.items():
            self.note(f"{topic} has messages that are skipped: {fault}")
        self._note_losses({} if since_ns else {topic: found[topic] for topic in topics})

    def _raw_messages(self, topics: Collection[str], since_ns: int) -> Iterator[RawMessage]:
        for storage, names, indexed in self._parts:
            if wanted := names.intersection(topics):
                messages = _until_damage(storage, storage.read(wanted, since_ns) if indexed else storage.scan())
                yield from (raw for raw in messages if raw.topic in wanted and max(raw.time_ns, 0) >= since_ns)

    def _inherit(self) -> None:
        """What is published only once is in the first part of a split bag alone."""
        present = {name for name, _, count in self.topics.values() if count}
        kinds = {standard_type(self.topics[name].type) for name in present}
        complete = any(name.endswith("tf_static") for name in present) and CAMERA_INFO in kinds
        if complete or (first := _first_part(self.path)) is None:
            return
        with suppress(SceneFlowError), Bag(first, [first]) as bag:
            for name, kind, count in bag.topics.values():
                latched = name.endswith("tf_static") or (standard_type(kind) == CAMERA_INFO and count == 1)
                if latched and count and name not in present:
                    records = list(islice(bag.messages([name]), _MAX_INHERITED))
                    self._inherited += records
                    self.topics[name] = Topic(name, kind, len(records))
                    self.sources.append(first)
                    logger.info("taking %s from %s", name, first.name)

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
        """None for a damaged message. Raises SceneFlowError for one whose type or contents cannot be read."""
        type_name, data = _ros2_type(raw.type), raw.data
        standard = standard_type(type_name) == type_name
        if standard and (type_name not in TYPESTORE.types or raw.encoding not in ("cdr", "ros1")):
            what = explain_type("it", f"{raw.type} as {raw.encoding}")
            raise SceneFlowError(f"only standard ROS types and some vendors' are known; {what}")
        try:
            if raw.encoding != "ros1" and data.startswith(_ZSTD_MAGIC):  # rosbag2's compression by message
                data = unpack(data, "zstd", zstandard.frame_content_size(data))
            if standard:
                cdr = TYPESTORE.ros1_to_cdr(memoryview(data), type_name) if raw.encoding == "ros1" else data
                return TYPESTORE.deserialize_cdr(memoryview(cdr), type_name)  # it would copy bytes
        except SceneFlowError as error:
            self.note(f"{raw.topic} holds {error}; skipping it")
            return None
        except (SerdeError, zstandard.ZstdError, *PARSER_ERRORS):
            self.note(f"{raw.topic} has messages that are not a valid {type_name}; skipping them")
            return None
        message = convert(type_name, data, raw.encoding)
        if raw.encoding == "protobuf" and hasattr(message, "header") and not stamp_ns(message):  # it is optional
            message.header.stamp = rosbags_messages().time(raw.time_ns)
        return message


def _ros2_type(name: str) -> str:
    name = name.replace("/", "/msg/") if name.count("/") == 1 else name
    return "tf2_msgs/msg/TFMessage" if name == "tf/msg/tfMessage" else name


def _series(name: str) -> tuple[str, ...]:
    """What the names of a split bag's parts share."""
    return match.group("stem", "kind") if (match := STORAGE_NAME.fullmatch(name)) else ()


def _first_part(file: Path) -> Path | None:
    """Of the split bag that a file is a later part of."""

    def series(path: Path) -> list[str]:
        return [_ROS1_DATE.sub("", part) for part in _series(path.name)]

    if not (file.is_file() and (match := STORAGE_NAME.fullmatch(file.name)) and int(match["part"] or 0)):
        return None
    first = next(each for each in [*storage_files(file.parent), file] if series(each) == series(file))
    return None if first.name.removesuffix(".zstd") == file.name.removesuffix(".zstd") else first


def _until_damage(storage: Storage, messages: Iterator[RawMessage]) -> Iterator[RawMessage]:
    with storage.skipping_damage():
        yield from messages

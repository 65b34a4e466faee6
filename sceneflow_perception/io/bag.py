"""Reading ROS 2 and ROS 1 bags, whole or cut short."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
import zstandard
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.recording import Record, Recording, Topic
from sceneflow_perception.io.storage import RawMessage, Storage
from sceneflow_perception.io.storage.mcap import McapStorage
from sceneflow_perception.io.storage.ros1 import Ros1Storage
from sceneflow_perception.io.storage.sqlite import SqliteStorage

TYPESTORE = get_typestore(Stores.ROS2_JAZZY)
BAG_FORMAT_KEY, BAG_FORMAT = "sceneflow_format", "1"  # in the custom data of the bags that we write
STORAGE_NAME = re.compile(r"(?!\._)(?P<stem>.*?)(_(?P<part>\d+))?\.(mcap|db3|bag|bag\.active)(\.zstd)?")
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
        description = _description(path / "metadata.yaml") if path.is_dir() else {}
        for file in self._own_files(files, description):
            self._add(file, alone=len(files) == 1)
        if not any(topic.count for topic in self.topics.values()):
            self.close()
            raise SceneFlowError(f"{path} holds no readable messages; record or copy it again")
        storage, _, indexed = self._parts[0]
        if indexed and not description:
            with suppress(*storage.damage):
                description = _parse_description(storage.rosbag2_metadata())
        self.metadata = {str(key): str(value) for key, value in (description.get("custom_data") or {}).items()}
        if (version := self.metadata.get(BAG_FORMAT_KEY, BAG_FORMAT)) != BAG_FORMAT:
            raise SceneFlowError(f"{path} has sceneflow's bag format {version}, not {BAG_FORMAT}; upgrade sceneflow")

    def messages(self, topics: Collection[str] | None = None) -> Iterator[Record]:
        if topics is None:
            topics = [topic.name for topic in self.topics.values() if topic.type in TYPESTORE.types]
        for storage, present, indexed in self._parts:
            if wanted := present.intersection(topics):
                for raw in self._until_damage(storage, storage.read(wanted) if indexed else storage.scan()):
                    if raw.topic in wanted and (message := self._decode(raw)) is not None:
                        yield Record(raw.topic, raw.time_ns, message)

    def _own_files(self, files: list[Path], description: dict[str, Any]) -> list[Path]:
        """Those of a folder's files that make up one recording."""
        listed = [Path(name).name.removesuffix(".zstd") for name in description.get("relative_file_paths") or []]
        by_name = {file.name.removesuffix(".zstd"): file for file in files}
        if present := [by_name[name] for name in listed if name in by_name]:
            if missing := [name for name in listed if name not in by_name]:
                self.note(f"{self.path} lacks {', '.join(missing)}; reading the rest")
            return present
        if len({match["stem"] for file in files if (match := STORAGE_NAME.fullmatch(file.name))}) > 1:
            raise SceneFlowError(f"{self.path} holds several bags; name one of {', '.join(map(str, files))}")
        return files

    def _add(self, file: Path, *, alone: bool) -> None:
        unpacked = self._unpacked(file) if file.suffix == ".zstd" else file
        with unpacked.open("rb") as stream:
            start = stream.read(16)
        storage = next((kind(unpacked) for kind in _STORAGES if start.startswith(kind.magic)), None)
        if storage is None:
            problem = f"{file} is {'not an MCAP, sqlite3 or ROS 1 bag' if start else 'empty'}"
            if alone:
                raise SceneFlowError(f"{problem}; name a bag or a KITTI folder")
            self.note(f"{problem}; reading the rest")
            return
        index = None
        with suppress(*storage.damage):
            index = storage.index()
        if index is None and isinstance(storage, Ros1Storage):  # every finished ROS 1 bag has one
            self._note_damage(storage)
        scanned = (Topic(raw.topic, raw.type, 1) for raw in self._until_damage(storage, storage.scan()))
        names = set()
        for name, type_name, count in scanned if index is None else index:
            earlier = self.topics[name].count if name in self.topics else 0
            self.topics[name] = Topic(name, _ros2_type(type_name), earlier + count)
            names.add(name)
        self._parts.append((storage, names, index is not None))

    def _unpacked(self, file: Path) -> Path:
        copy = Path(self._resources.enter_context(TemporaryDirectory(prefix="sceneflow-"))) / file.stem
        with file.open("rb") as source, copy.open("wb") as target, suppress(zstandard.ZstdError):
            zstandard.ZstdDecompressor().copy_stream(source, target)  # damage shows when the copy is read
        return copy

    def _until_damage(self, storage: Storage, messages: Iterator[RawMessage]) -> Iterator[RawMessage]:
        try:
            yield from messages
        except storage.damage:
            self._note_damage(storage)

    def _note_damage(self, storage: Storage) -> None:
        self.note(f"{storage.path.name} is truncated or damaged; using its readable part")

    def _decode(self, raw: RawMessage) -> Any | None:
        type_name = _ros2_type(raw.type)
        if type_name not in TYPESTORE.types or raw.encoding not in ("cdr", "ros1"):
            raise SceneFlowError(f"{raw.topic} holds {raw.type} as {raw.encoding}; only standard ROS types can be read")
        try:
            data: bytes | memoryview = raw.data
            if raw.encoding == "ros1":
                data = TYPESTORE.ros1_to_cdr(data, type_name)
            elif raw.data.startswith(_ZSTD_MAGIC):  # rosbag2's compression by message
                data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
            return TYPESTORE.deserialize_cdr(data, type_name)
        except (SerdeError, zstandard.ZstdError):
            self.note(f"{raw.topic} has messages that are not a valid {type_name}; skipping them")
            return None


def _ros2_type(name: str) -> str:
    name = name.replace("/", "/msg/") if name.count("/") == 1 else name
    return "tf2_msgs/msg/TFMessage" if name == "tf/msg/tfMessage" else name


def _description(file: Path) -> dict[str, Any]:
    return _parse_description(file.read_text(encoding="utf-8-sig", errors="replace")) if file.is_file() else {}


def _parse_description(text: str) -> dict[str, Any]:
    """rosbag2's metadata. The storage files say all that is essential, so a broken one counts as absent."""
    with suppress(yaml.YAMLError):
        if isinstance(document := yaml.safe_load(text), dict):
            return document.get("rosbag2_bagfile_information", document) or {}
    return {}

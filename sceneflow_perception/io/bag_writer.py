"""Writing rosbag2 MCAP bags."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Final, cast

import cv2
import yaml
from rosbags.interfaces import Connection, Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from zstandard import ZstdCompressionParameters, ZstdCompressor

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.interrupts import deferred
from sceneflow_perception.io.backlog import in_background
from sceneflow_perception.io.bag import BAG_FORMAT, BAG_FORMAT_KEY, TYPESTORE
from sceneflow_perception.io.storage.mcap import McapStorage
from sceneflow_perception.stream.messages import stamp_ns
from sceneflow_perception.writing.atomic import naming_full_disk
from sceneflow_perception.writing.output import Input, Output

_ROSBAG2_VERSION: Final = 8  # version 9 writes QoS in a form that Humble and Iron cannot parse
_BACKLOG = 16  # messages: about one result
_UNLIMITED = QosTime(9223372036, 854775807)  # RMW_DURATION_INFINITE


class BagWriter(ExitStack):
    """Writes a bag folder, or a bare file if `path` ends in .mcap. Use it as a context manager."""

    def __init__(
        self,
        path: str | Path,
        force: bool = False,
        metadata: Mapping[str, str] | None = None,
        inputs: Iterable[Input] = (),
        compress: bool = False,
    ) -> None:
        super().__init__()
        self.path, self._compress = Path(path), compress
        self._output, self._bare = bag_output(self.path, force, inputs), self.path.suffix == ".mcap"
        self.metadata = {**(metadata or {}), BAG_FORMAT_KEY: BAG_FORMAT}
        """The bag's custom data. It may be added to until the bag is closed."""
        self._connections: dict[str, Connection] = {}

    def __enter__(self) -> Any:
        self._writer = self.enter_context(self._opened())
        return self

    @deferred()
    def write(self, topic: str, message: Any, time_ns: int | None = None) -> None:
        """Add a message of `TYPESTORE`, by default at the time of its header's stamp."""
        if time_ns is None:
            time_ns = stamp_ns(getattr(message, "transforms", [message])[0])
        kind = message.__msgtype__
        data = message if isinstance(message, bytes) else TYPESTORE.serialize_cdr(message, kind)
        self._submit(topic, kind, max(int(time_ns), 0), data)

    def _store(self, topic: str, message_type: str, time_ns: int, data: bytes | memoryview) -> None:
        with naming_full_disk(self.path):
            if topic not in self._connections:
                self._connections[topic] = self._writer.add_connection(
                    topic, message_type, typestore=TYPESTORE, offered_qos_profiles=[_qos(topic)]
                )
            self._writer.write(self._connections[topic], time_ns, data)

    @contextmanager
    def _opened(self) -> Iterator[Writer]:
        with self._output.draft() as draft:
            folder = draft.with_suffix("") if self._bare else draft
            writer = Writer(folder, version=_ROSBAG2_VERSION, storage_plugin=StoragePlugin.MCAP)
            if self._compress:  # inside the MCAP file, where every reader unpacks it by itself
                writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
            try:
                writer.open()
                if self._compress:
                    cast(Any, writer.storage).compressor = _compressor().compress
                with in_background(self._store, _BACKLOG * self._compress) as self._submit:
                    yield writer
                for key, value in self.metadata.items():
                    writer.set_custom_data(key, value)
                writer.close()
            finally:
                with suppress(OSError):  # on a full disk, closing the file fails too
                    writer.abort()
            if self._bare:
                next(folder.glob("*.mcap")).replace(draft)


def _compressor() -> ZstdCompressor:
    """rosbags' own level takes over twice as long, for 6 % less. One thread keeps up with an estimator on another."""
    helpers = {"threads": min(cv2.getNumThreads(), 4), "job_size": 1 << 20} if cv2.getNumThreads() > 2 else {}
    parameters = ZstdCompressionParameters.from_level(1, hash_log=10, write_checksum=1, **helpers)
    return ZstdCompressor(compression_params=parameters)


def bag_output(path: Path, force: bool, inputs: Iterable[Input]) -> Output:
    if path.suffix in (".bag", ".db3"):
        raise SceneFlowError(f"{path}: bags are written as ROS 2 MCAP; name a folder or a .mcap file")
    return Output(path, force, inputs, folder=path.suffix != ".mcap", recognise=partial(_is_ours, path.resolve()))


def _is_ours(bag: Path, file: Path) -> bool:
    """Our MCAP files hold a copy of their metadata.yaml, with our key in it."""
    with suppress(yaml.YAMLError, TypeError, *McapStorage.damage):
        if file != bag:
            described = yaml.safe_load((bag / "metadata.yaml").read_bytes())["rosbag2_bagfile_information"]
            (name,) = described["relative_file_paths"]
            if file == bag / "metadata.yaml":
                return described == _embedded_description(bag / name)
            if file != bag / name:
                return False
        return BAG_FORMAT_KEY in _embedded_description(file)["custom_data"]
    return False


def _embedded_description(file: Path) -> Any:
    storage = McapStorage(file, lambda _: None)
    storage.index()  # finds the metadata
    return yaml.safe_load(storage.rosbag2_metadata())


def _qos(topic: str) -> Qos:
    """What `ros2 bag play` offers. tf2 hears static transforms only from a transient-local publisher."""
    durability = QosDurability.TRANSIENT_LOCAL if topic.endswith("/tf_static") else QosDurability.VOLATILE
    timing = _UNLIMITED, _UNLIMITED, QosLiveliness.AUTOMATIC, _UNLIMITED
    return Qos(QosHistory.KEEP_LAST, 10, QosReliability.RELIABLE, durability, *timing, False)

"""Writing rosbag2 MCAP bags."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Final

from rosbags.interfaces import Connection, Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import StoragePlugin, Writer

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.bag import BAG_FORMAT, BAG_FORMAT_KEY, STORAGE_NAME, TYPESTORE
from sceneflow_perception.io.outputs import check_output, staged
from sceneflow_perception.stream.messages import stamp_ns

logger = logging.getLogger(__name__)

_ROSBAG2_VERSION: Final = 8  # version 9 writes QoS in a form that Humble and Iron cannot parse
_UNLIMITED = QosTime(9223372036, 854775807)  # RMW_DURATION_INFINITE


def check_bag_output(path: str | Path, force: bool, inputs: Iterable[str | Path] = ()) -> None:
    """`check_output` for a bag. Even `force` replaces only a folder that holds nothing but a bag."""
    path = Path(path)
    if path.suffix in (".bag", ".db3"):
        raise SceneFlowError(f"{path}: bags are written as ROS 2 MCAP; name a folder or a .mcap file")
    # Without metadata.yaml, bag files in a folder are somebody's collection.
    described = (path / "metadata.yaml").exists()

    def belongs(name: str) -> bool:
        return name == "metadata.yaml" or (described and STORAGE_NAME.fullmatch(name) is not None)

    check_output(path, force, inputs, folder_of=None if path.suffix == ".mcap" else belongs)


class BagWriter:
    """Writes a bag folder, or a bare file if `path` ends in .mcap. Use it as a context manager.

    The bag appears when it is finished. After an error there is none, and a bag that it was to replace is untouched.
    After Ctrl-C the messages so far are kept, unless that would replace a bag.
    """

    def __init__(self, path: str | Path, force: bool = False, metadata: Mapping[str, str] | None = None) -> None:
        self.path = Path(path)
        check_bag_output(self.path, force)
        self.metadata = {**(metadata or {}), BAG_FORMAT_KEY: BAG_FORMAT}
        """The bag's custom data. It may be added to until the bag is closed."""
        self._force = force
        self._connections: dict[str, Connection] = {}
        self._consistent = False  # whether there are messages, and none of them is half written

    def __enter__(self) -> "BagWriter":
        self._bare = self.path.suffix == ".mcap"
        with ExitStack() as stack:
            self._draft = stack.enter_context(staged(self.path, self._force, folder=not self._bare))
            folder = self._draft.with_suffix("") if self._bare else self._draft
            self._writer = Writer(folder, version=_ROSBAG2_VERSION, storage_plugin=StoragePlugin.MCAP)
            self._writer.open()
            stack.callback(self._abandon)
            self._stack = stack.pop_all()
        return self

    def write(self, topic: str, message: Any, time_ns: int | None = None) -> None:
        """Add a message of `TYPESTORE`, by default at the time of its header's stamp."""
        if time_ns is None:
            time_ns = stamp_ns(message if hasattr(message, "header") else message.transforms[0])
        data = TYPESTORE.serialize_cdr(message, message.__msgtype__)
        self._consistent = False
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(
                topic, message.__msgtype__, typestore=TYPESTORE, offered_qos_profiles=[_qos(topic)]
            )
        self._writer.write(self._connections[topic], max(int(time_ns), 0), data)
        self._consistent = True

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        keep_part = isinstance(error, KeyboardInterrupt) and self._consistent and not self.path.exists()
        if error is not None and not keep_part:
            self._stack.__exit__(kind, error, traceback)
            return
        with self._stack:
            for key, value in self.metadata.items():
                self._writer.set_custom_data(key, value)
            self._writer.close()
            if self._bare:
                next(self._writer.path.glob("*.mcap")).replace(self._draft)
        if keep_part:
            logger.warning("interrupted; %s holds what was written so far", self.path)

    def _abandon(self) -> None:
        with suppress(OSError):  # on a full disk, closing the file fails too
            self._writer.abort()


def _qos(topic: str) -> Qos:
    """What `ros2 bag play` offers. tf2 hears static transforms only from a transient-local publisher."""
    durability = QosDurability.TRANSIENT_LOCAL if topic.endswith("/tf_static") else QosDurability.VOLATILE
    timing = _UNLIMITED, _UNLIMITED, QosLiveliness.AUTOMATIC, _UNLIMITED
    return Qos(QosHistory.KEEP_LAST, 10, QosReliability.RELIABLE, durability, *timing, False)

import shutil
import sqlite3
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin
from rosbags.typesys import Stores, get_typestore
from support.streams import CAMERA, START, build

from sceneflow_perception import SceneFlowError
from sceneflow_perception.io import Topic, open_recording
from sceneflow_perception.io.bag import TYPESTORE

COUNT, SIDE = 12, 500  # several chunks' worth
IMAGE, INFO = "sensor_msgs/msg/Image", "sensor_msgs/msg/CameraInfo"


def messages():
    for index in range(COUNT):
        header = build.header(START + index, "camera")
        yield "/info", START + index, build.camera_info(header, CAMERA)
        yield "/image", START + index, build.image(header, np.full((SIDE, SIDE), index, np.uint8), "mono8")


def write_ros2(path, plugin=StoragePlugin.MCAP, compression=CompressionMode.NONE, part=slice(None)):
    writer = rosbag2.Writer(path, version=9, storage_plugin=plugin)
    writer.set_compression(compression, CompressionFormat.ZSTD)
    with writer:
        links = {t: writer.add_connection(t, n, typestore=TYPESTORE) for t, n in (("/info", INFO), ("/image", IMAGE))}
        for topic, time, message in list(messages())[part]:
            writer.write(links[topic], time, TYPESTORE.serialize_cdr(message, message.__msgtype__))
    return path


def write_ros1(path, compression=None):
    writer, noetic = rosbag1.Writer(path.with_suffix(".bag")), get_typestore(Stores.ROS1_NOETIC)
    if compression:
        writer.set_compression(compression)
    with writer:
        links = {t: writer.add_connection(t, n, typestore=noetic) for t, n in (("/info", INFO), ("/image", IMAGE))}
        for topic, time, message in messages():
            name = message.__msgtype__
            writer.write(links[topic], time, TYPESTORE.cdr_to_ros1(TYPESTORE.serialize_cdr(message, name), name))
    return writer.path


def write_unchunked(path):
    """With neither an index nor definitions."""
    with path.with_suffix(".mcap").open("wb") as file:
        writer = McapWriter(file, use_chunking=False)
        writer.start("ros2")
        schemas = {"/info": writer.register_schema(INFO, "", b""), "/image": writer.register_schema(IMAGE, "", b"")}
        channels = {topic: writer.register_channel(topic, "cdr", schema) for topic, schema in schemas.items()}
        for topic, time, message in messages():
            writer.add_message(
                channels[topic], time, bytes(TYPESTORE.serialize_cdr(message, message.__msgtype__)), time
            )
        writer.finish()
    return path.with_suffix(".mcap")


def write_humble_sqlite(path):
    file = bare(write_ros2(path, StoragePlugin.SQLITE3))
    database = sqlite3.connect(file)
    database.executescript("DROP TABLE message_definitions; ALTER TABLE topics DROP type_description_hash; VACUUM")
    database.close()
    return file


def bare(folder):
    (folder / "metadata.yaml").unlink()
    return next(folder.iterdir())


def images_in(path):
    with open_recording(path) as recording:
        images = [record.message.data for record in recording.messages(["/image"])]
    assert all(len(image) == SIDE**2 and np.ptp(image) == 0 for image in images)
    return [int(image[0]) for image in images], recording


WRITERS = {
    "mcap": write_ros2,
    "bare mcap": lambda path: bare(write_ros2(path)),
    "metadata.yaml": lambda path: write_ros2(path) / "metadata.yaml",
    "folder without metadata": lambda path: bare(write_ros2(path)).parent,
    "unchunked mcap": write_unchunked,
    "sqlite": lambda path: write_ros2(path, StoragePlugin.SQLITE3),
    "sqlite without definitions": write_humble_sqlite,
    "zstd chunks": lambda path: write_ros2(path, compression=CompressionMode.STORAGE),
    "zstd messages": lambda path: write_ros2(path, StoragePlugin.SQLITE3, CompressionMode.MESSAGE),
    "zstd file": lambda path: write_ros2(path, StoragePlugin.SQLITE3, CompressionMode.FILE),
    "ros1": write_ros1,
    "ros1 lz4": lambda path: write_ros1(path, rosbag1.Writer.CompressionFormat.LZ4),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_every_kind_of_bag_gives_the_same_messages(tmp_path, kind):
    images, recording = images_in(path := WRITERS[kind](tmp_path / "bag"))
    assert images == list(range(COUNT))
    assert recording.topics == {"/info": Topic("/info", INFO, COUNT), "/image": Topic("/image", IMAGE, COUNT)}
    assert recording.notes == []
    with open_recording(path) as recording:
        np.testing.assert_array_equal(recording.first("/info").k, CAMERA.matrix.ravel())
        assert [record.time_ns for record in recording.messages()] == [time for _, time, _ in messages()]


@pytest.mark.parametrize("kind", ["bare mcap", "unchunked mcap", "sqlite without definitions", "ros1", "ros1 lz4"])
@pytest.mark.parametrize("share", [0.55, 0.8])
def test_a_truncated_bag_gives_its_readable_part_and_says_so(tmp_path, kind, share):
    file = WRITERS[kind](tmp_path / "bag")
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    images, recording = images_in(file)
    assert images == list(range(len(images))) and share * COUNT - 5 <= len(images) == recording.topics["/image"].count
    assert "truncated" in recording.notes[0]


@pytest.mark.parametrize("kind", ["bare mcap", "sqlite without definitions", "ros1 lz4"])
def test_a_damaged_index_is_survived_or_named(tmp_path, kind):
    file, random = WRITERS[kind](tmp_path / "bag"), np.random.default_rng(0)
    whole, survived = file.read_bytes(), 0
    for back in range(20, 3000, 150):
        file.write_bytes(whole[:-back] + random.bytes(16) + whole[16 - back :])
        with suppress(SceneFlowError), open_recording(file) as recording:
            survived += bool(list(recording.messages()))
    assert survived > 10


def test_messages_in_a_killed_recorders_write_ahead_log_are_read(tmp_path):
    file = bare(write_ros2(tmp_path / "live", StoragePlugin.SQLITE3))
    database = sqlite3.connect(file)
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0;"
        "INSERT INTO messages (topic_id, timestamp, data) SELECT topic_id, timestamp + 100, data FROM messages"
    )
    shutil.copytree(file.parent, tmp_path / "killed")
    database.close()
    assert images_in(tmp_path / "killed")[0] == 2 * list(range(COUNT))


def test_the_parts_of_a_split_bag_are_read_in_order_and_an_empty_last_one_is_reported(tmp_path):
    (folder := tmp_path / "a bag?#%").mkdir()
    for number, part in ((9, slice(10)), (10, slice(10, None))):
        bare(write_ros2(tmp_path / str(number), StoragePlugin.SQLITE3, part=part)).rename(folder / f"run_{number}.db3")
    (folder / "run_11.db3").touch()
    images, recording = images_in(folder)
    assert images == list(range(COUNT))
    assert "run_11.db3 is empty" in recording.notes[0]


def test_an_invalid_message_is_skipped_aloud(tmp_path):
    file = bare(write_ros2(tmp_path / "bag", StoragePlugin.SQLITE3))
    database = sqlite3.connect(file)
    database.executescript("UPDATE messages SET data = substr(data, 1, 99) WHERE id = 4")
    database.close()
    images, recording = images_in(file)
    assert images == [0, *range(2, COUNT)] and "not a valid" in recording.notes[0]


def test_reading_holds_a_few_messages_at_a_time(tmp_path):
    with rosbag2.Writer(tmp_path / "bag", version=9, storage_plugin=StoragePlugin.MCAP) as writer:
        link, image = writer.add_connection("/image", IMAGE, typestore=TYPESTORE), list(messages())[1][2]
        for index in range(200):
            writer.write(link, index, TYPESTORE.serialize_cdr(image, IMAGE))
    tracemalloc.start()
    with open_recording(tmp_path / "bag") as recording:
        assert sum(1 for _ in recording.messages()) == 200
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * SIDE**2


def test_what_is_no_recording_is_named(tmp_path):
    for name in ("left", "right"):
        shutil.copy(write_ros2(tmp_path / "folders" / name) / f"{name}.mcap", tmp_path / "folders" / f"{name}.copy")
    (tmp_path / "files").mkdir()
    for name in ("left", "right"):
        (tmp_path / "folders" / f"{name}.copy").rename(tmp_path / "files" / f"{name}.mcap")
    (tmp_path / "nothing").mkdir()
    (tmp_path / "text.mcap").write_text("hello")
    (tmp_path / "stub.mcap").write_bytes((tmp_path / "files" / "left.mcap").read_bytes()[:300])
    expected = {
        "absent": "does not exist",
        "nothing": "neither a bag",
        "text.mcap": "not an MCAP",
        "stub.mcap": "no readable messages",
        "folders": "name one of .*left, .*right",
        "files": "name one of .*left.mcap, .*right.mcap",
    }
    for name, message in expected.items():
        with pytest.raises(SceneFlowError, match=message):
            open_recording(tmp_path / name)


def test_a_real_mcap_of_ros1_messages(data):
    with open_recording(data / "ros_bags/pointcloudset/test.mcap") as recording:
        cloud = recording.first("/os1_cloud_node/points")
        assert (cloud.height, cloud.width, cloud.point_step) == (64, 2048, 48)
        assert recording.first("/tf_static").transforms
        with pytest.raises(SceneFlowError, match="only standard ROS types"):
            recording.first("/os1_node/lidar_packets")


def test_a_real_ros1_bag(data):
    with open_recording(data / "ros_bags/ctu_vras/compressed.bag") as recording:
        assert {bytes(record.message.data[:2]) for record in recording.messages()} == {b"\xff\xd8", b"\x89P"}


@pytest.mark.parametrize("write", [write_ros2, write_ros1, write_unchunked, write_humble_sqlite])
def test_reading_from_a_later_time_skips_what_is_earlier_and_misses_nothing(tmp_path, write):
    with open_recording(write(tmp_path / "bag")) as recording:
        assert [each.time_ns - START for each in recording.messages(["/image"], START + 3)] == [*range(3, COUNT)]
        assert not recording.notes

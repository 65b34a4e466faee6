"""Bags with zeros inside, with a broken metadata.yaml, or with data that unpacks to far more than its size."""

import bz2
import re
import shutil
import sqlite3
import tracemalloc
from contextlib import closing
from functools import partial

import lz4.frame
import numpy as np
import pytest
import yaml
import zstandard
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore
from support.streams import START, build

from sceneflow_perception import SceneFlowError
from sceneflow_perception.errors import MAX_UNPACKED_BYTES
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.bag import TYPESTORE
from sceneflow_perception.io.storage import compression

IMAGE, TOPICS, CHUNK = "sensor_msgs/msg/Image", ("/left", "/right"), 25_000
PIXELS = np.random.default_rng(0).integers(1, 256, (60, 100, 100), np.uint8)


def serialised(pixels):
    for index, values in enumerate(pixels):
        image = build.image(build.header(START + index, "camera"), values, "mono8")
        yield TOPICS[index % 2], START + index, bytes(TYPESTORE.serialize_cdr(image, IMAGE))


def write_mcap(folder, pixels=PIXELS, packing="NONE", crcs=False, order=list):
    folder.mkdir()
    with (folder / "bag.mcap").open("wb") as file:
        writer = McapWriter(file, CHUNK, CompressionType[packing], enable_crcs=crcs)
        writer.start("ros2")
        schema = writer.register_schema(IMAGE, "", b"")
        channels = {topic: writer.register_channel(topic, "cdr", schema) for topic in TOPICS}
        for topic, time, data in order(serialised(pixels)):
            writer.add_message(channels[topic], time, data, time)
        writer.finish()
    return folder / "bag.mcap"


def write_ros1(folder, pixels=PIXELS, packing=None, order=list):
    folder.mkdir()
    writer = rosbag1.Writer(folder / "bag.bag")
    writer.chunk_threshold = CHUNK
    if packing:
        writer.set_compression(writer.CompressionFormat[packing])
    with writer:
        links = {t: writer.add_connection(t, IMAGE, typestore=get_typestore(Stores.ROS1_NOETIC)) for t in TOPICS}
        for topic, time, data in order(serialised(pixels)):
            writer.write(links[topic], time, TYPESTORE.cdr_to_ros1(data, IMAGE))
    return writer.path


def write_rosbag2(folder, pixels=PIXELS, plugin="SQLITE3", packing="NONE"):
    writer = rosbag2.Writer(folder, version=9, storage_plugin=rosbag2.StoragePlugin[plugin])
    writer.set_compression(rosbag2.CompressionMode[packing], rosbag2.CompressionFormat.ZSTD)
    with writer:
        writer.set_custom_data("camera_height", "1.65")
        links = {topic: writer.add_connection(topic, IMAGE, typestore=TYPESTORE) for topic in TOPICS}
        for topic, time, data in serialised(pixels):
            writer.write(links[topic], time, data)
    return next(folder.glob(f"{folder.name}*"))


def read(path):
    """The numbers of the messages, each of which must be intact, and the recording."""
    with open_recording(path) as recording:
        records = list(recording.messages())
    assert all(np.array_equal(record.message.data, PIXELS[record.time_ns - START].ravel()) for record in records)
    return [record.time_ns - START for record in records], recording


def losses(recording):
    found = re.findall(r"lost (\d+) of the \d+ messages on (\S+)", "\n".join(recording.notes))
    return {topic: int(count) for count, topic in found}


WRITERS = {
    **{
        f"mcap {packing} crcs={crcs}": partial(write_mcap, packing=packing, crcs=crcs)
        for packing in ("NONE", "ZSTD", "LZ4")
        for crcs in (False, True)
    },
    **{f"ros1 {packing}": partial(write_ros1, packing=packing) for packing in (None, "BZ2", "LZ4")},
    "sqlite": write_rosbag2,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_reading_goes_on_past_zeros_and_counts_what_they_cost(tmp_path, kind):
    file = WRITERS[kind](tmp_path / "bag")
    whole = file.read_bytes()
    for start in range(150_000, 200_000, 4096 + 1):
        file.write_bytes(whole[:start] + bytes(70_000) + whole[start + 70_000 :])
        numbers, recording = read(file.parent)
        lost = sorted(set(range(len(PIXELS))) - set(numbers))
        assert numbers == sorted(set(numbers)) and 7 <= len(lost) <= 16 and lost[-1] < 40
        assert losses(recording) == {topic: sum(TOPICS[n % 2] == topic for n in lost) for topic in TOPICS}


@pytest.mark.parametrize("kind", ["mcap NONE crcs=False", "mcap ZSTD crcs=True", "ros1 None", "ros1 LZ4"])
def test_zeros_in_a_bag_without_an_index_are_reported(tmp_path, kind):
    file = WRITERS[kind](tmp_path / "bag")
    file.write_bytes(file.read_bytes()[:205_000] + bytes(10**6))
    numbers, recording = read(file)
    assert numbers == list(range(len(numbers))) and len(numbers) >= 18 and "damaged" in recording.notes[0]


@pytest.mark.parametrize("write", [write_mcap, write_ros1])
def test_chunks_whose_times_overlap_are_read_in_the_order_of_time(tmp_path, write):
    numbers, recording = read(write(tmp_path / "bag", order=sorted))  # one topic after the other
    assert numbers == list(range(len(PIXELS))) and not recording.notes


def test_the_metadata_tells_what_a_truncated_file_has_lost(tmp_path):
    file = write_rosbag2(tmp_path / "bag")
    file.write_bytes(file.read_bytes()[:300_000])
    numbers, recording = read(file.parent)
    assert len(numbers) > 15 and sum(losses(recording).values()) == len(PIXELS) - len(numbers)


@pytest.fixture
def split_bag(tmp_path):
    """Its metadata.yaml, which is to be written, and the contents."""
    file = write_rosbag2(tmp_path / "bag", PIXELS[:2], "MCAP")
    shutil.copy(file, file.with_name("bag_1.mcap"))
    document = yaml.safe_load(file.with_name("metadata.yaml").read_text())
    information = document["rosbag2_bagfile_information"]
    information["relative_file_paths"].append("bag_1.mcap")
    information["custom_data"] |= {"camera_height": 1.65, "sceneflow_format": 1}
    return file.with_name("metadata.yaml"), document


def test_metadata_that_is_cut_short_anywhere_costs_nothing(split_bag):
    file, document = split_bag
    text = yaml.safe_dump(document)
    careful = [range(text.index(key), text.index(key) + 70, 2) for key in ("custom_data", "relative_file_paths")]
    for end in (*range(0, len(text), 97), *careful[0], *careful[1]):
        file.write_text(text[:end])
        numbers, recording = read(file.parent)
        assert (numbers, recording.metadata["camera_height"]) == ([0, 1, 0, 1], "1.65"), text[:end]


@pytest.mark.parametrize(
    "wrong", [None, 7, "2027-13-45", [None, 3, {}], {"camera_height": [1], "sceneflow_format": {}}]
)
def test_metadata_of_a_wrong_type_costs_no_message(split_bag, wrong):
    file, document = split_bag
    ((name, information),) = document.items()
    for broken in (wrong, {name: wrong}, *({name: information | {key: wrong}} for key in information)):
        file.write_text(yaml.safe_dump(broken).replace("'", ""))
        numbers, recording = read(file.parent)
        assert numbers == [0, 1, 0, 1] and recording.metadata.get("camera_height", "1.65") == "1.65"


@pytest.mark.parametrize("height", ["tall", "1,65", "true", "nan", "-2", "[1, 2]"])
def test_a_camera_height_that_is_none_is_named_and_ignored(split_bag, height):
    file, document = split_bag
    file.write_text(yaml.safe_dump(document).replace("1.65", height))
    recording = read(file.parent)[1]
    assert "camera_height" not in recording.metadata and "no number of metres" in recording.notes[0]


def peak_memory(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_message_that_claims_gigabytes_is_not_unpacked(tmp_path):
    file = write_rosbag2(tmp_path / "bag", PIXELS[:4], packing="MESSAGE")
    packer = zstandard.ZstdCompressor(1).compressobj(size=2 * MAX_UNPACKED_BYTES)
    bomb = b"".join(packer.compress(bytes(MAX_UNPACKED_BYTES // 100)) for _ in range(200)) + packer.flush()
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE messages SET data = ? WHERE id = 2", [bomb])
    (numbers, recording), peak = peak_memory(lambda: read(file))
    assert numbers == [0, 2, 3] and peak < 10**7 and losses(recording) == {"/right": 1}
    assert "/right holds data that unpacks to over the limit of 400 MB" in recording.notes[0]


@pytest.mark.parametrize("kind", ["mcap ZSTD crcs=True", "mcap LZ4 crcs=False", "ros1 BZ2", "ros1 LZ4"])
@pytest.mark.parametrize("indexed", [True, False])
def test_a_chunk_over_the_limit_is_not_unpacked(tmp_path, monkeypatch, kind, indexed):
    monkeypatch.setattr(compression, "MAX_UNPACKED_BYTES", 10**6)
    file = WRITERS[kind](tmp_path / "bag", [*PIXELS[:3], np.zeros((3000, 3000), np.uint8), *PIXELS[4:7]])
    file.write_bytes(file.read_bytes()[: None if indexed else -20])
    (numbers, recording), peak = peak_memory(lambda: read(file))
    assert numbers[:3] == [0, 1, 2] and peak < 3 * 10**6 and "over the limit of 1 MB" in " ".join(recording.notes)
    assert numbers[3:] == [4, 5, 6] or not indexed


@pytest.mark.parametrize(("name", "library"), [("zstd", zstandard), ("lz4", lz4.frame), ("bz2", bz2)])
@pytest.mark.parametrize(("claim", "message"), [(1000, "claims"), (-1, "over the limit")])
def test_unpacking_stops_when_the_claimed_size_is_wrong_or_missing(monkeypatch, name, library, claim, message):
    monkeypatch.setattr(compression, "MAX_UNPACKED_BYTES", 10**6)
    packed = library.compress(bytes(2 * 10**7))

    def refuse():
        with pytest.raises(ValueError, match=message):
            compression.unpack(packed, name, claim)

    assert peak_memory(refuse)[1] < 5 * 10**6


def test_a_whole_file_may_unpack_to_the_limit_or_in_proportion_to_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "MAX_UNPACKED_BYTES", 10**5)
    assert len(read(write_rosbag2(tmp_path / "real", packing="FILE"))[0]) == len(PIXELS)
    with pytest.raises(SceneFlowError, match=r"over the limit .* zstd -d"):
        open_recording(write_rosbag2(tmp_path / "blank", np.zeros((2, 2000, 2000), np.uint8), packing="FILE"))

import resource
from contextlib import contextmanager

import numpy as np
import pytest
import yaml
from rosbags.highlevel import AnyReader
from support.streams import START, build, transforms

from sceneflow_perception import SceneFlowError
from sceneflow_perception.io import bag_writer, open_recording
from sceneflow_perception.io.bag_writer import BagWriter


def write(path, count=2, force=False):
    with BagWriter(path, force, {"estimator": "geometric"}) as bag:
        bag.write("/tf_static", transforms(START, ("base", "camera", np.eye(4))))
        for index in range(count):
            bag.write("/image", build.image(build.header(START + index, "camera"), np.zeros((600, 600), "u1"), "mono8"))
    return path


def image_count(path):
    with AnyReader([path]) as reader:  # the strict reader, which needs a finished bag
        return reader.topics["/image"].msgcount


@contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", ["out", "out.mcap", "new/folder/out"])
def test_a_bag_reads_back_with_its_custom_data(tmp_path, name):
    path = write(tmp_path / name)
    assert image_count(path) == 2 and path.is_file() == name.endswith(".mcap")
    with open_recording(path) as recording:
        assert recording.metadata == {"estimator": "geometric", "sceneflow_format": "1"}
        assert [record.time_ns for record in recording.messages(["/image"])] == [START, START + 1]


def test_qos_is_text_with_numbers_as_humble_needs_and_static_transforms_are_latched(tmp_path):
    description = yaml.safe_load((write(tmp_path / "out") / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    topics = [entry["topic_metadata"] for entry in description["topics_with_message_count"]]
    durability = {topic["name"]: yaml.safe_load(topic["offered_qos_profiles"])[0]["durability"] for topic in topics}
    assert description["version"] == 8 and durability == {"/tf_static": 1, "/image": 2}


def test_a_bag_of_a_later_format_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(bag_writer, "BAG_FORMAT", "2")
    with pytest.raises(SceneFlowError, match="upgrade"):
        open_recording(write(tmp_path / "out"))


def test_a_bag_is_replaced_only_when_asked(tmp_path):
    path = write(tmp_path / "out")
    with pytest.raises(SceneFlowError, match="--force"):
        write(path, 3)
    assert image_count(path) == 2
    assert image_count(write(path, 3, force=True)) == 3


@pytest.mark.parametrize("name", ["out", "out.mcap"])
def test_another_recorders_bag_is_not_replaced(tmp_path, monkeypatch, name):
    with monkeypatch.context() as patch:
        patch.setattr(bag_writer, "BAG_FORMAT_KEY", "recorder")
        write(tmp_path / name)
    with pytest.raises(SceneFlowError, match="not an unchanged output"):
        write(tmp_path / name, force=True)


def test_force_spares_other_files(tmp_path):
    path = write(tmp_path / "out")
    (path / "notes.txt").touch()
    with pytest.raises(SceneFlowError, match=r"notes\.txt"):
        write(path, force=True)
    write(tmp_path / "collection" / "drive.mcap")
    with pytest.raises(SceneFlowError, match=r"drive\.mcap"):
        write(tmp_path / "collection", force=True)


@pytest.mark.parametrize("count", [5, 20], ids=["while closing", "while writing"])
def test_a_full_disk_leaves_the_old_bag_and_nothing_else(tmp_path, count):
    path = write(tmp_path / "out")
    with pytest.raises(OSError, match="too large"), full_disk():
        write(path, count, force=True)
    assert image_count(path) == 2 and list(tmp_path.iterdir()) == [path]

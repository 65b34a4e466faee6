"""Signals and full disks, in real processes."""

import json
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import cv2
import pytest
from rosbags.highlevel import AnyReader
from support.commands import contents, interrupted, on_a_full_disk
from support.streams import drive, write_bag

from sceneflow_perception.cli import main
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.flying_things import FlyingThings

RUN = ["run", "in", "--estimator=geometric"]
OUTPUTS = ["--out=out/bag", "--video=out/flow.mp4", "--export=out/files", "--report=out/report.html"]
SIMULATE = ["simulate", "out", "--size=128x64", "--beams=16"]
MID_RECORD = "rosbags.rosbag2.storage_mcap.write_record"
PICTURE = "cv2.imencode"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_bag("in", drive(5))


def counts(bag):
    with AnyReader([Path(bag)]) as reader:  # the strict reader, which needs a finished bag
        assert len(list(reader.messages())) == reader.message_count
        return {name: topic.msgcount for name, topic in reader.topics.items()}


def results_in_each_output(label=""):
    return {
        counts(f"out/bag{label}")["/camlidar_flow/scene_flow"],
        cv2.VideoCapture(f"out/flow{label}.mp4").get(cv2.CAP_PROP_FRAME_COUNT),
        len(Path(f"out/files{label}/frames.csv").read_text().splitlines()) - 1,
        *(len(list(folder.iterdir())) for folder in Path(f"out/files{label}").glob("*/") if folder.is_dir()),
    }


def test_a_run_under_force_keeps_the_earlier_outputs_and_the_results_so_far():
    assert main([*RUN, *OUTPUTS]) == 0
    earlier = contents(Path("out"))
    said = interrupted([*RUN, *OUTPUTS, "--force"], at=PICTURE, call=2, number=signal.SIGTERM)
    assert contents(Path("out")).items() > earlier.items()
    assert results_in_each_output(".interrupted") == {2}
    assert "only the first 2 results" in Path("out/report.interrupted.html").read_text()
    assert said.count("(2 results) beside the earlier") == 4 and len(list(Path("out").iterdir())) == 8


def test_a_storm_of_signals_from_outside():
    write_bag("long", drive(12))
    words = [sys.executable, "-m", "sceneflow_perception", "run", "long", "--estimator=geometric", *OUTPUTS]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not list(Path().glob("out/*/files/flo/*")):
            time.sleep(0.005)
        while process.poll() is None:
            process.send_signal(signal.SIGINT)
            time.sleep(0.002)
        said = process.stderr.read()
    assert process.returncode == 130 and "Traceback" not in said
    (count,) = results_in_each_output()
    assert 0 < count < 11 and said.count(f"({count} result") == 4


def test_a_signal_before_the_first_result_leaves_nothing():
    assert interrupted([*RUN, *OUTPUTS], at=MID_RECORD, call=3).endswith("kept nothing new")
    assert not contents(Path("out"))


def test_convert_finishes_the_message_that_it_is_writing():
    said = interrupted(["convert", "in", "out.mcap"], at=MID_RECORD, call=12)
    assert f"kept out.mcap ({sum(counts('out.mcap').values())} messages)" in said
    assert sum(counts("out.mcap").values()) < sum(counts("in").values())


def test_a_signal_while_a_finished_output_is_closed_lets_it_replace_the_earlier_one():
    write_bag("out", drive(1))
    said = interrupted(["convert", "in", "out", "--force"], at="rosbags.rosbag2.Writer.close", call=1)
    assert said.endswith("kept out") and counts("out") == counts("in")


def test_interrupted_simulations_are_whole():
    frame = "sceneflow_perception.simulation.drive.Drive.image"
    said = interrupted([*SIMULATE, "--layout=things", "--scenes=2"], at=frame, call=2)
    data = FlyingThings("out", "train")
    assert "(2 frames)" in said and data.indices == [0] and data.read(0).image.shape == (64, 128, 3)
    interrupted([*SIMULATE[:1], "raw", *SIMULATE[2:], "--layout=kitti"], at=frame, call=2)
    with open_recording("raw") as recording:
        assert len(list(recording.messages(["/velodyne_points"]))) == 2 and not recording.notes


def test_an_evaluation_keeps_its_figures_and_submission():
    assert main([*SIMULATE, "--layout=kitti-2015", "--scenes=2"]) == 0
    words = ["eval", "kitti", "out", "--estimator=geometric", "--json=a.json", "--submission=a.zip"]
    assert "a.zip (1 scene), a.json (1 scene)" in interrupted(words, at=PICTURE, call=2)
    figures = json.loads(Path("a.json").read_text())
    assert figures["scenes"] == len(figures["per_frame"]) == 1 and "interrupted" in figures["notes"][0]
    with zipfile.ZipFile("a.zip") as archive:
        assert sum(name.endswith(".png") for name in archive.namelist()) == 3


def test_a_benchmark_keeps_its_figures():
    words = ["bench", "--estimator=geometric", "--json=a.json", "--interface", "help", "start-up"]
    said = interrupted(words, at="sceneflow_perception.benchmark.commands.time_start_up", call=1)
    (measurement,) = json.loads(Path("a.json").read_text())["measurements"]
    assert measurement["interface"] == "help" and said.endswith("a.json (1 measurement)")


@pytest.mark.parametrize("outputs", [OUTPUTS[:1], OUTPUTS[1:2], OUTPUTS[1:3], OUTPUTS[3:]], ids=" ".join)
def test_a_full_disk_names_the_output_and_leaves_nothing(outputs):
    failing = outputs[-1].partition("=")[2]
    assert f"cannot write {failing} (File too large)" in on_a_full_disk([*RUN, *outputs], 20_000)
    assert not contents(Path("out"))

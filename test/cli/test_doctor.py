from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.drivers import repeating
from support.streams import CAMERA, MS, drive, edited, transforms, write_bag

from sceneflow_perception.cli import main


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_sound_recording_gets_its_figures_and_a_picture(capsys, tmp_path):
    write_bag("drive", drive(4))
    assert main(["doctor", "drive"]) == 0
    said = " ".join(capsys.readouterr().out.split())
    for expected in "4 messages, 10.0 Hz", "100.0 % in view", "stamp gap (ms) 10.0", "expect 3", "No problems":
        assert expected in said
    assert cv2.imread("drive_overlay.png").shape == (CAMERA.height, CAMERA.width, 3)
    (tmp_path / "drive_overlay.png").write_text("mine")
    assert main(["doctor", "drive"]) == 0
    assert (tmp_path / "drive_overlay.png").read_text() == "mine"


def test_every_problem_is_listed(capsys):
    messages = edited(drive(lidar_offset=-90_000 * MS), "tf_static", lambda _: None)
    write_bag("drive", edited(messages, "image", lambda image: replace(image, data=np.zeros_like(image.data))))
    assert main(["doctor", "drive"]) == 1
    said = capsys.readouterr().out
    for expected in (
        "error: the LiDAR's stamps are 90.00 s behind",
        "error: no TF path",
        "warning: some images are blank",
    ):
        assert expected in said


def test_a_note_on_the_recording_is_said_once(capsys, caplog, tmp_path):
    write_bag("drive", drive(4))
    (tmp_path / "drive/metadata.yaml").write_text("cut")
    assert main(["doctor", "drive"]) == 0
    said = capsys.readouterr().out
    assert said.count("warning: drive/metadata.yaml is truncated") == 1 and "No problems" not in said
    assert "truncated" not in caplog.text


def test_sensors_that_repeat_themselves_are_named(capsys):
    for role, explanation in ("image", "some images repeat"), ("points", "some sweeps repeat"):
        assert main(["doctor", str(write_bag(role, drive(1)[:1] + repeating(role)))]) == 0
        assert explanation in capsys.readouterr().out


def test_a_body_frame_is_suspected(capsys):
    write_bag("drive", edited(drive(), "tf_static", lambda _: transforms(0, ("camera", "lidar", np.eye(4)))))
    assert main(["doctor", "drive", "--out", "picture.png"]) == 1
    assert "is 'camera' a body frame" in capsys.readouterr().out

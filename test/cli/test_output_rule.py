"""Outputs replace only our own files, and never touch an input."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from support.commands import contents
from support.streams import drive, write_bag

from sceneflow_perception import SceneFlowError
from sceneflow_perception.cli import main
from sceneflow_perception.drawing.video import VideoWriter
from sceneflow_perception.io.flow_files import write_picture
from sceneflow_perception.writing.marks import MANIFEST
from sceneflow_perception.writing.output import Output

SIMULATE = "simulate --size 128x64 --beams 16"
DRIVE = "raw/2023_11_14/2023_11_14_drive_0000_sync"
KITTI = "eval kitti scenes --estimator geometric"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    write_bag(folder / "in", drive(2))
    assert main([*SIMULATE.split(), str(folder / "truth.mcap"), "--frames", "2"]) == 0
    assert main([*SIMULATE.split(), str(folder / "raw"), "--layout", "kitti", "--frames", "2"]) == 0
    assert main([*SIMULATE.split(), str(folder / "scenes"), "--layout", "kitti-2015"]) == 0
    return folder


@pytest.fixture(autouse=True)
def here(originals, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "here"))


@pytest.fixture
def refusal(capsys):
    """The message for a command that fails alike with and without --force, and changes nothing."""

    def refused(command):
        before = contents(Path())
        for force in ([], ["--force"]):
            assert main([*command.split(), *force]) == 1
            message = capsys.readouterr().err.splitlines()[-1]
            assert "--force" not in message
        assert contents(Path()) == before
        return message

    return refused


def mine(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("mine")


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("run in --export data", "data/kitti/000000.png"),
        ("run in --out data", "data/metadata.yaml"),
        ("run in --out data", "data"),
        ("run in --out a.mcap", "a.mcap"),
        ("run in --video a.mp4", "a.mp4"),
        ("run in --report a.html", "a.html"),
        ("convert in data", "data/data.mcap"),
        (f"{SIMULATE} data --layout kitti", "data/simulated.txt"),
        ("doctor in --out a.png", "a.png"),
        ("view in --screenshot a.png", "a.png"),
        ("eval bag in --json a.json", "a.json"),
        (f"{KITTI} --submission data", "data/flow/000000_10.png"),
        (f"{KITTI} --submission a.zip", "a.zip"),
        ("bench --json a.json", "a.json"),
    ],
)
def test_a_users_file_is_never_replaced(refusal, command, file):
    mine(file)
    assert "not an unchanged output of sceneflow" in refusal(command)


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("run in --export out", "out/frames.csv"),
        ("run in --out out", "out/metadata.yaml"),
        ("run in --report out.html", "out.html"),
        ("run in --video out.mkv", "out.mkv"),
        (f"{SIMULATE} out --layout things --frames 2", "out/train/image_clean/left/0000000.png"),
        ("doctor in --out out.png", "out.png"),
        ("eval bag in --json out.json", "out.json"),
        (f"{KITTI} --submission out", "out/flow/000000_10.png"),
        (f"{KITTI} --submission out.zip", "out.zip"),
    ],
)
def test_our_own_output_is_replaced_when_asked_until_it_is_changed(refusal, capsys, command, file):
    assert main(command.split()) == 0
    assert main(command.split()) == 1 and "pass --force" in capsys.readouterr().err
    assert main([*command.split(), "--force"]) == 0
    if "/" in file:
        mine(added := Path(file).with_stem("added"))
        assert added.name in refusal(command)
        added.unlink()
    content = Path(file).read_bytes()
    Path(file).write_bytes(content.replace(b"0", b"1", 1))
    assert Path(file).name in refusal(command)


@pytest.mark.parametrize(
    "command",
    [
        "run in --out in/in.mcap",
        "run in --out in/second.mcap",
        "run in/in.mcap --out in",
        "run in --out link.mcap",
        "run in --out hard.mcap",
        "run linked --out in/in.mcap",
        "eval bag in --json in/metadata.yaml",
        "eval bag in --truth truth.mcap --json truth.mcap",
        "convert raw raw",
        "convert raw raw/drive.mcap",
        f"convert raw {DRIVE}/drive.mcap",
        f"doctor raw --out {DRIVE}/image_02/data/0000000000.png",
        f"doctor raw --out {DRIVE}/image_02/data/0000000007.png",
        f"run {DRIVE} --report raw/2023_11_14/calib_velo_to_cam.txt",
        f"run {DRIVE} --report {DRIVE}/calib_cam_to_cam.txt",
        "run in --calibration raw/2023_11_14/calib_cam_to_cam.txt --report raw/2023_11_14/calib_imu_to_velo.txt",
        f"{KITTI} --submission scenes",
        f"{KITTI} --report scenes/training/image_2/000009_10.png",
    ],
)
def test_an_input_is_never_replaced_or_added_to(refusal, command):
    Path("in/metadata.yaml").unlink()
    Path("link.mcap").symlink_to("in/in.mcap")
    os.link("in/in.mcap", "hard.mcap")
    Path("linked").mkdir()
    Path("linked/part.mcap").symlink_to("../in/in.mcap")
    assert "the input" in refusal(command)


def test_installing_weights_spares_a_users_file_and_the_one_imported(refusal, monkeypatch):
    monkeypatch.setenv("SCENEFLOW_WEIGHTS", "store")
    mine("store/taken.safetensors")
    assert "not an unchanged output" in refusal("weights import camliflow-s --name taken")
    assert main(["weights", "import", "camliflow-s", "--name", "copy"]) == 0
    assert "destroy the input" in refusal("weights import copy --name copy")
    os.truncate("store/copy.safetensors", 500_000)
    assert main(["weights", "import", "camliflow-s", "--name", "copy", "--force"]) == 0


def test_an_output_may_lie_beside_what_is_read():
    assert main(["run", "in", "--out", "in/flow", "--report", "in/report.html"]) == 0
    assert main([*KITTI.split(), "--submission", "scenes/training/mine.zip", "--json", "scenes/scores.json"]) == 0
    assert json.loads(Path("scenes/scores.json").read_text())["scenes"] == 1
    with zipfile.ZipFile("scenes/training/mine.zip") as archive:
        assert archive.testzip() is None and {Path(n).parts[0] for n in archive.namelist()} == {
            "disp_0",
            "disp_1",
            "flow",
        }


def test_a_simulation_with_only_a_list_of_its_files_is_ours(refusal):
    Path("scenes", MANIFEST).unlink()
    names = [str(file.relative_to("scenes")) for file in contents(Path("scenes"))]
    Path("scenes/simulated.txt").write_text("\n".join(["Written by sceneflow simulate, format 1:", *names, ""]))
    Path("scenes").rename("old")
    shutil.copytree("old", "edited")
    os.utime(f"edited/{names[0]}", (2**32, 2**32))
    assert names[0] in refusal(f"{SIMULATE} edited --layout kitti-2015")
    assert main([*SIMULATE.split(), "old", "--layout", "kitti-2015", "--force"]) == 0


def test_a_file_that_appears_during_the_work_survives_and_so_does_the_result():
    with pytest.raises(SceneFlowError, match=r"the result is in .*a\.new\.txt"), Output("a.txt", True).draft() as draft:
        draft.write_text("result")
        mine("a.txt")
    assert (Path("a.txt").read_text(), Path("a.new.txt").read_text()) == ("mine", "result")


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".avi", ".webm"])
def test_a_sealed_video_plays(suffix):
    with VideoWriter(f"a{suffix}") as video:
        for _ in range(3):
            video.write(np.zeros((32, 32, 3), np.uint8))
    Output(f"a{suffix}", force=True)
    with av.open(f"a{suffix}") as container:
        assert len(list(container.decode(video=0))) == 3


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".tif", ".webp"])
def test_a_sealed_picture_opens(suffix):
    write_picture(Output(f"a{suffix}"), np.full((8, 8, 3), 99, np.uint8))
    Output(f"a{suffix}", force=True)
    assert (cv2.imread(f"a{suffix}") == 99).all()

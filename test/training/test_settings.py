import json
import shutil
import subprocess
import sys

import pytest

from sceneflow_perception.cli import main
from sceneflow_perception.errors import SceneFlowError
from sceneflow_training.raft_msf.kitti_raw import HELD_OUT_DRIVES, clip_starts, find_clips, read_split
from sceneflow_training.raft_msf.settings import Kitti
from sceneflow_training.recipes import RECIPES


def test_list_names_every_recipe(capsys):
    assert main(["train", "--list"]) == 0
    assert {line.split()[0] for line in capsys.readouterr().out.splitlines()} >= {*RECIPES, "segments"}


@pytest.mark.parametrize("recipe", RECIPES)
def test_what_show_prints_can_be_set(recipe, capsys):
    assert main(["train", recipe, "--show"]) == 0
    assert RECIPES[recipe].configure(capsys.readouterr().out.splitlines()) == RECIPES[recipe].stages


def test_a_setting_changes_every_stage_or_the_one_named():
    stages = RECIPES["camliflow-things"].configure(["robust.epochs=3", "epochs=5", "augment.crop=(64, 96)"])
    assert [(each.epochs, each.augment.crop) for each in stages.values()] == [(5, (64, 96)), (3, (64, 96))]


def test_the_papers_schedules():
    l2, robust = RECIPES["camliflow-things"].stages.values()
    assert [l2.rate_at(0, epoch) for epoch in (0, 399, 400, 499, 500)] == [4e-4, 4e-4, 2e-4, 2e-4, 1e-4]
    assert robust.rate_at(0, 799) == 1e-4
    (cosine,) = RECIPES["raft-msf-kitti"].stages.values()
    assert [cosine.rate_at(0, epoch) for epoch in (0, 12, 18)] == pytest.approx([1e-4, 7.5e-5, 5e-5])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name a recipe"),
        (["camliflow-kiti"], "did you mean camliflow-kitti?"),
        (["camliflow-kitti", "--data", "."], "needs --weights"),
        (["camliflow-things"], "needs --data"),
        (["camliflow-things", "--data", "no such folder"], "no such folder does not exist"),
        (["camliflow-sim", "--minutes", "nan"], "above 0"),
        (["camliflow-sim", "--data", "."], "does not read --data"),
        (["camliflow-sim", "--time-offset", "1"], "are for camliflow-adapt"),
        (["camliflow-sim", "--set", "epochs"], "expected NAME=VALUE"),
        (["camliflow-sim", "--set", "epoch=1"], "did you mean epochs?"),
        (["camliflow-sim", "--set", "crop=1,1"], "did you mean augment.crop?"),
        (["camliflow-sim", "--set", "epochs=1.5"], "epochs should be a valid integer, got '1.5'"),
        (["camliflow-sim", "--set", "epochs=0"], "epochs should be greater than 0"),
        (["camliflow-sim", "--set", "seed=-1"], "seed should be a number of 0 or more"),
        (["camliflow-sim", "--set", "augment.holes=2"], "augment.holes should be less than or equal to 1"),
        (["camliflow-sim", "--set", "simulation.rates=0,5"], "simulation.rates should be greater than 0"),
        (["raft-msf-sim", "--set", "epsilon=0"], "epsilon should be greater than 0"),
        (["camliflow-sim", "--set", "weight_decay=nan"], "number of 0 or more"),
        (["camliflow-sim", "--set", "augment.crop=5"], "expected 2 values"),
        (["camliflow-sim", "--set", "cosine=maybe"], "cosine should be a valid boolean"),
        (["camliflow-sim", "--set", "network.fusion_stages=late"], "'pyramid', 'cost' or 'estimator'"),
        (["raft-msf-sim", "--set", "size=100,100"], "multiples of 8"),
        (["segments"], "name KITTI raw"),
    ],
)
def test_a_wrong_command_gets_one_line(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["train", *words]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not list(tmp_path.iterdir())


def test_without_the_extra_the_command_says_what_to_install():
    script = """if True:
        import sys
        from sceneflow_perception.cli import main
        sys.modules["accelerate"] = None
        assert main(["train", "--list"]) == 1
        assert not {"torch", "sceneflow_training"} & set(sys.modules)
    """
    assert (
        "[train]" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr
    )


def test_the_drives_and_clips_are_the_papers(specs):
    drives = json.loads((specs / "raft_msf/kitti_split.json").read_text())
    assert {name for name, drive in drives.items() if not drive["train_anchors"]} == HELD_OUT_DRIVES
    for drive in drives.values():
        starts = [anchor - 2 for first, last in drive["train_anchors"] for anchor in range(first, last + 1)]
        assert clip_starts({start + step for start in starts for step in range(4)}, 4) == starts


def test_a_split_file_chooses_the_clips(kitti_raw, tmp_path):
    (drive,), file = kitti_raw.glob("*/*_sync"), tmp_path / "split.txt"
    file.write_text("\ufeff" + "".join(f"{drive.name} {pair:010d} \r\n\r\n" for pair in range(4)), encoding="utf-8")
    (clip,) = find_clips(kitti_raw, Kitti(split=str(file)))
    assert [int(image.stem) for image in clip.images[1]] == [0, 1, 2, 3] and "image_03" in clip.images[1][0].parts
    file.write_text("frame one")
    with pytest.raises(SceneFlowError, match="expected lines such as"):
        read_split(file)


def test_the_benchmarks_drives_are_held_out(kitti_raw, tmp_path):
    day = shutil.copytree(next(kitti_raw.glob("20*")), tmp_path / "2011_09_26")
    shutil.copytree(next(day.glob("*_sync")), day / "2011_09_26_drive_0005_sync")
    assert [len(find_clips(tmp_path, Kitti(hold_out=hold_out))) for hold_out in (True, False)] == [2, 4]

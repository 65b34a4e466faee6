"""`sceneflow reproduce` on generated data, which stands in for the whole data sets where a test says so."""

import json
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from support.training import SMALL_CAMLIFLOW, SMALL_RAFT_MSF, checkpoint
from support.weights import write_small_camliflow

from sceneflow_perception.cli import main
from sceneflow_perception.evaluation.paper_data import DATA_SETS
from sceneflow_perception.evaluation.paper_table import Outcome, PaperTable
from sceneflow_perception.evaluation.papers import CAMLIFLOW_THINGS, KITTI_TEST, PAPERS, THINGS
from sceneflow_perception.io.flow_files import write_image
from sceneflow_perception.networks.weights.catalogue import CATALOGUE
from sceneflow_training.recipes import RECIPES

ONE_STEP = ["epochs=1", "epoch_steps=1", "batch_size=1"]


@pytest.fixture(autouse=True)
def served(tmp_path, monkeypatch):
    """The folder of a loopback server that takes the place of the authors' hosts."""
    (folder := tmp_path / "served").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCENEFLOW_WEIGHTS", str(tmp_path / "installed"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        for name, entry in CATALOGUE.items():
            monkeypatch.setitem(CATALOGUE, name, replace(entry, url=f"http://127.0.0.1:{server.server_port}/{name}"))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder
        server.shutdown()


def reproduce(paper, root, *words):
    return main(["reproduce", paper, "--data", str(root), "--device=cpu", "--json=table.json", "--force", *words])


def table():
    return json.loads(Path("table.json").read_text())


def gathered(root, **folders):
    root.mkdir()
    for name, folder in folders.items():
        (root / name).symlink_to(folder)
    return root


def test_partial_data_is_scored_as_eval_scores_it_but_not_judged(things, served, tmp_path, capsys):
    write_small_camliflow(served / "mirror")
    url = CATALOGUE["camliflow-things"].url.replace("camliflow-things", "mirror")
    assert reproduce("camliflow", things, "--url", url) == 4
    assert "No verdict: the paper has 3824 pairs, but" in capsys.readouterr().out.splitlines()[-1]
    assert main(["eval", "things", str(things), "--weights=camliflow-things", "--device=cpu", "--json=eval.json"]) == 0
    metrics = json.loads((tmp_path / "eval.json").read_text())["metrics"]
    for figure in table()["experiments"][0]["figures"]:
        assert (figure["ours"], figure["difference"], figure["within"]) == (metrics[figure["metric"]], None, None)
    assert table()["verdict"] == "no verdict"


def test_whole_data_is_judged(things, served, monkeypatch, capsys):
    monkeypatch.setitem(DATA_SETS, THINGS, DATA_SETS[THINGS]._replace(size=1))
    write_small_camliflow(served / "camliflow-things")
    assert reproduce("camliflow", things) == 3
    printed, figure = capsys.readouterr().out, table()["experiments"][0]["figures"][0]
    row = next(line for line in printed.splitlines() if "robust loss" in line).split()
    assert row[-5:] == ["2.20", f"{figure['ours']:.3f}", f"{figure['ours'] - 2.2:+.3f}", "0.027", "beyond"]
    (served / "camliflow-things").unlink()  # it is installed now
    assert reproduce("camliflow", things, "--tolerance=1e6") == 0
    assert table()["verdict"] == "reproduced"


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({"epe2d": 2.226, "acc1px": 87.13, "epe3d": 0.0328}, "reproduced"),
        ({"epe2d": 2.228}, "not reproduced"),
        ({"epe2d": 2.17}, "not reproduced"),
        ({"acc1px": 87.1}, "not reproduced"),
        ({"epe3d": None}, "not reproduced"),
    ],
)
def test_the_tolerance_is_the_rounding_and_a_share_of_the_error(change, verdict):
    outcome = Outcome(CAMLIFLOW_THINGS, metrics=CAMLIFLOW_THINGS.values | change)
    assert PaperTable(PAPERS["camliflow"], [outcome]).verdict()[0] == verdict
    unfinished = PaperTable(PAPERS["camliflow"], [outcome, Outcome(CAMLIFLOW_THINGS)])
    assert unfinished.verdict()[0] != "reproduced"


def test_faults_are_named_before_any_download(things, kitti2015, tmp_path, capsys):
    def refusal(*words):
        assert reproduce(*words) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    assert "KITTI 2015, training (a folder with" in refusal("raft-msf", things)
    assert "KITTI raw (a folder with" in refusal("raft-msf", kitti2015, "--train")
    assert "KITTI raw (a folder with" in refusal("raft-msf", kitti2015, "--ablations", "components")
    assert "choose iterations, components" in refusal("raft-msf", kitti2015, "--ablations", "scaling")
    assert "--minutes has no effect" in refusal("camliflow", things, "--minutes=1")
    assert "no setting 'epoch'" in refusal("camliflow", things, "--train", "--set", "epoch=1")
    copy = shutil.copytree(kitti2015, tmp_path / "copy")
    assert "several folders" in refusal("raft-msf", gathered(tmp_path / "root", a=kitti2015, b=copy))
    (copy / "training/flow_noc/000001_10.png").unlink()
    assert "flow_noc/000001_10.png is missing" in refusal("raft-msf", copy)
    (copy / "training/image_2/000000_09.png").unlink()
    assert "multi-view extension" in refusal("raft-msf", copy)


def test_every_run_is_a_valid_recipe_with_a_folder_of_its_own():
    models = {model for paper in PAPERS.values() for each in paper.experiments for model in each.model.lineage}
    stages = {repr((RECIPES[model.recipe].configure(model.settings), model.last_stage)) for model in models}
    assert len(stages) == len({model.folder for model in models}) == len(models)


def test_training_pauses_continues_and_ends_in_submissions(things, driving, kitti2015, tmp_path, monkeypatch):
    kitti = shutil.copytree(kitti2015, tmp_path / "kitti")
    testing = shutil.copytree(kitti / "training", kitti / "testing", ignore=shutil.ignore_patterns("*_?oc*", "*_occ*"))
    (testing / "image_2/000001_10.png").unlink()
    for name in ("disp_ganet", "semantic_ddr"):
        (testing / name).mkdir()
    for frame in (10, 11):
        shutil.copy(kitti / "training/disp_occ_0/000000_10.png", testing / f"disp_ganet/000000_{frame}.png")
    write_image(testing / "semantic_ddr/000000_10.png", np.full((58, 192), 7, np.uint8))
    monkeypatch.setitem(DATA_SETS, KITTI_TEST, DATA_SETS[KITTI_TEST]._replace(size=1))
    monkeypatch.setitem(DATA_SETS, THINGS, DATA_SETS[THINGS]._replace(size=1))
    root, runs = gathered(tmp_path / "root", subset=things, sequences=driving, scene_flow=kitti), tmp_path / "runs"
    settings = "--set", *SMALL_CAMLIFLOW, *ONE_STEP, "augment.crop=0,0", "l2.epoch_steps=2"
    words = "camliflow", root, "--train", "--workers=0", "--ablations", "scaling", "--tolerance=1e6", *settings

    assert reproduce(*words, "--minutes=1e-6") == 4
    assert checkpoint(runs / "camliflow-things/l2")["progress"]["step"] == 1
    assert not (tmp_path / "table.json").exists()
    assert reproduce(*words) == 4
    assert "trained on 2 samples, not the paper's 19640" in table()["reason"] and "--set" in table()["reason"]
    assert [each["figures"][0]["ours"] is not None for each in table()["experiments"]] == [True] * 3 + [False] * 2
    variant = checkpoint(runs / "camliflow-things-no-inverse-depth-scaling")["identity"]
    assert (variant["network.inverse_depth_scaling"], variant["loss.penalty"]) == ("false", "l2")
    assert checkpoint(runs / "camliflow-kitti")["identity"]["weights"] != "none"
    assert ["flow/000000_10.png" in ZipFile(each).namelist() for each in runs.glob("*.zip")] == [True, True]

    written = {file: file.stat().st_mtime_ns for file in runs.rglob("checkpoint.pt")}
    assert reproduce(*words, "seed=1") == 1  # --force replaces no run
    assert {file: file.stat().st_mtime_ns for file in runs.rglob("checkpoint.pt")} == written


def test_raft_msf_trains_on_the_listed_frames(kitti2015, kitti_raw, tmp_path, capsys):
    root = gathered(tmp_path / "root", kitti2015=kitti2015, kitti_raw=kitti_raw)
    (drive,) = kitti_raw.glob("*/*_sync")
    (root / "kitti_train.txt").write_text("".join(f"{drive.name} {n:010d}\n" for n in range(4)))
    settings = "--set", *SMALL_RAFT_MSF, *ONE_STEP
    words = "raft-msf", root, "--train", "--workers=0", "--minutes=1e-6", *settings, "loss.occlusion_regularisation=0"
    assert reproduce(*words, "epoch_steps=2") == 4
    assert "training is paused" in capsys.readouterr().out
    assert checkpoint(tmp_path / "runs/raft-msf-kitti")["identity"]["samples"] == "1"

"""Every recipe through the real command, on tiny data sets in the official layouts."""

import json
import shutil

import numpy as np
import pytest
import torch
from support.training import (
    SMALL_CAMLIFLOW,
    SMALL_RAFT_MSF,
    SMALL_SIMULATION,
    TWO_STEPS,
    checkpoint,
    train,
    validations,
)

import sceneflow_perception as sf
from sceneflow_perception.cli import main
from sceneflow_perception.estimators.choice import choose_estimator
from sceneflow_perception.evaluation.kitti import evaluate_kitti
from sceneflow_perception.evaluation.kitti_protocol import KittiProtocol
from sceneflow_perception.io.flow_files import read_image, write_image
from sceneflow_perception.io.flying_things import FlyingThings
from sceneflow_perception.io.kitti_scenes import find_scenes
from sceneflow_perception.networks.weights import store
from sceneflow_perception.networks.weights.files import read_weights
from sceneflow_perception.simulation import Drive, Rig, scaled_camera
from sceneflow_perception.simulation.bag import write_bag
from sceneflow_training.camliflow.driving import SEQUENCES, DrivingPair
from sceneflow_training.raft_msf.segments import images_to_segment, label_file

CAMLIFLOW = [*TWO_STEPS, "batch_size=2"]
RAFT_MSF = [*SMALL_RAFT_MSF, "epochs=1", "epoch_steps=1", "loss.regularise_after=0"]


def assert_trained(out, steps, start=None):
    """That many steps, none skipped, which moved the weights."""
    saved = checkpoint(out)
    assert (saved["progress"]["step"], saved["progress"]["skipped"]) == (steps, 0)
    moments = [each.get("exp_avg", each.get("momentum")) for each in saved["states"]["optimiser"]["state"].values()]
    assert all(each.isfinite().all() for each in moments) and any(each.any() for each in moments)
    state = read_weights(out / "weights.safetensors").state
    if start is not None:
        changes = {key: (state[key] - value).abs().max() for key, value in read_weights(start).state.items()}
        assert 0 < max(change for key, change in changes.items() if "running" not in key) < 0.01
        return changes
    return None


def evaluate(tmp_path, *words):
    assert main(["eval", *map(str, words), "--device", "cpu", "--json", str(tmp_path / "scores.json")]) == 0
    return json.loads((tmp_path / "scores.json").read_text())["metrics"]


def test_things_runs_both_stages(things, tmp_path):
    settings, out = [*SMALL_CAMLIFLOW, *CAMLIFLOW, "robust.epoch_steps=1"], tmp_path / "run"
    assert train("camliflow-things", out, *settings, data=things, steps=2) == 0
    assert_trained(out / "l2", 2)
    assert not (out / "checkpoint.pt").exists()
    assert train("camliflow-things", out, *settings, data=things) == 0
    assert_trained(out, 1, start=out / "l2/weights.safetensors")
    assert checkpoint(out)["identity"]["loss.penalty"] == "robust"
    assert validations(out)[0] == validations(out / "l2")[2]


def test_things_preparation_resumes_and_keeps_the_data(things, tmp_path):
    assert train("camliflow-things", tmp_path / "run", data=things, prepare=True) == 0
    (prepared,) = (tmp_path / "cache").iterdir()
    first, second = sorted(prepared.glob("train/flow_2d/*"))
    written = first.stat().st_mtime_ns
    second.unlink()
    assert train("camliflow-things", tmp_path / "run", data=things, prepare=True, workers=1) == 0
    assert first.stat().st_mtime_ns == written
    raw, stored = (FlyingThings(root, "train").read(1) for root in (things, prepared))
    for name, value in vars(raw).items():
        np.testing.assert_allclose(getattr(stored, name), value, atol=0.008 * (name == "flow"), err_msg=name)
    assert train("camliflow-things", tmp_path / "run", data=prepared, prepare=True) == 0
    assert list((tmp_path / "cache").iterdir()) == [prepared]


def test_driving_trains_biases_but_not_frozen_statistics(driving, kitti2015, camliflow_weights, tmp_path):
    flags = {"data": driving, "kitti2015": kitti2015, "weights": camliflow_weights}
    assert train("camliflow-driving", tmp_path / "run", *CAMLIFLOW, "augment.crop=48,64", **flags) == 0
    changes = assert_trained(tmp_path / "run", 2, start=camliflow_weights)
    assert not any(change for key, change in changes.items() if "running" in key)
    assert all(change for key, change in changes.items() if key.endswith("head.linear.bias"))
    assert checkpoint(tmp_path / "run")["identity"]["validation_samples"] == "2"


@pytest.mark.parametrize("direction", ["future", "past"])
@pytest.mark.parametrize("sequence", [SEQUENCES[0], SEQUENCES[-1]], ids=["15mm", "35mm"])
def test_driving_pairs_run_both_ways(sequence, direction, driving, tmp_path):
    source = DrivingPair(driving, sequence, 2, direction)
    source.prepare(tmp_path)
    pair, shift = source.read(tmp_path), 2 if direction == "future" else -2
    np.testing.assert_array_equal(np.roll(pair.image, shift, 1), pair.next_image)
    ends = pair.points + pair.displacement
    np.testing.assert_allclose(pair.camera.project(ends) - pair.camera.project(pair.points) - (shift, 0), 0, atol=1e-3)
    np.testing.assert_allclose(ends[:, 2], pair.next_points[0, 2], rtol=1e-5)
    assert 9 < pair.points[0, 2] < 10 and (pair.flow == (shift, 0)).all()


def test_kitti_validates_as_eval_does(kitti2015, camliflow_weights, tmp_path):
    settings, out = [*CAMLIFLOW, "network.points=8192,64,32"], tmp_path / "run"
    assert train("camliflow-kitti", out, *settings, data=kitti2015, weights=camliflow_weights) == 0
    assert_trained(out, 2, start=camliflow_weights)
    weights = "--estimator", "camliflow", "--weights", out / "weights.safetensors"
    scores = evaluate(tmp_path, "kitti", kitti2015, "--scenes", "val", *weights)
    assert validations(out)[2]["epe2d"] == pytest.approx(scores["epe2d"], rel=1e-4)
    assert validations(out)[2]["fl"] == pytest.approx(scores["fl_all"], abs=0.05)


def test_simulated_weights_load_in_an_estimator(camliflow_weights):
    assert_trained(camliflow_weights.parent, 2)
    drive = Drive(0, Rig(scaled_camera(192, 64), beams=16))
    estimator = sf.create_estimator("camliflow", drive.camera, weights=camliflow_weights, device="cpu", refine=False)
    flow = [estimator.step(drive.frame(index)) for index in (0, 1)][1]
    assert np.isfinite(flow.optical_flow).all() and np.isfinite(flow.displacement).all() and len(flow.points)


@pytest.mark.parametrize(
    "ablation",
    [
        ["network.fusion_direction=into_image", "network.fusion_stages=cost,estimator"],
        ["network.fusion_stages=", "network.inverse_depth_scaling=false"],
    ],
    ids=str,
)
def test_camliflow_ablations(ablation, tmp_path, cache):
    settings = *SMALL_CAMLIFLOW, *SMALL_SIMULATION, *CAMLIFLOW, "augment.crop=64,128", *ablation
    assert train("camliflow-sim", tmp_path, *settings, cache=cache) == 0
    assert_trained(tmp_path, 2)
    assert not any("encoder.fusions" in key for key in read_weights(tmp_path / "weights.safetensors").state)


def test_the_small_network_starts_as_its_prior_and_resumes_exactly(tmp_path, cache):
    settings = *SMALL_CAMLIFLOW, *SMALL_SIMULATION, *CAMLIFLOW, "augment.crop=64,128", "warmup_steps=0"
    settings += ("simulation.validation_drives=3",)  # the first stands still
    assert train("camliflow-s", tmp_path / "whole", *settings, cache=cache) == 0
    assert_trained(tmp_path / "whole", 2)
    untrained = validations(tmp_path / "whole/match")[0]
    assert untrained["epe3d"] < 0.5 * untrained["epe3d_no_motion"]
    for _ in range(4):
        assert train("camliflow-s", tmp_path / "halves", *settings, cache=cache, steps=1) == 0
    states = (checkpoint(tmp_path / run)["states"]["network"] for run in ("whole", "halves"))
    torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    path = tmp_path_factory.mktemp("recording") / "drive"
    write_bag(Drive(0, Rig(scaled_camera(256, 80), beams=32, columns=1024)), path, 5)
    return path


@pytest.mark.parametrize(("changes", "verdict"), [((), "better"), (("learning_rate=0.03", "epoch_steps=1"), "WORSE")])
def test_adaptation_compares_before_and_after(changes, verdict, bag, camliflow_weights, tmp_path, cache, caplog):
    settings = "epochs=1", "epoch_steps=8", "warmup_steps=0", "learning_rate=1e-3", *changes
    flags = {"data": bag, "weights": camliflow_weights, "estimator": "geometric", "cache": cache}
    assert train("camliflow-adapt", tmp_path, *settings, **flags) == 0
    identity, (before, after) = checkpoint(tmp_path)["identity"], validations(tmp_path).values()
    assert (identity["samples"], identity["validation_samples"]) == ("2", "1")  # of four pairs, one parts the others
    improved = all(after[key] <= before[key] for key in ("photometric_error_dense", "cloud_distance", "epe2d", "epe3d"))
    assert ("it got better" in caplog.text, "it got WORSE" in caplog.text) == (improved, not improved)
    assert improved == (verdict == "better")


def test_the_shipped_weights_adapt_with_an_estimated_prior(bag, tmp_path, cache):
    flags = {"data": bag, "weights": "camliflow-s", "cache": cache}
    assert train("camliflow-adapt", tmp_path, "epochs=1", "epoch_steps=1", "batch_size=1", **flags) == 0
    assert_trained(tmp_path, 1, start=store.SHIPPED)
    before = validations(tmp_path)[0]
    assert before["epe2d"] < 0.5 * before["epe2d_no_motion"]


@pytest.fixture(scope="module")
def segments(kitti_raw, kitti2015, tmp_path_factory):
    folder = tmp_path_factory.mktemp("segments")
    for image in images_to_segment(kitti_raw, kitti2015):
        label_file(folder, image).parent.mkdir(parents=True, exist_ok=True)
        write_image(label_file(folder, image), read_image(image)[..., 0] // 64)
    return folder


@pytest.fixture(scope="module")
def self_supervised(kitti_raw, kitti2015, segments, tmp_path_factory):
    out = tmp_path_factory.mktemp("raft-msf-kitti")
    assert train("raft-msf-kitti", out, *RAFT_MSF, data=kitti_raw, kitti2015=kitti2015, segments=segments) == 0
    return out


def test_raft_msf_kitti(self_supervised):
    assert_trained(self_supervised, 1)
    assert checkpoint(self_supervised)["identity"]["samples"] == "2"
    assert 0 < validations(self_supervised)[1]["sf_all"] <= 100


def test_raft_msf_validates_as_an_estimator_runs(self_supervised, kitti2015):
    options = {"refine": False, "mirror": True, "iterations": 1, "stride": 1, "size": (128, 128)}
    choice = choose_estimator("raft-msf", weights=self_supervised / "weights.safetensors", device="cpu", **options)
    scores = evaluate_kitti(list(find_scenes(kitti2015).values()), KittiProtocol(choice)).metrics
    for key in ("d1_all", "d2_all", "fl_all", "sf_all", "epe2d"):
        assert validations(self_supervised)[1][key] == pytest.approx(scores[key], rel=2e-3), key


def test_raft_msf_finetune(self_supervised, kitti_raw, kitti2015, segments, tmp_path):
    weights = self_supervised / "weights.safetensors"
    flags = {"data": kitti_raw, "kitti2015": kitti2015, "segments": segments, "weights": weights}
    assert train("raft-msf-finetune", tmp_path, *RAFT_MSF, "kitti.hold_out=true", **flags) == 0
    assert_trained(tmp_path, 1, start=weights)


def test_raft_msf_sim_with_every_ablation(tmp_path, cache):
    off = [f"{name}=false" for name in ("network.temporal_fusion", "network.positional_attention")]
    settings = *RAFT_MSF, *SMALL_SIMULATION, *off, "loss.occlusion_regularisation=false", "initialisation=matching"
    assert train("raft-msf-sim", tmp_path, *settings, cache=cache) == 0
    assert_trained(tmp_path, 1)
    assert not any("attention" in key or "gmf" in key for key in read_weights(tmp_path / "weights.safetensors").state)


@pytest.mark.parametrize(
    ("recipe", "data_set", "pattern"),
    [
        ("camliflow-things", "things", "val/disparity/left/0000001.pfm"),
        ("camliflow-things", "things", "train/flow/left/into_future/0000001.flo"),
        ("camliflow-kitti", "kitti2015", "training/image_2/000001_10.png"),
        ("camliflow-driving", "driving", "optical_flow/35*/*backwards/fast/into_past/left/*0003_L.pfm"),
        ("camliflow-kitti", "kitti2015", "training/disp_occ_1/000001_10.png"),
        ("raft-msf-kitti", "kitti_raw", "*/*/image_03/data/0000000002.png"),
    ],
)
def test_a_missing_file_is_named_before_training(recipe, data_set, pattern, request, tmp_path, capsys):
    data = shutil.copytree(request.getfixturevalue(data_set), tmp_path / "data")
    (missing,) = data.glob(pattern)
    missing.unlink()
    flags = {"weights": request.getfixturevalue("camliflow_weights")} if recipe.startswith("camliflow") else {}
    assert train(recipe, tmp_path / "run", data=data, **flags) == 1
    assert f"{missing} is missing" in capsys.readouterr().err
    (tmp_path / "empty").mkdir()
    assert train(recipe, tmp_path / "run", data=tmp_path / "empty", **flags) == 1
    assert str(tmp_path / "empty") in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_label_maps_are_asked_for_at_the_start(kitti_raw, tmp_path, capsys):
    assert train("raft-msf-kitti", tmp_path / "run", data=kitti_raw) == 1
    assert "sceneflow train segments" in capsys.readouterr().err


def test_a_damaged_file_is_named(kitti2015, camliflow_weights, tmp_path, capsys):
    data = shutil.copytree(kitti2015, tmp_path / "data")
    (data / "training/image_2/000001_11.png").write_bytes(b"cut short")
    assert train("camliflow-kitti", tmp_path / "run", data=data, weights=camliflow_weights) == 1
    assert (
        capsys.readouterr()
        .err.splitlines()[-1]
        .endswith("000001_11.png is not a readable image; copy or download it again")
    )


def test_camliflow_takes_a_step_on_real_kitti(data, camliflow_weights, tmp_path):
    flags = {"data": data / "kitti_scene_flow", "weights": camliflow_weights, "steps": 1}
    assert train("camliflow-kitti", tmp_path, "batch_size=2", **flags) == 0
    assert_trained(tmp_path, 1, start=camliflow_weights)


def test_raft_msf_takes_a_step_on_real_kitti(data, tmp_path):
    """There are three real stereo frames. The second stands in for the fourth, which the loss never compares."""
    day, scene = tmp_path / "raw/2011_09_26", data / "kitti_2012/training"
    for camera, (number, frame) in ((c, each) for c in (0, 1) for each in enumerate((9, 10, 11, 10))):
        link = day / f"2011_09_26_drive_0001_sync/image_0{camera + 2}/data/{number:010d}.png"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(scene / f"image_{camera}/000027_{frame:02d}.png")
    (day / "calib_cam_to_cam.txt").write_text((scene / "calib/000027.txt").read_text().replace("P0:", "P_rect_02:"))
    settings = "size=128,256", "iterations=1", "batch_size=1", "loss.occlusion_regularisation=false"
    assert train("raft-msf-kitti", tmp_path / "run", *settings, data=tmp_path / "raw", steps=1) == 0
    assert_trained(tmp_path / "run", 1)

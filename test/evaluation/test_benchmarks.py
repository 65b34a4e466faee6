import json
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from support.weights import write_recipe_checkpoint, write_small_camliflow

from sceneflow_perception.cli import main
from sceneflow_perception.estimators.choice import choose_estimator
from sceneflow_perception.evaluation import kitti
from sceneflow_perception.evaluation.kitti_protocol import STEREO, KittiProtocol
from sceneflow_perception.evaluation.things import things_metrics
from sceneflow_perception.io import flow_files
from sceneflow_perception.io.flying_things import FlyingThings
from sceneflow_perception.io.kitti_scenes import KittiScene, find_scenes, stereo_cloud, true_clouds
from sceneflow_perception.simulation import Drive, Rig, scaled_camera
from sceneflow_perception.simulation.layouts import write_kitti_scene_flow, write_things
from sceneflow_perception.simulation.rig import things_rig


@pytest.fixture
def evaluate(tmp_path):
    def run(*words):
        assert main(["eval", *map(str, words), "--json", str(tmp_path / "scores.json"), "--force"]) == 0
        return json.loads((tmp_path / "scores.json").read_text())

    return run


@pytest.fixture
def refusal(capsys):
    def run(*words):
        assert main(["eval", *map(str, words)]) == 1
        return capsys.readouterr().err

    return run


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    root = tmp_path_factory.mktemp("kitti") / "set"
    write_kitti_scene_flow([Drive(0, Rig(scaled_camera(414, 125), beams=16))], root)
    return root


@pytest.fixture(scope="module")
def things(tmp_path_factory):
    root, drive = tmp_path_factory.mktemp("things"), Drive(1, things_rig(192, 128), scene="tumbling")
    write_things([drive], root, 2, split="val")
    return root, drive


def test_geometric_on_real_scenes_and_their_true_depth(data, evaluate, capsys):
    scores = evaluate("kitti", data / "kitti_scene_flow", "--estimator", "geometric")
    metrics, baselines = scores["metrics"], scores["baselines"]
    assert metrics["d1_all"] == 0 and max(metrics["d2_all"], metrics["fl_all"]) <= metrics["sf_all"] <= 4
    assert metrics["sf_all"] < baselines["ego_motion_only"]["sf_all"] < baselines["no_motion"]["sf_all"]
    assert baselines["no_motion"]["fl_all"] == pytest.approx(88.80, abs=0.01)
    assert metrics["sf_fg"] is None and metrics["sf_noc"] is not None  # these scenes lack obj_map
    assert "on ground-truth depth" in capsys.readouterr().out


def test_true_clouds_project_back_onto_the_labels(data):
    scene = find_scenes(data / "kitti_scene_flow/training")[7]
    truth, camera = scene.truth(), scene.camera
    points, displacement, next_points = true_clouds(camera, truth)
    labelled = np.isfinite(truth.flow[..., 0] + truth.disparity + truth.next_disparity)
    flow = camera.project(points + displacement) - camera.project(points)
    np.testing.assert_allclose(flow, truth.flow[labelled], atol=0.01)
    assert len(next_points) < len(points) and (camera.project(next_points) > -1e-3).all()
    cloud = stereo_cloud(camera, np.full((375, 1242), 10.0))
    assert camera.project(cloud)[:, 1].min() == pytest.approx(135, abs=1)  # 1 m up, tilted by 1.6 degrees


def test_the_images_width_stands_in_for_a_missing_calibration(data, tmp_path):
    (tmp_path / "image_2").symlink_to(data / "kitti_scene_flow/training/image_2")
    assert KittiScene(tmp_path, 2).camera == KittiScene(data / "kitti_scene_flow/training", 2).camera


def test_one_camera_on_kitti_2012(data, evaluate):
    scores = evaluate("kitti", data / "kitti_2012", "--estimator", "geometric-mono", "--scenes", "27")
    assert scores["scenes"] == 1 and scores["metrics"]["sf_all"] is None
    assert scores["metrics"]["fl_all"] < 0.5 * scores["baselines"]["no_motion"]["fl_all"]


def test_raft_msf_takes_three_frames_and_two_passes(data, specs, tmp_path, simulated, evaluate, refusal):
    weights = write_recipe_checkpoint(tmp_path / "raft.ckpt", specs, "raft-msf")
    scores = evaluate("kitti", simulated, "--weights", weights, "--iterations", "1")
    assert (scores["estimator"], scores["mirror"], scores["refine"]) == ("raft-msf", True, False)
    assert scores["metrics"]["d1_density"] == 100 and scores["metrics"]["sf_all"] > 0
    assert "_09.png is missing; get KITTI's multi-view" in refusal(
        "kitti", data / "kitti_scene_flow", "--weights", weights
    )


def test_what_is_unknown_moves_with_the_static_world_on_kitti(simulated, monkeypatch, refusal):
    scene, protocol = find_scenes(simulated)[0], KittiProtocol(choose_estimator("geometric"))
    _, flow = protocol.predict(scene)
    monkeypatch.setattr(protocol, "_estimate", lambda *_: replace(flow, displacement=flow.displacement * np.nan))
    error = np.abs(protocol.predict(scene)[0].next_disparity - scene.truth().next_disparity)
    assert np.nanpercentile(error[~scene.foreground()], 90) < 0.2
    assert "geometric-lidar has no camera" in refusal("kitti", simulated, "--mode", "lidar")


def test_a_submission_scores_as_the_run_that_wrote_it(simulated, tmp_path, evaluate):
    direct = evaluate("kitti", simulated, "--disparity", "sgbm", "--submission", tmp_path / "maps")["metrics"]
    again = evaluate("kitti", simulated, "--results", tmp_path / "maps")["metrics"]
    assert 0 < direct["d1_all"] < 30 and direct["sf_fg"] is not None
    assert again == pytest.approx(direct, abs=0.2)


def test_a_test_split_submission_keeps_the_given_disparity(simulated, tmp_path, refusal):
    shutil.copytree(simulated / "training", tmp_path / "testing", ignore=shutil.ignore_patterns("disp*", "flow*"))
    given = simulated / "training/disp_occ_0/000000_10.png"
    for folder in ("ganet", "labels"):
        (tmp_path / folder).mkdir()
    for frame in (10, 11):
        shutil.copy(given, tmp_path / f"ganet/000000_{frame}.png")
    flow_files.write_image(tmp_path / "labels/000000_10.png", np.full((125, 414), 7, np.uint8))
    words = [
        "kitti",
        tmp_path,
        "--split",
        "testing",
        "--disparity",
        tmp_path / "ganet",
        "--labels",
        tmp_path / "labels",
    ]
    assert "pass --submission" in refusal(*words)
    assert main(["eval", *map(str, words), "--submission", str(tmp_path / "upload.zip")]) == 0
    with zipfile.ZipFile(tmp_path / "upload.zip") as archive:
        archive.extractall(tmp_path / "upload")
    written = KittiScene(tmp_path / "testing", 0).read_maps(
        *(tmp_path / "upload" / n for n in kitti.SUBMISSION_FOLDERS)
    )
    np.testing.assert_array_equal(written.disparity, flow_files.read_kitti_disparity(given))
    assert np.isfinite(written.flow).all() and np.isnan(written.next_disparity[np.isnan(written.disparity)]).all()


def test_the_papers_rows_need_the_whole_set_and_estimated_depth(simulated, monkeypatch):
    scenes, choice = list(find_scenes(simulated).values()), choose_estimator("geometric")
    assert not kitti.evaluate_kitti(scenes, KittiProtocol(choice, STEREO)).published
    monkeypatch.setattr(kitti, "SCENE_COUNT", 1)
    assert not kitti.evaluate_kitti(scenes, KittiProtocol(choice)).published
    assert "CamLiFlow paper, test set" in kitti.evaluate_kitti(scenes, KittiProtocol(choice, STEREO)).text()


def test_mistakes_are_named_before_anything_runs(simulated, tmp_path, refusal):
    (tmp_path / "taken.json").write_text("mine")
    assert "another name" in refusal("kitti", simulated, "--json", tmp_path / "taken.json")
    assert "no scene 5" in refusal("kitti", simulated, "--scenes", "0,5")
    assert "such as 2,7" in refusal("kitti", simulated, "--scenes", "first")
    assert "000000_10.png is missing" in refusal("kitti", simulated, "--disparity", tmp_path)
    assert "name the root" in refusal("kitti", tmp_path) and "name the root" in refusal("things", tmp_path)
    assert "destroy the input" in refusal("kitti", simulated, "--submission", simulated, "--force")


def test_raw_things_give_the_simulators_scene_flow(things):
    root, drive = things
    pair = FlyingThings(root).read(0)
    columns, rows = np.rint(pair.camera.project(pair.points)).astype(int).T
    assert len(pair.points) == 8192 and pair.points[:, 2].max() < 35
    np.testing.assert_allclose(pair.displacement, drive.pixel_truth(0).displacement[rows, columns], atol=1e-3)
    np.testing.assert_array_equal(pair.occluded, drive.occluded(0)[rows, columns])
    wrong_where_occluded = pair.displacement + np.where(pair.occluded[:, None], [0.3, 0.4, 0], 0)
    scores = things_metrics(pair, pair.flow + np.array([1.2, 1.6]), wrong_where_occluded).means()
    expected = {"epe2d": 2, "acc1px": 0, "epe3d": 0, "acc05": 100, "epe3d_all": 0.5 * pair.occluded.mean()}
    assert {key: scores[key] for key in expected} == pytest.approx(expected) and pair.occluded.any()


def test_prepared_things_score_as_raw_ones(things, tmp_path, evaluate):
    pair, folder = FlyingThings(things[0]).read(0), tmp_path / "prepared/val"
    shutil.copytree(things[0] / "val/image_clean/left", folder / "image")
    for name in ("pc", "flow_2d", "flow_3d", "occ_mask_3d"):
        (folder / name).mkdir()
    flow_files.write_kitti_flow(folder / "flow_2d/0000000.png", pair.flow)
    np.savez(folder / "pc/0000000.npz", pc1=pair.points, pc2=pair.next_points)
    np.save(folder / "flow_3d/0000000.npy", pair.displacement)
    np.save(folder / "occ_mask_3d/0000000.npy", np.packbits(pair.occluded))
    weights = write_small_camliflow(tmp_path / "small.safetensors")
    raw, prepared = (evaluate("things", root, "--weights", weights) for root in (things[0], folder.parent))
    assert prepared["metrics"] == pytest.approx(raw["metrics"], rel=1e-6) and raw["estimator"] == "camliflow"
    still = np.linalg.norm(pair.displacement[~pair.occluded], axis=1).mean()
    assert raw["baselines"]["no_motion"]["epe3d"] == pytest.approx(still) and not raw["published"]

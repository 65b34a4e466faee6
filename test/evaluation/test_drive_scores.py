import json
import re
from dataclasses import replace

import numpy as np
import pytest

from sceneflow_perception.cli import main
from sceneflow_perception.evaluation.baselines import StaticScene
from sceneflow_perception.evaluation.drive import DriveEvaluation
from sceneflow_perception.evaluation.registration import Surfaces, register_sweeps
from sceneflow_perception.evaluation.report import render_report
from sceneflow_perception.evaluation.truth import find_truth
from sceneflow_perception.geometry import rigid
from sceneflow_perception.imaging import at_pixels
from sceneflow_perception.io import open_recording
from sceneflow_perception.simulation import Drive, Rig, scaled_camera
from sceneflow_perception.simulation.bag import write_bag
from sceneflow_perception.stream.result import Result

FRAMES = 4


@pytest.fixture(scope="module")
def drive():
    return Drive(0, Rig(scaled_camera(414, 125), beams=32))


@pytest.fixture(scope="module")
def bag(drive, tmp_path_factory):
    write_bag(drive, path := tmp_path_factory.mktemp("drive") / "bag", FRAMES)
    return path


@pytest.fixture(scope="module")
def perfect(drive):
    return [Result(drive.truth(i), drive.image(i), drive.camera, "camera", "camera") for i in range(FRAMES - 1)]


@pytest.fixture
def score(bag, perfect):
    """The scorecard of the true results, after an edit."""

    def run(edit=lambda flow: {}, source="bag", **facts):
        with open_recording(bag) as recording:
            evaluation = DriveEvaluation(source, find_truth(recording))
            for result in perfect:
                evaluation.add(replace(result, flow=replace(result.flow, depth=None, **edit(result.flow))))
            return evaluation.finish("oracle", **facts)

    return run


def evaluate(tmp_path, *words):
    assert main(["eval", "bag", *map(str, words), "--json", str(tmp_path / "scores.json"), "--force"]) == 0
    return json.loads((tmp_path / "scores.json").read_text())


def test_the_truth_scores_perfectly_and_beats_the_baselines_without_labels_too(score):
    truth, still, ego_only = score().values.values()
    for key in ("epe3d", "epe3d_moving", "epe2d", "ego_translation_error", "ego_rotation_error"):
        assert truth[key] == pytest.approx(0, abs=1e-4)
    assert (truth["moving_f1"], truth["coverage"], ego_only["moving_recall"]) == (1, 100, 0)
    assert ego_only["epe3d_static"] < 0.001 < ego_only["epe3d_moving"]
    assert truth["photometric_error"] < ego_only["photometric_error"] < still["photometric_error"]
    assert truth["cloud_distance_moving"] < ego_only["cloud_distance_moving"]
    assert truth["velocity_change"] < 0.1 and ego_only["velocity_change"] == 0


def test_the_ego_motion_baseline_has_the_true_flow_at_static_points(drive):
    truth = drive.truth(0)
    pixels = drive.camera.project(truth.points[~truth.moving])
    error = at_pixels(StaticScene.of(drive.camera, truth).optical_flow - truth.optical_flow, pixels)
    assert np.percentile(np.linalg.norm(error, axis=1), 90) < 0.3


def test_known_mistakes_give_their_known_figures(score, perfect):
    def edit(flow):
        return {
            "displacement": flow.displacement + np.float32([0.3, 0, 0.4]) * flow.moving[:, None],
            "moving": np.ones_like(flow.moving),
            "ego_motion": flow.ego_motion @ rigid.from_vectors([0, np.radians(2), 0], [0, 0.07, 0]),
        }

    metrics, share = score(edit).metrics, np.concatenate([result.flow.moving for result in perfect]).mean()
    expected = {"epe3d_moving": 0.5, "epe3d_static": 0, "epe3d": share / 2, "acc05": 100 * (1 - share)}
    expected |= {"moving_precision": share, "moving_recall": 1, "moving_f1": 2 * share / (1 + share)}
    expected |= {"moving_false_alarms": 100, "ego_translation_error": 0.07, "ego_rotation_error": 2}
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=1e-3)


def test_leaving_the_movers_unknown_shows(score):
    metrics = score(lambda flow: {"displacement": np.where(flow.moving[:, None], np.nan, flow.displacement)}).metrics
    assert metrics["coverage_moving"] == metrics["moving_recall"] == 0 and np.isnan(metrics["epe3d_moving"])


def test_flickering_velocities_are_unsteady(score, perfect):
    def edit(flow):
        return {"displacement": flow.displacement + np.float32([0, 0.05, 0]) * (flow is perfect[1].flow)}

    assert score(edit).metrics["velocity_change"] == pytest.approx(0.5, abs=0.1)


def test_truth_is_extended_over_a_skipped_frame(bag, drive):
    with open_recording(bag) as recording:
        truth = find_truth(recording).at(drive.stamp_ns(0), 0.2).flow
    np.testing.assert_allclose(truth.ego_motion, rigid.invert(drive.pose(2)) @ drive.pose(0), atol=0.03)
    np.testing.assert_allclose(truth.velocity, drive.truth(0, "sweep").velocity, atol=0.01)


def test_an_output_bag_scores_as_the_run_that_made_it(bag, tmp_path):
    direct = evaluate(tmp_path, bag, "--estimator", "geometric")
    assert main(["run", str(bag), "--estimator", "geometric", "--out", str(tmp_path / "out")]) == 0
    recorded, unlabelled = evaluate(tmp_path, tmp_path / "out", "--truth", bag), evaluate(tmp_path, tmp_path / "out")
    assert (recorded["estimator"], recorded["frames"]) == ("geometric", FRAMES - 1)
    for key in ("epe3d", "epe3d_moving", "moving_f1", "ego_translation_error", "epe2d", "velocity_change"):
        assert recorded["metrics"][key] == pytest.approx(direct["metrics"][key], abs=1e-3)
    assert "epe3d" not in unlabelled["metrics"]
    assert unlabelled["per_frame"][0]["cloud_distance"] == pytest.approx(
        direct["per_frame"][0]["cloud_distance"], abs=1e-3
    )


def test_one_camera_is_scored_at_the_lidars_points(bag, tmp_path):
    scores = evaluate(tmp_path, bag, "--estimator", "geometric-mono")
    assert scores["scale"] == "odometry" and 10 < scores["metrics"]["coverage"] < 100
    assert scores["metrics"]["epe3d_static"] < 0.1 and scores["metrics"]["depth_error"] < 40


def test_registration_finds_the_true_motion_from_a_rough_guess(drive):
    truth = drive.truth(0).ego_motion
    guess = rigid.from_vectors([0, 0.005, 0], [0.1, 0, 0.3]) @ truth
    np.testing.assert_allclose(
        register_sweeps(*(Surfaces(drive.frame(n).points) for n in (0, 1)), guess), truth, atol=0.02
    )


def test_registration_gives_nan_for_sweeps_that_are_empty_or_do_not_overlap(drive):
    points = drive.frame(0).points
    for other in (points[:0], points * np.nan, points * 0, points + 500):
        assert np.isnan(register_sweeps(Surfaces(points), Surfaces(other), np.eye(4))).all()


def test_parked_cars_boxes_agree_with_the_sweeps_and_a_shifted_box_moves(data, tmp_path):
    source = data / "kitti_tracking/training"
    for name in ("calib", "image_02", "velodyne"):
        (tmp_path / name).symlink_to(source / name)
    rows = [line.split() for line in (source / "label_02/0001.txt").read_text().splitlines()]
    for row in rows:
        if row[1] == "1":
            row[15] = str(float(row[15]) + 0.4 * int(row[0]))
    (tmp_path / "label_02").mkdir()
    (tmp_path / "label_02/0001.txt").write_text("\n".join(map(" ".join, rows)))
    with open_recording(tmp_path) as recording:
        truth = find_truth(recording).at(recording.image_stamps[0], 0.1).flow
    assert -truth.ego_motion[0, 3] == pytest.approx(1.12, abs=0.03)
    assert np.nanpercentile(np.linalg.norm(truth.velocity[~truth.moving], axis=1), 99) < 0.5
    assert truth.moving.sum() > 100 and np.isnan(truth.displacement).any()
    np.testing.assert_allclose(np.median(truth.velocity[truth.moving], 0), [4, 0, 0], atol=0.3)


def test_the_report_is_one_file_in_which_names_stay_text(score):
    name = '<script>alert("x")</script> {{ 7 * 7 }} $\\frac$'
    page = render_report(score(source=name, notes=[name], device=name))
    assert "<script" not in page and page.count("&lt;script&gt;") == page.count("{{ 7 * 7 }}") == 3
    assert {link[:15] for link in re.findall(r'(?:src|href)="([^"]*)"', page)} == {"data:image/png;", "data:image/jpeg"}
    assert all(text in page for text in ("oracle", "no motion", "ego-motion only", "Worst frames"))


def test_a_tracking_sequences_oxts_gives_the_true_ego_motion(data, tmp_path):
    for name in ("calib", "image_02", "velodyne", "label_02"):
        (tmp_path / name).symlink_to(data / "kitti_tracking/training" / name)
    (tmp_path / "oxts").mkdir()
    eastwards = [f"0 {np.degrees(2 * frame / 6378137)}" + " 0" * 28 for frame in range(12)]  # 2 m a frame
    (tmp_path / "oxts/0001.txt").write_text("\n".join(eastwards))
    with open_recording(tmp_path) as recording:
        truth = find_truth(recording)
        motion = truth.at(recording.image_stamps[0], 0.1).flow.ego_motion
    assert "odometry" in truth.description and motion[:3, 3] == pytest.approx([-2, 0, 0], abs=0.03)

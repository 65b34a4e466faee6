"""What consumes results, on drives with no camera, a slow one and several."""

import json
from dataclasses import replace

import av
import numpy as np
import pytest

from sceneflow_perception.cli import main
from sceneflow_perception.evaluation.drive import DriveEvaluation
from sceneflow_perception.evaluation.truth import find_truth
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.bag_writer import BagWriter
from sceneflow_perception.io.flow_files import read_flo
from sceneflow_perception.io.results import read_results, result_namespaces
from sceneflow_perception.simulation import Drive, Rig, scaled_camera
from sceneflow_perception.simulation.bag import write_bag
from sceneflow_perception.stream.messages import stamp_ns
from sceneflow_perception.stream.result import Result

RIG = Rig(scaled_camera(320, 96), beams=32, columns=1024)
FRAMES = 6


def sceneflow(*words):
    assert main(list(map(str, words))) == 0


def scores(folder, *words):
    sceneflow("eval", "bag", *words, "--json", folder / "scores.json", "--force")
    return json.loads((folder / "scores.json").read_text())


def run(folder, rig, *flags):
    write_bag(Drive(0, rig), folder / "in", FRAMES)
    outputs = {"--out": "out", "--video": "v.mp4", "--export": "files", "--report": "report.html"}
    sceneflow("run", folder / "in", *flags, *(f"{flag}={folder / name}" for flag, name in outputs.items()))
    return folder


def pictures(video):
    with av.open(str(video)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


@pytest.fixture(scope="module")
def blind(tmp_path_factory):
    return run(tmp_path_factory.mktemp("blind"), replace(RIG, cameras=0))


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    """Two cameras at half the LiDAR's rate, whose first images are 20 ms after the second sweep."""
    images = "--image=/camera/image_rect", "--image=/camera/back/image_rect"
    rig = replace(RIG, cameras=2, camera_rate=5, camera_phase=0.12)
    return run(tmp_path_factory.mktemp("slow"), rig, "--estimator=geometric", *images)


@pytest.mark.parametrize("name", ["blind", "slow"])
def test_the_whole_sweep_is_scored_alike_in_a_replay_and_from_its_bag(request, name, tmp_path):
    folder = request.getfixturevalue(name)
    flags = ["--image=/camera/image_rect", "--image=/camera/back/image_rect"] * (name == "slow")
    direct, recorded = (
        scores(tmp_path, folder / "in", *flags),
        scores(tmp_path, folder / "out", "--truth", folder / "in"),
    )
    for card in (direct, recorded):
        assert (card["covers"], card["frames"]) == ("the whole sweep", FRAMES - 1)
        assert all(frame["coverage"] > 90 and frame["epe3d_static"] < 0.03 for frame in card["per_frame"])
        assert card["metrics"]["epe3d_moving"] < 0.5 * card["baselines"]["ego_motion_only"]["epe3d_moving"]
    for key in ("epe3d", "moving_f1", "velocity_change", "tracked", "object_error", "false_objects"):
        assert recorded["metrics"][key] == pytest.approx(direct["metrics"][key], abs=2e-3)
    assert recorded["per_frame"][1]["cloud_distance"] == pytest.approx(
        direct["per_frame"][1]["cloud_distance"], abs=2e-3
    )
    assert direct["by_class"]["vehicle"]["found"] > 0.7 and direct["by_class"]["person"]["movers"] > 10
    assert "rom above" in (folder / "report.html").read_text()
    if name == "slow":
        assert direct["metrics"]["photometric_error"] < 0.7 * direct["baselines"]["no_motion"]["photometric_error"]


def test_without_a_camera_there_is_the_view_from_above_and_clouds(blind, capsys):
    assert pictures(blind / "v.mp4").shape == (FRAMES - 1, 960, 1280, 3)
    assert {path.name for path in (blind / "files").iterdir() if path.is_dir()} == {"pcd", "ply", "npz"}
    header, _, content = (blind / "files/pcd/000000.pcd").read_bytes().partition(b"DATA binary\n")
    points = np.frombuffer(content, [("xyz", "<f4", 3), ("others", "V41"), ("index", "<u4")])
    assert b" moving id index\n" in header
    np.testing.assert_array_equal(points["xyz"], Drive(0, replace(RIG, cameras=0)).sweep(0).points[points["index"]])
    assert main(["run", str(blind / "in"), f"--export={blind / 'flows'}", "--format=flo"]) == 1
    assert "no optical flow" in capsys.readouterr().err


def test_a_slow_cameras_flow_is_read_and_exported_with_the_cloud_of_its_stamp(slow):
    with open_recording(slow / "out") as bag:
        assert result_namespaces(bag) == ["/camlidar_flow"] and "/camlidar_flow/back/interval" in bag.topics
        results = list(read_results(bag, "/camlidar_flow"))
    assert [len(result.companions) for result in results] == [0, 1, 0, 1, 0]
    assert all(len(result.flow.points) > 20_000 and result.flow.dt < 0.13 for result in results)
    late = results[1].companions[0].flow
    np.testing.assert_array_equal(read_flo(slow / "files/flo/000001.flo"), late.optical_flow)
    assert f"000001,{results[1].flow.stamp_ns},0.200000000,\n" in (slow / "files/flows.csv").read_text()
    assert len(list((slow / "files/flo/back").iterdir())) == 2


def test_flow_that_was_recorded_many_sweeps_late_still_finds_its_cloud(slow, tmp_path):
    with open_recording(slow / "out") as bag, BagWriter(tmp_path / "live") as live:
        records = list(bag.messages())
        pictured = {stamp_ns(each.message) for each in records if each.topic == "/camlidar_flow/optical_flow"}
        for topic, time_ns, message in sorted(records, key=lambda each: each.time_ns):
            late = time_ns in pictured and not topic.endswith(("scene_flow", "ego_motion", "tf", "tf_static"))
            live.write(topic, message, time_ns + late * 500_000_000)
    with open_recording(tmp_path / "live") as bag:
        results = list(read_results(bag, "/camlidar_flow"))
    assert [len(result.companions) for result in results] == [0, 1, 0, 1, 0]
    assert all(len(result.flow.points) for result in results)


def test_a_slow_cameras_pictures_stay_in_the_video_between_its_images(slow):
    frames = pictures(slow / "v.mp4").astype(int)
    changes = np.abs(np.diff(frames[:, :96, :320], axis=0)).mean((1, 2, 3))
    assert frames.shape == (FRAMES - 1, 144 + 36, 320 + 144, 3) and frames[0, :96, :320].mean() > 40
    assert (changes > 3).tolist() == [False, False, True, False]


def test_the_view_of_a_whole_sweep_compares_with_a_result_of_the_view(tmp_path):
    write_bag(Drive(0, RIG), tmp_path / "in", 3)
    others = "--compare", "coverage=camera", "--compare", "mode=lidar", f"--report={tmp_path / 'report.html'}"
    whole = scores(tmp_path, tmp_path / "in", "--estimator=geometric", "--image=/camera/image_rect", *others)
    view, page = whole["compared"]["coverage=camera"], (tmp_path / "report.html").read_text()
    assert "coverage=camera: it covers the camera&#39;s view" in page and '<th scope="row">mode=lidar' in page
    assert view["covers"] == "the camera's view" and view["metrics"]["epe3d_in_view"] is None
    for key in ("epe3d", "epe3d_moving", "coverage", "moving_f1"):
        assert whole["metrics"][f"{key}_in_view"] == pytest.approx(view["metrics"][key], abs=1e-3)
    alone = whole["compared"]["mode=lidar"]["metrics"]
    assert alone["coverage"] > 90 and alone["epe3d_static"] < 0.03 and alone["epe2d"] is None


def test_movers_in_a_timed_sweep_are_matched_by_their_rows(tmp_path):
    drive = Drive(0, replace(RIG, sweep_time=0.1))
    write_bag(drive, tmp_path / "in", 2)
    truth = drive.truth(0, sensor="lidar")
    measured = truth.points + np.float32([1, 0, 0]) * truth.moving[:, None]
    rows = truth.indices[1:]
    flow = replace(truth, points=measured[rows], displacement=truth.displacement[rows], moving=truth.moving[rows])
    with open_recording(tmp_path / "in") as bag:
        evaluation = DriveEvaluation("in", find_truth(bag))
        evaluation.add(Result(replace(flow, indices=rows), None, None, None, "velodyne"))
        metrics = evaluation.finish("oracle").metrics
    assert metrics["coverage_moving"] == 100 and metrics["epe3d_moving"] < 1e-4


def test_truth_is_moved_to_a_stamp_between_two_sweeps(blind):
    drive = Drive(0, replace(RIG, cameras=0))
    with open_recording(blind / "in") as bag:
        moved, truth = find_truth(bag).at(drive.stamp_ns(0.8), 0.1).flow, drive.truth(1)
    expected = rigid.apply(rigid.invert(drive.pose(0.8)) @ drive.pose(1), truth.points)
    np.testing.assert_allclose(moved.points[~truth.moving], expected[~truth.moving], atol=0.03)

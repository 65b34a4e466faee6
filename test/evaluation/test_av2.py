"""Argoverse 2's layout, filled with a simulated drive."""

import json
import zipfile
from io import BytesIO

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from sceneflow_perception.cli import main
from sceneflow_perception.evaluation.av2_rules import Av2Truth, bucket_sums, bucketed_epe, true_flow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.av2_log import Av2Log
from sceneflow_perception.io.replay import Replay
from sceneflow_perception.simulation import Drive, Rig, scaled_camera
from sceneflow_perception.simulation.objects import true_objects
from sceneflow_perception.stream.settings import Settings

pyarrow = pytest.importorskip("pyarrow")
feather = pytest.importorskip("pyarrow.feather")

DRIVE, SWEEPS = Drive(0, Rig(scaled_camera(320, 96), beams=32, columns=1024)), 7


def posed(pose, **fields):
    values = *Rotation.from_matrix(pose[:3, :3]).as_quat(), *pose[:3, 3]
    return fields | dict(zip(("qx", "qy", "qz", "qw", "tx_m", "ty_m", "tz_m"), values, strict=True))


def write(file, table):
    file.parent.mkdir(parents=True, exist_ok=True)
    feather.write_feather(pyarrow.Table.from_pylist(table) if isinstance(table, list) else pyarrow.table(table), file)


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    log, rig, camera = tmp_path_factory.mktemp("av2") / "val" / "a-log", DRIVE.rig, DRIVE.camera
    (images := log / "sensors/cameras/ring_front_center").mkdir(parents=True)
    poses, boxes = [], []
    for index in range(SWEEPS):
        stamp, sweep = DRIVE.stamp_ns(index), DRIVE.sweep(index)
        columns = dict(zip("xyz", rigid.apply(rig.lidar_to_vehicle, sweep.points).astype(np.float16).T, strict=True))
        columns |= {"intensity": np.uint8(255 * sweep.intensity), "laser_number": np.uint8(sweep.ring)}
        write(log / f"sensors/lidar/{stamp}.feather", columns)
        poses.append(posed(DRIVE.vehicle_pose(index), timestamp_ns=stamp))
        for each in true_objects(DRIVE, index):
            box = dict(zip(("length_m", "width_m", "height_m"), each.size, strict=True))
            box |= {"track_uuid": str(each.id), "category": "REGULAR_VEHICLE" if each.size[0] > 3 else "PEDESTRIAN"}
            boxes.append(posed(rig.to_vehicle() @ rigid.compose(each.rotation, each.centre), timestamp_ns=stamp, **box))
        if index < 2:
            cv2.imwrite(str(images / f"{stamp}.jpg"), DRIVE.image(index)[..., ::-1])
    write(log / "city_SE3_egovehicle.feather", poses)
    write(log / "annotations.feather", boxes)
    mounts = {"up_lidar": rig.lidar_to_vehicle, "ring_front_center": rig.to_vehicle()}
    write(log / "calibration/egovehicle_SE3_sensor.feather", [posed(mounts[name], sensor_name=name) for name in mounts])
    lens = {f"{name}_px": getattr(camera, name) for name in ("width", "height", "fx", "fy", "cx", "cy")}
    write(log / "calibration/intrinsics.feather", [lens | {"sensor_name": "ring_front_center"}])
    (log / "map").mkdir()
    np.save(log / "map/a_ground_height_surface____PIT.npy", np.zeros((100, 100), np.float16))
    (log / "map/a___img_Sim2_city.json").write_text(json.dumps({"R": [1, 0, 0, 1], "t": [2500, 2500], "s": 0.02}))
    return log


def test_each_bucket_and_each_class_count_once_however_many_points_they_have():
    speeds, classes = np.array([1.0] * 98 + [0.1, 0.1, 0.03, 5]), np.array([1] * 99 + [3, 0, -1])
    estimates = np.array([0.9] * 98 + [0.05, 0, 0, 0])
    figures = bucketed_epe(bucket_sums(np.outer(estimates, [1, 0, 0]), Av2Truth(np.outer(speeds, [1, 0, 0]), classes)))
    expected = {"dynamic_error_car": 0.3, "dynamic_error_pedestrian": 1, "dynamic_error": 0.65, "static_epe": 0.03}
    assert {key: figures[key] for key in expected} == pytest.approx(expected)


def test_the_true_flow_is_the_simulators_without_the_ground_and_the_distance(log):
    files, stamps = Av2Log(log), (DRIVE.stamp_ns(0), DRIVE.stamp_ns(1))
    truth = true_flow(files, points := files.points(stamps[0]), *stamps)
    expected, cars = rigid.rotate(DRIVE.rig.to_vehicle(), DRIVE.truth(0, "sweep").velocity) / 10, truth.classes == 1
    assert cars.sum() > 100 and np.percentile(np.abs(truth.flow - expected)[cars], 99) < 0.01
    counted = points[truth.classes >= 0]
    assert counted[:, 2].min() > 0.2 and 30 < np.abs(counted).max() < 37


def test_every_fifth_sweep_is_scored_and_submitted(log, tmp_path, capsys):
    outputs = [f"--{flag}={tmp_path / name}" for flag, name in (("json", "a.json"), ("submission", "a.zip"))]
    assert main(["eval", "av2", str(log.parent), *outputs]) == 0 and "no benchmark figure" in capsys.readouterr().out
    scores = json.loads((tmp_path / "a.json").read_text())
    assert scores["baselines"]["ego_motion_only"]["dynamic_error"] == pytest.approx(1)
    assert scores["metrics"]["dynamic_error_car"] < 0.4 and scores["metrics"]["static_epe_background"] < 0.01
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        assert json.loads(archive.read("metadata.json")) == {"Is Supervised?": False}
        assert sorted(archive.namelist())[1:3] == ["a-log/0000000000.feather", "a-log/0000000005.feather"]
        table = feather.read_table(BytesIO(archive.read("a-log/0000000005.feather")))
    assert table.column_names == ["is_valid", "flow_tx_m", "flow_ty_m", "flow_tz_m"]
    assert len(table) == len(DRIVE.sweep(5).points)


def test_a_log_is_a_recording_with_its_camera_and_its_boxes(log, tmp_path):
    with open_recording(log) as recording:
        result = next(Replay(recording, Settings(estimator="geometric")).results())
    assert result.camera == DRIVE.camera and np.abs(result.image - DRIVE.image(0).astype(int)).mean() < 5
    np.testing.assert_allclose(result.flow.ego_motion, DRIVE.truth(0).ego_motion, atol=0.03)
    assert main(["eval", "bag", str(log), "--mode=lidar", "--duration=0.3", f"--json={tmp_path / 'a.json'}"]) == 0
    scores = json.loads((tmp_path / "a.json").read_text())
    assert scores["frames"] == 3 and scores["by_class"]["vehicle"]["found"] > 0.6

"""`run` with a camera that a flag or a file describes."""

import json

import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation
from support.footage import write_video
from support.streams import CAMERA, LIDAR_TO_CAMERA, SPEED, TOPICS, drive, write_bag

from sceneflow_perception.cli import main
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.flow_files import read_image
from sceneflow_perception.io.results import read_results

POSE = rigid.invert(LIDAR_TO_CAMERA)
SEVEN = [*POSE[:3, 3].tolist(), *Rotation.from_matrix(POSE[:3, :3]).as_quat().tolist()]
LENS = {"intrinsics": [CAMERA.fx, CAMERA.fy, CAMERA.cx, CAMERA.cy], "distortion_coeffs": [0.0] * 4}


def results(bag, node):
    with open_recording(bag) as recording:
        return list(read_results(recording, node))


def speeds(found):
    return [np.linalg.norm(result.flow.ego_motion[:3, 3]) / result.flow.dt for result in found]


@pytest.mark.parametrize(
    ("content", "missing"),
    [
        ({"cam0": LENS | {"camera_model": "pinhole", "distortion_model": "radtan"}}, ["camera_info"]),
        ({"camera": LENS | {"camera_model": "plumb_bob"}, "results": {"T_lidar_camera": SEVEN}}, ["tf_static"]),
        ({"CameraMat": CAMERA.matrix.tolist(), "CameraExtrinsicMat": POSE.tolist()}, ["camera_info", "tf_static"]),
        ({"lidar": {"camera": dict(zip(["x", "y", "z", "qx", "qy", "qz", "qw"], SEVEN, strict=True))}}, ["tf_static"]),
    ],
    ids=["Kalibr", "direct visual", "Autoware.AI", "Autoware"],
)
def test_a_file_supplies_what_the_bag_lacks(tmp_path, content, missing):
    bag = write_bag(tmp_path / "bag", [entry for entry in drive(2) if entry[0] not in missing])
    (file := tmp_path / "calibration.json").write_text(json.dumps(content))
    words = ["run", bag, "--estimator", "geometric", "--calibration", file, "--out", tmp_path / "out"]
    assert main(list(map(str, words))) == 0
    (result,) = results(tmp_path / "out", "/camlidar_flow")
    np.testing.assert_allclose(result.camera_to_cloud, POSE, atol=1e-6)
    assert (result.camera, speeds([result])) == (CAMERA, [pytest.approx(SPEED, rel=0.02)])


def test_a_file_chooses_its_camera_among_a_bag_s_and_is_refused_for_another(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    messages = [entry for entry in drive(2) if entry[0] != "camera_info"]
    messages += [("other", message) for role, message in messages if role == "image"]
    write_bag("bag", messages, TOPICS | {"other": "/aux/image_raw"})
    camera = LENS | {"camera_model": "pinhole", "distortion_model": "radtan", "rostopic": TOPICS["image"]}
    (tmp_path / "chain.yaml").write_text(yaml.safe_dump({"cam0": camera}))
    assert main(["doctor", "bag", "--calibration", "chain.yaml"]) == 0
    assert main(["doctor", "bag", "--calibration", "chain.yaml", "--image", "/aux/image_raw"]) == 1
    assert "not /aux/image_raw" in capsys.readouterr().err


def test_a_dashcam_s_video_gives_the_car_s_speed(data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files = sorted((data / "kitti_tracking/training/image_02/0001").iterdir())[:3]
    write_video("dash.mp4", [read_image(file)[:346, :1220] for file in files])  # centred on the principal point
    (tmp_path / "lens.yaml").write_text(yaml.safe_dump({"k": [721.5, 0, 609.5, 0, 721.5, 172.5, 0, 0, 1]}))
    for name, lens in (("fov", "80.4"), ("calibration", "lens.yaml")):
        words = f"run dash.mp4 --{name} {lens} --camera-height 1.65 --max-size 800 --out {name} --video {name}.mp4"
        assert main(words.split()) == 0
        np.testing.assert_allclose(speeds(results(name, "/mono_flow")), [11.25] * 2, rtol=0.1)
    assert main(["run", "dash.mp4", "--fov", "80", "--video", "dash.mp4", "--force"]) == 1
    assert "would destroy the input" in capsys.readouterr().err

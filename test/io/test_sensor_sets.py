"""Simulated rigs whose cameras keep their own time, through `sceneflow run`."""

from collections import defaultdict

import numpy as np
import pytest

from sceneflow_perception.cli import main
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io import open_recording
from sceneflow_perception.simulation import Drive, Rig
from sceneflow_perception.simulation.bag import write_bag
from sceneflow_perception.simulation.rig import scaled_camera
from sceneflow_perception.stream.decoding import decode_scene_flow, decode_twist
from sceneflow_perception.stream.messages import stamp_ns, time_ns


def run(tmp_path, flags="", frames=5, **rig):
    """The messages of each output by milliseconds from the first sweep, after checking the clouds and the twists."""
    drive = Drive(0, Rig(camera=scaled_camera(208, 64), beams=16, columns=512, **rig))
    write_bag(drive, tmp_path / "drive", frames)
    assert main(["run", str(tmp_path / "drive"), "--out", str(tmp_path / "out"), *flags.split()]) == 0
    outputs = defaultdict(dict)
    with open_recording(tmp_path / "out") as recording:
        for topic, _, message in recording.messages([name for name in recording.topics if "_flow/" in name]):
            outputs[topic.split("/", 2)[2]][round((stamp_ns(message) - drive.stamp_ns(0)) / 1e6)] = message
    assert [each.width for each in outputs["scene_flow"].values()] == [
        len(drive.sweep(i).points) for i in range(frames - 1)
    ]
    for time, message in outputs["ego_motion"].items():
        motion = rigid.invert(drive.pose(time / 100, "lidar")) @ drive.pose(time / 100 + 1, "lidar")
        np.testing.assert_allclose(decode_twist(message)[:3], rigid.to_twist(motion, 0.1)[:3], atol=0.25)
    assert outputs["ego_motion"].keys() == outputs["scene_flow"].keys()
    return outputs


def intervals(messages):
    return {time: round((time_ns(each.time_ref) - stamp_ns(each)) / 1e6) for time, each in messages.items()}


def test_a_slow_cameras_flow_spans_two_clouds(tmp_path, capsys):
    outputs = run(tmp_path, camera_rate=5, camera_phase=0.02)
    assert list(outputs["scene_flow"]) == [20, 120, 220, 320]
    assert intervals(outputs["interval"]) == {20: 200, 120: 100, 220: 200, 320: 100}
    assert list(outputs["optical_flow"]) == list(outputs["image_rect"]) == list(outputs["camera_info"]) == [20, 220]
    assert [decode_scene_flow(each)["dt"][0] for each in outputs["scene_flow"].values()] == pytest.approx([0.1] * 4)
    assert "sweeps without an image: 2" in capsys.readouterr().out


def test_with_a_fast_camera_each_sweep_keeps_its_own_time(tmp_path):
    outputs = run(tmp_path, camera_rate=15, camera_phase=0.01)
    assert intervals(outputs["interval"]) == {10: 67, 77: 133, 210: 67, 277: 133}


def test_each_camera_is_paired_as_the_lidar_faces_its_way(tmp_path, monkeypatch):
    cameras = "--image /camera/image_rect --image /camera/back/image_rect"
    outputs = run(tmp_path, cameras, frames=3, cameras=2, camera_rate=20, sweep_time=0.1)
    assert list(outputs["optical_flow"]) == list(outputs["scene_flow"]) == [50, 150]  # the sweep starts at the back
    assert list(outputs["back/optical_flow"]) == list(outputs["back/interval"]) == [0, 100]
    assert outputs["back/camera_info"][0].header.frame_id == "camera_back_optical"
    monkeypatch.chdir(tmp_path)
    assert main(["doctor", "drive", *cameras.split()]) == 0

import re

import pytest

from sceneflow_perception.cli import main


@pytest.mark.parametrize("live", [False, True])
def test_the_demo_scores_every_node_and_leaves_its_files(tmp_path, capsys, live):
    if live:
        pytest.importorskip("rclpy", reason="needs ROS 2, or its wheels")
    assert main(["demo", "--out", str(tmp_path), "--frames", "3", *([] if live else ["--offline"])]) == 0
    printed = capsys.readouterr().out
    assert ("over DDS" in printed) == live and printed.count("median latency") == 3
    assert len(re.findall(r"#\d+ +[\d.]+ x .* m/s, tracked for", printed)) >= 8 and "Ghosts" in printed
    rows = re.findall(r"EPE3D(?: static)? \(m\) +(\S+) +(\S+) +(\S+)", printed)
    assert len(rows) == 3
    for error, _, without_motion in rows:
        assert float(error) < float(without_motion) / 5
    for name in (
        "drive/metadata.yaml",
        "camlidar/metadata.yaml",
        "camlidar.mp4",
        "camlidar.html",
        "lidar.mp4",
        "mono.mp4",
    ):
        assert (tmp_path / name).stat().st_size > 0


def test_the_demo_leaves_a_used_folder_alone(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    assert main(["demo", "--out", str(tmp_path)]) == 1
    assert "not empty" in capsys.readouterr().err

"""What `make ros` says before it installs anything. `make ros-check` tries the rest."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("distro", "remedy"), [("", "source /opt/ros/DISTRO/setup.bash"), ("humble", "apt install python3-venv")]
)
def test_a_missing_prerequisite_is_named(tmp_path, distro, remedy):
    shutil.copytree(Path(__file__).parents[1] / "scripts", tmp_path / "scripts")
    (tmp_path / "ros2_ws").mkdir()
    for name, interpreter in {"ros2": "/usr/bin/env false", "rosdep": "/bin/sh"}.items():
        (tmp_path / name).write_text(f"#!{interpreter}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"ROS_DISTRO": distro, "PATH": f"{tmp_path}:{os.defpath}"}
    done = subprocess.run([tmp_path / "scripts/install_ros.sh"], env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    [message] = done.stderr.splitlines()
    assert remedy in message
    assert not any((tmp_path / "ros2_ws").iterdir())

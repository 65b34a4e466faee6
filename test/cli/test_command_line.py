import re
import subprocess
import sys

import pytest

from sceneflow_perception.cli import main


@pytest.mark.parametrize(
    "command",
    [
        "run in --odom /a --odom /b",
        "run in --estimator geometric --estimator=camliflow-s",
        "run in --refine --no-refine",
        "eval kitti root --scenes 1 --scenes 2",
        "weights import file --name a --name b",
        "simulate out --seed 0 --seed 1",
    ],
)
def test_a_repeated_flag_is_refused(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(command.split())
    assert "given more than once" in capsys.readouterr().err


@pytest.mark.parametrize(
    "flag", ["--body-box=-1,-.5,-2,1,0.5,0", "--lidar-to-camera=-.1,0,0,0,0,0,1", "--time-offset=-1e-2"]
)
def test_a_value_may_start_with_a_minus_sign(flag, capsys):
    assert main(["run", "absent", *flag.split("="), "--out", "out"]) == 1
    assert "absent does not exist" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("library", "entry", "words"),
    [
        ("numpy", "cli:main", "run in --out out"),
        ("numba", "cli:main", "run in --out out"),
        ("torch", "cli:main", "simulate out"),
        ("numba", "ros.entry_points:mono_flow", ""),
        ("torch", "ros.entry_points:camlidar_flow", "--ros-args -p estimator:=camliflow-s"),
    ],
)
def test_a_missing_library_names_the_interpreter(library, entry, words, tmp_path, monkeypatch):
    if "ros" in entry:
        pytest.importorskip("rclpy", reason="needs ROS 2, or its wheels")
        monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
    program = f"import pkgutil, sys; sys.modules[{library!r}] = None; "
    program += f"sys.exit(pkgutil.resolve_name('sceneflow_perception.{entry}')())"
    command = [sys.executable, "-c", program, *words.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and library in line and f"{sys.executable} -m pip install" in line


def test_version_needs_no_command(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert re.fullmatch(r"sceneflow \d+\.\d+\.\d+\n", capsys.readouterr().out)

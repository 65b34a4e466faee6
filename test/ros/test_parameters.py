"""Parameters as people write them, and the files that ship with the package."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.ros.parameters import read, without_parameters
from sceneflow_perception.ros.session import open_node
from sceneflow_perception.ros.settings import NodeSettings, parameter_file
from sceneflow_perception.settings.specs import MODES, node_name
from sceneflow_perception.stream.calibration_files import parse_lidar_to_camera
from sceneflow_perception.stream.outputs import output_types

ROOT = Path(__file__).parents[2]
ROWS = [[0, -1, 0, 0.5], [0, 0, -1, 0], [1, 0, 0, -0.25], [0, 0, 0, 1]]
SECTION = "/**:\n  ros__parameters:\n    lidar_to_camera:"


def settings_of(arguments):
    with open_node("camlidar_flow", without_parameters(arguments)) as node:
        values, warnings = read(node, arguments, NodeSettings.parameters("camlidar"))
    assert warnings == []
    return NodeSettings(**values)


def test_parameters_are_described_and_mistakes_reported(robot, tmp_path):
    (tmp_path / "mine.yaml").write_text("mono_flow:\n  ros__parameters:\n    iterations: 3\n")
    files = ["--params-file", str(ROOT / "config/mono.yaml"), "--params-file", str(tmp_path / "mine.yaml")]
    robot.start("mono", "-r", "__ns:=/car", *files, camera_height=2, camera_hieght=1.5)
    assert robot.told("unknown parameter camera_hieght; did you mean camera_height?").level != bytes([0])
    assert robot.told("it is for /mono_flow, not for /car/mono_flow").name == "car/mono_flow: scene flow"
    assert "config/mono.yaml" not in robot.process.log
    names = [parameter.name for parameter in NodeSettings.parameters("mono")]
    described = robot.call(
        "rcl_interfaces/srv/DescribeParameters", "/car/mono_flow/describe_parameters", names=names
    ).descriptors
    assert len(described) == len(names) and all(each.description and each.read_only for each in described)
    assert described[names.index("camera_height")].floating_point_range[0].to_value == 100
    assert robot.parameter("/car/mono_flow", "camera_height").double_value == 2


@pytest.mark.parametrize(
    "text",
    [
        None,
        f"{SECTION} {np.ravel(ROWS).tolist()}\n",
        f"{SECTION} [0, -1, 0, 0.5,  # first row\n      0, 0, -1, 0, 1, 0, 0, -2.5e-1, 0, 0, 0, 1]\n",
        "\ufeff" + "\r\n".join([*SECTION.splitlines(), *(f"      - {row}" for row in ROWS)]),
    ],
    ids=["rows on the command line", "doubles", "integers among doubles", "rows saved on Windows"],
)
def test_lidar_to_camera_as_people_write_it(robot, tmp_path, text):
    arguments = ["--ros-args", "-p", f"lidar_to_camera:={ROWS}"]
    if text:
        (tmp_path / "mine.yaml").write_bytes(text.encode())
        arguments[1:] = "--params-file", str(tmp_path / "mine.yaml")
    np.testing.assert_allclose(parse_lidar_to_camera(settings_of(arguments).lidar_to_camera), ROWS, atol=1e-12)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["weights:", "time_offset: '-0.25'", 'deskew: "False"'], NodeSettings(time_offset=-0.25, deskew=False)),
        (["weights:"], NodeSettings()),
        ([], NodeSettings()),
    ],
)
def test_values_in_quotes_or_left_blank(robot, tmp_path, lines, expected):
    (tmp_path / "mine.yaml").write_text("\n    ".join(["/**:\n  ros__parameters:", *lines]))
    arguments = ["--ros-args", "--params-file", str(tmp_path / "mine.yaml")]
    assert settings_of(arguments) == expected


@pytest.mark.parametrize("name", ["/**", "camlidar_flow"])
def test_two_blocks_of_one_name_both_count_and_a_dump_is_quiet(robot, tmp_path, name):
    lines = "time_offset: 0.03", "quality: low", "start_type_description_service: true"
    (tmp_path / "mine.yaml").write_text("".join(f"{name}:\n  ros__parameters:\n    {line}\n" for line in lines))
    arguments = ["--ros-args", "--params-file", str(tmp_path / "mine.yaml")]
    assert settings_of(arguments) == NodeSettings(time_offset=0.03, quality="low")


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("ros__parameters:\n  time_offset: 0.03", "line 3: camlidar_flow/time_offset"),
        ("ros_parameters:\n    time_offset: 0.03", "line 3: camlidar_flow/ros_parameters/time_offset"),
        ("ros__parameters:\n    time_offset:0.03", "line 2: camlidar_flow/ros__parameters"),
    ],
)
def test_a_value_outside_ros_parameters_is_refused_by_name(robot, tmp_path, text, key):
    (tmp_path / "mine.yaml").write_text(f"camlidar_flow:\n  {text}")
    with pytest.raises(SceneFlowError, match=f"mine.yaml, {key} is out of place"):
        settings_of(["--ros-args", "--params-file", str(tmp_path / "mine.yaml")])


def test_the_last_value_wins_whatever_section_it_stands_in(robot, tmp_path):
    (tmp_path / "launch.yaml").write_text("/**:\n  ros__parameters: {estimator: camliflow-s, time_offset: '0.03'}")
    files = [
        word for file in (ROOT / "config/camlidar.yaml", tmp_path / "launch.yaml") for word in ("--params-file", file)
    ]
    arguments = ["--ros-args", "-p", "use_sim_time:=True", *map(str, files), "-p", "other_node:quality:=low"]
    expected = NodeSettings(estimator="camliflow-s", time_offset=0.03, deskew=False)
    assert settings_of([*arguments, "-p", "deskew:=false"]) == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--ros-args -p sync:=nearset", "sync must be one of nearest, approximate, exact"),
        ("--ros-args -p calibration:=absent.yaml", "absent.yaml does not exist"),
        ("--ros-args -p other_images:=/rear-camera/image", "/rear-camera/image is not a topic's name"),
        ("--ros-args -p estimator", "ROS cannot use its arguments"),
        ("estimator:=geometric", "write --ros-args"),
    ],
)
def test_a_mistake_gets_one_line(robot, arguments, cause):
    command = [sys.executable, "-m", "sceneflow_perception", "node", "camlidar", *arguments.split()]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 1
    assert cause in ended.stderr.splitlines()[-1] and "Traceback" not in ended.stderr


@pytest.mark.parametrize("mode", MODES)
def test_the_config_file_and_the_manual_hold_every_parameter(mode):
    written = yaml.safe_load((ROOT / f"config/{mode}.yaml").read_text())[f"/**/{node_name(mode)}"]["ros__parameters"]
    assert (ROOT / f"config/{mode}.yaml").read_text() == parameter_file(mode), "run make config"
    assert written == {parameter.name: parameter.default for parameter in NodeSettings.parameters(mode)}
    assert [name for name in written if f"`{name}`" not in (ROOT / "docs/nodes.md").read_text()] == []


@pytest.mark.parametrize("name", [*MODES, "both"])
def test_rviz_displays_show_our_topics(name):
    kinds = {
        f"{node_name(mode)}/{topic}": kind.rpartition("/")[2]
        for mode in MODES
        if name in (mode, "both")
        for topic, kind in (
            output_types(mode) | {"markers": "MarkerArray", "overlay": "Image", "speed": "PointCloud2"}
        ).items()
    }
    manager = yaml.safe_load((ROOT / f"rviz/{name}.rviz").read_text())["Visualization Manager"]
    displays, views = manager["Displays"], [manager["Views"]["Current"], *manager["Views"]["Saved"]]
    assert "rviz_default_plugins/TopDownOrtho" in [view["Class"] for view in views]
    shown = {display["Topic"]["Value"]: display["Class"] for display in displays if "Topic" in display}
    assert shown == {topic: f"rviz_default_plugins/{kinds[topic]}" for topic in shown} != {}

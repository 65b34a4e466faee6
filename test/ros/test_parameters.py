"""Parameters as people write them, and the files that ship with the package."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from support.ros_robot import rclpy_messages

from sceneflow_perception.ros.configuration import configure, node_parameters
from sceneflow_perception.ros.parameters import readable_arguments
from sceneflow_perception.ros.session import open_node
from sceneflow_perception.stream.calibration_files import parse_lidar_to_camera
from sceneflow_perception.stream.outputs import NODE_NAMES, output_types
from sceneflow_perception.stream.settings import Settings

ROOT = Path(__file__).parents[2]
ROWS = [[0, -1, 0, 0.5], [0, 0, -1, 0], [1, 0, 0, -0.25], [0, 0, 0, 1]]
SECTION = "/**:\n  ros__parameters:\n    lidar_to_camera:"


def call(robot, kind, name, names):
    service = rclpy_messages().message_class(f"rcl_interfaces/srv/{kind}")
    client = robot.node.create_client(service, name)
    robot.wait(client.service_is_ready, f"to offer {name}")
    futures = []

    def answered():  # a first request can be lost while DDS is still matching the reply's topic
        futures.append(client.call_async(service.Request(names=names)))
        return [future for future in futures if future.done()]

    robot.wait(answered, f"to answer {name}")
    return next(future.result() for future in futures if future.done())


def test_parameters_are_described_and_mistakes_reported(robot, tmp_path):
    (tmp_path / "mine.yaml").write_text("mono_flow:\n  ros__parameters:\n    iterations: 3\n")
    files = ["--params-file", str(ROOT / "config/mono.yaml"), "--params-file", str(tmp_path / "mine.yaml")]
    robot.start("mono", "-r", "__ns:=/car", *files, camera_height=2, camera_hieght=1.5)
    assert robot.told("unknown parameter camera_hieght; did you mean camera_height?").level != bytes([0])
    assert robot.told("it is for /mono_flow, not for /car/mono_flow").name == "car/mono_flow: scene flow"
    assert "config/mono.yaml" not in robot.process.log
    names = [parameter.name for parameter in node_parameters("mono")]
    described = call(robot, "DescribeParameters", "/car/mono_flow/describe_parameters", names).descriptors
    assert len(described) == len(names) and all(each.description and each.read_only for each in described)
    assert described[names.index("camera_height")].floating_point_range[0].to_value == 100
    assert call(robot, "GetParameters", "/car/mono_flow/get_parameters", ["camera_height"]).values[0].double_value == 2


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
    with open_node("reader", readable_arguments(arguments, tmp_path)) as node:
        np.testing.assert_allclose(parse_lidar_to_camera(node.get_parameter("lidar_to_camera").value), ROWS, atol=1e-12)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["weights:", "time_offset: '-0.25'", 'deskew: "False"'], Settings(time_offset=-0.25, deskew=False)),
        (["weights:"], Settings()),
        ([], Settings()),
    ],
)
def test_values_in_quotes_or_left_blank(robot, tmp_path, lines, expected):
    (tmp_path / "mine.yaml").write_text("\n    ".join(["/**:\n  ros__parameters:", *lines]))
    arguments = ["--ros-args", "--params-file", str(tmp_path / "mine.yaml")]
    with open_node("camlidar_flow", readable_arguments(arguments, tmp_path)) as node:
        assert configure(node, "camlidar", arguments).settings == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--ros-args -p sync:=nearset", "sync must be one of nearest, approximate, exact"),
        ("--ros-args -p calibration:=absent.yaml", "absent.yaml does not exist"),
        ("--ros-args -p estimator", "ROS cannot use its arguments"),
        ("estimator:=geometric", "write --ros-args"),
    ],
)
def test_a_mistake_gets_one_line(robot, arguments, cause):
    command = [sys.executable, "-m", "sceneflow_perception", "node", "camlidar", *arguments.split()]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 1
    assert cause in ended.stderr.splitlines()[-1] and "Traceback" not in ended.stderr


@pytest.mark.parametrize("mode", NODE_NAMES)
def test_the_config_file_and_the_manual_hold_every_parameter(mode):
    written = yaml.safe_load((ROOT / f"config/{mode}.yaml").read_text())[f"/**/{NODE_NAMES[mode]}"]["ros__parameters"]
    assert written | {"recording": ""} == {parameter.name: parameter.default for parameter in node_parameters(mode)}
    assert [name for name in written if f"`{name}`" not in (ROOT / "docs/nodes.md").read_text()] == []


@pytest.mark.parametrize("name", ["camlidar", "mono", "both"])
def test_rviz_displays_show_our_topics(name):
    kinds = {
        f"{node}/{topic}": kind.rpartition("/")[2]
        for mode, node in NODE_NAMES.items()
        if name in (mode, "both")
        for topic, kind in (output_types(mode) | {"markers": "MarkerArray", "overlay": "Image"}).items()
    }
    displays = yaml.safe_load((ROOT / f"rviz/{name}.rviz").read_text())["Visualization Manager"]["Displays"]
    shown = {display["Topic"]["Value"]: display["Class"] for display in displays if "Topic" in display}
    assert shown == {topic: f"rviz_default_plugins/{kinds[topic]}" for topic in shown} != {}

"""`sceneflow play`, and playing to a node in one call."""

import re
import shlex
import sys

import numpy as np
import pytest
from support.ros_robot import NodeProcess
from support.streams import MS, SPEED, START, drive, write_bag

from sceneflow_perception import SceneFlowError
from sceneflow_perception.ros.live_run import run_live
from sceneflow_perception.stream.decoding import decode_twist
from sceneflow_perception.stream.messages import stamp_ns, time_ns

SCENEFLOW = [sys.executable, "-m", "sceneflow_perception"]


def test_play_waits_and_prints_a_node_command_that_works(robot, data):
    robot.listen_to_outputs("camlidar")
    player = robot.run(NodeProcess([*SCENEFLOW, "play", data / "kitti_raw", "--loop"]))
    robot.wait(lambda: "Waiting for a subscriber" in player.log, "to wait")
    node = robot.run(NodeProcess([*SCENEFLOW, *shlex.split(re.search(r"  sceneflow (node .*)", player.log)[1])]))
    robot.wait(lambda: robot.heard["ego_motion"] and robot.heard["scene_flow"], "to publish")
    assert robot.heard["scene_flow"][0].header.frame_id == "velodyne"
    assert robot.heard["scene_flow"][0].width > 10_000
    assert (node.stop(), player.stop()) == (0, 0)


def test_play_delivers_every_message_and_the_clock_then_ends(robot, tmp_path):
    messages = drive(4)
    robot.listen("image", "sensor_msgs/msg/Image", "/camera/image_raw")
    robot.listen("clock", "rosgraph_msgs/msg/Clock")
    player = robot.run(NodeProcess([*SCENEFLOW, "play", write_bag(tmp_path / "bag", messages), "--clock"]))
    assert player.process.wait(120) == 0
    player.check = lambda: None  # it has ended, and its last messages may still be on their way
    robot.wait(lambda: len(robot.heard["image"]) == 4 and robot.heard["clock"], "to deliver")
    for heard, sent in zip(robot.heard["image"], (m for role, m in messages if role == "image"), strict=True):
        assert (stamp_ns(heard), bytes(heard.data)) == (stamp_ns(sent), sent.data.tobytes())
    clock = [time_ns(each.clock) for each in robot.heard["clock"]]
    assert START <= min(clock) <= max(clock) <= START + 310 * MS


def test_run_live_returns_results_with_latencies(tmp_path):
    run = run_live(write_bag(tmp_path / "a: bag", drive(4)), outputs=["ego_motion"])
    assert run.frames_sent == 4 and run.diagnostics["estimator"] == "geometric"
    assert len(run.results) == int(run.diagnostics["results published"]) == 3 - int(run.diagnostics["frames dropped"])
    assert run.results[-1].stamp_ns == START + 200 * MS
    assert all(result.latency_s > 0 for result in run.results)
    assert np.linalg.norm(decode_twist(run.results[-1].messages["ego_motion"])[:3]) == pytest.approx(SPEED, rel=0.1)


def test_run_live_says_why_a_node_did_not_start(tmp_path):
    with pytest.raises(SceneFlowError, match="camera_height must be between"):
        run_live(write_bag(tmp_path / "bag", drive(2)), "mono", {"camera_height": -1})

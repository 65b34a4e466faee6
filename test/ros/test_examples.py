import itertools
import sys
from pathlib import Path

import numpy as np
import pytest
from support.streams import START, build

from sceneflow_perception.isolation import NodeProcess
from sceneflow_perception.stream.objects import OBJECT_TYPE

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_robot_slows_for_a_collision_and_stops_when_it_is_blind(robot):
    robot.run(NodeProcess([sys.executable, str(EXAMPLES / "slow_for_collision.py")]))
    robot.listen("cmd_vel", "geometry_msgs/msg/Twist")
    robot.advertise("objects", "sensor_msgs/msg/PointCloud2")
    robot.advertise("cmd_vel_in", "geometry_msgs/msg/Twist")
    command, heard = ("cmd_vel_in", build.twist(np.eye(6)[0] * 2, np.eye(6)).twist), robot.heard["cmd_vel"]
    for times, speed in (([np.inf, 2.5], 1), ([], 2), (None, 0)):
        rows = np.zeros(len(times or ()), OBJECT_TYPE)
        rows["time_to_collision"] = times or []
        batch = [("objects", build.cloud(build.header(START, "lidar"), rows))] * (times is not None) + [command]
        wanted = [pytest.approx(speed)] * 3
        robot.keep_sending(
            itertools.repeat(batch),
            lambda: [each.linear.x for each in heard[-3:]] == wanted,
            f"for {speed} m/s",
        )
    assert robot.process.stop() == 0

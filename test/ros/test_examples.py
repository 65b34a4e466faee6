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

    def settles_at(speed, *batch):
        def settled():
            return [each.linear.x for each in heard[-3:]] == [pytest.approx(speed)] * 3

        robot.keep_sending(itertools.repeat([*batch, command]), settled, f"for {speed} m/s")

    rows, header = np.zeros(2, OBJECT_TYPE), build.header(START, "lidar")
    rows["time_to_collision"] = np.inf, 2.5
    settles_at(1, ("objects", build.cloud(header, rows)))
    settles_at(2, ("objects", build.cloud(header, rows[:0])))
    settles_at(0)
    assert robot.process.stop() == 0

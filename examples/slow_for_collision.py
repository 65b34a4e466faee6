"""Passes `cmd_vel_in` on to `cmd_vel`, slowed down as a collision with a tracked object nears.

python3 slow_for_collision.py --ros-args -r objects:=/lidar_flow/objects
"""

import math
import time
from contextlib import suppress

import numpy as np
import rclpy
from geometry_msgs.msg import Twist
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2

STOP, SLOW = 1.0, 4.0  # seconds to a collision
RECOVERY = 0.5  # of full speed a second. Braking puts the collision off, which must not undo the braking at once
TIMEOUT = 0.5  # seconds without objects, after which the robot is blind


class Governor(Node):
    def __init__(self) -> None:
        super().__init__("slow_for_collision")
        self.share, self.heard = 0.0, -math.inf
        self.commands = self.create_publisher(Twist, "cmd_vel", 1)
        self.create_subscription(PointCloud2, "objects", self.on_objects, 1)
        self.create_subscription(Twist, "cmd_vel_in", self.on_command, 1)

    def on_objects(self, cloud: PointCloud2) -> None:
        column = [field.name for field in cloud.fields].index("time_to_collision")  # every field has four bytes
        soonest = np.frombuffer(cloud.data, np.float32)[column :: len(cloud.fields)].min(initial=math.inf)
        elapsed, self.heard = min(time.monotonic() - self.heard, TIMEOUT), time.monotonic()
        self.share = min(float(np.interp(soonest, [STOP, SLOW], [0, 1])), self.share + RECOVERY * elapsed)

    def on_command(self, command: Twist) -> None:
        if time.monotonic() - self.heard > TIMEOUT:
            self.share = 0.0
        command.linear.x *= self.share
        command.linear.y *= self.share
        command.angular.z *= self.share  # the same path, more slowly
        self.commands.publish(command)


if __name__ == "__main__":
    rclpy.init()
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(Governor())

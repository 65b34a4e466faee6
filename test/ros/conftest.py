import pytest


@pytest.fixture
def robot():
    from support.ros_robot import open_robot  # skips the test without rclpy

    with open_robot() as robot:
        yield robot

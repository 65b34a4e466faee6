"""A flow node as a lifecycle manager runs it."""

import pytest
from support.ros_robot import as_text, rclpy_messages
from support.ros_sensors import batches
from support.streams import LIDAR_TO_CAMERA, MS, START

from sceneflow_perception.stream.messages import stamp_ns

CONFIGURE, CLEAN_UP, ACTIVATE, DEACTIVATE = 1, 2, 3, 4


def change(robot, transition):
    """By number, as Nav2's manager asks. Returns whether it succeeded, and the state afterwards."""
    service, kind = ("lifecycle_msgs/srv/ChangeState", "/camlidar_flow/change_state"), "lifecycle_msgs/msg/Transition"
    robot.call(*service, transition=rclpy_messages().new(kind, label="none"))  # until requests get through
    success = robot.call(*service, repeat=False, transition=rclpy_messages().new(kind, id=transition)).success
    return success, robot.call("lifecycle_msgs/srv/GetState", "/camlidar_flow/get_state").current_state.label


def subscribers(robot):
    return robot.node.count_subscribers("/image")


def test_it_subscribes_only_while_active_and_loads_its_estimator_once(robot):
    robot.start("camlidar", autostart=False, estimator="geometric", lidar_to_camera=as_text(LIDAR_TO_CAMERA))
    assert change(robot, ACTIVATE) == (False, "unconfigured")
    assert change(robot, CONFIGURE) == (True, "inactive")
    assert subscribers(robot) == 0
    for first in (0, 1000):
        assert change(robot, ACTIVATE) == (True, "active")
        robot.connect(next(batches()))
        known, twists = len(robot.heard["ego_motion"]), robot.heard["ego_motion"]
        robot.keep_sending(batches(first=first), lambda known=known, twists=twists: twists[known:], "for a result")
        assert stamp_ns(twists[known]) >= START + first * 100 * MS
        assert change(robot, DEACTIVATE) == (True, "inactive")
        robot.wait(lambda: subscribers(robot) == 0, "to unsubscribe")
        robot.next_status(lambda status: status.message == "inactive")
    assert change(robot, CLEAN_UP) == (True, "unconfigured")
    assert robot.process.log.count("warming up") == 1
    assert robot.process.stop() == 0


@pytest.mark.parametrize(
    ("parameters", "state", "cause"),
    [
        ({}, "active", "set `autostart` to false"),
        ({"autostart": False, "weights": "absent.pt"}, "unconfigured", "absent.pt does not exist"),
    ],
)
def test_a_transition_that_fails_is_explained_and_the_node_lives_on(robot, parameters, state, cause):
    robot.start("camlidar", **parameters)
    robot.wait(lambda: parameters or subscribers(robot), "to start")
    assert change(robot, CONFIGURE) == (False, state)
    assert cause in robot.process.log and "Traceback" not in robot.process.log

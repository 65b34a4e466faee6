"""A flow node as a lifecycle manager runs it."""

import sys

import pytest
from support.ros_robot import NodeProcess, as_text, rclpy_messages
from support.ros_sensors import batches
from support.streams import LIDAR_TO_CAMERA, MS, START

from sceneflow_perception.stream.messages import stamp_ns

CONFIGURE, CLEAN_UP, ACTIVATE, DEACTIVATE = 1, 2, 3, 4
CHANGE_STATE, KIND = ("lifecycle_msgs/srv/ChangeState", "/camlidar_flow/change_state"), "lifecycle_msgs/msg/Transition"


def change(robot, transition):
    """By number, as Nav2's manager asks. Returns whether it succeeded, and the state afterwards."""
    robot.call(*CHANGE_STATE, transition=rclpy_messages().new(KIND, label="none"))  # until requests get through
    success = robot.call(*CHANGE_STATE, repeat=False, transition=rclpy_messages().new(KIND, id=transition)).success
    return success, state_of(robot)


def state_of(robot):
    return robot.call("lifecycle_msgs/srv/GetState", "/camlidar_flow/get_state").current_state.label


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


WARMS_UP_UNTIL_A_FILE_EXISTS = """
import os, sys, time
from sceneflow_perception.estimators.estimator import Estimator
from sceneflow_perception.ros.entry_points import camlidar_flow

def warm_up(self, path=sys.argv.pop(1)):
    while not os.path.exists(path):
        time.sleep(0.02)

Estimator.warm_up = warm_up
sys.exit(camlidar_flow())
"""


def configure_slowly(robot, done, autostart):
    """Returns the request's future, while the node warms up."""
    arguments = [done, "--ros-args", "-p", f"autostart:={autostart}", "-p", "estimator:=geometric"]
    robot.run(NodeProcess([sys.executable, "-c", WARMS_UP_UNTIL_A_FILE_EXISTS, *arguments]))
    service, transition = rclpy_messages().message_class(CHANGE_STATE[0]), rclpy_messages().new(KIND, id=CONFIGURE)
    robot.wait(lambda: not autostart or "warming up" in robot.process.log, "to load")
    client = robot.node.create_client(service, CHANGE_STATE[1])
    robot.wait(client.service_is_ready, "to offer its service")
    robot.next_status()
    answer = client.call_async(service.Request(transition=transition))
    robot.wait(lambda: "warming up" in robot.process.log, "to load")
    robot.next_status(lambda status: status.message.startswith("starting"))
    return answer


def test_a_transition_during_the_start_waits_for_it(robot, tmp_path):
    answer = configure_slowly(robot, tmp_path / "done", autostart=True)
    (tmp_path / "done").touch()
    robot.wait(answer.done, "to answer")
    assert (answer.result().success, state_of(robot)) == (False, "active")
    assert robot.process.log.count("warming up") == 1


def test_while_it_configures_it_reports_and_can_be_interrupted(robot, tmp_path):
    configure_slowly(robot, tmp_path / "never", autostart=False)
    assert state_of(robot) == "configuring"
    assert robot.process.stop() == 0 and "Traceback" not in robot.process.log

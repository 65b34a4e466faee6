"""What real and broken drivers write, through one live node. test/io/test_real_drivers.py replays the same."""

import time
from dataclasses import replace

import numpy as np
import pytest
from support import drivers
from support.ros_robot import as_text
from support.ros_sensors import batches, restamped
from support.streams import LIDAR_TO_CAMERA, MS, SPEED, drive, results_of

from sceneflow_perception.stream.decoding import decode_scene_flow, decode_twist
from sceneflow_perception.stream.messages import stamp_ns


def said(robot, text):
    return text in robot.process.log and any(
        text in each.status[0].message for each in list(robot.heard["diagnostics"])
    )


def heard(robot, name, first, last):
    return [each for each in list(robot.heard[name]) if first <= stamp_ns(each) <= last]


def send_ordinary_and_faulty_frames(robot):
    ordinary, bad_cameras, faulty = drivers.ordinary(), drivers.bad_cameras(), drivers.faulty()
    (clean,), spoilt = results_of(drive(2)), []
    for name, stamp, messages in drivers.in_turn(ordinary | bad_cameras | faulty):
        robot.send(messages)
        if name in ordinary:
            drivers.assert_like_clean(name, robot.result(stamp, "optical_flow", "scene_flow", "ego_motion"), clean)
        elif name in bad_cameras:
            twist = decode_twist(robot.result(stamp, "ego_motion")["ego_motion"])
            assert np.linalg.norm(twist[:3]) == pytest.approx(SPEED, rel=0.03), name
        else:
            robot.result(stamp, "interval")
            spoilt.append(stamp)
    for text in bad_cameras | faulty:
        robot.wait(lambda text=text: said(robot, text), f"to say {text!r}")
    assert not heard(robot, "ego_motion", spoilt[0], spoilt[-1])
    clouds = heard(robot, "scene_flow", spoilt[0], spoilt[-1])
    assert clouds and all(np.isnan(decode_scene_flow(each)["speed"]).all() for each in clouds)


def send_late_sweeps(robot, honest, shift):
    """Returns the first and the last stamp of the results that could have a sweep."""
    arrivals = drivers.with_late_sweeps(10, 4, honest)
    previous = start = arrivals[0][0]
    for arrival, role, message in arrivals:
        time.sleep((arrival - previous) / 1e9)
        previous = arrival
        robot.publish(role, restamped(message, stamp_ns(message) + shift))
    return start + shift, start + shift + 900 * MS


def test_one_node_among_many_drivers(robot):
    robot.start("camlidar", estimator="geometric", lidar_to_camera=as_text(LIDAR_TO_CAMERA))
    robot.connect(drivers.clean(1))
    send_ordinary_and_faulty_frames(robot)

    span = send_late_sweeps(robot, honest=True, shift=2_000_000 * MS)
    robot.wait(lambda: heard(robot, "optical_flow", *span), "to work with a slow driver")

    info = dict(drivers.clean(1))["camera_info"]
    robot.send([("camera_info", replace(info, k=np.zeros(9), p=np.zeros(12)))])
    robot.send([("image", restamped(dict(drivers.clean(1))["image"], 0))] * 2)
    far_apart = batches(first=30_000, lidar_offset=37_000 * MS)
    texts = "calibration is empty", "its stamps are zero", "s ahead of the camera's"
    robot.keep_sending(far_apart, lambda: all(said(robot, text) for text in texts), f"for {texts}")

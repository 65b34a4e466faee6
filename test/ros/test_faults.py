"""The live node among odd publishers, and when things go wrong."""

import signal
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.ros_robot import as_text, values
from support.ros_sensors import batches
from support.streams import LIDAR_TO_CAMERA, SPEED, START, build

from sceneflow_perception.isolation import NodeProcess
from sceneflow_perception.stream.decoding import decode_twist
from sceneflow_perception.stream.images import decode_image
from sceneflow_perception.stream.messages import stamp_ns

CALIBRATED = {"lidar_to_camera": as_text(LIDAR_TO_CAMERA), "estimator": "geometric"}
COMPRESSED = "sensor_msgs/msg/CompressedImage"
ERROR = bytes([2])

# The real node, whose estimator raises once.
FAULTY_NODE = """
import sys
from sceneflow_perception.cli import main
from sceneflow_perception.estimators.estimator import Estimator

errors, estimate = [RuntimeError(sys.argv[1])], Estimator.register

def faulty(self, frames):
    if errors and frames[0].frame.stamp_ns:  # the warm-up starts at zero
        raise errors.pop()
    return estimate(self, frames)

Estimator.register = faulty
sys.exit(main(["node", "mono"]))
"""


def until_more(robot, name, sensors):
    known = len(robot.heard[name])
    robot.keep_sending(sensors, lambda: len(robot.heard[name]) > known, f"for {name}")
    return robot.heard[name][-1]


def as_png(sensors):
    for batch in sensors:
        image = dict(batch)["image"]
        data = cv2.imencode(".png", decode_image(image)[..., ::-1])[1].ravel()
        yield [("image", build.new(COMPRESSED, header=image.header, format="png", data=data)), batch[-1]]


def test_follows_the_publishers_qos_and_type_and_needs_one_camera_info(robot):
    robot.advertise("camera_info", "sensor_msgs/msg/CameraInfo", latched=True)
    robot.send(next(batches(["camera_info"])))  # once, before the node exists
    robot.advertise("image", COMPRESSED, reliable=False)
    robot.advertise("points", "sensor_msgs/msg/PointCloud2")
    robot.start("camlidar", **CALIBRATED)
    sensors = batches(["image", "points"])
    twist = until_more(robot, "ego_motion", as_png(sensors))
    assert abs(decode_twist(twist)[0]) == pytest.approx(SPEED, rel=0.1)

    def reliabilities():
        return [[s.qos_profile.reliability.name for s in robot.node.get_subscriptions_info_by_topic(t)] for t in topics]

    topics = "/image", "/points"
    robot.wait(lambda: reliabilities() == [["BEST_EFFORT"], ["RELIABLE"]], "to match")
    robot.advertise("image", COMPRESSED)  # the drivers restart with other settings
    robot.advertise("points", "sensor_msgs/msg/PointCloud2", reliable=False)
    robot.wait(lambda: reliabilities() == [["RELIABLE"], ["BEST_EFFORT"]], "to match again")
    until_more(robot, "ego_motion", as_png(sensors))


def test_explains_silence_while_simulated_time_stands_still(robot):
    robot.advertise("points", "sensor_msgs/msg/LaserScan")
    robot.start("camlidar", "-r", "image:=/front/image", use_sim_time=True, **CALIBRATED)
    status = robot.told("no publisher on /front/image")
    assert status.level == ERROR
    robot.told("/points holds sensor_msgs/msg/LaserScan")
    listening = [each for each in robot.heard["diagnostics"] if each.status[0].values]
    assert any("no publisher" in each.status[0].message for each in listening[:5])  # there is one a second
    assert stamp_ns(listening[-1]) == 0

    robot.advertise("/clock", "rosgraph_msgs/msg/Clock")
    ticks = iter(lambda: [("/clock", build.new("rosgraph_msgs/msg/Clock", clock=build.time(START)))], None)
    robot.keep_sending(ticks, lambda: stamp_ns(robot.heard["diagnostics"][-1]) == START, "for simulated time")


def test_goes_on_after_bad_messages_a_silent_lidar_and_a_loop(robot):
    robot.start("camlidar", **CALIBRATED)
    sensors = batches()
    robot.connect(batch := next(sensors))
    image, points = dict(batch)["image"], dict(batch)["points"]
    robot.send([("image", replace(image, data=np.zeros(7, np.uint8))), ("points", replace(points, fields=[]))])
    robot.send([("image", replace(image, width=100_000, height=100_000))])
    robot.next_status(lambda status: values(status)["bad messages"] == "3")
    until_more(robot, "scene_flow", sensors)

    def camera_alone():
        return any("optical flow only" in each.status[0].message for each in robot.heard["diagnostics"][-1:])

    cameras = (batch[:2] for batch in sensors)
    robot.keep_sending(cameras, camera_alone, "for the LiDAR to be missed")
    assert stamp_ns(until_more(robot, "optical_flow", cameras)) > stamp_ns(robot.heard["scene_flow"][-1])
    latest = stamp_ns(until_more(robot, "scene_flow", sensors))

    def has_looped():
        return stamp_ns(robot.heard["scene_flow"][-1]) < START

    robot.keep_sending(batches(first=-5000), has_looped, f"for stamps before {latest}")
    robot.process.process.send_signal(signal.SIGTERM)
    assert robot.process.process.wait() == 0


def test_goes_on_when_cuda_runs_out_of_memory(robot):
    robot.run(NodeProcess([sys.executable, "-c", FAULTY_NODE, "CUDA out of memory. Tried to allocate 2 GiB"]))
    robot.listen_to_outputs("mono")
    sensors = batches(["camera_info", "image"])
    robot.connect(next(sensors))
    until_more(robot, "optical_flow", sensors)
    robot.next_status(lambda status: values(status)["frames failed"] == "1")


def test_exits_with_an_error_when_the_worker_dies(robot):
    node = robot.run(NodeProcess([sys.executable, "-c", FAULTY_NODE, "CUDA error: device-side assert triggered"]))
    sensors = batches(["camera_info", "image"])
    robot.connect(next(sensors))
    robot.keep_sending(sensors, lambda: node.process.poll() is not None, "for the node to end")
    assert node.process.returncode == 1
    assert "device-side assert" in node.log


def test_ctrl_c_twice_while_starting_exits_with_zero(robot):
    robot.start("camlidar", **CALIBRATED)
    robot.wait(lambda: "warming up" in robot.process.log, "to warm up")
    robot.process.process.send_signal(signal.SIGINT)
    assert robot.process.stop() == 0
    assert "Traceback" not in robot.process.log

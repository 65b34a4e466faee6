"""A live node with no camera, several, or odometry."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from support.boxes import World, corridor
from support.ros_robot import as_text, values
from support.ros_sensors import batches
from support.streams import LIDAR_TO_CAMERA, MS, START, build, cloud, drive, transforms, write_bag

from sceneflow_perception.ros.live_run import run_live
from sceneflow_perception.stream.decoding import decode_optical_flow, decode_twist
from sceneflow_perception.stream.messages import stamp_ns

WARN = bytes([1])


def until_said(robot, sensors, text):
    """Returns that status, once there has been a result after it."""

    def said():
        return [each.status[0] for each in robot.heard["diagnostics"][reports:] if text in each.status[0].message]

    reports = len(robot.heard["diagnostics"])
    robot.keep_sending(sensors, said, f"for {text!r}")
    results = len(robot.heard["ego_motion"])
    robot.keep_sending(sensors, lambda: robot.heard["ego_motion"][results:], "for a result")
    return said()[0]


def test_the_lidar_goes_on_while_the_camera_is_absent_dark_or_dead(robot):
    robot.start("camlidar", estimator="geometric", lidar_to_camera=as_text(LIDAR_TO_CAMERA))
    sensors, heard = batches(), robot.heard
    sweeps = (batch[2:] for batch in sensors)
    robot.connect(next(sweeps))
    assert "the LiDAR goes on" in until_said(robot, sweeps, "no publisher on /image").message
    assert heard["scene_flow"] and not heard["optical_flow"]

    robot.connect(next(sensors))
    robot.keep_sending(sensors, lambda: heard["optical_flow"], "for the camera to join")
    dark = ([info, ("image", replace(image, data=0 * image.data)), sweep] for info, (_, image), sweep in sensors)
    assert until_said(robot, dark, "no texture (dark").level == WARN
    status = until_said(robot, sweeps, "/image stopped")
    assert status.level == WARN and "the LiDAR goes on" in status.message
    assert int(values(status)["sweeps without an image"]) > 0
    assert stamp_ns(heard["ego_motion"][-1]) > stamp_ns(heard["optical_flow"][-1])


def test_a_further_camera_gets_its_own_topics(tmp_path):
    messages = [("tf_static", transforms(START, ("camera", "lidar", LIDAR_TO_CAMERA), ("camera", "left", np.eye(4))))]
    for role, message in drive(4)[1:]:
        if role != "points":
            header = build.header(stamp_ns(message) + 2 * MS, "left")
            messages.append((f"/left/{role}", replace(message, header=header)))
        messages.append((role, message))
    parameters = {"estimator": "geometric", "other_images": "/left/image"}
    bag, outputs = write_bag(tmp_path / "bag", messages), ["optical_flow", "left/optical_flow"]
    run = run_live(bag, "camlidar", parameters, outputs, chosen={"image": "/camera/image_raw"})
    first, left = run.results[-2:]
    assert (first.stamp_ns, left.stamp_ns) == (START + 200 * MS, START + 202 * MS)
    assert left.messages["left/optical_flow"].header.frame_id == "left"
    flows = decode_optical_flow(first.messages["optical_flow"]), decode_optical_flow(left.messages["left/optical_flow"])
    assert np.nanmedian(abs(flows[0] - flows[1])) < 0.1 < np.nanmedian(abs(flows[0]))


def test_odometry_gives_the_speed_along_a_bare_corridor(robot):
    world = World(corridor(), speed=1.5, height=0.6)

    def sensors():
        for index in itertools.count():
            stamp = START + index * 100 * MS
            yield [
                ("odom", build.odometry(build.header(stamp, "odom"), "lidar", world.pose(index / 10))),
                ("points", cloud(stamp, world.see(index / 10)[0])),
            ]

    robot.start("lidar")
    robot.connect(next(sensors()))
    robot.keep_sending(sensors(), lambda: len(robot.heard["ego_motion"]) > 3, "for results")
    assert decode_twist(robot.heard["ego_motion"][-1])[0] == pytest.approx(1.5, abs=0.1)

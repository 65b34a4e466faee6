"""A live node on video and on vendors' messages."""

import itertools

import numpy as np
import pytest
from support import vendors
from support.ros_robot import as_text, needs_full_ros
from support.ros_sensors import batches
from support.streams import LIDAR_TO_CAMERA, SPEED, build, cloud

from sceneflow_perception.stream.clouds import decode_cloud
from sceneflow_perception.stream.decoding import decode_twist
from sceneflow_perception.stream.images import decode_image
from sceneflow_perception.stream.messages import stamp_ns


def assert_speed(robot):
    assert abs(decode_twist(robot.heard["ego_motion"][-1])[0]) == pytest.approx(SPEED, rel=0.1)


def test_h264_and_two_lidars(robot):
    images = [decode_image(batch[1][1]) for batch in itertools.islice(batches(), 6)]
    packets = itertools.cycle(vendors.encoded(images))

    def sensors():
        for (info, (_, image), (_, sweep)), (_, data) in zip(batches(), packets, strict=False):
            video = build.new("sensor_msgs/msg/CompressedImage", header=image.header, format="h264", data=data)
            points, stamp = decode_cloud(sweep).points, stamp_ns(sweep)
            halves = ("points", cloud(stamp, points[::2])), ("second", cloud(stamp, points[1::2]))
            yield [info, ("image", video), *halves]

    robot.start("camlidar", estimator="geometric", lidar_to_camera=as_text(LIDAR_TO_CAMERA), other_points="second")
    robot.connect(next(stream := sensors()))
    robot.keep_sending(stream, lambda: len(robot.heard["optical_flow"]) > 1, "for optical flow")
    assert robot.heard["scene_flow"][-1].width == next(batches())[2][1].width
    assert_speed(robot)


@needs_full_ros("livox_ros_driver2")
def test_livox(robot):
    def sweeps():
        for ((_, sweep),) in batches(["points"]):
            points = decode_cloud(sweep).points
            message = vendors.livox(sweep.header, points, np.zeros(len(points)), stamp_ns(sweep))
            robot.publishers["points"].publish(vendors.serialized(message)[2])
            yield []

    robot.start("lidar")
    robot.advertise("points", "livox_ros_driver2/msg/CustomMsg")
    robot.wait(robot.publishers["points"].get_subscription_count, "to subscribe")
    robot.keep_sending(sweeps(), lambda: robot.heard["ego_motion"] and robot.heard["static_points"], "for a result")
    assert_speed(robot)
    assert {"intensity", "ring", "time"} < {field.name for field in robot.heard["static_points"][-1].fields}

from dataclasses import replace

import numpy as np
import pytest
from support.streams import LIDAR_TO_CAMERA, MS, START, build, transforms

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.stream.sensor_geometry import SensorGeometry
from sceneflow_perception.stream.settings import Settings

MAST = rigid.from_vectors([0.1, 0.2, -0.3], [1, 0, 1.5])
VELOCITY = np.array([10, 0, 0, 0, 0, 0.5])


def test_a_chain_over_both_topics_and_leading_slashes():
    rig, bracket = SensorGeometry(Settings()), rigid.from_vectors([0, 0.4, 0], [0.2, 0.1, 0])
    camera = rigid.invert(bracket) @ MAST @ rigid.invert(LIDAR_TO_CAMERA)
    rig.add("tf_static", transforms(0, ("/base", "lidar", MAST), ("bracket", "/camera", camera)))
    with pytest.raises(
        SceneFlowError, match=r"'lidar' to the camera's 'camera' \(TF has base, bracket, camera, lidar\)"
    ):
        rig.lidar_to_camera("camera", "lidar", START)
    rig.add("tf", transforms(START + 50 * MS, ("base", "bracket", bracket)))
    np.testing.assert_allclose(rig.lidar_to_camera("camera", "lidar", START), LIDAR_TO_CAMERA, atol=1e-9)


def test_a_moving_joint_is_interpolated_and_then_held():
    rig = SensorGeometry(Settings())
    for step in 2, 0, 1:
        pose = rigid.from_twist(VELOCITY, step / 10)
        rig.add("tf", transforms(START + step * 100 * MS, ("camera", "lidar", pose)))
    for asked, expected in (130, 0.13), (900, 0.2):
        found = rig.lidar_to_camera("camera", "lidar", START + asked * MS)
        np.testing.assert_allclose(found, rigid.from_twist(VELOCITY, expected), atol=1e-9)


def test_a_loop_or_a_bad_quaternion_harms_no_other_link():
    rig, message = SensorGeometry(Settings()), transforms(0, ("a", "x", MAST), ("a", "b", MAST), ("b", "a", MAST))
    message.transforms[0].transform.rotation = replace(message.transforms[0].transform.rotation, w=0.0, z=0.0)
    with pytest.raises(SceneFlowError, match=r"'x'.*quaternion"):
        rig.add("tf_static", message)
    with pytest.raises(SceneFlowError, match="TF has a, b"):
        rig.lidar_to_camera("a", "x", START)


def test_odometry_gives_the_cameras_pose_only_while_it_runs():
    rig = SensorGeometry(Settings("mono"))
    assert rig.camera_pose("camera", START) == (None, None)
    for step in range(5):
        header = build.header(START + step * 20 * MS, "odom")
        rig.add("odom", build.odometry(header, "base", rigid.from_twist(VELOCITY, step * 0.02)))
    assert "no TF path" in rig.camera_pose("camera", START)[1]
    rig.add("tf_static", transforms(0, ("base", "camera", MAST)))
    for time in 33, 100:
        pose, warning = rig.camera_pose("camera", START + time * MS)
        np.testing.assert_allclose(pose, rigid.from_twist(VELOCITY, time / 1000) @ MAST, atol=1e-9)
        assert warning is None
    pose, warning = rig.camera_pose("camera", START + 500 * MS)
    assert pose is None
    assert "does not cover" in warning


@pytest.mark.parametrize("role", ["odom", "tf", "tf_static"])
def test_the_lidars_pose_is_measured_or_unknown_and_never_held(role):
    rig = SensorGeometry(Settings("lidar"))
    rig.add("tf_static", transforms(0, ("base_link", "lidar", MAST)))
    assert rig.lidar_pose("lidar", START) is None
    for step in range(3):
        stamp, pose = START + step * 100 * MS, rigid.from_twist(VELOCITY, step / 10)
        odometry = build.odometry(build.header(stamp, "odom"), "base_link", pose)
        rig.add(role, odometry if role == "odom" else transforms(stamp, ("odom", "base_link", pose)))
    found = rig.lidar_pose("lidar", START + 150 * MS)
    assert found is None if role == "tf_static" else np.allclose(found, rigid.from_twist(VELOCITY, 0.15) @ MAST)
    assert rig.lidar_pose("lidar", START + 900 * MS) is None


def test_up_is_that_of_the_robots_base():
    rig = SensorGeometry(Settings("lidar"))
    assert rig.up("lidar", START) is None
    rig.add("tf_static", transforms(0, ("robot/base_link", "lidar", MAST)))
    np.testing.assert_allclose(MAST[:3, :3] @ rig.up("lidar", START), [0, 0, 1], atol=1e-9)


@pytest.mark.parametrize("role", ["odom", "tf"])
def test_a_fixed_frame_is_reached_while_the_odometry_runs_and_not_after(role):
    rig, drift = SensorGeometry(Settings("lidar")), rigid.from_vectors([0, 0, 0.2], [5, 1, 0])
    rig.add("tf_static", transforms(0, ("base_link", "lidar", MAST)))
    for age, pose in (9, np.eye(4)), (5, drift):  # a localiser that corrects seldom
        rig.add("tf", transforms(START - age * 1000 * MS, ("map", "odom", pose)))
    for step in range(3):
        stamp, pose = START + step * 100 * MS, rigid.from_twist(VELOCITY, step / 10)
        odometry = build.odometry(build.header(stamp, "odom"), "base_link", pose)
        rig.add(role, odometry if role == "odom" else transforms(stamp, ("odom", "base_link", pose)))
    late, stale, pose = START + 300 * MS, START + 900 * MS, rigid.from_twist(VELOCITY, 0.3) @ MAST
    for frame, expected in ("odom", pose), ("map", drift @ pose):
        np.testing.assert_allclose(rig.transform(frame, "lidar", late), expected, atol=1e-9)
        np.testing.assert_allclose(rig.transform("lidar", frame, late), rigid.invert(expected), atol=1e-9)
        assert rig.transform(frame, "lidar", stale) is None
    np.testing.assert_allclose(rig.transform("base_link", "lidar", stale), MAST, atol=1e-9)


def test_odometry_that_hangs_below_the_robot_goes_stale_too():
    rig = SensorGeometry(Settings("lidar"))
    for step in range(2):
        pose = rigid.invert(rigid.from_twist(VELOCITY, step / 10))
        rig.add("tf", transforms(START + step * 100 * MS, ("lidar", "odom_lidar", pose)))
    assert rig.transform("odom_lidar", "lidar", START + 50 * MS) is not None
    assert rig.transform("odom_lidar", "lidar", START + 900 * MS) is None

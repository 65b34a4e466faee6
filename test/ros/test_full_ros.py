"""What needs more than rclpy: TF, message_filters, the visualizer and the launch files."""

import itertools
import shutil
import sys
from functools import partial

import numpy as np
import pytest
from support.ros_robot import NodeProcess, needs_full_ros
from support.ros_sensors import batches
from support.streams import (
    LIDAR_TO_CAMERA,
    MS,
    SPEED,
    START,
    assert_same_results,
    build,
    drive,
    edited,
    pipeline_for,
    results_of,
)

from sceneflow_perception.frames import MOVING
from sceneflow_perception.stream.clouds import read_fields
from sceneflow_perception.stream.decoding import decode_twist
from sceneflow_perception.stream.images import decode_image
from sceneflow_perception.stream.messages import stamp_ns, xyz
from sceneflow_perception.stream.outputs import POINT_TYPE

VISUALIZER = "import sys; from sceneflow_perception.ros.entry_points import flow_visualizer as v; sys.exit(v())"


def skip_unless_built():
    from ament_index_python.packages import get_packages_with_prefixes

    if "sceneflow_perception" not in get_packages_with_prefixes():
        pytest.skip("needs a colcon build of this package, sourced")


@needs_full_ros("tf2_msgs", "message_filters")
@pytest.mark.parametrize("sync", ["nearest", "approximate", "exact"])
def test_each_sync_policy_with_tf_an_offset_and_a_loop(robot, sync):
    robot.start("camlidar", sync=sync, time_offset=-5)
    robot.connect([drive()[0], *next(batches())])
    twists = robot.heard["ego_motion"]
    robot.keep_sending(batches(lidar_offset=5000 * MS), lambda: twists, "for a result")
    assert abs(decode_twist(twists[0])[0]) == pytest.approx(SPEED, rel=0.1)
    looped = batches(first=-5000, lidar_offset=5000 * MS)
    robot.keep_sending(looped, lambda: stamp_ns(twists[-1]) < START, "for a result after the loop")
    assert robot.heard["optical_flow"]
    sweeps = batches(["points"], first=-4000, lidar_offset=5000 * MS)
    robot.keep_sending(sweeps, lambda: 0 < START - stamp_ns(twists[-1]) < 400_000 * MS, "for the LiDAR alone")


@needs_full_ros("tf2_msgs", "message_filters", "cv_bridge", "sensor_msgs_py", "tf_transformations")
def test_the_visualizer_draws_the_mover(robot):
    visualizer = robot.run(NodeProcess([sys.executable, "-c", VISUALIZER]))
    robot.start("camlidar")
    robot.listen("markers", "visualization_msgs/msg/MarkerArray", "/camlidar_flow/markers")
    robot.listen("overlay", "sensor_msgs/msg/Image", "/camlidar_flow/overlay")
    robot.listen("tf", "tf2_msgs/msg/TFMessage", "/tf_static", latched=True)
    robot.connect([drive()[0], *next(batches())])
    heard = robot.heard
    robot.keep_sending(
        batches(), lambda: heard["markers"] and heard["overlay"] and len(heard["tf"]) > 1, "for drawings"
    )
    arrows = np.array([xyz(each.points[1]) - xyz(each.points[0]) for each in heard["markers"][0].markers[1:]])
    across = np.median(arrows @ LIDAR_TO_CAMERA[:3, :3].T, 0)
    np.testing.assert_allclose(abs(across[[0, 2]]), [1.5, 0], atol=0.3)  # the board crosses at 3 m/s
    overlay = heard["overlay"][0]
    plain = robot.result(stamp_ns(overlay), "image_rect")["image_rect"]
    assert 0.02 < (decode_image(overlay) != decode_image(plain)).any(-1).mean() < 0.5
    links = [(link.header.frame_id, link.child_frame_id) for each in heard["tf"] for link in each.transforms]
    assert ("lidar", "camlidar_flow_view") in links
    assert visualizer.stop() == 0


@needs_full_ros("tf2_msgs", "message_filters", "cv_bridge", "sensor_msgs_py", "tf_transformations")
def test_the_visualizer_draws_a_cloud_that_has_no_image(robot):
    robot.run(NodeProcess([sys.executable, "-c", VISUALIZER, "--ros-args", "-p", "source:=lidar_flow"]))
    robot.listen("markers", "visualization_msgs/msg/MarkerArray", "/lidar_flow/markers")
    robot.listen("tf", "tf2_msgs/msg/TFMessage", "/tf_static", latched=True)
    robot.listen("speed", "sensor_msgs/msg/PointCloud2", "/lidar_flow/speed")
    points = np.zeros(130_000, POINT_TYPE)
    points["speed"][:3] = 0, 5, np.nan
    points["x"], points["vy"], points["moving"][20_000:] = np.linspace(-500, 100, len(points)), 3, MOVING
    batch = [("lidar_flow/scene_flow", build.cloud(build.header(START, "lidar"), points))]
    robot.advertise(batch[0][0], "sensor_msgs/msg/PointCloud2")
    robot.keep_sending(
        itertools.repeat(batch), lambda: all(robot.heard[each] for each in ("markers", "tf", "speed")), "for arrows"
    )
    assert read_fields(robot.heard["speed"][0])["rgb"][0, :3].view("u4").tolist() == [0x46AAFF, 0xFF5A14, 0x969696]
    ends = np.array([[xyz(point) for point in each.points] for each in robot.heard["markers"][0].markers[1:]])
    assert len(ends) == 200 and abs(ends[:, 0, 0]).max() < 101  # the nearest
    np.testing.assert_allclose(ends[:, 1] - ends[:, 0], [[0, 1.5, 0]] * 200)
    assert robot.heard["tf"][0].transforms[0].child_frame_id == "lidar_flow_view"


@needs_full_ros("launch_ros", "ros2launch", "tf2_msgs")
@pytest.mark.parametrize(
    ("name", "modes"), [("camlidar", ["camlidar"]), ("lidar", ["lidar"]), ("both", ["camlidar", "mono"])]
)
def test_launch_plays_a_drive(robot, data, name, modes):
    skip_unless_built()
    for mode in modes:
        robot.listen(mode, "sensor_msgs/msg/PointCloud2", f"/car/{mode}_flow/scene_flow")
    arguments = [f"bag:={data / 'kitti_raw'}", "namespace:=car", "use_sim_time:=true"]
    launch = robot.run(
        NodeProcess([shutil.which("ros2"), "launch", "sceneflow_perception", f"{name}.launch.py", *arguments])
    )
    robot.wait(lambda: all(robot.heard[mode] for mode in modes), "to publish")
    assert robot.heard[modes[0]][0].header.frame_id == "velodyne"
    assert launch.stop() == 0
    assert launch.log.count("finished cleanly") == len(modes) + 1


PARENT = """
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription, LogInfo
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import SetParameter
from launch_ros.substitutions import FindPackageShare

def generate_launch_description():
    ours = [FindPackageShare("sceneflow_perception"), "/launch/camlidar.launch.py"]
    arguments = {"estimator": "geometric", "time_offset": "0.03", "deskew": "false", "rectify": "never"}
    given = {"use_sim_time": True, "quality": "low", "rectify": "always"}
    return LaunchDescription(
        [
            *map(SetParameter, given, given.values()),
            DeclareLaunchArgument("recording", default_value="True"),
            IncludeLaunchDescription(ours, launch_arguments=arguments.items()),
            DeclareLaunchArgument("autostart", default_value="later"),
            LogInfo(msg=["the parent starts ", LaunchConfiguration("autostart")]),
        ]
    )
"""


@needs_full_ros("launch_ros", "ros2launch")
def test_launch_arguments_win_under_a_parent_whose_parameters_beat_the_defaults(robot, tmp_path):
    skip_unless_built()
    (tmp_path / "parent.launch.py").write_text(PARENT)
    robot.run(NodeProcess([shutil.which("ros2"), "launch", tmp_path / "parent.launch.py"]))
    value = partial(robot.parameter, "/camlidar_flow")
    assert [value(name).string_value for name in ("estimator", "rectify", "quality")] == ["geometric", "never", "low"]
    assert [value(name).bool_value for name in ("deskew", "use_sim_time")] == [False, True]
    assert value("time_offset").double_value == 0.03
    assert value("recording").string_value == "" and "ignoring recording:=True" in robot.process.log
    assert "the parent starts later" in robot.process.log


@needs_full_ros("message_filters")
def test_message_filters_give_the_same_pairs_and_images_go_on_without_them():
    from sceneflow_perception.ros.filters import FilterPairer

    pipeline = pipeline_for()
    pipeline.synchroniser.hold(0, partial(FilterPairer, "approximate"))
    results = results_of(edited(drive(10), "points", lambda m: m if stamp_ns(m) < START + 300 * MS else None), pipeline)
    assert_same_results(results[:2], results_of(drive()))
    assert (results[-1].flow.stamp_ns, results[-1].cloud_frame) == (START + 800 * MS, None)


@needs_full_ros("message_filters")
@pytest.mark.parametrize(("lidar_offset", "paired"), [(0, True), (10 * MS, False)])
def test_the_exact_policy_leaves_other_sweeps_to_the_lidar(lidar_offset, paired):
    from sceneflow_perception.ros.filters import FilterPairer

    pipeline = pipeline_for()
    pipeline.synchroniser.hold(0, partial(FilterPairer, "exact"))
    results = results_of(drive(4, lidar_offset), pipeline)
    assert [(each.cloud_frame, each.image is not None) for each in results] == [("lidar", paired)] * 3

"""The real executable, over real DDS, gives what the Python API gives for the same KITTI frames."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from support.ros_robot import as_text, values
from support.streams import MS, START, build, cloud
from support.weights import write_recipe_checkpoint

import sceneflow_perception as sf
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io import open_recording
from sceneflow_perception.settings.specs import SPECS
from sceneflow_perception.stream.calibration_files import parse_lidar_to_camera
from sceneflow_perception.stream.clouds import decode_cloud
from sceneflow_perception.stream.decoding import decode_optical_flow, decode_scene_flow, decode_twist, vectors
from sceneflow_perception.stream.images import decode_image, read_pixels
from sceneflow_perception.stream.messages import stamp_ns, time_ns

ALWAYS = ("optical_flow", "optical_flow_color", "scene_flow", "moving_mask", "interval", "image_rect", "camera_info")


def kitti(path, count, shrink=1):
    """The first frames as messages and as the API's Frames. Networks get them smaller, to save time."""
    with open_recording(path) as recording:
        images, sweeps = (recording.messages([topic]) for topic in ("/camera/image_rect", "/velodyne_points"))
        camera = recording.camera.resized(recording.camera.width // shrink, recording.camera.height // shrink)
        extrinsics = as_text(recording.calibration.lidar_to_camera)
        drive = SimpleNamespace(camera=camera, extrinsics=extrinsics, frames=[], messages=[])
        for stamp in range(START, START + count * 100 * MS, 100 * MS):
            image = cv2.resize(decode_image(next(images).message), (camera.width, camera.height))
            points, header = decode_cloud(next(sweeps).message).points, build.header(stamp, "camera")
            drive.frames.append(sf.Frame(stamp, image, rigid.apply(parse_lidar_to_camera(extrinsics), points)))
            drive.messages += [
                ("camera_info", build.camera_info(header, camera)),
                ("image", build.image(header, image, "rgb8")),
                ("points", cloud(stamp, points)),
            ]
    return drive


def from_the_api(name, drive, **options):
    if SPECS[name].uses_points:
        options |= {"coverage": "sweep", "lidar_to_camera": parse_lidar_to_camera(drive.extrinsics)}
    estimator = sf.create_estimator(name, drive.camera, **options)
    return [estimator.step(frame) for frame in drive.frames][-1]


def from_the_node(robot, drive, stamp, *names):
    messages = [entry for entry in drive.messages if entry[0] != "points" or "depth" not in names]
    robot.connect(messages)
    robot.send(messages)
    return robot.result(stamp, *ALWAYS, *names)


def assert_equal_clouds(published, flow, to_camera):
    points = decode_scene_flow(published["scene_flow"])
    assert np.isfinite(flow.displacement).any()
    np.testing.assert_allclose(rigid.apply(to_camera, vectors(points)), flow.points, atol=1e-3)
    np.testing.assert_allclose(rigid.rotate(to_camera, vectors(points, "d")), flow.displacement, atol=1e-3)
    np.testing.assert_allclose(rigid.rotate(to_camera, vectors(points, "v")), flow.velocity, atol=1e-2)
    np.testing.assert_array_equal(points["moving"], np.where(np.isfinite(flow.velocity).all(1), flow.moving, 255))


def assert_equal(published, flow, drive, to_camera):
    assert_equal_clouds(published, flow, to_camera)
    assert np.isfinite(flow.optical_flow).any()
    np.testing.assert_allclose(decode_optical_flow(published["optical_flow"]), flow.optical_flow, atol=1e-3)
    np.testing.assert_array_equal(read_pixels(published["moving_mask"], "u1", 1)[..., 0], flow.moving_mask)
    np.testing.assert_array_equal(decode_image(published["image_rect"]), drive.frames[-2].image)
    np.testing.assert_allclose(published["camera_info"].k, drive.camera.matrix.ravel())
    assert time_ns(published["interval"].time_ref) == drive.frames[-1].stamp_ns
    if flow.depth is not None:
        np.testing.assert_allclose(read_pixels(published["depth"], "f4", 1)[..., 0], flow.depth, rtol=1e-4)


def assert_reports_and_stops(robot, estimator):
    status = robot.next_status(lambda status: values(status)["results published"] == "1")
    assert (values(status)["estimator"], values(status)["device"]) == (estimator, "cpu")
    assert robot.process.stop() == 0
    assert "Traceback" not in robot.process.log


def test_geometric(robot, data):
    drive = kitti(data / "kitti_raw", 2)
    robot.start("camlidar", calibration=data / "kitti_raw")
    flow = from_the_api("geometric", drive)
    published = from_the_node(robot, drive, flow.stamp_ns, "ego_motion")
    assert_equal(published, flow, drive, parse_lidar_to_camera(drive.extrinsics))
    assert published["scene_flow"].header.frame_id == published["ego_motion"].header.frame_id == "lidar"
    assert decode_twist(published["ego_motion"])[0] == pytest.approx(-flow.ego_motion[2, 3] / flow.dt, abs=0.05)
    assert_reports_and_stops(robot, "geometric")
    assert "auto chose geometric" in robot.process.log


def test_geometric_lidar(robot, data):
    sweeps = [entry for entry in kitti(data / "kitti_raw", 2).messages if entry[0] == "points"]
    robot.start("lidar")
    estimator = sf.create_estimator("geometric-lidar")
    flow = [estimator.step(sf.Frame(stamp_ns(each), points=decode_cloud(each).points)) for _, each in sweeps][-1]
    robot.connect(sweeps)
    robot.send(sweeps)
    published = robot.result(START, "scene_flow", "ego_motion", "interval")
    assert_equal_clouds(published, flow, np.eye(4))
    assert published["scene_flow"].width == sweeps[0][1].width
    assert time_ns(published["interval"].time_ref) == START + 100 * MS
    assert_reports_and_stops(robot, "geometric-lidar")


def test_camliflow_from_a_file(robot, data, specs, tmp_path):
    drive = kitti(data / "kitti_raw", 2, shrink=3)
    options = {"weights": write_recipe_checkpoint(tmp_path / "kitti.pt", specs), "device": "cpu"}
    robot.start("camlidar", lidar_to_camera=drive.extrinsics, **options)
    flow = from_the_api("camliflow", drive, **options)
    assert_equal(from_the_node(robot, drive, flow.stamp_ns), flow, drive, parse_lidar_to_camera(drive.extrinsics))
    assert_reports_and_stops(robot, "camliflow")


def test_geometric_mono(robot, data):
    drive = kitti(data / "kitti_tracking", 2)
    robot.start("mono", camera_height=1.65)
    flow = from_the_api("geometric-mono", drive, camera_height=1.65)
    published = from_the_node(robot, drive, flow.stamp_ns, "depth", "ego_motion")
    assert_equal(published, flow, drive, np.eye(4))
    assert decode_twist(published["ego_motion"])[2] == pytest.approx(11, rel=0.2)  # along the optical axis
    assert_reports_and_stops(robot, "geometric-mono")


def test_raft_msf_from_a_file(robot, data, specs, tmp_path):
    drive = kitti(data / "kitti_tracking", 3, shrink=2)
    weights = write_recipe_checkpoint(tmp_path / "raft.pt", specs, "raft-msf")
    options = {"weights": weights, "device": "cpu", "iterations": 1, "camera_height": 1.65}
    robot.start("mono", estimator="raft-msf", **options)
    flow = from_the_api("raft-msf", drive, **options)
    assert_equal(from_the_node(robot, drive, flow.stamp_ns, "depth"), flow, drive, np.eye(4))
    assert_reports_and_stops(robot, "raft-msf")

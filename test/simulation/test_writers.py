"""What the writers write, the package's readers read back as the drive."""

from dataclasses import replace

import numpy as np
import pytest
from support.streams import camera_motion

from sceneflow_perception.cli import main
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.flying_things import FlyingThings
from sceneflow_perception.io.kitti_drive import read_sweep
from sceneflow_perception.io.kitti_scenes import find_scenes, true_clouds
from sceneflow_perception.io.results import read_results, static_transforms
from sceneflow_perception.simulation import Drive, Rig, indoor_rig, scaled_camera, things_rig
from sceneflow_perception.simulation.bag import write_bag
from sceneflow_perception.simulation.layouts import write_kitti_raw, write_kitti_scene_flow, write_things
from sceneflow_perception.stream.clouds import decode_cloud, read_fields
from sceneflow_perception.stream.images import decode_image
from sceneflow_perception.stream.messages import stamp_ns

SMALL = ["--size", "64x32", "--beams", "16"]


@pytest.fixture(scope="module")
def drive():
    return Drive(0, Rig(scaled_camera(200, 64), beams=16, columns=512, lidar_angles=(1, 2, 30)))


def test_bag(drive, tmp_path):
    write_bag(drive, tmp_path / "bag", 3, stereo=True)
    with open_recording(tmp_path / "bag") as bag:
        assert {bag.topics[name].count for name in ("/camera/image_rect", "/velodyne_points", "/odom", "/tf")} == {3}
        assert {topic.count for name, topic in bag.topics.items() if name.startswith("/ground_truth")} == {2}
        np.testing.assert_array_equal(decode_image(bag.first("/camera/image_rect")), drive.image(0))
        np.testing.assert_array_equal(decode_image(bag.first("/camera_right/image_rect")), drive.right_image(0))
        assert bag.first("/camera_right/camera_info").p[3] == pytest.approx(-0.54 * drive.camera.fx)

        to_camera = static_transforms(bag).lookup("camera_optical", "velodyne", drive.stamp_ns(0))
        points = rigid.apply(to_camera, decode_cloud(bag.first("/velodyne_points")).points)
        np.testing.assert_allclose(points, drive.frame(0).points, atol=1e-4)

        stored, truth = list(read_results(bag, "/ground_truth"))[1].flow, drive.truth(1, "sweep")
        assert (stored.stamp_ns, stored.dt) == (truth.stamp_ns, truth.dt)
        for field in ("optical_flow", "points", "displacement", "moving", "moving_mask", "ego_motion"):
            np.testing.assert_allclose(getattr(stored, field), getattr(truth, field), atol=1e-4, err_msg=field)


def test_a_bag_with_timed_sweeps_and_cameras_at_their_own_rate(drive, tmp_path):
    rig = replace(drive.rig, sweep_time=0.1, sweep_start=-0.1, cameras=3, camera_rate=15, camera_phase=0.02)
    drive = Drive(0, rig)
    write_bag(drive, tmp_path / "bag", 2)
    with open_recording(tmp_path / "bag") as bag:
        np.testing.assert_allclose(decode_cloud(bag.first("/velodyne_points")).times, drive.sweep(0).times, atol=1e-7)
        tree = static_transforms(bag)
        for camera, under in (("front", "/camera"), ("back", "/camera/back"), ("front_left", "/camera/front_left")):
            images = [record.message for record in bag.messages([f"{under}/image_rect"])]
            seconds = [(stamp_ns(image) - drive.stamp_ns(0)) / 1e9 for image in images]
            assert seconds == pytest.approx([0.02, 0.02 + 1 / 15, 0.02 + 2 / 15])
            np.testing.assert_array_equal(decode_image(images[0]), drive.image(0.2, camera))
            to_camera = tree.lookup(bag.first(f"{under}/camera_info").header.frame_id, "velodyne", drive.stamp_ns(0))
            np.testing.assert_allclose(to_camera, rig.lidar_to(camera), atol=1e-6)


def test_an_indoor_bag_without_a_camera(tmp_path):
    options = "--scene indoor --plain-walls --cameras 0 --body robot --sweep-time 0.1 --frames 2"
    assert main(["simulate", str(tmp_path / "bag"), *options.split()]) == 0
    truth = Drive(0, replace(indoor_rig(), cameras=0, body="robot", sweep_time=0.1), scene="indoor").truth(0)
    with open_recording(tmp_path / "bag") as bag:
        assert not [topic for topic in bag.topics.values() if topic.type.endswith(("Image", "CameraInfo"))]
        stored = read_fields(bag.first("/ground_truth/scene_flow"))
        np.testing.assert_allclose(stored["vx"][0], truth.velocity[:, 0], atol=1e-4)
        np.testing.assert_array_equal(stored["moving"][0] == 255, np.isnan(truth.velocity[:, 0]))
        assert bag.first("/ground_truth/ego_motion").twist.twist.linear.x == pytest.approx(0.8, abs=0.01)


def test_kitti_raw(drive, tmp_path):
    with open_recording(write_kitti_raw(drive, tmp_path / "raw", 3, force=True)) as kitti:
        assert not kitti.notes and list(kitti.image_stamps.values()) == [drive.stamp_ns(index) for index in range(3)]
        assert kitti.calibration.baseline == pytest.approx(0.54)
        np.testing.assert_allclose(kitti.camera.matrix, drive.camera.matrix)
        np.testing.assert_array_equal(kitti.image(2), drive.image(2))
        points = rigid.apply(kitti.calibration.lidar_to_camera, read_sweep(kitti.sweep_files[2])[:, :3])
        np.testing.assert_allclose(points, drive.frame(2).points, atol=1e-4)
        np.testing.assert_allclose(camera_motion(kitti, 1, 2), drive.truth(1).ego_motion, atol=1e-5)


def test_kitti_scene_flow(drive, tmp_path):
    write_kitti_scene_flow([drive], tmp_path)
    scene, truth = find_scenes(tmp_path)[0], drive.pixel_truth(1)
    np.testing.assert_array_equal(scene.image(9), drive.image(0))
    np.testing.assert_array_equal(scene.image(12, right=True), drive.right_image(3))
    maps, visible = scene.truth(), scene.truth("noc")
    labelled = np.isfinite(maps.disparity)
    assert labelled.mean() > 0.8 and not labelled[np.isinf(truth.depth)].any()
    np.testing.assert_array_equal(np.isfinite(visible.flow[..., 0]), labelled & ~drive.occluded(1))
    points, displacement, _ = true_clouds(scene.camera, maps)
    near = points[:, 2] < 15  # the files round disparities
    np.testing.assert_allclose(displacement[near], truth.displacement[labelled][near], atol=0.03)
    assert scene.foreground()[truth.moving].all() and not scene.foreground()[truth.instance == 0].any()


def test_things(tmp_path):
    drives = [Drive(seed, things_rig(96, 64), scene="tumbling") for seed in (0, 1)]
    write_things(drives, tmp_path, 3, split="val")
    things = FlyingThings(tmp_path)
    assert things.indices == [0, 1, 3, 4]  # no pair spans two scenes
    pair, truth = things.read(4), drives[1].pixel_truth(1)
    columns, rows = np.rint(pair.camera.project(pair.points)).astype(int).T
    assert len(pair.points) > 1000
    np.testing.assert_allclose(pair.points[:, 2], truth.depth[rows, columns], atol=1e-3)
    np.testing.assert_allclose(pair.displacement, truth.displacement[rows, columns], atol=1e-3)
    np.testing.assert_array_equal(pair.occluded, drives[1].occluded(1)[rows, columns])


def test_the_command_applies_its_options(tmp_path):
    options = "--seed 2 --seconds 0.1 --rate 20 --random-rig --focal 50 --camera-height 1.1"
    assert main(["simulate", str(tmp_path / "a.mcap"), *SMALL, *options.split()]) == 0
    with open_recording(tmp_path / "a.mcap") as bag:
        info = bag.first("/camera/camera_info")
        assert (info.width, info.height, info.k[0], bag.metadata["camera_height"]) == (64, 32, 50, "1.1")
        assert bag.topics["/velodyne_points"].count == 2 and "/camera_right/image_rect" not in bag.topics


def test_only_force_replaces_an_output_and_never_other_files(tmp_path, capsys):
    command = ["simulate", "--out", str(tmp_path / "raw"), "--layout", "kitti", "--frames", "2", *SMALL]
    assert main(command) == 0
    assert main(command) == 1 and "--force" in capsys.readouterr().err
    assert main([*command, "--force"]) == 0
    (mine := tmp_path / "raw/2023_11_14/notes.txt").write_text("mine")
    assert main([*command, "--force"]) == 1 and "notes.txt" in capsys.readouterr().err
    assert mine.read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--frames 1", "from 2 frames"),
        ("--seconds nan", "cannot simulate"),
        ("--beams 500", "16 to 128"),
        ("--size 90000x90000", "over the limit"),
        ("--scenes 2", "one drive"),
        ("--layout things --focal 300", "focal length and baseline are fixed"),
        ("--layout kitti-2015 --baseline 0.3", "0.54"),
        ("--cameras 0 --stereo", "leave out --stereo"),
        ("--sweep-time 0.1 --rate 20", "before the next"),
        ("--layout kitti --sweep-time 0.1", "--layout bag"),
        ("--plain-walls", "--scene indoor"),
        ("--device tpu", "tpu"),
    ],
)
def test_bad_options_get_one_line_and_leave_nothing(options, message, tmp_path, capsys):
    assert main(["simulate", str(tmp_path / "out"), *options.split()]) == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]

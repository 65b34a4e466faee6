import shutil

import numpy as np
import pytest
from support.streams import camera_motion

from sceneflow_perception import SceneFlowError
from sceneflow_perception.cli import main
from sceneflow_perception.geometry.kitti_calibration import read_kitti_calibration
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.flow_files import read_image
from sceneflow_perception.io.results import static_transforms
from sceneflow_perception.stream.clouds import decode_cloud
from sceneflow_perception.stream.images import decode_image
from sceneflow_perception.stream.messages import stamp_ns, xyz

DAY, DRIVE = "kitti_raw/2011_09_26", "2011_09_26_drive_0052_sync"


@pytest.fixture
def drive(data, tmp_path):
    """Three real frames, with the timestamps and oxts of another drive."""
    shutil.copytree(data / DAY, tmp_path / "day", ignore=lambda _, names: [n for n in names if "0000000003" < n < "1"])
    folder = tmp_path / "day" / DRIVE
    for parent in (tmp_path, *tmp_path.rglob("*")):
        parent.chmod(0o755)
    shutil.copytree(data / "format_samples/kitti_raw", folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    return folder


def stamps(recording, topic):
    return [stamp_ns(record.message) for record in recording.messages([topic])]


def test_every_dialect_of_one_days_calibration_agrees(data):
    paths = DAY, f"{DAY}/calib_velo_to_cam.txt", "kitti_scene_flow/training/calib_cam_to_cam/000002.txt"
    tracking = read_kitti_calibration(data / "kitti_tracking/training/calib/0001.txt")
    for calibration in (read_kitti_calibration(data / path) for path in paths):
        assert calibration.camera(*calibration.size) == tracking.camera(1242, 375)
        np.testing.assert_allclose(calibration.lidar_to_camera, tracking.lidar_to_camera, atol=1e-9)
    assert tracking.baseline == pytest.approx(0.5327, abs=1e-4)
    # P2 R_rect Tr x, the formula of KITTI's readme, worked out for one point.
    point = tracking.lidar_to_camera @ [10, 1, -1, 1]
    expected = tracking.projection @ tracking.lidar_to_reference @ [10, 1, -1, 1]
    np.testing.assert_allclose(tracking.camera(1242, 375).project(point[:3]), expected[:2] / expected[2])


@pytest.mark.parametrize("text", ["", "P2: 700 0 600", "P2: 700,5 0 600 0 0 700 170 0 0 0 1 0", "P2:" + " 0" * 12])
def test_a_broken_calibration_is_named(tmp_path, text):
    (tmp_path / "calib.txt").write_text(text)
    with pytest.raises(SceneFlowError, match=r"calib\.txt.*P2"):
        read_kitti_calibration(tmp_path / "calib.txt")


@pytest.mark.parametrize(
    ("folder", "frames"),
    [("kitti_raw", 16), (f"{DAY}/{DRIVE}", 16), ("kitti_tracking", 12), ("kitti_tracking/training/velodyne/0001", 12)],
)
def test_a_drive_without_timestamps_runs_at_10_hz_and_says_so(data, folder, frames):
    with open_recording(data / folder) as recording:
        assert np.diff(stamps(recording, "/camera/camera_info")).tolist() == [100_000_000] * (frames - 1)
        assert [topic.count for topic in recording.topics.values()] == [1, frames, frames, frames]
        assert len(recording.notes) == 1 and "10 Hz" in recording.notes[0]


def test_the_topics_hold_the_files_contents(drive, monkeypatch):
    monkeypatch.chdir(drive)
    with open_recording(".") as recording:
        image, cloud = recording.first("/camera/image_rect"), recording.first("/velodyne_points")
        extrinsics = static_transforms(recording).lookup(image.header.frame_id, cloud.header.frame_id, 0)
    np.testing.assert_array_equal(decode_image(image), read_image(drive / "image_02/data/0000000000.png"))
    sweep = np.fromfile(drive / "velodyne_points/data/0000000000.bin", "<f4").reshape(-1, 4)
    np.testing.assert_array_equal(decode_cloud(cloud).points, sweep[:, :3])
    np.testing.assert_allclose(extrinsics, read_kitti_calibration(drive.parent).lidar_to_camera, atol=1e-6)
    assert (stamp_ns(image), stamp_ns(cloud)) == (1317042907_923538176, 1317042907_913087756) and not recording.notes


def test_oxts_positions_agree_with_its_own_velocities(drive):
    with open_recording(drive) as recording:
        readings = [record.message for record in recording.messages(["/odom"])]
        forward = np.linalg.inv(camera_motion(recording, 0, 6))[:3, 3]
    travelled = np.linalg.norm(xyz(readings[6].pose.pose.position))
    speed = np.mean([reading.twist.twist.linear.x for reading in readings[:7]])
    assert travelled == pytest.approx(speed * (stamp_ns(readings[6]) - stamp_ns(readings[0])) / 1e9, rel=0.05)
    assert forward == pytest.approx([0, 0, travelled], abs=0.1)


def test_a_missed_sweep_does_not_shift_the_others(drive):
    with open_recording(drive) as recording:
        first, _, third = stamps(recording, "/velodyne_points")
    (drive / "velodyne_points/data/0000000001.bin").unlink()
    lines = (drive / "velodyne_points/timestamps.txt").read_text().splitlines()
    (drive / "velodyne_points/timestamps.txt").write_text("\r\n".join([lines[0], "", *lines[2:]]))
    with open_recording(drive) as recording:
        assert stamps(recording, "/velodyne_points") == [first, third]


def test_faults_in_a_drive_are_named(drive):
    (drive / "velodyne_points/data/0000000000.bin").write_bytes(b"cut")
    with pytest.raises(SceneFlowError, match="truncated"):
        open_recording(drive).first("/velodyne_points")
    (drive / "image_02/timestamps.txt").write_text("26/09/2011 13:15")
    with pytest.raises(SceneFlowError, match=r"timestamps\.txt.*26/09"):
        open_recording(drive)
    (drive.parent / "other/image_02/data").mkdir(parents=True)
    with pytest.raises(SceneFlowError, match=f"2 drives; name one of .*{DRIVE}, .*other"):
        open_recording(drive.parent)
    for file in drive.parent.glob("calib*"):
        file.unlink()
    with pytest.raises(SceneFlowError, match="no KITTI calibration"):
        open_recording(drive)


def test_convert_writes_the_same_messages_to_a_bag_once(drive, tmp_path, capsys):
    command = ["convert", str(drive), "--out", str(tmp_path / "bag")]
    assert main(command) == 0
    with open_recording(drive) as folder, open_recording(tmp_path / "bag") as bag:
        assert bag.topics == folder.topics and bag.metadata["camera_height"] == "1.65"
        for topic in ("/camera/image_rect", "/velodyne_points"):
            assert stamps(bag, topic) == stamps(folder, topic)
            np.testing.assert_array_equal(bag.first(topic).data, folder.first(topic).data)
    assert main(command) == 1 and "--force" in capsys.readouterr().err


def test_convert_says_what_it_leaves_out(data, tmp_path, capsys):
    assert main(["convert", str(data / "ros_bags/pointcloudset/test.mcap"), str(tmp_path / "bag.mcap")]) == 0
    assert "/os1_node/lidar_packets (ouster_ros/msg/PacketMsg): left out" in capsys.readouterr().out
    assert open_recording(tmp_path / "bag.mcap").topics["/os1_cloud_node/points"].count == 2


@pytest.mark.parametrize("layout", ["raw", "tracking"])
def test_a_download_of_the_sweeps_alone_runs_in_lidar_mode(data, tmp_path, capsys, layout):
    def left_out(_, names):
        return [name for name in names if name.startswith("image_") or (name.endswith(".bin") and int(name[:-4]) > 2)]

    shutil.copytree(data / f"kitti_{layout}", tmp_path / "kitti", ignore=left_out)
    assert main(["run", str(tmp_path / "kitti"), "--report", str(tmp_path / "report.html")]) == 0
    assert "2 results from geometric-lidar" in capsys.readouterr().out


@pytest.fixture
def sequence(data, tmp_path):
    """Three real frames, laid out as KITTI's odometry archives unpack."""
    source, folder = data / "kitti_tracking/training", tmp_path / "dataset/sequences/00"
    for old, new in (("image_02", "image_2"), ("image_02", "image_0"), ("velodyne", "velodyne")):
        (folder / new).mkdir(parents=True)
        for file in sorted((source / old / "0001").iterdir())[:3]:
            (folder / new / file.name).symlink_to(file)
    to_camera = read_kitti_calibration(source / "calib/0001.txt").lidar_to_reference[:3]
    lines = [*(source / "calib/0001.txt").read_text().splitlines()[:4], f"Tr: {' '.join(map(str, to_camera.flat))}"]
    (folder / "calib.txt").write_text("\n".join(lines))
    (folder / "times.txt").write_text("0.000000e+00\n1.036224e-01\n2.072446e-01\n")
    return folder


@pytest.mark.parametrize(("name", "camera"), [(".", 2), ("../../..", 2), ("velodyne", 2), ("image_0", 0)])
def test_an_odometry_sequence(data, sequence, name, camera):
    expected = read_kitti_calibration(data / "kitti_tracking/training/calib/0001.txt", camera)
    with open_recording(sequence / name) as recording:
        for topic in ("/camera/image_rect", "/velodyne_points"):
            assert stamps(recording, topic) == [1_000_000_000, 1_103_622_400, 1_207_244_600]
        translation = xyz(recording.first("/tf_static").transforms[0].transform.translation)
        np.testing.assert_allclose(translation, np.linalg.inv(expected.lidar_to_camera)[:3, 3], atol=1e-6)
        assert (recording.notes, recording.metadata) == ([], {"camera_height": "1.65"})


def test_an_odometry_sequence_s_faults_are_named(sequence):
    (sequence / "calib.txt").write_text((sequence / "calib.txt").read_text().partition("Tr")[0])
    with open_recording(sequence) as recording:
        assert "does not place the LiDAR" in recording.notes[0]
    (sequence / "times.txt").write_text("0,0\n")
    with pytest.raises(SceneFlowError, match=r"times\.txt: expected seconds"):
        open_recording(sequence)

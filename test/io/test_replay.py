import weakref
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from support.ros_sensors import restamped
from support.streams import (
    LIDAR_TO_CAMERA,
    MS,
    SPEED,
    START,
    assert_same_results,
    build,
    cloud,
    drive,
    edited,
    results_of,
    transforms,
    write_bag,
)

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.diagnosis import diagnose
from sceneflow_perception.io.replay import Replay
from sceneflow_perception.stream.messages import stamp_ns
from sceneflow_perception.stream.sensor_geometry import BODY_TO_OPTICAL
from sceneflow_perception.stream.settings import Settings


def replayed(path, limit=None, **settings):
    with open_recording(path) as recording:
        return list(islice(Replay(recording, Settings(estimator="geometric", **settings)).results(), limit))


def in_real_time(index):
    return START + index * 33 * MS


@pytest.fixture(scope="module")
def clean():
    return results_of(drive(4))


def test_n_frames_give_n_less_one_results_as_the_live_pipeline_does(tmp_path, clean):
    assert len(clean) == 3
    assert_same_results(replayed(write_bag(tmp_path / "bag", drive(4))), clean, metres=0)


def test_calibration_and_transforms_that_were_recorded_last(tmp_path, clean):
    messages = drive(4)
    late = [messages[1], ("tf", messages[0][1])]
    sensors = [entry for entry in messages if entry[0] in ("image", "points")]
    assert_same_results(
        replayed(write_bag(tmp_path / "bag", sensors + late, recorded_at=lambda i: START + i * 90 * MS)), clean
    )


def test_a_bag_written_topic_by_topic(tmp_path):
    messages = sorted(drive(12), key=lambda entry: entry[0])
    results = replayed(write_bag(tmp_path / "bag", messages, recorded_at=lambda index: index * 1000), limit=2)
    assert_same_results(results, results_of(drive()))


@pytest.mark.parametrize("recorded_at", [None, in_real_time])
def test_clocks_far_apart_are_measured_and_time_offset_joins_them(tmp_path, clean, recorded_at):
    path = write_bag(tmp_path / "bag", drive(4, lidar_offset=37_033 * MS), recorded_at=recorded_at)
    with pytest.raises(SceneFlowError, match=r"37\.0\d s ahead .* `time_offset` to about -37\.0"):
        replayed(path)
    assert_same_results(replayed(path, time_offset=-37.03), clean)


def test_a_bag_of_a_looping_bag(tmp_path):
    results = replayed(write_bag(tmp_path / "bag", drive(6) * 2, recorded_at=in_real_time))
    assert [(result.flow.stamp_ns - START) // MS for result in results] == [0, 100, 200, 300, 400] * 2


@pytest.mark.parametrize(
    ("role", "edit", "cause"),
    [
        ("points", lambda m: replace(m, header=build.header(0, "lidar")), "/lidar/points: its stamps are zero"),
        ("points", lambda m: cloud(stamp_ns(m), np.full((9, 3), 9000)), "millimetres"),
        ("image", lambda m: replace(m, encoding="h264"), "'h264' is not supported"),
        ("points", lambda m: m if stamp_ns(m) < START + 50 * MS else None, "needs 2 in a row"),
        ("camera_info", lambda m: replace(m, width=832), "calibration is for 832x128"),
    ],
)
def test_a_recording_that_gives_no_full_result_is_an_error(tmp_path, role, edit, cause):
    with pytest.raises(SceneFlowError, match=cause):
        replayed(write_bag(tmp_path / "bag", edited(drive(), role, edit), recorded_at=in_real_time))


def test_one_camera_that_shows_nothing_is_an_error_too(tmp_path):
    path = write_bag(tmp_path / "bag", edited(drive(), "image", lambda m: replace(m, data=0 * m.data)))
    with open_recording(path) as recording, pytest.raises(SceneFlowError, match="shows nothing to follow"):
        list(Replay(recording, Settings(estimator="geometric-mono")).results())


def test_sweeps_midway_between_slow_images_are_explained_with_their_true_gap(tmp_path):
    messages = drive(1)[:1] + [
        (role, restamped(message, START + index * 250 * MS + 102 * MS * (role == "points")))
        for index in range(16)
        for role, message in drive(1)[1:]
    ]
    with pytest.raises(
        SceneFlowError, match=r"\+0\.102 s off\); set `time_offset` to -0\.102, or raise `max_stamp_gap`$"
    ):
        replayed(write_bag(tmp_path / "bag", messages), coverage="camera", max_stamp_gap=0.05)


@pytest.mark.parametrize(
    ("edit", "note"),
    [(lambda m: replace(m, data=0 * m.data), "shows no texture"), (lambda m: m if stamp_ns(m) == START else None, "")],
)
def test_the_lidar_carries_a_recording_whose_camera_is_dark_or_dies(tmp_path, edit, note):
    with open_recording(write_bag(tmp_path / "bag", edited(drive(), "image", edit))) as recording:
        replay = Replay(recording, Settings(estimator="geometric"))
        assert [result.twist[0] for result in replay.results()] == pytest.approx([SPEED] * 2, rel=0.03)
    assert note in " ".join(replay.notes)


@pytest.mark.parametrize(("chosen", "has_pose"), [(None, True), ("", False)])
def test_tf_gives_odometry_unless_the_user_does_without(tmp_path, chosen, has_pose):
    poses = [(START + step * 50 * MS, rigid.compose(np.eye(3), [0, 0, SPEED * step * 0.05])) for step in range(4)]
    messages = drive(2) + [("tf", transforms(stamp, ("odom", "camera", pose))) for stamp, pose in poses]
    with open_recording(write_bag(tmp_path / "bag", messages)) as recording:
        replay = Replay(recording, Settings("lidar"), {"odom": chosen})
        ((_, capture),) = replay.windows()
    assert (replay.pipeline.decoder.decode(capture).pose is not None) == has_pose


@pytest.mark.parametrize("kept", [range(4), range(12, 16), [0, 1, 14, 15]], ids=["stops", "starts late", "pauses"])
def test_a_camera_that_misses_much_of_the_recording_is_named(tmp_path, kept):
    messages = edited(drive(16), "image", lambda m: m if (stamp_ns(m) - START) // (100 * MS) in kept else None)
    with open_recording(write_bag(tmp_path / "bag", messages)) as recording:
        problems = diagnose(Replay(recording, Settings(estimator="geometric"))).problems
    assert any("12 of the 16 messages on /lidar/points have no image" in problem.text for problem in problems)


def test_odometry_wins_over_a_wrong_camera_height_and_says_so_as_in_a_node(tmp_path):
    messages = [("tf_static", transforms(START, ("base", "camera", rigid.invert(BODY_TO_OPTICAL))))]
    for step in range(-1, 12):
        pose = rigid.compose(np.eye(3), [SPEED * step * 0.02, 0, 0])
        messages.append(("odom", build.odometry(build.header(START + step * 20 * MS, "odom"), "base", pose)))
    with open_recording(write_bag(tmp_path / "bag", messages + drive(2)[1:])) as recording:
        (result,) = Replay(recording, Settings(estimator="geometric-mono", camera_height=1.0)).results()
    assert result.flow.ego_motion[2, 3] == pytest.approx(-SPEED / 10, rel=0.02)
    assert [problem.code for problem in result.problems] == ["scales_differ"]


def test_messages_are_let_go_as_the_replay_advances(tmp_path):
    image, info = dict(drive(1))["image"], dict(drive(1))["camera_info"]
    messages = [("camera_info", info), ("tf_static", transforms(START, ("camera", "lidar", LIDAR_TO_CAMERA)))]
    for stamp in range(START, START + 15_000 * MS, 100 * MS):
        messages += [
            ("image", replace(image, header=build.header(stamp, "camera"))),
            ("points", cloud(stamp, [[9, 0, 0]])),
        ]
    seen = []
    with open_recording(write_bag(tmp_path / "bag", messages)) as recording:
        windows = Replay(recording, Settings()).windows(
            on_record=lambda record: seen.append(weakref.ref(record.message))
        )
        alive = [sum(reference() is not None for reference in seen) for _ in windows]
    assert len(alive) == 149
    assert max(alive) < 20


def converted_kitti(folder, converter):
    """Two frames as kitti2bag or kitti2mcap write them: KITTI's R and P, with TF to the rectified cameras."""
    lines = (folder / "2011_09_26/calib_cam_to_cam.txt").read_text().splitlines()[1:]
    calibration = {key: np.array(text.split(), float) for key, text in (line.split(":") for line in lines)}
    with open_recording(folder) as recording:
        images, clouds = (
            [record.message for record in islice(recording.messages([topic]), 2)]
            for topic in ("/camera/image_rect", "/velodyne_points")
        )
        imu_to_lidar, to_reference = recording.calibration.imu_to_lidar, recording.calibration.lidar_to_reference
        template = recording.first("/camera/camera_info")
    links, messages = [("imu_link", "velo_link", rigid.invert(imu_to_lidar))], []
    for number, name in enumerate(["camera_gray_left", "camera_gray_right", "camera_color_left", "camera_color_right"]):
        k, d, r, p = (calibration[f"{key}_0{number}"] for key in ("K", "D", "R_rect", "P_rect"))
        if converter == "kitti2mcap":
            k, d = p.reshape(3, 4)[:, :3].flatten(), np.zeros(5)
        baseline = rigid.compose(np.eye(3), [p[3] / p[0], 0, 0])
        links.append(("imu_link", name, rigid.invert(baseline @ to_reference @ imu_to_lidar)))
        for image in images:
            header = build.header(stamp_ns(image), name)
            messages.append((f"/kitti/{name}/image_raw", replace(image, header=header)))
            messages.append((f"/kitti/{name}/camera_info", replace(template, header=header, k=k, d=d, r=r, p=p)))
    for sweep in clouds:
        header = build.header(stamp_ns(sweep) - 10 * MS, "velo_link")
        messages += [
            ("/kitti/velo/pointcloud", replace(sweep, header=header)),
            ("tf_static", transforms(stamp_ns(sweep), *links)),
        ]
    return messages


@pytest.mark.parametrize("converter", ["kitti2bag", "kitti2mcap"])
def test_converted_kitti_agrees_with_its_folder(tmp_path, data, converter):
    path = write_bag(tmp_path / "bag", converted_kitti(data / "kitti_raw", converter))
    assert_same_results(replayed(path), replayed(data / "kitti_raw", limit=1), metres=0.005)

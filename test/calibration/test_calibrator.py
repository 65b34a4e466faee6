"""Measuring, correcting and refusing a camera's calibration, on the simulator."""

import json
import shlex
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
from support import streams

import sceneflow_perception as sf
from sceneflow_perception.calibration.estimate import CalibrationEstimate
from sceneflow_perception.calibration.mistakes import Suspicion
from sceneflow_perception.calibration.samples import Errors, Sample
from sceneflow_perception.calibration.sighting import Sighting, follow_corners
from sceneflow_perception.calibration.trajectory import Trajectory
from sceneflow_perception.cli import main
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.replay import Replay
from sceneflow_perception.simulation import Drive, Rig
from sceneflow_perception.simulation.rig import scaled_camera
from sceneflow_perception.stream.health import Health
from sceneflow_perception.stream.settings import Settings

RIG = Rig(scaled_camera(620, 188), columns=900)
CAMERA, TRUE = RIG.camera, RIG.lidar_to_camera
COUNT = 16


@cache
def recorded():
    drive = Drive(0, RIG)
    return [(drive.stamp_ns(i), drive.image(i), drive.sweep(i).points) for i in range(COUNT)]


def rotated(*degrees):
    return rigid.from_vectors(np.radians(degrees), np.zeros(3)) @ TRUE


def frames(extrinsics=TRUE, late=0.0, count=COUNT):
    return [
        sf.Frame(stamp, image, rigid.apply(extrinsics, points), point_times=late, lidar_to_camera=extrinsics)
        for stamp, image, points in recorded()[:count]
    ]


def run(given, camera=CAMERA, name="geometric", **options):
    estimator = sf.create_estimator(name, camera, **({} if "mono" in name else {"coverage": "sweep"}) | options)
    return [estimator.step(frame) for frame in given][1:], estimator.calibration[""]


def messages(extrinsics=TRUE, late_ms=0, count=COUNT, camera=CAMERA):
    found = [("tf_static", streams.transforms(streams.START, ("camera", "lidar", extrinsics)))]
    for stamp, image, points in recorded()[:count]:
        header = streams.build.header(stamp, "camera")
        found += [("camera_info", streams.build.camera_info(header, camera))]
        found += [("image", streams.build.image(header, image, "rgb8"))]
        found += [("points", streams.cloud(stamp + late_ms * streams.MS, points))]
    return found


def degrees_off(extrinsics):
    return np.degrees(np.linalg.norm(rigid.rotation_vector(np.reshape(extrinsics, (4, 4)) @ rigid.invert(TRUE))))


def codes(flow):
    return {problem.code for problem in flow.problems}


def test_a_good_calibration_gives_what_it_gives_without_the_check():
    (*_, flow), found = run(frames(count=4))
    (*_, unchecked), nothing = run(frames(count=4), auto_calibrate=False)
    np.testing.assert_array_equal(flow.displacement, unchecked.displacement)
    np.testing.assert_array_equal(flow.optical_flow, unchecked.optical_flow)
    assert (found.samples, nothing.samples, flow.problems) == (3, 0, ())


def test_small_errors_are_corrected_and_points_stay_in_the_given_axes():
    wrong = rotated(-1.5, 2, 1)
    flows, found = run(frames(wrong, late=0.04))
    assert degrees_off(found.applied.applied_to(wrong)) < 0.6  # of 2.7, after 1.5 s
    assert found.applied.time_offset == pytest.approx(-0.04, abs=0.015)
    assert all(codes(flow) == {"corrected_calibration"} for flow in flows)
    in_lidar = rigid.apply(rigid.invert(wrong), flows[-1].points)
    assert np.median(np.linalg.norm(in_lidar - recorded()[-2][2][flows[-1].indices], axis=1)) < 0.15  # not 0.4 m


def test_a_misplaced_camera_is_not_taken_for_a_turned_one(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    streams.write_bag("drive", messages(rigid.compose(np.eye(3), np.array([0.4, 0, 0])) @ TRUE))
    assert main(["doctor", "drive", "--json", "found.json"]) == 0
    found = json.loads((tmp_path / "found.json").read_text())
    assert [each["code"] for each in found["problems"]] == ["translation_error"]
    assert "m further right than" in capsys.readouterr().out and degrees_off(found["lidar_to_camera"]) < 0.4
    np.testing.assert_allclose(np.reshape(found["lidar_to_camera"], (4, 4))[:3, 3], TRUE[:3, 3], atol=0.1)


def test_a_new_transform_ends_the_old_correction():
    flows, _ = run(frames(rotated(0, 2, 0), count=3) + frames(count=6)[3:])
    assert codes(flows[1]) == {"corrected_calibration"} and not flows[-1].problems


def as_fisheye(frame, coefficients=(0.0, 0.0, 0.0, 0.0)):
    source = cv2.fisheye.undistortPoints(
        CAMERA.pixel_grid().reshape(-1, 1, 2), CAMERA.matrix, np.array(coefficients), P=CAMERA.matrix
    )
    return replace(frame, image=cv2.remap(frame.image, source.reshape(CAMERA.height, -1, 2), None, cv2.INTER_CUBIC))


HALVED = replace(CAMERA, fx=CAMERA.fx / 2, fy=CAMERA.fy / 2, cx=CAMERA.cx / 2, cy=CAMERA.cy / 2)


@pytest.mark.parametrize(
    ("given", "camera", "cause"),
    [
        (lambda: frames(rigid.invert(TRUE), count=3), CAMERA, "inverted"),
        (lambda: frames(rotated(0, 0, 180), count=3), CAMERA, "turned by 180"),
        (lambda: frames(rotated(0, 8, 0), count=4), CAMERA, "about 8 degrees off"),
        (lambda: frames(count=3), HALVED, "principal point"),
        (lambda: list(map(as_fisheye, frames(count=3))), CAMERA, "lens model"),
        (lambda: frames(late=0.45, count=8), CAMERA, "clocks"),
    ],
)
def test_large_errors_are_named_and_the_lidar_goes_on_alone(given, camera, cause):
    (*_, flow), found = run(given(), camera)
    assert cause in found.mistake and "calibration" in flow.warnings[0] and codes(flow) == {"wrong_calibration"}
    assert np.linalg.norm(flow.ego_motion[:3, 3]) / flow.dt == pytest.approx(10.3, abs=0.4)
    assert (flow.moving_mask == 255).all() and np.isfinite(flow.optical_flow).any()


def test_one_odd_pair_of_images_does_not_overturn_those_before():
    trajectory, suspicion, points = Trajectory(0), Suspicion(CAMERA), recorded()[0][2]
    trajectory.extend(10**8, rigid.invert(TRUE) @ run(frames(count=2))[0][0].ego_motion @ TRUE)

    def verdict(extrinsics):
        corners = follow_corners(CAMERA, recorded()[0][1], recorded()[1][1])
        seen, path = Sighting(*corners, points, np.eye(3)[2], (0, 0.1), (extrinsics, extrinsics)), trajectory.around(0)
        return suspicion.weigh(
            seen, path, Sample(seen, path, Errors.prior()).alignment, None, True, CalibrationEstimate()
        )

    turned = rotated(0, 0, 180)
    assert [bool(verdict(each)) for each in (TRUE, turned)] == [False, False]
    assert "turned by 180" in verdict(turned)


def test_a_view_that_no_lidar_covers_is_no_sign_of_a_mistake():
    behind = [replace(frame, points=frame.points[frame.points[:, 2] < 0]) for frame in frames(count=5)]
    assert run(behind)[1].mistake is None


def test_an_offset_beyond_the_search_is_not_reported_as_its_limit():
    _, found = run(frames(late=0.34, count=12))
    assert "clocks" in found.mistake and not found.tells_time_offset


def test_one_camera_gives_no_speed_with_the_intrinsics_of_another_size_but_may_be_cropped():
    images = [sf.Frame(stamp, image) for stamp, image, _ in recorded()[:2]]
    (flow,), _ = run(images, HALVED, "geometric-mono", camera_height=1.65)
    assert "principal point" in flow.warnings[0] and np.isnan(flow.ego_motion).all() and np.isnan(flow.points).all()
    assert np.isfinite(flow.optical_flow).any()
    cropped = [replace(frame, image=frame.image[:, 220:]) for frame in images]
    (flow,), _ = run(cropped, replace(CAMERA, width=400, cx=CAMERA.cx - 220), "geometric-mono", camera_height=1.65)
    assert "wrong_calibration" not in codes(flow)


def test_a_fisheyes_coefficients_as_plumb_bobs_are_named_and_one_camera_gives_no_speed():
    coefficients, sent = np.array([-0.002, 0.037, -0.036, 0.006]), []
    for frame in frames(count=3):
        header = streams.build.header(frame.stamp_ns, "camera")
        sent += [("camera_info", replace(streams.build.camera_info(header, CAMERA), d=coefficients))]
        sent += [("image", streams.build.image(header, as_fisheye(frame, coefficients).image, "rgb8"))]
    sweeps = [each for each in messages(count=3) if each[0] in ("tf_static", "points")]
    streams.results_of([*sweeps, *sent], both := streams.pipeline_for())
    assert "coefficients are a fisheye's" in both.estimator.calibration[""].mistake
    (result,) = streams.results_of(sent[:4], streams.pipeline_for("mono", camera_height=1.65))
    assert np.isnan(result.twist).all() and any("equidistant" in problem.text for problem in result.problems)


def test_an_offset_of_a_sweep_and_more_gives_each_sweep_its_own_image_again():
    pipeline = streams.pipeline_for()
    health, outcomes = Health(pipeline), streams.outcomes_of(messages(late_ms=130), pipeline)
    health.processed(outcomes[-1], 0.0)
    assert float(health.report().values["time offset error (ms)"]) == pytest.approx(-130, abs=15)
    assert outcomes[-1].result.flow.stamp_ns == recorded()[-2][0]


def test_doctor_measures_it_and_what_it_prints_can_be_pasted(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    streams.write_bag("drive", messages(rotated(2, -1, 0), late_ms=-30))
    assert main(["doctor", "drive", "--json", "found.json"]) == 0
    found, said = json.loads((tmp_path / "found.json").read_text()), capsys.readouterr().out
    assert degrees_off(found["lidar_to_camera"]) < 0.4 and found["time_offset"] == pytest.approx(0.03, abs=0.015)
    assert found["version"] == 1 and {each["code"] for each in found["problems"]} == {"rotation_error", "time_offset"}
    flags = shlex.split(next(line for line in said.splitlines() if "--lidar-to-camera" in line))
    assert main(["doctor", "drive", "--json", "found.json", *flags]) == 1  # it exists
    assert main(["doctor", "drive", "--json", "found.json", "--force", *flags]) == 0
    again = json.loads((tmp_path / "found.json").read_text())
    assert again["problems"] == [] and again["time_offset"] == pytest.approx(found["time_offset"], abs=0.006)


def test_doctor_mentions_an_error_that_a_recording_is_too_short_to_measure(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["doctor", str(streams.write_bag("drive", messages(rotated(0, 2.5, 0), count=3)))]) == 0
    assert "looks wrong (it is off by about 2." in capsys.readouterr().out


def test_doctor_cannot_tell_at_rest(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = messages(count=1)
    later = [
        (role, replace(message, header=streams.build.header(streams.START + i * 10**8, message.header.frame_id)))
        for i in (1, 2)
        for role, message in first[1:]
    ]
    assert main(["doctor", str(streams.write_bag("drive", first + later)), "--json", "found.json"]) == 0
    found = json.loads((tmp_path / "found.json").read_text())
    assert found["lidar_to_camera"] is None is found["time_offset"] and "cannot tell" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("role", "edit", "cause"),
    [
        ("camera_info", lambda _: None, "CameraInfo"),
        ("tf_static", lambda _: None, "no TF path from the LiDAR's frame 'lidar'"),
        ("camera_info", lambda m: replace(m, k=np.zeros(9), p=np.zeros(12)), "calibration is empty"),
        ("tf_static", lambda _: streams.transforms(0, ("camera", "lidar", np.eye(4))), "body frame"),
    ],
)
def test_a_replay_goes_on_without_a_camera_that_is_of_no_use(tmp_path, role, edit, cause):
    with open_recording(streams.write_bag(tmp_path / "bag", streams.edited(streams.drive(), role, edit))) as recording:
        replay = Replay(recording, Settings(estimator="geometric"))
        speeds = [np.linalg.norm(result.twist[:3]) for result in replay.results()]
    assert speeds == pytest.approx([streams.SPEED] * 2, rel=0.05) and cause in " ".join(replay.notes)


def test_images_that_were_undistorted_differently_make_no_pair():
    sent = messages(count=2)
    sent[4] = "camera_info", replace(sent[4][1], d=np.array([-0.25, 0.07, 0, 0, 0]))
    (result,) = streams.results_of(sent, pipeline := streams.pipeline_for())
    assert not result.companions and pipeline.estimator.calibration[""] == CalibrationEstimate()


def test_an_image_from_before_set_camera_is_paired_with_none_after_it():
    estimator, (first, second, third) = sf.create_estimator("geometric", CAMERA, coverage="sweep"), frames(count=3)
    estimator.step(first)
    estimator.set_camera(CAMERA.resized(310, 94))
    estimator.step(replace(second, image=None))
    flow = estimator.step(replace(third, image=cv2.resize(third.image, (310, 94))))
    assert flow.image_flows == () and np.isfinite(flow.ego_motion).all()

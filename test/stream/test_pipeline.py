from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree
from support.ros_sensors import restamped
from support.streams import (
    CAMERA,
    LIDAR_TO_CAMERA,
    MS,
    SPEED,
    START,
    assert_same_results,
    build,
    cloud,
    drive,
    edited,
    frames,
    outcomes_of,
    pipeline_for,
    results_of,
    transforms,
)

import sceneflow_perception as sf
from sceneflow_perception.geometry import rigid
from sceneflow_perception.networks import runners
from sceneflow_perception.rigid_scene.camera_scene import CameraScene
from sceneflow_perception.stream.arrivals import BAD
from sceneflow_perception.stream.clouds import decode_cloud
from sceneflow_perception.stream.decoding import decode_scene_flow, decode_twist
from sceneflow_perception.stream.health import Health
from sceneflow_perception.stream.images import decode_image
from sceneflow_perception.stream.messages import stamp_ns
from sceneflow_perception.stream.outputs import encode
from sceneflow_perception.stream.sensor_geometry import BODY_TO_OPTICAL


@pytest.fixture(scope="module")
def clean():
    return results_of(drive())


def indices(results):
    return [(result.flow.stamp_ns - START) // (100 * MS) for result in results]


def test_messages_give_what_the_python_api_gives(clean):
    estimator = sf.create_estimator("geometric", CAMERA)
    direct = [estimator.step(frame) for frame in frames(3)][1:]
    assert indices(clean) == [0, 1]
    for result, flow in zip(clean, direct, strict=True):
        np.testing.assert_allclose(result.flow.points, flow.points, atol=1e-4)
        np.testing.assert_allclose(result.flow.ego_motion, flow.ego_motion, atol=0.01)
    assert decode_twist(encode("ego_motion", clean[0], build))[0] == pytest.approx(SPEED, rel=0.03)


def test_the_memory_is_carried_over_skipped_windows():
    pipeline = pipeline_for()
    windows = [window for entry in drive(5) for window in pipeline.synchroniser.add(*entry)]
    skipping = [pipeline.process(window).result for window in (windows[0], windows[-1])][-1]
    assert_same_results([skipping], results_of(drive(5))[-1:], metres=0.002)
    assert pipeline.estimator._memory.span(windows[-1][1].observation.keyframe.scan) >= 0.39


def test_a_camera_info_sent_once_and_a_clock_offset(clean):
    messages = edited(drive(lidar_offset=-37_000 * MS), "camera_info", lambda i: i if stamp_ns(i) == START else None)
    assert_same_results(results_of(messages, pipeline_for(time_offset=37.0)), clean)


def test_lidar_to_camera_overrides_tf_and_comes_before_r_and_p(clean):
    rectification = rigid.from_vectors([0.02, 0.01, 0], [-0.5, 0, 0])
    rotation, translation = rectification[:3, :3], rectification[:3, 3]
    messages = edited(drive(), "camera_info", lambda i: build.camera_info(i.header, CAMERA, rotation, translation))
    extrinsics = (rigid.invert(rectification) @ LIDAR_TO_CAMERA).ravel().tolist()
    assert_same_results(results_of(messages, pipeline_for(lidar_to_camera=extrinsics, rectify="never")), clean)


def test_a_skewed_sweep_is_moved_to_the_images_stamp(clean):
    def skew(message):
        points = decode_cloud(message).points
        times = np.linspace(0, 0.08, len(points), dtype=np.float32)
        travelled = np.outer(times + 0.01, rigid.rotate(rigid.invert(LIDAR_TO_CAMERA), np.array([0, 0, SPEED])))
        return cloud(stamp_ns(message), points - travelled, time=times)

    def error(result, truth):
        return np.percentile(KDTree(truth.flow.points).query(result.flow.points)[0], 95)

    messages = edited(drive(), "points", skew)
    assert error(results_of(messages, pipeline_for(deskew=False))[0], clean[0]) > 0.15
    for result, truth in zip(results_of(messages), clean, strict=True):
        assert error(result, truth) < 0.02


def test_a_sweep_stamped_as_near_its_image_as_kittis_stays_where_it_is(clean):
    assert_same_results(results_of(drive(lidar_offset=0)), clean, metres=0)


def test_a_16_bit_results_brightness_depends_on_its_own_images_only(clean):
    def deepen(message):
        pixels = decode_image(message).astype(np.uint16) << 4
        pixels[0, 0] |= 0xFF00 * (stamp_ns(message) == START)  # one damaged frame
        return build.image(message.header, pixels, "rgb16")

    assert_same_results(results_of(edited(drive(), "image", deepen))[1:], clean[1:], metres=0.002)  # but for memory


def test_the_images_of_one_result_are_brightened_alike():
    def deepen(message):
        pixels = decode_image(message).astype(np.uint16) << 4
        pixels[0, 0] = 4096 if stamp_ns(message) == START else 4095
        return build.image(message.header, pixels, "rgb16")

    (result,) = results_of(edited(drive(2), "image", deepen))
    assert result.image.mean() == pytest.approx(result.next_image.mean(), rel=0.05)


@pytest.mark.parametrize("coverage", ["sweep", "camera"])
def test_pixels_outside_the_raw_image_are_unknown_and_only_a_view_lacks_their_points(coverage):
    narrow = replace(CAMERA, fx=300.0, fy=300.0).matrix.ravel()
    result = results_of(
        edited(drive(2), "camera_info", lambda info: replace(info, k=narrow)), pipeline_for(coverage=coverage)
    )[0]
    assert np.isnan(result.flow.optical_flow[:, :40]).all()
    assert np.isfinite(result.flow.optical_flow[20:-20, 50:-50]).all()
    assert (result.flow.moving_mask[:, :40] == 255).all()
    assert (CAMERA.project(result.flow.points)[:, 0].min() > 40) == (coverage == "camera")
    np.testing.assert_allclose(frames(2)[0].points[result.flow.indices], result.flow.points, atol=1e-4)


def test_indices_are_rows_of_a_cloud_with_holes():
    holed = np.insert(decode_cloud(dict(drive(1))["points"]).points, [0, 50, 50], [[np.nan], [0], [np.inf]], 0)
    messages = edited(drive(2), "points", lambda m: cloud(stamp_ns(m), holed) if stamp_ns(m) < START + 50 * MS else m)
    (result,) = results_of([entry for entry in messages if entry[0] == "points"], pipeline_for("lidar"))
    assert len(result.flow.points) == len(holed) - 3
    np.testing.assert_allclose(holed[result.flow.indices], result.flow.points, atol=1e-4)


@pytest.mark.parametrize("role", ["image", "points"])
def test_a_bad_message_is_counted_and_skipped(role):
    def damage(message):
        return (
            replace(message, data=message.data[:99]) if 0 <= stamp_ns(message) - START - 200 * MS < 50 * MS else message
        )

    pipeline = pipeline_for(coverage="camera" if role == "image" else "sweep")
    results = results_of(edited(drive(5), role, damage), pipeline)
    assert [(index, result.flow.dt) for index, result in zip(indices(results), results, strict=True)] == [
        (0, 0.1),
        (1, 0.2),
        (3, 0.1),
    ]
    report = Health(pipeline).report()
    assert report.values[BAD] == "1"
    assert "does not fit its 99 bytes" in report.problems[0].text


@pytest.mark.parametrize("settings", [{}, {"coverage": "camera"}, {"mode": "mono", "camera_height": 1.6}])
def test_a_change_of_resolution_starts_afresh(settings):
    small = CAMERA.resized(312, 96)

    def shrink(message):
        if stamp_ns(message) < START + 200 * MS:
            return message
        if hasattr(message, "k"):
            return build.camera_info(message.header, small)
        return build.image(message.header, cv2.resize(decode_image(message), (312, 96)), "rgb8")

    results = results_of(edited(edited(drive(4), "image", shrink), "camera_info", shrink), pipeline_for(**settings))
    if not settings:  # the sweeps go on
        across = results.pop(1)
        assert across.flow.optical_flow is None and across.twist[0] == pytest.approx(SPEED, rel=0.05)
    assert (indices(results), [result.camera for result in results]) == ([0, 2], [CAMERA, small])
    assert results[1].flow.optical_flow.shape == (96, 312, 2)
    assert results[1].flow.ego_motion[2, 3] == pytest.approx(-SPEED / 10, rel=0.1)


def test_optical_flow_goes_on_while_the_lidar_is_down_and_scene_flow_returns():
    messages = edited(drive(12), "points", lambda m: None if 200 * MS < stamp_ns(m) - START < 900 * MS else m)
    results = results_of(messages)
    assert indices(results) == list(range(11))
    for result in results[2:9]:
        assert np.isfinite(result.flow.optical_flow).all()
        assert [problem.code for problem in result.problems] == ["no_sweep"]
        assert encode("scene_flow", result, build) is encode("ego_motion", result, build) is None
    assert results[-1].flow.ego_motion[2, 3] == pytest.approx(-SPEED / 10, rel=0.05)


@pytest.mark.parametrize(
    ("role", "edit", "cause"),
    [
        ("tf_static", lambda _: transforms(0, ("base", "lidar", np.eye(4))), "(TF has base, lidar)"),
        ("tf_static", lambda _: transforms(0, ("camera", "lidar", np.eye(4))), "a body frame"),
        (
            "tf_static",
            lambda _: transforms(0, ("camera", "lidar", np.diag([-1, 1, -1, 1]) @ BODY_TO_OPTICAL)),
            "in view",
        ),
        ("points", lambda m: cloud(stamp_ns(m), decode_cloud(m).points * 1000), "millimetres"),
        ("points", lambda m: cloud(stamp_ns(m), np.zeros((9, 3))), "empty"),
    ],
)
def test_a_useless_sweep_is_explained_and_leaves_only_optical_flow_in_the_view(role, edit, cause):
    (result,) = results_of(edited(drive(2), role, edit), pipeline_for(coverage="camera"))
    assert cause in result.problems[0].text
    assert np.isfinite(result.flow.optical_flow).all()
    assert len(result.flow.points) == 0
    assert (encode("ego_motion", result, build) is None) == (cause not in ("a body frame", "in view"))


@pytest.mark.parametrize(("role", "cause"), [("tf_static", "no TF path"), ("camera_info", "no usable CameraInfo")])
def test_the_lidar_goes_on_until_the_camera_is_placed_and_calibrated(role, cause):
    messages = edited(drive(4), role, lambda _: None)
    messages.insert(-2, (role, dict(drive(1))[role]))
    results = results_of(messages)
    assert cause in results[0].problems[0].text and results[0].camera is None
    for result in results:  # the last one leads to a frame in the camera's axes
        cloud = decode_scene_flow(encode("scene_flow", result, build))
        assert np.nanmedian(cloud["dx"]) == pytest.approx(-SPEED / 10, rel=0.03)
        assert result.twist[0] == pytest.approx(SPEED, rel=0.03)
    assert indices(results) == [0, 1, 2]


@pytest.mark.parametrize("text", ["CUDA out of memory. Tried to allocate 2 GiB", "CUBLAS_STATUS_ALLOC_FAILED"])
def test_running_out_of_memory_costs_one_frame_and_other_errors_pass_on(monkeypatch, text):
    errors, estimate = [RuntimeError(text)], CameraScene.fit

    def failing(*arguments):
        if errors:
            raise errors.pop()
        return estimate(*arguments)

    monkeypatch.setattr(CameraScene, "fit", failing)
    failed, following = outcomes_of(drive(), pipeline_for())
    assert (failed.result, [problem.code for problem in failed.problems]) == (None, ["out_of_memory"])
    assert indices([following.result]) == [1]
    errors.append(RuntimeError("an illegal memory access was encountered"))
    with pytest.raises(RuntimeError, match="illegal"):
        results_of(drive())


def test_mono_takes_its_scale_from_odometry():
    messages = [("tf_static", transforms(0, ("base", "camera", rigid.invert(BODY_TO_OPTICAL))))]
    for step in range(-1, 22):
        pose = rigid.compose(np.eye(3), [SPEED * step * 0.02, 0, 0])
        messages.append(("odom", build.odometry(build.header(START + step * 20 * MS + 7 * MS, "odom"), "base", pose)))
    pipeline = pipeline_for("mono")
    results = results_of(messages + edited(drive(4)[1:], "points", lambda _: None), pipeline)
    assert len(results) == 5 - pipeline.choice.spec.window_size
    assert results[-1].flow.scale_source == "odometry"
    message = encode("ego_motion", results[-1], build)
    assert message.header.frame_id == "camera"
    assert decode_twist(message)[2] == pytest.approx(SPEED, rel=0.05)


def test_images_too_small_to_use_do_not_stop_the_pipeline():
    tiny = CAMERA.resized(3, 2)
    messages = edited(
        drive(2), "image", lambda m: build.image(m.header, np.eye(2, 9, dtype="u1").reshape(2, 3, 3), "rgb8")
    )
    messages = edited(messages, "camera_info", lambda m: build.camera_info(m.header, tiny))
    ((result, problems),) = outcomes_of(messages, pipeline_for())
    assert result is None and "too small" in problems[0].text


def test_at_20_hz_every_pair_gives_a_result_as_in_the_python_api():
    fast = [(role, restamped(m, START + (stamp_ns(m) - START) // 2)) for role, m in drive(5, lidar_offset=0)[1:]]
    assert [result.flow.dt for result in results_of(drive(1)[:1] + fast)] == [0.05] * 4


def test_the_python_api_deskews_as_the_pipeline_does():
    times = [np.linspace(0, 0.08, len(frame.points), dtype=np.float32) for frame in frames(3)]
    skewed = [
        replace(frame, points=frame.points - np.outer(time, [0, 0, SPEED]), point_times=time)
        for frame, time in zip(frames(3), times, strict=True)
    ]
    estimator = sf.create_estimator("geometric", CAMERA)
    for flow, frame in zip([estimator.step(frame) for frame in skewed][1:], frames(3), strict=False):
        assert np.percentile(KDTree(frame.points).query(flow.points)[0], 95) < 0.02


def test_a_network_is_loaded_once_for_the_warm_up_and_every_camera(monkeypatch):
    loads, load = [], runners.load_network
    monkeypatch.setattr(runners, "load_network", lambda *given: loads.append(given) or load(*given))
    pipeline = pipeline_for(estimator="camliflow-s", quality="medium")
    pipeline.estimator.warm_up()
    (result,) = results_of(drive(2), pipeline)
    (cold,) = results_of(drive(2), pipeline_for(estimator="camliflow-s", quality="medium"))
    assert len(loads) == 2
    np.testing.assert_array_equal(result.flow.optical_flow, cold.flow.optical_flow)

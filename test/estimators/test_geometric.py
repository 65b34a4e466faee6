from dataclasses import replace

import numpy as np
import pytest
from support.boards import CAMERA, Board, geometric, render, street

from sceneflow_perception import Camera, SceneFlowError, create_estimator, problems
from sceneflow_perception.estimators import priors
from sceneflow_perception.flow.warm_up import WARM_UP_CAMERA, warm_up_frames
from sceneflow_perception.frames import MOVING, STATIC
from sceneflow_perception.geometry.visibility import visible_to_camera
from sceneflow_perception.rigid_scene import camera_scene, repeats
from sceneflow_perception.simulation import Drive, Rig

CROSSING = Board((-4, 0.1, 12), (0, 1.5, 12), velocity=(6, 0, 0))


@pytest.fixture(scope="module")
def pair():
    return [render([*street(), CROSSING], index) for index in (0, 1)]


def on(board, points):
    return ((points > np.subtract(board.low, 0.05)) & (points < np.add(board.high, 0.05))).all(1)


def known_share(flow):
    return np.isfinite(flow.velocity[:, 0]).mean()


def test_conventions_of_a_result(pair):
    flow = geometric(*pair)
    mover = on(CROSSING, flow.points)
    assert (flow.stamp_ns, flow.dt, flow.problems, flow.depth) == (0, 0.1, (), None)
    np.testing.assert_array_equal(flow.points, pair[0].points)
    np.testing.assert_allclose(flow.ego_motion[:3, 3], (0, 0, -0.8), atol=0.01)
    np.testing.assert_allclose(np.median(flow.displacement[mover], 0), (0.6, 0, -0.8), atol=0.02)
    np.testing.assert_allclose(np.median(flow.velocity[mover], 0), (6, 0, 0), atol=0.2)
    known = np.isfinite(flow.velocity[:, 0])
    np.testing.assert_allclose(flow.velocity[known & ~flow.moving], 0, atol=1e-3)
    assert known.mean() > 0.98 and flow.indices.tolist() == list(range(len(known)))
    assert np.mean(flow.moving == mover) > 0.99
    start = CAMERA.lift(np.array([245.0, 110.0]), np.float64(12))
    np.testing.assert_allclose(
        flow.optical_flow[110, 245], CAMERA.project(start + np.array([0.6, 0, -0.8])) - (245, 110), atol=0.5
    )
    assert not (flow.optical_flow * 64 % 1).any()
    assert (flow.moving_mask[110, 245], flow.moving_mask[170, 450]) == (MOVING, STATIC)


def test_a_mover_is_listed_as_an_object_with_its_covariance(pair):
    flow = geometric(*pair)
    (board,) = flow.objects
    np.testing.assert_array_equal(flow.object_id == board.id, flow.moving)
    np.testing.assert_allclose(board.centre, (-2, 0.8, 12), atol=0.2)
    np.testing.assert_allclose(board.velocity, CROSSING.velocity, atol=0.2)
    assert 0.001 < np.sqrt(np.linalg.eigvalsh(board.velocity_covariance)).max() < 0.3


@pytest.mark.parametrize(("order", "message"), [((1, 0), "oldest first"), ((0, 0), "stamp"), ((0,), "takes 2 frames")])
def test_a_window_must_be_whole_and_in_order(pair, order, message):
    with pytest.raises(SceneFlowError, match=message):
        create_estimator("geometric", CAMERA).estimate([pair[index] for index in order])


def test_velocity_uses_the_stamps(pair):
    flow = geometric(pair[0], replace(pair[1], stamp_ns=50_000_000))
    np.testing.assert_allclose(np.median(flow.velocity[flow.moving], 0), (12, 0, 0), atol=0.4)


@pytest.mark.parametrize("truck_speed", [8.0, 14.0])
def test_a_truck_that_fills_half_the_view_does_not_capture_the_ego_motion(truck_speed):
    truck = [Board((-0.6, -2.5, 3.5), (2.6, 1.3, 3.5), (0, 0, truck_speed))]
    flow = geometric(*(render(street() + truck, index) for index in (0, 1)))
    on_truck = on(truck[0], flow.points)
    assert on_truck.mean() > 0.5
    np.testing.assert_allclose(flow.ego_motion[:3, 3], (0, 0, -0.8), atol=0.02)
    np.testing.assert_allclose(np.median(flow.velocity[on_truck], 0), (0, 0, truck_speed), atol=0.3)


@pytest.mark.parametrize(
    "camera", [Camera(320, 240, 260.0, 200.0, 150.0, 110.0), Camera(1280, 720, 900.0, 900.0, 640.0, 340.0)]
)
def test_other_cameras(camera):
    flow = geometric(*(render([*street(), CROSSING], index, camera=camera, rows=8) for index in (0, 1)), camera)
    assert flow.optical_flow.shape[:2] == flow.moving_mask.shape == (camera.height, camera.width)
    columns, rows = camera.project(flow.points).round().astype(int).T
    truth = np.where(on(CROSSING, flow.points)[:, None], (0.6, 0, -0.8), (0, 0, -0.8))
    assert np.nanmean(np.linalg.norm(flow.displacement - truth, axis=1)) < 0.02 and known_share(flow) > 0.95
    ends = camera.project(flow.points + truth)
    assert np.median(np.linalg.norm(flow.optical_flow[rows, columns] - (ends - np.c_[columns, rows]), axis=1)) < 0.5


def test_the_road_below_the_lowest_beam_has_the_roads_flow(pair):
    flow = geometric(*(replace(frame, points=frame.points[CAMERA.project(frame.points)[:, 1] < 135]) for frame in pair))
    pixels = CAMERA.pixel_grid()[150:, 100:500]
    road = CAMERA.lift(pixels, 1.6 * CAMERA.fy / (pixels[..., 1] - CAMERA.cy))
    expected = CAMERA.project(road - np.array([0, 0, 0.8])) - pixels
    assert np.mean(np.linalg.norm(flow.optical_flow[150:, 100:500] - expected, axis=-1) < 1.5) > 0.95


def test_fillers_change_nothing(pair):
    junk = np.array([[0, 0, 0], [np.nan, 1, 1], [0, 0, np.inf]], np.float32)
    padded = geometric(*(replace(frame, points=np.vstack([junk, frame.points])) for frame in pair))
    np.testing.assert_array_equal(padded.displacement, geometric(*pair).displacement)


def test_huge_fillers_change_nothing(pair):
    fillers = np.array([[1e30, 0, 1e31], [0, 0, np.finfo(np.float32).max], [0, 0, 1e300]])
    flow = geometric(*(replace(frame, points=np.vstack([frame.points, fillers])) for frame in pair))
    np.testing.assert_array_equal(flow.displacement, geometric(*pair).displacement)


def test_one_scan_line_on_a_wall_leaves_the_ego_motion_unknown():
    frames = [replace(frame, points=frame.points.reshape(-1, 208, 3)[10], pose=None) for frame in warm_up_frames(2)]
    flow = create_estimator("geometric", WARM_UP_CAMERA).estimate(frames)
    assert flow.problems == (problems.NO_EGO_MOTION,) and np.isnan(flow.ego_motion).all()


def test_the_caller_may_reuse_its_buffers(pair):
    estimator, image, points = create_estimator("geometric", CAMERA), pair[0].image.copy(), pair[0].points.copy()
    estimator.step(replace(pair[0], image=image, points=points))
    image[:], points[:] = 0, 0
    np.testing.assert_array_equal(estimator.step(pair[1]).displacement, geometric(*pair).displacement)


def test_standing_still():
    flow = geometric(*(render(street(), index, speed=0) for index in (0, 1)))
    assert not flow.moving.any() and known_share(flow) > 0.98
    assert np.nanmax(np.abs(flow.displacement)) < 0.01


def test_two_hung_drivers_are_no_standstill(pair):
    flow = geometric(pair[0], replace(pair[0], stamp_ns=10**8))
    assert {*flow.problems} == {camera_scene.FROZEN_IMAGE, repeats.FROZEN_LIDAR}
    assert np.isnan(flow.ego_motion).all() and known_share(flow) == 0


def test_with_a_black_image_the_lidar_goes_on(pair):
    flow = geometric(pair[0], replace(pair[1], image=np.zeros_like(pair[1].image)))
    assert camera_scene.BLANK_IMAGE in flow.problems and np.isnan(flow.optical_flow).all()
    assert flow.ego_motion[2, 3] == pytest.approx(-0.8, abs=0.02)


def test_a_frozen_camera_is_not_taken_for_standing_still():
    parked = [Board((-8, -3, 15), (9, 1.6, 15))]
    first, second = (render(street() + parked, index) for index in (0, 1))
    flow = geometric(first, replace(second, image=first.image))
    assert camera_scene.FROZEN_IMAGE in flow.problems and np.isnan(flow.optical_flow).all()
    assert flow.ego_motion[2, 3] == pytest.approx(-0.8, abs=0.02)


def test_a_lidar_without_noise_may_repeat_itself_at_a_standstill_or_along_a_wall():
    first, second = (render(street(), index, speed=0) for index in (0, 1))
    assert geometric(first, replace(second, points=first.points)).problems == ()
    first, second = (render([Board((-50, -20, 10), (50, 20, 10), (3, 0, 0))], index, speed=0) for index in (0, 1))
    assert geometric(first, replace(second, points=first.points)).ego_motion[0, 3] == pytest.approx(0.3, abs=0.02)


def test_in_a_bare_tunnel_the_covariance_says_what_is_open():
    tunnel = [*street(contrast=0, end=4000), Board((-3, -3, 3000), (3, 1, 3000))]
    first, second = (render(tunnel, index) for index in (0, 1))
    for frame in (first, second):
        frame.image[:, 300:310] = 255  # a strip light along the tunnel: contrast, but nothing to count metres by
    flow = geometric(first, second)
    assert flow.problems == (priors.OPEN_DIRECTION,)
    assert abs(flow.ego_motion[2, 3] + 0.8) < flow.ego_covariance[2, 2] ** 0.5 and not flow.moving.any()


def test_an_empty_sweep_still_gives_optical_flow(pair):
    flow = geometric(replace(pair[0], points=np.zeros((0, 3))), pair[1])
    assert flow.problems == (camera_scene.NO_POINTS, problems.NO_EGO_MOTION)
    assert len(flow.velocity) == 0 and np.isnan(flow.ego_motion).all()
    assert np.median(np.abs(flow.optical_flow - geometric(*pair).optical_flow)) < 1


def test_without_the_next_sweep_only_movers_are_unknown(pair):
    flow = geometric(pair[0], replace(pair[1], points=np.zeros((0, 3))))
    np.testing.assert_allclose(flow.ego_motion[:3, 3], (0, 0, -0.8), atol=0.02)
    assert np.isnan(flow.displacement[on(CROSSING, flow.points)]).mean() > 0.9 and known_share(flow) > 0.6


@pytest.mark.parametrize("count", [1, 19, 21, 60, 400])
def test_tiny_sweeps_give_a_right_answer_or_none(pair, count):
    random = np.random.default_rng(count)
    flow = geometric(*(replace(frame, points=random.permutation(frame.points)[:count]) for frame in pair))
    assert flow.problems or abs(flow.ego_motion[2, 3] + 0.8) < 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": np.zeros((10, 10, 3), np.uint8)}, "shape"),
        ({"image": np.zeros((188, 620, 3), np.float32)}, "uint8"),
        ({"points": None}, "needs points"),
        ({"points": np.zeros((5, 2))}, r"\(N, 3\)"),
        ({"point_times": np.zeros(5)}, "point_times"),
        ({"point_times": 1.7e9}, "point_times"),
        ({"stamp_ns": 0}, "stamp"),
        ({"stamp_ns": 100_000}, "nanoseconds"),
    ],
)
def test_a_bad_frame_is_refused_and_loses_nothing(pair, change, message):
    estimator = create_estimator("geometric", CAMERA)
    estimator.step(pair[0])
    with pytest.raises(SceneFlowError, match=message):
        estimator.step(replace(pair[1], **change))
    assert estimator.step(pair[1]).dt == 0.1


def test_points_behind_a_nearer_surface_are_hidden(pair):
    behind = CAMERA.lift(np.array([[245.0, 110.0], [450.0, 60.0]]), np.array([30.0, 5.0])).astype(np.float32)
    visible = visible_to_camera(CAMERA, np.vstack([behind, pair[0].points]))
    assert visible[:2].tolist() == [False, True]
    assert visible[2:].mean() > 0.99


def test_simulated_drives():
    errors, found, truly = [], [], []
    for seed, beams in [(901, 64), (902, 64), (903, 32), (904, 64)]:
        drive = Drive(seed, Rig(beams=beams))
        frame, truth = drive.frame(20), drive.truth(20)
        flow = geometric(frame, drive.frame(21), drive.camera)
        errors.append(np.linalg.norm(np.nan_to_num(flow.velocity) - truth.velocity, axis=1) * flow.dt)
        found.append(flow.moving)
        truly.append(truth.moving)
    errors, found, truly = map(np.concatenate, (errors, found, truly))
    assert errors[truly].mean() <= 0.10
    assert 2 * np.sum(found & truly) / (found.sum() + truly.sum()) >= 0.85


def test_a_creeping_thing_is_static_but_keeps_its_optical_flow():
    near = Board((-1, -0.5, 2.5), (1, 0.5, 2.5), velocity=(0.35, 0, 0), texels_per_metre=200)
    flow = geometric(*(render([*street(), near], index, speed=0) for index in (0, 1)))
    assert not flow.moving.any()
    np.testing.assert_allclose(np.median(flow.optical_flow[30:140, 200:400], (0, 1)), (360 * 0.035 / 2.5, 0), atol=0.3)


def test_a_vehicle_keeps_its_flow_where_both_sensors_look_through_its_window():
    sides = [((-4, 0.6), (0, 1.4)), ((-4, -0.3), (0, -0.1)), ((-4, -0.1), (-3.4, 0.6)), ((-0.6, -0.1), (0, 0.6))]
    van = [Board((*low, 12), (*high, 12), velocity=(6, 0, 0)) for low, high in sides]
    flow = geometric(*(render([*street(), *van], index) for index in (0, 1)))
    window = np.s_[86:102, 210:280]
    pixels = CAMERA.pixel_grid()[window]
    expected = CAMERA.project(CAMERA.lift(pixels, np.full(pixels.shape[:2], 12.0)) + np.array([0.6, 0, -0.8])) - pixels
    assert np.mean(np.linalg.norm(flow.optical_flow[window] - expected, axis=-1) < 1) > 0.95
    assert (flow.moving_mask[window] == MOVING).mean() > 0.95


def test_what_hangs_above_the_top_beam_gets_its_own_depth_from_the_images():
    sign = Board((2, -2.5, 12), (6, -1, 12))
    frames = [render([*street()[:2], Board((-50, -20, 20), (50, 1.6, 20)), sign], index) for index in (0, 1)]
    flow = geometric(
        *(replace(frame, points=frame.points[CAMERA.project(frame.points)[:, 1] > 80]) for frame in frames)
    )
    for part, depth in (np.s_[20:46, 376:474], 12.0), (np.s_[10:60, 200:340], 20.0):
        pixels = CAMERA.pixel_grid()[part]
        expected = (pixels - (CAMERA.cx, CAMERA.cy)) * 0.8 / (depth - 0.8)
        assert np.mean(np.linalg.norm(flow.optical_flow[part] - expected, axis=-1) < 1) > 0.9


def test_a_blank_sky_has_the_rotations_flow():
    frames = [render([*street()[:3], Board((-50, -2, 60), (50, 1.6, 60))], index) for index in (0, 1)]
    for frame in frames:
        frame.image[:70, 275:345] = 170, 190, 220
    above_beams = [replace(frame, points=frame.points[CAMERA.project(frame.points)[:, 1] > 76]) for frame in frames]
    assert np.abs(geometric(*above_beams).optical_flow[:40, 285:335]).max() < 0.3


@pytest.mark.parametrize("stamps_tell_it", [True, False])
def test_a_movers_outline_is_where_it_was_for_the_image(stamps_tell_it):
    boards = [*street(), replace(CROSSING, velocity=(12, 0, 0))]
    frames = [render(boards, index, speed=0) for index in (0, 1)]
    sweeps = [render(boards, index - 0.5 * stamps_tell_it, speed=0).points for index in (0, 1)]
    flow = geometric(*(replace(frames[i], points=sweeps[i], point_times=-0.05) for i in (0, 1)))
    columns = np.flatnonzero(flow.moving_mask[110] == MOVING)
    np.testing.assert_allclose(columns[[0, -1]], (185, 305), atol=7)  # the sweep has it 18 pixels further left


def test_a_jolt_between_a_sweep_and_its_image_is_no_contradiction():
    frames = [render(street(), index) for index in range(3)]
    frames[2] = replace(frames[2], image=np.roll(frames[2].image, 14, 0))
    estimator = create_estimator("geometric", CAMERA, coverage="sweep", auto_calibrate=False)
    behind = [
        replace(frame, points=np.vstack([frame.points, frame.points * (1, 1, -1) - (0, 0, 1.6 * i)]))
        for i, frame in enumerate(frames)
    ]
    flow = [estimator.step(frame) for frame in behind][-1]
    assert flow.problems == () and flow.optical_flow[86, 305, 1] == pytest.approx(14, abs=1)

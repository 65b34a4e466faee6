"""The sweep as the spine, with zero to six cameras, odometry and networks, on the simulator."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
from support.boards import CAMERA, Board, geometric, render, street

import sceneflow_perception as sf
from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN
from sceneflow_perception.geometry import rigid
from sceneflow_perception.simulation import BODY, Drive, Indoor, Rig
from sceneflow_perception.simulation.rig import scaled_camera
from sceneflow_perception.stages import FlowSource, Proposal

SMALL = Rig(scaled_camera(480, 160), columns=900)
INDICES = range(10, 16)
LAST = INDICES[-2]
"""The reference frame of the last result."""


@cache
def drive(seed=14, **rig):
    return Drive(seed, replace(SMALL, **rig))


@cache
def frames(of, sensor=None):
    extrinsics = None if sensor else of.rig.lidar_to("front")
    return [replace(of.frame(index, sensor), pose=None, lidar_to_camera=extrinsics) for index in INDICES]


@cache
def truth(of=None, sensor=None):
    return (of or drive()).truth(LAST, "sweep", sensor)


def results(given, name="geometric", camera=SMALL.camera, **options):
    estimator = sf.create_estimator(name, camera, **({"coverage": "sweep"} if camera else {}) | options)
    return [estimator.step(frame) for frame in given][1:]


@cache
def usual():
    return results(frames(drive()))[-1]


def error(flow, expected, among=True):
    """On the movers within 40 m, as a share of their speed."""
    velocity = expected.velocity[flow.indices]
    speed = np.linalg.norm(velocity, axis=1)
    rows = (speed > 0.8) & (np.linalg.norm(flow.points, axis=1) < 40) & among
    assert rows.sum() > 100
    return np.linalg.norm(np.nan_to_num(flow.velocity[rows]) - velocity[rows], axis=1).sum() / speed[rows].sum()


def codes(flow):
    return {problem.code for problem in flow.problems}


def chi_square(flow, motion):
    step = np.subtract(*(np.append(each[:3, 3], rigid.rotation_vector(each)) for each in (flow.ego_motion, motion)))
    return step @ np.linalg.solve(flow.ego_covariance, step)


def test_the_lidar_alone_finds_the_movers_behind_too():
    given = [replace(frame, points=np.c_[frame.points, frame.points[:, 0]]) for frame in frames(drive(), "lidar")]
    flow, expected = results(given, "geometric-lidar", None)[-1], truth(None, "lidar")
    assert flow.optical_flow is None and flow.moving_mask is None and flow.problems == ()
    np.testing.assert_array_equal(flow.points, given[-2].points[flow.indices, :3])
    np.testing.assert_allclose(flow.ego_motion, expected.ego_motion, atol=0.01)
    assert error(flow, expected) < 0.1 and error(flow, expected, flow.points[:, 0] < 0) < 0.15
    assert flow.moving[~expected.moving[flow.indices]].mean() < 0.005
    assert {each.id for each in flow.objects} >= {*flow.object_id} - {0} and (
        flow.object_id[flow.moving] > 0
    ).mean() > 0.98


def test_the_cameras_coverage_is_a_part_of_the_sweeps():
    whole, part = usual(), results(frames(drive()), coverage="camera")[-1]
    rows = np.flatnonzero(SMALL.camera.sees(whole.points))
    assert 0.1 < len(rows) / len(whole.points) < 0.3 and error(whole, truth()) < 0.1
    np.testing.assert_array_equal(part.indices, whole.indices[rows])
    np.testing.assert_allclose(part.displacement, whole.displacement[rows], atol=1e-5)


def test_the_mask_shows_the_movers_of_the_cloud():
    flow = usual()
    seen = SMALL.camera.sees(flow.points)
    columns, rows = np.rint(SMALL.camera.project(flow.points[seen])).astype(int).T
    assert np.mean((flow.moving_mask[rows, columns] == MOVING) == flow.moving[seen]) > 0.95


@pytest.mark.parametrize("image", [None, np.zeros((160, 480, 3), np.uint8)], ids=["dead", "dark"])
def test_without_images_the_lidar_goes_on(image):
    flow = results([replace(frame, image=image) for frame in frames(drive())])[-1]
    assert error(flow, truth()) < error(usual(), truth()) + 0.03
    assert flow.optical_flow is None if image is None else np.isnan(flow.optical_flow).all()


@pytest.mark.parametrize("told", [True, False])
def test_an_upside_down_camera_moves_no_road(told):
    half_turn, camera = np.diag([-1.0, -1, 1, 1]), SMALL.camera
    camera = replace(camera, cx=camera.width - 1 - camera.cx, cy=camera.height - 1 - camera.cy)
    turned = [
        sf.Frame(each.stamp_ns, each.image[::-1, ::-1], rigid.apply(half_turn, each.points)) for each in frames(drive())
    ]
    flow = results(turned, camera=camera, lidar_to_camera=half_turn @ SMALL.lidar_to("front") if told else None)[-1]
    assert np.mean(flow.moving == usual().moving) > 0.99
    assert np.mean(flow.moving_mask[::-1, ::-1] == usual().moving_mask) > 0.95


def test_a_camera_that_contradicts_the_sweeps_loses_with_a_warning():
    given = frames(drive())
    flow = results([replace(frame, image=other.image) for frame, other in zip(given, given[::-1], strict=True)])[-1]
    assert codes(flow) == {"wrong_calibration"} and error(flow, truth()) < error(usual(), truth()) + 0.03


def test_wrong_odometry_loses_with_a_warning():
    flow = results([replace(frame, pose=np.eye(4)) for frame in frames(drive())])[-1]
    assert codes(flow) == {"wrong_odometry"}
    np.testing.assert_allclose(flow.ego_motion, truth().ego_motion, atol=0.01)


def test_odometry_that_failed_does_not_stand_in_for_an_empty_sweep():
    given = [replace(frame, pose=np.eye(4)) for frame in frames(drive(), "lidar")]
    given[-1] = given[-1].without_points()
    flow = results(given, "geometric-lidar", None)[-1]
    assert np.isnan(flow.ego_motion).all() and "wrong_odometry" in codes(flow)


@pytest.mark.parametrize("sweep_time", [0, 0.1])
@pytest.mark.parametrize("both", [False, True])
def test_a_hang_gives_no_wrong_speed_while_it_lasts_or_when_it_ends(sweep_time, both):
    given = [*frames(drive(sweep_time=sweep_time, sweep_start=-sweep_time / 2))]
    hung = {"points": given[1].points, "point_times": given[1].point_times} | (
        {"image": given[1].image} if both else {}
    )
    given[2:4] = (replace(frame, **hung) for frame in given[2:4])
    first, *during, last = results(given)
    assert all(np.isnan(flow.ego_motion).all() and "frozen_lidar" in codes(flow) for flow in during)
    for flow in (first, last):
        assert flow.ego_motion[2, 3] == pytest.approx(truth().ego_motion[2, 3], abs=0.02)


def test_a_further_camera_gets_its_own_flow_and_costs_no_accuracy():
    rig, estimator = drive(cameras=2), sf.create_estimator("geometric", SMALL.camera, coverage="sweep")
    estimator.set_camera(SMALL.camera, "back")
    for index, frame in zip(INDICES, frames(drive()), strict=True):
        back = sf.CameraImage(frame.stamp_ns, rig.image(index, "back"), rig.rig.lidar_to("back"))
        flow = estimator.step(replace(frame, other_images={"back": back}))
    (seen,) = flow.image_flows
    assert (seen.name, seen.stamp_ns) == ("back", flow.stamp_ns)
    assert np.median(np.linalg.norm(seen.optical_flow - rig.truth(LAST, sensor="back").optical_flow, axis=-1)) < 0.3
    assert error(flow, truth()) < error(usual(), truth()) + 0.005


def test_a_slow_cameras_flow_comes_with_its_next_image():
    given = [frame if number % 2 else replace(frame, image=None) for number, frame in enumerate(frames(drive()))]
    flows = results(given)
    assert [len(flow.image_flows) for flow in flows] == [0, 0, 1, 0, 1]
    assert all(flow.optical_flow is None and flow.dt == 0.1 for flow in flows)
    late = flows[-1].image_flows[0]
    assert (late.name, late.stamp_ns, late.dt) == ("", given[-3].stamp_ns, 0.2)
    assert np.median(np.abs(late.optical_flow)) == pytest.approx(2 * np.median(np.abs(usual().optical_flow)), rel=0.2)


@pytest.mark.parametrize("sweep_time", [0, 0.1])
def test_a_faster_camera_does_not_change_the_speeds(sweep_time):
    timed, given = drive(sweep_time=sweep_time, sweep_start=-sweep_time / 2), []
    for index, frame in zip(INDICES, frames(timed), strict=True):
        at = index + index % 2 / 3  # 15 Hz against 10 Hz
        times = (index - at) / 10 + (frame.point_times if sweep_time else 0)
        given.append(replace(frame, stamp_ns=timed.stamp_ns(at), image=timed.image(at), point_times=times))
    flow = results(given)[-1]
    assert flow.dt == pytest.approx(0.4 / 3) and error(flow, truth(timed)) < error(usual(), truth()) + 0.04


def test_true_flow_as_the_proposal_improves_limbs_and_outlines_and_noise_changes_little():
    hall = Drive(4, scene="indoor")
    given, truths = frames(hall), {hall.stamp_ns(index): hall.truth(index) for index in INDICES[:-1]}

    class Source(FlowSource):
        def propose(self, window, ego_motion):
            true = truths[window[0].frame.stamp_ns]
            noisy = (np.random.default_rng(0).normal(0, 5, true.optical_flow.shape), 5 * true.displacement[::-1] + 0.2)
            flow, displacement = (true.optical_flow, true.displacement) if self.right else noisy
            return Proposal(flow.astype(np.float32), true.points, displacement)

    def errors(right):
        estimator = sf.create_estimator("geometric", hall.camera)
        if right is not None:
            source = estimator.cameras[""].source = Source(hall.camera, estimator.options, None)
            source.right = right
        flow = [estimator.step(frame) for frame in given][-1]
        in_image = np.linalg.norm(flow.optical_flow - truths[flow.stamp_ns].optical_flow, axis=-1)
        return np.array([error(flow, truth(hall)), in_image.mean()])

    plain = errors(None)
    assert (errors(True) < 0.6 * plain).all() and (errors(False) < 1.1 * plain).all()


@pytest.mark.parametrize("standing", [True, False])
def test_in_a_bare_corridor_walkers_are_not_the_world_and_odometry_settles_it(standing):
    scene = Indoor(plain_walls=True, hall=False, standing=standing, **({"people": "one"} if standing else {}))
    corridor = Drive(1, scene=scene)
    expected = truth(corridor)
    for flow in results(frames(corridor), camera=corridor.camera):
        assert codes(flow) == {"open_direction"} and chi_square(flow, expected.ego_motion) < 16
    posed = [replace(frame, pose=corridor.pose(index)) for index, frame in zip(INDICES, frames(corridor), strict=True)]
    flow = results(posed, camera=corridor.camera)[-1]
    np.testing.assert_allclose(flow.ego_motion, expected.ego_motion, atol=0.005)
    assert flow.problems == () and flow.moving[expected.moving[flow.indices]].mean() > 0.7


def test_the_robots_body_is_recognised_or_given():
    car = drive(body="car")
    own = car.sweep(LAST).instance == BODY
    flow = results(frames(car, "lidar"), "geometric-lidar", None)[-1]
    assert own.sum() > 100 and np.isnan(flow.velocity[own[flow.indices]]).mean() > 0.95
    points = frames(car, "lidar")[-2].points[own]
    box = np.array([points.max(0) + 0.1, points.min(0) - 0.1])
    for given in (box, " ".join(map(str, box.ravel()))):
        (first,) = results(frames(car, "lidar")[-2:], "geometric-lidar", None, body_box=given)
        assert not own[first.indices].any()


def test_a_bonnet_is_learned_or_given(tmp_path):
    bonnet = np.zeros((CAMERA.height, CAMERA.width), bool)
    bonnet[-35:, 100:500] = True
    given = [render(street(), index) for index in range(6)]
    paint = given[0].image[40:75, 100:500].copy()
    for frame in given:
        frame.image[-35:, 100:500] = paint
    cv2.imwrite(str(tmp_path / "mask.png"), bonnet * np.uint8(255))
    learned, masked = (
        results(given, camera=CAMERA)[-1],
        results(given[:2], camera=CAMERA, body_mask=tmp_path / "mask.png")[0],
    )
    for flow in (learned, masked):
        unknown = np.isnan(flow.optical_flow[..., 0])
        assert unknown[bonnet].mean() > 0.9 and unknown[~bonnet].mean() < 0.05
        assert (flow.moving_mask[unknown] == UNKNOWN).all() and not flow.moving.any()
        assert flow.ego_motion[2, 3] == pytest.approx(-0.8, abs=0.02)


def test_a_saturated_sky_has_the_rotations_flow():
    first, second = (render([*street()[:3], Board((-50, -2, 60), (50, 1.6, 60))], index) for index in (0, 1))
    sky = np.s_[:40, 285:335]
    first.image[sky] = second.image[sky] = 255
    flow = geometric(first, second)
    middle = np.s_[4:30, 300:315]
    assert np.abs(flow.optical_flow[middle]).max() < 0.2 and (flow.moving_mask[middle] == STATIC).all()


def test_moving_speed_says_what_moves():
    creeping = Board((-1, -0.2, 5), (1, 1.2, 5), velocity=(0, 0, 0.35), texels_per_metre=100)
    parked = Board((-8, -3, 9), (-3, 1.6, 9)), Board((3, -3, 8), (9, 1.6, 8))
    given = [render([*street(), *parked, creeping], index, speed=0) for index in range(9)]
    slow, usual_speed = (results(given, camera=CAMERA, moving_speed=speed)[-1] for speed in (0.2, 0.5))
    assert not usual_speed.moving.any()
    np.testing.assert_allclose(np.median(slow.velocity[slow.moving], 0), creeping.velocity, atol=0.05)


def test_a_window_on_its_own_neither_uses_nor_leaves_a_memory():
    estimator, given = sf.create_estimator("geometric-lidar"), frames(drive(), "lidar")
    fresh = estimator.estimate(given[-2:])
    for frame in given[:-1]:
        estimator.step(frame)
    np.testing.assert_array_equal(estimator.estimate(given[-2:]).displacement, fresh.displacement)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"body_box": "1 2 3"}, "six numbers"),
        ({"body_mask": np.zeros((2, 2))}, "480x160"),
        ({"body_mask": "no such file.png"}, "no such file"),
        ({"lidar_to_camera": 2 * np.eye(4)}, "rigid"),
        ({"moving_speed": 0.1}, "between 0.2"),
        ({"coverage": "all"}, "sweep, camera"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(sf.SceneFlowError, match=message):
        sf.create_estimator("geometric", SMALL.camera, **options)


def test_a_bad_up_is_refused_and_loses_nothing():
    estimator, (first, second) = sf.create_estimator("geometric-lidar"), frames(drive(), "lidar")[:2]
    estimator.step(first)
    with pytest.raises(sf.SceneFlowError, match="direction"):
        estimator.step(replace(second, up=np.zeros(3)))
    assert estimator.step(second).problems == ()

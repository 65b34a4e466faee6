import numpy as np
import pytest
from support.boxes import Box, World, car, corridor, person, scattered, spinning, street

from sceneflow_perception import sweep
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN

TIMES = np.arange(5) / 10
INDOORS = {"height": 0.6, "rays": spinning(16, 900, -15, 15)}


def odometry(motion):
    return [(motion, np.diag([0.005] * 3 + [0.002] * 3) ** 2)]


@pytest.mark.parametrize(("speed", "yaw_rate", "dt"), [(0, 0, 0.1), (35, 0.1, 0.1), (35, 0.1, 0.5), (5, 1.2, 0.2)])
def test_the_first_pair_needs_no_prediction(speed, yaw_rate, dt):
    (result,) = World(street(), speed, yaw_rate).run([0, dt])
    assert result.ego.open_directions == 0
    assert np.abs(result.ego_error[:3]).max() < 0.01
    assert np.abs(result.ego_error[3:]).max() < 0.001


def test_a_wrong_prior_is_overruled():
    world = World(street(), 20)
    scans = [sweep.prepare(i * 10**8, world.see(i / 10)[0]) for i in range(2)]
    ego = sweep.ego_motion(*scans, sweep.Memory(), [(np.eye(4), 1e-4 * np.eye(6))])
    assert ego.motion[0, 3] == pytest.approx(-2, abs=0.01)


def test_trucks_on_both_sides_do_not_drag_it():
    trucks = [Box((0, 2.6), (16, 2.5, 3.5), (4.8, 0), 0.4), Box((2, -2.8), (12, 2.5, 3.5), (2.4, 0), 0.4)]
    for result in World(trucks + street(), 2.4).run(TIMES):
        assert abs(result.ego_error[0]) < 0.02


@pytest.mark.parametrize("aside", [0.2, 0.7])
def test_a_walker_in_a_bare_corridor_leaves_its_axis_open(aside):
    for result in World([person((5, aside), (-1.2, 0)), *corridor()], **INDOORS).run(TIMES):
        sigmas = np.sqrt(np.diag(result.ego.covariance))
        assert result.ego.open_directions == 1
        assert sigmas[0] > 0.5 and sigmas[1] < 0.05
        assert abs(result.ego_error[0]) < 0.01
        assert result.share(0, UNKNOWN) > 0.5


def test_odometry_fills_the_axis_of_a_corridor():
    for result in World([person((6, 0.2), (-1.2, 0)), *corridor()], 1, **INDOORS).run(TIMES, priors=odometry):
        assert result.ego.rejected_priors == ()
        assert abs(result.ego_error[0]) < 0.005 and result.ego.covariance[0, 0] < 0.01**2
        assert result.share(0, MOVING) > 0.8 and result.share(1, STATIC) > 0.9
        assert result.false_points < 15, "the beams' lines across the ceiling keep pace with the robot"


def test_the_end_of_a_corridor_fixes_its_axis():
    for result in World([Box((8, 0), (1, 3, 3)), *corridor()], 1, **INDOORS).run(TIMES):
        assert result.ego.open_directions == 0 and abs(result.ego_error[0]) < 0.01


def test_a_field_leaves_three_directions_open():
    (result,) = World([], 5).run([0, 0.1])
    assert result.ego.open_directions == 3 and result.chi_squared < 12.6


def test_priors_that_contradict_the_sweeps_lose():
    def priors(motion):
        return odometry(np.eye(4)) + odometry(motion) + odometry(np.full((4, 4), np.nan))

    (result,) = World(street(), 8).run([0, 0.1], priors=priors)
    assert result.ego.rejected_priors == (0, 2)
    assert abs(result.ego_error[0]) < 0.005


def test_odometry_is_not_overruled_by_a_view_of_nothing_but_traffic():
    jam = [Box((9, -3), (10, 2.5, 3.5), (2, 0), 0.4), car((9, 0.3), (2, 0)), car((14, 3.5), (2, 0))]
    for result in World(jam, 2.4).run(TIMES, priors=odometry):
        assert result.ego.rejected_priors == () and abs(result.ego_error[0]) < 0.01
        assert result.share(1, MOVING) > 0.8


def test_slipping_wheels_are_overruled_by_a_room():
    walls = [Box((side * 3.5, 0), (1, 3, 3)) for side in (-1, 1)]
    for result in World(walls + corridor(), 1, **INDOORS).run(TIMES[:3], priors=lambda _: odometry(np.eye(4))):
        assert result.ego.rejected_priors == (0,) and abs(result.ego_error[0]) < 0.01


def test_the_covariance_matches_the_errors():
    worlds = [World(street(seed), 4 * seed, 0.1, rays=spinning(16 * seed, 600), seed=seed) for seed in (1, 2, 3)]
    worlds += [World(corridor(), 1, 0.05, 0.6), World(corridor(), 1, 0, 0.6, scattered())]
    chi_squared = np.array([result.chi_squared for world in worlds for result in world.run(np.arange(7) / 10)])
    assert np.mean(chi_squared < 12.6) >= 0.9
    assert chi_squared.mean() > 1.5


def test_sweeps_of_different_places_give_no_motion():
    here, there = World(street()).see(0)[0], World(corridor(6), height=0.6).see(0)[0]
    assert not sweep.ego_motion(sweep.prepare(0, here), sweep.prepare(10**8, there), sweep.Memory()).known


def test_sweeps_out_of_order_are_refused():
    first, second = (sweep.prepare(0, World([]).see(time)[0]) for time in (0, 0.1))
    with pytest.raises(SceneFlowError, match="in order of time"):
        sweep.ego_motion(first, second, sweep.Memory())


def test_a_sparse_lidar_on_level_ground_does_not_seem_to_pitch():
    results = World(street(), 9, rays=spinning(16, 1800, -15, 15)).run(np.arange(9) / 10)
    assert abs(np.mean([result.ego_error[4] for result in results])) < 8e-5

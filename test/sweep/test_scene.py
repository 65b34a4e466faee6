import numpy as np
import pytest
from support.boxes import Box, World, car, corridor, person, scattered, spinning, street

from sceneflow_perception import sweep
from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN
from sceneflow_perception.geometry import rigid
from sceneflow_perception.simulation import Drive, Rig

TIMES = np.arange(5) / 10
TRAFFIC = [car((16, 3.5), (-12, 0)), car((-10, 0), (9, 0)), person((14, -6), (-1.2, 0)), car((2, -6)), *street()]


def snow(points):
    random, points = np.random.default_rng(len(points)), points.copy()
    flakes = random.random(len(points)) < 0.03
    ranges = np.linalg.norm(points[flakes], axis=1, keepdims=True)
    points[flakes] *= np.minimum((1 + random.gamma(2, 2, ranges.shape)) / ranges, 0.9)
    return points


@pytest.mark.parametrize(
    ("sensor", "run"),
    [
        pytest.param({}, {}, id="32 beams"),
        pytest.param({"rays": spinning(16, 1800, -15, 15)}, {}, id="16 beams"),
        pytest.param({"rays": scattered()}, {}, id="no pattern"),
        pytest.param({"rays": spinning(33, 901), "origins": ((0.8, 0.5, 0), (-0.8, -0.5, 0.2))}, {}, id="merged"),
        pytest.param({"roll": np.pi, "rays": spinning(low=-10, high=22)}, {"up": (0, 0, -1)}, id="upside down"),
        pytest.param({"roll": 0.3}, {}, id="tilted, unknown to TF"),
        pytest.param({}, {"spoil": snow}, id="snow"),
        pytest.param({}, {"times": [0, 0.05, 0.15, 0.2, 0.7]}, id="skipped sweeps"),
    ],
)
def test_movers_all_around_get_their_velocities(sensor, run):
    result = World(TRAFFIC, 8, **sensor).run(**{"times": TIMES} | run)[-1]
    assert min(result.share(box, MOVING) for box in range(3)) > 0.7
    assert result.error(0, 1) < 1.0 and result.error(2) < 0.35
    assert result.share(3, STATIC) > 0.9 and result.false_points < 15


def test_an_object_has_its_points_and_their_velocity():
    result = World(TRAFFIC, 8, 0.2).run(TIMES)[-1]
    number = np.bincount(result.scene.labels[result.hits == 0] + 1).argmax() - 1
    found = result.scene.objects[number]
    assert np.array_equal(found.rows, np.flatnonzero(result.scene.labels == number))
    velocity = result.velocities[result.hits == 0][0]
    assert np.abs(found.velocity - velocity).max() < 0.5
    error = found.velocity - velocity
    assert error @ np.linalg.solve(found.velocity_covariance, error) < 11.3
    assert np.trace(found.velocity_covariance[:2, :2]) < 0.5**2


def test_the_last_second_shows_what_creeps():
    world, times = World([person((5, 2), (0.3, 0)), person((5, -2), (0, 0)), *street()]), np.arange(10) / 10
    first, *_, last = world.run(times, moving_speed=0.2)
    assert first.share(0, STATIC) < 0.2
    assert last.share(0, MOVING) > 0.8 and last.error(0) < 0.1 and last.share(1, STATIC) > 0.9
    assert world.run(times)[-1].share(0, STATIC) > 0.9


def test_walkers_who_pass_each_other_keep_their_velocities():
    world = World([person((6, 0), (-1.2, 0)), person((5, 0.75), (1.2, 0)), *street()])
    for result in world.run(np.arange(8) / 10):
        assert result.error(0) < 0.3 and result.error(1) < 0.3


def test_a_walker_does_not_take_the_wall_along():
    world = World([person((5, 0.7), (-1.2, 0)), Box((-6, 0), (1, 3, 3)), *corridor()], height=0.6)
    for result in world.run(np.arange(7) / 10)[2:]:
        assert result.share(0, MOVING) > 0.7 and result.share(2, STATIC) > 0.9


def test_the_first_result_calls_no_walker_by_a_wall_or_creeping_car_static():
    wall = Box((12, 5), (14, 1, 4))
    (result,) = World([person((9, 3.95), (-0.9, 0)), car((10, -3), (0.8, 0)), car((-9, 3)), wall, *street()]).run(
        TIMES[:2]
    )
    assert result.share(0, STATIC) < 0.3 and result.share(1, STATIC) < 0.3
    assert result.share(2, STATIC) > 0.9 and result.share(3, STATIC) > 0.9


@pytest.mark.parametrize(("lift", "static"), [(0.7, False), (0, True)], ids=["lorry", "wall"])
def test_a_side_whose_ends_are_out_of_view_is_only_static_if_it_stands_on_the_ground(lift, static):
    side = Box((0, 5), (18, 2.5, 3), (2 * lift, 0), lift)
    results = World([side, *street()]).run(
        TIMES,
        spoil=lambda points: points * (np.abs(points[:, 1:2]) > np.abs(points[:, :1])),
        priors=lambda motion: [(motion, np.eye(6) * 1e-5)],  # as little in view fixes the motion along the side
    )
    assert results[-1].share(0, STATIC) > 0.5 if static else results[-1].share(0, STATIC) < 0.05


def test_what_appears_for_one_sweep_is_unknown():
    world, memory = World(street()), sweep.Memory()
    points, hits = World([car((8, 0)), *street()]).see(0)
    scans = sweep.prepare(0, points), sweep.prepare(10**8, world.see(0.1)[0])
    scene = sweep.rigid_scene(*scans, sweep.ego_motion(*scans, memory), memory)
    assert np.mean(scene.verdicts[hits == 0] == UNKNOWN) > 0.85
    assert np.array_equal(np.isnan(scene.velocities[:, 0]), scene.verdicts == UNKNOWN)


def test_the_body_is_ignored_but_not_a_walker_who_keeps_pace():
    mast, walker = Box((-0.6, 0.3), (0.1, 0.1, 1), (1.4, 0), 1), person((0, -2), (1.4, 0))
    result = World([Box((1.2, 0), (1.2, 1.2, 0.3), (1.4, 0), 1), mast, walker, *street()], 1.4).run(TIMES)[-1]
    assert result.scene.body[np.isin(result.hits, [0, 1])].mean() > 0.95
    assert result.share(0, UNKNOWN) > 0.95 and result.share(2, MOVING) > 0.9


def test_a_random_proposal_costs_nothing_and_a_true_one_helps():
    world, random = World([car((20, 3.5), (-70, 0)), *TRAFFIC[1:]], 8), np.random.default_rng(0)
    alone, guessed, told = (
        world.run(TIMES[:3], proposal=proposal)[-1]
        for proposal in (None, lambda flow: random.normal(0, 1, flow.shape), lambda flow: flow)
    )
    assert np.array_equal(guessed.scene.velocities, alone.scene.velocities, equal_nan=True)
    assert alone.share(0, UNKNOWN) > 0.8, "too fast to search for, but not static"
    assert told.share(0, MOVING) > 0.8


def test_a_proposal_that_the_sweeps_deny_moves_nothing():
    world = World(TRAFFIC, 8)
    parked = iter(world.see(time)[1] == 3 for time in TIMES)
    for result in world.run(TIMES[:3], proposal=lambda flow: flow + np.outer(next(parked), [0.2, 0, 0])):
        assert result.share(3, STATIC) > 0.9


def test_a_true_proposal_gives_limbs_their_own_velocities():
    parts = [((0.3, 0.5, 0.9), 0, 1.3, 0.85), ((0.2, 0.2, 0.85), -0.15, 0.2, 0), ((0.2, 0.2, 0.85), 0.15, 2.4, 0)]
    walker = [Box((5, y), size, (-speed, 0), lift) for size, y, speed, lift in parts]
    alone, told = (World(walker + street()).run(TIMES[:2], proposal=each)[-1] for each in (None, lambda flow: flow))
    assert told.error(1, 2) < 0.4 * alone.error(1, 2)


def test_the_simulated_street():
    drive, memory = Drive(1, Rig(columns=1024)), sweep.Memory()
    scans = [sweep.prepare(drive.stamp_ns(i), drive.sweep(i).points) for i in range(3)]
    for i in range(2):
        ego = sweep.ego_motion(*scans[i : i + 2], memory)
        scene = sweep.rigid_scene(*scans[i : i + 2], ego, memory)
        memory.add(*scans[i : i + 2], ego, scene)
    before, after = (drive.pose(i) @ drive.rig.lidar_to_camera for i in (1, 2))
    assert np.abs(ego.motion - rigid.invert(after) @ before).max() < 0.01
    scenery = drive.sweep(1).instance == 0
    assert np.mean(scene.verdicts[scenery] == STATIC) > 0.97
    assert len(scene.objects) >= 3 and np.mean(scenery[scene.labels >= 0]) < 0.05


def test_a_parked_car_does_not_move_with_someone_who_brushes_past_it():
    world = World([person((3, 3.6), (1.3, 0)), car((5, 5)), *street()], rays=spinning(32, 900, -20, 6))
    for result in world.run(np.arange(7) / 10):
        assert result.share(0, MOVING) > 0.9 and result.share(1, MOVING) == 0


def test_a_corridors_wall_does_not_move_with_someone_who_walks_along_it():
    ends = [Box((x, 0), (1, 3, 3)) for x in (12, -8)]
    world = World([person((4, 0.8), (1.1, 0)), *corridor(), *ends], 0.8, height=0.5, rays=spinning(32, 1024, -22, 22))
    for result in world.run(np.arange(11) / 10):
        on_the_building = (result.scene.verdicts[result.hits > 0] == MOVING).sum()
        assert result.share(0, MOVING) > 0.7 and on_the_building < 0.2 * (result.hits == 0).sum()


@pytest.mark.parametrize("distance", [24, 29, 34])
def test_a_distant_car_that_few_beams_cross_is_not_called_static(distance):
    crossing = Box((distance, -4), (1.8, 4.4, 1.3), (0, 6), 0.2)
    world = World([crossing, *(box for box in street() if box.at[0] < 10)], rays=spinning(16, 1800, -15, 15))
    for result in world.run(np.arange(6) / 10):
        assert result.share(0, STATIC) < 0.2


def test_a_plain_bus_has_a_covariance_that_covers_its_error():
    bus = Box((20, -6), (2.5, 12, 3), (0, 7), 0.3)
    world = World([bus, *(box for box in street() if box.at[0] < 8)], rays=spinning(32, 900, -20, 6))
    found = [result.scene.objects[0] for result in world.run(np.arange(13) / 10) if result.scene.objects]
    sigmas = [abs(each.velocity[1] - 7) / np.sqrt(each.velocity_covariance[1, 1]) for each in found]
    assert len(found) > 9 and np.mean(np.array(sigmas) < 2.5) > 0.8

"""Tracked objects through the public API, from a LiDAR among boxes."""

import numpy as np
import pytest
from support.boxes import Box, World, car, person, spinning, street

import sceneflow_perception as sf
from sceneflow_perception.frames import MOVING
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import BODY_TO_OPTICAL
from sceneflow_perception.simulation import Drive, Rig
from sceneflow_perception.simulation.rig import scaled_camera
from sceneflow_perception.tracking import Detections, Tracker, boxes
from sceneflow_perception.tracking.collision import time_to_collision

HOUSES = street()[2:12]
RAYS = spinning(24, 600, -18, 6)


def watch(things, times, speed=0.0, yaw_rate=0.0, estimator=None, **options):
    """By the time in tenths of a second, the result. `things` are boxes, or give them for a time."""
    estimator, flows = estimator or sf.create_estimator("geometric-lidar", **options), {}
    for tenth in times:
        present = things(tenth / 10) if callable(things) else things
        points, _ = World([*present, *HOUSES], speed, yaw_rate, rays=RAYS).see(tenth / 10)
        if flow := estimator.step(sf.Frame(tenth * 10**8, points=points)):
            flows[flow.stamp_ns // 10**8] = flow
    return flows


def ids(flows):
    return {each.id for flow in flows.values() for each in flow.objects}


def test_an_oncoming_van_is_one_object_whose_box_grows_as_it_passes():
    van = Box((24, 3.5), (5.5, 2, 2.1), (-9, 0), 0.2)
    flows = watch([van], range(22), speed=4, yaw_rate=0.05)
    assert len(ids(flows)) == 1 and all(len(flow.objects) == 1 for flow in flows.values())
    (first,), (last,) = flows[0].objects, flows[20].objects
    to_lidar = rigid.invert(World([], 4, 0.05).pose(2))
    assert first.size[0] < last.size[0] and last.age == pytest.approx(2)
    assert last.size == pytest.approx([5.5, 2, 2.2], abs=0.3)
    assert last.centre == pytest.approx(rigid.apply(to_lidar, np.array([6, 3.5, 1.2])), abs=0.25)
    assert last.velocity == pytest.approx(rigid.rotate(to_lidar, np.array([-9.0, 0, 0])), abs=0.3)
    assert last.yaw == pytest.approx(np.pi - 0.1, abs=0.05) and last.time_to_collision == np.inf
    assert (flows[20].object_id[flows[20].moving] == last.id).all()


def test_two_people_who_pass_each_other_keep_their_ids():
    flows = watch([person((4, 3), (1.3, 0)), person((7, 3.7), (-1.3, 0))], range(24))
    going, coming = (max(flows[4].objects, key=lambda each: sign * each.velocity[0]).id for sign in (1, -1))
    assert ids(flows) == {going, coming}
    for tenth in range(4, 23):
        velocities = {each.id: each.velocity[0] for each in flows[tenth].objects}
        assert velocities == pytest.approx({going: 1.3, coming: -1.3}, abs=0.35)


def test_a_track_survives_a_second_behind_something():
    flows = watch([person((8, -3.3), (0, 1.5)), Box((5, 0), (0.2, 1.25, 2.5))], range(34))
    hidden = [tenth for tenth in range(10, 33) if not flows[tenth].object_id.any()]
    assert len(hidden) >= 10 and flows[32].object_id.any() and len(ids(flows)) == 1
    before, during = (flows[tenth].objects[0] for tenth in (10, hidden[-1]))
    assert during.centre[:2] == pytest.approx([8, -3.3 + 0.15 * hidden[-1]], abs=1)
    assert np.trace(during.velocity_covariance) > 4 * np.trace(before.velocity_covariance)


@pytest.mark.parametrize(("size", "speed", "braking"), [((4.4, 1.8, 1.4), 4.0, 1.5), ((0.35, 0.5, 1.75), 1.4, 0.3)])
def test_a_track_survives_a_stop(size, speed, braking):
    clock = np.arange(70) / 10
    speeds = np.interp(clock, [0.8, 0.8 + braking, 4.8, 4.8 + braking], [speed, 0, 0, speed])
    places = 3 + np.cumsum(speeds) / 10
    flows = watch(lambda time: [Box((places[round(time * 10)], 4), size, lift=0.1)], range(64))
    assert len(ids(flows)) == 1 and all(len(flows[tenth].objects) == 1 for tenth in range(4, 63))
    (waiting,), (leaving,) = flows[44].objects, flows[62].objects
    assert np.linalg.norm(waiting.velocity) < 0.1 and abs(waiting.yaw) < 0.3 and not flows[44].moving.any()
    assert waiting.centre[:2] == pytest.approx([places[44], 4], abs=0.3)
    assert leaving.velocity[0] == pytest.approx(speeds[62], abs=0.5)


@pytest.mark.parametrize(("start", "heading"), [((3, 4.5), (1, 0)), ((5, 2.85), (0, 1))], ids=["beside", "against"])
def test_someone_who_stops_at_a_wall_stays_listed(start, heading):
    ways = np.cumsum(np.interp(np.arange(42), [12, 15], [0.13, 0]))
    places, wall = start + np.outer(ways, heading), Box((5, 5.5), (12, 1, 2.5))
    flows = watch(lambda time: [person(places[round(time * 10)], (0, 0)), wall], range(42))
    (waiting,) = flows[40].objects
    assert waiting.id == flows[8].objects[0].id and np.linalg.norm(waiting.velocity) < 0.1
    assert waiting.centre[:2] == pytest.approx(places[40], abs=0.3) and max(waiting.size[:2]) < 0.9


def test_the_cars_of_a_queue_keep_their_ids_and_sizes_as_they_stop():
    clock = np.arange(34) / 10
    places = np.cumsum(np.interp(clock, [1, 2.5], [3, 0])) / 10
    flows = watch(lambda time: [car((places[round(time * 10)] - 8 + 5.6 * n, 3.5)) for n in range(4)], range(34))
    assert len(ids(flows)) == len(flows[32].objects) == 4
    assert all(each.size[0] < 5 and np.linalg.norm(each.velocity) < 0.3 for each in flows[32].objects)


def test_a_car_that_overtakes_keeps_its_speed_while_it_shows_only_its_flank():
    flows = watch([car((-5, -3), (9, 0))], range(18), speed=5)
    assert [flows[tenth].objects[0].velocity[0] for tenth in range(4, 17)] == pytest.approx([9] * 13, abs=0.6)


def follow(results):
    """The last result's objects, from (N×3 points, the rows of each mover, their speeds along x) at 10 Hz."""
    tracker = Tracker(0.5, 0.5)
    for tenth, (points, movers, speeds) in enumerate(results):
        labels = np.full(len(points), -1, np.int32)
        for label, rows in enumerate(movers):
            labels[rows] = label
        by_point = np.float32(points), np.uint8(labels >= 0), labels
        motions = np.outer(speeds, [1, 0, 0]), np.tile(np.eye(3) / 100, (len(speeds), 1, 1))
        objects = tracker.update(
            Detections(10**9 + tenth * 10**8, *by_point, *motions, np.eye(4), np.eye(4), 0.1)
        ).objects
    return objects


def test_a_sliver_does_not_set_a_waiting_car_in_motion():
    body, speeds = np.random.default_rng(0).uniform([5, 2, -1.5], [9.4, 3.8, 0], (400, 3)), np.arange(3, 0.5, -0.2)
    places = np.outer(np.cumsum(speeds) / 10, [1, 0, 0])
    braking = [(body + place, [slice(None)], [speed]) for place, speed in zip(places, speeds, strict=True)]
    (waiting,) = follow(braking + [(body + places[-1], [slice(10)], [2.2])] * 4)
    assert abs(waiting.velocity[0]) < 0.2


def test_a_bus_that_fills_a_gap_does_not_take_the_speed_of_its_edges():
    visible = np.random.default_rng(0).uniform([-2, 5, -1.5], [2, 5.1, 1], (400, 3))
    (bus,) = follow([(visible, [slice(None)], [4])] * 8)
    assert bus.velocity[0] == pytest.approx(4, abs=0.2)


def test_a_bus_that_comes_out_of_cover_has_the_speed_of_its_front():
    body = np.random.default_rng(0).uniform([-12, 20, -1.5], [0, 20.1, 1.5], (3000, 3))
    places = (body + np.array([3 + 0.7 * tenth, 0, 0]) for tenth in range(10))
    (bus,) = follow((points[points[:, 0] > 0], [slice(None)], [4.7]) for points in places)
    assert bus.velocity[0] == pytest.approx(7, abs=0.5)


def test_a_collision_course_outlasts_a_noisy_heading_but_not_a_swerve():
    tracker, body = Tracker(0.5, 0.5), np.random.default_rng(0).uniform([50, -0.9, -1.5], [54, 0.9, 0], (200, 3))
    by_point, times = (np.full(200, MOVING, np.uint8), np.zeros(200, np.int32)), []
    for tenth, sideways in enumerate([0, 0, 0, 0.5, 0, -0.5, 0, 0.8, 1.5, 2]):
        motions = np.array([[-10, sideways, 0.0]]), np.eye(3)[None] / 100, np.eye(4), np.eye(4), 0.1
        found = Detections(10**10 + tenth * 10**8, np.float32(body - [tenth, 0, 0]), *by_point, *motions)
        times.append(tracker.update(found).objects[0].time_to_collision)
    assert times[:7] == pytest.approx(4.95 - np.arange(7) / 10, abs=0.15) and times[-1] == np.inf


def test_a_car_is_not_joined_with_the_bus_ahead_for_one_mover_that_takes_in_its_back():
    random = np.random.default_rng(0)
    parts = ([5, 5, -1.5], [9.4, 6.8, 0]), ([10.6, 5, -1.5], [10.7, 6.8, 0]), ([10.6, 5, -1.5], [22, 5.4, 1.5])
    points = np.vstack([random.uniform(*each, (300, 3)) for each in parts])
    apart, astray = [slice(300), slice(600, None)], [slice(600), slice(600, None)]
    movers = [apart] * 5 + [astray] + [[slice(300), slice(300, None)]] * 3
    objects = follow([(points + np.array([0.3 * tenth, 0, 0]), each, [3, 3]) for tenth, each in enumerate(movers)])
    assert [each.size[0] for each in objects] == pytest.approx([4.4, 11.4], abs=0.2)


def test_a_strip_of_a_flank_is_not_listed_at_its_second_sighting():
    strip = np.linspace([16, 4, -1.4], [16, 4, -0.3], 5)
    assert not follow(
        [(strip, [], []), (strip, [slice(None)], [-1]), (strip[:0], [], []), (strip, [slice(None)], [-1])]
    )


def test_a_track_survives_dropped_frames_but_not_a_loop():
    estimator, things = sf.create_estimator("geometric-lidar"), [car((10, 4), (8, 0))]
    flows = watch(things, [*range(5), *range(7, 10), *range(17, 20)], speed=5, estimator=estimator)
    assert len(ids(flows)) == 1 and flows[18].objects[0].age == pytest.approx(1.8)
    again = watch(things, range(3), speed=5, estimator=estimator)
    assert not ids(again) & ids(flows) and again[0].objects[0].age == 0


def test_the_time_to_collision_counts_both_speeds_and_the_robots_radius():
    (ahead,) = watch([car((22, 0), (-4, 0))], range(7), speed=6, robot_radius=1.5)[5].objects
    assert ahead.time_to_collision == pytest.approx((22 - 2.2 - 5 - 1.5) / 10, abs=0.08)


def test_times_to_collision_agree_with_stepping_through_time():
    random, clock, hits = np.random.default_rng(0), np.arange(0, 10, 0.005), 0
    for n in range(400):
        centre, velocity = complex(*random.uniform(-8, 8, 2)), complex(*random.normal(0, 2, 2)) * (n % 4 > 0)
        box = boxes.Box(centre, complex(np.exp(1j * random.uniform(-4, 4))), 0, *random.uniform(0.2, 5, 3))
        places = (centre + velocity * clock) / box.heading
        outside = np.abs([places.real, places.imag]).T - [box.length / 2, box.width / 2]
        touching = np.linalg.norm(np.maximum(outside, 0), axis=1) <= 0.8
        expected, hits = clock[touching.argmax()] if touching.any() else 10, hits + touching.any()
        assert min(time_to_collision(box, velocity, 0.8), 10) == pytest.approx(expected, abs=0.01)
    assert 30 < hits < 200


def test_yaw_is_the_same_in_the_optical_frame_and_goes_with_the_velocity_upside_down():
    rotation = rigid.from_vectors([0, 0, 0.7], np.zeros(3))[:3, :3]
    turned = sf.MovingObject(1, np.ones(3), rotation[:, 0], np.eye(3), rotation=rotation)
    assert (turned.yaw, turned.transformed(BODY_TO_OPTICAL).yaw) == pytest.approx((0.7, 0.7))
    for angles in [np.pi, 0, 0], [0, 0.9, 0]:
        tilted = turned.transformed(rigid.from_vectors(angles, np.zeros(3)))
        assert tilted.yaw == pytest.approx(np.arctan2(tilted.velocity[1], tilted.velocity[0]))


def test_errors_on_the_simulator_match_the_covariances():
    drive, estimator = Drive(14, Rig(scaled_camera(160, 64), columns=900)), sf.create_estimator("geometric-lidar")
    squares, listed = [], []
    for index in range(10, 26):
        if not (flow := estimator.step(sf.Frame(drive.stamp_ns(index), points=drive.sweep(index).points))):
            continue
        velocity, instance = drive.truth(index - 1, "sweep", "lidar").velocity, drive.sweep(index - 1).instance
        for each in flow.objects:
            if len(rows := flow.indices[flow.object_id == each.id]):
                error = (each.velocity - velocity[instance == np.sort(instance[rows])[len(rows) // 2]].mean(0))[:2]
                squares.append(error @ np.linalg.solve(each.velocity_covariance[:2, :2], error))
        near = (np.linalg.norm(velocity[flow.indices], axis=1) > 0.8) & (np.linalg.norm(flow.points, axis=1) < 30)
        listed.append(np.mean(flow.object_id[near] > 0))
    assert len(squares) > 150 and 0.9 <= np.mean(np.array(squares) < 5.99) <= 0.99 and min(listed[3:]) > 0.9


def test_velocities_that_are_filtered_already_neither_lag_nor_grow_surer():
    tracker, place, covariance = Tracker(1.0, 0.5), 10.0, np.eye(3)[None]
    body = np.random.default_rng(0).uniform(0, (4, 1.8, 1.5), (200, 3))
    by_point = np.full(200, MOVING, np.uint8), np.zeros(200, np.int32)
    for tenth, speed in enumerate(np.linspace(8, 5, 10)):
        points, place = (body + np.array([place, 3, 0])).astype(np.float32), place + speed / 10
        motions = np.array([[speed, 0, 0]]), covariance, np.eye(4), np.eye(4), 0.1
        tracked = tracker.update(Detections(10**9 + tenth * 10**8, points, *by_point, *motions, filtered=True))
    (braking,) = tracked.objects
    assert braking.velocity == pytest.approx([5, 0, 0]) and np.diag(braking.velocity_covariance).min() >= 1


def test_a_vehicle_alongside_that_pulls_away_is_not_held_back():
    body = np.random.default_rng(0).uniform([-9, 2, -1.5], [0, 4, 0], (400, 3))
    speeds = np.array([2, 2, 2, 2, 2, 2.7, 3.4, 4.1, 4.8])
    places = np.append(0, np.cumsum(speeds[:-1]) / 10)
    (lorry,) = follow((body + np.array([x, 0, 0]), [slice(None)], [v]) for x, v in zip(places, speeds, strict=True))
    assert lorry.velocity[0] == pytest.approx(4.8, abs=0.4)


def test_a_box_does_not_keep_the_size_of_the_snow_around_its_first_sightings():
    random = np.random.default_rng(0)
    body, snow = random.uniform([5, 2, -1.5], [6.8, 2.6, 0], (400, 3)), random.uniform([1, -2, -1], [7, 3, 0], (30, 3))
    clouds = [np.vstack([body, snow] if tenth < 3 else [body]) + np.array([0.4 * tenth, 0, 0]) for tenth in range(6)]
    (cyclist,) = follow((cloud, [slice(None)], [4]) for cloud in clouds)
    assert cyclist.size[:2] == pytest.approx([1.8, 0.6], abs=0.2)

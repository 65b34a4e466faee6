"""Sweeps that come in parts, from several LiDARs, in a fixed frame or from a depth camera."""

import functools

import numpy as np
import pytest
from support.boxes import World, car, scattered, street
from support.streams import MS, START, build, cloud, outcomes_of, pipeline_for, results_of, transforms

from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import BODY_TO_OPTICAL
from sceneflow_perception.stream import sweeps
from sceneflow_perception.stream.arrivals import Arrivals
from sceneflow_perception.stream.clouds import decode_cloud, read_fields
from sceneflow_perception.stream.sensor_geometry import SensorGeometry
from sceneflow_perception.stream.settings import Settings

WORLD = World([*street(), car((10, 4), (6, 0)), car((14, -4))], speed=10, yaw_rate=0.1)
REAR = rigid.from_vectors([0, 0, 2.0], [-1, 0.5, 0])


@functools.cache
def seen(time_ms):
    return WORLD.see(time_ms / 1000)[0]


def sector(points, number, count):
    return points[(np.arctan2(points[:, 1], points[:, 0]) / (2 * np.pi) % 1 * count).astype(int) == number]


def assembled(clouds):
    """How many clouds had come as each sweep went on, and its size."""
    arrivals = Arrivals(lambda: 0.0)
    assembler, found = sweeps.SweepAssembler(SensorGeometry(Settings("lidar")), arrivals), []
    for count, (time_ms, points, *columns) in enumerate(clouds, 1):
        message = cloud(stamp := START + round(time_ms * MS), points, **dict(columns))
        found += [(count, each.cloud.width) for each in assembler.add("points", stamp, message)]
        assert not arrivals.inputs["points"].repeats_stamp
    return found


def assert_right(results, count=2, axes=(0, 1, 2)):
    assert len(results) == count
    for result in results:
        np.testing.assert_allclose(result.twist[list(axes)], [10, 0, 0], atol=0.15)
        speeds = np.linalg.norm(result.flow.velocity[result.flow.moving], axis=1)
        assert len(speeds) > 100 and np.mean(np.abs(speeds - 6) < 0.6) > 0.9


@pytest.mark.parametrize("shared_stamps", [False, True])
@pytest.mark.parametrize("count", [2, 3, 8, 75])
def test_parts_in_any_order_make_sweeps_and_only_the_first_waits(count, shared_stamps):
    random, points = np.random.default_rng(0), seen(0)
    clouds = [
        (100 * (turn + place / count * (not shared_stamps)), sector(points, number, count))
        for turn in range(3)
        for place, number in enumerate(random.permutation(count) if count < 75 else range(count))
    ]
    assert assembled(clouds) == [(at, len(points)) for at in (count + 1, 2 * count, 3 * count)]


def test_a_lost_part_or_a_late_start_spoils_one_sweep_only():
    points = seen(0)
    halves = [(50 * index, sector(points, index % 2, 2)) for index in range(12) if index != 5]
    assert [size == len(points) for _, size in assembled(halves)] == [True, True, False, True, True, True]
    shared = [(100 * (index // 2), sector(points, index % 2, 2)) for index in range(1, 10)]
    assert assembled(shared)[-2:] == [(7, len(points)), (9, len(points))]


@pytest.mark.parametrize("thin", [lambda p, _: p, lambda p, _: sector(p, 0, 6), lambda p, r: r.permutation(p)[:200]])
def test_whole_sweeps_stay_apart_however_fast_narrow_or_sparse(thin):
    random = np.random.default_rng(0)
    clouds = [(time / 4, thin(seen(time), random)) for time in (0, 100, 200)]
    assert assembled(clouds) == [(at, len(each[1])) for at, each in zip((2, 2, 3), clouds, strict=True)]


def test_a_drivers_first_fraction_is_no_part_of_the_next_sweep():
    clouds = [(0, sector(seen(0), 0, 4)), (100, seen(100)), (200, seen(200))]
    assert assembled(clouds) == [(at, len(each[1])) for at, each in zip((2, 2, 3), clouds, strict=True)]


def test_a_livox_that_publishes_fast_is_gathered_for_a_tenth_of_a_second():
    points = World(street(), rays=scattered(3000)).see(0)[0]
    columns = ("tag", np.zeros(len(points), "u1")), ("time", np.linspace(0, 0.02, len(points), dtype="f4"))
    assert [size for _, size in assembled([(20 * i, points, *columns) for i in range(15)])] == [5 * len(points)] * 3


def test_parts_keep_to_the_size_limit(monkeypatch):
    monkeypatch.setattr(sweeps, "MAX_POINTS", limit := len(seen(0)) - 1)
    assert max(size for _, size in assembled([(25 * i, sector(seen(0), i % 4, 4)) for i in range(9)])) <= limit


def test_each_half_counts_at_its_own_time_and_keeps_its_fields():
    messages = []
    for index in range(6):
        points = sector(seen(50 * index), index % 2, 2)
        messages.append(("points", cloud(START + 50 * index * MS, points, ring=np.full(len(points), index, "u2"))))
    assert_right(results := results_of(messages, pipeline_for("lidar")))
    fields = read_fields(results[0].cloud)
    np.testing.assert_allclose(fields["time"], 0.05 * fields["ring"])
    assert results[0].flow.indices.max() == results[0].cloud.width - 1


def two_lidars(delay_ms=0, until_ms=1000):
    """The rear one is 30 ms behind, and looks backwards."""
    arrivals = []
    for time in (0, 100, 200):
        front, back = seen(time), seen(time + 30)
        rear = cloud(START + (time + 30) * MS, rigid.apply(rigid.invert(REAR), back[back[:, 0] < 0]), "rear")
        arrivals += [(time, "points", cloud(START + time * MS, front[front[:, 0] >= 0]))]
        arrivals += [(time + 30 + delay_ms * (time > 0), "points/2", rear)] * (time < until_ms)
    return [entry[1:] for entry in sorted(arrivals, key=lambda entry: entry[0])]


def test_two_lidars_give_one_sweep():
    for delay_ms in (0, 90):
        messages = [("tf_static", transforms(START, ("lidar", "rear", REAR))), *two_lidars(delay_ms)]
        assert_right(results := results_of(messages, pipeline_for("lidar")))
        assert [len(each.flow.points) for each in results] == pytest.approx([len(seen(0))] * 2, rel=0.03)


def test_a_lidar_that_stops_or_has_no_transform_is_left_out():
    messages = [("tf_static", transforms(START, ("lidar", "rear", REAR))), *two_lidars(until_ms=100)]
    assert [each.flow.points[:, 0].min() < -5 for each in results_of(messages, pipeline_for("lidar"))] == [True, False]
    assert_right(results_of(two_lidars(), pipeline := pipeline_for("lidar")))
    assert "no TF path from its frame 'rear'" in pipeline.synchroniser.arrivals.inputs["points/2"].fault


@pytest.mark.parametrize("back_ms", [700, 9000])
def test_the_others_go_on_in_the_first_lidars_frame_while_it_is_silent(back_ms):
    messages = [("tf_static", transforms(START, ("lidar", "rear", REAR)))]
    for time in range(0, 1000, 100):
        first, second = seen(time)[::2], rigid.apply(rigid.invert(REAR), seen(time + 10)[1::2])
        messages += [("points", cloud(START + time * MS, first))] * (not 200 <= time < back_ms)
        messages += [("points/2", cloud(START + (time + 10) * MS, second, "rear"))]
    results = results_of(messages, pipeline_for("lidar"))
    assert [(each.flow.stamp_ns - START) // (100 * MS) for each in results] == list(range(9))
    assert {each.cloud_frame for each in results} == {"lidar"}
    np.testing.assert_allclose([each.twist[:3] for each in results], [[10, 0, 0]] * 9, atol=0.2)
    assert len(results[-1].flow.points) / len(seen(800)) == pytest.approx(1 if back_ms < 800 else 0.5, abs=0.05)


def registered(frame, origin, source, kind=float):
    """Deskewed clouds that still carry times, as float64."""
    base_to_lidar, messages = rigid.from_vectors([0, 0, 0], [1, 0, 1.7]), []
    for time in (0, 100, 200):
        pose, stamp = rigid.from_vectors([0, 0, 1], origin) @ WORLD.pose(time / 1000), START + time * MS
        base, points = pose @ rigid.invert(base_to_lidar), rigid.apply(pose, seen(time).astype(float))
        table = np.rec.fromarrays([*points.T.astype(kind), np.linspace(0, 0.1, len(points))], names="x,y,z,time")
        links = {"tf": transforms(stamp, (frame, "base_link", base))}
        links["odom"] = build.odometry(build.header(stamp, frame), "base_link", base)
        messages += [(source, links[source])] if source else []
        messages.append(("points", build.cloud(build.header(stamp, frame), table)))
    return [("tf_static", transforms(START, ("base_link", "velodyne", base_to_lidar))), *messages]


@pytest.mark.parametrize(
    ("frame", "origin", "source"),
    [("odom", (21, 0, 0), "odom"), ("map", (4e5, 5e6, 90), "tf"), ("site", (0, 0, 0), "tf")],
)
def test_a_cloud_in_a_fixed_frame_is_seen_from_its_lidar(frame, origin, source):
    assert_right(results := results_of(registered(frame, origin, source), pipeline_for("lidar")))
    assert (results[0].cloud_frame, results[0].cloud.header.frame_id) == ("velodyne", frame)
    np.testing.assert_allclose(results[0].flow.points, seen(0)[results[0].flow.indices], atol=1e-3)


def test_a_float32_cloud_in_utm_is_refused():
    (result, problems), _ = outcomes_of(registered("map", (4e5, 5e6, 90), "tf", "f4"), pipeline_for("lidar"))
    assert result is None and "rounds their points to 0.50 m" in problems[0].text


def test_without_a_pose_it_says_so():
    (result, problems), _ = outcomes_of(registered("map", (900, 0, 0), None), pipeline_for("lidar"))
    assert result is None and "nothing says where the LiDAR is in 'map'" in problems[0].text


def test_a_depth_cameras_cloud_has_y_down():
    columns, rows = np.meshgrid(np.linspace(-0.9, 0.9, 200), np.linspace(-0.3, 0.4, 80))
    rays = np.stack([np.ones(rows.size), -columns.ravel(), -rows.ravel()])
    world = World(
        [*WORLD.boxes, *(car((x, y)) for x, y in ((9, -7), (20, 0), (18, 8)))],
        speed=10,
        rays=lambda _: rays / np.linalg.norm(rays, axis=0),
    )
    clouds = [cloud(START + i * 100 * MS, rigid.apply(BODY_TO_OPTICAL, world.see(i / 10)[0]), "d") for i in range(3)]
    assert_right(results := results_of([("points", each) for each in clouds], pipeline_for("lidar")), axes=(2, 0, 1))
    np.testing.assert_array_equal(results[0].up, [0, -1, 0])
    np.testing.assert_allclose(results[0].flow.points, decode_cloud(clouds[0]).points, atol=1e-4)

import numpy as np
import pytest
from support.boxes import World, car, street
from support.ros_sensors import restamped
from support.streams import MS, SPEED, START, cloud, drive, edited, pipeline_for, results_of

from sceneflow_perception.stream.jitter import Cadence


def errors_found(stamps, rhythm=()):
    cadence = Cadence()
    for stamp in stamps:
        cadence.add(stamp)
    return np.array([cadence.error_ns(stamp, rhythm) for stamp in stamps])


def jittered(times_ms, seed=0):
    errors = np.random.default_rng(seed).integers(-20 * MS, 20 * MS, len(times_ms))
    return [START + time * MS + int(error) for time, error in zip(times_ms, errors, strict=True)], errors


@pytest.mark.parametrize("seed", range(10))
def test_intervals_are_right_again_even_if_sweeps_are_lost(seed):
    stamps, errors = jittered([104 * index for index in range(40) if index not in (7, 20, 21, 22)], seed)
    assert np.abs(np.diff(errors - errors_found(stamps))).max() < 3 * MS


@pytest.mark.parametrize("seed", range(10))
def test_a_camera_tells_the_rate_from_the_start(seed):
    stamps, errors = jittered(range(0, 500, 100), seed)
    images = [START + time * MS for time in range(0, 500, 50)]
    assert np.abs(np.diff(errors - errors_found(stamps, images))).max() < MS


def test_uneven_stamps_that_are_true_are_kept():
    thinned = [START + frame * 33_333_333 for frame in (0, 3, 7, 10, 13, 17, 21)]
    assert not errors_found(thinned).any()
    slowing = [START + (100 * index + max(index - 10, 0) * 4) * MS for index in range(20)]
    assert not errors_found(slowing).any()
    shared, _ = jittered(range(0, 900, 100))
    assert not errors_found(shared, rhythm=shared).any()


@pytest.mark.parametrize("absolute_times", [False, True])
def test_speeds_are_right_under_the_stamps_that_came(absolute_times):
    world, (stamps, _) = World([*street(), car((8, 4))], speed=10), jittered(range(0, 1000, 100))
    messages = []
    for index, stamp in enumerate(stamps):
        points = world.see(index / 10)[0]
        times = {"timestamp": START / 1e9 + index / 10 + np.linspace(0, 1e-3, len(points))} if absolute_times else {}
        messages.append(("points", cloud(stamp, points, **times)))
    pipeline = pipeline_for("lidar")
    pipeline.synchroniser.hold(1000 * MS)
    results = results_of(messages, pipeline)
    assert [result.flow.stamp_ns for result in results] == stamps[:-1]
    assert [result.twist[0] for result in results] == pytest.approx([10] * 9, abs=0.1 if absolute_times else 0.4)


def test_so_they_are_if_the_camera_jitters():
    stamps = [START + time * MS for time in (15, 82, 210, 288, 405)]
    remaining, pipeline = iter(stamps), pipeline_for()
    pipeline.synchroniser.hold(1000 * MS)
    results = results_of(edited(drive(5, 0), "image", lambda image: restamped(image, next(remaining))), pipeline)
    assert [result.flow.stamp_ns for result in results] == stamps[:-1]
    assert [result.flow.dt for result in results] == pytest.approx([0.1] * 4, abs=1e-4)
    assert [result.twist[0] for result in results] == pytest.approx([SPEED] * 4, rel=0.03)
    assert not any(result.problems for result in results)

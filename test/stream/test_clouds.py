from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.streams import START, build, cloud

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.deskewing import deskewed
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io import open_recording
from sceneflow_perception.stream.clouds import decode_cloud, facing_time

POINTS = np.random.default_rng(0).uniform(-40, 40, (24, 3)).astype(np.float32)
TIMES = np.linspace(0, 0.1, len(POINTS))


@given(
    names=st.permutations(["x", "y", "z", "intensity", "ring"]),
    kind=st.sampled_from(["f4", "f8"]),
    gaps=st.lists(st.integers(0, 5), min_size=5, max_size=5),
    height=st.sampled_from([1, 2, 8]),
    padding=st.integers(0, 9),
    order=st.sampled_from("<>"),
    hole=st.sampled_from([np.nan, 0.0, np.inf]),
)
def test_any_layout_gives_the_same_points(names, kind, gaps, height, padding, order, hole):
    formats = [np.dtype(order + ("u2" if name == "ring" else kind)) for name in names]
    ends = np.cumsum([gap + entry.itemsize for gap, entry in zip(gaps, formats, strict=True)])
    offsets = [int(end) - entry.itemsize for end, entry in zip(ends, formats, strict=True)]
    table = np.zeros(24, {"names": names, "formats": formats, "offsets": offsets, "itemsize": int(ends[-1]) + gaps[0]})
    for axis, name in enumerate("xyz"):
        table[name] = np.where(np.arange(24) % 5, POINTS[:, axis], hole)
    rows = np.pad(table.view(np.uint8).reshape(height, -1), ((0, 0), (0, padding)), constant_values=255)
    layout = {"height": height, "width": 24 // height, "row_step": rows.shape[1], "data": rows.ravel()}
    sweep = decode_cloud(replace(build.cloud(build.header(START, ""), table), is_bigendian=order == ">", **layout))
    np.testing.assert_array_equal(sweep.points, POINTS[np.arange(24) % 5 > 0])
    assert sweep.times is None


@pytest.mark.parametrize(
    ("name", "values", "start"),
    [
        pytest.param("time", TIMES.astype("f4"), 0, id="Velodyne"),
        pytest.param("time", (TIMES - 0.1).astype("f4"), -0.1, id="Velodyne, stamped at the end"),
        pytest.param("t", (TIMES * 1e9).astype("u4"), 0, id="Ouster"),
        pytest.param("timestamp", TIMES + START / 1e9 - 0.05, -0.05, id="Hesai"),
        pytest.param("timestamp", TIMES * 1e9 + START, 0, id="Livox"),
        pytest.param("offset_time", (TIMES * 1e6).astype("u4"), 0, id="microseconds"),
        pytest.param("time_stamp", (TIMES * 1e3).astype("f4"), 0, id="milliseconds"),
        pytest.param("timestamp", TIMES + 4321.0, 0, id="the sensor's own clock"),
    ],
)
def test_point_times_become_seconds_from_the_stamp(name, values, start):
    np.testing.assert_allclose(decode_cloud(cloud(START, POINTS, **{name: values})).times, TIMES + start, atol=2e-6)


def test_absolute_times_just_after_simulated_time_starts():
    np.testing.assert_allclose(decode_cloud(cloud(300_000_000, POINTS, timestamp=TIMES + 0.3)).times, TIMES, atol=1e-6)


@pytest.mark.parametrize("value", [0.0, 12.5, np.nan, np.float32([1.7e9, 1.7e9 + 128] * 12)])
def test_times_that_say_nothing_are_ignored(value):
    assert decode_cloud(cloud(START, POINTS, time=np.full(24, value))).times is None


def test_a_real_ouster_sweep(data):
    with open_recording(data / "ros_bags/pointcloudset/test.mcap") as bag:
        topic = next(topic.name for topic in bag.topics.values() if topic.type.endswith("PointCloud2"))
        sweep = decode_cloud(bag.first(topic))
    assert 10_000 < len(sweep.points) < 64 * 2048
    assert np.linalg.norm(sweep.points, axis=1).min() > 0
    assert np.ptp(sweep.times) == pytest.approx(0.1, abs=0.01)


def test_a_bad_cloud_names_its_fault():
    good = cloud(START, POINTS)
    for change, cause in [
        ({"width": 2**31, "height": 2**31}, "over the limit"),
        ({"data": good.data[:-1]}, "does not fit"),
        ({"fields": good.fields[:2]}, "needs the fields x, y and z, and has x, y"),
    ]:
        with pytest.raises(SceneFlowError, match=cause):
            decode_cloud(replace(good, **change))


@given(sizes=st.tuples(*[st.integers(0, 30)] * 6))
def test_any_header_gives_finite_points_or_our_error(sizes):
    width, height, point_step, row_step, offset, datatype = sizes
    good = cloud(START, POINTS, t=TIMES)
    fields = [replace(good.fields[0], offset=offset, datatype=datatype % 12), *good.fields[1:]]
    message = replace(good, width=width, height=height % 4, point_step=point_step, row_step=row_step, fields=fields)
    with suppress(SceneFlowError):
        assert np.isfinite(decode_cloud(message).points).all()


def test_deskewing_undoes_a_fast_turn():
    velocity, times = np.array([0.5, 0.1, 25.0, 0.1, 1.0, -0.05]), (TIMES - 0.03).astype(np.float32)
    poses = [rigid.from_twist(velocity, float(time)) for time in times]
    skewed = np.stack([rigid.apply(rigid.invert(pose), point) for pose, point in zip(poses, POINTS, strict=True)])
    assert np.abs(skewed - POINTS).max() > 1
    np.testing.assert_allclose(deskewed(skewed, times, velocity), POINTS, atol=0.005)


@pytest.mark.parametrize(("azimuth", "expected"), [(180, 0.05), (90, 0.025), (0, 0.0)])
def test_point_times_tell_when_the_lidar_faced_a_way_and_at_the_seam_the_stamp_counts(azimuth, expected):
    times = np.linspace(0, 0.1, 50_000, dtype=np.float32)
    directions = np.column_stack([np.cos(times * 20 * np.pi), np.sin(times * 20 * np.pi), 0 * times])
    sweep = decode_cloud(cloud(START, 9 * directions, time=times), sample=2000)
    axis = np.array([np.cos(np.radians(azimuth)), np.sin(np.radians(azimuth)), 0])
    assert facing_time(sweep, axis) == pytest.approx(expected, abs=0.002) and len(sweep.points) <= 2000

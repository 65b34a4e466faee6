import math

import pytest
from support.streams import MS, START, drive, edited, write_bag

from sceneflow_perception.cli import main
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.results import read_results
from sceneflow_perception.io.span import Span


def chosen(milliseconds, *span):
    return list(Span(*span).select(milliseconds, lambda each: each * MS))


def test_a_span_counts_from_the_first_result_through_jitter_and_loops():
    assert chosen([500, 601, 699, 802, 899, 1000], 0.2, 0.2) == [699, 802]
    assert chosen([0, 100, 200, 0, 100, 200], 0.3) == [100, 200]
    assert chosen([0, 100], 0, 0.001) == [0]


@pytest.mark.parametrize(
    ("span", "cause"),
    [((5,), "last result is at 1.0 s"), ((0.2, 0.1), "longer"), ((-1,), "0 or more"), ((0, math.nan), "above 0")],
)
def test_a_span_without_results_says_why(span, cause):
    with pytest.raises(SceneFlowError, match=cause):
        chosen([0, 1000], *span)


def test_a_part_of_a_bag_has_the_calibration_and_transforms_from_before_it(tmp_path):
    once = edited(drive(6), "camera_info", lambda info: None if info.header.stamp.nanosec else info)
    path, out = write_bag(tmp_path / "drive", once), tmp_path / "out"
    assert main(["run", str(path), "--out", str(out), "--start", "0.2", "--duration", "0.2"]) == 0
    with open_recording(out) as bag:
        results = list(read_results(bag, "/camlidar_flow"))
        assert [each.flow.stamp_ns - START for each in results] == [200 * MS, 300 * MS]
        assert all(each.flow.moving.any() for each in results)
        assert min(record.time_ns for record in bag.messages()) == START + 200 * MS
        assert bag.topics["/tf_static"].count == bag.topics["/camera/camera_info"].count == 1
        assert len(list(read_results(bag, "/camlidar_flow", span=Span(0.1)))) == 1

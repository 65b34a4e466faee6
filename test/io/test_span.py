import math

import numpy as np
import pytest
from support.streams import MS, START, build, drive, edited, transforms, write_bag
from support.vendors import encoded

from sceneflow_perception import Camera
from sceneflow_perception.cli import main
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.replay import Replay
from sceneflow_perception.io.results import read_results
from sceneflow_perception.io.span import Span
from sceneflow_perception.stream.messages import time_ns
from sceneflow_perception.stream.settings import Settings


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


def long_drive(key_frames):
    """80 s of a tiny camera, whose calibration and place change after 10 s. With `key_frames`, it sends video."""
    pictures = [np.full((32, 32, 3), index % 200, np.uint8) for index in range(400)]
    packets = key_frames and encoded(pictures, g=str(key_frames))
    for index, picture in enumerate(pictures):
        header = build.header(stamp := START + index * 200 * MS, "camera")
        if index in (0, 50):
            yield "camera_info", build.camera_info(header, Camera(32, 32, 30 + index, 30 + index, 16, 16))
            yield "tf_static", transforms(stamp, ("base_link", f"mount{index}", np.eye(4)))
        if packets:
            yield (
                "image",
                build.new("sensor_msgs/msg/CompressedImage", header=header, format="h264", data=packets[index][1]),
            )
        else:
            yield "image", build.image(header, picture, "rgb8")


@pytest.mark.parametrize(("key_frames", "pace", "most_read"), [(0, 1, 60), (250, 1, 160), (999, 1, 400), (0, 0.8, 400)])
def test_a_late_start_seeks_where_that_changes_nothing(tmp_path, key_frames, pace, most_read):
    rows = list(long_drive(key_frames))
    stamps = [getattr(message, "transforms", [message])[0].header.stamp for _, message in rows]
    path = write_bag(tmp_path / "drive", rows, recorded_at=lambda n: START + round(pace * (time_ns(stamps[n]) - START)))
    with open_recording(path) as recording:
        replay, kept = Replay(recording, Settings("mono", "geometric-mono"), span=Span(72, 0.4)), []
        windows = list(replay.windows(on_record=kept.append))
    assert [window[0].stamp_ns - START for window in windows] == [72_000 * MS, 72_200 * MS]
    assert replay.pipeline.synchroniser.arrivals.inputs["image"].count <= most_read
    assert replay.pipeline.geometry.calibration(windows[0][0].stamp_ns).matrix[0, 0] == 80
    assert ([each.topic for each in kept].count("/tf_static"), replay.notes) == (2, [])

"""What real and broken drivers write, in replay. test/ros/test_real_drivers.py sends the same to a live node."""

import itertools
from contextlib import suppress

import cv2
import numpy as np
import pytest
from support import drivers
from support.streams import MS, SPEED, START, assert_same_results, build, drive, edited, results_of, write_bag

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.replay import Replay
from sceneflow_perception.stream.images import decode_image
from sceneflow_perception.stream.outputs import encode
from sceneflow_perception.stream.settings import Settings

EXTRINSICS = drive(1)[:1]


def replayed(path, limit=None, **settings):
    """The results by their stamps, and the notes."""
    with open_recording(path) as recording:
        replay, results = Replay(recording, Settings(estimator="geometric", **settings)), {}
        with suppress(SceneFlowError):
            results.update((each.flow.stamp_ns, each) for each in itertools.islice(replay.results(), limit))
        return results, " | ".join(replay.notes)


def write_late_sweeps(path, frames_late, honest, count=8):
    arrivals = [(START, *EXTRINSICS[0]), *drivers.with_late_sweeps(count, frames_late, honest)]
    return write_bag(path, [entry[1:] for entry in arrivals], recorded_at=lambda index: arrivals[index][0] + 20 * MS)


def test_ordinary_input_gives_the_clean_result_and_faulty_input_no_velocity(tmp_path):
    ordinary, faulty = drivers.ordinary(), drivers.faulty()
    cases = list(drivers.in_turn(ordinary | faulty | drivers.bad_cameras()))
    results, notes = replayed(write_bag(tmp_path / "bag", EXTRINSICS + [each for *_, case in cases for each in case]))
    (clean,) = results_of(drive(2))
    assert len(results) == len(cases)
    for name, stamp, _ in cases:
        if name in ordinary:
            outputs = ("optical_flow", "scene_flow", "ego_motion")
            drivers.assert_like_clean(name, {each: encode(each, results[stamp], build) for each in outputs}, clean)
        elif name in faulty:
            assert np.isnan(results[stamp].flow.velocity).all() and name in notes, name
        else:
            assert np.linalg.norm(results[stamp].twist[:3]) == pytest.approx(SPEED, rel=0.03) and name in notes, name


def test_png_images(tmp_path):
    def as_png(image):
        data = cv2.imencode(".png", decode_image(image)[..., ::-1])[1].ravel()
        return build.new("sensor_msgs/msg/CompressedImage", header=image.header, format="png", data=data)

    results, _ = replayed(write_bag(tmp_path / "bag", edited(drive(2), "image", as_png)))
    assert_same_results(list(results.values()), results_of(drive(2)), metres=0)


@pytest.mark.parametrize("frames_late", [-4, 12])
def test_a_delay_as_long_loses_nothing(tmp_path, frames_late):
    results, _ = replayed(write_late_sweeps(tmp_path / "bag", frames_late, honest=True, count=14), limit=3)
    assert_same_results(list(results.values()), results_of(drive(4)), metres=0)
